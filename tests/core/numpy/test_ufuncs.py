"""Ufuncs and operators: values, dtypes, slopes, and the conventions where there is no slope."""

import itertools
import operator

import mpmath as mp
import numpy as np
import pytest
import scipy.special

import dualcast as dc
from core.numpy.oracle import TRANSFORMS, assert_same, batched, reverse
from dualcast._numpy.scipy.special import _FORMULAS as _SCIPY_SPECIAL
from dualcast._numpy.ufuncs.table import _FORMULAS

UFUNCS = {u.__name__: u for u in _FORMULAS} | {n: getattr(scipy.special, n) for n in _SCIPY_SPECIAL}
ON_FLOATS = {name: u for name, u in UFUNCS.items() if any(t[0] == "d" for t in u.types)}
A = np.array([[0.31, 0.62, 0.87]])
SPECIAL = np.array(
    [-np.inf, -1e300, -2.5, -1, -1e-310, -0.0, 0.0, 0.5, 1, 2, 1e300, np.inf, np.nan]
)


@pytest.mark.parametrize("name", sorted(ON_FLOATS.keys() - {"betaln", "gamma", "gammaln", "ldexp"}))
def test_special_values_and_no_warning_that_numpy_would_not_give(name):
    ufunc, warned = UFUNCS[name], {}
    args = (SPECIAL, SPECIAL[:, None])[: ufunc.nin]
    gradient = lambda *xs: dc.jacobian(lambda *ys: dc.tree_map(lambda y: 1.0 * y, ufunc(*ys)))(*xs)
    for who, run in {"numpy": ufunc, "value": reverse(ufunc), "slope": gradient}.items():
        kinds = warned[who] = set()
        with np.errstate(all="call", under="ignore", call=lambda kind, _, to=kinds: to.add(kind)):
            run(*args)
    assert warned["value"] | warned["slope"] <= warned["numpy"]
    with np.errstate(all="ignore"):
        for transform in (reverse, batched):
            assert_same(transform(ufunc)(*args), ufunc(*args))


DTYPES = [np.dtype(code) for code in "?bBilLefd"]


def outcome(f, *args):
    try:
        with np.errstate(all="ignore"):
            return f(*args)
    except (TypeError, ValueError, OverflowError):
        return None


def assert_same_outcome(f, args, label):
    expected, found = outcome(f, *args), outcome(batched(f), *args)
    assert (found is None) == (expected is None), label
    if expected is not None:
        assert_same(found, expected, label)


def sample(dtype):
    return (
        np.array([0, 1, 3, -2]).astype(dtype) if dtype.kind in "bif" else np.arange(4, dtype=dtype)
    )


@pytest.mark.parametrize("name", UFUNCS)
def test_each_dtype(name):
    ufunc = UFUNCS[name]
    for dtype in DTYPES:
        if name.startswith("gamma") and dtype.kind in "if":
            continue  # at the poles, SciPy's answer depends on its version
        assert_same_outcome(
            lambda x: ufunc(*(x, abs(x[::-1]))[: ufunc.nin]), [sample(dtype)], dtype
        )


MIXING = [
    *(operator.add, operator.truediv, operator.floordiv, operator.pow, operator.lt, operator.and_),
    *(np.maximum, np.hypot, np.logical_or, lambda a, b: np.where([1, 0, 0, 1], a, b)),
    *(np.dot, np.append, lambda a, b: np.concatenate([a, b], None)),
]


@pytest.mark.parametrize("f", MIXING)
def test_promotion(f):
    for first, second in itertools.product(DTYPES, DTYPES):
        assert_same_outcome(f, [sample(first), sample(second)], (first, second))
    for dtype, other in itertools.product(DTYPES, [True, 3, 1.5, np.float32(3), np.int16(3)]):
        assert_same_outcome(lambda x, y=other: (f(x, y), f(y, x)), [sample(dtype)], (dtype, other))


