"""The built-in functions and classes that are known to be pure, and what each does to models."""

from __future__ import annotations

import bisect
import cmath
import functools
import itertools
import math
import operator
import types
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from dualcast._base.types import INDEX, NUMERIC
from dualcast._lift import (
    arithmetic,
    attributes,
    classes,
    cmathlib,
    mathlib,
    objects,
    prelude,
    sequences,
)
from dualcast._lift.arithmetic import all_constant
from dualcast._lift.attributes import Builtin
from dualcast._lift.context import Context, PathEnded
from dualcast._lift.kinds import is_python, kind_of, letter, number, python_flag, value_in
from dualcast._lift.level import literal
from dualcast._lift.models import (
    MISSING,
    Call,
    CannotLift,
    Dict,
    Generator,
    Item,
    Number,
    Once,
    Outside,
    Raisable,
    Range,
    Record,
    Row,
    Super,
    Ticket,
    View,
    Zipped,
    describe,
    is_number,
)
from dualcast._lift.states import State
from dualcast._numpy.dispatch import call_numpy
from dualcast._ops import scalar as s
from dualcast._ops.chain import select
from dualcast._ops.complexes import conj
from dualcast._trace.boundary import lower

if TYPE_CHECKING:
    from dualcast._lift.machine import Machine

#: No loop counts this far in a lifetime.
_ENDLESS = 2**61
_MOST_FACTORS = 10_000


def all_items(machine: Machine, state: State, iterable: Item) -> tuple[Item, ...]:
    """The items of an iterable that Python also runs to its end at once."""
    objects.fail_on_none(machine.cx, "unpacking", iterable)
    source = sequences.iterable(machine.cx, objects.keys_of(machine.cx, iterable))
    if isinstance(source, Generator):
        source = machine.result_of(state, Call(prelude.tuple_, (source,)))
    return sequences.items_of(machine.cx, source)


def as_sequence(machine: Machine, state: State, iterable: Item) -> Item:
    """An iterable as a sequence. A generator is run early, if nothing could tell."""
    source = sequences.iterable(machine.cx, objects.keys_of(machine.cx, iterable))
    if not isinstance(source, Generator):
        return source
    for cell in state.cells_behind([source]):
        cell.frozen = True
    sites = len(machine.cx.sites)
    try:
        items = all_items(machine, state, source)
    except PathEnded:
        items = None
    if items is None or len(machine.cx.sites) > sites:
        raise CannotLift("it loops over a generator that may raise")
    if not all(cell.frozen for cell in state.cells_behind(items)):
        raise CannotLift("it loops over a generator of closures that share its variables")
    return items


def _number(cx: Context, item: Item) -> Item:
    item = sequences.unboxed(cx, item)
    if not is_number(item):
        raise CannotLift(f"it gives {describe(item)} to a function of numbers")
    return item


def _range(cx: Context, first: Item, stop: Item = MISSING, step: Item = 1, /) -> Range:
    bounds = (0, first, step) if stop is MISSING else (first, stop, step)
    start, stop, step = [_index(cx, bound) for bound in bounds]
    if not isinstance(step, Number):
        cx.folded(range, 0, 0, step)
    else:
        cx.fail(s.equal(step.value, 0), ValueError, "range() arg 3 must not be zero")
    return Range(start, stop, step)


def _index(cx: Context, x: Item, /) -> Item:
    x = _number(cx, x)
    if not (is_python(x) and letter(x) == "b"):
        sequences.require_integer(x, "an integer")
    return number(value_in(x, INDEX), python=True) if isinstance(x, Number) else int(x)


def _len(cx: Context, item: Item, /) -> Item:
    item = objects.keys_of(cx, sequences.unboxed(cx, item))
    if isinstance(item, (str, Dict)):
        return len(item if isinstance(item, str) else item.keys)
    if sequences.is_sequence(item):
        return sequences.length(cx, item)
    method = attributes.special_method(cx, item, "__len__")
    if method is None:
        raise CannotLift(f"it takes the length of {describe(item)}")
    return Call(method, ())


def _float(cx: Context, x: Item = 0.0, /) -> Item:
    objects.fail_on_none(cx, "float", x)
    return cx.folded(float, x) if type(x) is str else arithmetic.to_float(cx, _number(cx, x))


