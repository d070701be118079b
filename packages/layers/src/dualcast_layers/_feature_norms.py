"""Normalization within each example. It keeps no statistics, and is the same in both modes."""

from __future__ import annotations

import math
from typing import Any

import dualcast as dc
import dualcast.numpy as np
from dualcast_layers._checks import Array, Shape, as_array, narrowed, widened, wrong_input
from dualcast_layers._factory import Factory
from dualcast_layers._layer import Layer
from dualcast_layers._norm_arithmetic import mean_over, moments, rescaled, standardized
from dualcast_layers._options import count, number


class _TrailingNorm(Layer):
    def __init__(self, normalized_shape: int | Shape, affine: bool, make: Factory) -> None:
        given = normalized_shape
        lengths = given if isinstance(given, tuple | list) and given else (given,)
        who = type(self).__name__
        self.normalized_shape = tuple(count(n, who, "normalized_shape") for n in lengths)
        self.elementwise_affine = affine
        self.weight = dc.Parameter(make.full(self.normalized_shape, 1)) if affine else None

    def _checked(self, input: Array) -> tuple[Array, Shape]:
        """The input, and the axes to normalise over."""
        who, shape = type(self).__name__, self.normalized_shape
        x = as_array(input, who)
        if x.shape[-len(shape) :] != shape:
            lengths = ", ".join(map(str, shape))
            fix = "put the features last, and set normalized_shape to their shape"
            raise wrong_input(f"{who}({lengths})", f"(..., {lengths})", x, fix)
        return x, tuple(range(x.ndim - len(shape), x.ndim))


class LayerNorm(_TrailingNorm):
    """Standardises over the last axes, whose shape is ``normalized_shape`` (Ba et al., 2016).

    Attributes:
        weight, bias: of that shape, or None without ``elementwise_affine``.
    """

    def __init__(
        self,
        normalized_shape: int | Shape,
        eps: float = 1e-5,
        elementwise_affine: bool = True,
        bias: bool = True,
        device: str | None = None,
        dtype: Any = None,
    ) -> None:
        who = type(self).__name__
        self.eps, make = number(eps, who, "eps"), Factory(who, device, dtype)
        super().__init__(normalized_shape, elementwise_affine, make)
        shifts = elementwise_affine and bias
        self.bias = dc.Parameter(make.full(self.normalized_shape, 0)) if shifts else None

    def forward(self, input: Array) -> Array:
        given, axes = self._checked(input)
        x = widened(given)
        y = standardized(x, *moments(x, axes), self.eps)
        return narrowed(rescaled(y, self.weight, self.bias), given)


class RMSNorm(_TrailingNorm):
    """Divides by the root mean square over the last axes (Zhang and Sennrich, 2019).

    Args:
        eps: added to the mean square. If None, the spacing at 1 of the input's floats, which
            count as at least float32.
    """

    def __init__(
        self,
        normalized_shape: int | Shape,
        eps: float | None = None,
        elementwise_affine: bool = True,
        device: str | None = None,
        dtype: Any = None,
    ) -> None:
        who = type(self).__name__
        self.eps = None if eps is None else number(eps, who, "eps")
        super().__init__(normalized_shape, elementwise_affine, Factory(who, device, dtype))

    def forward(self, input: Array) -> Array:
        given, axes = self._checked(input)
        x = widened(given)
        eps = float(np.finfo(x.dtype).eps) if self.eps is None else self.eps
        y = x * (1 / np.sqrt(mean_over(np.square(x), axes) + eps))
        return narrowed(rescaled(y, self.weight, None), given)


class GroupNorm(Layer):
    """Standardises each example of ``(N, C, ...)`` within groups of channels (Wu and He, 2018).

    Attributes:
        weight, bias: ``(C,)``, or None without ``affine``.
    """

    def __init__(
        self,
        num_groups: int,
        num_channels: int,
        eps: float = 1e-5,
        affine: bool = True,
        device: str | None = None,
        dtype: Any = None,
        *,
        bias: bool = True,
    ) -> None:
        who = type(self).__name__
        self.num_groups = count(num_groups, who, "num_groups")
        self.num_channels = count(num_channels, who, "num_channels")
        if num_channels % num_groups:
            raise dc.ArgumentError(
                f"{who} cannot split {num_channels} channels in {num_groups} groups",
                "make num_channels a multiple of num_groups",
            )
        self.eps, self.affine = number(eps, who, "eps"), affine
        make, shape = Factory(who, device, dtype), (self.num_channels,)
        self.weight = dc.Parameter(make.full(shape, 1)) if affine else None
        self.bias = dc.Parameter(make.full(shape, 0)) if affine and bias else None

    def forward(self, input: Array) -> Array:
        who = f"{type(self).__name__}({self.num_groups}, {self.num_channels})"
        given = as_array(input, who)
        if given.shape[1:2] != (self.num_channels,):
            fix = "put the channels second, and set num_channels to their number"
            raise wrong_input(who, f"(N, {self.num_channels}, ...)", given, fix)
        size = math.prod(given.shape[1:]) // self.num_groups
        x = widened(given).reshape(len(given), self.num_groups, size)
        y = standardized(x, *moments(x, (2,)), self.eps).reshape(given.shape)
        return narrowed(rescaled(y, self.weight, self.bias, y.ndim - 2), given)
