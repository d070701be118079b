"""Losses on each element. None of them broadcasts its input against its target."""

from __future__ import annotations

from typing import Any

import dualcast as dc
import dualcast.numpy as np
from dualcast.extend import portable
from dualcast_layers._activations import logsigmoid
from dualcast_layers._checks import Array, as_array, as_floats, narrowed, placed_like, widened
from dualcast_layers._options import choice, number, positive


def checked_reduction(reduction: str, who: str) -> str:
    return choice(reduction, ("mean", "sum", "none"), who, "reduction")


def reduced(losses: Array, reduction: str, who: str, weights: Array | None = None) -> Array:
    """With ``weights``, which the losses already hold, the mean divides by their sum."""
    if checked_reduction(reduction, who) == "none":
        return losses
    if reduction == "sum":
        return np.sum(losses)
    if weights is None:
        return np.mean(losses)
    weight = np.mean(weights)
    return np.mean(losses) / np.where(weight == 0, np.nan, weight)  # 0 / 0 would also warn


def _matching(input: Array, target: Array, who: str) -> tuple[Array, Array]:
    x, y = as_array(input, who), as_array(target, who, "target")
    if x.shape != y.shape:
        raise dc.ShapeError(
            f"{who} got an input of shape {x.shape} and a target of shape {y.shape}",
            "give them one shape, as with input[..., 0], target[..., None] or np.broadcast_to",
        )
    x = as_floats(x)  # a difference of unsigned integers would wrap around
    return x, y if y.dtype.kind == "f" else y.astype(x.dtype)


def _spread(weight: Any, x: Array, who: str, name: str = "weight") -> Array | None:
    """A weight for each element of ``x``. It never changes the loss's shape or dtype."""
    if weight is None:
        return None
    weight = as_array(weight, who, name)
    pairs = zip(reversed(weight.shape), reversed(x.shape))
    if weight.ndim > x.ndim or any(given not in (1, wanted) for given, wanted in pairs):
        raise dc.ShapeError(
            f"{who} got a {name} of shape {weight.shape} for an input of shape {x.shape}",
            "give one that broadcasts to the input's shape",
        )
    return np.broadcast_to(placed_like(x, weight.astype(x.dtype, copy=False)), x.shape)


def _weighted(losses: Array, weights: Array | None) -> Array:
    return losses if weights is None else weights * losses


@portable
def mse_loss(input: Array, target: Array, *, reduction: str = "mean", weight: Any = None) -> Array:
    """The squared differences of two arrays of one shape: their "mean", their "sum", or "none".

    With a ``weight`` for each element, the mean divides by the sum of the weights.
    """
    x, y = _matching(input, target, "mse_loss")
    difference, weights = x - y, _spread(weight, x, "mse_loss")
    losses = _weighted(np.square(widened(difference)), weights)
    return narrowed(reduced(losses, reduction, "mse_loss", weights), difference)


@portable
def l1_loss(input: Array, target: Array, *, reduction: str = "mean", weight: Any = None) -> Array:
    """:func:`mse_loss` with absolute differences. The slope at 0 is 0."""
    x, y = _matching(input, target, "l1_loss")
    weights = _spread(weight, x, "l1_loss")
    return reduced(_weighted(np.abs(x - y), weights), reduction, "l1_loss", weights)


def _smooth(difference: Array, beta: Any) -> Array:
    """The size of a difference, with the corner at 0 rounded off within ``beta``."""
    size = np.abs(difference)
    # Not the square of the size, whose second derivative at 0 would be 0.
    near = np.where(size < beta, difference, 0)
    return np.where(size < beta, 0.5 * near * (near / (beta + (beta == 0))), size - 0.5 * beta)


@portable
def huber_loss(
    input: Array, target: Array, reduction: str = "mean", delta: float = 1.0, weight: Any = None
) -> Array:
    """Half the squared difference up to ``delta``, and a straight line from there on.

    As in PyTorch, this mean divides by the number of elements even with a ``weight``.
    """
    who = "huber_loss"
    x, y = _matching(input, target, who)
    delta = positive.or_traced(delta, x.dtype, who, "delta")
    return reduced(
        _weighted(delta * _smooth(x - y, delta), _spread(weight, x, who)), reduction, who
    )


@portable
def smooth_l1_loss(
    input: Array, target: Array, *, reduction: str = "mean", beta: float = 1.0
) -> Array:
    """:func:`huber_loss` with ``delta=beta``, divided by ``beta``; :func:`l1_loss` if that is 0."""
    who = "smooth_l1_loss"
    x, y = _matching(input, target, who)
    return reduced(_smooth(x - y, number.or_traced(beta, x.dtype, who, "beta")), reduction, who)


def weighted_log(weight: Array, log: Array) -> Array:
    """``weight * log``, where an outcome that is impossible and has no weight gives 0, not NaN."""
    return weight * np.where((weight == 0) & (log == -np.inf), 0, log)


@portable
def binary_cross_entropy_with_logits(
    input: Array,
    target: Array,
    weight: Any = None,
    *,
    reduction: str = "mean",
    pos_weight: Any = None,
) -> Array:
    """The cross entropy of ``sigmoid(input)`` against probabilities, for logits of any size.

    Args:
        weight: multiplies each element's loss. The mean divides by the number of elements.
        pos_weight: multiplies the part for a target of 1. Both broadcast to the input's shape.
    """
    who = "binary_cross_entropy_with_logits"
    x, y = _matching(input, target, who)
    ones = _weighted(y, _spread(pos_weight, x, who, "pos_weight"))
    losses = -(weighted_log(ones, logsigmoid(x)) + weighted_log(1 - y, logsigmoid(-x)))
    return reduced(_weighted(losses, _spread(weight, x, who)), reduction, who)
