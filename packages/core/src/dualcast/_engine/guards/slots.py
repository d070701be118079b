"""The places that a function can read a value from, and a quick test of many of them."""

from __future__ import annotations

import itertools
import operator
import types
from collections.abc import Callable, Iterable, Sequence
from typing import Any

MISSING: Any = object()
#: Gives the variable that stands for an object in generated code.
Namer = Callable[[Any], str]
#: The only attributes that generated code spells out. No string of the user's becomes code.
_SPELT = {name: f".{name}" for name in ("__class__", "__code__", "__defaults__", "__kwdefaults__")}
_TEST = """
def test():
    try:
        return {}
    except (KeyError, AttributeError, ValueError):  # a place has been emptied
        return False
"""


class Slot:
    """A place that holds one value: an entry of a namespace."""

    __slots__ = ("holder", "key", "value")
    #: Code refers to it by name, and not by a subscript.
    is_named = True

    def __init__(self, holder: Any, key: Any) -> None:
        self.holder, self.key = holder, key
        self.value = self.get()

    def get(self) -> Any:
        return self.holder.get(self.key, MISSING)

    def test(self, name: Namer) -> str:
        """An expression that is true only if ``get`` would give the very same value."""
        if type(self).get is Slot.get and type(self.holder) is dict:
            return self._entry_test(name(self.holder), name)
        return f"{name(self)}.get() is {name(self.value)}"

    def _entry_test(self, namespace: str, name: Namer) -> str:
        if self.value is MISSING:
            return f"{name(self.key)} not in {namespace}"
        return f"{namespace}[{name(self.key)}] is {name(self.value)}"

    def put(self, value: Any) -> None:
        """Rebind the place, if it can be rebound.

        A context variable or a traced array is left alone: only the code that owns it may set it.
        """
        if isinstance(self.holder, dict):
            self.holder[self.key] = value

    @property
    def name(self) -> str:
        return str(self.key)

    @property
    def place(self) -> tuple[int, Any]:
        return id(self.holder), self.key


class MappingItem(Slot):
    __slots__ = ()
    is_named = False


class Attribute(Slot):
    __slots__ = ()

    def get(self) -> Any:
        return getattr(self.holder, self.key, MISSING)

    def test(self, name: Namer) -> str:
        if self.key not in _SPELT:
            return super().test(name)
        return f"{name(self.holder)}{_SPELT[self.key]} is {name(self.value)}"

    def put(self, value: Any) -> None:
        object.__setattr__(self.holder, self.key, value)


class ClassEntry(Slot):
    __slots__ = ()

    def get(self) -> Any:
        return vars(self.holder).get(self.key, MISSING)

    def test(self, name: Namer) -> str:
        return self._entry_test(name(vars(self.holder)), name)  # which is a live view


class ClosureCell(Slot):
    __slots__ = ()

    def get(self) -> Any:
        try:
            return self.holder.cell_contents
        except ValueError:
            return MISSING

    def test(self, name: Namer) -> str:
        return f"{name(self.holder)}.cell_contents is {name(self.value)}"

    def put(self, value: Any) -> None:
        self.holder.cell_contents = value


class ContextVariable(Slot):
    __slots__ = ()

    def get(self) -> Any:
        try:
            return self.holder.get()
        except LookupError:
            return MISSING


class TracedContents(Slot):
    __slots__ = ()

    def get(self) -> Any:
        return self.holder._root()._now


def identity_test(
    slots: Iterable[Slot], containers: Sequence[tuple[Any, tuple[Any, ...]]]
) -> Callable[[], bool]:
    """A test that the slots, and the containers given with their items, hold the very same objects.

    It is one generated expression, which takes a quarter of the time of a loop over them.
    """
    variables: dict[str, Any] = {"is_": operator.is_, "chain": itertools.chain.from_iterable}

    def name(thing: Any) -> str:
        variables[variable := f"_{id(thing)}"] = thing
        return variable

    terms = [f"len({name(container)}) == {len(items)}" for container, items in containers]
    if all_items := [item for _, items in containers for item in items]:
        filled = [container for container, items in containers if items]
        terms.append(f"all(map(is_, chain({name(filled)}), {name(all_items)}))")
    # While a dict has the same keys, it lacks the same ones.
    closed = {id(container) for container, _ in containers if type(container) is dict}
    terms += [s.test(name) for s in slots if s.value is not MISSING or id(s.holder) not in closed]
    exec(_TEST.format(" and ".join(terms) or "True"), variables)
    return variables.pop("test")


def attribute_values(x: Any) -> list[Any]:
    """What an object holds in its ``__slots__`` and its ``__dict__``."""
    in_slots = [getattr(x, name, None) for name in slot_names(type(x))]
    return [*in_slots, *getattr(x, "__dict__", {}).values()]


def slot_names(kind: type) -> list[str]:
    """The attributes that a class and its bases declare in ``__slots__``."""
    bases = [vars(base) for base in kind.__mro__ if vars(base).get("__slots__")]
    return [k for base in bases for k in base if isinstance(base[k], types.MemberDescriptorType)]
