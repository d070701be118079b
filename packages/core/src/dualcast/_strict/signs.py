"""The three signs that the slope of the steps executed is not the function's slope.

- A *tie*: Python branches on an equality that holds, though its sides have different slopes.
- A *search*: one comparison flips again and again while the gap between its sides shrinks away.
- A *tolerance* is passed by a residual whose slope has not shrunk with it.

Each sign has a *gap*, which is 0 or nearly so, and a *limit*, which is how far the gap must move
for the code to take other steps. It counts only if the gap moves faster than that with what is
being differentiated, and if finite differences then contradict the slope.
"""

from __future__ import annotations

import enum
import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from dualcast._base.errors import StrictError
from dualcast._base.types import DType

LARGEST_TOLERANCE = 1e-4
#: The fewest shrinking gaps in a row that are taken for a search.
SHORTEST_SEARCH = 9
#: As a solver converges, the slope of its residual falls below this share of what it was.
SETTLED = 0.05
#: A relative step of this size in the inputs must take the gap past its limit.
_TOLERANCE_STEP, _SEARCH_STEP = 1e-3, 0.03

_ACCEPT = "; `with dc.strict(False):` gives the slope of the steps that ran"
_ROOT = "pass the solution through dc.root(residual, x, *args), which gives it the right slope"


class Kind(enum.Enum):
    """A sign's cause and its cure."""

    TIE = (
        "the code branches on an equality that holds here, though its sides have different slopes, "
        "as in a shortcut or a memo, so the derivative would be that of the shortcut",
        "move the point off the equality, or compare dc.stop_gradient(x) if the slope of this "
        "branch is the one you mean",
    )
    SEARCH = (
        "a comparison flips again and again as its sides close in, as in a bisection or a golden "
        "section search, whose steps do not have the slope of what they find",
        _ROOT,
    )
    TOLERANCE = (
        "a value passes a tolerance while its slope has not shrunk, as in a shortcut or a solver "
        "that starts converged, so the derivative would be only that of the steps that ran",
        _ROOT + ", or declare a shortcut's slope with dc.scalar_rule",
    )

    def error(self, where: str) -> StrictError:
        cause, fix = self.value
        return StrictError(cause, fix + _ACCEPT, where)

    def moves(self, limit: Any, speed: Any, first_speed: Any = 0.0) -> Any:
        """Whether a gap with this speed, its slope along a relative step of 1, shows the sign."""
        step = _TOLERANCE_STEP if self is Kind.TOLERANCE else _SEARCH_STEP
        return (limit < step * speed) & (speed > SETTLED * first_speed)


def is_within_tolerance(small: Any, bound: Any) -> Any:
    """A relative tolerance may be large, so a residual of exactly 0 counts under any bound."""
    is_tolerance = (bound <= LARGEST_TOLERANCE) | (small == 0)
    return (small >= 0) & (small <= bound) & (bound > 0) & is_tolerance


class Trend(NamedTuple):
    """How the gap of one comparison has gone. It holds Python numbers or staged arrays alike."""

    #: The latest gap, with its sign, and the size of the one before.
    last: Any = 0.0
    before: Any = 0.0
    #: Of the present run of shrinking gaps: the first one's size, their number, and their flips.
    start: Any = 0.0
    length: Any = 0.0
    flips: Any = 0.0
    #: The number of gaps in all.
    total: Any = 0.0

    def width(self, where: Callable[..., Any]) -> Any:
        """The larger of the last two gaps. A search can come very near by chance, but not twice."""
        return where(abs(self.last) > self.before, abs(self.last), self.before)

    def after(self, gap: Any, where: Callable[..., Any]) -> Trend:
        size = abs(gap)
        shrinks = (size <= 0.75 * self.width(where)) & ((gap != 0) | (self.last != 0))
        # A search that has hit its target exactly comes back to it from one side only.
        flips = where(gap == 0, self.flips + 2, self.flips)
        flips = where((gap < 0) != (self.last < 0), flips + 1, flips)
        return Trend(
            gap,
            where(shrinks, abs(self.last), 2 * size),
            where(shrinks, self.start, size),
            where(shrinks, self.length, 0.0) + 1,
            where(shrinks, flips, 0.0),
            self.total + 1,
        )

    def is_search(self, where: Callable[..., Any]) -> Any:
        # The more gaps there have been, the likelier is a run by chance, so it must shrink more.
        shrunk = 200 * self.width(where) * self.total**2 < self.start * self.length**2
        return (self.length >= SHORTEST_SEARCH) & (self.flips >= 2) & shrunk

    def limit(self, where: Callable[..., Any], dtype: DType) -> Any:
        rounding = 64 * float(np.finfo(dtype).eps) * self.start
        return where(self.width(where) > rounding, self.width(where), rounding)


#: The multiples of the step at which finite differences take the function, nearest side first.
SIDES = (1, 2), (-1, -2)


def smallest_step(dtype: DType) -> float:
    """The relative step that balances rounding against curvature."""
    return float(np.finfo(dtype).eps) ** (1 / 3)


def step_past(limit: Any, speed: Any, dtype: DType) -> Any:
    """A relative step that takes a gap well past its limit."""
    return np.clip(8 * limit / speed, smallest_step(dtype), 8 * _SEARCH_STEP)


def agrees(slope: Any, value: Any, sides: Sequence[Sequence[Any]], step: Any, dtype: DType) -> Any:
    """Whether a slope is that of the values at the steps of ``SIDES``, on one side or across both.

    One side is enough, since at a kink either side's slope will do.
    """
    eps = float(np.finfo(dtype).eps)
    fine = step < 2 * smallest_step(dtype)

    def matches(estimate: Any, near: Any) -> Any:
        error = (1e-5 + 0.1 * step) * (abs(slope) + abs(near)) + 16 * eps * abs(value) / step
        return (abs(estimate - slope) <= error) & np.isfinite(estimate)

    quotients = [
        [(y - value) / (k * step) for y, k in zip(values, multiples)]
        for values, multiples in zip(sides, SIDES)
    ]
    verdicts = []
    for near, far in quotients:
        # The quotients of a power such as x**1.5 reach its slope slowly, but steadily.
        share = (near - slope) / (far - slope)
        verdicts += [matches(2 * near - far, near), fine & (share > 0.1) & (share < 0.9)]
    if len(quotients) == 2:
        near, far = ((right + left) / 2 for right, left in zip(*quotients))
        verdicts.append(matches((4 * near - far) / 3, near))
        # A function that has no value all around, as one that checks its input, has no other slope.
        verdicts.append(functools.reduce(operator.and_, [np.isnan(y) for ys in sides for y in ys]))
    return functools.reduce(operator.or_, verdicts)
