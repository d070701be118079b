"""Which axes of a graph's arrays are one and the same, so that the work can be cut along them."""

from __future__ import annotations

import itertools
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple, TypeAlias

from dualcast._base.lists import pick
from dualcast._base.types import ArrayType
from dualcast._compiler.graph_utils import variables
from dualcast._compiler.kernel_ops import fail_if, kernel_while, table_flags
from dualcast._compiler.views import runs_of_axes
from dualcast._engine.ops.chain import Scalar
from dualcast._engine.ops.higher_order import scan
from dualcast._engine.ops.reductions import matmul, max_, min_
from dualcast._engine.ops.structure import (
    broadcast,
    concat,
    gather,
    replaced,
    reshape,
    slice_,
    sum_,
    transpose,
    update,
    windows,
)
from dualcast._ir.graph import Atom, Graph, Node, Var

Axis: TypeAlias = tuple[Var, int]
REDUCTIONS = frozenset({sum_, max_, min_})


class Thread(NamedTuple):
    """Axes of a node's arrays along which each position is computed by itself."""

    axes: list[Axis]
    #: The output has no such axis: the node reduces over it.
    reduced: bool = False


def _thread(*axes: tuple[Atom, int], reduced: bool = False) -> Thread:
    """Those of the axes that exist, and are not merely broadcast."""
    found = [(a, i) for a, i in axes if isinstance(a, Var) and i >= 0 and a.shape[i] > 1]
    return Thread(found, reduced)


def _aligned(atoms: Sequence[Atom], skipped: int = 0) -> list[Thread]:
    """Arrays that broadcast together, leaving aside their last few axes."""
    rank = max(len(atom.shape) for atom in atoms)
    return [_thread(*[(a, len(a.shape) - k) for a in atoms]) for k in range(skipped + 1, rank + 1)]


def _all_axes(atom: Atom) -> list[Axis]:
    return [(atom, axis) for axis in range(len(atom.shape))] if isinstance(atom, Var) else []


def _apart_from(threads: Sequence[Thread], whole: Sequence[Axis]) -> list[Thread]:
    """An axis that one operand needs whole cannot be cut where the same array is another one."""
    return [thread for thread in threads if set(whole).isdisjoint(thread.axes)]


def _sliced(node: Node, wholes: Sequence[Atom], part: Atom) -> list[Thread]:
    kept = [(axis, item) for axis, item in enumerate(node.params["key"]) if isinstance(item, range)]
    return [
        _thread((part, i), *[(whole, axis) for whole in wholes])
        for i, (axis, item) in enumerate(kept)
        if item == range(wholes[0].shape[axis])
    ]


def threads_of(node: Node, scaled: bool = False) -> list[Thread]:
    """The ways to cut a node. It cannot be cut along an axis that is in none of them.

    If ``scaled``, the axes of a thread may differ in length, and are cut in proportion: the rows of
    an image are one with the axis of all its pixels.
    """
    primitive, inputs, params = node.primitive, node.inputs, node.params
    if isinstance(primitive, Scalar) or primitive in (kernel_while, fail_if, broadcast):
        flags = table_flags(node)
        elements = [atom for atom, is_table in zip(inputs, flags) if not is_table]
        tables = [axis for atom in pick(inputs, flags) for axis in _all_axes(atom)]
        return _apart_from(_aligned([*elements, *node.outputs]), tables)
    if primitive is scan:
        times = [(xs, 0) for xs in scan.groups(inputs, params)[2] if isinstance(xs, Var)]
        return _apart_from(_scan_threads(node), times)
    if len(node.outputs) != 1 or not inputs:
        return []
    x, out, axes = inputs[0], node.outputs[0], range(len(inputs[0].shape))
    if primitive is transpose:
        return [_thread((out, i), (x, axis)) for i, axis in enumerate(params["axes"])]
    if primitive is reshape:
        runs = runs_of_axes(x.shape, out.shape)
        return [_thread((x, a[0]), (out, b[0])) for a, b in runs if scaled or len(a + b) == 2]
    if primitive is slice_:
        return _sliced(node, [x], out)
    if primitive is update:
        return _sliced(node, [x, out], inputs[1])
    if primitive in (concat, windows):
        return [_thread(*[(a, i) for a in (*inputs, out)]) for i in axes if i != params["axis"]]
    if primitive in REDUCTIONS:
        kept = [axis for axis in axes if axis not in params["axes"]]
        summed = [_thread((x, axis), reduced=True) for axis in params["axes"]]
        return summed + [_thread((x, axis), (out, i)) for i, axis in enumerate(kept)]
    if primitive is matmul:
        (a, b), rank = inputs, len(out.shape)
        rows = _thread((a, len(a.shape) - 2), (out, rank - 2))
        columns = _thread((b, len(b.shape) - 1), (out, rank - 1))
        terms = _thread((a, len(a.shape) - 1), (b, len(b.shape) - 2), reduced=True)
        return [*_aligned([a, b, out], 2), rows, columns, terms]
    if primitive is gather:
        whole = len(x.shape) - len(inputs) + 1
        rank = len(out.shape) - whole
        threads = [
            *[_thread((out, rank + i), (x, len(inputs) - 1 + i)) for i in range(whole)],
            *[
                _thread((out, i), *[(a, len(a.shape) - rank + i) for a in inputs[1:]])
                for i in range(rank)
            ],
        ]
        return _apart_from(threads, _all_axes(x)[: len(inputs) - 1])
    return []


