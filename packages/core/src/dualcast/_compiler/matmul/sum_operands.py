"""Rewrites ``(a @ b).sum(0)`` as ``a.sum(0) @ b``, and likewise for columns.

That pattern is the gradient of a shift before a linear map, as in ``(x - mean) @ w``.

Only the sums that the reverse pass makes are reordered. A user's stay as they were written: their
rows may cancel exactly, and then no other order is as accurate. The small product is made in
float64, so that float32 terms that cancel in it have the digits to spare.
"""

from __future__ import annotations

from collections.abc import Collection

import numpy as np

from dualcast._base.types import DType, Value
from dualcast._compiler.kernel_ops import is_literal
from dualcast._compiler.matmul.operands import nodes_for
from dualcast._engine.ops.chain import cast, scale
from dualcast._engine.ops.reductions import matmul
from dualcast._engine.ops.structure import kept, reshape_to, sum_, unordered_sum
from dualcast._ir.graph import Graph, Makers, Node, makers_of

_WIDE = np.dtype(np.float64)


def with_plain_sums(graph: Graph) -> Graph:
    """The graph with ``sum`` for each ``unordered_sum``, which later passes do not know."""
    nodes = [n._replace(primitive=sum_) if n.primitive is unordered_sum else n for n in graph.nodes]
    return Graph(graph.inputs, nodes, graph.outputs)


def with_sums_ahead(graph: Graph, dtypes: Collection[DType]) -> Graph:
    if _WIDE not in dtypes:
        return graph
    uses = graph.uses()
    makers = makers_of(node for node in graph.nodes if all(uses[var] == 1 for var in node.outputs))
    return graph.rewritten(lambda node: _summed_first(node, makers))


def _summed_first(total: Node, makers: Makers) -> list[Node] | None:
    if total.primitive is not unordered_sum:
        return None
    product, is_negated = makers.get(total.inputs[0]), False
    if product and product.primitive is scale and is_literal(product.inputs[1], -1):
        product, is_negated = makers.get(product.inputs[0]), True
    if not product or product.primitive is not matmul or total.outputs[0].dtype.char not in "fd":
        return None
    (out,), axes, shape = total.outputs, total.params["axes"], product.outputs[0].shape
    rows, columns = (len(shape) + axis in axes and shape[axis] > 1 for axis in (-2, -1))
    if not (rows or columns):
        return None

    def smaller(a: Value, b: Value) -> Value:
        a, b = cast(a, _WIDE), cast(b, _WIDE)
        result = matmul(_summed(a, -2) if rows else a, _summed(b, -1) if columns else b)
        result = cast(unordered_sum(result, axes=axes), out.dtype)
        return scale(result, -1.0) if is_negated else result

    return nodes_for(out, smaller, *product.inputs)


def _summed(x: Value, axis: int) -> Value:
    axes = (len(x.shape) + axis,)
    return reshape_to(sum_(x, axes=axes), kept(x.shape, axes))
