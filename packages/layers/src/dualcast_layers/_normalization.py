"""Normalization layers."""

from __future__ import annotations

from typing import Any, ClassVar

import numpy as np

import dualcast as dc
from dualcast_layers._checks import Array, Shape, as_array, count, number, wrong_input
from dualcast_layers._initial import Factory


def _mean(x: Array, axes: Shape) -> Array:
    if isinstance(x, np.ndarray):  # unlike dualcast's, NumPy's sums drift along a leading axis
        return np.mean(x, axes, np.float64, keepdims=True).astype(x.dtype)
    return np.mean(x, axes, keepdims=True)


class _BatchNorm(dc.Module):
    #: For each rank that is accepted, the names of the axes after the channels.
    _layouts: ClassVar[dict[int, str]]

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        device: str | None = None,
        dtype: Any = None,
        *,
        bias: bool = True,
    ) -> None:
        who = type(self).__name__
        self.num_features = count(num_features, who, "num_features")
        self.eps = number(eps, who, "eps")
        self.momentum = None if momentum is None else number(momentum, who, "momentum")
        if self.momentum is not None and self.momentum > 1:
            raise dc.ArgumentError(f"{who} got momentum={momentum}", "give a number from 0 to 1")
        self.affine, self.track_running_stats = affine, track_running_stats
        make, shape = Factory(who, device, dtype), (self.num_features,)
        self.weight = dc.Parameter(make.full(shape, 1)) if affine else None
        self.bias = dc.Parameter(make.full(shape, 0)) if affine and bias else None
        self.running_mean: Any = None
        self.running_var: Any = None
        self.num_batches_tracked: Any = None
        if track_running_stats:
            self.running_mean = dc.State(make.full(shape, 0))
            self.running_var = dc.State(make.full(shape, 1))
            self.num_batches_tracked = dc.State(make.placed(np.zeros((), np.int64)))

    def reset_running_stats(self) -> None:
        """Forget the batches seen so far."""
        if self.running_mean is not None:
            self.running_mean.value = np.zeros_like(self.running_mean.value)
            self.running_var.value = np.ones_like(self.running_var.value)
            self.num_batches_tracked.value = np.zeros_like(self.num_batches_tracked.value)

    def forward(self, input: Array) -> Array:
        x = self._checked(input)
        channels = (-1, *(1,) * (x.ndim - 2))
        # Squares overflow float16 from 256 on.
        wide = x.astype(np.promote_types(x.dtype, np.float32), copy=False)
        if self.training or self.running_mean is None:
            centered, variance = self._by_batch(wide)
        else:
            centered = wide - self.running_mean.reshape(channels)
            variance = self.running_var.reshape(channels)
        scale = 1 / np.sqrt(variance + self.eps)
        y = centered * (scale if self.weight is None else scale * self.weight.reshape(channels))
        y = y if self.bias is None else y + self.bias.reshape(channels)
        return y.astype(x.dtype) if x.dtype == np.float16 else y

    def _checked(self, input: Array) -> Array:
        who = type(self).__name__
        x = as_array(input, who)
        if x.ndim not in self._layouts or x.shape[1] != self.num_features:
            raise wrong_input(
                f"{who}({self.num_features})",
                " or ".join(f"(N, {self.num_features}{rest})" for rest in self._layouts.values()),
                x,
                "put the batch first and the channels second, and set num_features to their number",
            )
        return x

    def _by_batch(self, x: Array) -> tuple[Array, Array]:
        """The input less its mean, and its variance. In training, both go into the running ones."""
        size = x.size // self.num_features
        if size < 2:
            raise dc.ShapeError(
                f"{type(self).__name__} needs more than one value a channel to estimate a "
                f"variance, and got shape {x.shape}",
                "use a larger batch (drop a last batch of one), or the running statistics: "
                "model.eval()",
            )
        axes = (0, *range(2, x.ndim))
        mean = _mean(x, axes)
        # Two passes: the mean of squares less the squared mean would cancel.
        centered = x - mean
        variance = _mean(np.square(centered), axes)
        if self.track_running_stats and self.running_mean is not None:
            self._track(mean.reshape(-1), variance.reshape(-1) * (size / (size - 1)))
        return centered, variance

    def _track(self, mean: Array, unbiased_variance: Array) -> None:
        batches = self.num_batches_tracked.value + 1
        share = 1 / batches.astype(mean.dtype) if self.momentum is None else self.momentum
        for cell, new in ((self.running_mean, mean), (self.running_var, unbiased_variance)):
            cell.value = ((1 - share) * cell.value + share * new).astype(cell.dtype)
        self.num_batches_tracked.value = batches


class BatchNorm1d(_BatchNorm):
    """Standardises each channel of ``(N, C)`` or ``(N, C, L)`` over the other axes.

    In training it uses the batch's mean and biased variance, and moves the running statistics
    towards that mean and the unbiased variance. After ``eval()`` it uses the running statistics.

    Args:
        num_features: C.
        momentum: the share of each batch in the running statistics. None gives all batches the
            same share.
        affine: whether to learn ``weight`` and, unless ``bias=False``, ``bias``.
        track_running_stats: if False, the batch's statistics serve in both modes.

    Attributes:
        weight, bias, running_mean, running_var: ``(C,)``, or None.
        num_batches_tracked: an int64 scalar, or None.
    """

    _layouts: ClassVar[dict[int, str]] = {2: "", 3: ", L"}


class BatchNorm2d(_BatchNorm):
    """:class:`BatchNorm1d` for images of shape ``(N, C, H, W)``."""

    _layouts: ClassVar[dict[int, str]] = {4: ", H, W"}
