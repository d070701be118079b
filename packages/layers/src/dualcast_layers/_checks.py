"""Checks on the arguments and inputs of layers. ``who`` is the name that an error shows.

Code that runs in a ``forward`` or a ``step`` does without ``getattr``, ``hasattr`` and ``vars``.
``jit`` cannot tell what those read, so it would watch every attribute of the user's objects, and
retrace when a loss is added to a log.
"""

from __future__ import annotations

import math
import numbers
from collections.abc import Collection
from typing import Any, TypeAlias

import numpy as np

import dualcast as dc

#: An array of any backend, traced or not.
Array: TypeAlias = Any
Shape: TypeAlias = tuple[int, ...]


def as_array(x: Any, who: str, what: str = "input") -> Array:
    """``x`` as an array of real numbers. One that is on a device, or traced, stays so."""
    if type(x) is not np.ndarray:
        x = _converted(x.value if isinstance(x, dc.State) else x, who, what)
    if x.dtype.kind not in "biuf":
        raise dc.DTypeError(
            f"{who} needs real numbers, and its {what} has dtype {x.dtype}",
            "pass an array of floats",
        )
    return x


def _converted(x: Any, who: str, what: str) -> Array:
    if isinstance(x, np.ndarray) and isinstance(x, (np.matrix, np.ma.MaskedArray)):
        raise dc.DTypeError(
            f"the {what} of {who} is a {type(x).__name__}, which has its own arithmetic",
            "pass np.asarray(x), or x.filled(...)",
        )
    try:
        _ = x.__array_function__
    except AttributeError:
        pass
    else:
        return x
    try:
        return dc.numpy.asarray(x)
    except ValueError:
        raise dc.ShapeError(
            f"the {what} of {who} is a {type(x).__name__} whose items differ in shape",
            "pad them to one shape",
        ) from None


def as_floats(x: Array) -> Array:
    return x if x.dtype.kind == "f" else x.astype(np.float64)


def wrong_input(who: str, expected: str, x: Array, fix: str) -> dc.ShapeError:
    return dc.ShapeError(f"{who} needs an input of shape {expected}, and got shape {x.shape}", fix)


def count(value: Any, who: str, name: str, least: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, int | np.integer) or value < least:
        raise dc.ArgumentError(f"{who} got {name}={value!r}", f"give an integer of {least} or more")
    return int(value)


def counts(value: Any, rank: int, who: str, name: str, least: int = 1) -> Shape:
    """One integer for each of ``rank`` axes, from one for all or one for each."""
    values = value if isinstance(value, tuple | list) else (value,) * rank
    if len(values) != rank:
        raise dc.ArgumentError(f"{who} got {name}={value!r}", f"give one integer, or {rank}")
    return tuple(count(item, who, name, least) for item in values)


def number(value: Any, who: str, name: str, *, below: float = math.inf) -> float:
    """A Python float, which never widens the arrays that it meets, from 0 up to ``below``."""
    if not isinstance(value, numbers.Real) or not 0 <= float(value) < below:
        limit = "" if below == math.inf else f" and less than {below:g}"
        raise dc.ArgumentError(f"{who} got {name}={value!r}", f"give a number of 0 or more{limit}")
    return float(value)


def choice(value: Any, choices: Collection[str], who: str, name: str) -> str:
    if not isinstance(value, str) or value not in choices:
        raise dc.ArgumentError(
            f"{who} got {name}={value!r}", f"give one of {', '.join(map(repr, choices))}"
        )
    return value
