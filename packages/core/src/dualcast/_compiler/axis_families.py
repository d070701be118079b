"""Finds the axes along which a graph can be cut into independent blocks, and cuts it.

Each primitive declares its shared axes. A *family* is a set of axes of different variables that
those tie together, such as the batch axis throughout a network. A graph is cut along a family.
"""

from __future__ import annotations

import itertools
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple, TypeAlias

from dualcast._base.types import ArrayType
from dualcast._engine.ops.higher_order import scan
from dualcast._engine.ops.structure import replaced
from dualcast._ir.axes import AxisMove
from dualcast._ir.graph import Atom, Graph, Node, Var, variables

Axis: TypeAlias = tuple[Var, int]


class Split(NamedTuple):
    """A way to cut a node into independent blocks: a shared axis, as axes of its variables."""

    axes: list[Axis]
    #: The output has no such axis: the node reduces over it.
    reduced: bool = False


def _long_axes(pairs: Iterable[tuple[Atom, int | None]]) -> list[Axis]:
    """Those of the axes that exist, and have more than one position."""
    return [(a, i) for a, i in pairs if i is not None and isinstance(a, Var) and a.shape[i] > 1]


def splits_of(node: Node, proportional: bool = False) -> list[Split]:
    """The ways to cut a node. It cannot be cut along an axis that is in none of them.

    Args:
        proportional: include those whose axes differ in length (see ``SharedAxis``).
    """
    if node.primitive is scan:
        return _scan_splits(node)
    shapes, result = [a.shape for a in node.inputs], node.outputs[0].shape if node.outputs else ()
    splits = []
    for shared in node.primitive.shared_axes(shapes, result, node.params):
        axes = _long_axes(zip(node.inputs, shared.operands))
        # A variable that is two operands can be cut only if both cut it along the same axis.
        cut: dict[Atom, int | None] = dict(axes)
        agree = all(cut.get(a, i) == i for a, i in zip(node.inputs, shared.operands))
        axes += _long_axes([(var, shared.result) for var in node.outputs])
        if axes and agree and (proportional or not shared.proportional):
            splits.append(Split(axes, shared.result is None))
    return splits


def _axes_of(node: Node) -> list[Axis]:
    arrays = variables([*node.inputs, *node.outputs])
    return [(var, axis) for var in arrays for axis, n in enumerate(var.shape) if n > 1]


class Families:
    """The axes of some nodes, in families. It is a union-find structure."""

    def __init__(self, nodes: Iterable[Node], *, proportional: bool = False) -> None:
        self._parents: dict[Axis, Axis] = {}
        self._lengths: dict[Axis, int] = {}
        self.splits = [(node, splits_of(node, proportional)) for node in nodes]
        for _, splits in self.splits:
            for split in splits:
                self.join(split.axes)

    def of(self, axis: Axis) -> Axis:
        """The representative of an axis's family."""
        if axis not in self._parents:
            return axis
        path = []
        while axis in self._parents:
            path.append(axis)
            axis = self._parents[axis]
        self._parents.update(dict.fromkeys(path, axis))
        return axis

    def join(self, axes: Sequence[Axis]) -> None:
        roots = list(dict.fromkeys(map(self.of, axes)))
        self._parents.update(itertools.pairwise(roots))
        if len(roots) > 1:
            self._lengths[roots[-1]] = math.gcd(*map(self.length, roots))

    def cuts(self, node: Node, splits: Sequence[Split]) -> dict[Axis, Split | None]:
        """For each family that a node touches, how it is cut along that; None if it cannot be."""
        found: dict[Axis, Split | None] = {}
        for split in splits:
            family = self.of(split.axes[0])
            found[family] = None if family in found else split
        covered = {axis for split in splits for axis in split.axes}
        found.update({self.of(axis): None for axis in _axes_of(node) if axis not in covered})
        return found

    def length(self, family: Axis) -> int:
        """The largest number of equal pieces that every axis of a family can be cut into."""
        return self._lengths.get(family, family[0].shape[family[1]])

    def axis_in(self, atom: Atom, family: Axis) -> int | None:
        if not isinstance(atom, Var):
            return None
        return next((i for i in range(len(atom.shape)) if self.of((atom, i)) == family), None)


