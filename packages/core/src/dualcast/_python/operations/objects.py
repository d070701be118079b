"""Subscripts, operators, truth and identity, on any kind of item."""

from __future__ import annotations

import functools
import operator
import types
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from dualcast._base.types import Value
from dualcast._checks.strict.operations import watch_truth
from dualcast._engine.ops.scalar import isnan
from dualcast._python.operations import arithmetic
from dualcast._python.values import prelude, sequences
from dualcast._python.values.attributes import DICTS, holds, special_method, type_attribute
from dualcast._python.values.context import LiftContext
from dualcast._python.values.kinds import is_python, letter, number, python_flag, value_of
from dualcast._python.values.models import (
    MISSING,
    CannotLift,
    Closure,
    Compound,
    Dict,
    DictView,
    Generator,
    Item,
    List,
    LoopCursor,
    Marker,
    Method,
    Number,
    OneShotIterator,
    Outside,
    PendingCall,
    Range,
    Row,
    SliceObject,
    Text,
    Union,
    describe,
    is_constant_number,
    is_number,
    not_too_large,
)
from dualcast._python.values.sequences import is_sequence, unboxed

_HASHING = (*DICTS, set, frozenset)
_LONGEST_TEXT = 100_000


def _entry(mapping: Any, key: Any) -> Any:
    return mapping.get(key, MISSING)


def _keys(mapping: Any, _: None) -> tuple[Any, ...]:
    return tuple(mapping)


def keys_of(cx: LiftContext, item: Item) -> Item:
    """The keys of a dict or a set from outside, as a sequence. Anything else as it is."""
    item = item.contents if isinstance(item, DictView) else item
    return cx.reads.read(item, _keys) if holds(item, _HASHING) else item


def iterable(cx: LiftContext, item: Item) -> Item:
    """The sequence or the generator that iterating over an item runs through."""
    item = unboxed(cx, keys_of(cx, item))
    if isinstance(item, OneShotIterator):
        if item.flag.used:
            raise CannotLift("it uses one iterator twice")
        item.flag.used = True
        return item.contents
    if isinstance(item, Dict):
        return item.keys
    if is_sequence(item) or isinstance(item, (Generator, LoopCursor)):
        return item
    raise CannotLift(f"it iterates over {describe(item)}")


def as_dict(cx: LiftContext, item: Item) -> dict[Item, Item]:
    if isinstance(item, Dict):
        return dict(zip(item.keys, item.values))
    if not holds(item, DICTS):
        raise CannotLift(f"it uses {describe(item)} as a dict")
    keys = sequences.items_of(cx, keys_of(cx, item))
    return {key: subscript(cx, item, key) for key in keys}


def is_plain_key(key: Item) -> bool:
    if type(key) is tuple:
        return all(map(is_plain_key, key))
    return key is None or type(key) is str or (is_constant_number(key) and key == key)


def subscript(cx: LiftContext, item: Item, key: Item) -> Item:
    item, key = unboxed(cx, item), unboxed(cx, key)
    if isinstance(item, Dict) or holds(item, DICTS):
        return _dict_item(cx, item, key)
    if isinstance(item, Row) and type(key) is tuple:
        if len(key) > len(item.shape) or not all(map(is_number, key)):
            raise CannotLift("it indexes an array by something other than integers")
        return functools.reduce(lambda row, index: subscript(cx, row, index), key, item)
    if type(key) is tuple and not key and is_number(item) and python_flag(item) is np.False_:
        return number(value_of(cx, item))  # x[()] takes the number from an array without axes
    fail_on_none(cx, "a subscript", item)
    if not is_sequence(item):
        method = special_method(cx, item, "__getitem__")
        if method is None:
            raise CannotLift(f"it indexes {describe(item)}")
        return PendingCall(method, (key,))
    if isinstance(key, SliceObject):
        return sequences.sliced(cx, item, key.bounds)
    position = sequences.checked_position(cx, item, key)
    try:
        return sequences.item_at(cx, item, position)
    except sequences.MixedItems:
        return PendingCall(prelude.pick, (sequences.items_of(cx, item), position))


