"""Random programs give the same values and derivatives by every route.

DUALCAST_PROGRAMS sets how many are tried, or which: ``2000``, or ``500:600``.
"""

import os

import numpy as np
import pytest

import dualcast as dc
from core.python.programs import impure, program, source

SEEDS = range(*map(int, os.environ.get("DUALCAST_PROGRAMS", "16").split(":")))
STRATEGIES = ("fused", "sequential")


def inputs(seed):
    rng = np.random.default_rng(seed)
    return *rng.uniform(-2, 2, (2, 11)), rng.integers(0, 6, 11)


def in_python(f, *arrays):
    """Each element's value, NaN where it raises, and the exceptions by index."""
    values, errors = np.full(len(arrays[0]), np.nan), {}
    for index, elements in enumerate(zip(*arrays)):
        try:
            values[index] = f(*elements)
        except (ValueError, KeyError, AssertionError) as error:
            errors[index] = error
    return values, errors


def slopes_in_x(f, x, y, n, step=1e-6):
    """Central differences, NaN where the two sides show a kink or a jump."""
    low, middle, high = [in_python(f, x + k * step, y, n)[0] for k in (-1, 0, 1)]
    left, right = (middle - low) / step, (high - middle) / step
    return np.where(np.isclose(left, right, rtol=1e-3, atol=1e-3), (left + right) / 2, np.nan)


@pytest.mark.parametrize("seed", SEEDS)
def test_values_and_errors_are_pythons(seed):
    f, arrays = program(seed), inputs(seed)
    expected, errors = in_python(f, *arrays)
    fine = [index not in errors for index in range(len(expected))]
    for strategy in STRATEGIES:
        got = dc.broadcast(f, *[array[fine] for array in arrays], strategy=strategy)
        np.testing.assert_allclose(got, expected[fine], 1e-8, 1e-9, err_msg=source(seed))
        if errors:
            first = min(errors)
            with pytest.raises(type(errors[first]), match=rf"at index {first}\b"):
                dc.broadcast(f, *arrays, strategy=strategy)


@pytest.mark.parametrize("seed", SEEDS)
def test_derivatives_match_finite_differences(seed):
    f, (x, y, n) = program(seed), inputs(seed)
    slopes = np.array([slopes_in_x(f, x, y, n), slopes_in_x(lambda y, x, n: f(x, y, n), y, x, n)])
    smooth = np.isfinite(slopes).all(axis=0)
    x, y, n, slopes = x[smooth], y[smooth], n[smooth], slopes[:, smooth]
    for route, count in (
        (dc.elementwise(f, strategy="fused"), None),
        (dc.elementwise(impure(f)), 3),
    ):

        def values(x, y, route=route, count=count):
            return 1.0 * route(x[:count], y[:count], n[:count])

        reverse = np.array(dc.grad(lambda x, y: values(x, y).sum(), (0, 1))(x, y))[:, :count]
        _, forward = dc.jvp(values, (x, y), (np.ones_like(x), np.full_like(y, 2)))
        np.testing.assert_allclose(reverse, slopes[:, :count], 1e-5, 1e-5, err_msg=source(seed))
        np.testing.assert_allclose(forward, [1, 2] @ reverse, 1e-8, 1e-8, err_msg=source(seed))
