"""Activations on each element. They also take scalars, so they fuse inside ``dc.elementwise``.

Each formula suits arrays and scalars. It selects before it exponentiates, so nothing overflows,
NaN stays NaN, and the slope at a corner is PyTorch's.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import dualcast as dc
import dualcast.numpy as np
from dualcast.extend import portable
from dualcast.special import erfc
from dualcast_layers._checks import Array, as_array
from dualcast_layers._options import choice, positive, require_ordered

#: Outside jit, each NumPy call is a pass over memory. From this size on, compiling one kernel pays.
_WORTH_A_KERNEL = 1 << 15


def _is_scalar(x: Any) -> bool:
    # In a kernel, which of these types x has may depend on the element.
    if isinstance(x, (int, float, np.generic, np.ndarray)):
        return np.ndim(x) == 0
    return getattr(x, "ndim", None) == 0


def _scalar_or_array(x: Any) -> Array:
    """A scalar as it is, so that a kernel can hold the call, and anything else as a real array."""
    return x if _is_scalar(x) else as_array(x, "an activation")


def _each_element(formula: Callable[..., Array], x: Array, *options: Any) -> Array:
    x = _scalar_or_array(x)
    large = not _is_scalar(x) and x.size >= _WORTH_A_KERNEL
    if large and dc.explain(formula, x, *options).strategy == "fused":
        return dc.broadcast(formula, x, *options)
    return formula(x, *options)


def _relu(x: Array) -> Array:
    # np.maximum would share the tie at 0, and give a slope of one half.
    return np.where(x <= 0, 0, x)


@portable
def relu(input: Array) -> Array:
    """``max(input, 0)``. The slope at 0 is 0."""
    return _each_element(_relu, input)


def _leaky_relu(x: Array, slope: Any) -> Array:
    return np.where(x > 0, x, x * slope)


@portable
def leaky_relu(input: Array, negative_slope: float = 0.01) -> Array:
    """``input`` above 0, and ``negative_slope * input`` elsewhere."""
    return _each_element(_leaky_relu, input, negative_slope)


def _hardtanh(x: Array, low: Any, high: Any) -> Array:
    return np.where(x <= low, low, np.where(x >= high, high, x))


@portable
def hardtanh(input: Array, min_val: float = -1.0, max_val: float = 1.0) -> Array:
    """``input`` held between two bounds. The slope at a bound is 0."""
    if isinstance(min_val, (int, float)) and isinstance(max_val, (int, float)):
        require_ordered(min_val, max_val, "hardtanh")
    return _each_element(_hardtanh, input, min_val, max_val)


@portable
def relu6(input: Array) -> Array:
    """:func:`hardtanh` between 0 and 6."""
    return _each_element(_hardtanh, input, 0, 6)


def _hardsigmoid(x: Array) -> Array:
    return _hardtanh(x / 6 + 0.5, 0, 1)


@portable
def hardsigmoid(input: Array) -> Array:
    """A straight line from 0 at -3 to 1 at 3, and level outside."""
    return _each_element(_hardsigmoid, input)


def _hardswish(x: Array) -> Array:
    return x * _hardsigmoid(x)


@portable
def hardswish(input: Array) -> Array:
    """``input * hardsigmoid(input)``."""
    return _each_element(_hardswish, input)


def _elu(x: Array, alpha: Any, scale: float) -> Array:
    return scale * np.where(x > 0, x, alpha * np.expm1(np.where(x > 0, 0, x)))


@portable
def elu(input: Array, alpha: float = 1.0) -> Array:
    """``input`` above 0, and ``alpha * (exp(input) - 1)`` elsewhere."""
    return _each_element(_elu, input, alpha, 1.0)


@portable
def selu(input: Array) -> Array:
    """:func:`elu` with the two scales of Klambauer et al., 2017."""
    return _each_element(_elu, input, 1.6732632423543772, 1.0507009873554805)


@portable
def tanh(input: Array) -> Array:
    """``np.tanh``."""
    return np.tanh(_scalar_or_array(input))


def _exp_neg_abs(x: Array) -> Array:
    """``exp(-|x|)``. The sign is selected, since ``abs`` has no slope at 0.

    Both branches are right at 0. It tests the sign bit, as ``dc.strict`` reports ``x < 0`` there.
    """
    return np.exp(np.where(np.signbit(x), x, x * -1.0))


def _sigmoid(x: Array) -> Array:
    small = _exp_neg_abs(x)
    return np.where(np.signbit(x), small, 1) / (1 + small)


@portable
def sigmoid(input: Array) -> Array:
    """``1 / (1 + exp(-input))``, with value and slope accurate in both tails."""
    return _each_element(_sigmoid, input)


def _logsigmoid(x: Array) -> Array:
    return np.where(np.signbit(x), x, 0) - np.log1p(_exp_neg_abs(x))


@portable
def logsigmoid(input: Array) -> Array:
    """The logarithm of :func:`sigmoid`, accurate in both tails."""
    return _each_element(_logsigmoid, input)


def _softplus(x: Array, beta: Any, threshold: Any) -> Array:
    return np.where(x * beta > threshold, x, _logsigmoid(x * -beta) / -beta)


@portable
def softplus(input: Array, beta: float = 1.0, threshold: float = 20.0) -> Array:
    """``log(1 + exp(beta * input)) / beta``, or ``input`` where ``beta * input > threshold``."""
    if isinstance(beta, (int, float)) and not beta > 0:
        positive(beta, "softplus", "beta")
    return _each_element(_softplus, input, beta * 1.0, threshold)


def _silu(x: Array) -> Array:
    return x * _sigmoid(x)


@portable
def silu(input: Array) -> Array:
    """``input * sigmoid(input)``."""
    return _each_element(_silu, input)


def _mish(x: Array) -> Array:
    return x * np.tanh(-_logsigmoid(x * -1.0))


@portable
def mish(input: Array) -> Array:
    """``input * tanh(softplus(input))``."""
    return _each_element(_mish, input)


@dc.elementwise
def _gelu(x: Any) -> Any:
    """Always a kernel: NumPy has no error function."""
    return x * 0.5 * erfc(x * -math.sqrt(0.5))


def _gelu_by_tanh(x: Array) -> Array:
    z = _hardtanh(x, -30.0, 30.0)  # the gate is 0 or 1 from here on, and the cube stays finite
    return x * _sigmoid(math.sqrt(8 / math.pi) * (z + 0.044715 * z * z * z))


@portable
def gelu(input: Array, approximate: str = "none") -> Array:
    """``input`` times the normal distribution function of it, or the "tanh" form of that."""
    if approximate == "none":
        return _gelu(_scalar_or_array(input))
    if approximate != "tanh":
        choice(approximate, ("none", "tanh"), "gelu", "approximate")
    return _each_element(_gelu_by_tanh, input)
