"""Polynomials as vectors of coefficients, the highest power first."""

from __future__ import annotations

from typing import Any

import numpy as np

from dualcast._base.errors import ArgumentError, ShapeError
from dualcast._numpy import views
from dualcast._numpy.building import concatenate, stack
from dualcast._numpy.dispatch import implements, unsupported_argument
from dualcast._numpy.filters import convolve
from dualcast._numpy.padding import pad
from dualcast._numpy.promotion import value_of
from dualcast._numpy.views import as_handle, as_lengths, constant, require_vectors
from dualcast._trace.handles import handle


def _coefficients(function: Any, p: Any) -> Any:
    if isinstance(p, np.poly1d):
        raise unsupported_argument(function, "a poly1d cannot hold the result; pass its .coeffs")
    x = views.at_least(handle(value_of(p)), 1)
    require_vectors(function.__name__, x, empty=True)
    return x


@implements(np.polyval)
def polyval(p: Any, x: Any) -> Any:
    x = handle(value_of(x))
    y = np.zeros_like(x)
    for coefficient in as_handle(p):
        y = y * x + coefficient
    return y


def _equally_long(function: Any, *polynomials: Any) -> list[Any]:
    vectors = [_coefficients(function, p) for p in polynomials]
    return [pad(x, (max(map(len, vectors)) - len(x), 0)) for x in vectors]


@implements(np.polyadd)
def polyadd(a1: Any, a2: Any) -> Any:
    return np.add(*_equally_long(np.polyadd, a1, a2))


@implements(np.polysub)
def polysub(a1: Any, a2: Any) -> Any:
    return np.subtract(*_equally_long(np.polysub, a1, a2))


@implements(np.polymul)
def polymul(a1: Any, a2: Any) -> Any:
    """Leading zeros stay, since they may have derivatives."""
    return convolve(_coefficients(np.polymul, a1), _coefficients(np.polymul, a2))


@implements(np.polyder)
def polyder(p: Any, m: int = 1) -> Any:
    x = _coefficients(np.polyder, p)
    for _ in range(*as_lengths(m)):
        x = x[:-1] * constant(np.arange(len(x) - 1, 0, -1))
    return x


@implements(np.polyint)
def polyint(p: Any, m: int = 1, k: Any = None) -> Any:
    x, (count,) = _coefficients(np.polyint, p), as_lengths(m)
    starts = views.at_least(0.0 if k is None else k, 1)
    if 1 != len(starts) < count:
        raise ArgumentError(
            f"polyint got {len(starts)} constants for {count} integrals", "give one, or one each"
        )
    for i in range(count):
        x = concatenate([x / constant(np.arange(len(x), 0, -1)), starts[i % len(starts)][None]])
    return x


@implements(np.poly)
def poly(seq_of_zeros: Any) -> Any:
    roots = views.at_least(seq_of_zeros, 1)
    if roots.ndim > 1 or roots.dtype.kind == "c":
        raise unsupported_argument(np.poly, "anything but a vector of real roots")
    roots = roots.astype(np.mintypecode(roots.dtype.char))
    x = np.ones_like(as_handle(roots), shape=1)
    for root in roots:
        x = pad(x, (0, 1)) - pad(root * x, (1, 0))
    return x if len(roots) else 1.0


@implements(np.vander)
def vander(x: Any, N: int | None = None, increasing: bool = False) -> Any:
    points = handle(value_of(x))
    require_vectors("vander", points, empty=True)
    (count,) = as_lengths(len(points) if N is None else N)
    powers = [np.ones_like(points, np.promote_types(points.dtype, int))]
    for _ in range(count - 1):
        powers.append(powers[-1] * points)
    return stack(powers if increasing else powers[::-1], 1)[:, :count]


@implements(np.polyfit)
def polyfit(
    x: Any, y: Any, deg: int, rcond: Any = None, full: bool = False, w: Any = None, cov: Any = False
) -> Any:
    points, values = as_handle(x) + 0.0, as_handle(y) + 0.0
    require_vectors("polyfit", points)
    if values.ndim not in (1, 2) or len(values) != len(points):
        raise ShapeError(
            f"polyfit got {len(points)} points and values of shape {values.shape}",
            "give one value, or one row of values, for each point",
        )
    rcond = len(points) * np.finfo(points.dtype).eps if rcond is None else rcond
    design, column = vander(points, as_lengths(deg)[0] + 1), (-1, *[1] * (values.ndim - 1))
    if w is not None:
        design, values = design * as_handle(w)[:, None], values * as_handle(w).reshape(column)
    # Columns of equal length keep the problem well conditioned.
    scale = np.sqrt(np.sum(design * design, 0))
    design = design / scale
    solution, *diagnosis = np.linalg.lstsq(design, values, rcond)
    coefficients = solution / scale.reshape(column)
    if full or not cov:
        return (coefficients, *diagnosis, rcond) if full else coefficients
    covariance = np.linalg.inv(design.T @ design) / np.outer(scale, scale)
    covariance = covariance if values.ndim == 1 else covariance[..., None]
    if cov == "unscaled":
        return coefficients, covariance
    if (freedom := len(points) - len(scale)) < 1:
        raise ShapeError("polyfit has too few points to scale the covariance", "lower the degree")
    return coefficients, covariance * np.sum(abs(design @ solution - values) ** 2, 0) / freedom
