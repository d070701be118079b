"""Losses over classes, which lie on axis 1 of ``(N, C, ...)``, or on the only axis of ``(C,)``."""

from __future__ import annotations

from typing import Any

import numpy as host

import dualcast as dc
import dualcast.numpy as np
from dualcast.extend import portable
from dualcast_layers._checks import Array, as_array, narrowed, placed_like, widened, wrong_input
from dualcast_layers._losses import reduced, weighted_log
from dualcast_layers._options import fraction, integer, is_zero, unsupported
from dualcast_layers._softmax import stable_log_softmax


@dc.elementwise
def _known_class(target: Any, classes: int, ignore_index: int, who: str) -> Any:
    """A kernel, so that it also raises under ``jit``, where the targets are known only later."""
    if target != ignore_index and not 0 <= target < classes:
        raise dc.IndexingError(
            f"{who} got a target of {target} for an input with {classes} classes",
            f"number the classes from 0 to {classes - 1}, and mark padding with ignore_index",
        )
    return target


class _Scores:
    """An input with a score for each class."""

    def __init__(self, input: Array, weight: Any, who: str) -> None:
        self.who, self.given = who, as_array(input, who)
        self.x, self.axis = widened(self.given), min(self.given.ndim - 1, 1)
        if not self.x.ndim or not self.x.shape[self.axis]:
            raise wrong_input(who, "(N, C, ...) or (C,)", self.x, "give a score for each class")
        self.classes = self.x.shape[self.axis]
        self.weight = None if weight is None else self._class_weights(weight)

    def _per_class(self, values: Array) -> Array:
        return placed_like(self.x, values).reshape(-1, *(1,) * (self.x.ndim - 2))

    def _class_weights(self, weight: Any) -> Array:
        weight = as_array(weight, self.who, "weight")
        if weight.shape != (self.classes,):
            raise dc.ShapeError(
                f"{self.who} got a weight of shape {weight.shape} for {self.classes} classes",
                "give one weight for each class",
            )
        return self._per_class(weight.astype(self.x.dtype, copy=False))

    def labels(self, target: Array, ignore_index: int) -> tuple[Array, Array]:
        """The one-hot targets, and a mask of those that are not ignored. Both broadcast with x."""
        shape = self.x.shape[: self.axis] + self.x.shape[self.axis + 1 :]
        if target.shape != shape:
            raise dc.ShapeError(
                f"{self.who} got an input of shape {self.x.shape} and a target of shape "
                f"{target.shape}",
                f"give class numbers of shape {shape}, or probabilities as floats; the classes "
                "are on axis 1 of the input",
            )
        if target.dtype.kind not in "iu":
            raise dc.DTypeError(
                f"{self.who} got class numbers of dtype {target.dtype}", "give integers"
            )
        ignore_index = integer(ignore_index, self.who, "ignore_index")
        target = placed_like(self.x, target).astype(np.int64, copy=False)
        target = _known_class(target, self.classes, ignore_index, self.who)
        target = np.expand_dims(target, self.axis)
        kept = target != ignore_index
        return kept & (target == self._per_class(host.arange(self.classes))), kept

    def weighted(self, logs: Array) -> Array:
        return logs if self.weight is None else weighted_log(self.weight, logs)

    def picked(self, flags: Array, values: Array) -> Array:
        return np.sum(np.where(flags, values, 0), self.axis)

    def loss(self, logs: Array, reduction: str, labels: Array | None = None) -> Array:
        """From the log likelihood of each target. A mean is over the weights of the ``labels``."""
        weights = None
        if labels is not None and reduction == "mean":
            ones = np.ones_like(self.x, shape=())
            weights = self.picked(labels, ones if self.weight is None else self.weight)
        return narrowed(reduced(0 - logs, reduction, self.who, weights), self.given)


@portable
def nll_loss(
    input: Array,
    target: Array,
    weight: Any = None,
    *,
    ignore_index: int = -100,
    reduction: str = "mean",
) -> Array:
    """:func:`cross_entropy` for an input that already holds log probabilities."""
    scores = _Scores(input, weight, "nll_loss")
    labels, _ = scores.labels(as_array(target, "nll_loss", "target"), ignore_index)
    return scores.loss(scores.picked(labels, scores.weighted(scores.x)), reduction, labels)


@portable
def cross_entropy(
    input: Array,
    target: Array,
    weight: Any = None,
    *,
    ignore_index: int = -100,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
) -> Array:
    """The cross entropy of ``softmax(input)``, for logits of any size. -inf rules a class out.

    Args:
        input: logits, ``(N, C, ...)`` or ``(C,)``.
        target: class numbers, without the axis C; or probabilities, shaped as the input.
        weight: one for each class. With class numbers, the mean divides by the targets' weights.
        ignore_index: a class number that marks padding. What the input holds there, NaN included,
            reaches nothing. The mean of nothing but padding is NaN, with a gradient of zero.
        label_smoothing: the share of each target that is spread evenly over all classes.
    """
    who = "cross_entropy"
    scores, target = _Scores(input, weight, who), as_array(target, who, "target")
    smoothing = fraction.or_traced(label_smoothing, scores.x.dtype, who, "label_smoothing")
    if target.shape == scores.x.shape and target.dtype.kind == "f":
        if ignore_index != -100:
            fix = "give class numbers as the target; probabilities have no padding"
            raise unsupported(who, "ignore_index", ignore_index, fix)
        shares = (1 - smoothing) * target + smoothing / scores.classes
        logs = weighted_log(shares, scores.weighted(stable_log_softmax(scores.x, scores.axis)))
        return scores.loss(np.sum(logs, scores.axis), reduction)
    labels, kept = scores.labels(target, ignore_index)
    logs = scores.weighted(stable_log_softmax(np.where(kept, scores.x, 0), scores.axis))
    total = scores.picked(labels, logs)
    if not is_zero(smoothing):
        spread = scores.picked(kept, logs) / scores.classes
        total = weighted_log(1 - smoothing, total) + weighted_log(smoothing, spread)
    return scores.loss(total, reduction, labels)
