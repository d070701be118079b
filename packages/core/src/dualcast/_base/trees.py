"""Trees: nested tuples, lists, dicts, namedtuples, dataclasses and ``None``."""

from __future__ import annotations

import dataclasses
import functools
import operator
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from dualcast._base.bytecode.versions import ANY_DICT
from dualcast._base.errors import ArgumentError, ShapeError

#: Trees are walked by recursion, so this leaves room under Python's default limit.
DEEPEST = 200


class Opaque:
    """Instances are always leaves, even if their class is a dataclass: they have identity."""

    __slots__ = ()

    def _cells(self) -> list[Any]:
        """The state cells in it."""
        return []


class Wrapping:
    """What an object such as a DataFrame adds to the traced values in it: its key in a tree."""

    def around(self, child: Any) -> Any:
        """Rebuild the object around other values, or give them unwrapped if they do not fit it."""
        raise NotImplementedError

    def matches(self, other: object) -> bool:
        """Whether the values mean the same under both. Unlike ``==``, it overlooks names."""
        raise NotImplementedError


#: By class, a function that splits an object into its wrapping and values. None if none is traced.
WRAPPERS: dict[type, Callable[[Any], tuple[Wrapping, Any] | None]] = {}


class Structure(NamedTuple):
    """A tree without its leaves. Hashable, so that it can key a cache."""

    kind: type | None  # None marks a leaf
    keys: tuple[Any, ...] = ()
    children: tuple[Structure, ...] = ()
    default_factory: Any = None
    #: Those of a dict's keys, since 1, 1.0 and True are equal.
    key_types: tuple[type, ...] = ()

    def build(self, leaves: Iterable[Any]) -> Any:
        """The tree with these leaves. From an iterator it takes only as many as it needs."""
        return _build(self, iter(leaves))

    def builder(self, positions: Iterator[int]) -> Callable[[Sequence[Any]], Any]:
        """A quicker :meth:`build`, for many calls. It finds its leaves at these positions."""
        if self.kind is None:
            return operator.itemgetter(next(positions))
        assemble = self.kind if self.kind in (tuple, list) else functools.partial(_assemble, self)
        if len(self.children) > 1 and all(child.kind is None for child in self.children):
            leaves = operator.itemgetter(*[next(positions) for _ in self.children])
            return leaves if self.kind is tuple else lambda values: assemble(leaves(values))
        parts = [child.builder(positions) for child in self.children]
        return lambda values: assemble([part(values) for part in parts])

    def leaves_of(self, tree: Any, what: str) -> list[Any]:
        """The parts of ``tree`` that stand where this structure has leaves.

        Dicts are matched by key in any order, and a list may stand for a tuple.
        """
        leaves: list[Any] = []
        if not _match(self, tree, leaves):
            raise ShapeError(
                f"{what} has the structure {flatten(tree)[1]}, but {self} was expected",
                "give it the same nesting, lengths and keys",
            )
        return leaves

    def top(self) -> Structure:
        """The outermost container alone, with its children as leaves."""
        return self._replace(children=(LEAF,) * len(self.children))

    def spread(self, prefix: Any, is_whole: Callable[[Any], bool], what: str) -> list[Any]:
        """As :meth:`leaves_of`, where a part that ``is_whole`` stands for every leaf below it."""
        if self.kind is None or is_whole(prefix):
            return [prefix] * len(self.paths())
        pairs = zip(self.children, self.top().leaves_of(prefix, what))
        return [leaf for child, part in pairs for leaf in child.spread(part, is_whole, what)]

    def paths(self, prefix: str = "") -> list[str]:
        """A readable path for each leaf, such as ``[0]['w']``."""
        if self.kind is None:
            return [prefix]
        named = dataclasses.is_dataclass(self.kind)
        keys = self.keys or range(len(self.children))
        steps = [f".{key}" if named else f"[{key!r}]" for key in keys]
        return [path for s, child in zip(steps, self.children) for path in child.paths(prefix + s)]

    def __str__(self) -> str:
        return repr(self.build(iter(_Star, None)))


class _Star:
    def __repr__(self) -> str:
        return "*"


LEAF = Structure(None)
_DICTS = (*ANY_DICT, OrderedDict, defaultdict)
_ALIKE = ({tuple, list}, set(_DICTS))
_NONE = type(None)


