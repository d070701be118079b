"""Dropout."""

from __future__ import annotations

import dualcast as dc
import dualcast.numpy as np
from dualcast_layers._checks import Array, as_array, as_floats, fraction
from dualcast_layers._layer import Layer


def dropout(input: Array, p: float = 0.5, training: bool = True, inplace: bool = False) -> Array:
    """In training, zero each element with probability ``p``, and divide the rest by ``1 - p``.

    The draws come from ``dc.random``. A NaN that is dropped reaches no value or gradient.
    """
    x, p = as_array(input, "dropout"), fraction(p, "dropout", "p")
    if not training or not p:
        return x
    kept = dc.random.uniform(x.shape, dtype=np.float32) >= p
    return np.where(kept, as_floats(x) * (1 / (1 - p) if p < 1 else 0), 0)


class Dropout(Layer):
    """:func:`dropout` as a layer, which does nothing after ``eval()``."""

    def __init__(self, p: float = 0.5, inplace: bool = False) -> None:
        self.p, self.inplace = fraction(p, type(self).__name__, "p"), inplace

    def forward(self, input: Array) -> Array:
        return dropout(as_array(input, type(self).__name__), self.p, self.training)
