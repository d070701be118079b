"""The activations as layers. ``inplace=True`` is accepted, but never overwrites the input."""

from __future__ import annotations

from typing import Any

import dualcast as dc
from dualcast_layers import _activations
from dualcast_layers._checks import Array, as_array, wrong_input
from dualcast_layers._factory import Factory
from dualcast_layers._layer import Layer
from dualcast_layers._options import choice, count, positive, real, require_ordered


class _WithInplace(Layer):
    def __init__(self, inplace: bool = False) -> None:
        self.inplace = inplace


class ReLU(_WithInplace):
    """:func:`relu` as a layer."""

    def forward(self, input: Array) -> Array:
        return _activations.relu(input)


class ReLU6(_WithInplace):
    """:func:`relu6` as a layer."""

    def forward(self, input: Array) -> Array:
        return _activations.relu6(input)


class SELU(_WithInplace):
    """:func:`selu` as a layer."""

    def forward(self, input: Array) -> Array:
        return _activations.selu(input)


class SiLU(_WithInplace):
    """:func:`silu` as a layer."""

    def forward(self, input: Array) -> Array:
        return _activations.silu(input)


class Mish(_WithInplace):
    """:func:`mish` as a layer."""

    def forward(self, input: Array) -> Array:
        return _activations.mish(input)


class Hardsigmoid(_WithInplace):
    """:func:`hardsigmoid` as a layer."""

    def forward(self, input: Array) -> Array:
        return _activations.hardsigmoid(input)


class Hardswish(_WithInplace):
    """:func:`hardswish` as a layer."""

    def forward(self, input: Array) -> Array:
        return _activations.hardswish(input)


class Tanh(Layer):
    """:func:`tanh` as a layer."""

    def forward(self, input: Array) -> Array:
        return _activations.tanh(input)


class Sigmoid(Layer):
    """:func:`sigmoid` as a layer."""

    def forward(self, input: Array) -> Array:
        return _activations.sigmoid(input)


class LogSigmoid(Layer):
    """:func:`logsigmoid` as a layer."""

    def forward(self, input: Array) -> Array:
        return _activations.logsigmoid(input)


class LeakyReLU(Layer):
    """:func:`leaky_relu` as a layer."""

    def __init__(self, negative_slope: float = 0.01, inplace: bool = False) -> None:
        self.negative_slope = real(negative_slope, type(self).__name__, "negative_slope")
        self.inplace = inplace

    def forward(self, input: Array) -> Array:
        return _activations.leaky_relu(input, self.negative_slope)


class ELU(Layer):
    """:func:`elu` as a layer."""

    def __init__(self, alpha: float = 1.0, inplace: bool = False) -> None:
        self.alpha, self.inplace = real(alpha, type(self).__name__, "alpha"), inplace

    def forward(self, input: Array) -> Array:
        return _activations.elu(input, self.alpha)


class Hardtanh(Layer):
    """:func:`hardtanh` as a layer."""

    def __init__(self, min_val: float = -1.0, max_val: float = 1.0, inplace: bool = False) -> None:
        who = type(self).__name__
        self.min_val, self.max_val = real(min_val, who, "min_val"), real(max_val, who, "max_val")
        require_ordered(self.min_val, self.max_val, who)
        self.inplace = inplace

    def forward(self, input: Array) -> Array:
        return _activations.hardtanh(input, self.min_val, self.max_val)


class Softplus(Layer):
    """:func:`softplus` as a layer."""

    def __init__(self, beta: float = 1.0, threshold: float = 20.0) -> None:
        who = type(self).__name__
        self.beta, self.threshold = positive(beta, who, "beta"), real(threshold, who, "threshold")

    def forward(self, input: Array) -> Array:
        return _activations.softplus(input, self.beta, self.threshold)


class GELU(Layer):
    """:func:`gelu` as a layer."""

    def __init__(self, approximate: str = "none") -> None:
        self.approximate = choice(approximate, ("none", "tanh"), type(self).__name__, "approximate")

    def forward(self, input: Array) -> Array:
        return _activations.gelu(input, self.approximate)


class PReLU(Layer):
    """:class:`LeakyReLU` with learnt slopes, ``weight``: one, or one for each channel on axis 1."""

    def __init__(
        self,
        num_parameters: int = 1,
        init: float = 0.25,
        device: str | None = None,
        dtype: Any = None,
    ) -> None:
        who = type(self).__name__
        self.num_parameters = count(num_parameters, who, "num_parameters")
        self.init = real(init, who, "init")
        self.weight = dc.Parameter(Factory(who, device, dtype).full((num_parameters,), init))

    def forward(self, input: Array) -> Array:
        who, channels = type(self).__name__, self.num_parameters
        x = as_array(input, who)
        if channels > 1 and x.shape[1:2] != (channels,):
            fix = "put the channels second, and set num_parameters to their number or to 1"
            raise wrong_input(f"{who}({channels})", f"(N, {channels}, ...)", x, fix)
        shape = (channels, *(1,) * (x.ndim - 2)) if channels > 1 else ()
        return _activations.leaky_relu(x, self.weight.reshape(shape))
