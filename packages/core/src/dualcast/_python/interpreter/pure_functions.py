"""The built-in functions and classes that are known to be pure, and what each does to models."""

from __future__ import annotations

import bisect
import cmath
import functools
import itertools
import math
import operator
import types
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from dualcast._base.lists import compact, present, split, spread
from dualcast._base.types import Value
from dualcast._engine.boundary import lower
from dualcast._engine.ops import scalar as s
from dualcast._numpy.dispatch import call_numpy
from dualcast._python.interpreter.machine import Machine
from dualcast._python.operations import arithmetic, classes, compensated_sums, math_calls, objects
from dualcast._python.operations.arithmetic import all_constant
from dualcast._python.operations.conversions import (
    as_complex,
    as_dtype,
    as_float,
    as_index,
    as_number,
    conjugate,
    is_integer,
    python_number,
    round_number,
    to_whole,
)
from dualcast._python.operations.mixed_floats import numpy_results
from dualcast._python.values import attributes, prelude, sequences
from dualcast._python.values.attributes import Builtin
from dualcast._python.values.context import LiftContext, PathEnded
from dualcast._python.values.kinds import kind_of, number, value_of
from dualcast._python.values.level import literal
from dualcast._python.values.models import (
    MISSING,
    CannotLift,
    Dict,
    DictView,
    Generator,
    Item,
    Number,
    OneShotIterator,
    Outside,
    PendingCall,
    Raisable,
    Range,
    Record,
    Row,
    Super,
    UsedFlag,
    Zipped,
    describe,
    is_number,
)
from dualcast._python.values.states import PathState

#: Where ``itertools.count`` stops. No real loop gets this far.
_ENDLESS = 2**61
_MOST_FACTORS = 10_000


def all_items(machine: Machine, state: PathState, iterable: Item) -> tuple[Item, ...]:
    """The items of an iterable that Python also runs to its end at once."""
    objects.fail_on_none(machine.cx, "unpacking", iterable)
    source = objects.iterable(machine.cx, iterable)
    if isinstance(source, Generator):
        source = machine.result_of(state, PendingCall(prelude.tuple_, (source,)))
    return sequences.items_of(machine.cx, source)


def as_sequence(machine: Machine, state: PathState, iterable: Item) -> Item:
    """An iterable as a sequence. A generator is run at once, if that cannot be observed."""
    source = objects.iterable(machine.cx, iterable)
    if not isinstance(source, Generator):
        return source
    for cell in state.closed_over([source]):
        cell.frozen = True
    sites = len(machine.cx.sites)
    try:
        items = all_items(machine, state, source)
    except PathEnded:
        items = None
    if items is None or len(machine.cx.sites) > sites:
        raise CannotLift("it loops over a generator that may raise")
    if not all(cell.frozen for cell in state.closed_over(items)):
        raise CannotLift("it loops over a generator of closures that share its variables")
    return items


def _range(cx: LiftContext, first: Item, stop: Item = MISSING, step: Item = 1, /) -> Range:
    bounds = (0, first, step) if stop is MISSING else (first, stop, step)
    start, stop, step = [as_index(cx, bound) for bound in bounds]
    if not isinstance(step, Number):
        cx.folded(range, 0, 0, step)
    else:
        cx.fail(s.equal(step.value, 0), ValueError, "range() arg 3 must not be zero")
    return Range(start, stop, step)


def _len(cx: LiftContext, item: Item, /) -> Item:
    item = objects.keys_of(cx, sequences.unboxed(cx, item))
    if isinstance(item, (str, Dict)):
        return len(item if isinstance(item, str) else item.keys)
    if sequences.is_sequence(item):
        return sequences.length(cx, item)
    method = attributes.special_method(cx, item, "__len__")
    if method is None:
        raise CannotLift(f"it takes the length of {describe(item)}")
    return PendingCall(method, ())


def _getattr(cx: LiftContext, item: Item, name: Item, default: Item = MISSING, /) -> Item:
    if type(name) is not str:
        raise CannotLift("it reads an attribute whose name is not a constant")
    if default is not MISSING and attributes.lacks_attribute(cx, item, name):
        return default
    if default is not MISSING and is_number(item) and not classes.number_has(cx, item, name):
        return default
    return attributes.attribute(cx, item, name)


def _hasattr(cx: LiftContext, item: Item, name: Item, /) -> bool:
    if is_number(item) and type(name) is str:
        return classes.number_has(cx, item, name)
    found = _getattr(cx, item, name, prelude.NOTHING)
    if isinstance(found, PendingCall):
        raise CannotLift(f"it asks whether the computed attribute {name!r} exists")
    return found is not prelude.NOTHING


def _super(cx: LiftContext, after: Item, instance: Item, /) -> Super:
    if not isinstance(after, type) or not isinstance(instance, Outside):
        raise CannotLift("it calls super() for something other than an instance")
    return Super(after, instance)


