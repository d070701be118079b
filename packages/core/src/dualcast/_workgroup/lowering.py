"""From a row program to the calls that run it on a device."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dualcast._base.types import ArrayType
from dualcast._ir.graph import Var
from dualcast._ir.kernel import Affine, Buffer, Kernel, Load, Reduce, Statement
from dualcast._workgroup.coalesced import Coalesced
from dualcast._workgroup.statements import FAILED, needs_flag
from dualcast._workgroup.strips import Strips, is_better_turned
from dualcast._workgroup.tiles import Nest, Partials
from dualcast._workgroup.writer import Call, Target, Writer

FLAG = np.dtype(np.uint32)


class Lowered(NamedTuple):
    """Calls on numbered arrays: the kernel's buffers, the scratch arrays, and last the flag."""

    calls: list[tuple[Call, list[int]]]
    scratch: list[ArrayType]
    has_flag: bool


def lowered(kernel: Kernel, target: Target) -> Lowered:
    result = Lowered([], [], needs_flag(kernel))
    pending = [(kernel, list(range(len(kernel.buffers))))]
    for step, arrays in pending:  # it grows for as long as there are partial results
        call, partials = _call(step, target)
        alike = defaultdict(list)
        for reduce, count, size in partials:
            if count > 1:
                final = arrays[reduce.buffer]
                arrays[reduce.buffer] = len(kernel.buffers) + len(result.scratch)
                result.scratch.append(ArrayType((count, size), reduce.value.dtype))
                alike[count, size].append((reduce, arrays[reduce.buffer], final))
        for (count, size), found in alike.items():
            reductions, sources, finals = zip(*found)
            pending.append((_combining(reductions, count, size), [*sources, *finals]))
        result.calls.append((call, [*arrays, -1] if needs_flag(step) else arrays))
    return result


def _call(kernel: Kernel, target: Target) -> tuple[Call, list[Partials]]:
    w = Writer(target)
    nest = Nest(kernel, turned=target.is_cpu and is_better_turned(kernel))
    geometry = Strips(w, nest) if target.is_cpu else Coalesced(w, nest)
    if needs_flag(kernel):
        w.array("flag", FLAG, written=True, alone=False)
        w.declare("int stopped = 0;")
    geometry.write()
    if needs_flag(kernel):
        w.line(f"if (stopped) {w.dialect.atomic_or}(flag, {FAILED}u);")
    tile = geometry.tile
    return w.finish(tile.groups), [tile.partials(s) for s in nest.reductions]


def _combining(reductions: Sequence[Reduce], count: int, size: int) -> Kernel:
    """The kernel that combines ``count`` partial results for each of the reductions."""
    rank = 1 if size == 1 else 2
    shape, source, final = (
        (count, size)[:rank],
        Affine(0, (size, 1)[:rank]),
        Affine(0, (0, 1)[:rank]),
    )
    body: list[Statement] = []
    for i, reduce in enumerate(reductions):
        part = Var(ArrayType((), reduce.value.dtype))
        body += [Load(part, i, source), Reduce(reduce.op, len(reductions) + i, final, part)]
    buffers = [Buffer(s.value.dtype, written) for written in (False, True) for s in reductions]
    return Kernel(tuple(buffers), shape[:-1], shape[-1], (), tuple(body), 2 * len(body))
