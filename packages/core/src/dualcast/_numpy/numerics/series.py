"""The series of ``numpy.polynomial``: powers, Chebyshev, Legendre, Laguerre and Hermite.

NumPy does not dispatch these through ``__array_function__``, so they are reached through
``dualcast.numpy``, which imports this module when it is asked for one.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy import polynomial

from dualcast._numpy import views
from dualcast._numpy.arrays.manipulation import stack
from dualcast._numpy.dispatch import implements, known_argument
from dualcast._numpy.numerics.polynomials import Fit
from dualcast._numpy.promotion import inexact_handle, operand
from dualcast._numpy.views import as_handle, as_lengths, constant

#: For a degree ``n``: the (a, b, c) for which ``P[n + 1] = (a x + b) P[n] - c P[n - 1]``.
Recurrence = Callable[[int], tuple[float, float, float]]

_FAMILIES: dict[tuple[Any, str], Recurrence] = {
    (polynomial.polynomial, "poly"): lambda n: (1, 0, 0),
    (polynomial.chebyshev, "cheb"): lambda n: (2 if n else 1, 0, 1),
    (polynomial.legendre, "leg"): lambda n: ((2 * n + 1) / (n + 1), 0, n / (n + 1)),
    (polynomial.laguerre, "lag"): lambda n: (-1 / (n + 1), (2 * n + 1) / (n + 1), n / (n + 1)),
    (polynomial.hermite, "herm"): lambda n: (2, 0, 2 * n),
    (polynomial.hermite_e, "herme"): lambda n: (1, 0, n),
}


def _value(recurrence: Recurrence) -> Callable[..., Any]:
    def value(x: Any, c: Any, tensor: bool = True) -> Any:
        """By Clenshaw's method, which for plain powers is Horner's."""
        x, terms = operand(x), views.at_least(inexact_handle(c), 1)
        terms = terms.reshape(terms.shape + (1,) * np.ndim(x)) if tensor else terms
        # NumPy adds this 0, which is NaN for an infinite x, only to a constant and to powers.
        is_powers = not recurrence(1)[2]
        current, previous = terms[-1] + x * 0 if is_powers or len(terms) == 1 else terms[-1], None
        for n in reversed(range(len(terms) - 1)):
            (a, b, _), (_, _, weight) = recurrence(n), recurrence(n + 1)
            following = terms[n] + (a * x + b) * current
            if weight and previous is not None:
                following = following - weight * previous
            current, previous = following, current
        return current

    return value


def _members(recurrence: Recurrence, x: Any) -> Iterator[Any]:
    a, b, _ = recurrence(0)
    current, previous = a * x + b, x * 0 + 1
    yield previous
    for a, b, c in map(recurrence, itertools.count(1)):
        yield current
        current, previous = (a * x + b) * current - (c and c * previous), current


def _vander(recurrence: Recurrence) -> Callable[..., Any]:
    def vander(x: Any, deg: int) -> Any:
        members = _members(recurrence, views.at_least(inexact_handle(x), 1))
        return stack(list(itertools.islice(members, as_lengths(deg)[0] + 1)), -1)

    return vander


def _fit(recurrence: Recurrence) -> Callable[..., Any]:
    def fit(x: Any, y: Any, deg: Any, rcond: Any = None, full: bool = False, w: Any = None) -> Any:
        """``deg`` is the highest degree, or a list of the only ones to use."""
        top = max(as_lengths(deg))
        columns = sorted(as_lengths(deg)) if np.iterable(deg) else list(range(top + 1))
        found = Fit(lambda points: _vander(recurrence)(points, top)[:, columns], x, y, rcond, w)
        used = as_handle(found.coefficients)
        result = np.zeros_like(used, shape=(top + 1, *used.shape[1:]))
        result[columns] = used
        return (result, found.diagnosis) if full else result

    return fit


def _mapped(function: Any, c: Any, axis: int, *options: Any) -> Any:
    """NumPy's ``function`` is linear in the coefficients, so it can give its own matrix."""
    terms = views.moveaxis(views.at_least(inexact_handle(c), 1), axis, -1)
    matrix = function(np.eye(terms.shape[-1], dtype=terms.dtype), *map(known_argument, options))
    # Not a matrix product, in which an infinite coefficient would spoil those it has no part in.
    used = np.where(constant(matrix != 0), terms[..., None, :], 0)
    return views.moveaxis(np.sum(used * constant(matrix), -1), -1, axis)


def _derivative(function: Any) -> Callable[..., Any]:
    def derivative(c: Any, m: int = 1, scl: Any = 1, axis: int = 0) -> Any:
        return _mapped(function, c, axis, m, scl)

    return derivative


def _integral(function: Any) -> Callable[..., Any]:
    def integral(
        c: Any, m: int = 1, k: Any = (), lbnd: Any = 0, scl: Any = 1, axis: int = 0
    ) -> Any:
        result = _mapped(function, c, axis, m, (), lbnd, scl)
        lowest = function([0], m, known_argument(k), lbnd, scl)  # what the constants add
        added = np.pad(lowest, (0, result.shape[axis] - len(lowest))).astype(result.dtype)
        # NumPy finds the constants by evaluating the series, which gives NaN unless it is finite.
        finite = np.all(np.isfinite(views.moveaxis(result, axis, -1)), -1, keepdims=True)
        spared = finite | constant(np.arange(len(added)) >= m)
        return result + views.moveaxis(np.where(spared, constant(added), np.nan), -1, axis)

    return integral


for (_module, _prefix), _recurrence in _FAMILIES.items():
    for _suffix, _make in {"val": _value, "vander": _vander, "fit": _fit}.items():
        implements(getattr(_module, _prefix + _suffix))(_make(_recurrence))
    for _suffix, _map in {"der": _derivative, "int": _integral}.items():
        _function = getattr(_module, _prefix + _suffix)
        implements(_function)(_map(_function))
