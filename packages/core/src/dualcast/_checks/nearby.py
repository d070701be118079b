"""Tests a doubtful slope against the function at nearby points, along one direction.

At those points a shortcut is not taken and a solver does iterate, so the slopes there can be
trusted, and should tend to the doubtful one. Where they show a sign too, as a search always does,
difference quotients are used instead. This works on NumPy's values and on staged arrays alike.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from dualcast._base.types import DType

#: Each of three step sizes is tried to the right and then to the left: a fine one, a coarse one in
#: case of cancellation, and a tiny one in case of kinks and chaos.
ATTEMPTS = 6
#: The multiples of its step at which an attempt evaluates the function.
MULTIPLES = 1, 2, 4
_LARGEST_STEP = 0.12


class Point(NamedTuple):
    value: Any
    slope: Any
    is_trusted: Any


class Side(NamedTuple):
    """What an attempt found, which the attempt on the other side of the point also needs."""

    limit: Any
    is_undefined: Any
    jumps: Any


def step_past(limit: Any, speed: Any) -> Any:
    """A relative step that takes a gap well past its limit."""
    return 8 * limit / speed


def step_of(attempt: Any, least: Any, dtype: DType) -> Any:
    """The relative step of an attempt, with its sign."""
    fine = float(np.finfo(dtype).eps) ** (1 / 3)
    usual = np.where(attempt < 2, fine, np.where(attempt < 4, max(10 * fine, 0.01), fine / 1000))
    return np.clip(least, usual, _LARGEST_STEP) * (1 - 2 * (attempt % 2))


def judge(
    here: Point, points: Sequence[Point], attempt: Any, step: Any, other: Side, slack: float
) -> tuple[Any, Side]:
    """Whether an attempt confirms the slope. One side is enough, as at a kink.

    Args:
        other: from the attempt before.
        slack: the relative error to allow, beyond that of the step's own size.
    """
    rises = [point.value - here.value for point in points]
    near, middle, far = (
        np.where(point.is_trusted, point.slope, np.where(attempt < 4, rise / (k * step), np.inf))
        for point, rise, k in zip(points, rises, MULTIPLES)
    )
    side = Side(
        (8 * near - 6 * middle + far) / 3,  # Richardson's extrapolation to a step of 0
        np.isnan(rises[0]) & np.isnan(rises[2]),
        abs(rises[2] - rises[0]) < 0.1 * abs(rises[0]),
    )

    def matches(limit: Any) -> Any:
        error = (slack + step * step) * (abs(here.slope) + abs(near))
        return (abs(limit - here.slope) <= error) & np.isfinite(limit)

    # The slopes of a power such as x**1.5 converge slowly, but by a constant ratio.
    first, second = (
        (near - here.slope) / (middle - here.slope),
        (middle - here.slope) / (far - here.slope),
    )
    is_power = (attempt < 2) & (first > 0.05) & (first < 0.9) & (abs(first - second) < 0.01 * first)
    # At a kink, the mean of the two slopes is accepted. A function that jumps here, or is undefined
    # on both sides (as behind an input check), has no better slope than that of its steps.
    both = matches((side.limit + other.limit) / 2) | (side.is_undefined & other.is_undefined)
    both = (
        both | (side.jumps & (other.jumps | other.is_undefined)) | (side.is_undefined & other.jumps)
    )
    return matches(side.limit) | is_power | ((attempt == 1) & both), side


def slack_of(dtype: DType) -> float:
    return 1e-5 + 200 * float(np.finfo(dtype).eps)
