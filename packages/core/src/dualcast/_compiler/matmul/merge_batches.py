"""Turns a batch of small matrix products into one large product, if that is worth the copies.

A batch that shares its left operand joins the columns, so that operand is read once. A batch that
the reverse pass sums over joins the contracted axis (the *terms*), so no result is made for each of
its matrices.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from dualcast._base.types import Shape, Value
from dualcast._compiler.matmul.operands import ProductOperand, has_windows, nodes_for
from dualcast._engine.ops import structure as st
from dualcast._engine.ops.reductions import matmul
from dualcast._ir.graph import Graph, Makers, Node, makers_of

#: A product with this many columns keeps the registers busy as it is.
_ENOUGH_COLUMNS = 96
#: A matrix with fewer elements stays in the nearest cache, however often it is used.
_SMALL_MATRIX = 1 << 12


def with_batches_merged(graph: Graph) -> Graph:
    makers, uses = makers_of(graph.nodes), graph.uses()

    def merged(node: Node) -> list[Node] | None:
        if _is_batched_product(node):
            return _as_columns(node, makers)
        product = makers.get(node.inputs[0]) if node.primitive is st.unordered_sum else None
        if product and _is_batched_product(product) and uses[product.outputs[0]] == 1:
            return _as_terms(product, node, makers)
        return None

    return graph.rewritten(merged)


def _is_batched_product(node: Node) -> bool:
    if node.primitive is not matmul or any(0 in atom.shape for atom in node.inputs):
        return False
    return math.prod(node.outputs[0].shape[:-2]) > 1


def _copied(product: Node, side: int, makers: Makers) -> int:
    """The elements of one matrix of an operand, unless they are copied in any case."""
    atom = product.inputs[side]
    return 0 if has_windows(atom, makers) else math.prod(atom.shape[-2:])


def _merged(operand: ProductOperand, source: Value, batch: Sequence[int], into: int) -> Value:
    """The operand with some leading axes of length 1, since they have joined axis ``into``."""
    rank = len(operand.groups)
    shape = [math.prod(operand.lengths(axis)) for axis in range(rank)]
    shape[into] *= math.prod(shape[axis] for axis in batch)
    # The copy keeps the source's order of rows and columns, and so runs along its memory.
    pair = sorted((rank - 2, rank - 1), key=operand.groups.__getitem__)
    order = [axis for axis in range(rank - 2) if axis not in batch]
    order += [each for axis in pair for each in ([*batch, axis] if axis == into else [axis])]
    lead = st.kept(tuple(shape[:-2]), batch)
    copy = operand.arranged(source, order, (*lead, *(shape[axis] for axis in pair)))
    return st.move_axis(copy, pair[1], rank - 1)


def _operands(product: Node, makers: Makers) -> list[ProductOperand]:
    rank = len(product.outputs[0].shape)
    return [ProductOperand.of(atom, rank, makers) for atom in product.inputs]


def _as_columns(product: Node, makers: Makers) -> list[Node] | None:
    (out,), (a, b) = product.outputs, _operands(product, makers)
    *lead, rows, columns = out.shape
    batch = [axis for axis in range(len(lead)) if b.groups[axis] and not a.groups[axis]]
    shared = rows * product.inputs[0].shape[-1]
    copied = _copied(product, 1, makers) + rows * columns
    if not batch or columns >= _ENOUGH_COLUMNS or shared < max(2 * copied, _SMALL_MATRIX):
        return None
    rank = len(out.shape)
    order = (*st.without(tuple(range(rank - 1)), batch), *batch, rank - 1)

    def wide(left: Value, source: Value) -> Value:
        result = matmul(left, _merged(b, source, batch, rank - 1))
        shape: Shape = tuple(out.shape[axis] for axis in order)
        return st.transpose(st.reshape(result, shape=shape), axes=st.inverse(order))

    return nodes_for(out, wide, product.inputs[0], b.source)


def _as_terms(product: Node, total: Node, makers: Makers) -> list[Node] | None:
    (out,), (a, b), batch = total.outputs, _operands(product, makers), total.params["axes"]
    shape = product.outputs[0].shape
    rank, copied = len(shape), _copied(product, 0, makers) + _copied(product, 1, makers)
    if any(axis >= rank - 2 or bool(a.groups[axis]) != bool(b.groups[axis]) for axis in batch):
        return None
    if 2 * math.prod(shape[-2:]) <= copied:
        return None

    def deep(left: Value, right: Value) -> Value:
        result = matmul(_merged(a, left, batch, rank - 1), _merged(b, right, batch, rank - 2))
        return st.reshape(result, shape=out.shape)

    return nodes_for(out, deep, a.source, b.source)
