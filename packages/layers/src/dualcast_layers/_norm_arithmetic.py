"""The arithmetic that the normalization layers share."""

from __future__ import annotations

import numpy as host

import dualcast.numpy as np
from dualcast_layers._checks import Array, Shape


def mean_over(x: Array, axes: Shape) -> Array:
    if isinstance(x, host.ndarray):  # unlike dualcast's, NumPy's sums drift along a leading axis
        return host.mean(x, axes, host.float64, keepdims=True).astype(x.dtype)
    return np.mean(x, axes, keepdims=True)


def moments(x: Array, axes: Shape) -> tuple[Array, Array]:
    """The mean and the biased variance, with the axes kept."""
    mean = mean_over(x, axes)
    # Two passes: the mean of squares less the squared mean would cancel.
    return mean, mean_over(np.square(x - mean), axes)


def standardized(x: Array, mean: Array, variance: Array, eps: float) -> Array:
    return (x - mean) * (1 / np.sqrt(variance + eps))


def rescaled(y: Array, weight: Array | None, bias: Array | None, trailing: int = 0) -> Array:
    """``y * weight + bias``, where ``y`` has ``trailing`` axes after those that they span."""
    spread = (..., *(None,) * trailing)
    y = y if weight is None else y * weight[spread]
    return y if bias is None else y + bias[spread]
