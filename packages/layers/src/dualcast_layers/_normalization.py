"""Normalization of each channel, with running statistics for evaluation."""

from __future__ import annotations

import math
from typing import Any, ClassVar

import dualcast as dc
import dualcast.numpy as np
from dualcast_layers._checks import (
    Array,
    Shape,
    as_array,
    channels_first,
    narrowed,
    widened,
    wrong_input,
)
from dualcast_layers._factory import Factory
from dualcast_layers._layer import Layer
from dualcast_layers._norm_arithmetic import mean_over, moments, rescaled, standardized
from dualcast_layers._options import count, fraction, number, unsupported


class _ChannelNorm(Layer):
    #: Older weights lack it, and PyTorch loads them.
    optional_keys = ("num_batches_tracked",)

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
        self.momentum = None if momentum is None else fraction(momentum, who, "momentum")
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

    def _running(self, trailing: int) -> tuple[Array, Array]:
        shape = (-1, *(1,) * trailing)
        return widened(self.running_mean.reshape(shape)), widened(self.running_var.reshape(shape))

    def _tracks(self) -> bool:
        return self.track_running_stats and self.running_mean is not None

    def _track(self, share: Any, size: Any, mean: Array, variance: Array) -> None:
        """Move the running statistics towards those of ``size`` values a channel."""
        unbiased = variance * (size / (size - 1))
        for cell, new in ((self.running_mean, mean), (self.running_var, unbiased)):
            cell.value = ((1 - share) * cell.value + share * new.reshape(-1)).astype(cell.dtype)

    def _too_few(self, x: Array, fix: str) -> dc.ShapeError:
        return dc.ShapeError(
            f"{type(self).__name__} needs more than one value a channel to estimate a variance, "
            f"and got shape {x.shape}",
            fix,
        )


class _BatchNorm(_ChannelNorm):
    #: For each rank that is accepted, the names of the axes after the channels.
    _layouts: ClassVar[dict[int, str]]

    def forward(self, input: Array) -> Array:
        given = self._checked(input)
        x = widened(given)
        if self.training or self.running_mean is None:
            size, mean, variance = self._moments(x, (0, *range(2, x.ndim)))
            if self._tracks():
                batches = self.num_batches_tracked.value + 1
                share = 1 / batches.astype(x.dtype) if self.momentum is None else self.momentum
                self._track(share, size, mean, variance)
                self.num_batches_tracked.value = batches
        else:
            mean, variance = self._running(x.ndim - 2)
        y = standardized(x, mean, variance, self.eps)
        return narrowed(rescaled(y, self.weight, self.bias, x.ndim - 2), given)

    def _moments(self, x: Array, axes: Shape) -> tuple[Any, Array, Array]:
        """The number of values a channel, and their mean and biased variance with ``axes`` kept.

        A subclass may take them over more than ``x``. The number may then be a scalar array.
        """
        size = x.size // self.num_features
        if size < 2:
            fix = "use a larger batch (drop a last batch of one), or call model.eval()"
            raise self._too_few(x, fix)
        return size, *moments(x, axes)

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


class BatchNorm3d(_BatchNorm):
    """:class:`BatchNorm1d` for volumes of shape ``(N, C, D, H, W)``."""

    _layouts: ClassVar[dict[int, str]] = {5: ", D, H, W"}


class _InstanceNorm(_ChannelNorm):
    #: The names of the axes after the channels.
    _axes: ClassVar[tuple[str, ...]]

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float = 0.1,
        affine: bool = False,
        track_running_stats: bool = False,
        device: str | None = None,
        dtype: Any = None,
        *,
        bias: bool = True,
    ) -> None:
        if momentum is None and track_running_stats:
            fix = "give a number from 0 to 1: this layer does not count its batches"
            raise unsupported(type(self).__name__, "momentum", momentum, fix)
        options = eps, momentum, affine, track_running_stats
        super().__init__(num_features, *options, device, dtype, bias=bias)

    def forward(self, input: Array) -> Array:
        who = f"{type(self).__name__}({self.num_features})"
        given = channels_first(input, who, self.num_features, self._axes)
        x, rank = widened(given), len(self._axes)
        by_instance = self.training or not self._tracks()
        mean, variance = self._moments(x) if by_instance else self._running(rank)
        y = standardized(x, mean, variance, self.eps)
        return narrowed(rescaled(y, self.weight, self.bias, rank), given)

    def _moments(self, x: Array) -> tuple[Array, Array]:
        channels = x.ndim - len(self._axes) - 1
        size = math.prod(x.shape[channels + 1 :])
        if size < 2:
            raise self._too_few(x, "use a larger input, or BatchNorm")
        mean, variance = moments(x, tuple(range(channels + 1, x.ndim)))
        if self._tracks() and x.size:
            batch = tuple(range(channels))
            self._track(self.momentum, size, mean_over(mean, batch), mean_over(variance, batch))
        return mean, variance


class InstanceNorm1d(_InstanceNorm):
    """Standardises each channel of each example in ``(N, C, L)`` or ``(C, L)`` on its own.

    The arguments and attributes are those of :class:`BatchNorm1d`, but by default there are no
    parameters and no running statistics. As in PyTorch, ``num_batches_tracked`` stays 0.
    """

    _axes = ("L",)


class InstanceNorm2d(_InstanceNorm):
    """:class:`InstanceNorm1d` for ``(N, C, H, W)`` or ``(C, H, W)``."""

    _axes = ("H", "W")


class InstanceNorm3d(_InstanceNorm):
    """:class:`InstanceNorm1d` for ``(N, C, D, H, W)`` or ``(C, D, H, W)``."""

    _axes = ("D", "H", "W")
