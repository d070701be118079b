"""The lifter's abstract values, or *models*: what it holds in place of Python's values.

Constants (numbers, strings, None, modules, classes, built-in functions) stand for themselves, and
a tuple is a tuple of models. No model can be changed in place, so states share them freely.
"""

from __future__ import annotations

import itertools
import re
from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import dataclass
from types import CodeType, MappingProxyType
from typing import Any, NamedTuple, TypeAlias, TypeVar, dataclass_transform

import numpy as np

from dualcast._base.trees import Opaque
from dualcast._base.types import NUMERIC, PYTHON_NUMBERS, DType, Value

T = TypeVar("T")

#: A constant or a model.
Item: TypeAlias = Any
#: Limits a model's size. ``t = t, t`` is cheap in Python, but doubles the lifter's work on ``t``.
_MOST_PARTS = 20_000


@dataclass_transform(eq_default=False, frozen_default=True)
def _model(kind: type[T]) -> type[T]:
    """A dataclass that is frozen only for mypy: each generated method slows every import."""
    return dataclass(eq=False, repr=False)(kind)


class CannotLift(Exception):
    """The function does something that a kernel cannot, or that the lifter does not model."""

    def __init__(self, reason: str, where: str | None = None) -> None:
        super().__init__(reason)
        self.reason, self.where = reason, where

    def __str__(self) -> str:
        return f"{self.reason}, at {self.where}" if self.where else self.reason


class Marker:
    """A named sentinel."""

    def __init__(self, name: str) -> None:
        self.name = name

    def __repr__(self) -> str:
        return self.name


NULL, UNBOUND, MISSING = Marker("NULL"), Marker("UNBOUND"), Marker("MISSING")


@_model
class Number(Opaque):
    """A number that is known only when the kernel runs."""

    value: Value
    #: Whether it is a Python number, not a NumPy scalar. After ``x if c else 0`` that depends on
    #: the element, and this is a boolean value: it decides whether ``1 / y`` raises.
    python: Value = False
    #: Whether its Python type is the same for all elements.
    exact: bool = True
    #: Whether it may be an array without axes, which ``+=`` would change for all its aliases.
    mutable: bool = False
    #: Whether it is a float64 only because ``math`` made one of a narrower element. In the dtype
    #: of the result it then counts as that element's.
    widened: bool = False
    #: If it is a Python number for some elements and a narrower float for the others: the Python
    #: number in float64. There ``value`` is only its rounding, as NumPy would take it.
    double: Value | None = None

    @property
    def dtype(self) -> DType:
        return self.value.dtype


def is_constant_number(item: Item) -> bool:
    return type(item) in PYTHON_NUMBERS or (
        isinstance(item, np.generic) and item.dtype.kind in NUMERIC
    )


def is_number(item: Item) -> bool:
    return type(item) is Number or is_constant_number(item)


@_model
class Outside:
    """An object that existed before the lift. It is looked into only through ``Reads``."""

    object: Any
    #: The number of the logged read that gave it, or None if nothing about it can change.
    register: int | None


@_model
class LookupTable:
    """An array that existed before the lift, whose elements the kernel may read."""

    source: Outside
    value: Value


class LocalClosureCell:
    """A closure cell made during the lift. Its contents are kept in the state."""

    _serials = itertools.count()

    def __init__(self) -> None:
        self.serial = next(self._serials)
        #: Set once a generator that reads it has been run to its end early.
        self.frozen = False


class UsedFlag:
    """Whether an iterator has been consumed. The copies of its model share one flag."""

    used = False


class Compound:
    """A model made of other models, which merges field by field."""


@_model
class OuterClosureCell(Compound):
    """A free variable of a function from outside."""

    function: Outside
    name: str


@_model
class List(Compound):
    items: tuple[Item, ...]


@_model
class Record(List):
    """A named tuple that was made during the lift."""

    kind: Any


@_model
class Dict(Compound):
    keys: tuple[Item, ...]
    values: tuple[Item, ...]


@_model
class DictView(Compound):
    """A dict's keys, as the dict itself, or its values or items, as a tuple."""

    contents: Item


@_model
class Union(Compound):
    """``int | float``, which only ``isinstance`` takes."""

    options: tuple[Item, ...]


@_model
class Row(Compound):
    """A table with its first axes indexed, by int64 numbers that are in range."""

    table: LookupTable
    indices: tuple[Item, ...] = ()

    @property
    def shape(self) -> tuple[int, ...]:
        return self.table.value.shape[len(self.indices) :]