REDUCTIONS = [
    *(np.sum, np.prod, np.mean, np.var, np.max, np.cumsum, np.cumprod, np.any, np.argmin),
    *(np.sort, np.median, np.nansum, np.nanmean, np.nanmax, np.linalg.norm, np.diff, np.average),
    *(np.maximum.accumulate, np.nan_to_num, np.trapezoid, lambda x: np.pad(x, 1)),
]


@pytest.mark.parametrize("f", REDUCTIONS)
def test_dtypes_of_reductions(f):
    for dtype in DTYPES:
        assert_same_outcome(f, [sample(dtype)], dtype)


@pytest.mark.parametrize("compare", [operator.lt, operator.ge, operator.eq])
def test_integers_compare_exactly(compare):
    big, signed = np.array([2**63 + 1, 2**62 + 1, 0], np.uint64), np.array([-1, 2**62, 0])
    f = lambda u, i: [
        *(compare(u, i), compare(i, u), compare(u, 2**62), compare(u, 2**63), compare(-1, u)),
        *(
            compare(i.astype(np.uint8), 300),
            compare(i, 2**63),
            compare(i, 2**70),
            compare(-(2**70), u),
        ),
    ]
    assert_same(batched(f)(big, signed), f(big, signed))


@pytest.mark.parametrize("transform", ["vjp", "jvp", "jit"])
def test_a_traced_python_float_stays_weak(transform):
    def f(k, x):
        scaled = [k * x, (2 * k + 1) / x, x ** (-k), np.where(x > 1, k, x), np.clip(x, 0, k)]
        return *scaled, np.sin(k) * x, x.astype(np.int8) * k, np.sum(k) * x, abs(k) + x

    x = np.array([0.5, 2], np.float32)
    assert_same(TRANSFORMS[transform](f)(1.5, x), f(1.5, x))


WIDE = [-1e150, -1e8, -3, -1e-9, 1e-150, 0.3, 40, 1e150]
POSITIVE = [1e-300, 1e-9, 0.3, 1, 7, 1e12, 1e300]
UNIT = [-1 + 1e-12, -0.5, 1e-20, 0.9, 1 - 1e-15]
EXPONENTS = [-700, -30, -1e-12, 0.4, 30, 700]
ANGLES = [-1e9, -3, 1e-12, np.pi / 2, np.pi, 100]
EXACT = {
    "sqrt": (mp.sqrt, POSITIVE),
    "cbrt": (lambda x: mp.sign(x) * mp.cbrt(abs(x)), WIDE),
    "reciprocal": (lambda x: 1 / x, WIDE),
    "exp": (mp.exp, EXPONENTS),
    "exp2": (lambda x: 2**x, EXPONENTS),
    "expm1": (mp.expm1, EXPONENTS),
    "log": (mp.log, POSITIVE),
    "log2": (lambda x: mp.log(x, 2), POSITIVE),
    "log10": (mp.log10, POSITIVE),
    "log1p": (mp.log1p, UNIT + POSITIVE),
    "sin": (mp.sin, ANGLES),
    "cos": (mp.cos, ANGLES),
    "tan": (mp.tan, ANGLES),
    "arcsin": (mp.asin, UNIT),
    "arccos": (mp.acos, UNIT),
    "arctan": (mp.atan, WIDE),
    "sinh": (mp.sinh, EXPONENTS),
    "cosh": (mp.cosh, EXPONENTS),
    "arcsinh": (mp.asinh, [*WIDE, 1e300]),
    "arccosh": (mp.acosh, [1 + 1e-14, 2, 1e300]),
    "arctanh": (mp.atanh, UNIT),
    "erf": (mp.erf, [-20, -1e-9, 0.5, 6]),
    "erfc": (mp.erfc, [-6, 1e-9, 0.5, 20]),
    "gamma": (mp.gamma, [-20.5, -0.999, 1e-9, 0.5, 3, 150]),
    "gammaln": (lambda x: mp.log(abs(mp.gamma(x))), [-1e6 - 0.25, -2.3, 1e-100, 0.5, 9, 1e12]),
    "divide": (lambda a, b: a / b, [(1e-200, 1e-170), (3, -7), (1e200, 1e170)]),
    "power": (mp.power, [(1e-100, 2.5), (0.3, -40), (1e100, 0.01), (2, 1e-12), (1 + 1e-9, 1e9)]),
    "hypot": (mp.hypot, [(1e-200, 3e-200), (-3, 4), (1e200, 1e190)]),
    "arctan2": (mp.atan2, [(1e-200, 3e-200), (-3, -4), (1e200, 1e190)]),
    "logaddexp": (lambda a, b: mp.log(mp.exp(a) + mp.exp(b)), [(-600, 1), (1e4, 1e4 + 1), (2, 2)]),
    "logaddexp2": (lambda a, b: mp.log(2**a + 2**b, 2), [(-600, 1), (1e4, 1e4 + 1), (2, 2)]),
}


