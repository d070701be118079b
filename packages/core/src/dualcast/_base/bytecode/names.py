"""The names that a piece of code uses, and how it uses them."""

from __future__ import annotations

import collections
import dis
import functools
import types
from typing import NamedTuple

from dualcast._base.trees import flatten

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


def _loads_method(instruction: dis.Instruction) -> bool:
    # From Python 3.12 it is a form of LOAD_ATTR, which dis marks in its text.
    return instruction.opname == "LOAD_METHOD" or (
        instruction.opname == "LOAD_ATTR" and "NULL|self" in instruction.argrepr
    )


@functools.lru_cache(maxsize=4096)
def mentions(code: types.CodeType) -> Mentions:
    loaded, imports, names = set(), set(), set()
    surplus: collections.Counter[str] = collections.Counter()
    previous = None
    for instruction in dis.get_instructions(code):
        opname, name = instruction.opname, instruction.argval
        if opname in _GLOBAL_LOADS:
            loaded.add(name)
        elif opname == "MATCH_CLASS":  # which asks the same question
            loaded.add("type")
        elif opname == "IMPORT_NAME":
            imports.add(name)
            names.update(name.split("."))
        elif _loads_method(instruction):
            names.add(f"{name}()")
            if name in _APPENDERS and previous:
                surplus[previous] -= 1
        elif instruction.opcode in dis.hasname:
            names.add(name)
        previous = None
        if isinstance(name, str) and opname.endswith(("_GLOBAL", "_ATTR", "_DEREF", "_CONST")):
            surplus[name] += -1 if opname.startswith("STORE") else 1
            previous = name
    for constant in flatten(code.co_consts)[0]:
        if isinstance(constant, types.CodeType):
            inner = mentions(constant)
            loaded, imports = loaded | inner.globals, imports | inner.imports
            names |= inner.names
            surplus.update(inner.surplus)
        elif isinstance(constant, str) and constant.isidentifier():
            names.add(constant)
    return Mentions(frozenset(loaded), frozenset(imports), frozenset(names), surplus)
