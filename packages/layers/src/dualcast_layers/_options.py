"""Checks on the options of layers. ``who`` is the name that an error shows."""

from __future__ import annotations

import math
import numbers
from collections.abc import Callable, Collection
from typing import Any, NamedTuple

import numpy as np

import dualcast as dc


def unsupported(who: str, name: str, value: Any, fix: str) -> dc.ArgumentError:
    return dc.ArgumentError(f"{who} does not support {name}={value!r}", fix)


def integer(value: Any, who: str, name: str) -> int:
    if isinstance(value, bool) or not isinstance(value, int | np.integer):
        raise dc.ArgumentError(f"{who} got {name}={value!r}", "give an integer")
    return int(value)


def count(value: Any, who: str, name: str, least: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, int | np.integer) or value < least:
        raise dc.ArgumentError(f"{who} got {name}={value!r}", f"give an integer of {least} or more")
    return int(value)


def counts(value: Any, rank: int, who: str, name: str, least: int = 1) -> tuple[int, ...]:
    """One integer for each of ``rank`` axes, from one for all or one for each."""
    values = value.tolist() if isinstance(value, np.ndarray) else value
    values = values if isinstance(values, tuple | list) else [values]
    values = values * rank if len(values) == 1 else values
    if len(values) != rank:
        raise dc.ArgumentError(f"{who} got {name}={value!r}", f"give one integer, or {rank}")
    return tuple(count(item, who, name, least) for item in values)


def require_ordered(low: float, high: float, who: str) -> None:
    if low > high:
        raise dc.ArgumentError(f"{who} got the bounds {low} and {high}", "give the lower one first")


def choice(value: Any, choices: Collection[str], who: str, name: str) -> str:
    if not isinstance(value, str) or value not in choices:
        raise dc.ArgumentError(
            f"{who} got {name}={value!r}", f"give one of {', '.join(map(repr, choices))}"
        )
    return value


@dc.elementwise
def _allowed(value: Any, holds: Callable[[Any], bool], who: str, name: str, wanted: str) -> Any:
    """A kernel, so that it also raises under ``jit``, where the value is known only later."""
    if not holds(value):
        raise dc.ArgumentError(f"{who} got {name}={value}", f"give {wanted}")
    return value


class _Allowed(NamedTuple):
    """The numbers that an option may be."""

    holds: Callable[[Any], bool]
    wanted: str

    def __call__(self, value: Any, who: str, name: str) -> float:
        """The checked option as a Python float, which never promotes an array's dtype."""
        value = value.item() if isinstance(value, np.ndarray) and not value.ndim else value
        if not isinstance(value, numbers.Real) or not self.holds(value):
            raise dc.ArgumentError(f"{who} got {name}={value!r}", f"give {self.wanted}")
        return float(value)

    def or_traced(self, value: Any, dtype: Any, who: str, name: str) -> Any:
        """Check an option that ``jit`` may have traced. An array scalar is cast to ``dtype``."""
        if isinstance(value, numbers.Real | str | None) or np.ndim(value):
            return self(value, who, name)
        return _allowed(dc.numpy.asarray(value, dtype), self.holds, who, name, self.wanted)


real = _Allowed(lambda x: -math.inf <= x <= math.inf, "a number")
number = _Allowed(lambda x: 0 <= x < math.inf, "a number of 0 or more")
positive = _Allowed(lambda x: 0 < x < math.inf, "a number above 0")
limit = _Allowed(lambda x: x >= 0, "a number of 0 or more, or math.inf")
fraction = _Allowed(lambda x: 0 <= x <= 1, "a number from 0 to 1")
decay = _Allowed(lambda x: 0 <= x < 1, "a number of 0 or more and less than 1")


def is_zero(option: Any) -> bool:
    """Whether a checked option is known to be 0, so that the work it asks for can be left out."""
    return isinstance(option, float) and option == 0