def _axes_of(node: Node) -> list[Axis]:
    arrays = variables([*node.inputs, *node.outputs])
    return [(var, axis) for var in arrays for axis, n in enumerate(var.shape) if n > 1]


class Families:
    """The axes of some nodes, in families that their threads tie together."""

    def __init__(self, nodes: Iterable[Node], *, scaled: bool = False) -> None:
        self._parents: dict[Axis, Axis] = {}
        self._lengths: dict[Axis, int] = {}
        self.threads = [(node, [t for t in threads_of(node, scaled) if t.axes]) for node in nodes]
        for _, threads in self.threads:
            for thread in threads:
                self.join(thread.axes)

    def of(self, axis: Axis) -> Axis:
        """The one axis that stands for this one's family."""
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

    def cuts(self, node: Node, threads: Sequence[Thread]) -> dict[Axis, Thread | None]:
        """For each family that a node touches, how it is cut along that; None if it cannot be."""
        found: dict[Axis, Thread | None] = {}
        for thread in threads:
            family = self.of(thread.axes[0])
            found[family] = None if family in found else thread
        threaded = {axis for thread in threads for axis in thread.axes}
        found.update({self.of(axis): None for axis in _axes_of(node) if axis not in threaded})
        return found

    def length(self, family: Axis) -> int:
        """The most equal pieces that all axes of a family can be cut into."""
        return self._lengths.get(family, family[0].shape[family[1]])

    def axis_in(self, atom: Atom, family: Axis) -> int | None:
        if not isinstance(atom, Var):
            return None
        return next((i for i in range(len(atom.shape)) if self.of((atom, i)) == family), None)


def _ports(node: Node) -> Iterator[tuple[Axis, Axis]]:
    """Each axis of a scan's operands and outputs, but time, with the body's axis for it."""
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
            families.join(_thread((before, axis), (after, axis)).axes)
    # An array that comes in twice is cut both times or not at all.
    first: dict[Axis, Axis] = {}
    for outer, inner in _ports(node):
        families.join([first.setdefault(outer, inner), inner])
    return families


def _scan_threads(node: Node) -> list[Thread]:
    """A scan is cut where every node of its body is, with nothing reduced."""
    families = _body_families(node)
    broken = {
        family
        for pair in families.threads
        for family, thread in families.cuts(*pair).items()
        if thread is None or thread.reduced
    }
    found: dict[Axis, dict[Var, int]] = defaultdict(dict)
    for (var, axis), inner in _ports(node):
        if found[families.of(inner)].setdefault(var, axis) != axis:  # it has the family twice
            broken.add(families.of(inner))
    return [Thread(list(axes.items())) for family, axes in found.items() if family not in broken]


def shortened(graph: Graph, families: Families, family: Axis, length: int) -> Graph:
    """A graph, all of whose nodes can be cut along a family, for a block of that length."""
    new: dict[Var, Var] = {}
    pieces = families.length(family)

    def renamed(atom: Atom) -> Atom:
        if isinstance(atom, Var) and atom not in new:
            axis, shape = families.axis_in(atom, family), atom.shape
            if axis is not None:
                shape = replaced(shape, axis, shape[axis] // pieces * length)
            new[atom] = Var(ArrayType(shape, atom.dtype))
        return new[atom] if isinstance(atom, Var) else atom

    def cut(node: Node) -> Node:
        inputs, outputs = tuple(map(renamed, node.inputs)), tuple(map(renamed, node.outputs))
        params = dict(node.params)
        if "shape" in params:
            params["shape"] = outputs[0].shape
        elif "key" in params and (axis := families.axis_in(node.inputs[0], family)) is not None:
            key = params["key"]
            params["key"] = (*key[:axis], range(inputs[0].shape[axis]), *key[axis + 1 :])
        elif node.primitive is scan:
            inside = _body_families(node)
            cut_axes = [inner for outer, inner in _ports(node) if families.of(outer) == family]
            if cut_axes:
                params["body"] = shortened(params["body"], inside, inside.of(cut_axes[0]), length)
        return Node(node.primitive, inputs, outputs, params)  # type: ignore[arg-type]

    inputs = [renamed(var) for var in graph.inputs]
    return Graph(inputs, [*map(cut, graph.nodes)], [*map(renamed, graph.outputs)])  # type: ignore[arg-type]
