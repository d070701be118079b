"""Tiles a matrix product together with the large temporaries around it.

A convolution needs its windows copied out (im2col), and its pullback folds up a result of the same
size. Both take many times the memory of the array itself. Made tile by tile, they stay in the
cache, and the pullback copies the windows again instead of keeping them. A tile is some matrices of
the batch, or a part of one matrix's rows, columns or contracted axis: whichever needs least memory.
"""

from __future__ import annotations

import heapq
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

from dualcast._base.types import DType
from dualcast._compiler.axis_families import Axis, Families, Split, splits_of
from dualcast._compiler.kernel_ops import fail_if, kernel_while
from dualcast._compiler.loops.row_blocks import blocked, is_native
from dualcast._compiler.matmul.operands import has_windows
from dualcast._compiler.views import views_behind
from dualcast._engine.ops.higher_order import scan
from dualcast._engine.ops.reductions import matmul
from dualcast._ir.graph import Graph, Node, Var, bytes_of, makers_of, variables

#: Smaller temporaries are not tiled. It is also the target size of one tile's temporaries.
_BLOCK_BYTES = 1 << 19
#: A tile of the contracted axis has its own partial result, and must be this many times larger.
_TILE_OVER_RESULT = 8
#: How many nodes after a product are searched for a smaller value.
_MOST_FOLLOWERS = 300


class _Tiling(NamedTuple):
    #: The memory that one tile touches.
    footprint: int
    region: list[Node]
    families: Families
    family: Axis
    size: int


def with_products_in_tiles(graph: Graph, dtypes: Collection[DType], workers: int) -> Graph:
    if matmul not in graph.primitives:
        return graph
    search, replacements = _TileSearch(graph, dtypes, workers), {}
    for node in graph.nodes:
        tilings = search.tilings(node) if node.primitive is matmul else ()
        if best := min(tilings, key=lambda tiling: tiling.footprint, default=None):
            search.taken.update(map(id, best.region))
            replacements[id(best.region[-1])] = _in_tiles(best, dtypes)
    return graph.rewritten(lambda node: replacements.get(id(node))).pruned()


def _in_tiles(tiling: _Tiling, dtypes: Collection[DType]) -> list[Node]:
    _, region, families, family, size = tiling
    loop, *afterwards = blocked(region, region[-1].outputs, families, family, size)
    if size == 1:  # that may still be too much, as with one large image
        body = with_products_in_tiles(loop.params["body"], dtypes, 1)
        loop = loop._replace(params={**loop.params, "body": body})
    return [loop, *afterwards]


class _TileSearch:
    def __init__(self, graph: Graph, dtypes: Collection[DType], workers: int) -> None:
        self.graph, self.dtypes, self.workers = graph, dtypes, workers
        self.makers = makers_of(graph.nodes)
        self.positions = {id(node): i for i, node in enumerate(graph.nodes)}
        #: Where each value is read. An output of the graph is read after the last node.
        self.readers: dict[Var, set[int]] = defaultdict(set)
        for position, atoms in enumerate([*(n.inputs for n in graph.nodes), graph.outputs]):
            for var in variables(atoms):
                self.readers[var].add(position)
        #: The nodes that are in the tiles of an earlier product.
        self.taken: set[int] = set()

    def tilings(self, product: Node) -> Iterator[_Tiling]:
        unfolded = [var for var in variables(product.inputs) if has_windows(var, self.makers)]
        if bytes_of([*unfolded, *product.outputs]) <= _BLOCK_BYTES:
            return
        if not is_native(product, self.dtypes):
            return
        following = self.following(product)
        if not unfolded and len(_up_to_smallest(following)) == 1:
            return
        families = Families(self.with_views([node for node, _ in following]), proportional=True)
        cuts = {id(node): families.cuts(node, splits) for node, splits in families.splits}
        for axis in (split.axes[0] for split in splits_of(product)):
            family = families.of(axis)
            region = self.region(following, {key: each.get(family) for key, each in cuts.items()})
            if region and (tiling := self.tiling(product, region, axis, unfolded)):
                yield tiling

    def following(self, product: Node) -> list[tuple[Node, bool]]:
        """The product and the nodes that depend on it, in order.

        A node's flag says that later nodes depend on the product only through this one.
        """
        nodes, waiting = self.graph.nodes, [self.positions[id(product)]]
        found: list[tuple[Node, bool]] = []
        while waiting and len(found) < _MOST_FOLLOWERS:
            position = heapq.heappop(waiting)
            if position == len(nodes) or (found and not self.may_follow(nodes[position])):
                break
            found.append((nodes[position], not waiting))
            for reader in self.readers[nodes[position].outputs[0]].difference(waiting):
                heapq.heappush(waiting, reader)
        return found

    def may_follow(self, node: Node) -> bool:
        apart = node.primitive in (matmul, scan, kernel_while, fail_if) or id(node) in self.taken
        return not apart and is_native(node, self.dtypes)

    def with_views(self, nodes: list[Node]) -> list[Node]:
        views = [v for node in nodes for a in node.inputs for v in views_behind(a, self.makers)]
        return self.in_order(views + nodes)

    def in_order(self, nodes: list[Node]) -> list[Node]:
        return [self.graph.nodes[i] for i in sorted({self.positions[id(node)] for node in nodes})]

    def region(
        self, following: list[tuple[Node, bool]], splits: Mapping[int, Split | None]
    ) -> list[Node]:
        """The product, and the nodes before and after it that have a split in ``splits``, by id."""
        count = 0
        while count < len(following) and (split := splits[id(following[count][0])]):
            count += 1
            if split.reduced:
                break
        nodes = _up_to_smallest(following[:count])
        for atom in [atom for node in nodes for atom in node.inputs]:
            for view in views_behind(atom, self.makers):
                if not splits[id(view)]:
                    break
                nodes.append(view)
        return self.in_order(nodes)

    def tiling(
        self, product: Node, region: list[Node], axis: Axis, unfolded: list[Var]
    ) -> _Tiling | None:
        families, made = Families(region, proportional=True), {node.outputs[0] for node in region}
        family, (out,) = families.of(axis), product.outputs
        if not all(families.cuts(*pair).get(family) for pair in families.splits):
            return None
        temporaries = [var for var in unfolded if var in made] + [out] * (region[-1] is not product)
        whole = [a for a in (*product.inputs, out) if families.axis_in(a, family) is None]
        length, total = families.length(family), bytes_of(temporaries)
        # The arrays that every tile touches whole must not outweigh the tile's own work.
        least = bytes_of(whole) * (_TILE_OVER_RESULT if any(a is out for a in whole) else 1)
        count = min(length, -(-total // max(_BLOCK_BYTES, least)))
        if count < max(2, self.workers):
            return None
        size = -(-length // (count - count % self.workers if count < length else count))
        return _Tiling(total * size // length + bytes_of(whole), region, families, family, size)


def _up_to_smallest(following: list[tuple[Node, bool]]) -> list[Node]:
    """The product, and the nodes up to a much smaller value that all its uses go through."""
    count = min(len(following), 1)
    for position, (node, is_alone) in enumerate(following):
        if is_alone and 2 * bytes_of(node.outputs) <= bytes_of(following[count - 1][0].outputs):
            count = position + 1
    return [node for node, _ in following[:count]]
