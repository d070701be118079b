"""Index arithmetic for kernels: views as affine index maps, and arrays as strided layouts."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple, TypeAlias

from dualcast._base.types import Shape
from dualcast._engine.ops.structure import Key, reshape
from dualcast._ir.axes import Coordinate, runs_of_axes
from dualcast._ir.graph import Atom, Makers, Node, Var
from dualcast._ir.kernel import Affine

#: The size of the caches. A program has few shapes, and asks about each many times.
_SHAPES = 1024

#: Which element of an array belongs to each position of a loop nest: an affine form per axis.
Index: TypeAlias = tuple[Affine, ...]


class Layout(NamedTuple):
    """Where an array's elements are in a buffer."""

    buffer: Var
    offset: int
    strides: Shape

    def at(self, index: Index, rank: int) -> Affine:
        return combine(index, self.strides, self.offset, rank)


@functools.lru_cache(maxsize=_SHAPES)
def dense_strides(shape: Shape) -> Shape:
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


def is_dense(shape: Shape, strides: Shape) -> bool:
    return all(
        n == 1 or own == usual for n, own, usual in zip(shape, strides, dense_strides(shape))
    )


def dense(var: Var) -> Layout:
    return Layout(var, 0, dense_strides(var.shape))


def squeezed(shape: Shape) -> Shape:
    return tuple([n for n in shape if n != 1])


def combine(forms: Sequence[Affine], weights: Sequence[int], offset: int, rank: int) -> Affine:
    """``offset + weights . forms``, over a nest of ``rank`` loops."""
    strides = [0] * rank
    for form, weight in zip(forms, weights):
        offset += weight * form.offset
        for axis, stride in enumerate(form.strides):
            strides[axis] += weight * stride
    return Affine(offset, tuple(strides))


def _constant(value: int, rank: int) -> Affine:
    return Affine(value, (0,) * rank)


@functools.lru_cache(maxsize=_SHAPES)
def identity(shape: Shape) -> Index:
    """The index of an array in the loop nest over its own axes, less those of length 1."""
    rank = len(squeezed(shape))
    loops = (Affine(0, tuple(int(a == axis) for a in range(rank))) for axis in range(rank))
    return tuple([_constant(0, rank) if n == 1 else next(loops) for n in shape])


def broadcast_index(index: Index, shape: Shape, rank: int) -> Index:
    """The index into an operand of this shape that is broadcast."""
    trailing = index[len(index) - len(shape) :]
    if 1 not in shape:
        return trailing
    return tuple([_constant(0, rank) if n == 1 else form for form, n in zip(trailing, shape)])


def mapped_index(coordinates: Sequence[Coordinate], index: Index, rank: int) -> Index:
    """An index after a view's ``index_map``."""
    return tuple(
        [
            combine([index[a] for a in axes], weights, offset, rank)
            for axes, weights, offset in coordinates
        ]
    )


def source_index(view: Node, index: Index, rank: int) -> Index:
    """The index into a view's operand. See :func:`merged_axes` for where a reshape has none."""
    return mapped_index(view.primitive.index_map(view.inputs[0].shape, view.params), index, rank)


def merged_axes(view: Node) -> list[tuple[int, int]]:
    """The neighbouring axes of its operand that a reshape joins.

    Undoing that takes a division. :func:`source_index` instead lets the last of them run past
    its end, which is right only in memory where the axes follow on from each other.
    """
    if view.primitive is not reshape:
        return []
    blocks = runs_of_axes(view.inputs[0].shape, view.outputs[0].shape)
    return [pair for old, _ in blocks for pair in itertools.pairwise(old)]


def viewed(view: Node, layout: Layout) -> Layout | None:
    """The layout of a view of an array in memory, unless it needs a copy."""
    source, strides = view.inputs[0].shape, layout.strides
    if any(strides[a] != strides[b] * source[b] for a, b in merged_axes(view)):
        return None
    shape = view.outputs[0].shape
    rank = len(squeezed(shape))
    at = layout.at(source_index(view, identity(shape), rank), rank)
    steps = iter(at.strides)
    return Layout(layout.buffer, at.offset, tuple(0 if n == 1 else next(steps) for n in shape))


def views_behind(atom: Atom, makers: Makers) -> list[Node]:
    """The views that lead to a value, from the last to the first."""
    chain = []
    while (node := makers.get(atom)) and node.primitive.is_view:
        chain.append(node)
        (atom,) = node.inputs
    return chain


def views_for(atoms: Iterable[Atom], views: dict[Var, Node], made: set[Var]) -> Iterator[Node]:
    """The ``views`` that lead to these values and are not yet in ``made``, which gains them."""
    for atom in atoms:
        chain = []
        while isinstance(atom, Var) and atom in views and atom not in made:
            made.add(atom)
            chain.append(views[atom])
            (atom,) = views[atom].inputs
        yield from reversed(chain)


def strides_of(var: Var, makers: Makers) -> Shape:
    """The strides of a variable, assuming that the array behind any views is dense."""
    chain = views_behind(var, makers)
    layout = Layout(var, 0, dense_strides(chain[-1].inputs[0].shape if chain else var.shape))
    for node in reversed(chain):
        layout = viewed(node, layout) or dense(node.outputs[0])
    return layout.strides


def disjoint(first: Key, second: Key) -> bool:
    """Whether two slices of one array surely have no element in common."""
    return any(_apart(_as_range(a), _as_range(b)) for a, b in zip(first, second))


def _as_range(item: int | range) -> range:
    if not isinstance(item, range):
        return range(item, item + 1)
    return item if item.step > 0 else item[::-1]


def _apart(a: range, b: range) -> bool:
    if not a or not b or a[-1] < b[0] or b[-1] < a[0]:
        return True
    return (a.start - b.start) % math.gcd(a.step, b.step) != 0
