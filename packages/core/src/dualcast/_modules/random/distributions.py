"""The distributions of ``dualcast.random``. Their parameters may be arrays, and traced.

A draw is made on ``device``; else on its parameters' device; else on the current one.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from dualcast._backend.places import at
from dualcast._backend.registry import find_place
from dualcast._base.errors import ArgumentError, DTypeError
from dualcast._base.types import INDEX, DType, Shape, Value
from dualcast._engine.boundary import as_result
from dualcast._engine.handles import handle
from dualcast._engine.ops import scalar
from dualcast._engine.ops.chain import add, cast
from dualcast._engine.ops.structure import broadcast
from dualcast._engine.placement import place_for
from dualcast._engine.state.interrupts import recovering
from dualcast._modules.random import streams
from dualcast._numpy.promotion import as_dtype, operand, refuse_where, value_of
from dualcast._numpy.views import as_shape


def _dtype(dtype: Any, kinds: str) -> DType:
    result: DType = np.dtype(dtype)
    if result.kind not in kinds:
        wanted = "a float" if kinds == "f" else "an integer"
        raise DTypeError(f"cannot draw these values as {result}", f"give {wanted} dtype")
    return result


def _shape(shape: Any) -> Shape:
    result = as_shape(shape)
    if min(result, default=0) < 0:
        raise ArgumentError(f"cannot draw an array of shape {result}", "give lengths of 0 or more")
    return result


def _parameter(x: Any, shape: Shape, dtype: DType) -> Value:
    value = as_dtype(operand(x), dtype)
    broadcast.infer([value], {"shape": shape})  # it may not make the draw larger
    return value


def _top(bits: Value, dtype: DType) -> tuple[Value, int]:
    """Integers from as many of the top bits as a float dtype holds, and how many that is."""
    digits = min(int(np.finfo(dtype).nmant) + 1, 53)
    return cast(scalar.right_shift(bits, 64 - digits), INDEX), digits


def _unit(bits: Value, dtype: DType) -> Value:
    """Evenly spaced floats in [0, 1)."""
    whole, digits = _top(bits, dtype)
    return scalar.multiply(cast(whole, dtype), 2.0**-digits)


def _on_device(device: str | None, *parameters: Any) -> at:
    return at(place_for(parameters) if device is None else find_place(device))


@recovering
def uniform(
    shape: Any = (),
    low: Any = 0.0,
    high: Any = 1.0,
    *,
    dtype: Any = np.float64,
    device: str | None = None,
) -> Any:
    """Floats from ``low`` up to ``high``."""
    with _on_device(device, low, high):
        shape, dtype = _shape(shape), _dtype(dtype, "f")
        low, high = _parameter(low, shape, dtype), _parameter(high, shape, dtype)
        return as_result(low + (high - low) * _unit(streams.draw(shape), dtype), fresh=True)


@recovering
def normal(
    shape: Any = (),
    loc: Any = 0.0,
    scale: Any = 1.0,
    *,
    dtype: Any = np.float64,
    device: str | None = None,
) -> Any:
    """Normal floats with mean ``loc`` and standard deviation ``scale``."""
    with _on_device(device, loc, scale):
        shape, dtype = _shape(shape), _dtype(dtype, "f")
        loc, scale = _parameter(loc, shape, dtype), _parameter(scale, shape, dtype)
        bits, wide = streams.draw(shape), np.promote_types(dtype, np.float32)
        radius = scalar.sqrt(-2 * scalar.log(1 - _unit(bits, wide)))  # Box and Muller's transform
        standard = radius * scalar.cos(2 * math.pi * _unit(streams.mixed(bits), wide))
        return as_result(loc + scale * cast(standard, dtype), fresh=True)


@recovering
def bernoulli(shape: Any = (), p: Any = 0.5, *, device: str | None = None) -> Any:
    """Booleans that are True with probability ``p``."""
    with _on_device(device, p):
        shape = _shape(shape)
        p = _parameter(p, shape, np.promote_types(value_of(p).dtype, np.float32))
        valid = scalar.less_equal(0, p) & scalar.less_equal(p, 1)
        refuse_where(handle(~valid), "p is {}", "give a probability from 0 to 1", p)
        # The same as uniform() < p, but a Python float then needs no float64 on the device.
        whole, digits = _top(streams.draw(shape), p.dtype)
        bound = cast(scalar.ceil(scalar.multiply(p, 2.0**digits)), INDEX)
        return as_result(scalar.less(whole, bound), fresh=True)


@recovering
def integers(
    shape: Any, low: Any, high: Any = None, *, dtype: Any = np.int64, device: str | None = None
) -> Any:
    """Integers from ``low`` up to but not including ``high``; from 0 to ``low`` without it."""
    with _on_device(device, low, high):
        shape, dtype = _shape(shape), _dtype(dtype, "iu")
        bounds = (0, low) if high is None else (low, high)
        low, high = (_parameter(bound, shape, INDEX) for bound in bounds)
        limits = np.iinfo(dtype)
        valid = scalar.less(low, high) & scalar.less_equal(int(limits.min), low)
        valid = valid & scalar.less_equal(
            scalar.subtract(high, 1), min(int(limits.max), (1 << 63) - 1)
        )
        cause = f"there are no {dtype} values, or not all, from {{}} up to {{}}"
        refuse_where(handle(~valid), cause, "give low < high, in the dtype's range", low, high)
        span = cast(scalar.subtract(high, low), streams.BITS)
        offset = cast(scalar.remainder(streams.draw(shape), span), INDEX)
        return as_result(cast(add(low, offset), dtype), fresh=True)
