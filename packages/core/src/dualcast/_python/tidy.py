"""Drops what loops carry for nobody, such as the flags that only a division would have read."""

from __future__ import annotations

from dualcast._base.lists import pick
from dualcast._engine.ops.higher_order import while_
from dualcast._ir.graph import Atom, Graph, Node, Var


def tidied(graph: Graph, outputs: list[Atom] | None = None) -> Graph:
    """Like ``graph.pruned``, but also inside ``while`` nodes."""
    outputs = list(graph.outputs) if outputs is None else outputs
    needed = {atom for atom in outputs if isinstance(atom, Var)}
    kept = []
    for node in reversed(graph.nodes):
        if not needed.isdisjoint(node.outputs) or node.effect:
            if node.primitive is while_:
                node = _tidied_loop(node, [var in needed for var in node.outputs])
            kept.append(node)
            needed.update(atom for atom in node.inputs if isinstance(atom, Var))
    return Graph(graph.inputs, kept[::-1], outputs)


def _tidied_loop(node: Node, wanted: list[bool]) -> Node:
    test, body = node.params["test"], node.params["body"]
    invariants = len(node.inputs) - len(wanted)
    used = [a or b for a, b in zip(test.used_inputs(), [False] * invariants + wanted)]
    while True:
        smaller = tidied(body, pick(body.outputs, used[invariants:]))
        before, used = used, [a or b for a, b in zip(used, smaller.used_inputs())]
        if used == before:
            break
    params = {
        name: Graph(pick(graph.inputs, used), graph.nodes, graph.outputs)
        for name, graph in (("test", test), ("body", smaller))
    }
    outputs = pick(node.outputs, used[invariants:])
    return Node(while_, tuple(pick(node.inputs, used)), tuple(outputs), {**node.params, **params})
