"""Unrolls calls, branches and loops on known values, by binding the primitives inside them.

A level that studies one run of a function, such as sparsity detection, uses ``STEPS`` and then
needs no rules for the primitives that hold graphs.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from dualcast._base.lists import split
from dualcast._base.types import Value
from dualcast._control.kernels import as_array_operations
from dualcast._engine.interpreter import replay
from dualcast._engine.levels import concrete
from dualcast._engine.ops import higher_order, structure
from dualcast._ir.primitive import Params, Primitive


def _cond(args: Sequence[Value], params: Params) -> list[Value]:
    return replay(params["if_true" if concrete(args[0]) else "if_false"], args[1:])


def _while(args: Sequence[Value], params: Params) -> list[Value]:
    invariants, carries, _ = higher_order.while_.groups(args, params)
    while replay(params["test"], invariants + carries)[0]:
        carries = replay(params["body"], invariants + carries)
    return carries


def _row(x: Value, i: int) -> Value:
    return structure.slice_axis(x, 0, i)


def scan_steps(
    args: Sequence[Value], params: Params, row: Callable[[Value, int], Value] = _row
) -> list[Value]:
    invariants, carries, xs = higher_order.scan.groups(args, params)
    if not params["length"]:
        return carries + higher_order.scan.evaluate([*map(concrete, args)], params)[len(carries) :]
    order, ys = slice(None, None, -1 if params["reverse"] else 1), []
    for i in range(params["length"])[order]:
        rows = [row(x, i) for x in xs]
        carries, y = split(replay(params["body"], invariants + carries + rows), len(carries))
        ys.append(y)
    return carries + [structure.stacked(column[order]) for column in zip(*ys)]


STEPS: dict[Primitive, Callable[[Sequence[Value], Params], list[Value]]] = {
    higher_order.map_: as_array_operations,
    higher_order.call: lambda args, params: replay(params["graph"], args),
    higher_order.bounded: lambda args, params: replay(
        params["family"](int(args[0].item())), args[1:]
    ),
    higher_order.cond: _cond,
    higher_order.while_: _while,
    higher_order.scan: scan_steps,
}
