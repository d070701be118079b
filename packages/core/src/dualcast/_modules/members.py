"""Finds the cells and modules that a module holds, and gives them dotted names.

Attributes, lists, tuples, dicts and dataclasses come first, and give a member a name for each route
to it, as in PyTorch. Then any other *holder* is searched: a partial, a method, a function, an array
of objects, a set, or an object of the user's. A member that is reached only through holders gets
one name.
"""

from __future__ import annotations

import collections
import functools
import gc
import types
from collections.abc import Iterable, Iterator
from typing import Any, TypeAlias

import numpy as np

from dualcast._base.bytecode.names import mentions
from dualcast._base.bytecode.versions import ANY_DICT
from dualcast._base.libraries import LIBRARIES, module_of, top_package
from dualcast._base.trees import DEEPEST, Opaque, too_deep
from dualcast._base.wrapper import Wrapper
from dualcast._engine.guards.slots import ClosureCell, slot_names
from dualcast._engine.handles import Traced
from dualcast._engine.state.cells import Parameter, State

#: The types that hold nothing else.
_PLAIN = frozenset(
    {bool, int, float, complex, str, bytes, type(None)}
    | {np.dtype(code).type for code in np.typecodes["AllFloat"] + np.typecodes["AllInteger"]}
)
_SEQUENCES = (list, tuple, collections.deque)
_CONTAINERS = frozenset([*_SEQUENCES, dict, set])
#: A container of ``_LONG`` items or more may be a data set, checked ``_DATA_DEPTH`` levels deep.
_LONG, _DATA_DEPTH = 32, 4

Named: TypeAlias = Iterable[tuple[Any, Any]]
#: A name, or a shorter route and a key. Most routes lead to no member, and never become strings.
_Route: TypeAlias = "str | tuple[_Route, Any]"


def _is_module(node: Any) -> bool:
    # By type: isinstance would ask a weak proxy for its referent's class.
    return issubclass(type(node), Opaque) and not issubclass(type(node), State)


def children(node: Any) -> Named | None:
    """The attributes of a module, or the items of a plain container. None for anything else."""
    kind = type(node)
    if _is_module(node):
        return _attributes(node)
    if issubclass(kind, ANY_DICT):
        return node.items()
    if issubclass(kind, _SEQUENCES):
        return enumerate(node)
    if hasattr(kind, "__dataclass_fields__"):
        fields = [name for name in kind.__dataclass_fields__ if hasattr(node, name)]
        return [(name, getattr(node, name)) for name in fields]
    return None


def _attributes(node: Any) -> list[tuple[str, Any]]:
    kind = type(node)
    found = [*vars(node).items()] if kind.__dictoffset__ else []
    return found + [(key, getattr(node, key)) for key in slot_names(kind) if hasattr(node, key)]


def class_attributes(node: Any) -> list[tuple[str, Any]]:
    """The cells, modules and containers that an object has from its classes."""
    own = vars(node) if type(node).__dictoffset__ else ()
    found = {
        key: value
        for base in _users_bases(type(node))[::-1]
        for key, value in vars(base).items()
        if issubclass(type(value), (Opaque, list, tuple, dict)) and not key.startswith("__")
    }
    return [(key, value) for key, value in found.items() if key not in own]


def _unwrapped(node: Any) -> Any:
    """In a module, ``dc.checkpoint(layer)`` and the like count as the layer."""
    while issubclass(type(node), Wrapper):
        node = node._function
    return node


def _possible_holders(named: Named) -> list[tuple[Any, Any]]:
    """The children that could hold a cell: all but numbers, text and numeric arrays."""
    return [
        (key, _unwrapped(child))
        for key, child in named
        if type(child) not in _PLAIN and (type(child) is not np.ndarray or child.dtype == object)
    ]


def _is_data(node: Any) -> bool:
    """Whether a long container has only numbers, text and arrays. Much faster than a search."""
    if type(node) not in _CONTAINERS or len(node) < _LONG:
        return False
    level = [node]
    for _ in range(_DATA_DEPTH):
        level = gc.get_referents(*level)
        kinds = set(map(type, level)) - _PLAIN
        if not kinds <= _CONTAINERS | {np.ndarray}:
            return False
        if np.ndarray in kinds and any(type(x) is np.ndarray and x.dtype.hasobject for x in level):
            return False
        if kinds.isdisjoint(_CONTAINERS):
            return True
    return False


def _dotted_name(route: _Route) -> str:
    keys = []
    while not isinstance(route, str):
        route, key = route
        keys += [] if key is None else [str(key)]
    return ".".join([*([route] if route else []), *reversed(keys)])


