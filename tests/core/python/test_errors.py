"""What Python raises on a branch that is taken is raised, and nothing on one that is not."""

import math

import numpy as np
import pytest

import dualcast as dc

TABLE = np.array([1.0, 2.0, 3.0])
STRATEGIES = ("fused", "sequential")
INF, NAN = math.inf, math.nan
AWKWARD = [0.0, -0.0, 1.0, -1.0, 0.5, -2.5, 2.0, 3.0, 171.7, 711.0, -711.0, 1e308, INF, -INF, NAN]


class OutOfRange(Exception):
    def __init__(self, value, *, limit=0):
        super().__init__(value, limit)


def raises(x):
    if x > 1:
        raise ValueError(f"{x:.1f} is over {1}")
    return x


def raises_its_own(x):
    if x > 1:
        raise OutOfRange(x, limit=1)
    return x


def asserts(x):
    assert x <= 1
    return x


def unbound(x):
    if x <= 1:
        y = x
    return y


def raises_in_a_loop(x):
    while x < 5:
        x += 1
        if x == 3:
            raise RuntimeError("met %d" % x)  # noqa: UP031
    return x


def would_never_end(x):
    y = math.sqrt(1 - x)
    while not y > 3:  # for ever, once y is NaN
        y += 1
    return y


#: Each raises at 2.0, and not at 0.5.
FAILING = {
    "raise": (raises, ValueError),
    "own class": (raises_its_own, OutOfRange),
    "assert": (asserts, AssertionError),
    "unbound": (unbound, UnboundLocalError),
    "in a loop": (raises_in_a_loop, RuntimeError),
    "before an endless loop": (would_never_end, ValueError),
    "domain": (lambda x: math.log(1 - x), ValueError),
    "overflow": (lambda x: math.exp(400 * x), OverflowError),
    "Python's zero": (lambda x: 1 / math.sin(x - 2), ZeroDivisionError),
    "a zero on one side": (lambda x: 1 / (x if x < 1 else 0), ZeroDivisionError),
    "constants": (lambda x: x if x < 1 else 1 // 0, ZeroDivisionError),
    "index": (lambda x: TABLE[int(2 * x)], IndexError),
    "negative index": (lambda x: (1, 2, 3)[-int(2 * x)], IndexError),
    "key": (lambda x: {0: x, 1: 2.0}[int(x)], KeyError),
    "int of NaN": (lambda x: int(x if x < 1 else NAN), ValueError),
    "empty max": (lambda x: max(v for v in TABLE if v > 2 * x), ValueError),
    "narrow integer": (lambda x: np.int8(1) + int(100 * x), OverflowError),
    "integer power": (lambda x: np.int64(2) ** int(1 - x), ValueError),
    "undefined name": (lambda x: x if x < 1 else missing, NameError),  # noqa: F821
}


@pytest.mark.parametrize("name", FAILING)
def test_the_first_failing_element_raises(name):
    (f, kind), x = FAILING[name], np.array([[0.5, 0.5, 0.5], [0.5, 2.0, 2.0]])
    fused, in_python = [dc.elementwise(f, strategy=strategy) for strategy in STRATEGIES]
    for route in (fused, in_python, dc.jit(fused), dc.grad(lambda x: (1.0 * fused(x)).sum())):
        with pytest.raises(kind, match=r"at index \(1, 1\)"):
            route(x)
    np.testing.assert_allclose(fused(x[0]), [f(v) for v in x[0]])


@pytest.mark.parametrize("transform", [lambda f: f, dc.jit])
def test_a_message_shows_the_elements_numbers(transform):
    with pytest.raises(ValueError, match=r"2\.5 is over 1 \(at index 1\)"):
        transform(dc.elementwise(raises))(np.array([0, 2.5, 3.5]))


def test_order_is_by_element_and_not_by_line():
    f = dc.elementwise(lambda x: math.log(x) + TABLE[int(x)])
    for route in (f, dc.jit(f)):
        with pytest.raises(IndexError, match="at index 0"):
            route(np.array([7.0, -1.0]))


def test_a_branch_not_taken_contributes_nothing():
    def f(x):
        if x > 0:
            while x != 1:  # endless for the others
                x -= 0.5
            return math.log(x) + TABLE[int(x)]
        return 3 * x if x < -1 else np.sqrt(-x)

    x = np.array([-4.0, -0.25, 2.0])
    value, gradient = dc.value_and_grad(lambda x: dc.broadcast(f, x, strategy="fused").sum())(x)
    assert value == -12 + 0.5 + 2
    np.testing.assert_array_equal(gradient, [3, -1, 1])


def outcome(call):
    try:
        with np.errstate(all="ignore"):
            return np.array(call(), float).ravel()
    except (ValueError, ArithmeticError) as error:
        return type(error)


def assert_as_python(f, *columns):
    """Element by element for those that raise, and all at once for the rest."""
    rows = list(zip(*columns))
    expected = [outcome(lambda row=row: f(*row)) for row in rows]
    for row, kind in zip(rows, expected):
        if isinstance(kind, type):
            arrays = [np.array([v]) for v in row]
            assert outcome(lambda a=arrays: jitted(f)(*a)) is kind, row
    fine = [not isinstance(value, type) for value in expected]
    got = np.array(dc.broadcast(f, *[column[fine] for column in columns], strategy="fused"), float)
    wanted = np.array([value for value, ok in zip(expected, fine) if ok])
    np.testing.assert_allclose(got.T.reshape(wanted.shape), wanted, 1e-12, 1e-300)


def jitted(f, cache={}):  # noqa: B006
    """Under jit, the exception comes from the kernel alone, with no replay in Python."""
    return cache.setdefault(f, dc.jit(dc.elementwise(f, strategy="fused")))


@pytest.mark.parametrize(
    "name",
    [
        "sqrt",
        "cbrt",
        "exp",
        "exp2",
        "expm1",
        "log",
        "log2",
        "log10",
        "log1p",
        "sin",
        "cos",
        "tan",
        "asin",
        "acos",
        "atan",
        "sinh",
        "cosh",
        "tanh",
        "asinh",
        "acosh",
        "atanh",
        "erf",
        "erfc",
        "gamma",
        "lgamma",
        "fabs",
        "degrees",
        "radians",
        "isnan",
        "isinf",
        "isfinite",
        "modf",
    ],
)
def test_math_of_one_argument(name):
    assert_as_python(getattr(math, name), np.array(AWKWARD))


PAIRS = {
    **{
        name: getattr(math, name)
        for name in ["pow", "fmod", "atan2", "copysign", "remainder", "log"]
    },
    "isclose": math.isclose,
    "fsum": lambda a, b: math.fsum([a, 1, b]),
    "/": lambda a, b: float(a) / float(b),
    "//": lambda a, b: float(a) // float(b),
    "%": lambda a, b: float(a) % float(b),
    "**": lambda a, b: math.fabs(a) ** float(b),
    "interp": lambda a, b: np.interp(a, (-1, 0.5, 2, 3), (b, 1, b, b)),
    "searchsorted": lambda a, b: np.searchsorted((-1, 0.5, 0.5, INF, NAN), a, side="right"),
    "min, max": lambda a, b: (min(a, b), max(a, b)),
}


@pytest.mark.parametrize("name", PAIRS)
def test_python_floats(name):
    a, b = np.meshgrid(AWKWARD, AWKWARD)
    assert_as_python(PAIRS[name], a.ravel(), b.ravel())


INTEGER_PAIRS = {
    **{name: getattr(math, name) for name in ("gcd", "comb")},
    "factorial": lambda a, b: math.factorial(a),
    "isqrt": lambda a, b: math.isqrt(a * b),
    "ldexp": lambda a, b: math.ldexp(a, int(b) * 200),
    "divmod": lambda a, b: divmod(int(a), int(b)),
    "**": lambda a, b: int(a) ** int(b),
    "shifts": lambda a, b: (int(a) << int(b), int(a) >> int(b)),
    "range": lambda a, b: sum(range(a, 5, b)) + len(range(b, a, -2)),
    "round": lambda a, b: (round(float(a / 2)), round(float(a * 0.15 + b), 1)),
}


@pytest.mark.parametrize("name", INTEGER_PAIRS)
def test_python_integers(name):
    a, b = np.meshgrid(np.arange(-3, 8), np.arange(-3, 8))
    assert_as_python(INTEGER_PAIRS[name], a.ravel(), b.ravel())


@pytest.mark.parametrize(
    "f", [lambda x: int(x) ** 30 % 7, lambda x: math.floor(x**40) % 7, lambda x: (int(x) << 70) % 7]
)
def test_a_large_python_integer_never_wraps_around(f):
    x = np.array([1.0, 11.0])
    np.testing.assert_array_equal(dc.broadcast(f, x), [f(v) for v in x])
    for route in (dc.elementwise(f, strategy="fused"), dc.jit(dc.elementwise(f))):
        with pytest.raises(dc.DualcastError, match="more than 62 bits"):
            route(x)


def test_a_python_float_that_underflows_only_in_float32_is_left_to_python():
    f, x = lambda x: math.log(math.exp(x)), np.array([-200, 1], np.float32)
    np.testing.assert_allclose(dc.broadcast(f, x), x)


def test_a_complex_power_is_left_to_python():
    f, x = lambda x: float(x) ** 0.5, np.array([4.0, -4.0])
    np.testing.assert_allclose(dc.broadcast(f, x), [2, 2j], atol=1e-15)


def clock(x):
    t = 0.0
    while t < 1:
        t, x = t + 0.1, x + 1
    return x


@pytest.mark.parametrize("f", [clock, lambda x: (int(x) + 2**30 + 1 if x > 0 else x) % 2])
def test_float32_elements_do_not_round_pythons_own_numbers(f):
    x = np.array([0, 2], np.float32)
    np.testing.assert_array_equal(dc.broadcast(f, x, strategy="fused"), [f(v) for v in x])
