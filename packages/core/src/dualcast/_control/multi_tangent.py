"""Vector forward mode: several directions at once, through a graph and its ``while`` loops.

A direction has a tangent, or None, for each value. Carrying all directions together means that a
kernel's loop runs once for its value and all of its partial derivatives.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import TypeAlias

from dualcast._base.lists import either, present, split
from dualcast._base.types import Value, type_of
from dualcast._control import derived
from dualcast._control.derived import Flags, cached
from dualcast._engine.levels import bind
from dualcast._engine.ops.higher_order import while_
from dualcast._ir.graph import Atom, Graph, Var
from dualcast._ir.loops import LoopPrimitive, propagate
from dualcast._ir.primitive import Derivatives, Params

Directions: TypeAlias = Sequence[Derivatives]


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
        given = [arg_tangents[i] for i in moving]
        out_tangents: Directions
        if not moving:
            outs, out_tangents = bind(node.primitive, args, node.params), []
        elif node.primitive is while_:
            outs, out_tangents = loop_jvp(while_, args, given, node.params)
        else:  # the compiler merges the repeated values
            results = [node.primitive.jvp(args, direction, node.params) for direction in given]
            outs, out_tangents = list(results[0][0]), [result[1] for result in results]
        values.update(zip(node.outputs, outs))
        for i, d in zip(moving, out_tangents):
            tangents[i].update(zip(node.outputs, d))
    return read(graph.outputs)


class _Packing:
    """The order of some values and their tangents among a loop's operands or outputs.

    Each group of values, such as the carries, is followed by its tangents, direction by direction.

    Args:
        moving: for each value, the directions in which it has a tangent.
        sizes: the lengths of all groups but the last.
    """

    def __init__(self, moving: Sequence[Flags], *sizes: int) -> None:
        self._count, rows = len(moving), [(True,) * len(moving), *zip(*moving)]
        groups = [
            [(r, i) for r, row in enumerate(rows) for i in group if row[i]]
            for group in split(range(len(moving)), *sizes)
        ]
        #: The packed groups' lengths.
        self.sizes = [*map(len, groups)]
        #: For each packed item, its row (0 for the values, then the directions) and its value.
        self.slots = tuple(slot for group in groups for slot in group)

    def packed(self, primals: Sequence[Value], directions: Directions) -> list[Value]:
        rows = [primals, *directions]
        found, like = [rows[r][i] for r, i in self.slots], [primals[i] for _, i in self.slots]
        return derived.filled(found, like)

    def unpacked(self, items: Sequence[Value], directions: int) -> tuple[list[Value], Directions]:
        found = dict(zip(self.slots, items))
        rows = [[found.get((r, i)) for i in range(self._count)] for r in range(1 + directions)]
        return rows[0], rows[1:]


def _moving(directions: Directions) -> list[Flags]:
    return [*map(present, zip(*directions))]


@cached
def _dual_body(body: Graph, carries: range, moving: tuple[Flags, ...]) -> tuple[Graph, list[Flags]]:
    """The body on packed values, and the directions in which each output has a tangent."""
    inputs = _Packing(moving, carries.start, len(carries))
    live: list[Flags] = []

    def step(*args: Value) -> list[Value]:
        outs, tangents = multi_jvp(body, *inputs.unpacked(args, len(moving[0])))
        following, ys = split(_moving(tangents), len(carries))
        live.extend([*map(either, moving[carries.start :], following), *ys])
        return _Packing(live, len(carries)).packed(outs, tangents)

    return derived.derive(step, [type_of(body.inputs[i]) for _, i in inputs.slots]), live


@cached
def _on_values(test: Graph, slots: tuple[tuple[int, int], ...]) -> Graph:
    """A loop's test on packed values. It ignores the tangents."""
    inputs = [Var(type_of(test.inputs[i])) if row else test.inputs[i] for row, i in slots]
    return Graph(inputs, test.nodes, test.outputs)


def loop_jvp(
    loop: LoopPrimitive, primals: Sequence[Value], directions: Directions, params: Params
) -> tuple[list[Value], Directions]:
    """A ``while`` loop or a ``scan`` in forward mode: the same loop on values and tangents."""
    carries = loop.carries(params)
    dual = functools.partial(_dual_body, params["body"], carries)
    moving, live = propagate(_moving(directions), carries, lambda flags: dual(flags)[1], either)
    inputs, graphs = _Packing(moving, carries.start, len(carries)), {"body": dual(moving)[0]}
    if "test" in params:
        graphs["test"] = _on_values(params["test"], inputs.slots)
    params = loop.rebuilt(params, graphs, *inputs.sizes[:2])
    outs = bind(loop, inputs.packed(primals, directions), params)
    return _Packing(live, len(carries)).unpacked(outs, len(directions))
