"""The compiled math functions: accuracy, special values, and the results that must be exact."""

import math

import numpy as np
import pytest
import scipy.special

from core.compiler.math import ulps
from core.compiler.math.ulps import BINARY, DIVISIONS, UNARY, compiled, samples, special_values
from dualcast._compiler.math import definition
from dualcast._engine.interpreter import interpret

pytestmark = pytest.mark.parametrize("dtype", ulps.DTYPES, ids=str)


def special_arguments(name, dtype):
    values = special_values(dtype)
    return [values] if name in UNARY else [x.ravel() for x in np.meshgrid(values, values)]


def assert_identical(got, expected):
    np.testing.assert_array_equal(got, expected)
    numbers = ~np.isnan(expected)
    np.testing.assert_array_equal(np.signbit(got[numbers]), np.signbit(expected[numbers]))


@pytest.mark.parametrize("name", UNARY + BINARY)
def test_within_four_ulp(name, dtype):
    if np.finfo(np.longdouble).nmant <= np.finfo(dtype).nmant:
        pytest.skip("this platform's long double is too narrow to be the reference")
    count = 1500 if name.startswith("erf") and dtype == np.float64 else 60_000
    for args in (special_arguments(name, dtype), samples(name, dtype, count)):
        error, where = ulps.worst(name, args)
        assert error <= 4, where


@pytest.mark.parametrize("name", DIVISIONS)
def test_divisions_match_numpy_bit_for_bit(name, dtype):
    steps = np.arange(-2000, 2000, dtype=dtype)
    near_multiples = [steps * dtype.type(0.1), np.full_like(steps, 0.1)]
    for args in (special_arguments(name, dtype), samples(name, dtype, 30_000), near_multiples):
        with np.errstate(all="ignore"):
            assert_identical(compiled(name, *args), getattr(np, name)(*args))


def test_gamma_functions(dtype):
    x = np.array([-2.5, -0.0, 0, 1e-3, 0.5, 1, 2, 5, 20.25, 200, np.inf, np.nan], dtype)
    for name, oracle in {"gamma": scipy.special.gamma, "lgamma": scipy.special.gammaln}.items():
        np.testing.assert_allclose(compiled(name, x), oracle(x), rtol=16 * np.finfo(dtype).eps)


@pytest.mark.parametrize(
    ("name", "x", "expected"),
    [
        ("exp", [0, -1000, -np.inf], [1, 0, 0]),
        ("expm1", [-50, -np.inf], [-1, -1]),
        ("logistic", [0, 40, np.inf, -np.inf], [0.5, 1, 1, 0]),
        ("tanh", [19.5, 1e4, np.inf, -np.inf], [1, 1, 1, -1]),
        ("cosh", [0], [1]),
        ("cos", [0, math.pi], [1, -1]),
        ("sin", [math.pi / 2, -math.pi / 2], [1, -1]),
        ("arcsin", [1, -1], [math.pi / 2, -math.pi / 2]),
        ("arccos", [0, -1], [math.pi / 2, math.pi]),
        ("arctan", [1, np.inf], [math.pi / 4, math.pi / 2]),
        ("log", [1, math.e], [0, 1]),
        ("erf", [6, np.inf, -np.inf], [1, 1, -1]),
        ("erfc", [0, np.inf, -np.inf], [1, 0, 2]),
        ("cbrt", np.arange(-250, 250) ** 3, np.arange(-250, 250)),
    ],
)
def test_exact_values(name, x, expected, dtype):
    if (name, dtype) == ("log", np.float32):
        x, expected = x[:1], expected[:1]  # e in float32 is too far from e
    assert_identical(compiled(name, np.array(x, dtype)), np.array(expected, dtype))


def test_powers_of_two_and_ten_are_exact(dtype):
    info = np.finfo(dtype)
    twos = np.arange(info.minexp - info.nmant, info.maxexp)
    powers = np.ldexp(dtype.type(1), twos)
    twos = twos.astype(dtype)
    assert_identical(compiled("exp2", twos), powers)
    assert_identical(compiled("power", np.full_like(twos, 2), twos), powers)
    assert_identical(compiled("log2", powers), twos)
    top = int(np.log10(info.max))
    tens = range(1 - top, top + 1)
    assert_identical(compiled("log10", np.array([f"1e{n}" for n in tens], dtype)), np.array(tens))


def test_powers_that_a_float_can_hold_are_exact(dtype):
    limit = 2 ** (np.finfo(dtype).nmant + 1)
    cases = [(x, n, x**n) for x in range(-300, 3000) for n in range(40) if abs(x**n) <= limit]
    cases += [(x * x, 0.5, x) for x in range(3000)]
    x, p, expected = np.array(cases, dtype).T
    assert_identical(compiled("power", x, p), expected)
    base = abs(samples("exp", dtype, 6000)[0])
    assert_identical(compiled("power", base, np.ones_like(base)), base)


def test_bounded_functions_keep_their_bounds_and_symmetry(dtype):
    (x,) = samples("sin", dtype, 60_000)
    for name, parity in {"sin": -1, "cos": 1, "tanh": -1, "erf": -1}.items():
        y = compiled(name, x)
        assert abs(y).max() <= 1
        np.testing.assert_array_equal(compiled(name, -x), parity * y)
    y = compiled("logistic", x)
    assert y.min() >= 0 and y.max() <= 1


@pytest.mark.parametrize("name", ["tanh", "sin", "power"])
def test_kernels_round_as_the_definitions_are_written(name, dtype):
    args = samples(name, dtype, 600)
    assert_identical(compiled(name, *args), interpret(definition(name, dtype), args)[0])


def test_basic_rows_have_no_definition(dtype):
    assert definition("add", dtype) is None
