"""Tells batches of data that ``vmap`` cannot map from settings and models, which it shares."""

from __future__ import annotations

import enum
import io
import numbers
import weakref
from collections.abc import Collection, Iterator, Mapping, Set
from typing import Any

import numpy as np

from dualcast._base.trees import Opaque, flatten, one_level
from dualcast._engine.boundary import is_array, is_sparse
from dualcast._engine.guards.slots import attribute_values

_PROTOCOLS = ("__array__", "__array_interface__", "__cuda_array_interface__", "__dlpack__")
#: Types that have a length or can be iterated, but are not batches.
_WHOLES: Any = (str, bytes, Set, enum.Enum, np.dtype, io.IOBase, Opaque, *weakref.ProxyTypes)


def looks_like_a_batch(start: Any) -> bool:
    """Whether it is an array with axes, a sequence of numbers, or a container of either."""
    pending, seen = [start], {}
    while pending:
        x = pending.pop()
        kind = type(x)
        if id(x) in seen or issubclass(kind, _WHOLES) or callable(x):
            continue
        seen[id(x)] = x
        if is_array(x) or is_sparse(x) or any(hasattr(kind, name) for name in _PROTOCOLS):
            if getattr(x, "shape", None) != ():
                return True
        elif issubclass(kind, Mapping):
            pending += x.values()
        elif issubclass(kind, Collection):
            for item in x:
                if issubclass(type(item), numbers.Number) or is_array(item):
                    return True
                pending.append(item)
        elif issubclass(kind, Iterator) or _is_indexable(kind):  # looking might consume it
            return True
        elif (opened := one_level(x)) is not None:
            pending += opened[1]
    return False


def _is_indexable(kind: type) -> bool:
    return hasattr(kind, "__len__") and hasattr(kind, "__getitem__")


def is_record_of_arrays(x: Any) -> bool:
    """Whether it is a plain object, and no tree or model, with arrays among its attributes."""
    if issubclass(type(x), _WHOLES) or callable(x) or is_array(x) or one_level(x) is not None:
        return False
    return any(is_array(leaf) and leaf.shape for leaf in flatten(attribute_values(x))[0])


def conversion_of(x: Any) -> str:
    """The code that makes something mappable of ``x``."""
    if is_sparse(x):
        return "x.toarray()"
    if isinstance(x, Mapping):
        return "dict(x)"
    return "np.asarray(x)" if hasattr(type(x), "__array__") else "np.array(list(x))"
