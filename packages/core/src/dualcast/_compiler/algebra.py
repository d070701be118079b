"""Local simplifications. All are exact, bit for bit, except that small powers become products.

A rule gives a simpler value, or None. It builds that value by binding primitives, which are
simplified in turn. The result may be smaller than the original, and is then broadcast.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from dualcast._base.types import ArrayType, Value, type_of
from dualcast._compiler.views import disjoint
from dualcast._compiler.vocabulary import fail_if, is_literal, lanewise, times
from dualcast._interp.stage import StageValue, trace_closed
from dualcast._ir.graph import Var
from dualcast._ir.primitive import Params, Primitive
from dualcast._ops import scalar as s
from dualcast._ops import structure as st
from dualcast._ops.chain import Scalar, add, scale, select
from dualcast._ops.reductions import max_, min_
from dualcast._trace.levels import staging

#: How far a rule looks into nested selects or updates. It keeps the pass linear and shallow.
_DEPTH = 8
_LARGEST_PRODUCT = 8


class Source(NamedTuple):
    """The operation that made a value."""

    primitive: Primitive
    args: list[Value]
    params: Params


def _same(a: Value, b: Value) -> bool:
    if isinstance(a, StageValue):
        return isinstance(b, StageValue) and a.var is b.var
    return isinstance(b, np.generic) and a.tobytes() == b.tobytes()


def _additive_identity(x: Value) -> bool:
    return is_literal(x, -0.0)


def _is_whole_power_of_two(x: Value) -> bool:
    return isinstance(x, np.integer) and int(x) > 0 and int(x).bit_count() == 1


class Algebra:
    """The rules. ``source`` tells what made a value, and only kernels may hold ``times``."""

    def __init__(self, source: Callable[[Value], Source | None], in_kernel: bool) -> None:
        self._source, self._in_kernel, self._depth = source, in_kernel, 0
        #: The inputs that are known never to be selection zeros.
        self.computed: set[Var] = set()

    def _operands(self, value: Value, primitive: Primitive) -> list[Value] | None:
        source = self._source(value)
        return source.args if source and source.primitive is primitive else None

    def elementwise(self, row: Scalar, args: Sequence[Value], params: Params) -> Value | None:
        if row.name in ("convert", "bitcast"):
            return self._convert(row, args[0], params)
        rule = getattr(self, f"_{row.name}", None)
        return rule(*args) if rule else None

    def _convert(self, row: Scalar, x: Value, params: Params) -> Value | None:
        if x.dtype == params["dtype"]:
            return x
        branches = self._operands(x, select)
        if branches and x.dtype.kind == params["dtype"].kind == "f" and self._picks_literal(x):
            return select(branches[0], *[row(side, **params) for side in branches[1:]])
        inner = self._operands(x, row) if row.name == "bitcast" else None
        return row(inner[0], **params) if inner else None

    def _picks_literal(self, x: Value, depth: int = _DEPTH // 2) -> bool:
        branches = self._operands(x, select) if depth else None
        if branches is None:
            return isinstance(x, np.generic)
        return all(self._picks_literal(side, depth - 1) for side in branches[1:])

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
        """Terms hand their ``+ 0.0`` on to the sum, where it is needed once or not at all."""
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
        return a if is_literal(b, 1) else None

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
            if _additive_identity(x) or (is_literal(x, 0.0) and self._computed(other) is not None):
                return other
        if a.dtype.kind != "f":
            return None
        left, right = self._operands(a, select), self._operands(b, select)
        if left and is_literal(b, 0.0) and self._is_settled_by_literals(a, _DEPTH // 2):
            return self._in_branches(left[0], add, (left[1], b), (left[2], b))
        for x, other in ((a, b), (b, a)):
            if (merged := self._add_padded(x, other)) is not None:
                return merged
        if not (left and right and _same(left[0], right[0])):
            return self._shorter_sum(a, b) if self._in_kernel else None
        if not any(map(_additive_identity, left[1:] + right[1:])):
            return None
        return self._in_branches(left[0], add, *zip(left[1:], right[1:]))

    def _is_settled_by_literals(self, x: Value, depth: int) -> bool:
        """Whether ``x`` is a select whose only selection zeros are literals."""
        branches = self._operands(x, select) if depth else None
        return branches is not None and all(
            isinstance(side, np.generic)
            or self._computed(side) is not None
            or self._is_settled_by_literals(side, depth - 1)
            for side in branches[1:]
        )

    def _add_padded(self, padded: Value, total: Value) -> Value | None:
        """The cotangents of disjoint slices add up by being written side by side."""
        source = self._source(padded)
        if not source or source.primitive is not st.update or padded.shape != total.shape:
            return None
        key = source.params["key"]
        if self._is_unselected(source.args[0]) and self._is_unselected(self._under(total, key)):
            return st.update(total, source.args[1], key=key)
        return None

    def _is_unselected(self, x: Value) -> bool:
        return _additive_identity((self._operands(x, st.broadcast) or [x])[0])

    def _under(self, x: Value, key: st.Key) -> Value:
        """An array that equals ``x`` at ``key``: ``x`` before its latest updates elsewhere."""
        for _ in range(4 * _DEPTH):
            source = self._source(x)
            if not source or source.primitive is not st.update:
                break
            if not disjoint(key, source.params["key"]):
                break
            x = source.args[0]
        return x

    def _in_branches(
        self, condition: Value, row: Scalar, if_true: Sequence[Value], if_false: Sequence[Value]
    ) -> Value | None:
        if self._depth == _DEPTH:
            return None
        self._depth += 1
        branches = row(*if_true), row(*if_false)
        self._depth -= 1
        return select(condition, *branches)

    def _computed(self, x: Value) -> Value | None:
        """If ``x`` is never a selection zero: a ``y`` for which it is ``y + 0.0``."""
        terms = self._operands(x, add)
        if terms and is_literal(terms[1], 0.0):
            return terms[0]
        return x if self._is_computed(x, _DEPTH // 2) else None

    def _is_computed(self, x: Value, depth: int) -> bool:
        if isinstance(x, np.generic):
            return not _additive_identity(x)
        if x.var in self.computed:
            return True
        if depth and (terms := self._operands(x, s.subtract)):
            return self._is_computed(terms[0], depth - 1)
        if depth and (terms := self._operands(x, add)):  # only -0.0 + -0.0 is -0.0
            return any(self._is_computed(term, depth - 1) for term in terms[::-1])
        if depth and (branches := self._operands(x, select)):
            return all(self._is_computed(side, depth - 1) for side in branches[1:])
        return False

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
        first, second = self._computed(a), self._computed(b)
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

    def structure(
        self, primitive: Primitive, args: Sequence[Value], params: Params, result: ArrayType
    ) -> Value | None:
        """The rules for everything that is not elementwise. They keep the shape."""
        if primitive is st.broadcast:
            inner = self._operands(args[0], st.broadcast)
            if args[0].shape == result.shape:
                return args[0]
            return st.broadcast(inner[0], **params) if inner else None
        reads_nothing = primitive in (st.sum_, st.gather) and 0 in args[0].shape
        if reads_nothing or 0 in result.shape:
            return st.broadcast_to(result.dtype.type(0), result.shape)
        if primitive in (st.sum_, max_, min_):
            unchanged = type_of(args[0]).size == result.size
            return st.reshape_to(args[0], result.shape) if unchanged else None
        if primitive is st.update and args[1].shape == result.shape and _in_order(params["key"]):
            return args[1]
        if primitive in (st.reshape, st.transpose, st.slice_, st.windows):
            return self._view(primitive, args[0], params, result)
        return None

    def _view(
        self, primitive: Primitive, x: Value, params: Params, result: ArrayType
    ) -> Value | None:
        core = (self._operands(x, st.broadcast) or [x])[0]
        if not core.shape:
            return st.broadcast_to(core, result.shape)
        source = self._source(x)
        repeated = source.args[0] if source and source.primitive is primitive else None
        if primitive is st.reshape:
            if repeated is not None:
                return st.reshape_to(repeated, result.shape)
            return x if x.shape == result.shape else None
        if primitive is st.transpose:
            if source and repeated is not None:
                axes = tuple(source.params["axes"][axis] for axis in params["axes"])
                return st.transpose(repeated, axes=axes)
            return x if params["axes"] == tuple(range(len(x.shape))) else None
        return self._sliced(x, params["key"]) if primitive is st.slice_ else None

    def _sliced(self, x: Value, key: st.Key) -> Value | None:
        if st.key_shape(key) == x.shape and _in_order(key):
            return x
        under = self._under(x, key)
        source = self._source(under)
        if source and source.primitive is st.update and source.params["key"] == key:
            return source.args[1]
        if under is x or self._depth == _DEPTH:
            return None
        self._depth += 1
        part = st.slice_(under, key=key)
        self._depth -= 1
        return part


def _in_order(key: st.Key) -> bool:
    return all(isinstance(item, range) and item.step > 0 for item in key)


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
    return level.process(lanewise, [one, x, p], {"test": test, "body": trace_closed(body, types)})[
        0
    ]
