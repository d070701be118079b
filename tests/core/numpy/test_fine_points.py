"""Corners where it would be easy to give a slightly different number than NumPy or Python."""

import collections
import itertools

import numpy as np
import pytest

import dualcast as dc
import dualcast.numpy as dnp
from core.numpy.oracle import TRANSFORMS, assert_same, forward, reverse

#: These keep a Python float a Python float.
ON_NUMBERS = {"vjp": reverse, "jvp": forward, "jit": dc.jit}


@pytest.mark.parametrize("transform", ON_NUMBERS)
@pytest.mark.parametrize("digits", [-30, -2, 0, 1, 2, 17, 25, 400])
def test_round_of_a_python_float_is_pythons(transform, digits):
    rounded = ON_NUMBERS[transform](lambda x: round(x, digits))
    near_ties = [(k + 0.5) / 10.0 ** min(digits, 300) for k in range(-20, 300, 7)]
    for x in [2.675, 0.285, 1e300, -1e-300, 5e15 + 1, np.inf, *near_ties]:
        assert rounded(x) == round(x, digits), x


def test_round_of_a_numpy_float_is_numpys_and_neither_has_a_slope():
    f = lambda x: x * round(x, 2)
    assert dc.grad(f)(2.675) == 2.67
    assert dc.grad(f)(np.float64(2.675)) == round(np.float64(2.675), 2) == 2.68


def test_round_of_a_python_int_is_exact():
    step = lambda n, _: (round(n, -1) + round(n, 1) % 2, None)
    assert dc.scan(step, 2**60 + 9, length=1)[0] == step(2**60 + 9, None)[0]


@pytest.mark.parametrize("transform", ["vjp", "jvp"])
@pytest.mark.parametrize("f", [lambda x: x**0.5, lambda x: (-2) ** x, lambda x: x**x])
def test_a_fractional_power_of_a_negative_python_float_is_complex(transform, f):
    assert ON_NUMBERS[transform](f)(-1.5) == pytest.approx(f(-1.5))
    size = lambda x: abs(f(x) + 1)
    slope = (size(-1.5 + 1e-6) - size(-1.5 - 1e-6)) / 2e-6
    assert dc.grad(size)(-1.5) == pytest.approx(slope)
    with pytest.raises(dc.DTypeError, match=r"x \+ 0j"):
        dc.jit(f)(-1.5)


@pytest.mark.parametrize("transform", ON_NUMBERS)
def test_other_powers_of_python_floats_stay_real(transform):
    f = lambda x: (x**3.0, x**x, (-x) ** 0.5, 2.0**x, (-2.0) ** x)
    assert_same(ON_NUMBERS[transform](f)(-2.0), f(-2.0))


@pytest.mark.parametrize("transform", TRANSFORMS)
def test_polymul_drops_constant_leading_zeros_and_refuses_traced_ones(transform):
    f = lambda a: (np.polymul(a, [0, 0, 1.0, 0]), np.polymul(np.zeros(2), a), np.polymul(a[:1], []))
    a = np.array([1.0, 2, 3])
    assert_same(TRANSFORMS[transform](f)(a), f(a))
    with pytest.raises(dc.ArgumentError, match=r"np\.convolve"):
        TRANSFORMS[transform](f)(a - 1)


INTO_WIDER = [
    *("np.sum(x, 0, out=out[0])", "x.prod(0, None, out[0])", "np.cumsum(x, 0, out=out)"),
    *("np.cumprod(x, 0, out=out)", "np.nansum(x, 0, out=out[0])", "np.mean(x, 0, out=out[0])"),
    *("np.ptp(x * np.int8([[1], [-1]]), 0, out=out[0])", "np.trace(x, out=out[0, 0, ...])"),
    *("np.add.reduce(x, out=out[0])", "np.hypot.reduce(x, out=out[0])"),
    *("np.add.reduceat(x, [0], out=out[:1])", "np.multiply.accumulate(x, out=out)"),
    *("np.einsum('ij,ij->j', x, x, out=out[0])", "np.median(x, 0, out=out[0])"),
]


@pytest.mark.parametrize("call", INTO_WIDER)
@pytest.mark.parametrize("x", [np.float16([[6e4, 3], [5e4, 4e4]]), np.int8([[120, 3], [99, 90]])])
def test_a_reduction_computes_in_the_dtype_of_a_wider_out(call, x):
    def f(x):
        eval(call, {"np": np, "x": x, "out": (out := dnp.zeros((2, 2)))})
        return out

    np.testing.assert_allclose(dc.jit(f)(x), f(x), rtol=1e-7)


def test_clip_promotes_its_three_operands_together():
    arrays = [np.array([0, 1, 1], dtype) for dtype in "?Bbef"]
    bounds = [None, True, 1, -300, 0.5, *arrays]
    for x, low, high in itertools.product(arrays, bounds, bounds):
        try:
            expected = np.clip(x, low, high)
        except (OverflowError, TypeError):
            continue
        found = reverse(lambda _: np.clip(dnp.copy(x), low, high))(1.0)  # noqa: B023
        assert_same(found, expected, (x.dtype, low, high))


SERIES = {"polynomial": "poly", "chebyshev": "cheb", "legendre": "leg", "laguerre": "lag"}
BESIDE_INFINITY = [
    *(f"np.gradient(x, {step}, edge_order=2)" for step in ("2", "STEPS", "STEPS**2")),
    *(f"np.pad(x, (2, 13), '{mode}', reflect_type='odd')" for mode in ("reflect", "symmetric")),
    "np.quantile(x, [0, 0.25, 0.5, 0.9, 1], method='averaged_inverted_cdf')",
    *(
        f"np.polynomial.{module}.{prefix}{call}"
        for module, prefix in SERIES.items()
        for call in ("val(x, [1, 2, 3])", "der(x)", "int(x)")
    ),
]


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("call", BESIDE_INFINITY)
def test_an_infinite_element_spoils_what_it_spoils_in_numpy(call):
    f = lambda x: eval(call, {"np": dnp, "x": x, "STEPS": np.arange(5.0)})
    for place, infinity in itertools.product(range(5), (np.inf, -np.inf)):
        x = np.cos(np.arange(5.0))
        x[place] = infinity
        assert_same(reverse(f)(x), f(x), place)


@pytest.mark.parametrize("transform", ["vjp", "jit"])
def test_allclose_and_array_equal_count_as_python_bools(transform):
    f = lambda x: x * (np.allclose(x, x) + np.array_equal(x, x) + np.array_equiv(x, x))
    assert TRANSFORMS[transform](f)(np.ones(1)) == 3


def test_a_named_tuple_of_cells_is_a_sequence_of_arrays():
    pair = collections.namedtuple("Pair", "first second")(dc.State(np.ones(2)), np.zeros(2))
    np.testing.assert_array_equal(np.concatenate(pair), [1, 1, 0, 0])
    assert type(np.stack(pair)) is np.ndarray
