"""The end of a lift: one dtype for all return sites, and one check for all errors."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from dualcast._base.trees import flatten
from dualcast._base.types import DType, Value, complex_dtype, real_dtype, type_of
from dualcast._engine.complex_pairs import flat_parts
from dualcast._engine.levels import Tracer, bind
from dualcast._engine.ops.higher_order import check
from dualcast._python.operations import arithmetic
from dualcast._python.values import sequences
from dualcast._python.values.attributes import holds
from dualcast._python.values.context import LiftContext, PathEnded
from dualcast._python.values.failures import (
    UNKNOWN,
    FailureReport,
    MessageOperand,
    MessageTemplate,
    NoResultError,
)
from dualcast._python.values.kinds import is_python, letter, number, value_in
from dualcast._python.values.models import (
    CannotLift,
    Compound,
    Dict,
    Item,
    List,
    Number,
    Outside,
    Record,
    Text,
    describe,
    is_number,
    numbers_in,
    skeleton,
    with_numbers,
)
from dualcast._python.values.states import PathState

_SAMPLES = {"b": False, "i": 0, "f": 0.0, "c": 0j}


def float_dtype(dtypes: Iterable[DType]) -> DType:
    """The dtype that Python floats alone take, among inputs of these dtypes."""
    floats = [real_dtype(dtype) for dtype in dtypes if dtype.kind in "fc"]
    return np.result_type(*floats or [arithmetic.FLOAT64])


def result_dtype(strong: Sequence[DType], weak: Iterable[str], floats: DType) -> DType:
    """What NumPy dtypes and kinds of Python number promote to."""
    dtype = np.result_type(*strong, *[_SAMPLES[kind] for kind in weak])
    if dtype.kind not in "fc" or any(d.kind != "b" for d in strong):
        return dtype
    return floats if dtype.kind == "f" else complex_dtype(floats)


def _plain(cx: LiftContext, item: Item) -> Item:
    item = sequences.unboxed(cx, item)
    if holds(item, tuple):
        item = sequences.items_of(cx, item)
    if type(item) is tuple:
        return tuple([_plain(cx, part) for part in item])
    if isinstance(item, List):
        return replace(item, items=_plain(cx, item.items))
    if isinstance(item, Dict) and all(type(key) is str for key in item.keys):
        return Dict(item.keys, _plain(cx, item.values))
    if not is_number(item):
        raise CannotLift(f"it can return {describe(item)}, not a number")
    return item


def _without_none(cx: LiftContext, outcomes: Sequence[PathState]) -> list[PathState]:
    """The outcomes that have a result. An element that reaches any other raises an error.

    A solver that returns from inside its loop, or an ``elif`` with no ``else``, has a path that
    returns None, which no element may ever take.
    """
    kept = [outcome for outcome in outcomes if outcome.stack[0] is not None]
    if not kept:
        return list(outcomes)
    for outcome in outcomes:
        if outcome.stack[0] is None:
            cx.path = outcome.path
            cx.fail(np.True_, NoResultError)
    return kept


def promoted(
    cx: LiftContext, outcomes: Sequence[PathState], floats: DType | None
) -> list[PathState]:
    """The outcomes with their results in common dtypes.

    Python floats alone become ``floats``. If that is None, Python numbers alone stay such.
    """
    outcomes = _without_none(cx, outcomes)
    items = [_plain(cx, outcome.stack[0]) for outcome in outcomes]
    if len(set(map(skeleton, items))) > 1:
        raise CannotLift("the number of values that it returns depends on the element")
    columns = list(zip(*map(numbers_in, items)))
    kinds = [_common(cx, column, floats) for column in columns]
    states = []
    for outcome, item in zip(outcomes, items):
        cx.path = outcome.path
        try:
            numbers = [_converted(cx, x, *kind) for x, kind in zip(numbers_in(item), kinds)]
        except PathEnded:
            continue
        states.append(outcome.returning(with_numbers(item, iter(numbers))))
    return states


def _common(cx: LiftContext, column: Sequence[Item], floats: DType | None) -> tuple[DType, bool]:
    strong = [x.dtype for x in column if not is_python(x)]
    weak = [letter(x) for x in column if is_python(x)]
    if floats is None:
        return result_dtype(strong, weak, cx.double), not strong
    counted = [_counted_dtype(cx, x) for x in column if not is_python(x)]
    return result_dtype(counted, weak, floats), False


def _counted_dtype(cx: LiftContext, x: Item) -> DType:
    """Calling ``math`` does not widen the result, not even by way of ``np.exp(math.sin(x))``."""
    if not getattr(x, "widened", False):
        return x.dtype
    return complex_dtype(cx.precision) if letter(x) == "c" else cx.precision


def _converted(cx: LiftContext, x: Item, dtype: DType, python: bool) -> Item:
    if isinstance(x, Number) and is_python(x):
        arithmetic.require_fit(cx, x, dtype)
    return number(cx.folded(value_in, x, dtype), python, widened=getattr(x, "widened", False))


def as_container(item: Item, convert: Callable[[Item], Any]) -> Any:
    """The tuple, named tuple, list or dict that a model stands for, with its items converted."""
    if type(item) is tuple:
        return tuple(map(convert, item))
    if isinstance(item, Dict):
        return dict(zip(item.keys, map(convert, item.values)))
    items = list(map(convert, item.items))
    return item.kind._make(items) if isinstance(item, Record) else items


def _as_tree(item: Item) -> Any:
    """A result as an ordinary tree, with models of numbers for leaves."""
    return item if is_number(item) else as_container(item, _as_tree)


def result_leaves(states: Sequence[PathState], fallback: DType) -> tuple[list[Item], Any]:
    """The numbers of the one outcome, and their structure. A function may also always raise."""
    return flatten(_as_tree(states[0].stack[0]) if states else fallback.type(0))


def _pack(*parts: Any) -> tuple[Any, ...]:
    return parts


def _template(item: Item, details: list[Value]) -> Any:
    if isinstance(item, Number):
        if isinstance(item.value, Tracer) and not item.value.level.active:
            return UNKNOWN
        details.append(item.value)
        return MessageOperand(len(details) - 1, is_python(item))
    if type(item) is tuple:
        item = Text(_pack, item)
    if isinstance(item, Text):
        return MessageTemplate(item.render, tuple([_template(x, details) for x in item.parts]))
    return UNKNOWN if isinstance(item, (Compound, Outside)) else item


def emit_check(cx: LiftContext, elements: Sequence[Value]) -> FailureReport | None:
    """One check for all of the scope's errors, so the first element to fail is the one reported."""
    failed = cx.scope.failed()
    if failed is np.False_:
        return None
    details: list[Value] = []
    sites = [s._replace(args=tuple([_template(a, details) for a in s.args])) for s in cx.sites]
    numbers = [*elements, *details]
    report = FailureReport(tuple(sites), len(elements), tuple(map(type_of, numbers)))
    bind(check, [failed, cx.scope.code(), *flat_parts(numbers)], {"report": report})
    return report