@_model
class Range(Compound):
    start: Item
    stop: Item
    step: Item


@_model
class SliceObject(Compound):
    bounds: tuple[Item, ...]


@_model
class Sliced(Compound):
    """The items of a sequence at the positions in a range."""

    sequence: Item
    positions: Range


@_model
class Zipped(Compound):
    parts: tuple[Item, ...]


@_model
class LoopCursor(Compound):
    """The iterator of a ``for`` loop. Nothing else refers to it, so it is replaced, not changed."""

    sequence: Item
    position: Item = 0


@_model
class OneShotIterator(Compound):
    """An iterator that the function can name: a sequence or a generator, for one use."""

    contents: Item
    flag: UsedFlag


@_model
class Closure(Compound):
    """A function made during the lift. It has the globals of ``owner``."""

    code: CodeType
    owner: Outside
    closure: tuple[Item, ...] = ()
    defaults: Item = None
    keyword_defaults: Item = None


@_model
class Generator(Compound):
    """A generator that has not started."""

    code: CodeType
    owner: Outside
    variables: tuple[Item, ...]


@_model
class Method(Compound):
    function: Item
    receiver: Item


@_model
class Super(Compound):
    after: type
    instance: Outside


@_model
class Text(Compound):
    """A string that depends on numbers: ``render(*parts)``. It can only be an error's message."""

    render: Callable[..., Any]
    parts: tuple[Item, ...]


@_model
class Raisable(Compound):
    """An exception that has been made but not yet raised."""

    kind: type[BaseException]
    args: tuple[Item, ...]


class PendingCall(NamedTuple):
    """A call that is still to be lifted. An operation returns one to delegate to a function."""

    function: Item
    args: tuple[Item, ...]
    kwargs: Mapping[str, Item] = MappingProxyType({})


def _children(item: Item) -> tuple[Item, ...] | None:
    if type(item) is tuple:
        return item
    if isinstance(item, Compound):
        return tuple(vars(item).values())  # its fields, in order
    return None


def _parts(item: Item) -> Iterator[tuple[Item, tuple[Item, ...] | None]]:
    """An item and all that is in it, depth first, each with its children."""
    pending = [item]
    for _ in range(_MOST_PARTS):
        children = _children(item := pending.pop())
        yield item, children
        pending += reversed(children or ())
        if not pending:
            return
    raise CannotLift(f"it makes a value of more than {_MOST_PARTS:,} parts")


def not_too_large(item: Item) -> Item:
    for _ in _parts(item):
        pass
    return item


def leaves(item: Item) -> Iterator[Item]:
    return (part for part, children in _parts(item) if children is None)


def numbers_in(item: Item) -> list[Item]:
    return [leaf for leaf in leaves(item) if is_number(leaf)]


def skeleton(item: Item) -> Hashable:
    """The structure of an item: a key that is equal for items that differ only in numbers."""
    return tuple([_skeleton_key(*part) for part in _parts(item)])


def _skeleton_key(item: Item, children: tuple[Item, ...] | None) -> object:
    if children is not None:
        return id(type(item)), len(children)
    if is_number(item):
        return None
    return (item,) if type(item) is str else id(item)


def with_numbers(item: Item, numbers: Iterator[Item]) -> Item:
    """The same skeleton around other numbers."""
    children = _children(item)
    if children is None:
        return next(numbers) if is_number(item) else item
    rebuilt = [with_numbers(child, numbers) for child in children]
    return tuple(rebuilt) if type(item) is tuple else type(item)(*rebuilt)


_NOUNS: dict[type, str] = {
    Number: "a number",
    Row: "an array",
    Record: "a named tuple",
    OneShotIterator: "an iterator",
    Closure: "a function",
    Text: "a string",
    DictView: "a view of a dict",
    Raisable: "an exception",
    SliceObject: "a slice",
}


def describe(item: Item) -> str:
    """What to call an item in the reason for a refusal."""
    if is_number(item) or type(item) in _NOUNS:
        return _NOUNS.get(type(item), "a number")
    if isinstance(item, Method):
        return describe(item.function)
    if isinstance(item, Compound):
        return "a" + re.sub("(?=[A-Z])", " ", type(item).__name__).lower()
    thing = item.object if isinstance(item, Outside) else item
    name = getattr(thing, "__name__", None) if type(thing).__module__ == "builtins" else None
    return name or ("None" if thing is None else f"a {type(thing).__name__}")
