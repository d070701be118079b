"""Where SciPy looks for this namespace's special functions, when ``SCIPY_ARRAY_API`` is set.

Without this module SciPy would convert the arguments to ndarrays. Each name is SciPy's own ufunc,
which dispatches to dualcast for traced arrays. SciPy's hypothesis tests always compute a p-value,
so the distribution functions get their densities as derivatives here. Their values come from the
host.
"""

from __future__ import annotations

import functools
import importlib
from collections.abc import Callable
from typing import Any

import numpy as np

from dualcast import special
from dualcast._transforms.rules.scalar_rules import scalar_rule

Function = Callable[..., Any]


def _gamma(a: Any, x: Any) -> Any:
    return np.exp(special.xlogy(a - 1, x) - x - special.gammaln(a))


def _beta(a: Any, b: Any, x: Any) -> Any:
    return np.exp(special.xlogy(a - 1, x) + special.xlog1py(b - 1, -x) - special.betaln(a, b))


def _chi_squared(df: Any, x: Any) -> Any:
    return _gamma(df / 2, x / 2) / 2


def _student(df: Any, t: Any) -> Any:
    tail = np.exp(-(df + 1) / 2 * np.log1p(t * t / df) - special.betaln(df / 2, 0.5))
    return tail / np.sqrt(df)


def _fisher(m: Any, n: Any, x: Any) -> Any:
    z = m * x / n
    powers = special.xlogy(m / 2 - 1, z) - (m + n) / 2 * np.log1p(z)
    return np.exp(powers - special.betaln(m / 2, n / 2)) * m / n


#: For each distribution function: the density, and the sign that it has as a slope.
_DENSITIES: dict[str, tuple[Function, int]] = {
    "gammainc": (_gamma, 1),
    "gammaincc": (_gamma, -1),
    "betainc": (_beta, 1),
    "betaincc": (_beta, -1),
    "chdtr": (_chi_squared, 1),
    "chdtrc": (_chi_squared, -1),
    "fdtr": (_fisher, 1),
    "fdtrc": (_fisher, -1),
    "stdtr": (_student, 1),
}


def _with_slope(ufunc: np.ufunc, density: Function, sign: int) -> Any:
    def on_host(*args: Any) -> Any:
        return ufunc(*args)

    on_host.__name__ = on_host.__qualname__ = f"scipy.special.{ufunc.__name__}"
    return scalar_rule(*[None] * (ufunc.nin - 1), lambda _, *args: sign * density(*args))(on_host)


@functools.cache
def __getattr__(name: str) -> Any:
    ufunc = getattr(importlib.import_module("scipy.special._ufuncs"), name, None)
    if not isinstance(ufunc, np.ufunc):
        raise AttributeError(f"scipy.special has no ufunc {name!r}")
    return _with_slope(ufunc, *_DENSITIES[name]) if name in _DENSITIES else ufunc
