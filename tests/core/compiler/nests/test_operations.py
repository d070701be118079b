"""Sorts, running sums and small linear algebra inside a loop give NumPy's results."""

import numpy as np
import pytest

import dualcast as dc
from core.compiler.nests.loops import native_work, python_calls

RNG = np.random.default_rng(2)


def for_each(function):
    """The function on each row, in a loop whose carry keeps it there."""
    return lambda *xs: dc.scan(lambda n, x: (n + 1, dc.cond(n < 0, *[function] * 2, *x)), 0, xs)[1]


def assert_each(function, *arrays, oracle=None, rtol=0, atol=0):
    found = dc.jit(for_each(function))(*arrays)
    expected = np.stack([(oracle or function)(*row) for row in zip(*arrays)])
    assert found.dtype == expected.dtype
    np.testing.assert_allclose(found * 1.0, expected * 1.0, rtol=rtol, atol=atol)


def with_ties(shape, dtype):
    x = RNG.integers(-4, 5, (5, *shape)).astype(dtype)
    if x.dtype.kind == "f":
        x[1:][RNG.random(x[1:].shape) < 0.1] = np.nan
        x[RNG.random(x.shape) < 0.05] = -np.inf
    return x


@pytest.mark.parametrize(
    ("shape", "axis", "dtype"),
    [
        *[((n,), 0, "d") for n in (1, 7, 48, 49, 64, 131)],
        *[((3, 70, 2), axis, dtype) for axis, dtype in enumerate("f?B")],
        ((2, 3), 1, "q"),
    ],
)
def test_orderings_with_ties_and_nan(shape, axis, dtype):
    def orderings(x):
        extremes = [f(x, axis, keepdims=True) for f in (np.argmax, np.argmin)]
        return np.concatenate([np.argsort(x, axis, stable=True), *extremes], axis)

    x = with_ties(shape, dtype)
    assert_each(orderings, x)
    assert_each(lambda x: np.stack([np.sort(x, axis), np.cumsum(x, axis)]), x)


@pytest.mark.parametrize("part", [np.s_[:3], np.s_[-5:], np.s_[:-4:-1], np.s_[2:9:3], 4, -2])
def test_a_few_ranks_are_selected_without_a_whole_sort(part):
    x = with_ties((2, 1000), "d")
    ranks = lambda x: np.argsort(x, stable=True)[:, part]
    assert_each(ranks, x)
    assert_each(lambda x: np.partition(x, 5)[:, part], x, oracle=lambda x: np.sort(x)[:, part])
    assert_each(lambda x: np.sort(x[0])[::-1][part], x)
    np.testing.assert_array_equal(dc.jit(ranks)(x[1]), ranks(x[1]))
    assert native_work(ranks, x[1]) > 0, "it is native outside a loop too"


@pytest.mark.parametrize("dtype", [np.float16, np.longdouble])
def test_floats_that_native_code_cannot_hold_are_sorted_by_numpy(dtype):
    x, ends = RNG.normal(size=(2, 60)).astype(dtype), lambda x: np.sort(x)[-3:]
    np.testing.assert_array_equal(dc.jit(ends)(x[0]), ends(x[0]))
    assert_each(ends, x)


@pytest.mark.parametrize("mode", ["largest", "smallest"])
def test_top_k_and_its_gradient(mode):
    from dualcast._numpy.arrays.sorting import top_k  # NumPy has it only from 2.6

    x, sign = RNG.normal(size=(4, 300)), -1 if mode == "largest" else 1
    best = lambda x: top_k(x, 6, mode=mode)[0]
    assert_each(best, x, oracle=lambda x: sign * np.sort(sign * x)[:6])
    is_best = sign * x <= np.sort(sign * x)[:, 5:6]
    gradient = dc.jit(dc.grad(lambda x: np.sum(for_each(best)(x))))(x)
    np.testing.assert_array_equal(gradient, is_best)


@pytest.mark.parametrize("dtype", "fd")
def test_functions_of_scalars_are_numpys(dtype):
    names = "exp exp2 expm1 log log2 log10 log1p sin cos tan sinh cosh tanh cbrt asin acos atan"
    unary = [getattr(np, name) for name in f"{names} asinh acosh atanh".split()]
    binary = np.hypot, np.atan2, np.fmod, np.power, np.remainder, np.logaddexp
    every = lambda x, y: np.stack([*(f(x) for f in unary), *(f(x, y) for f in binary)])
    x = np.array([0.3, -0.7, 2.5, 0, -3, 30, np.inf, np.nan], dtype)
    with np.errstate(all="ignore"):
        assert_each(every, x, np.roll(x, 3), rtol=8 * np.finfo(dtype).eps)


def all_of_linalg(a):
    sign, logarithm = np.linalg.slogdet(a)
    scalars = np.stack([np.linalg.det(a), sign, logarithm], -1)
    square = a @ a.mT + np.eye(a.shape[-1], dtype=a.dtype)
    parts = (
        scalars,
        np.linalg.solve(a, a[..., :2] ** 2),
        np.linalg.inv(a),
        np.linalg.cholesky(square),
    )
    return np.concatenate([part.ravel() for part in parts])


@pytest.mark.parametrize(
    ("shape", "dtype"),
    [
        *[((n, n), "d") for n in (1, 2, 4, 6, 11)],
        ((3, 3), "f"),
        ((2, 3, 3), "d"),
        ((2, 1, 7, 7), "d"),
    ],
)
def test_small_matrices(shape, dtype):
    a = RNG.normal(size=(40, *shape)).astype(dtype)
    a[0] = np.eye(shape[-1])[::-1]  # which needs its rows exchanged
    tolerance = 1e-9 if dtype == "d" else 1e-4
    assert_each(all_of_linalg, a, rtol=tolerance, atol=tolerance)
    assert python_calls(for_each(all_of_linalg), a) < 3 * len(a)


def test_awkward_matrices_are_left_to_the_library():
    rank_two = np.arange(9.0).reshape(3, 3)
    scaled = [np.diag(d) for d in ([1e200, 1e200, 1e-300], [1e-200, 1e-200, 1e300], [1e-310, 1, 1])]
    awkward = np.stack([rank_two, np.zeros((3, 3)), *scaled, rank_two * np.nan, np.eye(3) + np.inf])
    with np.errstate(all="ignore"):
        assert_each(lambda a: np.stack([np.linalg.det(a), *np.linalg.slogdet(a)]), awkward)
    cofactors = dc.jit(dc.grad(lambda a: np.sum(for_each(np.linalg.det)(a))))(rank_two[None])
    np.testing.assert_allclose(cofactors[0], np.outer([1, -2, 1], [-3, 6, -3]), atol=1e-12)


def test_a_long_float32_scatter_does_not_drift():
    counts = lambda weights: np.bincount(np.zeros(len(weights), int), weights, minlength=2)
    pick = lambda table: np.sum(table[np.zeros(300_000, int)] * np.float32(0.1))
    found = dc.jit(for_each(dc.grad(pick)))(np.ones((1, 20), "f"))
    np.testing.assert_allclose(found[0, 0], counts(np.full(300_000, np.float32(0.1)))[0], rtol=1e-6)
