"""Index-set splitting, for updates of most of an array and for sums of those.

A stencil writes the interior of an array, and its reverse pass adds up one padded array for each
neighbour. Cut at the edges of all those windows, the result is one large cell and a few thin ones.
In each cell it is plain elementwise work, so no padded array is made, and nothing is written twice.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence

from dualcast._base.types import ArrayType, Shape, type_of
from dualcast._compiler.kernel_ops import blocks, is_literal
from dualcast._engine.ops.chain import add
from dualcast._engine.ops.higher_order import scan
from dualcast._engine.ops.structure import broadcast, slice_, update
from dualcast._ir.graph import Atom, Graph, Node, Var, makers_of, mapped_graphs
from dualcast._ir.primitive import Primitive

#: Each cell costs compile time. A five-point stencil has 25.
_MOST_CELLS = 36
#: Along each axis that is cut, the large cell must fill a few vectors.
_SHORTEST_INTERIOR = 32
#: From this many elements, copying only the border around one window is quicker than copying all.
_WORTH_A_BORDER = 1 << 13

_Cell = tuple[range, ...]


def with_stencils_split(graph: Graph) -> Graph:
    if update not in graph.primitives:
        return graph
    splitter = _Splitter(graph)

    def split(node: Node) -> Sequence[Node] | None:
        if node.primitive in (scan, blocks):
            return [node._replace(params=mapped_graphs(with_stencils_split, node.params))]
        return splitter.in_cells(node) if node.primitive in (add, update) else None

    return graph.rewritten(split).pruned()


class _Splitter:
    def __init__(self, graph: Graph) -> None:
        self.makers, self.nodes = makers_of(graph.nodes), list[Node]()
        uses = graph.uses()
        #: The sums and windows that are only a term of a larger sum.
        self.terms = {
            x
            for node in graph.nodes
            if node.primitive is add
            for x in node.inputs
            if isinstance(x, Var) and uses[x] == 1 and x.shape == node.outputs[0].shape
        }

    def windows(self, root: Node) -> Iterator[_Cell]:
        pending = [root]
        while pending:
            if (node := pending.pop()).primitive is add:
                pending += [self.makers[x] for x in node.inputs if self.is_term(x)]
            elif _is_large_window(node):
                yield node.params["key"]

    def is_term(self, atom: Atom) -> bool:
        node = self.makers.get(atom) if isinstance(atom, Var) and atom in self.terms else None
        return node is not None and (node.primitive is add or _is_large_window(node))

    def in_cells(self, root: Node) -> list[Node] | None:
        (out,) = root.outputs
        windows = [] if out in self.terms else [*itertools.islice(self.windows(root), _MOST_CELLS)]
        if not windows or (len(windows) == 1 and type_of(out).size < _WORTH_A_BORDER):
            return None
        axes = [_pieces(n, ranges) for n, ranges in zip(out.shape, zip(*windows))]
        is_short = any(len(cut) > 1 and max(map(len, cut)) < _SHORTEST_INTERIOR for cut in axes)
        if is_short or math.prod(map(len, axes)) > _MOST_CELLS or not self.is_shallow(root):
            return None
        self.nodes = []
        result = self.new(broadcast, out.shape, out.dtype.type(0), shape=out.shape)
        for cell in itertools.product(*axes):
            shape = tuple(map(len, cell))
            part = self.value(root, cell)
            part = part if part.shape == shape else self.new(broadcast, shape, part, shape=shape)
            result = self.new(update, out.shape, result, part, key=cell)
        return [*self.nodes[:-1], self.nodes[-1]._replace(outputs=(out,))]

    def is_shallow(self, root: Node) -> bool:
        level = [root]
        for _ in range(_MOST_CELLS):
            level = [
                self.makers[x]
                for n in level
                if n.primitive is add
                for x in n.inputs
                if self.is_term(x)
            ]
        return not level

    def new(self, primitive: Primitive, result: Shape, *args: Atom, **params: object) -> Var:
        out = Var(ArrayType(result, args[0].dtype))
        self.nodes.append(Node(primitive, args, (out,), params))
        return out

    def value(self, node: Node, cell: _Cell) -> Atom:
        """The part of a node's output in a cell, or something that broadcasts to it."""
        if node.primitive is update:
            key = node.params["key"]
            if any(own[0] not in window for own, window in zip(cell, key)):
                return self.part(node.inputs[0], cell)
            moved = (range(r.start - w.start, r.stop - w.start) for r, w in zip(cell, key))
            return self.part(node.inputs[1], tuple(moved))
        terms = [
            self.value(self.makers[x], cell) if self.is_term(x) else self.part(x, cell)
            for x in node.inputs
        ]
        a, b = terms
        if is_literal(a, -0.0) or is_literal(b, -0.0):
            return b if is_literal(a, -0.0) else a
        return self.new(add, add.infer([*map(type_of, terms)], {})[0].shape, a, b)

    def part(self, atom: Atom, cell: _Cell) -> Atom:
        if (maker := self.makers.get(atom)) and maker.primitive is broadcast:
            (atom,) = maker.inputs
        trailing = cell[len(cell) - len(atom.shape) :]
        key = tuple(range(1) if n == 1 else item for n, item in zip(atom.shape, trailing))
        return self.new(slice_, tuple(map(len, key)), atom, key=key) if key else atom


def _is_large_window(node: Node) -> bool:
    if (
        node.primitive is not update
        or 2 * type_of(node.inputs[1]).size <= type_of(node.inputs[0]).size
    ):
        return False
    return all(isinstance(item, range) and item.step == 1 for item in node.params["key"])


def _pieces(length: int, windows: Sequence[range]) -> list[range]:
    edges = sorted(
        {0, length, *(edge for window in windows for edge in (window.start, window.stop))}
    )
    return [*itertools.starmap(range, itertools.pairwise(edges))]