def _complex(cx: Context, real: Item = 0, imag: Item = MISSING) -> Item:
    if type(real) is str and imag is MISSING:
        return cx.folded(complex, real)
    return cmathlib.to_complex(
        cx, _number(cx, real), None if imag is MISSING else _number(cx, imag)
    )


def _conjugate(cx: Context, x: Item, /) -> Item:
    if not isinstance(x, Number):
        return x.conjugate()
    return number(conj(x.value), x.python, x.exact, x.mutable)


def _whole(function: Callable[..., int], rounding: Any) -> Callable[..., Item]:
    def handler(cx: Context, x: Item, /) -> Item:
        x = _number(cx, x)
        return (
            arithmetic.to_int(cx, x, rounding) if isinstance(x, Number) else cx.folded(function, x)
        )

    return handler


def _round(cx: Context, x: Item, /, ndigits: Item = None) -> Item:
    x = _number(cx, x)
    if ndigits is None:
        return _whole(round, s.rint)(cx, x)
    if all_constant([x, ndigits]):
        return cx.folded(round, x, ndigits)
    if type(ndigits) is not int or letter(x) != "f" or abs(ndigits) > 22:
        raise CannotLift("it rounds to a number of digits that is not a small constant")
    scale = 10.0 ** abs(ndigits)
    up, down = (s.multiply, s.divide) if ndigits >= 0 else (s.divide, s.multiply)
    scaled = up(x.value, scale)
    whole = s.rint(scaled)
    if python_flag(x) is not np.False_:
        # NumPy rounds the product. Python rounds the exact value, which settles a false tie.
        excess = (
            _excess(x.value, scale, scaled) if ndigits >= 0 else -_excess(scaled, scale, x.value)
        )
        tie = python_flag(x) & s.equal(s.absolute(s.subtract(scaled, whole)), 0.5)
        whole = select(tie, s.rint(scaled + s.sign(excess) * 0.25), whole)
        exact = python_flag(x) & s.less_equal(
            2.0 ** (np.finfo(x.dtype).nmant + 1), s.absolute(scaled)
        )
        return number(
            select(exact, s.stop_gradient(x.value), down(whole, scale)), x.python, x.exact
        )
    return number(down(whole, scale))


