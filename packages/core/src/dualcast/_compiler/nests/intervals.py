"""The ranges of a nest's integers, which decide most bounds checks, wraps and clamps in advance."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np

from dualcast._base.types import INDEX, Value
from dualcast._engine.ops.chain import Scalar
from dualcast._ir.graph import Var

#: The least and the greatest value.
Interval: TypeAlias = tuple[int, int]
_ANY = -(1 << 63), (1 << 63) - 1
#: These are monotonic in each operand, so their extremes are at the corners.
_ARITHMETIC: dict[str, Callable[[int, int], int]] = {
    **{"add": operator.add, "subtract": operator.sub, "multiply": operator.mul},
    **{"minimum": min, "maximum": max},
}
_COMPARISONS = {"less": operator.lt, "less_equal": operator.le}


class Intervals(dict[Var, Interval]):
    def of(self, x: Value) -> Interval:
        return (int(x), int(x)) if isinstance(x, np.generic) else self.get(x.var, _ANY)

    def simpler(self, row: Scalar, args: Sequence[Value]) -> Value | None:
        """The result of an operation, if the ranges of its operands decide it."""
        if args[0].dtype != INDEX or row.name not in (*_COMPARISONS, "minimum", "maximum"):
            return None
        a, b = map(self.of, args)
        if row.name in _COMPARISONS:
            answers = {*itertools.starmap(_COMPARISONS[row.name], itertools.product(a, b))}
            return np.bool_(*answers) if len(answers) == 1 else None
        if a[1] > b[0] and b[1] > a[0]:
            return None
        smaller, larger = args if a[1] <= b[0] else args[::-1]
        return smaller if row.name == "minimum" else larger

    def follow(self, row: Scalar, args: Sequence[Value], out: Value) -> None:
        if out.dtype != INDEX or isinstance(out, np.generic) or out.var in self:
            return
        if row.name in _ARITHMETIC:
            ends = [
                *itertools.starmap(_ARITHMETIC[row.name], itertools.product(*map(self.of, args)))
            ]
        elif row.name == "select":
            ends = [*self.of(args[1]), *self.of(args[2])]
        elif row.name == "remainder" and (divisor := self.of(args[1]))[0] > 0:
            ends = [0, divisor[1] - 1]
        else:
            return
        if _ANY[0] <= min(ends) and max(ends) <= _ANY[1]:  # or else it may wrap around
            self[out.var] = min(ends), max(ends)
