"""The names that a piece of code uses, and how it uses them."""

from __future__ import annotations

import collections
import functools
import types
from collections.abc import Iterator
from typing import Any, NamedTuple

from dualcast._base.bytecode.instructions import TAKE_NAMES, read_instructions

_GLOBAL_LOADS = ("LOAD_GLOBAL", "LOAD_NAME")
_APPENDERS = {"append", "add", "extend"}


class Mentions(NamedTuple):
    """The names in some code, and in the functions that it defines."""

    globals: frozenset[str]
    imports: frozenset[str]
    #: Every attribute, and every string that could be one. A method that is called is ``name()``.
    names: frozenset[str]
    #: How many more times each name is loaded than stored. A string counts as a load, and
    #: ``name.append`` as a store.
    surplus: collections.Counter[str]


def _leaves(constants: tuple[Any, ...]) -> Iterator[Any]:
    for constant in constants:
        yield from _leaves(constant) if type(constant) is tuple else (constant,)


@functools.lru_cache(maxsize=4096)
def mentions(code: types.CodeType) -> Mentions:
    loaded, imports, names = set(), set(), set()
    surplus: collections.Counter[str] = collections.Counter()
    previous = None
    for instruction in read_instructions(code):
        opname, name = instruction.name, instruction.value
        if opname in _GLOBAL_LOADS:
            loaded.add(name)
        elif opname == "MATCH_CLASS":  # a class pattern asks for a type, as the built-in does
            loaded.add("type")
        elif opname == "IMPORT_NAME":
            imports.add(name)
            names.update(name.split("."))
        elif instruction.loads_method:
            names.add(f"{name}()")
            if name in _APPENDERS and previous:
                surplus[previous] -= 1
        elif opname in TAKE_NAMES:
            names.add(name)
        previous = None
        if isinstance(name, str) and opname.endswith(("_GLOBAL", "_ATTR", "_DEREF", "_CONST")):
            surplus[name] += -1 if opname.startswith("STORE") else 1
            previous = name
    for constant in _leaves(code.co_consts):
        if isinstance(constant, types.CodeType):
            inner = mentions(constant)
            loaded, imports = loaded | inner.globals, imports | inner.imports
            names |= inner.names
            surplus.update(inner.surplus)
        elif isinstance(constant, str) and constant.isidentifier():
            names.add(constant)
    return Mentions(frozenset(loaded), frozenset(imports), frozenset(names), surplus)
