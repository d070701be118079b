"""Matrix products that are better done as elementwise work, which fuses with its neighbours.

One kind is an outer product. The other uses each of an array's windows only a few times: it is a
convolution with few channels. Its kernel reads the array in place, and the copy of the windows
(im2col), which would cost more than the arithmetic, is never made.
"""

from __future__ import annotations

import functools
import itertools
import math

from dualcast._base.types import Value
from dualcast._compiler.matmul.operands import ProductOperand, has_windows, nodes_for
from dualcast._compiler.views import strides_of
from dualcast._engine.ops.chain import add
from dualcast._engine.ops.reductions import matmul
from dualcast._engine.ops.scalar import multiply
from dualcast._engine.ops.structure import move_axis, reshape, reshape_to, slice_, sum_, swapped
from dualcast._ir.graph import Graph, Makers, Node, Var, makers_of

#: How often each element of the windows may be used, and the most terms that are written out.
_FEW_USES, _FEW_TERMS = 3, 32
#: The shortest run of an array that is worth a vector loop, and a sum across its lanes.
_SHORTEST_RUN, _SHORTEST_SUM = 4, 12


def with_direct_products(graph: Graph) -> Graph:
    makers = makers_of(graph.nodes)

    def elementwise(node: Node) -> list[Node] | None:
        if node.primitive is not matmul or node.outputs[0].dtype.char not in "fd":
            return None
        if node.inputs[0].shape[-1] == 1:
            return nodes_for(node.outputs[0], _outer, *node.inputs)
        return _direct(node, 1, makers) or _direct(node, 0, makers)

    return graph.rewritten(elementwise)


def _computed(total: Value) -> Value:
    """A matrix product never gives the selection zero."""
    return add(total, 0.0)


def _outer(a: Value, b: Value) -> Value:
    return _computed(multiply(a, b))


def _direct(product: Node, side: int, makers: Makers) -> list[Node] | None:
    """The nodes for a product that has windows on this side, if it is better done directly."""
    (out,), atom, weights = product.outputs, product.inputs[side], product.inputs[1 - side]
    rank = len(out.shape)
    if not has_windows(atom, makers) or 0 in (*out.shape, *atom.shape):
        return None
    patches = ProductOperand.of(atom, rank, makers)
    own, shared = (rank - 1, rank - 2) if side else (rank - 2, rank - 1)
    places, terms = patches.lengths(own), patches.lengths(shared)
    lead = tuple(math.prod(patches.lengths(axis)) for axis in range(rank - 2))
    uses = math.prod(out.shape) // math.prod(lead + places)
    is_short = math.prod(terms) <= _FEW_TERMS
    along = patches.groups[own if is_short else shared][-1:]
    shortest = _SHORTEST_RUN if is_short else _SHORTEST_SUM
    if uses > _FEW_USES or not along or patches.source.shape[along[0]] < shortest:
        return None
    assert isinstance(patches.source, Var)
    if strides_of(patches.source, makers)[along[0]] != 1:
        return None

    def direct(w: Value, source: Value) -> Value:
        x = patches.arranged(source, [*range(rank - 2), own, shared], (*lead, 1, *places, *terms))
        w = w if side else swapped(w)
        w = reshape_to(w, (*w.shape[:-1], *(1,) * len(places), *terms))
        total = _computed(_written_out(w, x, terms) if is_short else _summed(w, x, len(terms)))
        total = reshape(total, shape=(*total.shape[: rank - 1], math.prod(places)))
        return move_axis(total, rank - 1, own)

    return nodes_for(out, direct, weights, patches.source)


def _written_out(a: Value, b: Value, terms: tuple[int, ...]) -> Value:
    def term(x: Value, index: tuple[int, ...]) -> Value:
        return slice_(x, key=(*map(range, x.shape[: len(x.shape) - len(index)]), *index))

    indices = itertools.product(*map(range, terms))
    return functools.reduce(add, [multiply(term(a, i), term(b, i)) for i in indices])


def _summed(a: Value, b: Value, count: int) -> Value:
    products = multiply(a, b)
    return sum_(products, axes=tuple(range(len(products.shape)))[-count:])