def _ports(node: Node) -> Iterator[tuple[Axis, Axis]]:
    """Pairs each axis of a scan's operands and outputs, except time, with the body's axis."""
    body = node.params["body"]
    for outer, inner in zip((*node.inputs, *node.outputs), (*body.inputs, *body.outputs)):
        if isinstance(outer, Var) and isinstance(inner, Var):
            time = len(outer.shape) - len(inner.shape)
            for axis in (axis for axis, n in enumerate(inner.shape) if n > 1):
                yield (outer, axis + time), (inner, axis)


def _body_families(node: Node) -> Families:
    body = node.params["body"]
    families = Families(body.nodes)
    for before, after in zip(scan.groups(body.inputs, node.params)[1], body.outputs):
        for axis in range(len(before.shape)):
            families.join(_long_axes([(before, axis), (after, axis)]))
    # An array that comes in twice is cut both times or not at all.
    first: dict[Axis, Axis] = {}
    for outer, inner in _ports(node):
        families.join([first.setdefault(outer, inner), inner])
    return families


def _scan_splits(node: Node) -> list[Split]:
    """A scan can be cut where every node of its body can, and none reduces over the axis."""
    families = _body_families(node)
    broken = {
        family
        for pair in families.splits
        for family, split in families.cuts(*pair).items()
        if split is None or split.reduced
    }
    found: dict[Axis, dict[Var, int]] = defaultdict(dict)
    for (var, axis), inner in _ports(node):
        if found[families.of(inner)].setdefault(var, axis) != axis:  # it has the family twice
            broken.add(families.of(inner))
    splits = [Split(list(axes.items())) for family, axes in found.items() if family not in broken]
    # An array that it steps through may be another operand too, and its time axis must stay whole.
    times = {(xs, 0) for xs in variables(scan.groups(node.inputs, node.params)[2])}
    return [split for split in splits if times.isdisjoint(split.axes)]


def shortened(graph: Graph, families: Families, family: Axis, length: int) -> Graph:
    """The graph for one block of ``length`` pieces. All its nodes must split along the family."""
    new: dict[Var, Var] = {}
    pieces = families.length(family)

    def renamed(atom: Atom) -> Atom:
        if isinstance(atom, Var) and atom not in new:
            axis, shape = families.axis_in(atom, family), atom.shape
            if axis is not None:
                shape = replaced(shape, axis, shape[axis] // pieces * length)
            new[atom] = Var(ArrayType(shape, atom.dtype))
        return new[atom] if isinstance(atom, Var) else atom

    def resized(atom: Atom) -> AxisMove:
        axis = families.axis_in(atom, family)
        return AxisMove(axis, axis, 0 if axis is None else renamed(atom).shape[axis])

    def cut(node: Node) -> Node:
        inputs, outputs = tuple(map(renamed, node.inputs)), tuple(map(renamed, node.outputs))
        params = node.params
        if node.primitive is scan:
            inside = _body_families(node)
            cut_axes = [inner for outer, inner in _ports(node) if families.of(outer) == family]
            if cut_axes:
                body = shortened(params["body"], inside, inside.of(cut_axes[0]), length)
                params = {**params, "body": body}
        elif inputs and outputs:
            params = node.primitive.moved(params, resized(node.inputs[0]), resized(node.outputs[0]))
        return Node(node.primitive, inputs, outputs, params)  # type: ignore[arg-type]

    inputs = [renamed(var) for var in graph.inputs]
    return Graph(inputs, [*map(cut, graph.nodes)], [*map(renamed, graph.outputs)])  # type: ignore[arg-type]
