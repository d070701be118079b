"""Creates a layer's initial parameters and state, with its dtype and on its device."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

import dualcast as dc
from dualcast_layers._checks import Array, Shape


def float_dtype(dtype: Any, who: str) -> np.dtype[Any]:
    try:
        if np.dtype(dtype).kind == "f":
            return np.dtype(dtype)
        name = np.dtype(dtype).name
    except TypeError:
        name = repr(dtype)
    raise dc.DTypeError(f"{who} got dtype={name}", "give a NumPy float dtype, such as np.float32")


class Factory:
    """Makes arrays with the ``device`` and ``dtype`` that a layer was given."""

    def __init__(self, who: str, device: str | None, dtype: Any) -> None:
        self.device, self.dtype = device, float_dtype(np.float32 if dtype is None else dtype, who)
        if device is not None:
            dc.to_device((), device)  # an unknown device must fail before any number is drawn

    def placed(self, array: Array) -> Array:
        return array if self.device is None else dc.to_device(array, self.device)

    def full(self, shape: Shape, value: float) -> Array:
        return self.placed(np.full(shape, value, self.dtype))

    def uniform(self, shape: Shape, fan_in: int) -> dc.Parameter:
        """PyTorch's default for weights and biases: uniform within ±1/sqrt(fan_in)."""
        bound = 1 / math.sqrt(fan_in)
        return dc.Parameter(self.placed(dc.random.uniform(shape, -bound, bound, dtype=self.dtype)))
