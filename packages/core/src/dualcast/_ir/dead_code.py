"""Dead-code elimination that also removes the unused operands, carries and outputs of loops."""

from __future__ import annotations

from collections.abc import Sequence

from dualcast._base.lists import either, pick
from dualcast._ir.graph import Atom, Graph, Node, Var
from dualcast._ir.loops import BranchPrimitive, LoopPrimitive, carry_fixpoint


def without_dead_code(graph: Graph, outputs: Sequence[Atom] | None = None) -> Graph:
    """Like :meth:`Graph.pruned`, but also inside loops and branches."""
    outputs = graph.outputs if outputs is None else outputs
    needed = {atom for atom in outputs if isinstance(atom, Var)}
    kept = []
    for node in reversed(graph.nodes):
        if needed.isdisjoint(node.outputs) and not node.effect:
            continue
        if isinstance(node.primitive, LoopPrimitive) and node.primitive.graphs(node.params):
            node = _narrowed_loop(node.primitive, node, [var in needed for var in node.outputs])
        elif isinstance(node.primitive, BranchPrimitive):
            node = _narrowed_branch(node, [var in needed for var in node.outputs])
        kept.append(node)
        needed.update(atom for atom in node.inputs if isinstance(atom, Var))
    return Graph(graph.inputs, kept[::-1], outputs)


def _narrowed_branch(node: Node, used: Sequence[bool]) -> Node:
    sides = {k: without_dead_code(g, pick(g.outputs, used)) for k, g in node.params.items()}
    read = either(*[side.used_inputs() for side in sides.values()])
    params = {k: Graph(pick(g.inputs, read), g.nodes, g.outputs) for k, g in sides.items()}
    inputs, outputs = pick(node.inputs, (True, *read)), pick(node.outputs, used)
    return Node(node.primitive, tuple(inputs), tuple(outputs), params)


def _narrowed_loop(loop: LoopPrimitive, node: Node, used: Sequence[bool]) -> Node:
    """A carry is live if an output that is used, the test, an effect or a live carry reads it."""
    bodies, places = loop.graphs(node.params), loop.carries(node.params)
    carries, ys = used[: len(places)], used[len(places) :]
    test = {"test": without_dead_code(bodies.pop("test"))} if "test" in bodies else {}
    if test:
        carries = either(carries, test["test"].used_inputs()[places.start :])
    if loop.needs_carry and not any(carries):
        carries = (True, *carries[1:])

    def trip(live: Sequence[bool]) -> tuple[list[bool], tuple[dict[str, Graph], list[bool]]]:
        graphs = test | {
            name: without_dead_code(body, pick(body.outputs, [*live, *ys]))
            for name, body in bodies.items()
        }
        read = [*map(any, zip(*[graph.used_inputs() for graph in graphs.values()]))]
        return read[places.start : places.stop], (graphs, read)

    carries, last_trip = carry_fixpoint(carries, trip)
    graphs, operands = last_trip
    operands[places.start : places.stop], outputs = carries, [*carries, *ys]
    graphs = {k: Graph(pick(g.inputs, operands), g.nodes, g.outputs) for k, g in graphs.items()}
    return Node(
        loop,
        tuple(pick(node.inputs, operands)),
        tuple(pick(node.outputs, outputs)),
        loop.narrowed(node.params, graphs, operands, outputs),
    )
