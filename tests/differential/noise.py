"""Arbitrary numbers that are the same on both sides of a comparison."""

import math

import numpy


def noise(np, seed, shape, dtype="float64"):
    """Numbers between -1 and 1, made by ``np``, and so on the device where that makes arrays."""
    values = numpy.sin((numpy.arange(math.prod(shape)) + seed + 1.7) ** 2 * (seed % 97 + 1.3))
    return np.array(values.tolist(), dtype).reshape(shape)[()]


def weights(np, results):
    """What each result counts in the one number whose slope is compared."""
    return tuple(noise(np, 11 + i, y.shape, y.dtype) for i, y in enumerate(results))


def directions(np, args):
    """The way along which that slope is taken."""
    return tuple(noise(np, 23 + i, x.shape, x.dtype) for i, x in enumerate(args))


def floats(results):
    return tuple(y for y in results if y.dtype.kind == "f")


def inner(np, left, right):
    return sum(np.sum(a * b) for a, b in zip(left, right, strict=True)).astype("float64")
