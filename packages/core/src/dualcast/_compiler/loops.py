"""Rewrites of the loops that run inside kernels."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence

import numpy as np

from dualcast._base.lists import pick
from dualcast._base.types import DType, Value
from dualcast._compiler.vocabulary import is_scalar_code, lanewise
from dualcast._ir.graph import Atom, Graph, Node, Var
from dualcast._ir.primitive import Params

Simplify = Callable[[Graph], Graph]


def from_while(params: Params, simplify: Simplify) -> Params | None:
    """The parameters of a ``while`` as a ``lanewise`` loop, if all of its carries are scalars."""
    if {atom.shape for atom in params["body"].outputs} != {()}:
        return None
    return {"test": simplify(params["test"]), "body": simplify(params["body"])}


def fits(params: Params, dtypes: Collection[DType]) -> bool:
    """Whether a kernel can run the loop."""
    graphs = params["test"], params["body"]
    return all(var.dtype in dtypes for var in graphs[1].inputs) and all(
        is_scalar_code(graph, dtypes) for graph in graphs
    )


def with_literals(
    args: list[Value], params: Params, simplify: Simplify
) -> tuple[list[Value], Params]:
    """The same loop, with the invariants that are literals moved into its graphs."""
    invariants = len(args) - len(params["body"].outputs)
    literals = {i: a for i, a in enumerate(args[:invariants]) if isinstance(a, np.generic)}
    if not literals:
        return args, params
    rest = [arg for i, arg in enumerate(args) if i not in literals]
    return rest, {name: simplify(_bound(graph, literals)) for name, graph in params.items()}


def _bound(graph: Graph, literals: dict[int, np.generic]) -> Graph:
    values = {graph.inputs[i]: literal for i, literal in literals.items()}

    def replaced(atoms: Sequence[Atom]) -> tuple[Atom, ...]:
        return tuple([values.get(a, a) if isinstance(a, Var) else a for a in atoms])

    nodes = [node._replace(inputs=replaced(node.inputs)) for node in graph.nodes]
    return Graph([var for var in graph.inputs if var not in values], nodes, replaced(graph.outputs))


def trimmed(graph: Graph) -> Graph:
    """The graph without the nodes, and the loops' operands, that nothing needs."""
    needed = {atom for atom in graph.outputs if isinstance(atom, Var)}
    kept = []
    for node in reversed(graph.nodes):
        if needed.isdisjoint(node.outputs) and not node.effect:
            continue
        if node.primitive is lanewise:
            node = _trimmed_loop(node, [var in needed for var in node.outputs])
        kept.append(node)
        needed.update(atom for atom in node.inputs if isinstance(atom, Var))
    return Graph(graph.inputs, kept[::-1], graph.outputs)


def _trimmed_loop(node: Node, live: list[bool]) -> Node:
    test, body = trimmed(node.params["test"]), node.params["body"]
    invariants = len(node.inputs) - len(live)
    live[0] |= not any(live)  # a loop that runs only for its checks still needs a shape
    while True:
        step = trimmed(Graph(body.inputs, body.nodes, pick(body.outputs, live)))
        read = [a or b for a, b in zip(_inputs_read(test), _inputs_read(step))]
        grown = [a or b for a, b in zip(live, read[invariants:])]
        if grown == live:
            break
        live = grown
    kept = read[:invariants] + live
    params = {
        name: Graph(pick(graph.inputs, kept), graph.nodes, graph.outputs)
        for name, graph in (("test", test), ("body", step))
    }
    return Node(lanewise, tuple(pick(node.inputs, kept)), tuple(pick(node.outputs, live)), params)


def _inputs_read(graph: Graph) -> list[bool]:
    atoms = [*graph.outputs, *(atom for node in graph.nodes for atom in node.inputs)]
    read = {atom for atom in atoms if isinstance(atom, Var)}
    return [var in read for var in graph.inputs]
