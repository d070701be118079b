"""A Python float is a float64, whatever the elements are. Plain Python is the oracle."""

import cmath
import math
import os
import random

import numpy as np
import pytest

import dualcast as dc

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
SEEDS = range(*map(int, os.environ.get("DUALCAST_PROGRAMS", "40").split(":")))
TINY, LOW, HIGH = 1e-300, -0.3, 0.7


def newton(a):
    x = math.exp(a)
    while abs(miss := x * x - math.cosh(a)) > 1e-12:  # which float32 never meets
        x -= miss / (2 * x)
    return x


def sometimes(x):
    y = math.exp(x) if x > 50 else x
    return math.log(2 * y + 1)


def in_a_loop(x):
    y = x
    for i in range(40):
        if i == 20 and x > 50:
            y = math.exp(x)
        y = y * 1.01
    return math.log(y)


#: Each function, some elements, and its slope.
CASES = {
    "softplus": (lambda x: math.log(1 + math.exp(x)), [-20, 100], lambda x: 1 / (1 + np.exp(-x))),
    "cancellation": (lambda x: (1 - math.cos(x)) * 1e6, [1e-3, 2e-3], lambda x: np.sin(x) * 1e6),
    "tail": (
        lambda x: (1 - math.erf(x)) * 1e8,
        [3.5, 4],
        lambda x: -2e8 / np.sqrt(np.pi) * np.exp(-x * x),
    ),
    "complex": (lambda x: cmath.log(cmath.exp(x) + 1).real, [100, 200], np.ones_like),
    "through numpy": (lambda x: np.log(np.maximum(math.exp(x), 1)), [100, 200], np.ones_like),
    "through where": (lambda x: np.log(np.where(x > 0, math.exp(x), 1.0)), [100], np.ones_like),
    "newton": (newton, [0.3, 2], lambda x: np.sinh(x) / 2 / np.sqrt(np.cosh(x))),
    "for some elements": (sometimes, [0.5, 100], lambda x: 1.0),
    "for some, to numpy": (lambda x: np.log(math.exp(x) if x > 9 else x), [1, 99], lambda x: 1.0),
    "for some, in a loop": (in_a_loop, [1, 100], lambda x: 1.0),
    "a tiny floor": (lambda x: np.log(max(x, TINY)), [-1, 1], lambda x: x > 0),
}
RUNS = {
    "fused": lambda f: dc.elementwise(f, strategy="fused"),
    "sequential": lambda f: dc.elementwise(f, strategy="sequential"),
    "jit": lambda f: dc.jit(dc.elementwise(f)),
    "vmap": lambda f: dc.vmap(dc.elementwise(f)),
}


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize("run", RUNS.values(), ids=RUNS)
@pytest.mark.parametrize(("f", "x", "slope"), CASES.values(), ids=CASES)
def test_values_and_slopes_are_pythons(f, x, slope, run, dtype):
    x, limits = np.array(x, dtype), np.finfo(dtype)
    close = {"rtol": 4 * limits.eps, "atol": limits.smallest_subnormal}
    for found in (run(f)(x), dc.vjp(run(f), x)[0]):
        np.testing.assert_allclose(found, np.array([f(v) for v in x]).astype(dtype), **close)
        assert found.dtype.itemsize <= 4
    for mode in ("reverse", "forward"):
        found = dc.grad(lambda x: run(f)(x).sum(), mode=mode)(x)
        np.testing.assert_allclose(found, slope(x.astype(float)), rtol=40 * limits.eps, atol=1e-7)


@pytest.mark.parametrize("name", ["softplus", "cancellation", "tail", "complex", "newton"])
def test_adapted_code(name):
    f, elements, slope = CASES[name]
    for x in np.float32(elements):
        value, found = dc.value_and_grad(dc.adapt(f))(x)
        assert value == pytest.approx(f(x), rel=1e-12)
        assert found.dtype == np.float32
        assert found == pytest.approx(slope(float(x)), rel=1e-6)


@pytest.mark.parametrize(
    ("f", "dtype"),
    [
        (math.sin, np.float32),
        (cmath.sqrt, np.complex64),
        (lambda x: x * math.exp(x), np.float32),
        (lambda x: x * np.exp(math.sin(x) + 1), np.float32),
        (lambda x: np.sqrt(cmath.exp(x)), np.complex64),
        (lambda x: np.clip(math.exp(x), 0, 2), np.float32),
        (lambda x: np.exp(max(x, 0.1)), np.float32),
        (lambda x: dc.grad(math.sin)(x), np.float32),
        (lambda x: np.exp(dc.value_and_grad(math.sin)(x)[0]), np.float32),
        (lambda x: dc.special.ndtr(math.sin(x)), np.float32),
        (lambda x: np.exp(float(x)), np.float64),
        (lambda x: np.exp(math.sin(x)) * np.float64(2), np.float64),
    ],
)
def test_math_does_not_widen_the_result(f, dtype):
    assert dc.broadcast(f, np.float32([0, 1]), strategy="fused").dtype == dtype


