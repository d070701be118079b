"""Cache blocking for work that makes several passes over the same rows, such as a softmax.

Cut into blocks that fit a core's cache, it reads and writes main memory only once.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Collection, Sequence

from dualcast._base.types import DType
from dualcast._compiler.axis_families import Axis, Families, Split
from dualcast._compiler.fusion.fuse import CHEAP
from dualcast._compiler.kernel_ops import (
    LOAD_COST,
    REDUCTIONS,
    blocks,
    cost_of,
    is_elementwise,
    kernel_while,
)
from dualcast._compiler.loops.row_blocks import blocked, is_native
from dualcast._engine.ops.higher_order import constant, scan
from dualcast._engine.ops.reductions import matmul
from dualcast._ir.graph import Graph, Node, Var, bytes_of, variables

#: Smaller arrays stay in the cache from one pass to the next as they are.
_LARGE_BYTES = 1 << 19
#: The size of one array's block, if rows are that short; and the longest row.
_BLOCK_BYTES, _LONGEST_ROW_BYTES = 1 << 16, 1 << 18
#: A block is contiguous only if its axis is the first. Pieces shorter than this defeat prefetching.
_PAGE_BYTES = 4096
#: A limit on compile time: each family of axes costs one walk over the graph.
_MOST_FAMILIES = 256


def _may_join(node: Node, dtypes: Collection[DType]) -> bool:
    kinds = node.primitive.is_view or node.primitive in REDUCTIONS or is_elementwise(node)
    return kinds and node.primitive is not kernel_while and is_native(node, dtypes)


def _keeps_its_order(node: Node) -> bool:
    """Whether it may raise, call the host, or loop for ever where an earlier check fails."""
    if node.primitive in (scan, blocks):
        return any(map(_keeps_its_order, node.params["body"].nodes))
    harmless = node.primitive.on_backend or node.primitive is constant
    return node.effect or node.primitive is kernel_while or not harmless


def with_passes_joined(graph: Graph, dtypes: Collection[DType], workers: int) -> Graph:
    """The graph with a ``blocks`` node for each such region."""
    large = [
        n for n in graph.nodes if n.primitive in REDUCTIONS and bytes_of(n.inputs) >= _LARGE_BYTES
    ]
    if not large:
        return graph
    families = Families(node for node in graph.nodes if _may_join(node, dtypes))
    cuts = {node.outputs[0]: families.cuts(node, splits) for node, splits in families.splits}
    sizes: dict[Axis, int] = {}
    for node in large:
        for family, split in cuts.get(node.outputs[0], {}).items():
            if split and not split.reduced and (size := _block_size(split, workers)):
                sizes.setdefault(family, size)
    originals = {node.outputs[0]: node for node, _ in families.splits}
    members: dict[Axis, list[Node]] = defaultdict(list)
    for var, node in originals.items():
        for family in filter(cuts[var].get, cuts[var]):
            members[family].append(node)
    promising = [(family, size) for family, size in sizes.items() if _has_passes(members[family])]
    for family, size in promising[:_MOST_FAMILIES]:
        # Earlier regions have put other nodes in the place of some.
        left = [n.outputs[0] for n in graph.nodes if n.outputs and originals.get(n.outputs[0]) is n]
        splits = {var: split for var in left if (split := cuts[var].get(family))}
        graph = _Regions(graph, families, family, splits).joined(size)
    return graph


def _block_size(split: Split, workers: int) -> int | None:
    var, axis = split.axes[0]
    row = bytes_of([var]) // var.shape[axis]
    run = math.prod(var.shape[axis + 1 :]) * var.dtype.itemsize
    size = max(_BLOCK_BYTES // row, min(_PAGE_BYTES // run, _LONGEST_ROW_BYTES // row), 1)
    suits = row <= _LONGEST_ROW_BYTES and var.shape[axis] >= 2 * workers * size
    return size if suits and axis < len(var.shape) - 1 else None


def _has_passes(region: Sequence[Node]) -> bool:
    """Whether a large array is reduced, and the result meets an array that is as large."""
    reduced: dict[Var, int] = {}
    for node in region:
        sizes = [reduced[var] for var in variables(node.inputs) if var in reduced]
        if sizes and not node.primitive.is_view and bytes_of(node.outputs) >= min(sizes):
            return True
        if node.primitive in REDUCTIONS and bytes_of(node.inputs) >= _LARGE_BYTES:
            sizes.append(bytes_of(node.inputs) // 2)
        reduced.update(dict.fromkeys(node.outputs if sizes else (), min(sizes, default=0)))
    return False


class _Regions:
    """The nodes that can be cut along one family, in *phases*.

    A new phase starts after a value has passed through a node that cannot be cut, or has been
    reduced over the family.
    """

    def __init__(
        self, graph: Graph, families: Families, family: Axis, splits: dict[Var, Split]
    ) -> None:
        self.graph, self.families, self.family, self.splits = graph, families, family, splits
        self.costs: dict[Var, int] = {}
        #: By phase: the nodes that run before its region, and those of the region.
        self.phases: dict[int, tuple[list[Node], list[Node]]] = defaultdict(lambda: ([], []))
        inside: dict[Var, int] = {}
        outside: dict[Var, int] = {}
        ordered = 0
        for node in graph.nodes:
            member = self.is_member(node)
            ready = inside if member else outside
            phase = max([0, *(ready.get(var, 0) for var in variables(node.inputs))])
            if _keeps_its_order(node):
                phase = ordered = max(phase, ordered)
            self.phases[phase][member].append(node)
            for var in node.outputs:
                inside[var] = phase + (member and splits[var].reduced)
                outside[var] = phase + member
            if member and node.primitive not in REDUCTIONS:
                operands = sum(self.costs.get(var, LOAD_COST) for var in variables(node.inputs))
                own = 0 if node.primitive.is_view else cost_of(node)
                self.costs[node.outputs[0]] = min(own + operands, CHEAP + 1)

    def is_member(self, node: Node) -> bool:
        return bool(node.outputs) and node.outputs[0] in self.splits

    def is_cheap(self, var: Var) -> bool:
        """Whether its readers should recompute it, instead of loading it from a region's output."""
        return self.costs.get(var, CHEAP + 1) <= CHEAP

    def joined(self, size: int) -> Graph:
        needs, nodes = _Needs(self.graph), []
        for _, (before, region) in sorted(self.phases.items(), reverse=True):
            nodes += self.region(region, needs, size) if _has_passes(region) else needs.kept(region)
            nodes += needs.kept(before)
        return Graph(self.graph.inputs, nodes[::-1], self.graph.outputs)

    def region(self, region: Sequence[Node], needs: _Needs, size: int) -> list[Node]:
        """In reverse order, the nodes that stand for a region."""
        after, outputs = [], []
        for node in reversed(region):
            (var,) = node.outputs
            again = node.primitive.is_view or (self.is_cheap(var) and var not in needs.stored)
            if again:
                after += needs.kept([node])
            elif var in needs.read:
                outputs.append(var)
        own = {node.outputs[0] for node in region}
        inner = [
            node
            for node in self.graph.nodes
            if self.is_member(node) and (node.outputs[0] in own or self.is_cheap(node.outputs[0]))
        ]
        inner = list(Graph((), inner, outputs).pruned().nodes)
        if not outputs:
            return after
        return after + needs.kept(blocked(inner, outputs, self.families, self.family, size))


class _Needs:
    """Liveness: the values that later nodes read, during a backward walk."""

    def __init__(self, graph: Graph) -> None:
        self.read = set(variables(graph.outputs))
        #: Those that must be in memory, since their readers cannot be fused with them.
        self.stored = set(self.read)

    def kept(self, nodes: Sequence[Node]) -> list[Node]:
        """In reverse order, those of the nodes that are needed."""
        kept = []
        for node in reversed(nodes):
            if node.effect or not self.read.isdisjoint(node.outputs):
                kept.append(node)
                self.read.update(variables(node.inputs))
                through = node.primitive.is_view and node.outputs[0] in self.stored
                if through or node.primitive is matmul or not node.primitive.on_backend:
                    self.stored.update(variables(node.inputs))
        return kept