def _excess(a: Any, b: float, rounded: Any) -> Any:
    """``a * b - rounded`` without rounding, by Dekker's product."""

    def halves(v: Any) -> tuple[Any, Any]:
        spread = s.multiply(v, 2.0 ** (np.finfo(a.dtype).nmant // 2 + 1) + 1)
        high = spread - (spread - v)
        return high, v - high

    (a1, a2), (b1, b2) = halves(a), halves(a.dtype.type(b))
    return a1 * b1 - rounded + a1 * b2 + a2 * b1 + a2 * b2


def _convert(cx: Context, x: Item, kind: Any, /) -> Item:
    x = _number(cx, x)
    if not isinstance(kind, (type, np.dtype, str)) or np.dtype(kind).kind not in NUMERIC:
        raise CannotLift(f"it converts a number to {describe(kind)}")
    dtype = np.dtype(kind)
    if not isinstance(x, Number):
        return cx.folded(dtype.type, x)
    if dtype.kind in "iu" and python_flag(x) is not np.False_:
        if not is_python(x):
            raise CannotLift("it converts a value that may be Python's number or NumPy's")
        x = arithmetic.to_int(cx, x)
        arithmetic.require_fit(cx, x, dtype)
    return number(value_in(x, dtype))


def _is_integer(cx: Context, x: Item, /) -> Item:
    if not isinstance(x, Number) or letter(x) != "f":
        return letter(x) != "f" or float(x).is_integer()
    return number(s.isfinite(x.value) & s.equal(s.floor(x.value), x.value), python=True)


def _item(cx: Context, x: Item, /) -> Item:
    conversions: dict[str, Any] = {"b": objects.as_bool, "f": _float, "c": _complex}
    return conversions.get(letter(x), _whole(int, s.trunc))(cx, x)


def _getattr(cx: Context, item: Item, name: Item, default: Item = MISSING, /) -> Item:
    if type(name) is not str:
        raise CannotLift("it reads an attribute whose name is not a constant")
    if default is not MISSING and attributes.lacks_attribute(cx, item, name):
        return default
    if default is not MISSING and is_number(item) and not classes.number_has(cx, item, name):
        return default
    return attributes.attribute(cx, item, name)


def _hasattr(cx: Context, item: Item, name: Item, /) -> bool:
    if is_number(item) and type(name) is str:
        return classes.number_has(cx, item, name)
    found = _getattr(cx, item, name, prelude.NOTHING)
    if isinstance(found, Call):
        raise CannotLift(f"it asks whether the computed attribute {name!r} exists")
    return found is not prelude.NOTHING


def _super(cx: Context, after: Item, instance: Item, /) -> Super:
    if not isinstance(after, type) or not isinstance(instance, Outside):
        raise CannotLift("it calls super() for something other than an instance")
    return Super(after, instance)


def _finfo(cx: Context, kind: Item, /) -> Item:
    return cx.reads.pinned(
        np.finfo(
            kind if isinstance(kind, (type, np.dtype)) else kind_of(cx, _number(cx, kind)).dtype
        )
    )


def _shape(cx: Context, item: Item, /) -> Item:
    item = sequences.unboxed(cx, item)
    if not is_number(item) and not isinstance(item, Row):
        raise CannotLift(f"it asks for the shape of {describe(item)}")
    return item.shape if isinstance(item, Row) else ()


def _record(cx: Context, kind: Item, items: Item, /) -> Record:
    if not attributes.is_named_tuple(kind) or type(items) is not tuple:
        raise CannotLift("it makes a tuple of a class that is not a plain named tuple")
    return Record(items, kind)


def _string_method(method: Callable[..., Any]) -> Callable[..., Item]:
    def handler(cx: Context, *args: Item) -> Item:
        if not objects.is_plain_key(args):
            raise CannotLift(f"it gives str.{method.__name__} something that is not constant")
        return method(*args)

    return handler


def _operator(apply: Callable[..., Item], symbol: str) -> Callable[..., Item]:
    return lambda cx, *operands: apply(cx, symbol, *operands)


_HANDLERS: dict[Any, Callable[..., Item]] = {
    bool: lambda cx, x=False, /: objects.as_bool(cx, x),
    complex: _complex,
    float: _float,
    getattr: _getattr,
    hasattr: _hasattr,
    int: _whole(int, s.trunc),
    isinstance: classes.is_instance,
    len: _len,
    range: _range,
    round: _round,
    str: lambda cx, x, /: objects.text(str, [x]),
    repr: lambda cx, x, /: objects.text(repr, [x]),
    super: _super,
    type: classes.python_type,
    tuple.__new__: _record,
    math.floor: _whole(math.floor, s.floor),
    math.ceil: _whole(math.ceil, s.ceil),
    math.trunc: _whole(math.trunc, s.trunc),
    np.finfo: _finfo,
    np.isscalar: classes.is_scalar,
    np.ndim: lambda cx, x, /: len(_shape(cx, x)),
    np.shape: _shape,
    np.size: lambda cx, x, /: math.prod(_shape(cx, x)),
    operator.index: _index,
    operator.getitem: objects.subscript,
    Builtin.ASTYPE: _convert,
    Builtin.CONJUGATE: _conjugate,
    Builtin.FORMAT: lambda cx, *parts: cx.folded(objects.text, str.format, parts),
    Builtin.INDEX: _index,
    Builtin.IS_INTEGER: _is_integer,
    Builtin.ITEM: _item,
    **{f: _string_method(f) for f in attributes.STRING_METHODS.values()},
    **{f: _operator(objects.binary, name) for name, (f, _) in arithmetic.OPERATORS.items()},
    **{f: _operator(objects.compare, name) for name, (f, _) in arithmetic.COMPARISONS.items()},
    **{f: _operator(objects.unary, name) for name, (f, _) in arithmetic.UNARY.items()},
}

INTRINSICS: dict[Any, Callable[..., Item]] = {
    prelude.same_item: objects.same_item,
    prelude.same_key: objects.same_key,
    prelude.view: lambda cx, contents: View(contents),
}

#: The functions that the prelude has in Python.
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


def _enumerate(machine: Machine, state: State, iterable: Item, start: Item = 0) -> Zipped:
    cx, sequence = machine.cx, as_sequence(machine, state, iterable)
    start = _index(cx, start)
    stop = arithmetic.binary(cx, "+", start, sequences.length(cx, sequence))
    return Zipped((Range(start, stop, 1), sequence))


def _zip(machine: Machine, state: State, *iterables: Item, strict: Item = False) -> Zipped:
    parts = tuple([as_sequence(machine, state, iterable) for iterable in iterables])
    if strict is not False and len({sequences.known_length(machine.cx, p) for p in parts}) > 1:
        raise CannotLift("it zips sequences of different lengths strictly")
    return Zipped(parts)


def _reversed(machine: Machine, state: State, sequence: Item, /) -> Item:
    if isinstance(sequence, View):
        sequence = as_sequence(machine, state, sequence)
    sequence = sequences.unboxed(machine.cx, sequence)
    if not sequences.is_sequence(sequence):
        raise CannotLift(f"it reverses {describe(sequence)}")
    return sequences.reversed_view(machine.cx, sequence)


def _count(machine: Machine, state: State, start: Item = 0, step: Item = 1) -> Range:
    if not (type(start) is type(step) is int and 0 < step <= 1024 and abs(start) < 2**32):
        raise CannotLift("it counts by something other than small constant ints, upwards")
    return Range(start, _ENDLESS, step)


_ITERATORS: dict[Any, Callable[..., Item]] = {
    enumerate: _enumerate,
    zip: _zip,
    reversed: _reversed,
    itertools.count: _count,
}


def call_builtin(machine: Machine, state: State, call: Call) -> Item:
    cx, (function, args, kwargs) = machine.cx, call
    if not callable(function) and not isinstance(function, Builtin):
        raise CannotLift(f"it calls {describe(function)}")
    if cmathlib.is_from_math(function) and _are_small_constants(function, args) and not kwargs:
        return cx.folded(function, *args)
    if function in _HANDLERS:
        return _HANDLERS[function](cx, *args, **kwargs)
    if function in REWRITTEN:
        return Call(REWRITTEN[function], args, kwargs)
    if function in _ITERATORS:
        return Once(_ITERATORS[function](machine, state, *args, **kwargs), Ticket())
    if attributes.is_named_tuple(function):
        return Call(attributes.attribute(cx, function, "__new__"), (function, *args), kwargs)
    if function in _ELEMENTWISE:
        return _call_elementwise(cx, call)
    if not kwargs:
        result = _call_positional(cx, function, args)
        if result is not MISSING:
            return result
    raise CannotLift(f"it calls {_name_of(function)}, which has effects or is not modelled")


def _are_small_constants(function: Any, args: tuple[Item, ...]) -> bool:
    if not all(map(is_number, args)) or not all_constant(args):
        return False
    # The last argument counts the factors. No element may get to a product that takes hours.
    counts = function in (math.factorial, math.comb, math.perm)
    return not (counts and args and args[-1] > _MOST_FACTORS)


def _call_positional(cx: Context, function: Any, args: tuple[Item, ...]) -> Item:
    if isinstance(function, type) and issubclass(function, BaseException):
        return Raisable(function, args)
    if isinstance(function, type) and issubclass(function, np.generic) and len(args) == 1:
        return _convert(cx, args[0], function)
    if isinstance(function, np.ufunc):
        if len(args) == 1 and function is not np.logical_not:
            objects.fail_on_none(cx, function.__name__, *args)
        return arithmetic.call_ufunc(cx, function, [_number(cx, arg) for arg in args])
    if function in mathlib.FUNCTIONS:
        objects.fail_on_none(cx, function.__name__, *args)
        return mathlib.call_math(cx, function, [_number(cx, arg) for arg in args])
    if function in cmathlib.FUNCTIONS:
        objects.fail_on_none(cx, function.__name__, *args)
        return cmathlib.call_cmath(cx, function, [_number(cx, arg) for arg in args])
    return MISSING


def _call_elementwise(cx: Context, call: Call) -> Item:
    def operand(item: Item) -> Any:
        return None if item is None else arithmetic.as_operand(_number(cx, item))

    kwargs = {name: operand(item) for name, item in call.kwargs.items()}
    with cx.masking():
        result = call_numpy(call.function, list(map(operand, call.args)), kwargs)
    value = lower(result)
    if value.shape:
        raise CannotLift(f"it calls {_name_of(call.function)} in a way that gives an array")
    return number(literal(value), mutable=call.function is np.where)  # which gives an array


def _name_of(function: Any) -> str:
    module = getattr(function, "__module__", None)
    name = getattr(function, "__qualname__", None) or describe(function)
    owner = getattr(function, "__self__", None)
    named = module and module != "builtins" and isinstance(owner, (types.ModuleType, type(None)))
    return f"{module}.{name}" if named else name