def _dict_item(cx: LiftContext, mapping: Item, key: Item) -> Item:
    if not is_plain_key(key):
        if not is_number(key):
            raise CannotLift(f"it uses {describe(key)} as the key of a dict")
        return PendingCall(prelude.look_up, (mapping, key))
    if isinstance(mapping, Dict):
        if not all(map(is_plain_key, mapping.keys)):
            raise CannotLift("it uses a dict whose keys depend on the element")
        found = as_dict(cx, mapping).get(key, MISSING)
    else:
        found = cx.reads.read(mapping, _entry, key)
    return cx.throw(KeyError, key) if found is MISSING else found


def contains(cx: LiftContext, container: Item, item: Item, negated: bool) -> Item:
    container = unboxed(cx, container.contents if isinstance(container, DictView) else container)
    if holds(container, _HASHING) and is_plain_key(item):
        return cx.reads.read(container, operator.contains, item) != negated
    if isinstance(container, Dict) and is_plain_key((item, container.keys)):
        return (item in set(container.keys)) != negated
    if type(container) is type(item) is str:
        return (item in container) != negated
    if isinstance(container, Row) and len(container.shape) > 1:
        raise CannotLift("it uses `in` on an array with several axes")
    if isinstance(container, Range) and is_number(item) and letter(item) == "i":
        span = container.start, container.stop, container.step
        return PendingCall(prelude.in_range, (item, *span, negated))
    if isinstance(container, Dict) or holds(container, _HASHING):
        return PendingCall(prelude.contains, (prelude.same_key, item, container, negated))
    same = operator.eq if sequences.is_array(container) else prelude.same_item
    return PendingCall(prelude.contains, (same, item, container, negated))


def same_item(cx: LiftContext, a: Item, b: Item) -> Item:
    """Equality in containers, where even a NaN equals itself. A kernel cannot know identity."""
    if all(is_number(x) and letter(x) in "fc" for x in (a, b)):
        unsure = isnan(value_of(cx, a)) & isnan(value_of(cx, b))
        cx.limit(unsure, "the identity of a NaN, which Python's containers compare by")
    return compare(cx, "==", a, b)


def same_key(cx: LiftContext, a: Item, b: Item) -> Item:
    """``np.float32(0.1) == 0.1``, but their hashes differ, and so they are different keys."""

    def widened(x: Item) -> Item:
        if type(x) is tuple:
            return tuple(map(widened, x))
        return arithmetic.to_float(cx, x) if is_number(x) and letter(x) == "f" else x

    return same_item(cx, widened(a), widened(b))


def truth(cx: LiftContext, item: Item) -> Value:
    item = unboxed(cx, item)
    if is_number(item):
        with cx.masking():
            watch_truth(getattr(item, "value", None))
        return arithmetic.truth_of(item)
    if isinstance(item, (Dict, DictView)) or holds(item, _HASHING):
        item = iterable(cx, item)
    if isinstance(item, (tuple, List, Range)) or sequences.is_outside_sequence(item):
        return arithmetic.truth_of(sequences.length(cx, item))
    if isinstance(item, Outside):
        names = ("__bool__", "__len__")
        if all(cx.reads.read(item, type_attribute, name) is MISSING for name in names):
            return np.True_
    elif isinstance(item, type):
        if not hasattr(type(item), "__bool__") and not hasattr(type(item), "__len__"):
            return np.True_
    elif not isinstance(item, Compound):
        return np.bool_(bool(item))
    elif isinstance(item, (Closure, Method)):
        return np.True_
    raise CannotLift(f"it tests the truth of {describe(item)}")


def _has_identity(item: Item) -> bool:
    singletons = (type(None), Marker, type, types.ModuleType, np.ufunc, types.BuiltinFunctionType)
    return isinstance(item, singletons)


def identical(cx: LiftContext, a: Item, b: Item) -> Item:
    """``a is b``. Numbers, strings and tuples are refused, since CPython may intern them."""
    if _has_identity(a) or _has_identity(b):
        return a is b
    if isinstance(a, Outside) and isinstance(b, Outside):
        return cx.reads.fix(a) is cx.reads.fix(b)
    for flag, other in ((a, b), (b, a)):
        if type(flag) is bool and not isinstance(other, Number):
            return flag is other
        if type(flag) is bool and other.exact:
            is_bool = is_python(other) and letter(other) == "b"
            return is_bool and arithmetic.compare(cx, "==", other, flag)
    raise CannotLift(f"it compares {describe(a)} and {describe(b)} with `is`")


