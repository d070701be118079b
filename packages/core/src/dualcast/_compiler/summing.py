"""Sums an operand in place of a product whose rows or columns are only summed.

That is what the gradient of a shift ahead of a linear map comes to, as in ``(x - mean) @ w``.
"""

from __future__ import annotations

from dualcast._base.types import Value
from dualcast._compiler.operands import Makers, makers_of, nodes_for
from dualcast._compiler.vocabulary import is_literal
from dualcast._ir.graph import Atom, Graph, Node, Var
from dualcast._ops.chain import scale
from dualcast._ops.reductions import matmul
from dualcast._ops.structure import kept, reshape_to, sum_


def with_sums_ahead(graph: Graph) -> Graph:
    if matmul not in graph.primitives:
        return graph
    uses = graph.uses()
    makers = {var: node for var, node in makers_of(graph).items() if uses[var] == 1}
    nodes = []
    for node in graph.nodes:
        nodes += (node.primitive is sum_ and _summed_first(node, makers)) or [node]
    return Graph(graph.inputs, nodes, graph.outputs).pruned()


def _maker(atom: Atom, makers: Makers) -> Node | None:
    return makers.get(atom) if isinstance(atom, Var) else None


def _summed_first(total: Node, makers: Makers) -> list[Node] | None:
    product, is_negated = _maker(total.inputs[0], makers), False
    if product and product.primitive is scale and is_literal(product.inputs[1], -1):
        product, is_negated = _maker(product.inputs[0], makers), True
    if not product or product.primitive is not matmul or total.outputs[0].dtype.kind != "f":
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
