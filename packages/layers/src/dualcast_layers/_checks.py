"""Checks on the inputs of layers. ``who`` is the name that an error shows.

Code that runs in a ``forward`` or a ``step`` does without ``getattr``, ``hasattr`` and ``vars``.
``jit`` cannot tell what those read, so it would watch every attribute of the user's objects, and
retrace when a loss is added to a log.
"""

from __future__ import annotations

import dataclasses
from typing import Any, TypeAlias

import numpy as np

import dualcast as dc
from dualcast.extend import portable
from dualcast_layers._options import integer

#: An array of any backend, traced or not.
Array: TypeAlias = Any
Shape: TypeAlias = tuple[int, ...]


def as_array(x: Any, who: str, what: str = "input", *, or_complex: bool = False) -> Array:
    """``x`` as an array of real numbers. One that is on a device, or traced, stays so."""
    if type(x) is not np.ndarray:
        x = x[...] if isinstance(x, dc.Parameter) else x  # in a constructor, .value is a constant
        x = _converted(x.value if isinstance(x, dc.State) else x, who, what)
    if x.dtype.kind not in ("biufc" if or_complex else "biuf"):
        raise dc.DTypeError(
            f"{who} needs real numbers, and its {what} has dtype {x.dtype}",
            "pass an array of floats",
        )
    return x


def is_group(x: Any) -> bool:
    """Whether ``x`` is several arrays, such as a state ``(h, c)``, and not the rows of one.

    A list stands for one array, and so does a tuple of numbers.
    """
    if isinstance(x, dict) or dataclasses.is_dataclass(x):
        return True
    return isinstance(x, tuple) and any(map(_is_member, x))


def _is_member(item: Any) -> bool:
    if isinstance(item, tuple | list):
        return any(map(_is_member, item))
    if item is None or is_group(item):
        return True
    return not isinstance(item, int | float | str) and as_array(item, "a layer").ndim > 0


def _converted(x: Any, who: str, what: str) -> Array:
    if isinstance(x, np.ndarray) and isinstance(x, (np.matrix, np.ma.MaskedArray)):
        raise dc.DTypeError(
            f"the {what} of {who} is a {type(x).__name__}, which has its own arithmetic",
            "pass np.asarray(x), or x.filled(...)",
        )
    if isinstance(x, tuple) and is_group(x):
        raise dc.ShapeError(
            f"the {what} of {who} is a tuple of arrays, where one array belongs",
            "of what a recurrent layer or cell returns, pass on only item 0; make a batch with "
            "np.stack",
        )
    try:
        _ = x.__array_function__
    except AttributeError:
        pass
    else:
        return x
    try:
        return dc.numpy.asarray(x)
    except ValueError:
        raise dc.ShapeError(
            f"the {what} of {who} is a {type(x).__name__} whose items differ in shape",
            "pad them to one shape",
        ) from None


@portable
def array_and_type(x: Any, who: str, what: str) -> tuple[Array, Shape, np.dtype[Any]]:
    """:func:`as_array` for use outside a ``forward``, where a backend's array may have no shape."""
    x = as_array(x, who, what)
    return x, x.shape, x.dtype


def leaves(tree: Any) -> list[Any]:
    """The leaves of a tree, in the order in which ``dc.tree_map`` takes them."""
    found: list[Any] = []
    dc.tree_map(found.append, tree)
    return found


def as_floats(x: Array) -> Array:
    return x if x.dtype.kind in "fc" else x.astype(np.float64)


def as_real_pairs(x: Array) -> Array:
    """A real array as it is, and a complex one with its two parts along a new last axis."""
    return dc.numpy.stack([x.real, x.imag], -1) if x.dtype.kind == "c" else x


def widened(x: Array) -> Array:
    """At least float32, for sums and squares: float16 overflows from 256 squared on."""
    return x.astype(np.float32) if x.dtype == np.float16 else as_floats(x)


def narrowed(y: Array, x: Array) -> Array:
    """A result that was computed from ``widened(x)``, in half precision again if ``x`` is."""
    return y.astype(x.dtype) if x.dtype == np.float16 else y


def placed_like(x: Array, values: Array) -> Array:
    """``values``, which may be on the host, on the device of ``x``."""
    return dc.numpy.asarray(values, like=x) if isinstance(values, np.ndarray) else values


def as_integers(x: Any, who: str, what: str) -> Array:
    x = as_array(x, who, what)
    if not x.size:  # an empty list becomes an array of floats
        return x.astype(np.int64)
    if x.dtype.kind not in "iu":
        raise dc.DTypeError(f"{who} got {what} of dtype {x.dtype}", "give integers")
    return x


def axis_of(x: Array, dim: int, who: str, name: str = "dim") -> int:
    """An axis of ``x``, counted from the front."""
    if not -x.ndim <= integer(dim, who, name) < x.ndim:
        raise dc.ShapeError(
            f"{who} has {name}={dim}, and got an input of shape {x.shape}",
            "name an axis that the input has",
        )
    return int(dim) % x.ndim


def wrong_input(who: str, expected: str, x: Array, fix: str) -> dc.ShapeError:
    return dc.ShapeError(f"{who} needs an input of shape {expected}, and got shape {x.shape}", fix)


def channels_first(input: Any, who: str, channels: int, axes: tuple[str, ...]) -> Array:
    """An input of shape ``(channels, *axes)``, or a batch of them."""
    x, rank = as_array(input, who), len(axes)
    if x.ndim not in (rank + 1, rank + 2) or x.shape[-rank - 1] != channels:
        one = ", ".join([str(channels), *axes])
        fix = "put the channels first, with np.moveaxis, and give the layer their number"
        raise wrong_input(who, f"(N, {one}) or ({one})", x, fix)
    return x
