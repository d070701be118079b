"""Polynomials as vectors of coefficients, the highest power first."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from dualcast._backend.places import on_host
from dualcast._base.errors import ArgumentError, ShapeError
from dualcast._engine.handles import handle
from dualcast._engine.levels import Tracer
from dualcast._engine.stage import folded
from dualcast._numpy import views
from dualcast._numpy.arrays.manipulation import concatenate, stack
from dualcast._numpy.arrays.padding import pad
from dualcast._numpy.dispatch import implements, unsupported_argument
from dualcast._numpy.numerics.convolution import convolve
from dualcast._numpy.numerics.statistics import squared_size
from dualcast._numpy.promotion import refuse_where, value_of
from dualcast._numpy.views import as_handle, as_lengths, constant, require_vectors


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
    return convolve(*[_without_leading_zeros(_coefficients(np.polymul, a)) for a in (a1, a2)])


def _without_leading_zeros(x: Any) -> Any:
    """As in NumPy. A traced zero is refused: dropping it loses a derivative, and sets a shape."""
    if len(x) < 2:
        return x if len(x) else np.zeros_like(x, shape=1)
    value = folded(value_of(x))
    if not isinstance(value, Tracer):
        return x[min(np.flatnonzero(on_host(value)), default=-1) :]
    cause = "polymul got a traced polynomial whose first coefficient is 0, which NumPy would drop"
    refuse_where(x[0] == 0, cause, "use np.convolve, which keeps leading zeros")
    return x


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


@implements(np.roots)
def roots(p: Any) -> Any:
    """The eigenvalues of the companion matrix."""
    x = _coefficients(np.roots, p) * 1.0
    # NumPy drops such zeros before it computes, and so the derivatives in them would be lost.
    cause = "roots got a polynomial whose first or last coefficient is 0"
    refuse_where(x[:: max(len(x) - 1, 1)] == 0, cause, "leave that coefficient out")
    if len(x) < 2:
        return np.zeros_like(x, float, shape=0)
    below = constant(np.eye(len(x) - 2, len(x) - 1, dtype=x.dtype))
    return np.linalg.eigvals(concatenate([(-x[1:] / x[0])[None], below]))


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
    fit = Fit(lambda points: vander(points, as_lengths(deg)[0] + 1), x, y, rcond, w)
    if full or not cov:
        return (fit.coefficients, *fit.diagnosis) if full else fit.coefficients
    return fit.coefficients, fit.covariance(scaled=cov != "unscaled")


class Fit:
    """A weighted least-squares fit of the columns that ``basis`` gives at the points ``x``."""

    def __init__(self, basis: Callable[[Any], Any], x: Any, y: Any, rcond: Any, w: Any) -> None:
        points, values = as_handle(x) + 0.0, as_handle(y) + 0.0
        require_vectors("a fit", points)
        if values.ndim not in (1, 2) or len(values) != len(points):
            raise ShapeError(
                f"a fit got {len(points)} points and values of shape {values.shape}",
                "give one value, or one row of values, for each point",
            )
        rcond = len(points) * np.finfo(points.dtype).eps if rcond is None else rcond
        design, column = basis(points), (-1, *[1] * (values.ndim - 1))
        if w is not None:
            design, values = design * as_handle(w)[:, None], values * as_handle(w).reshape(column)
        # Columns of equal length keep the problem well conditioned.
        squares = np.sum(squared_size(design), 0)
        self.scale = np.sqrt(np.where(squares == 0, 1, squares))
        self.design, self.values = design / self.scale, values
        self.solution, *diagnosis = np.linalg.lstsq(self.design, values, rcond)
        self.coefficients = self.solution / self.scale.reshape(column)
        self.diagnosis = [*diagnosis, rcond]

    def covariance(self, *, scaled: bool) -> Any:
        result = np.linalg.inv(self.design.T @ self.design) / np.outer(self.scale, self.scale)
        result = result if self.values.ndim == 1 else result[..., None]
        if not scaled:
            return result
        if (freedom := len(self.design) - len(self.scale)) < 1:
            raise ShapeError("too few points to scale the covariance", "lower the degree")
        return result * np.sum(squared_size(self.design @ self.solution - self.values), 0) / freedom