def exact_slope(f, point, which):
    with mp.workdps(400):
        point = [mp.mpf(x) for x in point]
        step = abs(point[which]) * mp.mpf(10) ** -40
        at = lambda h: f(*point[:which], point[which] + h, *point[which + 1 :])
        return float((at(step) - at(-step)) / (2 * step))


@pytest.mark.parametrize("name", EXACT)
def test_slopes_keep_their_digits_in_the_tails(name):
    f, points = EXACT[name]
    for point in np.array(points, float).reshape(len(points), -1):
        for which, mode in itertools.product(range(len(point)), ("forward", "reverse")):
            found = dc.grad(UFUNCS[name], which, mode=mode)(*point)
            assert found == pytest.approx(exact_slope(f, point, which), rel=2e-13, abs=0), point


@pytest.mark.parametrize(("name", "f"), [("tanh", mp.tanh), ("expit", mp.sigmoid)])
def test_saturating_slopes_are_right_to_the_rounding_of_their_value(name, f):
    for x in (-40.0, -5.0, 1e-9, 0.5, 10.0, 40.0):
        assert dc.grad(UFUNCS[name])(x) == pytest.approx(exact_slope(f, [x], 0), rel=0, abs=3e-16)


NAN_IN_DATA = np.array([1, np.nan, 3])
CONVENTIONS = {
    "abs": (lambda x: abs(x), [-2, 0, 5], [-1, 0, 1]),
    "maximum": (lambda x: np.maximum(x, 0), [-1, 0, 1], [0, 0.5, 1]),
    "clip": (lambda x: np.clip(x, 0, 1), [0, 0.5, 2], [0.5, 1, 0]),
    "max": (lambda x: np.max(x), [2, 1, 2], [0.5, 0, 0.5]),
    "max of copies": (lambda x: np.max(np.stack([2 * x, 2 * x, x])), 1.5, 2),
    "sort": (lambda x: np.sort(x)[0], [1, 1, 2], [1, 0, 0]),
    "norm": (lambda x: np.linalg.norm(x) + np.linalg.norm(x, 3), [0, 0], [0, 0]),
    "squared norm": (lambda x: np.linalg.norm(x - [1, 2]) ** 2, [1, 2], [0, 0]),
    "hypot": (lambda x: np.hypot(x[0], x[1]), [0, 0], [0, 0]),
    "power in its base": (lambda x: [4, 3, 2] * x ** np.arange(3), 0, 3),
    "power in its exponent": (lambda p: 0.0**p, [0, 2], [0, 0]),
    "prod": (lambda x: np.prod(x) + np.cumprod(x)[-1], [2, 0, 3], [0, 12, 0]),
    "floor": (lambda x: np.floor(x) + np.sign(x) + x // 2, [0, 1.5], [0, 0]),
    "where": (lambda x: np.where(x > 1, np.sqrt(x), 3 * x), [-1, 0, 4], [3, 3, 0.25]),
    "where=": (lambda x: np.sum(np.log(x), where=x > 0), [-1, 0, 4], [0, 0, 0.25]),
    "nansum": (lambda x: np.nansum((x * NAN_IN_DATA) ** 2), 2, 40),
    "nanvar": (lambda x: np.nanvar(x * NAN_IN_DATA), 2, 4),
    "fmax": (lambda x: np.fmax(x * NAN_IN_DATA, 0), 2, 4),
    "indexing": (lambda x: np.sqrt(x)[1:] + np.log(x)[[1]], [0, 1], [0, 1.5]),
    "overwriting": (lambda x: np.tril(np.log(x)), [[1, 0], [2, 4]], [[1, 0], [0.5, 0.25]]),
    "the loser of max": (lambda x: np.max(np.log(x)), [0, 2], [0, 0.5]),
    "an unseeded lane": (lambda x: 5 * x[0] + np.sqrt(x[1]), [2, 0], [5, np.inf]),
    "a computed zero": (lambda x: np.sqrt(x) ** 2, [0, 4], [np.nan, 1]),
}


@pytest.mark.parametrize("mode", ["forward", "reverse"])
def test_conventions_and_selection_zeros(mode):
    def gradients(points):
        losses = [lambda x, f=f: np.sum(f(x)) for f, _, _ in CONVENTIONS.values()]
        return [dc.grad(loss, mode=mode)(x) for loss, x in zip(losses, points)]

    points = [np.array(x, float) for _, x, _ in CONVENTIONS.values()]
    for run in (gradients, dc.jit(gradients)):
        with np.errstate(all="ignore"):
            found = run(points)
        for (name, (_, _, expected)), gradient in zip(CONVENTIONS.items(), found):
            assert_same(gradient, np.array(expected, float), name)


def test_higher_derivatives_of_powers_at_zero():
    second = dc.grad(dc.grad(lambda x: np.sum([4.0, 3, 2] * x ** np.arange(3))))
    assert (second(0.0), dc.grad(second)(0.0)) == (4, 0)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("mode", ["forward", "reverse"])
def test_infinite_slopes_do_not_warn(mode):
    def f(x):
        roots = np.sqrt(x)
        mixed = np.stack([roots[0], -roots[0], roots[1]])
        return [
            *(np.max(roots), mixed.sum(), mixed.cumsum(), mixed @ np.array([0.0, 1, 1])),
            (1e-30 * np.sqrt(x + 1e-200)).astype(np.float32),
        ]

    assert dc.jacobian(f, mode=mode)(np.array([0.0, 4]))[0][1] == 0.25


@pytest.mark.parametrize("transform", [lambda f: f, dc.jit], ids=["eager", "jit"])
def test_long_float32_sums_do_not_drift(transform):
    count = 1 << 20
    data = np.full((count, 2), 0.1, np.float32)
    f = lambda b, x: np.sum(x * b) + np.mean(x * b, 0)[0] + np.sum(b[np.zeros(count, int)] * 0.1)
    value, gradient = transform(dc.value_and_grad(f))(np.ones(2, np.float32), data)
    assert value == pytest.approx(0.3 * count + 0.1, rel=2e-6)
    assert gradient == pytest.approx([0.2 * count + 0.1, 0.1 * count], rel=2e-6)


@pytest.mark.parametrize("order", [1, 2])
@pytest.mark.parametrize("mode", ["forward", "reverse"])
def test_the_checker_rejects_a_wrong_rule(order, mode):
    frozen = lambda x: dc.stop_gradient(np.cos(x))
    slope = (lambda y, x: 1.0001 * np.cos(x)) if order == 1 else (lambda y, x: frozen(x))
    f = dc.custom_jvp(lambda x: np.sin(x))
    f.defjvp(lambda xs, ts: (f(xs[0]), slope(None, xs[0]) * ts[0]))
    if order == 2:
        dc.testing.check_grads(f, (A,), 1, modes=[mode])
    with pytest.raises(AssertionError, match="finite differences"):
        dc.testing.check_grads(f, (A,), order, modes=[mode])
