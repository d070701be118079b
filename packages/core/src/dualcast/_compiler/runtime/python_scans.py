"""Runs a ``scan`` as a Python loop that calls its body once for each step."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from dualcast._backend.places import Place, Resident, place_of
from dualcast._backend.protocol import Backend
from dualcast._backend.registry import host, op_for
from dualcast._base.types import Value
from dualcast._engine.ops.higher_order import scan
from dualcast._engine.ops.structure import concat, reshape, slice_axis
from dualcast._ir.primitive import Params

#: A program that gives None if one of its checks has failed.
Attempt = Callable[[Sequence[Value]], list[Value] | None]


def stepped(
    body: Attempt, backend: Backend, args: Sequence[Value], params: Params
) -> list[Value] | None:
    """The outputs of a scan of at least one step."""
    invariants, carries, xs = scan.groups(args, params)
    order, count, steps = -1 if params["reverse"] else 1, len(carries), []
    for i in range(params["length"])[::order]:
        outs = body([*invariants, *carries, *[_row(x, i) for x in xs]])
        if outs is None:
            return None
        carries = outs[:count]
        steps.append(outs[count:])
    return carries + [_stacked(rows[::order], backend) for rows in zip(*steps)]


def _row(x: Value, i: int) -> Value:
    return slice_axis(x, 0, i) if type(x) is Resident else x[i]


def _stacked(rows: Sequence[Value], backend: Backend) -> Value:
    if isinstance(backend, Place):  # any step may have left its row on the host
        if rows[0].shape and place_of(rows) is None:
            backend = host()
        else:
            rows = [backend.put(row) for row in rows]
    as_row, shape = op_for(backend, reshape), (1, *rows[0].shape)
    return op_for(backend, concat)(*[as_row(row, shape=shape) for row in rows], axis=0)
