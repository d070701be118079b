"""Layout optimisation: stores temporaries with a long axis last, if their own last axis is short.

Many points of a few coordinates each are the usual case. A row of 20 fills 20 lanes of 32, and ends
in a sum across lanes. Along the points, vectors are full and such sums are plain additions.

The pass picks *regions* of connected nodes, and wraps each node in transposes. Simplification then
cancels the transposes inside a region. Those that remain at its boundary are its cost.
"""

from __future__ import annotations

import heapq
import itertools
import math
from collections import defaultdict
from collections.abc import Collection

from dualcast._base.types import DType, Value, type_of
from dualcast._compiler.axis_families import Axis, Split, splits_of
from dualcast._compiler.kernel_ops import REDUCTIONS, copy
from dualcast._compiler.loops.row_blocks import is_native
from dualcast._compiler.matmul.operands import has_windows, nodes_for
from dualcast._compiler.views import strides_of
from dualcast._engine.levels import bind
from dualcast._engine.ops.reductions import matmul
from dualcast._engine.ops.structure import move_axis, reshape_to, swapped, without
from dualcast._ir.axes import AxisMove
from dualcast._ir.graph import Atom, Graph, Node, Var, bytes_of, makers_of, variables

#: A short axis has at most this many positions, and a long one has more.
_SHORT = 64
#: Less work than this, in elements of one array, is not worth a region.
_LARGE = 1 << 14
#: The lanes of a vector, and what it costs to start and end a row, counted in elements.
_LANES, _ROW_COST = 16, 16
#: The cost, in passes over an array, of storing the elements of a short row far apart.
_FAR_APART = 0.5
#: What it costs to transpose an array that the caches hold, and one of more bytes than they do.
#: Both err on the high side: work that waits for memory gains little from full vectors.
_TRANSPOSING, _TRANSPOSING_UNCACHED, _CACHED_BYTES = 6, 32, 1 << 21
#: A region must save this much of a pass over the node that it grew from, as these are estimates.
_MARGIN = 0.25

#: For the position of each of its nodes in the graph, the axes that go last.
_Region = dict[int, Split]


def with_long_axes_last(graph: Graph, dtypes: Collection[DType]) -> Graph:
    seeds = [i for i, node in enumerate(graph.nodes) if _is_wasteful(node)]
    if not seeds:
        return graph
    search = _LayoutSearch(graph, dtypes)
    for position in sorted(seeds, key=lambda i: -_elements(graph.nodes[i])):
        search.consider(position)
    made = {graph.nodes[position].outputs[0] for position in search.chosen}
    nodes = []
    for position, node in enumerate(graph.nodes):
        split = search.chosen.get(position)
        nodes += _transposed(node, dict(split.axes), made) if split else [node]
    return Graph(graph.inputs, nodes, graph.outputs)


def _elements(node: Node) -> int:
    return max(type_of(atom).size for atom in (*node.inputs, *node.outputs))


def _row(node: Node) -> int:
    """The length of the rows that a product's or a reduction's vectors run along, or 0."""
    if node.primitive is matmul:
        return node.outputs[0].shape[-1] if min(node.outputs[0].shape[-2:]) > 1 else 0
    if node.primitive not in REDUCTIONS:
        return 0
    axes = [(n, i in node.params["axes"]) for i, n in enumerate(node.inputs[0].shape) if n > 1]
    return math.prod(n for n, _ in itertools.takewhile(lambda a: a[1] == axes[-1][1], axes[::-1]))


def _is_wasteful(node: Node) -> bool:
    row = _row(node)
    return 0 < row <= _SHORT and _passes(row) > 1 + _FAR_APART and _elements(node) >= _LARGE


