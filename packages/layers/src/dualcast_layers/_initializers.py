"""The functions of ``dualcast_layers.init``."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

import dualcast as dc
from dualcast_layers._checks import Array, Shape, array_and_type, placed_like
from dualcast_layers._options import choice, number, positive, real, require_ordered

_LINEAR = ["linear", *(f"conv{kind}{n}d" for kind in ("", "_transpose") for n in (1, 2, 3))]
_GAINS = dict.fromkeys([*_LINEAR, "sigmoid"], 1.0) | {"tanh": 5 / 3, "relu": 2**0.5, "selu": 0.75}


def _shape(tensor: Any, who: str, least_rank: int = 0) -> Shape:
    if tensor is None or isinstance(tensor, int | float | list | tuple | dc.Module):
        raise dc.DTypeError(
            f"{who} fills a parameter or an array, and got a {type(tensor).__name__}",
            "pass layer.weight, and pass over a bias that is None",
        )
    _, shape, dtype = array_and_type(tensor, who, "tensor")
    if dtype.kind != "f":
        raise dc.DTypeError(f"{who} got an array of dtype {dtype}", "give floats")
    if len(shape) < least_rank:
        raise dc.ShapeError(
            f"{who} needs a weight of shape (outputs, inputs, ...), and got shape {shape}",
            "fill a bias with zeros_ or uniform_",
        )
    return shape


def _filled(tensor: Any, values: Array) -> Any:
    array, _, dtype = array_and_type(tensor, "an initialiser", "tensor")
    values = placed_like(array, dc.numpy.asarray(values, dtype))
    if isinstance(tensor, dc.State):
        tensor.value = values
    else:
        tensor[...] = values
    return tensor


def constant_(tensor: Any, val: float) -> Any:
    """One value everywhere."""
    return _filled(tensor, np.full(_shape(tensor, "constant_"), real(val, "constant_", "val")))


def zeros_(tensor: Any) -> Any:
    """Zeros."""
    return _filled(tensor, np.zeros(_shape(tensor, "zeros_")))


def ones_(tensor: Any) -> Any:
    """Ones."""
    return _filled(tensor, np.ones(_shape(tensor, "ones_")))


def eye_(tensor: Any) -> Any:
    """The identity matrix, which need not be square."""
    shape = _shape(tensor, "eye_", 2)
    if len(shape) > 2:
        raise dc.ShapeError(f"eye_ got shape {shape}", "give a matrix")
    return _filled(tensor, np.eye(shape[0], shape[1]))


def _bounds(a: float, b: float, who: str) -> tuple[float, float]:
    a, b = real(a, who, "a"), real(b, who, "b")
    require_ordered(a, b, who)
    return a, b


def uniform_(tensor: Any, a: float = 0.0, b: float = 1.0) -> Any:
    """Uniform from ``a`` to ``b``."""
    shape = _shape(tensor, "uniform_")
    return _filled(tensor, dc.random.uniform(shape, *_bounds(a, b, "uniform_")))


def normal_(tensor: Any, mean: float = 0.0, std: float = 1.0) -> Any:
    """Normal."""
    mean, std = real(mean, "normal_", "mean"), number(std, "normal_", "std")
    return _filled(tensor, dc.random.normal(_shape(tensor, "normal_"), mean, std))


def trunc_normal_(
    tensor: Any, mean: float = 0.0, std: float = 1.0, a: float = -2.0, b: float = 2.0
) -> Any:
    """Normal, but only between the values ``a`` and ``b``, however far out in a tail those are."""
    who = "trunc_normal_"
    shape, mean, std = _shape(tensor, who), real(mean, who, "mean"), positive(std, who, "std")
    a, b = _bounds(a, b, who)
    standard = _truncated(math.prod(shape), (a - mean) / std, (b - mean) / std)
    return _filled(tensor, np.clip(mean + std * standard, a, b).reshape(shape))


def _truncated(size: int, low: float, high: float) -> Array:
    """By rejection from uniform draws, over the part where the density is not negligible."""
    peak = min(max(low, 0), high)
    reach = math.sqrt(peak**2 + 72)  # the density has fallen by exp(-36) here
    if not math.isfinite(reach):
        raise dc.ArgumentError("trunc_normal_ got no finite value to draw", "check mean, a and b")
    parts, missing = [np.zeros(0)], size
    while missing:
        tries = max(missing, 256)
        z = dc.random.uniform(tries, max(low, -reach), min(high, reach))
        parts.append(z[dc.random.uniform(tries) < np.exp((peak - z) * (peak + z) / 2)][:missing])
        missing -= len(parts[-1])
    return np.concatenate(parts)


def calculate_gain(nonlinearity: str, param: float | None = None) -> float:
    """The factor that makes up for an activation. ``param`` is the slope of "leaky_relu"."""
    who = "calculate_gain"
    if choice(nonlinearity, [*_GAINS, "leaky_relu"], who, "nonlinearity") in _GAINS:
        return _GAINS[nonlinearity]
    return math.sqrt(2 / (1 + (0.01 if param is None else real(param, who, "param")) ** 2))


def _fans(tensor: Any, who: str) -> dict[str, int]:
    outputs, inputs, *kernel = _shape(tensor, who, 2)
    size = math.prod(kernel)
    return {"fan_in": max(inputs * size, 1), "fan_out": max(outputs * size, 1)}


def _xavier_std(tensor: Any, gain: float, who: str) -> float:
    return number(gain, who, "gain") * math.sqrt(2 / sum(_fans(tensor, who).values()))


def _kaiming_std(tensor: Any, a: float, mode: str, nonlinearity: str, who: str) -> float:
    fans = _fans(tensor, who)
    return calculate_gain(nonlinearity, a) / math.sqrt(fans[choice(mode, fans, who, "mode")])


def _uniform_with(tensor: Any, std: float) -> Any:
    return uniform_(tensor, -math.sqrt(3) * std, math.sqrt(3) * std)


def xavier_uniform_(tensor: Any, gain: float = 1.0) -> Any:
    """Uniform with a variance of ``2 * gain**2 / (fan_in + fan_out)`` (Glorot and Bengio, 2010)."""
    return _uniform_with(tensor, _xavier_std(tensor, gain, "xavier_uniform_"))


def xavier_normal_(tensor: Any, gain: float = 1.0) -> Any:
    """Normal with the variance of :func:`xavier_uniform_`."""
    return normal_(tensor, 0, _xavier_std(tensor, gain, "xavier_normal_"))


def kaiming_uniform_(
    tensor: Any, a: float = 0, mode: str = "fan_in", nonlinearity: str = "leaky_relu"
) -> Any:
    """Uniform with a variance of ``calculate_gain(nonlinearity, a)**2 / fan`` (He et al., 2015)."""
    return _uniform_with(tensor, _kaiming_std(tensor, a, mode, nonlinearity, "kaiming_uniform_"))


def kaiming_normal_(
    tensor: Any, a: float = 0, mode: str = "fan_in", nonlinearity: str = "leaky_relu"
) -> Any:
    """Normal with the variance of :func:`kaiming_uniform_`."""
    return normal_(tensor, 0, _kaiming_std(tensor, a, mode, nonlinearity, "kaiming_normal_"))


def orthogonal_(tensor: Any, gain: float = 1) -> Any:
    """``gain`` times orthonormal rows, or columns if those are fewer. Later axes count as one."""
    shape, gain = _shape(tensor, "orthogonal_", 2), real(gain, "orthogonal_", "gain")
    rows, columns = shape[0], math.prod(shape[1:])
    q, r = np.linalg.qr(dc.random.normal((max(rows, columns), min(rows, columns))))
    q = q * np.copysign(gain, gain * np.diagonal(r))  # or QR's choice of signs would bias it
    return _filled(tensor, (q.T if rows < columns else q).reshape(shape))
