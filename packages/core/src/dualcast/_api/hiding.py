"""Finds cells and traced values inside objects that neither trees nor modules look into."""

from __future__ import annotations

import collections
import functools
import types
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from dualcast._api.wrapper import Wrapper
from dualcast._base.errors import OWN_PACKAGES, warn
from dualcast._base.newer_python import ANY_DICT
from dualcast._base.trees import Opaque
from dualcast._trace.cells import Parameter, State
from dualcast._trace.handles import Traced
from dualcast._trace.reach import in_library
from dualcast._trace.slots import ClosureCell, slot_names

#: Longer containers are data, which a gradient cannot afford to go through on every call.
_LONGEST = 256
#: The types that hold nothing else.
PLAIN = frozenset({bool, int, float, complex, str, bytes, type(None)})
_CONTAINERS = (list, tuple, set, frozenset, collections.deque)


def warn_of_hidden(members: Iterable[tuple[str, Any]], *, saving: bool) -> None:
    """Warn if the modules among ``members`` hold a cell that is not among them, and matters."""
    members = list(members)
    seen = {id(member) for _, member in members}
    modules = {id(x): (name, x) for name, x in reversed(members) if not isinstance(x, State)}
    for name, module in modules.values():
        for key, held in _attributes(module):
            if type(held) in PLAIN or id(held) in seen:
                continue
            if any(_matters(x, saving) for x in _hidden(held, seen, modules)):
                path = f"{name}.{key}" if name else key
                lost = "are not saved or loaded" if saving else "get no gradient"
                warn(
                    f"the attribute {path!r} (a {type(held).__name__}) hides cells from its "
                    f"{type(module).__name__}, so they {lost}; also assign the layer or cell to an "
                    "attribute in __init__, or leave it out on purpose with weakref.ref"
                )


def hides_derivatives(leaf: Any) -> bool:
    """Whether an object that is not a tree holds traced floats or trainable parameters."""
    return any(
        x.dtype.kind in "fc" if isinstance(x, Traced) else _matters(x, saving=False)
        for x in _hidden(leaf, set(), {})
    )


def _matters(found: State | Traced, saving: bool) -> bool:
    if saving:
        return isinstance(found, State) and found.persistent
    return isinstance(found, Parameter) and found.requires_grad


def _hidden(start: Any, seen: set[int], modules: Mapping[int, Any]) -> Iterator[State | Traced]:
    pending = [start]
    while pending:
        node = pending.pop()
        if type(node) in PLAIN or id(node) in seen:
            continue
        seen.add(id(node))
        if issubclass(type(node), (State, Traced)):
            yield node
        elif (contents := _contents(node)) is not None:
            pending += contents
        else:
            values = [value for _, value in _attributes(node)]
            # One that holds the module, as its parent or its trainer does, is not a part of it.
            if not _is_owner(node, values, modules):
                pending += values


def _is_owner(node: Any, values: list[Any], modules: Mapping[int, Any]) -> bool:
    """Whether an object holds the outermost module, directly or among its own modules."""
    inner = node.modules() if modules and issubclass(type(node), Opaque) else values
    return any(id(x) in modules and not modules[id(x)][0] for x in inner)


def _contents(node: Any) -> list[Any] | None:
    """What a container or a callable holds. None for any other object."""
    kind = type(node)
    if issubclass(kind, (*ANY_DICT, collections.UserDict, types.MappingProxyType)):
        return [*node.values()] if len(node) <= _LONGEST else []
    if issubclass(kind, (*_CONTAINERS, collections.UserList)):
        return [*node] if len(node) <= _LONGEST else []
    if kind is np.ndarray:
        return [*node.flat] if node.dtype == object and node.size <= _LONGEST else []
    if issubclass(kind, functools.partial):
        return [node.func, *node.args, *node.keywords.values()]
    if kind is types.MethodType:
        return [node.__self__, node.__func__]
    if kind is types.FunctionType:
        closure = [ClosureCell(cell, "").value for cell in node.__closure__ or ()]
        return [*closure, *(node.__defaults__ or ()), *(node.__kwdefaults__ or {}).values()]
    return [node._function] if issubclass(kind, Wrapper) else None


def _attributes(node: Any) -> list[tuple[str, Any]]:
    """Those of a module, a namespace or an object of the user's, with the cells of its class."""
    kind = type(node)
    is_module = issubclass(kind, Opaque)
    own = [base for base in kind.__mro__ if _is_users(base.__module__)]
    if not (own or is_module or kind is types.SimpleNamespace):
        return []
    found = [*vars(node).items()] if kind.__dictoffset__ else []
    if own:
        found += [(key, getattr(node, key, None)) for key in slot_names(kind)]
        found += [x for base in own for x in vars(base).items() if issubclass(type(x[1]), Opaque)]
    return found


@functools.lru_cache(maxsize=1024)
def _is_users(module_name: str) -> bool:
    """The layers package counts as a library here: an optimiser hides its parameters on purpose."""
    return not in_library(module_name) and str(module_name).partition(".")[0] not in OWN_PACKAGES
