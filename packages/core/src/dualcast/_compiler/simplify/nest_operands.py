"""Tidies the invariant operands of a branch or a loop of ``nest_ops``."""

from __future__ import annotations

from collections.abc import Callable

from dualcast._base.lists import pick
from dualcast._base.types import type_of
from dualcast._compiler import nest_ops as ops
from dualcast._engine.ops.higher_order import constant
from dualcast._ir.graph import Graph, Node, Var, variables


def _graphs(node: Node) -> dict[str, Graph]:
    return {name: value for name, value in node.params.items() if isinstance(value, Graph)}


def simplified(node: Node, simplify: Callable[[Graph], Graph]) -> tuple[list[Node], Node]:
    """The node with literals moved into its graphs, and with their constant arrays as operands.

    Also gives the nodes that make those arrays.
    """
    given = [node.inputs[i] for i in ops.invariants_of(node)]
    graphs = {}
    for name, graph in _graphs(node).items():
        literals = {var: x for var, x in zip(graph.inputs, given) if not isinstance(x, Var)}
        graphs[name] = simplify(graph.substituted(literals))
    constants = [n for graph in graphs.values() for n in graph.nodes if n.primitive is constant]
    for name, graph in graphs.items():
        nodes = [n for n in graph.nodes if n.primitive is not constant]
        graphs[name] = Graph(
            [*(n.outputs[0] for n in constants), *graph.inputs], nodes, graph.outputs
        )
    outside = [n._replace(outputs=(Var(type_of(n.outputs[0])),)) for n in constants]
    invariants = [*(n.outputs[0] for n in outside), *variables(given)]
    return outside, ops.with_invariants(node, graphs, invariants)


def without_unused(node: Node) -> Node:
    graphs, span = _graphs(node), ops.invariants_of(node)
    used = [*map(any, zip(*[graph.used_inputs()[: len(span)] for graph in graphs.values()]))]
    for name, graph in graphs.items():
        inputs = [*pick(graph.inputs, used), *graph.inputs[len(span) :]]
        graphs[name] = Graph(inputs, graph.nodes, graph.outputs)
    return ops.with_invariants(node, graphs, pick(node.inputs[span.start :], used))
