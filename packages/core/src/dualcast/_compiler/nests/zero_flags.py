"""Products of the chain rule in scalar code, with the tests for selection zeros taken out of them.

Each product tests its factors (see ``_engine/ops/chain.py``), and in a chain of products the tests
take longer than the arithmetic. But a product is a selection zero just if a factor is. So a value
is followed as a flag and a plain number, and they are put together only where it is really needed.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from dualcast._base.types import Value
from dualcast._compiler.kernel_ops import is_literal
from dualcast._compiler.math.primitives import bitcast
from dualcast._engine.ops.chain import Scalar, add, scale, select
from dualcast._engine.ops.scalar import equal, multiply
from dualcast._ir.graph import Var


class _Flagged(NamedTuple):
    """The value ``-0.0 if unselected else number + 0.0``."""

    unselected: Value
    number: Value
    #: It comes from a branch, one side of which gives a selection zero.
    is_likely: bool = False


class ZeroFlags(dict[Var, _Flagged]):
    """``computed`` gives, for a value that is never a selection zero, its number."""

    def __init__(self, computed: Callable[[Value], Value | None]) -> None:
        super().__init__()
        self._computed = computed

    def _is_followed(self, x: Value) -> bool:
        return not isinstance(x, np.generic) and x.var in self

    def _split(self, x: Value) -> _Flagged:
        if self._is_followed(x):
            return self[x.var]
        if isinstance(x, np.generic):
            return _Flagged(np.bool_(is_literal(x, -0.0)), x)
        if (number := self._computed(x)) is not None:
            return _Flagged(np.False_, number)
        bits = np.dtype(f"i{x.dtype.itemsize}")
        return _Flagged(equal(bitcast(x, dtype=bits), np.iinfo(bits).min), x)

    def involves(self, row: Scalar, args: Sequence[Value]) -> bool:
        if row is multiply:  # simplification has made these of products with a constant
            is_large = any(isinstance(x, np.floating) and 1 <= x < np.inf for x in args)
            return is_large and any(map(self._is_followed, args))
        return row is scale or (row in (add, select) and any(map(self._is_followed, args)))

    def result(self, row: Scalar, args: Sequence[Value]) -> Value:
        """The result of an operation that :meth:`involves` flags. It binds other operations."""
        if row is select:
            a, b = map(self._split, args[1:])
            numbers = [x.number for x in (a, b) if not is_literal(x.unselected, True)]
            flag = select(args[0], a.unselected, b.unselected)
            return self._joined(_Flagged(flag, select(args[0], numbers[0], numbers[-1])))
        a, b = map(self._split, args)
        if row is not add:
            number = multiply(a.number, b.number)
            return self._joined(
                _Flagged(a.unselected | b.unselected, number, a.is_likely or b.is_likely)
            )
        if getattr(a.unselected, "var", a) is getattr(b.unselected, "var", b):
            return self._joined(a._replace(number=add(a.number, b.number)))
        terms = [
            select(part.unselected, -0.0, part.number) if self._is_followed(x) else x
            for x, part in zip(args, (a, b))
        ]
        # The plain sum is the shortest way to the value itself, as along a running total.
        return self._noted(add(*args), _Flagged(a.unselected & b.unselected, add(*terms)))

    def expect_unselected(self, x: Value) -> None:
        self._noted(x, self._split(x)._replace(is_likely=True))

    def _joined(self, parts: _Flagged) -> Value:
        return self._noted(select(parts.unselected, -0.0, add(parts.number, 0.0)), parts)

    def _noted(self, value: Value, parts: _Flagged) -> Value:
        if not isinstance(value, np.generic):
            self.setdefault(value.var, parts)
        return value
