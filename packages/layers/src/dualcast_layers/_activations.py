"""Activations. The functions also take scalars, so they fuse inside ``dc.elementwise``."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

import dualcast as dc
from dualcast_layers._checks import Array

#: Outside jit, each NumPy call is a pass over memory. From this size on, compiling one kernel pays.
_WORTH_A_KERNEL = 1 << 15


def _each_element(formula: Callable[[Array], Array], x: Array) -> Array:
    """Apply a formula that suits both arrays and scalars."""
    large = not isinstance(x, (int, float, list, tuple)) and x.size >= _WORTH_A_KERNEL
    if large and dc.explain(formula, x).strategy == "fused":
        return dc.broadcast(formula, x)
    return formula(x)


def _relu(x: Array) -> Array:
    # np.maximum would share the tie at 0, and give a slope of one half.
    return np.where(np.less_equal(x, 0), 0, x)


def _sigmoid(x: Array) -> Array:
    # The exponent is -|x|, so nothing overflows. It is selected, since abs has no slope at 0.
    negative = np.less(x, 0)
    small = np.exp(np.where(negative, x, np.multiply(x, -1.0)))
    return np.where(negative, small, 1) / (1 + small)


def relu(input: Array) -> Array:
    """``max(input, 0)`` for each element. The slope at 0 is 0, and NaN stays NaN."""
    return _each_element(_relu, input)


def sigmoid(input: Array) -> Array:
    """``1 / (1 + exp(-input))`` for each element, with value and slope accurate in both tails."""
    return _each_element(_sigmoid, input)


def _logsigmoid(x: Array) -> Array:
    negative = np.less(x, 0)
    small = np.exp(np.where(negative, x, np.multiply(x, -1.0)))
    return np.where(negative, x, 0) - np.log1p(small)


def logsigmoid(input: Array) -> Array:
    return _each_element(_logsigmoid, input)


class ReLU(dc.Module):
    """:func:`relu` as a layer. ``inplace`` is accepted, but the input is never changed."""

    def __init__(self, inplace: bool = False) -> None:
        self.inplace = inplace

    def forward(self, input: Array) -> Array:
        return relu(input)
