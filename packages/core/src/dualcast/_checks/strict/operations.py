"""Follows each of the user's operations with a check for NaN, and marks its kinks and ties.

An operation is one call of a NumPy or ``math`` function. Its internals are not reported, such as a
NaN that it discards, or a comparison that only picks a formula.
"""

from __future__ import annotations

import contextlib
import functools
import math
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from types import FrameType
from typing import Any, NamedTuple, cast

import numpy as np

from dualcast._base.errors import StrictError, user_frame, user_line
from dualcast._base.scopes import scoped, setting
from dualcast._base.trees import flatten
from dualcast._base.types import F, Value, is_complex, is_inexact
from dualcast._checks import marks
from dualcast._control.deferred_errors import Failure
from dualcast._engine.boundary import is_numeric, lower
from dualcast._engine.complex_pairs import flat_parts, partwise
from dualcast._engine.handles import ArrayLike, handle
from dualcast._engine.levels import Level, Tracer, bind, innermost, observer
from dualcast._engine.ops import reductions, structure
from dualcast._engine.ops import scalar as s
from dualcast._engine.ops.chain import add
from dualcast._engine.ops.chain import cast as converted
from dualcast._engine.ops.higher_order import check
from dualcast._engine.ops.reductions import any_
from dualcast._ir.primitive import Derivatives, Params, Primitive

#: True inside ``strict()``. False by default, where only a slope that is known to be wrong raises.
#: None inside ``strict(False)``, where nothing does.
is_strict: ContextVar[bool | None] = scoped("is_strict", False)
#: Tells the user's line while their code is being lifted, and so is not running.
_lifted_line: ContextVar[Callable[[], str | None] | None] = scoped("line", None)

NAN_FIX = (
    "keep its input in range; np.where computes both sides, so guard the input, as in "
    "np.sqrt(np.where(x > 0, x, 1)), or use an if in a @dc.elementwise function"
)
_KINK_FIX = "move the input off that point, use a smooth formula, or declare a dc.scalar_rule"
#: The operations whose comparisons are the user's own.
_COMPARING = {
    *("equal", "not_equal", "less", "less_equal", "greater", "greater_equal"),
    *("isclose", "allclose", "bool"),
}


def lines_from(where: Callable[[], str | None]) -> contextlib.AbstractContextManager[None]:
    return setting(_lifted_line, where) if is_strict.get() else contextlib.nullcontext()


