"""Attributes and variables, looked up as Python does it, but without running any user code."""

from __future__ import annotations

import cmath
import collections
import enum
import math
import types
from typing import Any

import numpy as np

from dualcast._base.bytecode.versions import ANY_DICT, global_in
from dualcast._base.libraries import top_package
from dualcast._base.wrapper import Liftable
from dualcast._engine.ops import complexes
from dualcast._engine.state.cells import State
from dualcast._python.values import prelude
from dualcast._python.values.context import LiftContext
from dualcast._python.values.kinds import kind_of, letter, mapped
from dualcast._python.values.models import (
    MISSING,
    UNBOUND,
    CannotLift,
    Dict,
    Item,
    Method,
    Number,
    Outside,
    PendingCall,
    Record,
    Row,
    Super,
    describe,
    is_number,
)
from dualcast._python.values.reads import acting_type, cell_contents
from dualcast._python.values.sequences import SEQUENCE_METHODS

_FIELD_TYPES = (types.MemberDescriptorType, type(collections.namedtuple("Pair", "a").a))  # type: ignore[attr-defined]
DICTS: tuple[type, ...] = (*ANY_DICT, collections.OrderedDict, types.MappingProxyType)
_DICT_METHODS = {
    "get": prelude.dict_get,
    "keys": prelude.dict_keys,
    "values": prelude.dict_values,
    "items": prelude.dict_items,
}
STRING_METHODS = {
    name: getattr(str, name) for name in ("lower", "upper", "strip", "startswith", "endswith")
}
#: A named tuple that has one of these of its own does not act as a tuple.
_TUPLE_BEHAVIOUR = {*SEQUENCE_METHODS, "__init__"}
_CONSTANT_MODULES = (math, cmath, np)
_LAZY_PACKAGES = ("numpy", "scipy", "dualcast")


class Builtin(enum.Enum):
    """The methods of numbers and strings that are modelled."""

    ASTYPE = "astype"
    CONJUGATE = "conjugate"
    FORMAT = "format"
    INDEX = "__index__"
    IS_INTEGER = "is_integer"
    ITEM = "item"


def global_variable(function: Any, name: str) -> Any:
    value = global_in(function.__globals__, name, MISSING)
    if value is not MISSING:
        return value
    return function.__builtins__.get(name, MISSING)


def free_variable(function: types.FunctionType, name: str) -> Any:
    try:
        return function.__closure__[function.__code__.co_freevars.index(name)].cell_contents  # type: ignore[index]
    except ValueError:
        return UNBOUND


def _module_attribute(module: types.ModuleType, name: str) -> Any:
    if top_package(module.__name__) in _LAZY_PACKAGES:
        return getattr(module, name, MISSING)
    return global_in(vars(module), name, MISSING)


def class_attribute(kind: type, name: str) -> Any:
    for base in kind.__mro__:
        if name in base.__dict__:
            return base.__dict__[name]
    return MISSING


def _inherited(instance: Any, key: tuple[type, str]) -> Any:
    bases = type(instance).__mro__
    later = bases[bases.index(key[0]) + 1 :] if key[0] in bases else ()
    return next((vars(base)[key[1]] for base in later if key[1] in vars(base)), MISSING)


def type_attribute(instance: Any, name: str) -> Any:
    return class_attribute(type(instance), name)


def own_attribute(instance: Any, name: str) -> Any:
    if not type(instance).__dictoffset__:
        return MISSING
    return object.__getattribute__(instance, "__dict__").get(name, MISSING)


def _field(instance: Any, name: str) -> Any:
    try:
        return object.__getattribute__(instance, name)
    except AttributeError:
        return MISSING


def holds(item: Item, kinds: type | tuple[type, ...]) -> bool:
    """Whether an item is an outside object of exactly one of these types."""
    kinds = kinds if isinstance(kinds, tuple) else (kinds,)
    return isinstance(item, Outside) and acting_type(item.object) in kinds


def attribute(cx: LiftContext, item: Item, name: str) -> Item:
    result = find_attribute(cx, item, name)
    if result is MISSING:
        raise CannotLift(f"it uses the attribute {name!r} of {describe(item)}")
    return result


def find_attribute(cx: LiftContext, item: Item, name: str) -> Item:
    if isinstance(item, types.ModuleType):
        if item in _CONSTANT_MODULES and name in ("pi", "e", "tau", "inf", "nan", "euler_gamma"):
            return getattr(item, name, MISSING)
        return cx.reads.read(cx.reads.opened(item), _module_attribute, name)
    if isinstance(item, type):
        if _is_intercepted(type(item), name):
            return MISSING
        found = cx.reads.read(cx.reads.opened(item), class_attribute, name)
        return _bound(cx, found, None, item)
    if isinstance(item, Dict) or holds(item, DICTS):
        return Method(_DICT_METHODS[name], item) if name in _DICT_METHODS else MISSING
    if isinstance(item, Outside):
        return _instance_attribute(cx, item, name)
    if isinstance(item, Super):
        found = cx.reads.read(item.instance, _inherited, (item.after, name))
        return _bound(cx, found, item.instance, type(item.instance.object))
    if isinstance(item, Row):
        sizes = {"shape": item.shape, "ndim": len(item.shape), "size": math.prod(item.shape)}
        return item.table.value.dtype if name == "dtype" else sizes.get(name, MISSING)
    if isinstance(item, np.dtype):
        return getattr(item, name) if name in ("type", "kind", "itemsize") else MISSING
    if isinstance(item, Record):
        return _record_attribute(cx, item, name)
    if isinstance(item, str):
        if name in STRING_METHODS:
            return Method(STRING_METHODS[name], item)
        return Method(Builtin.FORMAT, item) if name == "format" else MISSING
    return _number_attribute(cx, item, name) if is_number(item) else MISSING