def test_beside_an_element_a_python_float_is_rounded_as_numpy_rounds_it():
    f = lambda x: (math.exp(x) + x) - x
    x = np.float32([-20, 100])
    assert dc.broadcast(f, x, strategy="fused").tolist() == [f(v) for v in x] == [0, math.inf]


def clamped_store(x):
    store = 0.0
    for _ in range(50):
        store = max(store * 0.9 + x, 0.0)
    return store


@pytest.mark.parametrize(
    "f",
    [
        lambda x: 1 / (1 + np.exp(-x)),
        lambda x: np.sqrt(max(x, 0.0) * 0.1 + 1e-6),
        lambda x: int(min(max(x, 0.0), 6.0) / 0.3) * x,
        clamped_store,
    ],
)
def test_constants_alone_bring_no_float64_into_a_kernel(f):
    assert "float64" not in dc.explain(f, np.float32([0, 1])).source


SUMS = {
    "sum": lambda x: sum([1e100 * float(x), math.sin(x), -1e100 * float(x)]),
    "a long sum": lambda x: sum(float(x) * 0.1 for _ in range(100)) - 10 * float(x),
    "numpy's sum": lambda x: sum([np.float64(1e100) * x, math.sin(x), -1e100 * float(x)]),
    "complex sum": lambda x: sum([1e100j * float(x), cmath.sqrt(-x), -1e100j * float(x)]).imag,
    "infinite sum": lambda x: sum([float(x), math.inf, 0.1]),
    "fsum": lambda x: math.fsum([1e100, x, 1e-100 * float(x), -1e100, -x]) * 1e100,
}
if hasattr(math, "sumprod"):
    SUMS["sumprod"] = lambda x: math.sumprod([float(x) / 3, -1.0], [0.1, float(x) / 3 * 0.1])


@pytest.mark.parametrize("f", SUMS.values(), ids=SUMS)
def test_sums_are_compensated_where_pythons_are(f):
    x = np.array([1.0, 2.5])
    np.testing.assert_allclose(dc.broadcast(f, x, strategy="fused"), [f(v) for v in x], rtol=1e-14)


def test_an_exact_sum_that_needs_more_digits_than_a_kernel_has():
    f = lambda x: math.fsum([1e200, 1e100, x, 1e-100, -1e200, -1e100, -x])
    assert dc.broadcast(f, np.ones(2)).tolist() == [1e-100, 1e-100]
    with pytest.raises(ArithmeticError, match="fsum"):
        dc.broadcast(f, np.ones(2), strategy="fused")


LEAVES = ["x", "y", "x", "y", "0.1", "0", "1e-50", "3e40", "LOW", "math.exp(x)", "float(y)"]
FORMS = [
    *[f"{{}} {symbol} {{}}" for symbol in ("+", "-", "*", "/", "or")],
    *["{} if x < y else {}", "{} if {} < {} else y", "min({}, {})", "max({}, {})"] * 2,
    *["-{}", "abs({})", "{} ** 2", "math.atan({})", "math.sqrt({})", "repeat({}, {}, x)"],
]


def repeat(value, other, times):
    for i in range(int(times) % 5):
        value = other if i == 1 and times > 0 else value * 0.3
    return value


def expression(rng, depth):
    if depth == 0:
        return rng.choice(LEAVES)
    parts = [expression(rng, rng.choice([0, depth - 1, depth - 1])) for _ in range(3)]
    return f"({rng.choice(FORMS).format(*parts)})"


def outcome(f, *args):
    try:
        return np.ravel(f(*args))[0]
    except (ArithmeticError, ValueError) as error:
        return type(error)


@pytest.mark.parametrize("seed", SEEDS)
def test_random_mixtures_of_python_floats_and_float32(seed):
    text = expression(random.Random(seed), 3)
    f = eval(f"lambda x, y: float({text}) * np.float64(1)")
    kernel = dc.jit(dc.elementwise(f, strategy="fused"))
    for pair in np.float32([[0, 1], [3, 0], [-2.5, -7], [99, 0.3], [-103, 2], [4, 5]]):
        found, expected = outcome(kernel, *pair[:, None]), outcome(f, *pair)
        if not isinstance(expected, type):
            expected = pytest.approx(expected, rel=1e-12, abs=0, nan_ok=True)
        assert found == expected, (text, pair)
