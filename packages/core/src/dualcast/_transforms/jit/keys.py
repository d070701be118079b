"""The key under which ``jit`` keeps the traces for a call's arguments."""

from __future__ import annotations

import struct
import types
from collections.abc import Iterable
from typing import Any

import numpy as np

from dualcast._backend.registry import known_owners
from dualcast._base.trees import DEEPEST, LEAF, Opaque, Structure, flatten, too_deep
from dualcast._base.types import PYTHON_NUMBERS, Value
from dualcast._engine.boundary import HOST_TYPES, PLAIN_DTYPES, Signature, adopted
from dualcast._engine.guards.slots import attribute_values
from dualcast._engine.transfers import homes
from dualcast._transforms.staging import Template, is_traced_argument

_FLOAT = Signature((), np.dtype(np.float64), True)
_PLAIN_KEYS = frozenset([int, bool, str, type(None)])
_ONLY_STR = frozenset([str])


def _static_key(leaf: Any) -> Any:
    """By type and value. An object that has no such value counts by identity, and is guarded.

    Equality is not enough: 0.0 equals -0.0, ``(1,)`` equals ``(True,)``, and NaN equals nothing.
    """
    kind = type(leaf)
    if kind is Signature:
        return leaf
    if kind in _PLAIN_KEYS:
        return kind, leaf
    if kind is float:
        return kind, struct.pack("d", leaf)
    if issubclass(kind, np.generic):
        return kind, leaf.dtype, leaf.tobytes()
    if _counts_by_identity(leaf):
        return id(leaf)
    return kind, _exact_value(leaf), _numbers_in(leaf)


def owners_among(leaves: Iterable[Any]) -> set[int]:
    """The ids of the objects that the key names by identity. Once one dies, no call matches."""
    found = set()
    for leaf in leaves:
        if type(leaf) is Static:
            found |= owners_among(flatten(leaf.value)[0])
        elif type(leaf) is types.MethodType:  # each lookup makes a new one, which is equal
            found.add(id(leaf.__self__))
        elif _counts_by_identity(leaf):
            found.add(id(leaf))
    return found


def _counts_by_identity(leaf: Any) -> bool:
    kind: Any = type(leaf)
    if kind is slice or kind is set:
        return False
    if issubclass(kind, Opaque) or kind.__eq__ is object.__eq__:
        return True
    try:
        hash(leaf)
    except TypeError:
        return True
    return False


def _exact_value(leaf: Any) -> Any:
    if isinstance(leaf, (float, complex)):
        return struct.pack("dd", leaf.real, leaf.imag)
    if isinstance(leaf, (slice, range)):
        return _keys_of((leaf.start, leaf.stop, leaf.step))
    if isinstance(leaf, (tuple, set, frozenset)):
        return _keys_of(leaf)
    # Equal decimals differ in their signs and digits, and equal times in their zones.
    return repr(leaf) if type(leaf).__module__ in ("decimal", "datetime") else leaf


def _numbers_in(leaf: Any) -> tuple[Any, ...]:
    """The keys of the numbers among an object's attributes, which its ``==`` may confuse."""
    held = attribute_values(leaf)
    return _keys_of(x for x in held if issubclass(type(x), (*PYTHON_NUMBERS, np.number)))


def _keys_of(leaves: Iterable[Any]) -> tuple[Any, ...]:
    return tuple(map(_static_key, leaves))


def _structure_key(structure: Structure) -> Any:
    """A structure, with the exact keys of those dict keys that equality would confuse."""
    if structure is LEAF:
        return structure
    exact, pending = [], [structure]
    for node in pending:
        pending += node.children
        if not _PLAIN_KEYS.issuperset(node.key_types):
            exact.append(_keys_of(node.keys))
    return structure, *exact


class Static:
    """Wraps an argument that ``static_argnums`` or ``static_argnames`` makes a cache key."""

    def __init__(self, value: Any) -> None:
        self.value = value
        leaves, structure = flatten(value)
        self._key = _structure_key(structure), _keys_of(leaves)

    def __hash__(self) -> int:
        return hash(self._key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Static) and self._key == other._key


def describe(trees: Iterable[Any], key: list[Any], values: list[Value], depth: int = 0) -> None:
    """Add the trees' types to ``key``, and the values that ``Template.of`` finds to ``values``.

    This runs on every call, so it has fast paths for the common kinds of argument.
    """
    for tree in trees:
        kind = type(tree)
        if kind in HOST_TYPES and tree.dtype in PLAIN_DTYPES:
            key.append((tree.shape, tree.dtype, False))
            values.append(tree)
        elif kind is float:
            key.append(_FLOAT)
            values.append(np.float64(tree))
        elif depth > DEEPEST:
            raise too_deep("an argument")
        elif kind is tuple or kind is list:
            key.append((kind, len(tree)))
            describe(tree, key, values, depth + 1)
        elif kind is dict:
            names = tuple(tree)
            key.append((kind, names if _ONLY_STR.issuperset(map(type, names)) else _keys_of(names)))
            describe(tree.values(), key, values, depth + 1)
        elif kind in _PLAIN_KEYS or kind is Static:
            key.append((kind, tree))
        elif kind in known_owners:
            values.append(value := adopted(tree, known_owners[kind]))
            key.append((value.shape, value.dtype, value.place))
        elif issubclass(kind, Opaque) and not hasattr(kind, "to_numpy"):
            key.append(id(tree))
        else:
            template, found = Template.of(tree, is_traced_argument)
            leaves = _keys_of(template.leaves)
            devices = homes(found)
            is_plain = template.structure is LEAF and not devices  # then it is keyed as above
            key.append(
                leaves[0] if is_plain else (_structure_key(template.structure), leaves, devices)
            )
            values += found
