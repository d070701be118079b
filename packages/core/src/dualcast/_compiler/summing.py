"""Sums an operand in place of a product whose rows or columns are only summed.

That is what the gradient of a shift ahead of a linear map comes to, as in ``(x - mean) @ w``.

The bound on the rounding error is the same, and an infinity or a NaN in an operand still gives one.
But ``(2 - 1) * inf`` is infinite where ``2 * inf - inf`` is NaN, and the operand's sum may overflow
where no product does. In float16 that takes only 65,504 ones, so its products are left alone.
"""

from __future__ import annotations

from dualcast._base.types import Value
from dualcast._compiler.operands import nodes_for
from dualcast._compiler.vocabulary import is_literal
from dualcast._compiler.wiring import Makers, makers_of
from dualcast._ir.graph import Graph, Node
from dualcast._ops.chain import scale
from dualcast._ops.reductions import matmul
from dualcast._ops.structure import kept, reshape_to, sum_


def with_sums_ahead(graph: Graph) -> Graph:
    if matmul not in graph.primitives:
        return graph
    uses = graph.uses()
    makers = makers_of(node for node in graph.nodes if all(uses[var] == 1 for var in node.outputs))
    nodes = []
    for node in graph.nodes:
        nodes += (node.primitive is sum_ and _summed_first(node, makers)) or [node]
    return Graph(graph.inputs, nodes, graph.outputs).pruned()


def _summed_first(total: Node, makers: Makers) -> list[Node] | None:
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
        result = matmul(_summed(a, -2) if rows else a, _summed(b, -1) if columns else b)
        result = sum_(result, axes=axes)
        return scale(result, -1.0) if is_negated else result

    return nodes_for(out, smaller, *product.inputs)


def _summed(x: Value, axis: int) -> Value:
    axes = (len(x.shape) + axis,)
    return reshape_to(sum_(x, axes=axes), kept(x.shape, axes))