def fail_on_none(cx: LiftContext, use: str, *operands: Item) -> None:
    """Raise for a None operand on this path only. A helper that can return None seldom does."""
    if any(x is None for x in operands) and all(x is None or is_number(x) for x in operands):
        cx.throw(TypeError, f"{use} cannot take None")


def compare(cx: LiftContext, symbol: str, a: Item, b: Item) -> Item:
    a, b = unboxed(cx, a), unboxed(cx, b)
    if is_number(a) and is_number(b):
        return arithmetic.compare(cx, symbol, a, b)
    if symbol not in ("==", "!="):
        fail_on_none(cx, symbol, a, b)
    if _is_plain_operand(a) and _is_plain_operand(b):
        return arithmetic.COMPARISONS[symbol][0](a, b)
    if symbol in ("==", "!="):
        if type(a) is type(b) is tuple:
            return PendingCall(prelude.tuples_equal, (a, b, symbol == "!="))
        if _compares_by_identity(a) and _compares_by_identity(b):
            return identical(cx, a, b) == (symbol == "==")
        if any(x is None and (is_number(y) or type(y) is tuple) for x, y in ((a, b), (b, a))):
            return symbol == "!="
    raise CannotLift(f"it compares {describe(a)} with {describe(b)}")


def _is_plain_operand(item: Item) -> bool:
    if isinstance(item, type):
        return _compares_by_identity(item)
    return isinstance(item, (str, type(None), np.dtype))


def _compares_by_identity(item: Item) -> bool:
    if isinstance(item, (Outside, type)):
        kind: Any = type(item.object if isinstance(item, Outside) else item)
        return kind.__eq__ is object.__eq__ and kind.__ne__ is object.__ne__
    return _has_identity(item)


def binary(cx: LiftContext, symbol: str, a: Item, b: Item) -> Item:
    in_place, symbol = symbol.endswith("="), symbol.removesuffix("=")
    if in_place and (isinstance(a, (Outside, Row, List)) or getattr(a, "mutable", False)):
        raise CannotLift(f"it may change an array, a cell or a list in place, with {symbol}=")
    a, b = unboxed(cx, a), unboxed(cx, b)
    if is_number(a) and is_number(b) and symbol in arithmetic.OPERATORS:
        return arithmetic.binary(cx, symbol, a, b)
    fail_on_none(cx, symbol, a, b)
    if symbol == "%" and type(a) is str:
        return text(operator.mod, (a, b))
    if symbol == "+" and isinstance(a, (str, Text)) and isinstance(b, (str, Text)):
        return text(operator.add, (a, b))
    if symbol == "+" and type(a) is type(b) is tuple:
        return not_too_large(a + b)
    if symbol == "+" and type(a) is type(b) is List:
        return not_too_large(List(a.items + b.items))
    if symbol == "|" and isinstance(a, (type, Union)) and isinstance(b, (type, Union)):
        return Union((a, b))
    raise CannotLift(f"it applies {symbol} to {describe(a)} and {describe(b)}")


def unary(cx: LiftContext, symbol: str, item: Item) -> Item:
    item = unboxed(cx, item)
    fail_on_none(cx, symbol, item)
    if not is_number(item):
        raise CannotLift(f"it applies {symbol} to {describe(item)}")
    return arithmetic.unary(cx, symbol, item)


def _is_printable(item: Item) -> bool:
    if type(item) is tuple:
        return all(map(_is_printable, item))
    return item is None or type(item) is str or is_constant_number(item)


def text(render: Callable[..., str], parts: Sequence[Item]) -> Item:
    if _is_printable(tuple(parts)):
        if len(made := render(*parts)) > _LONGEST_TEXT:
            raise CannotLift(f"it makes a string of more than {_LONGEST_TEXT:,} characters")
        return made
    samples = _sample(not_too_large(tuple(parts)))
    if _is_printable(samples):
        render(*samples)  # Python formats it here, so a bad format must not wait for a raise
    return Text(render, tuple(parts))


def _sample(item: Item) -> Item:
    if isinstance(item, Number):
        return number(item.dtype.type(1), is_python(item))
    if type(item) is tuple:
        return tuple(map(_sample, item))
    return "" if isinstance(item, Text) else item


def as_bool(cx: LiftContext, item: Item) -> Item:
    return number(truth(cx, item), python=True)
