"""Seeded operands."""

from __future__ import annotations

import math
import zlib
from typing import Any

import numpy as np

from dualcast._base.types import DType
from dualcast._conformance.case import Array

DTYPES = [
    np.dtype(name)
    for name in """float32 float64 int64 bool int32 uint64 uint32 int16 uint16 int8 uint8
    float16""".split()  # noqa: SIM905
]
#: The dtypes of the quick subset.
COMMON = [DTYPES[0], DTYPES[2], DTYPES[3]]


def generator(*seed: Any) -> np.random.Generator:
    return np.random.default_rng(zlib.crc32(repr(seed).encode()))


def values(dtype: Any, *shape: int, seed: int = 0) -> Array:
    """Ordinary floats, or integers from the whole range, so that sums and products wrap."""
    dtype, rng = np.dtype(dtype), generator(shape, seed)
    if dtype.kind == "f":
        return np.asarray(rng.standard_normal(shape), dtype)
    if dtype.kind == "b":
        return np.asarray(rng.random(shape) < 0.5)
    limits = np.iinfo(dtype)
    return rng.integers(limits.min, limits.max, shape, dtype, endpoint=True)


def with_ties(dtype: DType, *shape: int) -> Array:
    """Draws from a few values, which include the extremes, both zeros and now and then NaN."""
    rng, few = generator(shape), values(dtype, 4)
    if dtype.kind == "f":
        x = rng.choice(np.array([*few, 0.0, -0.0, math.inf, -math.inf], dtype), shape)
        return np.where(rng.random(shape) < 0.04, np.copysign(dtype.type(math.nan), x), x)
    if dtype.kind == "b":
        return rng.random(shape) < np.linspace(0, 1, shape[-1])
    return rng.choice(np.array([*few, 0, np.iinfo(dtype).min, np.iinfo(dtype).max], dtype), shape)


def indices(length: int, *shape: int) -> Array:
    """With repeats, and some that are out of range at either end."""
    result = generator(length, shape).integers(-1, length + 1, shape)
    if result.size > 4:
        result.flat[1], result.flat[-2] = 1 << 40, -(1 << 40)
    return result


def edges(dtype: DType) -> Array:
    """The values at which operations go wrong."""
    if dtype.kind == "b":
        return np.array([False, True])
    if dtype.kind == "f":
        info = np.finfo(dtype)
        sizes = [0, 0.1, 0.5, 1, 1.5, 2, 2.5, 3, 7.25, 30.5, 1000, math.inf]
        sizes += [info.smallest_normal * 64, info.max / 64, 2.0**info.nmant + 1]
        return np.array([*sizes, *(-float(size) for size in sizes), math.nan], dtype)
    low, high, bits = np.iinfo(dtype).min, np.iinfo(dtype).max, 8 * dtype.itemsize
    numbers = [0, 1, 2, 3, 7, bits - 1, bits, bits + 1, 100, high // 2 + 1, high - 1, high]
    return np.array(numbers + ([-1, -2, -7, low + 1, low] if low else []), dtype)


def spread(dtype: DType, count: int, seed: int) -> Array:
    """Floats over several magnitudes, or any integers."""
    if dtype.kind != "f":
        return values(dtype, count, seed=seed)
    rng = generator(count, seed)
    return (rng.choice([-1, 1, 1], count) * 10 ** rng.uniform(-2.5, 1.8, count)).astype(dtype)
