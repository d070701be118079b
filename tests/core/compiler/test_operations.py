"""Each basic operation, on every dtype's edge cases, against NumPy."""

import itertools

import numpy as np
import pytest

from core.compiler.graphs import assert_same, run
from dualcast._engine.ops import scalar as s
from dualcast._engine.ops import structure as st
from dualcast._engine.ops.chain import add, convert, scale, select
from dualcast._engine.ops.reductions import max_, min_
from dualcast_numpy._eager import find_op

FLOATS = ["float32", "float64"]
INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
COMPARISONS = [s.equal, s.not_equal, s.less, s.less_equal]
BITWISE = [s.bitwise_and, s.bitwise_or, s.bitwise_xor]


def edges(dtype):
    if dtype == "bool":
        return np.array([False, True])
    if dtype in FLOATS:
        info = np.finfo(dtype)
        sizes = [0, info.smallest_subnormal, info.tiny, 1 / 7, 0.5, 1, 1.5, 2.5, info.max, np.inf]
        return np.array([*sizes, *(-float(x) for x in sizes), np.nan], dtype)
    info = np.iinfo(dtype)
    near = [info.min, info.min + 1, -7, -2, -1, 0, 1, 2, 7, info.bits - 1, info.bits, info.max]
    return np.array([n for n in near if n >= info.min], dtype)


def pairs(dtype):
    return np.array(list(itertools.product(edges(dtype), repeat=2))).T.copy()


@pytest.mark.parametrize("dtype", FLOATS)
def test_floats(dtype):
    unary = [s.negative, s.square, s.absolute, s.sign, s.sqrt, s.floor, s.ceil, s.trunc, s.rint]
    unary += [s.isnan, s.isinf, s.isfinite, s.signbit, s.stop_gradient]
    binary = [add, s.subtract, s.multiply, s.divide, s.copysign, scale, *COMPARISONS]
    rows = lambda a, b: [f(a) for f in unary] + [f(a, b) for f in binary]
    assert_same(rows, *pairs(dtype), zeros_too=True)
    assert_same(lambda a, b: [s.maximum(a, b), s.minimum(a, b)], *pairs(dtype))


@pytest.mark.parametrize("dtype", INTEGERS)
def test_integers(dtype):
    unary = [s.negative, s.square, s.absolute, s.sign, s.invert]
    binary = [add, s.subtract, s.multiply, s.maximum, s.minimum, *COMPARISONS, *BITWISE]
    binary += [s.floor_divide, s.remainder, s.fmod, s.left_shift, s.right_shift]
    powers = lambda a, b: [s.power(a, s.maximum(b, 0)), s.power(a, 5)]
    by_literals = lambda a: [f(a, n) for f in (s.floor_divide, s.remainder) for n in (0, 1, 3, 8)]
    assert_same(by_literals, edges(dtype))
    rows = lambda a, b: [f(a) for f in unary] + [f(a, b) for f in binary] + powers(a, b)
    assert_same(rows, *pairs(dtype))


def test_a_negative_integer_power_raises_as_in_numpy():
    with pytest.raises(ValueError, match="negative integer powers"):
        run(lambda a, b: [s.power(a, b)], np.array([2, 2]), np.array([1, -1]))


def test_booleans():
    binary = [add, s.multiply, s.maximum, s.minimum, *COMPARISONS, *BITWISE]
    rows = lambda a, b: [s.invert(a), select(a, b, ~b), *(f(a, b) for f in binary)]
    assert_same(rows, *pairs("bool"))


