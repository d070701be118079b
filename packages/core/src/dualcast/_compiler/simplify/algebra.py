"""Algebraic simplification of elementwise operations.

All rules are exact, except that small powers become products. A result may have a smaller shape
than the original, and the rewriter then broadcasts it.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from dualcast._base.types import ArrayType, Value
from dualcast._compiler.kernel_ops import fail_if, is_literal, kernel_while, times
from dualcast._compiler.simplify.data_movement import DataMovementRules
from dualcast._compiler.simplify.matching import DEPTH, Producer, RewriteRules
from dualcast._compiler.zeros import ComputedValues
from dualcast._engine.levels import staging
from dualcast._engine.ops import scalar as s
from dualcast._engine.ops.chain import Scalar, add, scale, select
from dualcast._engine.ops.magnitudes import CONSTANTS
from dualcast._engine.stage import StageValue, trace_closed
from dualcast._ir.primitive import Params

_LARGEST_PRODUCT = 8
#: How deep the selects may nest through which float64 work is moved.
_MOST_CHOICES = 3


def _same(a: Value, b: Value) -> bool:
    if isinstance(a, StageValue):
        return isinstance(b, StageValue) and a.var is b.var
    return isinstance(b, np.generic) and a.tobytes() == b.tobytes()


def _is_constant(x: Value) -> bool:
    return isinstance(x, np.generic)


def _additive_identity(x: Value) -> bool:
    return is_literal(x, -0.0)


def _is_whole_power_of_two(x: Value) -> bool:
    return isinstance(x, np.integer) and int(x) > 0 and int(x).bit_count() == 1


class Algebra(RewriteRules):
    """The rule for primitive ``name`` is the method ``_name``. Only kernels may use ``times``."""

    def __init__(
        self,
        source: Callable[[Value], Producer | None],
        movement: DataMovementRules,
        in_kernel: bool,
    ) -> None:
        super().__init__(source)
        self._movement, self._in_kernel = movement, in_kernel
        #: The rewriter shows it each node that it stages.
        self.computed = ComputedValues()

    def simpler(self, row: Scalar, args: Sequence[Value], params: Params) -> Value | None:
        if (chosen := self._on_each_choice(row, args, params)) is not None:
            return chosen
        if row.name in ("convert", "bitcast"):
            return self._convert(row, args[0], params)
        if row in CONSTANTS:
            return args[0].dtype.type(CONSTANTS[row])
        rule = getattr(self, f"_{row.name}", None)
        return rule(*args) if rule else None

    def _on_each_choice(self, row: Scalar, args: Sequence[Value], params: Params) -> Value | None:
        """Pushes a float64 operation into the branches of a ``select`` between scalars.

        It then runs once, not for each element. So a float32 kernel needs no float64 for the
        Python floats of ``max(lo, min(x, hi)) * 2``.
        """
        if self._in_kernel or row is select or args[0].dtype != np.float64:
            return None
        is_array = any(x.shape for x in args)
        is_single = (lambda x: not x.shape) if is_array else _is_constant
        if not all(self._selects_among(x, is_single, _MOST_CHOICES) for x in args):
            return None
        for i, x in enumerate(args):
            if (x.shape or not is_array) and (branches := self._operands(x, select)):
                sides = [row(*args[:i], side, *args[i + 1 :], **params) for side in branches[1:]]
                return select(branches[0], *sides)
        return None

    def _selects_among(self, x: Value, fits: Callable[[Value], bool], depth: int) -> bool:
        """Whether ``x`` fits, or is a nest of selects among values that do."""
        if fits(x):
            return True
        branches = self._operands(x, select) if depth else None
        return branches is not None and all(
            self._selects_among(side, fits, depth - 1) for side in branches[1:]
        )

    def _convert(self, row: Scalar, x: Value, params: Params) -> Value | None:
        if x.dtype == params["dtype"]:
            return x
        branches = self._operands(x, select)
        among_floats = x.dtype.kind == params["dtype"].kind == "f"
        if branches and among_floats and self._selects_among(x, _is_constant, DEPTH // 2):
            return select(branches[0], *[row(side, **params) for side in branches[1:]])
        inner = self._operands(x, row) if row.name == "bitcast" else None
        return row(inner[0], **params) if inner else None

    def _stop_gradient(self, x: Value) -> Value:
        return x

    def _square(self, x: Value) -> Value | None:
        return None if x.dtype.kind == "b" else s.multiply(x, x)

    def _negative(self, x: Value) -> Value | None:
        inner = self._operands(x, s.negative)
        return inner[0] if inner else None

    def _invert(self, x: Value) -> Value | None:
        inner = self._operands(x, s.invert)
        return inner[0] if inner else None

    def _subtract(self, a: Value, b: Value) -> Value | None:
        return a if is_literal(b, 0.0) else None

    def _negated(self, x: Value) -> Value | None:
        """The ``y`` for which ``x`` is ``-y``."""
        factors = self._operands(x, s.multiply) or ()
        others = [y for y, sign in zip(factors, factors[::-1]) if is_literal(sign, -1)]
        return (others or self._operands(x, s.negative) or [None])[0]

    def _shorter_sum(self, a: Value, b: Value) -> Value | None:
        """Turns ``a + -b`` into ``a - b``, and ``(a + 0.0) + b`` into ``(a + b) + 0.0``.

        A long sum then needs its ``+ 0.0`` once, or not at all.
        """
        for x, other in ((a, b), (b, a)):
            if (negated := self._negated(x)) is not None and not is_literal(other, 0.0):
                return s.subtract(other, negated)
            terms = self._operands(x, add)
            if terms and is_literal(terms[1], 0.0) and not is_literal(other, 0.0):
                return add(add(terms[0], other), 0.0)
        return None

    def _multiply(self, a: Value, b: Value) -> Value | None:
        return a if is_literal(b, 1) else b if is_literal(a, 1) else None

    def _divide(self, a: Value, b: Value) -> Value | None:
        if isinstance(b, np.floating) and abs(np.frexp(b)[0]) == 0.5 and np.isfinite(1 / b):
            return s.multiply(a, 1 / b)  # a power of two has an exact reciprocal
        return None

    def _floor_divide(self, a: Value, b: Value) -> Value | None:
        return s.right_shift(a, int(b).bit_length() - 1) if _is_whole_power_of_two(b) else None

    def _remainder(self, a: Value, b: Value) -> Value | None:
        return s.bitwise_and(a, int(b) - 1) if _is_whole_power_of_two(b) else None

    def _bitwise_and(self, a: Value, b: Value) -> Value | None:
        return self._logical(a, b, absorbing=False)

    def _bitwise_or(self, a: Value, b: Value) -> Value | None:
        return self._logical(a, b, absorbing=True)

    def _logical(self, a: Value, b: Value, absorbing: bool) -> Value | None:
        if a.dtype.kind == "b":
            for x, other in ((a, b), (b, a)):
                if isinstance(x, np.generic):
                    return x if x == absorbing else other
        return a if _same(a, b) else None

    def _add(self, a: Value, b: Value) -> Value | None:
        for x, other in ((a, b), (b, a)):
            if _additive_identity(x) or (
                is_literal(x, 0.0) and self.computed_part(other) is not None
            ):
                return other
        if a.dtype.kind != "f":
            return None
        left, right = self._operands(a, select), self._operands(b, select)
        if left and is_literal(b, 0.0) and self._selects_among(a, self._is_settled, DEPTH // 2):
            return self._in_branches(left[0], add, (left[1], b), (left[2], b))
        for x, other in ((a, b), (b, a)):
            if (merged := self._movement.padded_sum(x, other)) is not None:
                return merged
        if not (left and right and _same(left[0], right[0])):
            return self._shorter_sum(a, b) if self._in_kernel else None
        if not any(map(_additive_identity, left[1:] + right[1:])):
            return None
        return self._in_branches(left[0], add, *zip(left[1:], right[1:]))

    def _is_settled(self, x: Value) -> bool:
        """Whether it is known now if ``x`` is a selection zero."""
        return _is_constant(x) or self.computed_part(x) is not None

    def _in_branches(
        self, condition: Value, row: Scalar, if_true: Sequence[Value], if_false: Sequence[Value]
    ) -> Value | None:
        if self._depth == DEPTH:
            return None
        self._depth += 1
        branches = row(*if_true), row(*if_false)
        self._depth -= 1
        return select(condition, *branches)

    def computed_part(self, x: Value) -> Value | None:
        """If ``x`` is never a selection zero: a ``y`` for which it is ``y + 0.0``."""
        terms = self._operands(x, add)
        if terms and is_literal(terms[1], 0.0):
            return terms[0]
        return x if (x if isinstance(x, np.generic) else x.var) in self.computed else None

    def _scale(self, a: Value, b: Value) -> Value | None:
        pairs = (a, b), (b, a)
        for x, other in pairs:
            if _additive_identity(x):
                return x
            # A smaller factor could underflow to -0.0, which would read as a selection zero.
            if isinstance(x, np.generic) and 1 <= x.item() < np.inf:
                return s.multiply(other, x)
        for x, other in pairs:
            branches = self._operands(x, select)
            if branches and any(map(_additive_identity, branches[1:])):
                condition, if_true, if_false = branches
                pushed = self._in_branches(condition, scale, (if_true, other), (if_false, other))
                if pushed is not None:
                    return pushed
        first, second = self.computed_part(a), self.computed_part(b)
        if first is not None and second is not None:
            return add(s.multiply(first, second), 0.0)
        if self._in_kernel and (first is not None or second is not None):
            return times(b, first) if second is None else times(a, second)
        return None

    def _select(self, condition: Value, a: Value, b: Value) -> Value | None:
        if isinstance(condition, np.generic):
            return a if condition else b
        if _same(a, b):
            return a
        if inverted := self._operands(condition, s.invert):
            return select(inverted[0], b, a)
        if (inner := self._operands(a, select)) and _same(inner[0], condition):
            return select(condition, inner[1], b)
        if (inner := self._operands(b, select)) and _same(inner[0], condition):
            return select(condition, a, inner[2])
        if a.dtype.kind == "b" and is_literal(b, False):
            return condition & a
        return condition | b if a.dtype.kind == "b" and is_literal(a, True) else None

    def _power(self, x: Value, p: Value) -> Value | None:
        if x.dtype.kind in "iu" and not (isinstance(p, np.generic) and p.item() >= 0):
            return _integer_power(x, p)
        if not isinstance(p, np.generic) or isinstance(x, np.generic) or x.dtype.kind == "b":
            return None
        if x.dtype.kind != "f":
            return _product(x, int(p.item()))
        if x.dtype.itemsize < 4:
            return None
        exponent = float(p.item())
        if exponent == 0.5:  # as NumPy does for this exponent
            return s.sqrt(x)
        if exponent in (-1, -2):
            return _product(1 / x, -int(exponent))
        small = exponent.is_integer() and 0 <= exponent <= _LARGEST_PRODUCT
        return _product(x, int(exponent)) if small else None


def _product(x: Value, count: int) -> Value:
    """``x`` to a natural power, by repeated squaring."""
    result = x.dtype.type(1)
    while count:
        if count & 1:
            result = s.multiply(result, x)
        x, count = s.multiply(x, x), count >> 1
    return result


def _integer_power(x: Value, p: Value) -> Value:
    """Repeated squaring as a loop. NumPy raises for a negative exponent, so that is a check."""
    zero, one = x.dtype.type(0), x.dtype.type(1)

    def body(result: Value, base: Value, count: Value) -> list[Value]:
        odd = s.not_equal(count & one, zero)
        return [select(odd, result * base, result), base * base, s.right_shift(count, one)]

    types = [ArrayType((), x.dtype)] * 3
    test = trace_closed(lambda result, base, count: [s.less(zero, count)], types)
    level = staging.get()
    assert level is not None
    level.process(fail_if, [s.less(p, zero)], {})
    return level.process(
        kernel_while, [one, x, p], {"test": test, "body": trace_closed(body, types)}
    )[0]
