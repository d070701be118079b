"""Products with an array's overlapping windows, as in a convolution, a few matrices at a time.

A product needs its windows copied out, which takes many times the array's memory. Copied block by
block, they stay in the cache, and the reverse copies them again instead of keeping them.
"""

from __future__ import annotations

from collections.abc import Collection

from dualcast._base.types import DType
from dualcast._compiler.axes import Families
from dualcast._compiler.blocking import blocked, is_native
from dualcast._compiler.hoisting import bytes_of, variables
from dualcast._compiler.views import VIEWS
from dualcast._ir.graph import Atom, Graph, Node, Var
from dualcast._ops.reductions import matmul
from dualcast._ops.structure import windows

#: Windows that take less are copied whole. A block's take about this much, if they can.
_BLOCK_BYTES = 1 << 19


def with_windows_in_blocks(graph: Graph, dtypes: Collection[DType], workers: int) -> Graph:
    makers = {var: node for node in graph.nodes for var in node.outputs}
    nodes = []
    for node in graph.nodes:
        is_product = node.primitive is matmul and is_native(node, dtypes)
        nodes += _in_blocks(node, makers, workers) if is_product else [node]
    return Graph(graph.inputs, nodes, graph.outputs).pruned()


def _views(atom: Atom, makers: dict[Var, Node]) -> list[Node]:
    """The views that lead to an operand, if there are windows among them."""
    chain: list[Node] = []
    while isinstance(atom, Var) and (node := makers.get(atom)) and node.primitive in VIEWS:
        chain.insert(0, node)
        (atom,) = node.inputs
    first = next((i for i, view in enumerate(chain) if view.primitive is windows), len(chain))
    return chain[first:]


def _in_blocks(product: Node, makers: dict[Var, Node], workers: int) -> list[Node]:
    (out,), chains = product.outputs, [_views(atom, makers) for atom in product.inputs]
    copied = bytes_of(variables([chain[-1].outputs[0] for chain in chains if chain]))
    if copied <= _BLOCK_BYTES:
        return [product]
    region = [*{id(view): view for chain in chains for view in chain}.values(), product]
    families = Families(region)
    for axis, length in enumerate(out.shape[:-2]):
        family, size = families.of((out, axis)), max(_BLOCK_BYTES * length // copied, 1)
        cuts = [families.cuts(*pair) for pair in families.threads]
        if length >= max(2, workers) * size and all(cut.get(family, True) for cut in cuts):
            return blocked(region, [out], families, family, size)
    return [product]