class MemberSearch:
    """The cells and modules that are reachable from a module or a holder, in ``found``."""

    def __init__(self, root: Any, name: str = "") -> None:
        self.found: list[tuple[str, Any]] = []
        #: By a module's id, the modules that only its holders lead to.
        self.held: dict[int, list[Any]] = collections.defaultdict(list)
        self.traced: list[Traced] = []
        self._root = root
        #: Visited objects by id. Keeping them alive stops an id from being reused.
        self._seen: dict[int, Any] = {}
        self._owners = {id(root)}
        self._holders: collections.deque[tuple[_Route, Any, Any]] = collections.deque()
        self._visit(root, name, (), root)
        while self._holders:
            route, node, module = self._holders.popleft()
            if node not in self:
                self._open(route, node, module)

    def _visit(self, node: Any, name: str, above: tuple[int, ...], module: Any) -> None:
        """Follow every route through attributes and plain containers."""
        if id(node) in above:
            return
        if len(above) > DEEPEST:
            raise too_deep("a module, with the modules and containers in it,")
        if _is_data(node):
            return
        named = children(node)
        if issubclass(type(node), State) and node._source is not None:
            return  # a view or snapshot of a parameter, not a member
        if issubclass(type(node), Opaque):
            self.found.append((name, node))
            self._seen[id(node)] = node
            if named is None:
                return
            module = node
            self._holders += [((name, key), x, node) for key, x in class_attributes(node)]
        elif named is None or hasattr(type(node), "__dataclass_fields__"):
            self._holders.append((name, node, module))  # a dataclass may have other attributes
        for key, child in _possible_holders(named or ()):
            self._visit(child, f"{name}.{key}" if name else str(key), (*above, id(node)), module)

    def _open(self, route: _Route, node: Any, module: Any) -> None:
        self._seen[id(node)] = node
        if issubclass(type(node), Traced):
            self.traced.append(node)
        elif issubclass(type(node), State):
            if not node._ambient and node._source is None:
                self.found.append((_dotted_name(route), node))
        elif _is_module(node):
            if not self._is_owner(node, _attributes(node)):
                self.held[id(module)].append(node)
                self._visit(node, _dotted_name(route), (), node)
        elif not _is_data(node):
            named = _contents(node)
            if named is None:
                named = _object_attributes(node)
                if self._is_owner(node, named):
                    return
            self._holders += [
                ((route, key), child, module) for key, child in _possible_holders(named)
            ]

    def _is_owner(self, holder: Any, attributes: Named) -> bool:
        """Whether an object refers to the root, as a parent or trainer does, so is no member."""
        pending, seen = _possible_holders(attributes) if _is_module(self._root) else [], set()
        while pending:
            _, node = pending.pop()
            if id(node) in self._owners:
                self._owners.add(id(holder))
                return True
            if id(node) not in seen and node not in self and not _is_data(node):
                seen.add(id(node))
                pending += _possible_holders(children(node) or ())
        return False

    def __contains__(self, node: Any) -> bool:
        return id(node) in self._seen

    def submodules(self, node: Any, above: tuple[int, ...] = ()) -> Iterator[Any]:
        """The direct child modules of a module that this search found."""
        for _, child in _possible_holders(children(node) or ()):
            if _is_module(child):
                yield child
            elif id(child) not in above and not _is_data(child):
                yield from self.submodules(child, (*above, id(child)))
        yield from self.held.get(id(node), ())


def members(tree: Any, name: str = "", above: tuple[int, ...] = ()) -> list[tuple[str, Any]]:
    """Every cell and module in a tree, with those in its modules, by dotted name."""
    if issubclass(type(tree), Opaque):
        return MemberSearch(tree, name).found
    if len(above) > DEEPEST:
        raise too_deep("a tree")
    return [
        member
        for key, child in children(tree) or ()
        if id(child) not in above
        for member in members(child, _dotted_name((name, key)), (*above, id(tree)))
    ]


def hides_derivatives(leaf: Any) -> bool:
    """Whether an object that is not a tree holds traced floats or trainable parameters."""
    search = MemberSearch(_unwrapped(leaf))
    return any(x.dtype.kind in "fc" for x in search.traced) or any(
        isinstance(x, Parameter) and x.requires_grad for _, x in search.found
    )


def _contents(node: Any) -> Named | None:
    """The (key, item) pairs in a container or callable, else None. Unnamed items have key None."""
    kind = type(node)
    if issubclass(kind, (*ANY_DICT, collections.UserDict, types.MappingProxyType)):
        return node.items()
    if issubclass(kind, (*_SEQUENCES, collections.UserList)):
        return enumerate(node)
    if issubclass(kind, (set, frozenset)):
        return [(None, item) for item in node]  # its order differs from run to run
    if issubclass(kind, np.ndarray):
        items = np.ndenumerate(node) if node.dtype == object else ()
        return [(".".join(map(str, index)) or None, item) for index, item in items]
    if issubclass(kind, functools.partial):
        return [(None, node.func), *enumerate(node.args), *node.keywords.items()]
    if kind is types.MethodType:
        return [(None, node.__self__), (None, node.__func__)]
    return _variables(node) if kind is types.FunctionType else None


def _variables(function: types.FunctionType) -> list[tuple[str, Any]]:
    """A function's closure and defaults, and the globals that it names if it is the user's."""
    code, namespace = function.__code__, function.__globals__
    closure = [ClosureCell(cell, "").value for cell in function.__closure__ or ()]
    positional = code.co_varnames[: code.co_argcount]
    defaults = zip(reversed(positional), reversed(function.__defaults__ or ()))
    found = [*zip(code.co_freevars, closure), *defaults, *(function.__kwdefaults__ or {}).items()]
    if _is_users(module_of(function)):
        named = [(key, namespace.get(key)) for key in sorted(mentions(code).globals)]
        # An imported function is not followed: that would lead through the whole of its package.
        found += [
            (key, x)
            for key, x in named
            if type(x) is not types.FunctionType or x.__globals__ is namespace
        ]
    return found


def _object_attributes(node: Any) -> list[tuple[str, Any]]:
    """The attributes of a ``SimpleNamespace`` or of an instance of a user's class."""
    if _users_bases(type(node)) or type(node) is types.SimpleNamespace:
        return _attributes(node) + class_attributes(node)
    return []


def _users_bases(kind: type) -> list[type]:
    return [base for base in kind.__mro__ if _is_users(base.__module__)]


@functools.lru_cache(maxsize=1024)
def _is_users(module_name: str) -> bool:
    """The layers package counts as a library here: an optimiser hides its parameters on purpose."""
    return top_package(module_name) not in LIBRARIES