def _finfo(cx: LiftContext, kind: Item, /) -> Item:
    dtype = kind if isinstance(kind, (type, np.dtype)) else kind_of(cx, as_number(cx, kind)).dtype
    return cx.reads.pinned(np.finfo(dtype))


def _shape(cx: LiftContext, item: Item, /) -> Item:
    item = sequences.unboxed(cx, item)
    if not is_number(item) and not isinstance(item, Row):
        raise CannotLift(f"it asks for the shape of {describe(item)}")
    return item.shape if isinstance(item, Row) else ()


def _record(cx: LiftContext, kind: Item, items: Item, /) -> Record:
    if not attributes.is_named_tuple(kind) or type(items) is not tuple:
        raise CannotLift("it makes a tuple of a class that is not a plain named tuple")
    return Record(items, kind)


def _string_method(method: Callable[..., Any]) -> Callable[..., Item]:
    def handler(cx: LiftContext, *args: Item) -> Item:
        if not objects.is_plain_key(args):
            raise CannotLift(f"it gives str.{method.__name__} something that is not constant")
        return method(*args)

    return handler


def _operator(apply: Callable[..., Item], symbol: str) -> Callable[..., Item]:
    return lambda cx, *operands: apply(cx, symbol, *operands)


_HANDLERS: dict[Any, Callable[..., Item]] = {
    bool: lambda cx, x=False, /: objects.as_bool(cx, x),
    complex: as_complex,
    float: as_float,
    getattr: _getattr,
    hasattr: _hasattr,
    int: to_whole(int, s.trunc),
    isinstance: classes.is_instance,
    len: _len,
    range: _range,
    round: round_number,
    str: lambda cx, x, /: objects.text(str, [x]),
    repr: lambda cx, x, /: objects.text(repr, [x]),
    super: _super,
    type: classes.python_type,
    tuple.__new__: _record,
    math.floor: to_whole(math.floor, s.floor),
    math.ceil: to_whole(math.ceil, s.ceil),
    math.trunc: to_whole(math.trunc, s.trunc),
    np.finfo: _finfo,
    np.isscalar: classes.is_scalar,
    np.ndim: lambda cx, x, /: len(_shape(cx, x)),
    np.shape: _shape,
    np.size: lambda cx, x, /: math.prod(_shape(cx, x)),
    operator.index: as_index,
    operator.getitem: objects.subscript,
    Builtin.ASTYPE: as_dtype,
    Builtin.CONJUGATE: conjugate,
    Builtin.FORMAT: lambda cx, *parts: cx.folded(objects.text, str.format, parts),
    Builtin.INDEX: as_index,
    Builtin.IS_INTEGER: is_integer,
    Builtin.ITEM: python_number,
    **{f: _string_method(f) for f in attributes.STRING_METHODS.values()},
    **{f: _operator(objects.binary, name) for name, (f, _) in arithmetic.OPERATORS.items()},
    **{f: _operator(objects.compare, name) for name, (f, _) in arithmetic.COMPARISONS.items()},
    **{f: _operator(objects.unary, name) for name, (f, _) in arithmetic.UNARY.items()},
}

INTRINSICS: dict[Any, Callable[..., Item]] = {
    prelude.same_item: objects.same_item,
    prelude.same_key: objects.same_key,
    prelude.view: lambda cx, contents: DictView(contents),
    prelude.sum_error: compensated_sums.sum_error,
    prelude.product_error: compensated_sums.product_error,
    prelude.require_settled: compensated_sums.require_settled,
}

#: The built-ins that are lifted as their Python implementations in ``prelude``.
REWRITTEN: dict[Any, Callable[..., Any]] = {
    **{f: getattr(prelude, f"{f.__name__}_") for f in (all, any, divmod, max, min, pow, sum)},
    **{f: getattr(prelude, f"{f.__name__}_") for f in (filter, list, map, tuple)},
    **{f: vars(prelude)[name] for name, f in vars(math).items() if name in prelude.FROM_MATH},
    functools.reduce: prelude.reduce,
    bisect.bisect_left: prelude.bisect_left,
    bisect.bisect_right: prelude.bisect_right,
    cmath.isclose: prelude.complex_isclose,
    np.real: prelude.real,
    np.imag: prelude.imag,
    np.interp: prelude.interp,
    np.polyval: prelude.polyval,
    np.searchsorted: prelude.searchsorted,
}

#: NumPy's functions that are elementwise without being ufuncs.
_ELEMENTWISE = {
    np.where,
    np.clip,
    np.round,
    np.around,
    np.sinc,
    np.i0,
    np.nan_to_num,
    np.isclose,
    np.angle,
    np.isreal,
    np.iscomplex,
}


def _enumerate(machine: Machine, state: PathState, iterable: Item, start: Item = 0) -> Zipped:
    cx, sequence = machine.cx, as_sequence(machine, state, iterable)
    start = as_index(cx, start)
    stop = arithmetic.binary(cx, "+", start, sequences.length(cx, sequence))
    return Zipped((Range(start, stop, 1), sequence))


