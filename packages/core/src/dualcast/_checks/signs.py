"""The three signs that the slope of the steps executed is not the function's slope.

- A *tie*: Python branches on an equality that holds, though its sides have different slopes.
- A *search*: one comparison flips again and again while the gap between its sides shrinks away.
- A *tolerance* is passed by a residual whose slope has not shrunk with it.

Each sign has a *gap*, which is 0 or nearly so, and a *limit*, which is how far the gap must move
for the code to take other steps. It counts only if the gap moves faster than that with what is
being differentiated, and if the function at nearby points then contradicts the slope.
"""

from __future__ import annotations

import enum
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from dualcast._base.errors import StrictError
from dualcast._base.types import DType

LARGEST_TOLERANCE = 1e-4
#: The fewest shrinking gaps in a row that are taken for a search.
SHORTEST_SEARCH = 9
#: As a solver converges, the slope of its residual falls below this fraction of its first one.
SETTLED = 0.05
#: A relative step of this size in the inputs must take the gap past its limit.
_TOLERANCE_STEP, _SEARCH_STEP = 1e-3, 0.03

_ACCEPT = "; `with dc.strict(False):` gives the slope of the steps that ran"
_ROOT = "pass the solution through dc.root(residual, x, *args), which gives it the right slope"


class Kind(enum.Enum):
    """The three signs. Each value is the cause and the fix that its error gives."""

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
        """Whether a gap moves fast enough to count. ``speed`` is its slope per relative step."""
        step = _TOLERANCE_STEP if self is Kind.TOLERANCE else _SEARCH_STEP
        return (limit < step * speed) & (speed > SETTLED * first_speed)


def is_within_tolerance(residual: Any, bound: Any, is_relative: bool) -> Any:
    """A large bound is a tolerance only if it is relative, or the residual is far below it."""
    is_within = (abs(residual) <= bound) & (bound > 0)
    if is_relative:
        return is_within
    return is_within & ((bound <= LARGEST_TOLERANCE) | (abs(residual) <= 1e-3 * bound))


def tolerance_limit(residual: Any, bound: Any, ends_loop: bool) -> Any:
    """A test that ends no loop is a threshold, unless the residual is too small to be chance."""
    limit = np.where(bound > LARGEST_TOLERANCE, 10 * bound, bound)
    return limit if ends_loop else np.maximum(limit, 1e7 * abs(residual))


def rounding(x: Any, dtype: DType) -> Any:
    """The limit of a tie at ``x``. A smaller slope is rounding error from terms that cancel."""
    return 8 * float(np.finfo(dtype).eps) * abs(x)


class Trend(NamedTuple):
    """The recent gaps of one comparison. The fields are Python numbers or staged arrays."""

    #: The latest gap, with its sign, and the size of the one before.
    last: Any = 0.0
    before: Any = 0.0
    #: For the current run of shrinking gaps: its first size, its length and its changes of sign.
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
        least = 8 * rounding(self.start, dtype)
        return where(self.width(where) > least, self.width(where), least)
