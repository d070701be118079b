"""A scan in blocks, of which the reverse pass keeps only the first carries and runs each again."""

from __future__ import annotations

import math
from collections.abc import Sequence

from dualcast._backend.registry import host
from dualcast._base.lists import split
from dualcast._base.types import Value, type_of
from dualcast._control.calls import bind_call
from dualcast._control.derived import derive
from dualcast._engine.levels import bind
from dualcast._engine.ops.higher_order import scan
from dualcast._engine.ops.structure import concat, flipped, reshape_to, slice_axis
from dualcast._ir.primitive import Params

#: A larger share of the memory is not kept between calls, and to touch fresh pages takes longer
#: than to compute a step again. It also leaves room for other tapes.
_MOST_SHARE = 1 / 8


def _most_tape_bytes() -> float:
    backend = host()
    return (backend.memory(backend.devices()[0]) or math.inf) * _MOST_SHARE


def block_length(length: int, residual_bytes: int, carry_bytes: int) -> int | None:
    """The length of the blocks that need the least memory, if a scan's tape would be too large."""
    if length * residual_bytes <= _most_tape_bytes():
        return None
    size = max(math.isqrt(length * carry_bytes // residual_bytes), 1)
    needed = size * residual_bytes + length // size * carry_bytes
    return size if 2 * needed <= length * residual_bytes else None


def in_blocks(args: Sequence[Value], params: Params, size: int) -> list[Value]:
    """A scan's outputs, from a scan over checkpoints of ``size`` steps, and one of the rest."""
    (invariants, carries, xs), length = scan.groups(args, params), params["length"]
    if params["reverse"]:
        forwards = [*invariants, *carries, *[flipped(x, 0) for x in xs]]
        last, ys = split(in_blocks(forwards, {**params, "reverse": False}, size), len(carries))
        return last + [flipped(y, 0) for y in ys]
    count, rest = divmod(length, size)
    whole = [slice_axis(x, 0, range(count * size)) for x in xs]
    blocks = [reshape_to(x, (count, size, *x.shape[1:])) for x in whole]
    types = [
        *map(type_of, invariants + carries),
        *[type_of(b)._replace(shape=b.shape[1:]) for b in blocks],
    ]
    block = derive(lambda *values: bind(scan, values, {**params, "length": size}), types)
    outer = {
        **params,
        "length": count,
        "body": derive(lambda *values: bind_call(block, values, "checkpoint"), types),
    }
    carries, ys = split(bind(scan, [*invariants, *carries, *blocks], outer), len(carries))
    ends = [slice_axis(x, 0, range(count * size, length)) for x in xs]
    carries, last = split(
        bind(scan, [*invariants, *carries, *ends], {**params, "length": rest}), len(carries)
    )
    ys = [reshape_to(y, (count * size, *y.shape[2:])) for y in ys]
    return carries + [concat(*pair, axis=0) for pair in zip(ys, last)]