def _zip(machine: Machine, state: PathState, *iterables: Item, strict: Item = False) -> Zipped:
    parts = tuple([as_sequence(machine, state, iterable) for iterable in iterables])
    if strict is not False and len({sequences.known_length(machine.cx, p) for p in parts}) > 1:
        raise CannotLift("it zips sequences of different lengths strictly")
    return Zipped(parts)


def _reversed(machine: Machine, state: PathState, sequence: Item, /) -> Item:
    if isinstance(sequence, DictView):
        sequence = as_sequence(machine, state, sequence)
    sequence = sequences.unboxed(machine.cx, sequence)
    if not sequences.is_sequence(sequence):
        raise CannotLift(f"it reverses {describe(sequence)}")
    return sequences.reversed_view(machine.cx, sequence)


def _count(machine: Machine, state: PathState, start: Item = 0, step: Item = 1) -> Range:
    if not (type(start) is type(step) is int and 0 < step <= 1024 and abs(start) < 2**32):
        raise CannotLift("it counts by something other than small constant ints, upwards")
    return Range(start, _ENDLESS, step)


_ITERATORS: dict[Any, Callable[..., Item]] = {
    enumerate: _enumerate,
    zip: _zip,
    reversed: _reversed,
    itertools.count: _count,
}


def call_builtin(machine: Machine, state: PathState, call: PendingCall) -> Item:
    cx, (function, args, kwargs) = machine.cx, call
    if isinstance(function, Outside):  # the tables know a library's function by its identity
        function = cx.reads.fix(function)
    if not callable(function) and not isinstance(function, Builtin):
        raise CannotLift(f"it calls {describe(function)}")
    if math_calls.is_from_math(function) and _are_small_constants(function, args) and not kwargs:
        return cx.folded(function, *args)
    if function in _HANDLERS:
        return _HANDLERS[function](cx, *args, **kwargs)
    if function in REWRITTEN:
        return PendingCall(REWRITTEN[function], args, kwargs)
    if function in _ITERATORS:
        return OneShotIterator(_ITERATORS[function](machine, state, *args, **kwargs), UsedFlag())
    if attributes.is_named_tuple(function):
        return PendingCall(attributes.attribute(cx, function, "__new__"), (function, *args), kwargs)
    if function in _ELEMENTWISE:
        return _call_elementwise(cx, PendingCall(function, args, kwargs))
    if not kwargs:
        result = _call_positional(cx, function, args)
        if result is not MISSING:
            return result
    raise CannotLift(f"it calls {_name_of(function)}, which has effects or is not modelled")


def _are_small_constants(function: Any, args: tuple[Item, ...]) -> bool:
    if not all(map(is_number, args)) or not all_constant(args):
        return False
    # The last argument counts the factors. A huge product would take hours to fold,
    # even on a path that no element takes.
    counts = function in (math.factorial, math.comb, math.perm)
    return not (counts and args and args[-1] > _MOST_FACTORS)


def _call_positional(cx: LiftContext, function: Any, args: tuple[Item, ...]) -> Item:
    if isinstance(function, type) and issubclass(function, BaseException):
        return Raisable(function, args)
    if isinstance(function, type) and issubclass(function, np.generic) and len(args) == 1:
        return as_dtype(cx, args[0], function)
    if isinstance(function, np.ufunc):
        if len(args) == 1 and function is not np.logical_not:
            objects.fail_on_none(cx, function.__name__, *args)
        return arithmetic.call_ufunc(cx, function, [as_number(cx, arg) for arg in args])
    if function in math_calls.FUNCTIONS:
        objects.fail_on_none(cx, function.__name__, *args)
        return math_calls.call_math(cx, function, [as_number(cx, arg) for arg in args])
    return MISSING


def _call_elementwise(cx: LiftContext, call: PendingCall) -> Item:
    given = [*call.args, *call.kwargs.values()]

    def values(numbers: Sequence[Item]) -> list[Value]:
        operands = spread([*map(arithmetic.as_operand, numbers)], present(given))
        args, named = split(operands, len(call.args))
        with cx.masking():
            value = lower(call_numpy(call.function, args, dict(zip(call.kwargs, named))))
        if value.shape:
            raise CannotLift(f"it calls {_name_of(call.function)} in a way that gives an array")
        return [literal(value)]

    (result,) = numpy_results(values, [as_number(cx, x) for x in compact(given)])
    if call.function is not np.where:  # which gives an array
        return result
    return number(value_of(cx, result), mutable=True, widened=kind_of(cx, result).widened)


def _name_of(function: Any) -> str:
    module = getattr(function, "__module__", None)
    name = getattr(function, "__qualname__", None) or describe(function)
    owner = getattr(function, "__self__", None)
    named = module and module != "builtins" and isinstance(owner, (types.ModuleType, type(None)))
    return f"{module}.{name}" if named else name
