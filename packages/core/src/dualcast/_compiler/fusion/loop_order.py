"""Loop interchange and loop collapsing: chooses the order of a kernel's loops.

The two innermost loops are the *plane*. A *form* is the affine address of one load or store.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from dualcast._base.types import Shape
from dualcast._ir.kernel import Affine

#: In a plane with fewer elements than the first number, the loops' overhead matters. Below the
#: second, it always outweighs the cost of another order.
_SMALL_PLANE, _TINY_PLANE = 256, 32
#: Extra sweeps through memory are cheap if they are this few, or over at most this many elements.
_FEW_SWEEPS, _CACHED = 4, 1 << 16
#: Rows of at most this length share a vector, which is slow to fill from far apart.
_SHORT_ROW = 8


class _LoopAxis(NamedTuple):
    extent: int
    #: One for each form.
    strides: Shape

    def jumps(self, reads: int) -> int:
        """A penalty for non-unit strides. Stores, the forms after ``reads``, count more."""
        return sum(1 if i < reads else 3 for i, s in enumerate(self.strides) if abs(s) > 1)

    def continues(self, other: _LoopAxis) -> bool:
        return any(own == 1 < theirs for own, theirs in zip(self.strides, other.strides))


def arranged(
    shape: Shape, reads: Sequence[Affine], writes: Sequence[Affine], *, in_order: bool = False
) -> tuple[Shape, dict[Affine, Affine]]:
    """An equal nest of as few loops as possible, but at least one, and the forms in it.

    The innermost loop is the one with most unit strides. For ``in_order``, see ``FusionPlan``.
    """
    forms = [*reads, *writes]
    axes = [_LoopAxis(n, tuple(form.strides[a] for form in forms)) for a, n in enumerate(shape)]
    axes = _merged(axes) or [_LoopAxis(1, (0,) * len(forms))]
    inner = min(reversed(range(len(axes))), key=lambda a: axes[a].jumps(len(reads)))
    axes.append(axes.pop(inner))
    # An access that is strided along the last axis may be dense along another. Put that next.
    across = [a for a, axis in enumerate(axes) if axis.continues(axes[-1])]
    # Otherwise, if a reduction has none of its reduced axes in the plane, put one of them there.
    whole = [i for i in range(len(reads), len(forms)) if all(x.strides[i] for x in axes[-2:])]
    reduced = [a for a, axis in enumerate(axes) if not all(axis.strides[i] for i in whole)]
    if len(axes) > 2 and (across or reduced):
        axes.insert(-1, axes.pop(max(across or reduced, key=lambda a: axes[a].extent)))
    if len(axes) > 2 and _needs_longer_plane([axis.extent for axis in axes], in_order):
        longest = max(reversed(range(len(axes) - 1)), key=lambda a: axes[a].extent)
        axes.insert(-1, axes.pop(longest))
    strides = zip(*(axis.strides for axis in axes))
    rearranged = {form: Affine(form.offset, steps) for form, steps in zip(forms, strides)}
    return tuple(axis.extent for axis in axes), rearranged


def _needs_longer_plane(extents: Sequence[int], in_order: bool) -> bool:
    """Whether to move a long axis into the plane, at the cost of a sweep per displaced row."""
    rows, length = extents[-2:]
    sweeps_cheaply = rows <= _FEW_SWEEPS or (length > _SHORT_ROW and math.prod(extents) <= _CACHED)
    return rows * length < (_TINY_PLANE if in_order and not sweeps_cheaply else _SMALL_PLANE)


def _merged(axes: list[_LoopAxis]) -> list[_LoopAxis]:
    """Join any two axes that every form steps through as if they were one."""
    for a, outer in enumerate(axes):
        for b, inner in enumerate(axes):
            if a != b and outer.strides == tuple(s * inner.extent for s in inner.strides):
                joined = _LoopAxis(outer.extent * inner.extent, inner.strides)
                return _merged([joined if c == b else x for c, x in enumerate(axes) if c != a])
    return axes
