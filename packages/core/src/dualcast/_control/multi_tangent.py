"""Vector forward mode: several directions at once, through a graph and its ``while`` loops.

A direction has a tangent, or None, for each value. Carrying all directions together means that a
kernel's loop runs once for its value and all of its partial derivatives.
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

Directions: TypeAlias = Sequence[Sequence[Value | None]]


def multi_jvp(
    graph: Graph, primals: Sequence[Value], directions: Directions
) -> tuple[list[Value], Directions]:
    """The outputs of a graph, and their tangents in each direction."""
    values = dict(zip(graph.inputs, primals))
    tangents = [dict(zip(graph.inputs, d)) for d in directions]

    def read(atoms: Sequence[Atom]) -> tuple[list[Value], Directions]:
        return (
            [values[a] if isinstance(a, Var) else a for a in atoms],
            [[d.get(a) if isinstance(a, Var) else None for a in atoms] for d in tangents],
        )

    for node in graph.nodes:
        args, arg_tangents = read(node.inputs)
        moving = [i for i, d in enumerate(arg_tangents) if any(present(d))]
        out_tangents: Directions
        if not moving:
            outs, out_tangents = bind(node.primitive, args, node.params), []
        elif node.primitive is while_:
            outs, out_tangents = while_jvp(args, [arg_tangents[i] for i in moving], node.params)
        else:  # the compiler merges the repeated values
            results = [node.primitive.jvp(args, arg_tangents[i], node.params) for i in moving]
            outs, out_tangents = list(results[0][0]), [result[1] for result in results]
        values.update(zip(node.outputs, outs))
        for i, d in zip(moving, out_tangents):
            tangents[i].update(zip(node.outputs, d))
    return read(graph.outputs)


def _unpacked(values: Sequence[Value], flags: Sequence[Flags]) -> tuple[list[Value], Directions]:
    """Primals and directions, from the primals followed by each direction's tangents."""
    primals, *directions, _ = split(values, len(flags[0]), *map(sum, flags))
    return primals, [spread(d, wanted) for d, wanted in zip(directions, flags)]


def _packed(
    primals: Sequence[Value], directions: Directions, flags: Sequence[Flags]
) -> list[Value]:
    tangents = [derived.filled(d, primals, wanted) for d, wanted in zip(directions, flags)]
    return [*primals, *[tangent for d in tangents for tangent in d]]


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
        invariants, invariant_tangents = _unpacked(args[:count], fixed)
        carries, carry_tangents = _unpacked(args[count:], carried)
        directions = [[*a, *b] for a, b in zip(invariant_tangents, carry_tangents)]
        outs, out_tangents = multi_jvp(body, invariants + carries, directions)
        live.extend(map(present, out_tangents))
        return _packed(outs, out_tangents, carried)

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


def while_jvp(
    primals: Sequence[Value], directions: Directions, params: Params
) -> tuple[list[Value], Directions]:
    """A ``while`` loop in forward mode. The test sees values only."""
    first = while_.carries(params).start
    invariants, carries = [d[:first] for d in directions], [d[first:] for d in directions]
    fixed, start = tuple(map(present, invariants)), tuple(map(present, carries))
    dual, carried = _dual_loop(params["test"], params["body"], fixed, start)
    args = _packed(primals[:first], invariants, fixed) + _packed(primals[first:], carries, carried)
    return _unpacked(bind(while_, args, dual), carried)
