"""The terms in which a primitive declares what it does to axes. See ``primitive.py``."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple, TypeAlias, TypeVar

from dualcast._base.types import Shape

T = TypeVar("T")
Shapes: TypeAlias = Sequence[Shape]


class SharedAxis(NamedTuple):
    """An axis along which an operation treats each position separately, and all of them alike.

    Slicing the operands along it gives the same slice of the result. The rows of ``a @ b`` are
    one: ``SharedAxis((0, None), 0)``.
    """

    #: Its number in each operand. None if the operand is used whole at every position.
    operands: tuple[int | None, ...]
    #: Its number in every result. None if the operation reduces over it.
    result: int | None
    #: Its length differs between the arrays, so they must be sliced in proportion: the rows of an
    #: image, and the axis of all its pixels after a reshape.
    proportional: bool = False


class AxisMove(NamedTuple):
    """A change to one axis of an array: it is moved, resized or inserted.

    The other axes keep their order and their lengths.
    """

    #: Its number before and after the change. None where the array does not have it.
    source: int | None
    target: int | None
    length: int

    def renumbered(self, axis: int) -> int:
        """The number that an axis has after the change."""
        source, target, _ = self
        if target is None:
            return axis
        if axis == source:
            return target
        axis -= source is not None and axis > source
        return axis + (axis >= target)

    def applied(self, items: Sequence[T], item: T) -> tuple[T, ...]:
        """A tuple with an item for each axis after the change. ``item`` is the changed axis's."""
        changed = list(items)
        if self.source is not None:
            del changed[self.source]
        if self.target is not None:
            changed.insert(self.target, item)
        return tuple(changed)


class Coordinate(NamedTuple):
    """A view's position along one axis of its operand, as a function of that in its result.

    It is ``offset + sum(weight * position[axis] for axis, weight in zip(axes, weights))``.
    """

    axes: Sequence[int] = ()
    weights: Sequence[int] = ()
    offset: int = 0


def broadcast_axes(shapes: Shapes, rank: int, core: int = 0) -> list[SharedAxis]:
    """Those of operands that broadcast to ``rank`` axes, apart from the last ``core`` axes."""
    return [
        SharedAxis(
            tuple([len(s) - k if len(s) >= k and s[-k] != 1 else None for s in shapes]), rank - k
        )
        for k in range(core + 1, rank + 1)
    ]


def same_axes(operands: int, rank: int, but: int | None = None) -> list[SharedAxis]:
    """The first ``rank`` axes, which have the same number in all operands and in the result."""
    return [SharedAxis((axis,) * operands, axis) for axis in range(rank) if axis != but]


def kept_axes(rank: int, dropped: Sequence[int]) -> list[SharedAxis]:
    """The axes of a single operand that are left in the result when some are dropped."""
    kept = [axis for axis in range(rank) if axis not in dropped]
    return [SharedAxis((axis,), i) for i, axis in enumerate(kept)]


def runs_of_axes(old: Shape, new: Shape) -> Iterator[tuple[list[int], list[int]]]:
    """The shortest runs of axes that hold the same elements before and after a reshape."""
    sources = (axis for axis, n in enumerate(old) if n != 1)
    targets = (axis for axis, n in enumerate(new) if n != 1)
    for first in sources:
        before, after, have, want = [first], [], 1, old[first]
        while have != want:
            if have < want:
                after.append(next(targets))
                have *= new[after[-1]]
            else:
                before.append(next(sources))
                want *= old[before[-1]]
        yield before, after
