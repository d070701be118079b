"""Activations that act along an axis."""

from __future__ import annotations

from typing import Any

import dualcast as dc
import dualcast.numpy as np
from dualcast.extend import portable
from dualcast_layers._checks import Array, as_array, axis_of, narrowed, widened
from dualcast_layers._factory import float_dtype
from dualcast_layers._layer import Layer
from dualcast_layers._options import integer


def _shifted(x: Array, axis: int) -> Array:
    """At most 0, so that ``exp`` cannot overflow. The shift cancels, and needs no derivative."""
    x = widened(x)
    return x - np.max(dc.stop_gradient(x), axis, keepdims=True) if x.shape[axis] else x


def stable_log_softmax(x: Array, axis: int) -> Array:
    shifted = _shifted(x, axis)
    return shifted - np.log(np.sum(np.exp(shifted), axis, keepdims=True)) if x.size else shifted


def _checked(input: Array, dim: int | None, dtype: Any, who: str) -> tuple[Array, int]:
    x = as_array(input, who)
    axis = axis_of(x, _dim(dim, who), who)
    return x if dtype is None else x.astype(float_dtype(dtype, who)), axis


def _dim(dim: int | None, who: str) -> int:
    if dim is None:
        raise dc.ArgumentError(f"{who} got dim=None", "name the axis, as in dim=-1")
    return integer(dim, who, "dim")


@portable
def softmax(input: Array, dim: int | None = None, *, dtype: Any = None) -> Array:
    """``exp(input)`` over its sum along the axis ``dim``, which must be given. -inf gives 0."""
    x, axis = _checked(input, dim, dtype, "softmax")
    powers = np.exp(_shifted(x, axis))
    return narrowed(powers / np.sum(powers, axis, keepdims=True), x)


@portable
def log_softmax(input: Array, dim: int | None = None, *, dtype: Any = None) -> Array:
    """The logarithm of :func:`softmax`, finite even where that rounds to 0."""
    x, axis = _checked(input, dim, dtype, "log_softmax")
    return narrowed(stable_log_softmax(x, axis), x)


class _AlongAxis(Layer):
    def __init__(self, dim: int | None = None) -> None:
        self.dim = _dim(dim, type(self).__name__)


class Softmax(_AlongAxis):
    """:func:`softmax` as a layer."""

    def forward(self, input: Array) -> Array:
        return softmax(*_checked(input, self.dim, None, type(self).__name__))


class LogSoftmax(_AlongAxis):
    """:func:`log_softmax` as a layer."""

    def forward(self, input: Array) -> Array:
        return log_softmax(*_checked(input, self.dim, None, type(self).__name__))
