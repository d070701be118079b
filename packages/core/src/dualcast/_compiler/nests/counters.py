"""Induction variables: a scan over ``np.arange`` counts, where it would read its rows from memory.

The range of a counter is known, so most checks of the indices that come from it are dropped.
"""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from dualcast._compiler import nest_ops as ops
from dualcast._engine.ops.chain import add
from dualcast._engine.ops.higher_order import scan
from dualcast._engine.ops.scalar import multiply
from dualcast._engine.ops.structure import as_index, iota, slice_
from dualcast._ir.graph import Graph, Node, Var, mapped_graphs, variables

_LARGEST = 1 << 62


def with_counters(graph: Graph, in_nest: ops.NodeTest, given: Mapping[Var, range]) -> Graph:
    """Such a scan gets the parameter ``counters``: the range of each of those operands.

    Args:
        given: the inputs that are arithmetic progressions.
    """
    known = dict(given)

    def visit(node: Node) -> list[Node] | None:
        if (found := _progression(node, known)) and max(abs(found[0]), abs(found[-1])) < _LARGEST:
            known[node.outputs[0]] = found
        if not any(node.subgraphs()) or not in_nest(node):
            return None
        ranges = {
            i: known[x] for i, x in enumerate(node.inputs) if isinstance(x, Var) and x in known
        }
        span = ops.invariants_of(node)

        def inner(body: Graph) -> Graph:
            invariants = {body.inputs[i - span.start]: ranges[i] for i in span if i in ranges}
            return with_counters(body, in_nest, invariants)

        node = node._replace(params=mapped_graphs(inner, node.params))
        if node.primitive is not scan:
            return [node]
        counters = {i: ranges[i] for i in ranges if i >= scan.carries(node.params).stop}
        inputs = tuple(np.int64(0) if i in counters else x for i, x in enumerate(node.inputs))
        return [Node(scan, inputs, node.outputs, {**node.params, "counters": (*counters.items(),)})]

    return graph.rewritten(visit).pruned()


def _progression(node: Node, known: Mapping[Var, range]) -> range | None:
    if node.primitive is iota:
        return range(node.params["size"])
    sources = variables(node.inputs)
    if len(sources) != 1 or (old := known.get(sources[0])) is None:
        return None
    if node.primitive is slice_ and node.outputs[0].shape:
        return old[as_index(node.params["key"])[0]]  # type: ignore[return-value]
    numbers = [int(x) for x in node.inputs if isinstance(x, np.integer)]
    if node.primitive is add and numbers:
        return range(old.start + numbers[0], old.stop + numbers[0], old.step)
    if node.primitive is multiply and numbers and (factor := numbers[0]):
        return range(old.start * factor, old.stop * factor, old.step * factor)
    return None