class _Operation(NamedTuple):
    """The operation that is running. It observes the primitives that it binds."""

    name: str
    where: str
    frame: FrameType | None
    level: Level | None

    def __call__(self, primitive: Primitive, args: Sequence[Value], params: Params) -> list[Value]:
        with setting(observer, None):  # what rules bind is not the user's
            if innermost.get() is not self.level or not any(map(_may_move, args)):
                return bind(primitive, args, params)
            if isinstance(primitive, reductions.Extreme):
                args = [self._tied(args[0], primitive(args[0], **params), params["axes"])]
            outs = bind(primitive, args, params)
            if isinstance(primitive, reductions.ArgOp):
                self._mark_order(primitive, args[0], params["axis"])
            elif primitive in (s.equal, s.not_equal, *s.ORDERS) and self.name in _COMPARING:
                self._mark_comparison(primitive, *args)
            for cause, at, sources in _kinks(primitive, args):
                outs = [self.kinked(outs[0], at, sources, cause)]
            return outs

    def kinked(self, x: Value, at: Value, sources: Sequence[Value], cause: str) -> Value:
        failure = Failure(StrictError, f"{self.name} {cause}", _KINK_FIX, self.where)

        def mark(source: Value, part: Value) -> Value:
            return bind(marks.kink, [part, at, source], {"failure": failure})[0]

        for source in filter(_may_move, flat_parts(sources)):
            x = partwise(functools.partial(mark, source), x)
        return x

    def _tied(self, x: Value, extreme: Value, axes: tuple[int, ...]) -> Value:
        shape = structure.kept(x.shape, axes)
        chosen = s.equal(x, structure.reshape_to(extreme, shape))
        count = structure.sum_(converted(chosen, np.dtype(np.int32)), axes=axes)
        ties = chosen & s.less(1, structure.reshape_to(count, shape))
        return self.kinked(x, ties & s.isfinite(x), [x], _SHARES)

    def _compared(self, mask: Value, a: Value, b: Value, ordered: bool = False) -> None:
        params = {"name": self.name, "where": self.where, "ordered": ordered}
        bind(marks.compared, [mask, a, b], params)

    def _mark_comparison(self, primitive: Primitive, a: Value, b: Value) -> None:
        if not (is_complex(a) or is_complex(b)):
            self._compared(np.True_, a, b, primitive in s.ORDERS)
            return
        for pair in zip(flat_parts([a]), flat_parts([b])):
            self._compared(s.equal(a, b), *pair)

    def _mark_order(self, primitive: Primitive, x: Value, axis: int) -> None:
        size, length = math.prod(x.shape), x.shape[axis]
        if length < 2 or not size or is_complex(x):
            return
        rows = structure.reshape_to(
            structure.move_axis(x, axis, len(x.shape) - 1), (size // length, length)
        )
        starts = np.arange(0, size, length)[:, None]
        places = primitive(rows, axis=1)  # type: ignore[operator]
        places = structure.reshape_to(places, (len(starts), math.prod(places.shape[1:])))
        chosen = structure.gather(structure.reshape_to(rows, (size,)), add(places, starts))
        if primitive is reductions.argsort:
            pairs = [structure.slice_axis(chosen, 1, range(k, length - 1 + k)) for k in (0, 1)]
            self._compared(np.True_, *pairs)
        else:
            self._compared(s.not_equal(places, np.arange(length)), rows, chosen)


_SHARES = "has a tie, where there is no derivative and the ties would share equally"
_AT_ZERO = "has no derivative at 0, where its slope would be taken as 0"


def _kinks(primitive: Primitive, args: Sequence[Value]) -> list[tuple[str, Value, Sequence[Value]]]:
    """For each kink of a primitive: the message, its mask, and the operands that it is in."""
    if primitive is s.absolute:
        return [(_AT_ZERO, s.equal(args[0], 0), args)]
    if primitive is s.hypot:
        return [(_AT_ZERO, s.equal(args[0], 0) & s.equal(args[1], 0), args)]
    if primitive in (s.maximum, s.minimum):
        return [(_SHARES, s.equal(*args) & s.isfinite(args[0]), args)]
    if primitive is s.power:
        base, exponent = args
        cause, at = "has a base of 0, where its slope would be taken as 0", s.equal(base, 0)
        return [(cause, at, [exponent]), (cause, at & s.equal(exponent, 0), [base])]
    return []


def _may_move(x: Value) -> bool:
    return isinstance(x, Tracer) and is_inexact(x)


def _running() -> _Operation | None:
    """The operation that this call is a part of. A callback's calls are operations themselves."""
    operation = cast("_Operation | None", observer.get())
    inside = operation and operation.level is innermost.get() and operation.frame is user_frame()[0]
    return operation if inside else None


def _values(tree: Any) -> list[Value]:
    """The floats and complex numbers among some arguments or results."""
    leaves = [np.asarray(x) if hasattr(type(x), "to_numpy") else x for x in flatten(tree)[0]]
    leaves = [x for x in leaves if isinstance(x, ArrayLike) or is_numeric(x)]
    inexact = [x for x in leaves if np.dtype(getattr(x, "dtype", type(x))).kind in "fc"]
    return [lower(x) for x in inexact]


def _require_no_new_nan(
    results: Sequence[Value], operands: Sequence[Value], failure: Failure, elementwise: bool
) -> None:
    """Raise, now or when the graph runs, if a result has a NaN that no operand explains."""
    for result in results:
        nans = [s.isnan(x) if elementwise else any_(s.isnan(x)) for x in (result, *operands)]
        failed = functools.reduce(s.bitwise_and, map(s.invert, nans[1:]), nans[0])
        bind(check, [failed], {"report": failure})


def without_new_nan(
    derivatives: list[Value | None], results: Sequence[Value], seeds: Derivatives
) -> list[Value | None]:
    """Checks for a NaN that no one operation makes: a custom rule's, or a sum of infinities."""
    if not is_strict.get():
        return derivatives
    given = [*results, *seeds]
    cause = "the derivative has a NaN, though the function's result has none"
    fix = "look at custom rules and infinite slopes, and mask NaN data before a matrix product"
    floats = [[x for x in xs if x is not None and is_inexact(x)] for xs in (derivatives, given)]
    _require_no_new_nan(floats[0], floats[1], Failure(StrictError, cause, fix, user_line()), False)
    return derivatives


def _run(name: str, call: Callable[[], Any]) -> tuple[Any, str]:
    """Run an operation. Gives its result, and the user's line."""
    lifted = _lifted_line.get()
    where = (lifted and lifted()) or user_line()
    operation: Any = _Operation(name, where, user_frame()[0], innermost.get())
    with setting(observer, operation), np.errstate(invalid="ignore"):
        return call(), where


def _finish(name: str, where: str, results: Sequence[Value]) -> None:
    for x in filter(_may_move, flat_parts(results)):
        bind(marks.finished, [np.True_, x], {"name": name, "where": where})


def watched(elementwise: Callable[..., bool]) -> Callable[[F], F]:
    """Decorator: ``f(function, *rest)`` is an operation, with the name of its first argument.

    Args:
        elementwise: given the same arguments, whether an element of the result depends only on
            those of the operands at the same place.
    """

    def decorate(call: F) -> F:
        @functools.wraps(call)
        def wrapper(function: Any, /, *args: Any, **kwargs: Any) -> Any:
            if not is_strict.get() or _running():
                return call(function, *args, **kwargs)
            name, operands = function.__name__, _values((args, kwargs))
            result, where = _run(name, lambda: call(function, *args, **kwargs))
            results = _values(result)
            failure = Failure(StrictError, f"{name} makes a NaN", NAN_FIX, where)
            with setting(observer, None):
                _require_no_new_nan(results, operands, failure, elementwise(function, *args))
                _finish(name, where, results)
            return result

        return cast(F, wrapper)

    return decorate


def as_operation(function: F, elementwise: bool = False) -> F:
    """Decorator for a function of arrays that is not reached through NumPy's dispatch."""

    @watched(lambda *_: elementwise)
    def call(_: F, /, *args: Any, **kwargs: Any) -> Any:
        return function(*args, **kwargs)

    return cast(F, functools.wraps(function)(lambda *xs, **named: call(function, *xs, **named)))


def watch_formula(name: str, formula: Callable[..., Any], *values: Value) -> Any:
    """Apply a function of ``math``, which raises by itself where it would make a NaN."""
    if not is_strict.get():
        return formula(*values)
    is_length = name == "hypot"
    result, where = _run(name, lambda: _length(formula, values) if is_length else formula(*values))
    _finish(name, where, flatten(result)[0])
    return result


def _length(formula: Callable[..., Value], values: Sequence[Value]) -> Value:
    """``math.hypot``: it has a kink only where all arguments are 0, not at each pair of them."""
    operation = cast(_Operation, observer.get())
    with setting(observer, None):
        length = formula(*values)
        return operation.kinked(length, s.equal(length, 0), values, _AT_ZERO)


def watch_truth(x: Value) -> None:
    """``if x:`` compares a float with 0."""
    if is_strict.get() and _may_move(x) and not _running():
        _run("bool", lambda: s.not_equal(x, 0))


def with_kink_at_zero(norms: Any, x: Value, axes: tuple[int, ...]) -> Any:
    """The norms of ``x`` over some axes, as the user gets them, marked where they are 0."""
    if not is_strict.get() or not _may_move(x) or (operation := _running()) is None:
        return norms
    value, totals = lower(norms), structure.sum_(x, axes=axes)
    return handle(operation.kinked(value, s.equal(value, 0), [totals], _AT_ZERO))


def mark_solved(values: Sequence[Value]) -> None:
    if is_strict.get():
        for x in filter(_may_move, values):
            bind(marks.solved, [np.True_, x], {})
