"""For a kernel with too many buffers to pass: packs its inputs into one array for each dtype."""

from __future__ import annotations

from typing import NamedTuple

from dualcast._base.types import ArrayType
from dualcast._ir import kernel as ir
from dualcast._ir.kernel import Kernel


class PackedInput(NamedTuple):
    """``size`` elements from ``first`` in an old buffer, which go to ``start`` in a new one."""

    buffer: int
    first: int
    size: int
    into: int
    start: int


def merged_inputs(kernel: Kernel) -> tuple[Kernel, list[ArrayType], list[PackedInput]]:
    """The new kernel, the types of its inputs, and how to fill them. The outputs follow those."""
    reached = _reached(kernel)
    dtypes = list(dict.fromkeys(kernel.buffers[buffer].dtype for buffer in reached))
    sizes, spans = [0] * len(dtypes), []
    for buffer, (first, last) in reached.items():
        into = dtypes.index(kernel.buffers[buffer].dtype)
        spans.append(PackedInput(buffer, first, last + 1 - first, into, sizes[into]))
        sizes[into] += last + 1 - first
    moves = {span.buffer: (span.into, span.start - span.first) for span in spans}
    buffers = [ir.Buffer(dtype, False) for dtype in dtypes]
    for buffer, old in enumerate(kernel.buffers):
        if old.written:
            moves[buffer] = len(buffers), 0
            buffers.append(old)
    merged = ir.rewritten(kernel, lambda s: [_moved(s, moves)])._replace(buffers=tuple(buffers))
    return merged, [ArrayType((size,), dtype) for size, dtype in zip(sizes, dtypes)], spans


def _reached(kernel: Kernel) -> dict[int, tuple[int, int]]:
    """The lowest and the highest address that is read in each buffer."""
    reached: dict[int, tuple[int, int]] = {}
    for s in ir.walk(kernel.prologue + kernel.body):
        if isinstance(s, ir.Load):
            axes = [*zip((*kernel.rows, kernel.length), s.at.strides)]
            axes += [(subscript.extent, subscript.stride) for subscript in s.subscripts]
            ends = [(extent - 1) * stride for extent, stride in axes]
            first = s.at.offset + sum(end for end in ends if end < 0)
            last = s.at.offset + sum(end for end in ends if end > 0)
            low, high = reached.get(s.buffer, (first, last))
            reached[s.buffer] = min(low, first), max(high, last)
    return reached


def _moved(s: ir.Statement, moves: dict[int, tuple[int, int]]) -> ir.Statement:
    if not isinstance(s, (ir.Load, ir.Store, ir.Reduce)):
        return s
    buffer, shift = moves[s.buffer]
    return s._replace(buffer=buffer, at=s.at._replace(offset=s.at.offset + shift))
