"""The losses as modules, which hold their options. ``loss(input, target)`` calls the function."""

from __future__ import annotations

from typing import Any

import dualcast as dc
from dualcast_layers import _classification, _losses
from dualcast_layers._checks import Array, array_and_type
from dualcast_layers._layer import Layer
from dualcast_layers._options import fraction, integer, number, positive


class _Loss(Layer):
    def __init__(self, *, reduction: str = "mean") -> None:
        self.reduction = _losses.checked_reduction(reduction, type(self).__name__)

    def _kept(self, weight: Any, name: str = "weight") -> dc.State | None:
        """In a cell, so that it is in the ``state_dict`` and moves with the module."""
        who = type(self).__name__
        return None if weight is None else dc.State(array_and_type(weight, who, name)[0])


class MSELoss(_Loss):
    """:func:`mse_loss` as a module."""

    def forward(self, input: Array, target: Array) -> Array:
        return _losses.mse_loss(input, target, reduction=self.reduction)


class L1Loss(_Loss):
    """:func:`l1_loss` as a module."""

    def forward(self, input: Array, target: Array) -> Array:
        return _losses.l1_loss(input, target, reduction=self.reduction)


class HuberLoss(_Loss):
    """:func:`huber_loss` as a module."""

    def __init__(self, reduction: str = "mean", delta: float = 1.0) -> None:
        super().__init__(reduction=reduction)
        self.delta = positive(delta, type(self).__name__, "delta")

    def forward(self, input: Array, target: Array) -> Array:
        return _losses.huber_loss(input, target, self.reduction, self.delta)


class SmoothL1Loss(_Loss):
    """:func:`smooth_l1_loss` as a module."""

    def __init__(self, *, reduction: str = "mean", beta: float = 1.0) -> None:
        super().__init__(reduction=reduction)
        self.beta = number(beta, type(self).__name__, "beta")

    def forward(self, input: Array, target: Array) -> Array:
        return _losses.smooth_l1_loss(input, target, reduction=self.reduction, beta=self.beta)


class BCEWithLogitsLoss(_Loss):
    """:func:`binary_cross_entropy_with_logits` as a module."""

    def __init__(
        self, weight: Any = None, *, reduction: str = "mean", pos_weight: Any = None
    ) -> None:
        super().__init__(reduction=reduction)
        self.weight, self.pos_weight = self._kept(weight), self._kept(pos_weight, "pos_weight")

    def forward(self, input: Array, target: Array) -> Array:
        return _losses.binary_cross_entropy_with_logits(
            input, target, self.weight, reduction=self.reduction, pos_weight=self.pos_weight
        )


class _ClassLoss(_Loss):
    def __init__(
        self, weight: Any = None, *, ignore_index: int = -100, reduction: str = "mean"
    ) -> None:
        super().__init__(reduction=reduction)
        self.weight = self._kept(weight)
        self.ignore_index = integer(ignore_index, type(self).__name__, "ignore_index")


class NLLLoss(_ClassLoss):
    """:func:`nll_loss` as a module."""

    def forward(self, input: Array, target: Array) -> Array:
        return _classification.nll_loss(
            input, target, self.weight, ignore_index=self.ignore_index, reduction=self.reduction
        )


class CrossEntropyLoss(_ClassLoss):
    """:func:`cross_entropy` as a module."""

    def __init__(
        self,
        weight: Any = None,
        *,
        ignore_index: int = -100,
        reduction: str = "mean",
        label_smoothing: float = 0.0,
    ) -> None:
        super().__init__(weight, ignore_index=ignore_index, reduction=reduction)
        self.label_smoothing = fraction(label_smoothing, type(self).__name__, "label_smoothing")

    def forward(self, input: Array, target: Array) -> Array:
        return _classification.cross_entropy(
            input,
            target,
            self.weight,
            ignore_index=self.ignore_index,
            reduction=self.reduction,
            label_smoothing=self.label_smoothing,
        )
