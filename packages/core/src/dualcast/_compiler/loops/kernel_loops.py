"""Rewrites of the loops that run inside kernels."""

from __future__ import annotations

from collections.abc import Callable, Collection, Hashable, Sequence

import numpy as np

from dualcast._base.lists import pick
from dualcast._base.types import DType, Value, type_of
from dualcast._compiler.graph_utils import variables
from dualcast._compiler.kernel_ops import FUNCTION_COST, cost_of, is_scalar_code, kernel_while
from dualcast._engine.ops.higher_order import scan
from dualcast._ir.graph import Atom, Graph, Node, Var, atom_key
from dualcast._ir.primitive import Params

Simplify = Callable[[Graph], Graph]


def from_while(params: Params, simplify: Simplify) -> Params | None:
    """The parameters of a ``while`` as a ``kernel_while``, if all its carries are scalars."""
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
    return graph.substituted({graph.inputs[i]: literal for i, literal in literals.items()})


def carrying_ahead(params: Params) -> tuple[Params, Graph] | None:
    """The loop with more carries, for costly work that each trip repeats from the one before.

    A Python ``while`` tests its condition at the end of the body, on the next carries, and the
    next trip often starts from the same functions of them. Also gives the graph for the first
    values of the new carries, which takes the loop's operands.
    """
    test, body = params["test"], params["body"]
    ahead, work = _next_values(body)
    others = [node for node in body.nodes if not node.outputs or node.outputs[0] not in work]
    read = [*body.outputs, *(atom for node in others for atom in node.inputs)]
    needed = set(variables(read))
    carried = [var for var in work if var in needed and work[var] >= FUNCTION_COST]
    if not carried:
        return None
    nodes = [node for node in body.nodes if set(carried).isdisjoint(node.outputs)]
    step = Graph([*body.inputs, *carried], nodes, [*body.outputs, *(ahead[v] for v in carried)])
    test = Graph([*test.inputs, *(Var(type_of(v)) for v in carried)], test.nodes, test.outputs)
    return {"test": test, "body": step.pruned()}, body.pruned(carried, effects=False)


def _next_values(body: Graph) -> tuple[dict[Var, Atom], dict[Var, int]]:
    """The values that the body already has for its next trip, and what the computed ones cost."""

    def key(node: Node, inputs: Sequence[Atom]) -> Hashable:
        return node.primitive, tuple(map(atom_key, inputs)), tuple(node.params.items())

    invariants = body.inputs[: len(body.inputs) - len(body.outputs)]
    ahead: dict[Var, Atom] = dict(zip(body.inputs, (*invariants, *body.outputs)))
    pure = [node for node in body.nodes if node.outputs and node.primitive is not kernel_while]
    known = {key(node, node.inputs): node.outputs[0] for node in pure}
    work: dict[Var, int] = {}
    for node in pure:
        read = variables(node.inputs)
        if all(var in ahead for var in read):
            inputs = [ahead[atom] if isinstance(atom, Var) else atom for atom in node.inputs]
            if (twin := known.get(key(node, inputs))) is not None:
                total = cost_of(node) + sum(work.get(var, 0) for var in read)
                ahead[node.outputs[0]], work[node.outputs[0]] = twin, min(total, FUNCTION_COST)
    return ahead, work


def trimmed(graph: Graph) -> Graph:
    """The graph without the nodes, and the loops' operands, that nothing needs."""
    needed = set(variables(graph.outputs))
    kept = []
    for node in reversed(graph.nodes):
        if needed.isdisjoint(node.outputs) and not node.effect:
            continue
        if node.primitive is kernel_while:
            node = _trimmed_loop(node, [var in needed for var in node.outputs])
        elif node.primitive is scan:
            node = _trimmed_scan(node, [var in needed for var in node.outputs])
        kept.append(node)
        needed.update(variables(node.inputs))
    return Graph(graph.inputs, kept[::-1], graph.outputs)


def _trimmed_loop(node: Node, live: list[bool]) -> Node:
    test, body = trimmed(node.params["test"]), node.params["body"]
    invariants = len(node.inputs) - len(live)
    live[0] |= not any(live)  # a loop that runs only for its checks still needs a shape
    while True:
        step = trimmed(Graph(body.inputs, body.nodes, pick(body.outputs, live)))
        read = [a or b for a, b in zip(test.used_inputs(), step.used_inputs())]
        grown = [a or b for a, b in zip(live, read[invariants:])]
        if grown == live:
            break
        live = grown
    kept = read[:invariants] + live
    params = {
        name: Graph(pick(graph.inputs, kept), graph.nodes, graph.outputs)
        for name, graph in (("test", test), ("body", step))
    }
    return Node(
        kernel_while, tuple(pick(node.inputs, kept)), tuple(pick(node.outputs, live)), params
    )


def _trimmed_scan(node: Node, live: list[bool]) -> Node:
    body, first, count = (node.params[key] for key in ("body", "invariants", "carries"))
    while True:
        step = trimmed(Graph(body.inputs, body.nodes, pick(body.outputs, live)))
        read = step.used_inputs()
        grown = [a or b for a, b in zip(live, read[first : first + count])]
        if grown == live[:count]:
            break
        live[:count] = grown
    read[first : first + count] = grown
    counts = {"invariants": sum(read[:first]), "carries": sum(grown)}
    params = {
        **node.params,
        **counts,
        "body": Graph(pick(step.inputs, read), step.nodes, step.outputs),
    }
    return Node(scan, tuple(pick(node.inputs, read)), tuple(pick(node.outputs, live)), params)
