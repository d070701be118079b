"""Interval arithmetic on a kernel's graph, to leave out the checks that cannot fire.

An interval holds every value that is not NaN. That is safe, since a check that compares never fires
on a NaN.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from dualcast._base.types import DType, Value
from dualcast._engine.stage import StageValue
from dualcast._python.values.level import KernelLevel, origin

Interval: TypeAlias = tuple[Any, Any]
ANY: Interval = (-math.inf, math.inf)
_DEPTH = 8

_RANGES: dict[str, Interval] = {
    **dict.fromkeys(["sin", "cos", "tanh", "erf", "sign"], (-1, 1)),
    **dict.fromkeys(["exp2", "hypot", "arccosh"], (0, math.inf)),
    **dict.fromkeys(["arctan", "arctan2", "arcsin", "arccos"], (-4, 4)),
    "cosh": (1, math.inf),
    "erfc": (0, 2),
    "expm1": (-1, math.inf),
    "logistic": (0, 1),
    "special.vanishing": (0, 0),
}


def _hull(*points: Any) -> Interval:
    return ANY if any(point != point for point in points) else (min(points), max(points))


def _product(a: Interval, b: Interval) -> Interval:
    return _hull(*[x * y if x and y else 0 for x in a for y in b])


def _magnitude(a: Interval) -> Interval:
    return max(a[0], -a[1], 0), max(-a[0], a[1])


def _square(a: Interval) -> Interval:
    low, high = _magnitude(a)
    return low * low, high * high


def _quotient(a: Interval, b: Interval) -> Interval:
    if b[0] <= 0 <= b[1]:
        return ANY
    return _hull(*[x / y if math.isfinite(y) else 0 for x in a for y in b])


def _power(a: Interval, b: Interval) -> Interval:
    if b == (2, 2):
        return _square(a)
    even = b[0] == b[1] and b[0] % 2 == 0
    return (0, math.inf) if even or a[0] > 0 else ANY


def _exp(a: Interval) -> Interval:
    return (0.5 if a[0] >= 0 else 0), (2 if a[1] <= 0 else math.inf)  # generous, for rounding


def _sqrt(a: Interval) -> Interval:
    return math.sqrt(max(a[0], 0)), math.sqrt(max(a[1], 0))


def _rounded(a: Interval) -> Interval:
    return float(np.floor(a[0])), float(np.ceil(a[1]))


_RULES: dict[str, Callable[..., Interval]] = {
    "add": lambda a, b: _hull(a[0] + b[0], a[1] + b[1]),
    "subtract": lambda a, b: _hull(a[0] - b[1], a[1] - b[0]),
    "negative": lambda a: (-a[1], -a[0]),
    **dict.fromkeys(["multiply", "scale"], _product),
    "divide": _quotient,
    "absolute": _magnitude,
    "square": _square,
    "power": _power,
    "exp": _exp,
    "sqrt": _sqrt,
    "floor_divide": lambda a, b: _hull(0, a[0] - 1 if a[0] < 0 else 0, a[1]) if b[0] >= 1 else ANY,
    "maximum": lambda a, b: (max(a[0], b[0]), max(a[1], b[1])),
    "minimum": lambda a, b: (min(a[0], b[0]), min(a[1], b[1])),
    "stop_gradient": lambda a: a,
    **dict.fromkeys(["floor", "ceil", "trunc", "rint"], _rounded),
}


def _whole(dtype: DType) -> Interval:
    if dtype.kind == "f":
        return ANY
    return (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)


def _stored(interval: Interval, dtype: DType) -> Interval:
    """The interval once its members have been rounded, or have wrapped around, to ``dtype``."""
    if dtype.kind == "f":
        return float(dtype.type(interval[0])), float(dtype.type(interval[1]))
    low, high = _whole(dtype)
    fits = dtype.kind != "b" and low <= interval[0] and interval[1] <= high
    return (math.floor(interval[0]), math.ceil(interval[1])) if fits else (low, high)


def _next(x: Any, dtype: DType, direction: int) -> Any:
    if dtype.kind != "f":
        return x + direction
    return float(np.nextafter(dtype.type(x), dtype.type(direction * math.inf)))


class Bounds:
    """The intervals of values, assuming ``facts``: pairs of a condition and its outcome."""

    def __init__(self, facts: Sequence[tuple[Value, bool]]) -> None:
        self._facts = facts
        self._known: dict[int, Interval] = {}

    def of(self, value: Value, depth: int = _DEPTH) -> Interval:
        if isinstance(value, np.generic):
            return _hull(value.item())
        if id(value) not in self._known:
            if depth <= 0:
                return self._declared(value)
            self._known[id(value)] = self._narrowed(value, self._computed(value, depth - 1), depth)
        return self._known[id(value)]

    def possible(self, condition: Value) -> bool:
        """False if the condition cannot hold."""
        if isinstance(condition, np.generic):
            return bool(condition)
        primitive, args = origin(condition)
        match primitive.name if primitive else None:
            case "bitwise_and":
                return all(map(self.possible, args))
            case "bitwise_or":
                return any(map(self.possible, args))
            case "less":
                return self.of(args[0])[0] < self.of(args[1])[1]
            case "less_equal":
                return self.of(args[0])[0] <= self.of(args[1])[1]
            case "equal":
                a, b = map(self.of, args)
                return a[0] <= b[1] and b[0] <= a[1] and not self._denied(condition)
            case "isinf":
                return any(map(math.isinf, self.of(args[0])))
        return not self._denied(condition)

    def _denied(self, condition: Value) -> bool:
        return any(fact is condition and not outcome for fact, outcome in self._facts)

    def _declared(self, value: Value) -> Interval:
        if isinstance(value, StageValue) and isinstance(value.level, KernelLevel):
            return value.level.ranges.get(value.var) or _whole(value.dtype)
        return _whole(value.dtype)

    def _computed(self, value: Value, depth: int) -> Interval:
        primitive, args = origin(value)
        name = primitive.name if primitive else ""
        if name == "select":
            sides = [Bounds([*self._facts, (args[0], outcome)]) for outcome in (True, False)]
            found = _hull(*sides[0].of(args[1], depth - 1), *sides[1].of(args[2], depth - 1))
        elif name == "convert":
            found = self.of(args[0], depth)
        elif name == "multiply" and args[0] is args[1]:
            found = _square(self.of(args[0], depth))
        elif name == "remainder" and self.of(args[1], depth)[0] > 0:
            found = 0, self.of(args[1], depth)[1] - (value.dtype.kind != "f")
        elif name in _RULES:
            found = _RULES[name](*[self.of(arg, depth) for arg in args])
        elif name in _RANGES:
            found = _RANGES[name]
        else:
            return self._declared(value)
        return _stored(found, value.dtype)

    def _narrowed(self, value: Value, interval: Interval, depth: int) -> Interval:
        low, high = interval
        for fact, outcome in self._facts:
            primitive, args = origin(fact)
            if primitive is None or primitive.name not in ("less", "less_equal"):
                continue
            smaller, larger = args if outcome else args[::-1]
            other = larger if smaller is value else smaller if larger is value else None
            # A comparison also fails when the other side is NaN, and then says nothing.
            if other is None or not (outcome or _is_never_nan(other)):
                continue
            strict = (primitive.name == "less") == outcome
            limits = self.of(other, min(depth - 1, 1))
            if smaller is value:
                high = min(high, _next(limits[1], value.dtype, -1) if strict else limits[1])
            else:
                low = max(low, _next(limits[0], value.dtype, 1) if strict else limits[0])
        return (low, high) if low <= high else interval


def _is_never_nan(value: Value) -> bool:
    return value.dtype.kind != "f" or (isinstance(value, np.generic) and not np.isnan(value))
