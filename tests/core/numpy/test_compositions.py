"""What the table's small, regular arguments cannot show: zeros, gaps, and cost at real sizes."""

import tracemalloc

import numpy as np
import pytest
import scipy.signal

import dualcast as dc
from core.numpy.oracle import assert_same, batched, reverse
from gradients import assert_close, every_way

RNG = np.random.default_rng(3)


@pytest.mark.parametrize("x", [[2, 0, 3, 5, 7], [0, 2, 0, 3], [0], [2, 3, 5, 7, 11, 13, 0]])
def test_a_running_product_has_exact_derivatives_at_zeros(x):
    x = np.array(x, float)
    by_hand = lambda x: np.stack([np.prod(x[: i + 1]) for i in range(len(x))])
    expected = [
        [np.prod(np.delete(x[: i + 1], j)) if j <= i else 0 for j in range(len(x))]
        for i in range(len(x))
    ]
    for mode in ("forward", "reverse"):
        assert dc.jacobian(np.cumprod, mode=mode)(x).tolist() == expected
    assert_close(*(dc.hessian(lambda x, f=f: f(x).sum())(x) for f in (np.cumprod, by_hand)))


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("mode", ["full", "same", "valid"])
@pytest.mark.parametrize(("n", "k"), [(17, 17), (40, 25), (150, 38), (60, 59), (200, 101)])
def test_long_filters(n, k, mode):
    signal, taps = RNG.normal(size=n), RNG.normal(size=k)
    for function in (np.convolve, np.correlate):
        f = lambda a, v, function=function: (function(a, v, mode), function(v, a, mode))
        assert_same(batched(f)(signal, taps), f(signal, taps), tolerance=1e3)
        dc.testing.check_grads(f, (signal, taps), 1)
    for a, v in ((with_gap(signal), taps), (signal, with_gap(taps))):
        assert_same(reverse(f)(a, v), f(a, v), tolerance=1e3)


def with_gap(x):
    return np.where(np.arange(len(x)) == 2, np.nan, x)


def test_the_gradient_of_a_long_convolution_is_a_correlation():
    signal, taps, weights = (RNG.normal(size=n) for n in (5000, 700, 5699))
    found = dc.grad(lambda a, v: np.convolve(a, v) @ weights, (0, 1))(signal, taps)
    expected = [scipy.signal.correlate(weights, x, "valid") for x in (taps, signal)]
    assert_same(found, expected, tolerance=1e5)


@every_way
def test_what_a_nan_function_skips_reaches_no_derivative(grad):
    data = np.array([1, np.nan, 3, 8])
    f = lambda x: sum(g(x * data) for g in (np.nanmean, np.nanmedian, np.nanmax, np.nanvar))
    assert_close(grad(f)(np.array(1.0)), 4 + 3 + 8 + 2 * 26 / 3)


N = 20_000
PLACES = RNG.integers(0, N, N)
#: With the number of arrays of the input's size that the gradient may hold at once.
LARGE = {
    "interp": (lambda x: np.interp(x, np.sort(x), x), 40),
    "bincount": (lambda x: np.bincount(PLACES, x), 10),
    "histogram": (lambda x: np.histogram(x, N, weights=x)[0], 30),
    "quantile": (lambda x: np.quantile(x, np.linspace(0, 1, N)), 40),
    "isin": (lambda x: x * np.isin(x, x[::2]), 10),
    "cumprod": (lambda x: np.cumprod(1 + x / N), 20),
    "einsum": (lambda x: np.einsum("i,j,j->i", x, x, x), 10),
    "correlate": (lambda x: np.correlate(x, x, "full"), 12 * N**0.5),
}


@pytest.mark.parametrize("name", LARGE)
def test_memory_is_far_from_quadratic(name):
    (f, most), x = LARGE[name], RNG.normal(size=N)
    tracemalloc.start()
    try:
        dc.grad(lambda x: np.sum(f(x) ** 2))(x)
        assert tracemalloc.get_traced_memory()[1] < most * x.nbytes
    finally:
        tracemalloc.stop()
