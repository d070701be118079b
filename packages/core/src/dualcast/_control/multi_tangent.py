"""Dual numbers with several tangents at once, run through a graph and its ``while`` loops.

A *lane* is one direction: a tangent, or None, for each value. Carrying all lanes together means
that a kernel's loop runs once for its value and all of its partial derivatives.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeAlias

from dualcast._base.lists import either, pick, present, split, spread
from dualcast._base.types import Value, type_of
from dualcast._control import derived
from dualcast._control.derived import Flags, cached
from dualcast._engine.levels import bind
from dualcast._engine.ops.higher_order import while_
from dualcast._ir.graph import Atom, Graph, Var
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
def _dual_loop(
    test: Graph, body: Graph, active: tuple[Flags, ...]
) -> tuple[Graph, Graph, tuple[Flags, ...]]:
    """The loop on (packed invariants, packed carries), and which carries each lane must carry."""
    first = len(body.inputs) - len(body.outputs)
    fixed, carried = [a[:first] for a in active], [a[first:] for a in active]
    invariant_types, carry_types = split(body.input_types, first)
    types = [t for flags in [(True,) * first, *fixed] for t in pick(invariant_types, flags)]
    count = len(types)
    types += carry_types + [t for flags in carried for t in pick(carry_types, flags)]
    grown = list(active)

    def step(*args: Value) -> list[Value]:
        invariants, invariant_lanes = _unpacked(args[:count], fixed)
        carries, carry_lanes = _unpacked(args[count:], carried)
        lanes = [[*a, *b] for a, b in zip(invariant_lanes, carry_lanes)]
        outs, out_lanes = push_lanes(body, invariants + carries, lanes)
        grown[:] = [f + either(c, present(lane)) for f, c, lane in zip(fixed, carried, out_lanes)]
        return _packed(outs, out_lanes, carried)

    dual_body = derived.derive(step, types)
    if tuple(grown) != active:
        return _dual_loop(test, body, tuple(grown))
    inputs = [Var(type_of(var)) for var in dual_body.inputs]
    inputs[:first], inputs[count : count + len(carry_types)] = split(test.inputs, first)
    return Graph(inputs, test.nodes, test.outputs), dual_body, active


def while_lanes(
    primals: Sequence[Value], lanes: Lanes, params: Params
) -> tuple[list[Value], Lanes]:
    """A ``while`` loop in forward mode. The test sees values only."""
    test, body, active = _dual_loop(params["test"], params["body"], tuple(map(present, lanes)))
    first = len(primals) - len(params["body"].outputs)
    fixed, carried = [a[:first] for a in active], [a[first:] for a in active]
    invariants = _packed(primals[:first], [lane[:first] for lane in lanes], fixed)
    carries = _packed(primals[first:], [lane[first:] for lane in lanes], carried)
    return _unpacked(bind(while_, invariants + carries, {"test": test, "body": body}), carried)
