"""Losses. None of them broadcasts its arguments against each other."""

from __future__ import annotations

import numpy as np

import dualcast as dc
from dualcast_layers._checks import Array, as_array, as_floats, choice


def _matching(input: Array, target: Array, who: str) -> tuple[Array, Array]:
    x, y = as_array(input, who), as_array(target, who, "target")
    if x.shape != y.shape:
        raise dc.ShapeError(
            f"{who} got an input of shape {x.shape} and a target of shape {y.shape}",
            "give them one shape, as with input[..., 0], target[..., None] or np.broadcast_to",
        )
    x = as_floats(x)  # a difference of unsigned integers would wrap around
    return x, y if y.dtype.kind == "f" else y.astype(x.dtype)


def _reduced(losses: Array, reduction: str, who: str) -> Array:
    if choice(reduction, ("mean", "sum", "none"), who, "reduction") == "none":
        return losses
    return np.mean(losses) if reduction == "mean" else np.sum(losses)


def mse_loss(input: Array, target: Array, *, reduction: str = "mean") -> Array:
    """The squared differences of two arrays of one shape: their "mean", their "sum", or "none"."""
    x, y = _matching(input, target, "mse_loss")
    return _reduced(np.square(x - y), reduction, "mse_loss")