def _is_intercepted(metaclass: type, name: str) -> bool:
    """Whether a metaclass takes precedence over the class in the lookup of an attribute."""
    plain = metaclass.__getattribute__ is type.__getattribute__  # type: ignore[comparison-overlap]
    return not plain or _takes_precedence(class_attribute(metaclass, name))


def _takes_precedence(descriptor: Any) -> bool:
    return hasattr(type(descriptor), "__set__") or hasattr(type(descriptor), "__delete__")


def is_named_tuple(kind: Item) -> bool:
    if type(kind) is not type or kind.__bases__ != (tuple,) or not _has_plain_lookup(kind):
        return False
    return "_fields" in vars(kind) and not _TUPLE_BEHAVIOUR & vars(kind).keys()


def _record_attribute(cx: LiftContext, record: Record, name: str) -> Item:
    found = cx.reads.read(cx.reads.opened(record.kind), class_attribute, name)
    if holds(found, _FIELD_TYPES) and name in record.kind._fields:
        return record.items[record.kind._fields.index(name)]
    if holds(found, property):
        return PendingCall(cx.reads.read(found, getattr, "fget"), (record,))
    return _bound(cx, found, record, record.kind)


def lacks_attribute(cx: LiftContext, item: Item, name: str) -> bool:
    """Whether it is certain that an instance has no such attribute."""
    if not isinstance(item, Outside) or not _has_plain_lookup(type(item.object)):
        return False
    places = (type_attribute, name), (own_attribute, name), (type_attribute, "__getattr__")
    return all(cx.reads.read(item, *place) is MISSING for place in places)


def _has_plain_lookup(kind: type) -> bool:
    owner = getattr(kind.__getattribute__, "__objclass__", None)
    return owner in (object, tuple, list, types.SimpleNamespace, types.FunctionType)


def _number_attribute(cx: LiftContext, x: Item, name: str) -> Item:
    kind = kind_of(cx, x)
    if name in ("real", "imag") and letter(x) != "b":
        if not isinstance(x, Number):
            return getattr(x, name)
        return mapped(x, getattr(complexes, name))
    if (name == "conjugate" or (name == "conj" and kind.python is False)) and letter(x) != "b":
        return Method(Builtin.CONJUGATE, x)
    if name in ("is_integer", "__index__") and letter(x) != "c":
        return Method(Builtin(name), x)
    if kind.python is False and kind.exact:
        known = {"dtype": kind.dtype, "shape": (), "ndim": 0, "size": 1}
        return Method(Builtin(name), x) if name in ("item", "astype") else known.get(name, MISSING)
    return MISSING


def _instance_attribute(cx: LiftContext, item: Outside, name: str) -> Item:
    kind, read = type(item.object), cx.reads.read
    if not _has_plain_lookup(kind):
        return MISSING
    if issubclass(kind, State) and name in ("value", "shape", "dtype", "ndim", "size"):
        if class_attribute(kind, name) is not class_attribute(State, name):
            return MISSING
        contents = read(item, cell_contents)
        return contents if name == "value" else find_attribute(cx, contents, name)
    if kind is np.finfo and name in ("eps", "tiny", "smallest_normal", "max", "min", "resolution"):
        return getattr(cx.reads.fix(item), name)
    inherited = read(item, type_attribute, name)
    if name in ("name", "value") and getattr(inherited, "object", None) is vars(enum.Enum)[name]:
        return read(item, own_attribute, f"_{name}_")
    if holds(inherited, property):
        return PendingCall(read(inherited, getattr, "fget"), (item,))
    if holds(inherited, _FIELD_TYPES):
        return read(item, _field, name)
    if isinstance(inherited, Outside) and _takes_precedence(inherited.object):
        return MISSING
    own = read(item, own_attribute, name)
    if own is not MISSING:
        return own
    if inherited is not MISSING:
        return _bound(cx, inherited, item, kind)
    fallback = read(item, type_attribute, "__getattr__")
    return PendingCall(fallback, (item, name)) if holds(fallback, types.FunctionType) else MISSING


def _bound(cx: LiftContext, found: Item, instance: Item, kind: type) -> Item:
    """A class's attribute, as it is seen through the class or through an instance."""
    if holds(found, staticmethod):
        return cx.reads.read(found, getattr, "__func__")
    if holds(found, classmethod):
        return Method(cx.reads.read(found, getattr, "__func__"), kind)
    if not isinstance(found, Outside) or not hasattr(type(found.object), "__get__"):
        return found
    if holds(found, types.FunctionType) or issubclass(type(found.object), Liftable):
        return found if instance is None else Method(found, instance)
    return MISSING


def special_method(cx: LiftContext, item: Item, name: str) -> Item | None:
    """An instance's ``__call__``, ``__getitem__`` and so on, if it is written in Python."""
    found = cx.reads.read(item, type_attribute, name) if isinstance(item, Outside) else MISSING
    bound = _bound(cx, found, item, type(item.object)) if isinstance(found, Outside) else MISSING
    return None if bound is MISSING else bound
