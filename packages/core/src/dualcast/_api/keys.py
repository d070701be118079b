"""The key under which ``jit`` keeps the traces for a call's arguments."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np

from dualcast._api.devices import homes
from dualcast._api.staging import Template, is_traced_argument
from dualcast._backend.registry import known_owners
from dualcast._base.trees import DEEPEST, LEAF, Opaque, flatten, too_deep
from dualcast._base.types import Value
from dualcast._trace.boundary import HOST_TYPES, PLAIN_DTYPES, Signature, lower

_FLOAT = Signature((), np.dtype(np.float64), True)
_PLAIN_KEYS = frozenset([int, bool, str, type(None)])


def _static_key(leaf: Any) -> Any:
    """By type and value. An object that has no such value counts by identity, and is guarded."""
    if type(leaf) is Signature:
        return leaf
    if type(leaf) is slice:
        return slice, *map(_static_key, (leaf.start, leaf.stop, leaf.step))
    if type(leaf) in (set, frozenset):
        return type(leaf), *map(_static_key, leaf)
    if type(leaf) is float:  # 0.0 equals -0.0, and NaN equals nothing
        return float, leaf.hex()
    if not isinstance(leaf, Opaque):
        try:
            hash(leaf)
        except TypeError:
            pass
        else:
            return type(leaf), leaf
    return id(leaf)


class Static:
    """Holds an argument that is a cache key even though it has floats in it."""

    def __init__(self, value: Any) -> None:
        self.value = value
        leaves, structure = flatten(value)
        self._key = structure, *map(_static_key, leaves)

    def __hash__(self) -> int:
        return hash(self._key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Static) and self._key == other._key


def describe(trees: Iterable[Any], key: list[Any], values: list[Value], depth: int = 0) -> None:
    """Add the trees' types to ``key``, and the values that ``Template.of`` finds to ``values``.

    This runs on every call, so it takes the common kinds of argument itself.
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
            key.append((kind, tuple(tree), *map(type, tree)))
            describe(tree.values(), key, values, depth + 1)
        elif kind in _PLAIN_KEYS or kind is Static:
            key.append((kind, tree))
        elif kind in known_owners:
            values.append(value := lower(tree))
            key.append((value.shape, value.dtype, value.place))
        elif isinstance(tree, Opaque) and not hasattr(kind, "to_numpy"):
            key.append(id(tree))
        else:
            template, found = Template.of(tree, is_traced_argument)
            leaves = tuple(map(_static_key, template.leaves))
            devices = homes(found)
            is_plain = template.structure is LEAF and not devices  # then it is keyed as above
            key.append(leaves[0] if is_plain else (template.structure, leaves, devices))
            values += found
