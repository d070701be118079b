"""Dual numbers with several tangents at once, run through a graph and its ``while`` loops.

A *lane* is one direction: a tangent, or None, for each value. Carrying all lanes together means
that a kernel's loop runs once for its value and all of its partial derivatives.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import TypeAlias

from dualcast._base.lists import either, pick, present, split, spread
from dualcast._base.types import Value, type_of
from dualcast._control import derived
from dualcast._control.derived import Flags, cached
from dualcast._engine.levels import bind
from dualcast._engine.ops.higher_order import while_
from dualcast._ir.graph import Atom, Graph, Var
from dualcast._ir.loops import carry_fixpoint
from dualcast._ir.primitive import Params

Lanes: TypeAlias = Sequence[Sequence[Value | None]]


def push_lanes(graph: Graph, primals: Sequence[Value], lanes: Lanes) -> tuple[list[Value], Lanes]:
    """The outputs of a graph, and their tangents on each lane."""
    values = dict(zip(graph.inputs, primals))
    tangents = [dict(zip(graph.inputs, lane)) for lane in lanes]

    def read(atoms: Sequence[Atom]) -> tuple[list[Value], Lanes]:
        return (
            [values[a] if isinstance(a, Var) else a for a in atoms],
            [[lane.get(a) if isinstance(a, Var) else None for a in atoms] for lane in tangents],
        )

    for node in graph.nodes:
        args, arg_lanes = read(node.inputs)
        moving = [i for i, lane in enumerate(arg_lanes) if any(present(lane))]
        out_lanes: Lanes
        if not moving:
            outs, out_lanes = bind(node.primitive, args, node.params), []
        elif node.primitive is while_:
            outs, out_lanes = while_lanes(args, [arg_lanes[i] for i in moving], node.params)
        else:  # the compiler merges the repeated values
            results = [node.primitive.jvp(args, arg_lanes[i], node.params) for i in moving]
            outs, out_lanes = list(results[0][0]), [result[1] for result in results]
        values.update(zip(node.outputs, outs))
        for i, lane in zip(moving, out_lanes):
            tangents[i].update(zip(node.outputs, lane))
    return read(graph.outputs)


def _unpacked(values: Sequence[Value], flags: Sequence[Flags]) -> tuple[list[Value], Lanes]:
    """Primals and lanes, from the primals followed by each lane's tangents."""
    primals, *lanes, _ = split(values, len(flags[0]), *map(sum, flags))
    return primals, [spread(lane, lane_flags) for lane, lane_flags in zip(lanes, flags)]


def _packed(primals: Sequence[Value], lanes: Lanes, flags: Sequence[Flags]) -> list[Value]:
    tangents = [derived.filled(lane, primals, wanted) for lane, wanted in zip(lanes, flags)]
    return [*primals, *[tangent for lane in tangents for tangent in lane]]


@cached
def _dual_body(
    body: Graph, fixed: tuple[Flags, ...], carried: tuple[Flags, ...]
) -> tuple[list[Flags], Graph]:
    """Which next carries have tangents, and the body on (packed invariants, packed carries).

    Args:
        fixed: for each direction, which invariants have tangents.
        carried: the same for the carries.
    """
    invariant_types, carry_types = split(body.input_types, len(fixed[0]))
    types = invariant_types + [t for flags in fixed for t in pick(invariant_types, flags)]
    count = len(types)
    types += carry_types + [t for flags in carried for t in pick(carry_types, flags)]
    live: list[Flags] = []

    def step(*args: Value) -> list[Value]:
        invariants, invariant_lanes = _unpacked(args[:count], fixed)
        carries, carry_lanes = _unpacked(args[count:], carried)
        lanes = [[*a, *b] for a, b in zip(invariant_lanes, carry_lanes)]
        outs, out_lanes = push_lanes(body, invariants + carries, lanes)
        live.extend(map(present, out_lanes))
        return _packed(outs, out_lanes, carried)

    return live, derived.derive(step, types)


@cached
def _dual_loop(
    test: Graph, body: Graph, fixed: tuple[Flags, ...], start: tuple[Flags, ...]
) -> tuple[Params, tuple[Flags, ...]]:
    """The parameters of the loop on packed operands, and each direction's carries with tangents."""
    carried, dual_body = carry_fixpoint(start, functools.partial(_dual_body, body, fixed), either)
    invariants, carries = split(test.inputs, len(fixed[0]))
    count = len(invariants) + sum(map(sum, fixed))
    inputs = [Var(type_of(var)) for var in dual_body.inputs]
    inputs[: len(invariants)], inputs[count : count + len(carries)] = invariants, carries
    return {"test": Graph(inputs, test.nodes, test.outputs), "body": dual_body}, carried


def while_lanes(
    primals: Sequence[Value], lanes: Lanes, params: Params
) -> tuple[list[Value], Lanes]:
    """A ``while`` loop in forward mode. The test sees values only."""
    first = while_.carries(params).start
    invariants, carries = [lane[:first] for lane in lanes], [lane[first:] for lane in lanes]
    fixed, start = tuple(map(present, invariants)), tuple(map(present, carries))
    dual, carried = _dual_loop(params["test"], params["body"], fixed, start)
    args = _packed(primals[:first], invariants, fixed) + _packed(primals[first:], carries, carried)
    return _unpacked(bind(while_, args, dual), carried)
