"""Activations. The functions also take scalars, so they fuse inside ``dc.elementwise``."""

from __future__ import annotations

import numpy as np

import dualcast as dc
from dualcast_layers._checks import Array


def relu(input: Array) -> Array:
    """``max(input, 0)`` for each element. The slope at 0 is 0, and NaN stays NaN."""
    # np.maximum would share the tie at 0, and give a slope of one half.
    return np.where(np.less_equal(input, 0), 0, input)


def sigmoid(input: Array) -> Array:
    """``1 / (1 + exp(-input))`` for each element, with value and slope accurate in both tails."""
    # The exponent is -|input|, so nothing overflows. It is selected, since abs has no slope at 0.
    negative = np.less(input, 0)
    small = np.exp(np.where(negative, input, np.multiply(input, -1.0)))
    return np.where(negative, small, 1) / (1 + small)


class ReLU(dc.Module):
    """:func:`relu` as a layer. ``inplace`` is accepted, but the input is never changed."""

    def __init__(self, inplace: bool = False) -> None:
        self.inplace = inplace

    def forward(self, input: Array) -> Array:
        return relu(input)
