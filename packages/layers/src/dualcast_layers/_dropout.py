"""Dropout."""

from __future__ import annotations

import dualcast as dc
import dualcast.numpy as np
from dualcast.extend import portable
from dualcast_layers._checks import Array, as_array, as_floats
from dualcast_layers._layer import Layer
from dualcast_layers._options import fraction, is_zero


@portable
def dropout(input: Array, p: float = 0.5, training: bool = True) -> Array:
    """In training, zero each element with probability ``p``, and divide the rest by ``1 - p``.

    The draws come from ``dc.random``. A NaN that is dropped reaches no value or gradient.
    """
    x = as_array(input, "dropout")
    p = fraction.or_traced(p, as_floats(x).dtype, "dropout", "p")
    if not training or is_zero(p):
        return x
    kept = dc.random.uniform(x.shape, dtype=np.float32) >= p
    return np.where(kept, x / (1 - p + (p == 1)), 0)  # with p = 1 nothing is kept


class Dropout(Layer):
    """:func:`dropout` as a layer, which does nothing after ``eval()``."""

    def __init__(self, p: float = 0.5, inplace: bool = False) -> None:
        self.p, self.inplace = fraction(p, type(self).__name__, "p"), inplace

    def forward(self, input: Array) -> Array:
        return dropout(as_array(input, type(self).__name__), self.p, self.training)