@pytest.mark.parametrize("source", ["bool", *INTEGERS, *FLOATS])
def test_conversions(source):
    def to(*targets):
        return lambda x: [convert(x, dtype=np.dtype(target)) for target in targets]

    if source in FLOATS:  # out of range, a conversion to an integer has no defined result
        assert_same(to(*INTEGERS), np.array([0, 0.9, 1.5, 100.7, 127], source))
        assert_same(to(*INTEGERS[:4]), np.array([-0.9, -1.5, -128], source))
        assert_same(to("uint64"), np.array([2.0**63 * 1.5], source))
    assert_same(to("bool", *FLOATS, *([] if source in FLOATS else INTEGERS)), edges(source))


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint16", "int64", *FLOATS])
@pytest.mark.parametrize("shape", [(19, 3), (3, 19), (700, 70)])
def test_reductions(dtype, shape):
    x = np.random.default_rng(0).integers(-100, 100, shape).astype(dtype)
    if dtype in FLOATS:
        x[1, 2], x[2, 1] = np.nan, -np.inf
    axes = [(0,), (1,), (0, 1)]
    assert_same(lambda x: [f(x, axes=a) for f in (st.sum_, max_, min_) for a in axes], x)


@pytest.mark.parametrize("shape", [(5, 3), (400, 100)])
def test_sums_keep_selection_zeros(shape):
    x = np.full(shape, -0.0, np.float32)
    x[0, 0] = 0.0
    assert_same(lambda x: [st.sum_(x, axes=a) for a in [(0,), (1,)]], x, zeros_too=True)


@pytest.mark.parametrize(("shape", "axes"), [((1 << 22,), (0,)), ((1 << 20, 3), (0,))])
def test_long_float32_sums_do_not_drift(shape, axes):
    x = np.full(shape, 0.1, np.float32)
    (total,) = run(lambda x: [st.sum_(x, axes=axes)], x)
    np.testing.assert_allclose(total, x.sum(axes, np.float64), rtol=2e-7)


@pytest.mark.parametrize("dtype", FLOATS)
def test_products_are_not_contracted_and_constants_are_exact(dtype):
    a, b, c = np.random.default_rng(0).standard_normal((3, 1000)).astype(dtype)
    assert_same(lambda a, b, c: [a * b + c, a * (1 / 7), a / 3], a, b, c)


@pytest.mark.parametrize("dtype", FLOATS)
def test_simplifications_keep_every_bit(dtype):
    def rewritten(t, p):
        c, one = s.less(t, p), t.dtype.type(1)
        factors = [one, one * 2, one / 4, -one, one * 0, one * -0.0, one * np.inf, p + 0.0]
        gated, other = select(c, t, -0.0), select(c, -0.0, p)
        return [
            *(scale(t, factor) for factor in factors),
            *(scale(gated, p), scale(gated, other), scale(t + 0.0, p + 0.0), gated + other),
            *(t + 0.0, t + 0.0 + 0.0, t + -0.0, t - 0.0, t - -0.0, t * 1, t * 0, t / 1),
            *(s.negative(-t), select(~c, gated, p), s.power(t, 2), s.power(t, 1), s.power(t, 0)),
        ]

    assert_same(rewritten, *pairs(dtype), zeros_too=True)


@pytest.mark.parametrize("exponent", [-2, -1, 0.5, 3, 7, 8])
def test_small_powers(exponent):
    x = np.random.default_rng(0).uniform(-3, 3, 200).astype(np.float32)
    with np.errstate(invalid="ignore"):
        expected = np.power(x.astype(np.float64), exponent)
    np.testing.assert_allclose(run(lambda x: [s.power(x, exponent)], x)[0], expected, rtol=5e-7)


@pytest.mark.parametrize("dtype", [np.float16, np.longdouble, ">f4"])
def test_other_dtypes_go_through_numpy(dtype):
    def function(x):
        wide = convert(st.flipped(x, 0), dtype=np.dtype(np.float64))
        return [st.flipped(x, 0), convert(wide * 2, dtype=x.dtype), wide + 1]

    assert_same(function, np.arange(5).astype(dtype))


@pytest.mark.parametrize("name", ["fft", "linalg", "trace"])
def test_no_other_name_in_numpy_passes_for_an_operation(name):
    assert hasattr(np, name) and find_op(name) is None
