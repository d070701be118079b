"""``type`` and ``isinstance`` on models."""

from __future__ import annotations

import numbers
from collections.abc import Callable
from typing import TypeVar

import numpy as np

from dualcast._python.values import sequences
from dualcast._python.values.attributes import class_attribute, type_attribute
from dualcast._python.values.context import LiftContext
from dualcast._python.values.kinds import kind_of, letter
from dualcast._python.values.models import (
    MISSING,
    CannotLift,
    Compound,
    Dict,
    Item,
    List,
    Number,
    Outside,
    Range,
    Record,
    Text,
    Union,
    describe,
)

T = TypeVar("T")

_MODELLED: dict[type, type] = {List: list, Dict: dict, Range: range, Text: str}
_PYTHON: dict[str, type] = {"b": bool, "i": int, "u": int, "f": float, "c": complex}


def _number_types(cx: LiftContext, x: Number) -> set[type]:
    dtype, python, exact, mutable, _ = kind_of(cx, x)
    pythons, numpys = {_PYTHON[letter(x)]}, {dtype.type}
    if not exact and letter(x) != "b":  # it may have come from anything that promotes to it
        numpys |= {np.dtype(code).type for code in "bBhHiIlLefdFD" if np.can_cast(code, dtype)}
        numpys.add(np.int64)
        pythons |= {_PYTHON[np.dtype(kind).kind] for kind in numpys}
    found = pythons if python else numpys if python is False else pythons | numpys
    return found | {np.ndarray} if mutable else found


def _types(cx: LiftContext, item: Item) -> set[type]:
    """Every type that an item may have, for one element or another."""
    if isinstance(item, Number):
        return _number_types(cx, item)
    if isinstance(item, Record):
        return {item.kind}
    if isinstance(item, Outside):
        return {type(item.object)}
    if isinstance(item, Compound) and type(item) not in _MODELLED:
        raise CannotLift(f"it asks for the type of {describe(item)}")
    return {_MODELLED.get(type(item), type(item))}


def _answer(cx: LiftContext, item: Item, question: Callable[[type], T]) -> T:
    answer, *others = set(map(question, _types(cx, item)))
    if others:
        raise CannotLift("it asks for the type of a value whose type depends on the element")
    return answer


def number_has(cx: LiftContext, x: Item, name: str) -> bool:
    return _answer(cx, x, lambda kind: class_attribute(kind, name) is not MISSING)


def is_scalar(cx: LiftContext, item: Item, /) -> bool:
    return is_instance(cx, item, (np.generic, numbers.Number, str, bytes, memoryview))


def python_type(cx: LiftContext, item: Item, /) -> type:
    return _answer(cx, item, lambda kind: kind)


def _options(cx: LiftContext, classes: Item) -> list[type]:
    if not isinstance(classes, type):
        parts = classes.options if isinstance(classes, Union) else sequences.items_of(cx, classes)
        return [kind for part in parts for kind in _options(cx, part)]
    if type(classes).__module__ not in ("builtins", "abc", "enum"):
        raise CannotLift(f"it tests for {classes.__name__}, which has a metaclass of its own")
    return [classes]


def is_instance(cx: LiftContext, item: Item, classes: Item, /) -> bool:
    if isinstance(item, Outside):
        claimed = cx.reads.read(item, type_attribute, "__class__")
        if getattr(claimed, "object", None) is not vars(object)["__class__"]:
            raise CannotLift(f"it tests the type of {describe(item)}, which has its own __class__")
    options = tuple(_options(cx, classes))
    return _answer(cx, item, lambda kind: issubclass(kind, options))