def _passes(row: int) -> float:
    """The cost per element in rows of this length, relative to that in very long rows."""
    if 2 * row <= _LANES:  # several rows share a vector, and are shuffled apart
        return 3
    return (-(-row // _LANES) * _LANES + _ROW_COST) / row


def _transposing(var: Var) -> int:
    is_cached = bytes_of([var]) <= _CACHED_BYTES
    return type_of(var).size * (_TRANSPOSING if is_cached else _TRANSPOSING_UNCACHED)


def _displaced(var: Var, axis: int) -> int:
    """The length of the axis that this one would replace as the last; 0 if it is the last."""
    return next((n for n in var.shape[:axis:-1] if n > 1), 0)


def _candidates(node: Node) -> list[Split]:
    """The shared axes that can be moved last without displacing another long axis."""
    splits = splits_of(node)
    if node.primitive is matmul:  # only its matrices can be transposed, not its batch axes
        splits = [s for s in splits if s.axes[0][1] >= len(s.axes[0][0].shape) - 2]
    elif not node.primitive.any_axis_order:
        return []
    return [s for s in splits if all(_displaced(*axis) <= _SHORT for axis in s.axes)]


class _LayoutSearch:
    def __init__(self, graph: Graph, dtypes: Collection[DType]) -> None:
        self.nodes, self.makers, self.dtypes = graph.nodes, makers_of(graph.nodes), dtypes
        self.boundary = set(variables([*graph.inputs, *graph.outputs]))
        #: The nodes that make or read each value.
        self.touching: dict[Var, set[int]] = defaultdict(set)
        for position, node in enumerate(graph.nodes):
            for var in variables([*node.inputs, *node.outputs]):
                self.touching[var].add(position)
        #: For each node, the candidate axes that no region has tried yet.
        self.untried: dict[int, list[Split]] = {}
        self.far: dict[Axis, bool] = {}
        self.chosen: _Region = {}

    def candidates(self, position: int) -> list[Split]:
        if position not in self.untried:
            node = self.nodes[position]
            factors = node.inputs if node.primitive is matmul else ()
            unfolds = any(has_windows(atom, self.makers) for atom in factors)
            stays = unfolds or not is_native(node, self.dtypes)  # windows are made in tiles instead
            self.untried[position] = [] if stays else _candidates(node)
        return self.untried[position]

    def consider(self, position: int) -> None:
        """Choose the best region around a node, if any pays."""
        axes = [axis for s in self.candidates(position) for axis in s.axes if self.is_far(*axis)]
        regions = [self.region(position, (v, i)) for v, i in axes if v.shape[i] > _SHORT]
        best = max(regions, key=self.gain, default={})
        if self.gain(best) > _MARGIN * _elements(self.nodes[position]):
            self.chosen.update(best)
            self.untried.update({member: [] for member in best})

    def is_far(self, var: Var, axis: int) -> bool:
        """Whether an axis has a stride above 1. In a view, its position does not tell."""
        if (var, axis) not in self.far:
            self.far[var, axis] = abs(strides_of(var, self.makers)[axis]) > 1
        return self.far[var, axis]

    def moves(self, var: Var, axis: int) -> bool:
        return _displaced(var, axis) > 0 or self.is_far(var, axis)

    def region(self, start: int, first: Axis) -> _Region:
        """Grow a region, through the largest arrays first, so that conflicts fall on small ones."""
        region: _Region = {}
        order = itertools.count()
        waiting = [(0, next(order), start, first)]
        while waiting:
            *_, position, axis = heapq.heappop(waiting)
            split = next((split for split in self.candidates(position) if axis in split.axes), None)
            if split is None or position in region:
                continue
            region[position] = split
            self.untried[position].remove(split)
            for var, index in split.axes:
                for other in sorted(self.touching[var]) if self.moves(var, index) else ():
                    heapq.heappush(waiting, (-type_of(var).size, next(order), other, (var, index)))
        return region

    def gain(self, region: _Region) -> float:
        """The time that a region saves, in passes over one element."""
        gain = 0.0
        wanted: dict[Var, list[int]] = defaultdict(list)
        for position, split in region.items():
            node = self.nodes[position]
            for var, axis in dict.fromkeys(split.axes):
                wanted[var] += [axis] if self.moves(var, axis) else []
            if _row(node) and any(self.is_far(*axis) for axis in split.axes):
                var, axis = split.axes[0]
                saved = _passes(_row(node)) - _passes(var.shape[axis]) - _FAR_APART
                gain += saved * _elements(node)
        for var, axes in wanted.items():
            if axes and (var in self.boundary or axes != axes[:1] * len(self.touching[var])):
                gain -= _transposing(var)
        return gain


def _transposed(node: Node, axes: dict[Var, int], made: Collection[Var]) -> list[Node]:
    """Equivalent nodes that work with these axes last. ``made`` has all regions' outputs."""
    if all(axis == len(var.shape) - 1 for var, axis in axes.items()):
        return [node]
    (out,) = node.outputs

    def operand(atom: Atom, x: Value) -> Value:
        if isinstance(atom, Var) and atom in axes:
            x = move_axis(x, axes[atom], len(x.shape) - 1)
            # What comes from outside is transposed once, and not by every reader.
            return x if atom in made or not _displaced(atom, axes[atom]) else bind(copy, [x], {})[0]
        if node.primitive is matmul or not x.shape:
            return x
        repeated = axes[out] - len(out.shape) + len(x.shape)
        return reshape_to(x, (*without(x.shape, [repeated]), 1))

    def to_last(atom: Atom) -> AxisMove:
        if isinstance(atom, Var) and atom in axes:
            return AxisMove(axes[atom], len(atom.shape) - 1, atom.shape[axes[atom]])
        return AxisMove(None, None, 0)

    def transposed(*args: Value) -> Value:
        operands = list(map(operand, node.inputs, args))
        if node.primitive is not matmul:
            params = node.primitive.moved(node.params, to_last(node.inputs[0]), to_last(out))
            (result,) = bind(node.primitive, operands, params)
        elif out in axes:
            result = matmul(swapped(operands[1]), operands[0])
        else:
            result = matmul(operands[0], swapped(operands[1]))
        return move_axis(result, len(out.shape) - 1, axes[out]) if out in axes else result

    return nodes_for(out, transposed, *node.inputs)