def _attributes(record: Any) -> tuple[str, ...]:
    """A dataclass's fields, and whatever else ``__post_init__`` gave it."""
    fields = [field.name for field in dataclasses.fields(record) if hasattr(record, field.name)]
    others = [
        name
        for name in getattr(record, "__dict__", ())
        if name not in fields
        and not name.startswith("__")
        and not isinstance(getattr(type(record), name, None), functools.cached_property)
    ]
    return (*fields, *others)


def one_level(tree: Any) -> tuple[tuple[Any, ...], Iterable[Any]] | None:
    """The keys and children of a container, or None for a leaf."""
    kind = type(tree)
    if kind is tuple or kind is list or (issubclass(kind, tuple) and hasattr(kind, "_fields")):
        return (), tree
    if kind in _DICTS:
        return tuple(tree), tree.values()
    if tree is None:
        return (), ()
    if hasattr(kind, "__dataclass_fields__") and not isinstance(tree, Opaque):
        names = _attributes(tree)
        return names, [getattr(tree, name) for name in names]
    if kind in WRAPPERS and (opened := WRAPPERS[kind](tree)):
        return opened[:1], opened[1:]
    return None


def too_deep(what: str) -> ArgumentError:
    return ArgumentError(
        f"{what} is nested more than {DEEPEST} deep, or contains itself",
        "keep its items side by side in one list or dict",
    )


def _flatten(tree: Any, leaves: list[Any], whole: Container[type], depth: int = 0) -> Structure:
    opened = None if type(tree) in whole else one_level(tree)
    if opened is None:
        leaves.append(tree)
        return LEAF
    if depth == DEEPEST:
        raise too_deep(f"a tree with a {type(tree).__name__} in it")
    children = tuple([_flatten(child, leaves, whole, depth + 1) for child in opened[1]])
    factory = tree.default_factory if type(tree) is defaultdict else None
    return Structure(type(tree), opened[0], children, factory, tuple(map(type, opened[0])))


def flatten(tree: Any, whole: Container[type] = ()) -> tuple[list[Any], Structure]:
    """The leaves from left to right, and the structure that rebuilds the tree.

    Instances of the classes in ``whole`` count as leaves.
    """
    leaves: list[Any] = []
    return leaves, _flatten(tree, leaves, whole)


def _build(structure: Structure, leaves: Iterator[Any]) -> Any:
    if structure.kind is None:
        return next(leaves)
    return _assemble(structure, [_build(child, leaves) for child in structure.children])


def _assemble(structure: Structure, children: Sequence[Any]) -> Any:
    kind: Any = structure.kind
    if kind is tuple or kind is list:
        return kind(children)
    if kind is _NONE:
        return None
    if kind is defaultdict:
        return defaultdict(structure.default_factory, zip(structure.keys, children))
    if kind in _DICTS:
        return kind(zip(structure.keys, children))
    if issubclass(kind, tuple):
        return tuple.__new__(kind, children)
    if kind in WRAPPERS:
        wrapping, (child,) = structure.keys[0], children
        return wrapping if type(child) is _Star else wrapping.around(child)
    # Bypass __init__: its checks and conversions are not meant for tracers or gradients.
    instance = object.__new__(kind)
    for name, child in zip(structure.keys, children):
        object.__setattr__(instance, name, child)
    return instance


def _match(structure: Structure, tree: Any, leaves: list[Any]) -> bool:
    kind = structure.kind
    if kind is None:
        leaves.append(tree)
        return True
    opened = one_level(tree)
    if opened is None:
        return False
    keys, children = opened[0], list(opened[1])
    if kind in _DICTS and type(tree) in _DICTS and set(keys) == set(structure.keys):
        children = [tree[key] for key in structure.keys]
    elif kind in WRAPPERS:
        if len(keys) != 1 or not structure.keys[0].matches(keys[0]):
            return False
    elif keys != structure.keys or len(children) != len(structure.children):
        return False
    if type(tree) is not kind and not any({kind, type(tree)} <= alike for alike in _ALIKE):
        return False
    return all(_match(part, child, leaves) for part, child in zip(structure.children, children))


def map_leaves(function: Callable[[Any], Any], tree: Any, whole: Container[type] = ()) -> Any:
    leaves, structure = flatten(tree, whole)
    return structure.build([function(leaf) for leaf in leaves])
