"""Terms that cancel in the order that the user wrote cancel in compiled code too."""

import numpy as np
import pytest

import dualcast as dc

RUNS = {
    "jit": dc.jit,
    "jit of vmap": lambda f: lambda *xs: dc.jit(dc.vmap(f))(*[x[None] for x in xs])[0],
    "jit of jvp": lambda f: dc.jit(lambda *xs: dc.jvp(f, xs, xs)[0]),
    "jit of vjp": lambda f: dc.jit(lambda *xs: dc.vjp(f, *xs)[0]),
}
runs = pytest.mark.parametrize("run", RUNS.values(), ids=RUNS)
dtypes = pytest.mark.parametrize("dtype", [np.float32, np.float64])


def opposed(count, dtype):
    """Pairs that add up to exactly 1, though a sum of either column has no room for that."""
    large = 2.0 ** np.finfo(dtype).nmant + np.random.default_rng(0).integers(0, 99, count)
    return np.stack([large, 1 - large], 1).astype(dtype)


@runs
@dtypes
@pytest.mark.parametrize(
    "f",
    [
        lambda a, b: (a @ b).sum(0),
        lambda a, b: (b @ a.T).sum(1),
        lambda a, b: (a.reshape(-1, 2, 2) @ b).sum(0).sum(0),
    ],
    ids=["rows", "columns", "batch"],
)
def test_a_product_is_made_before_it_is_summed(f, dtype, run):
    assert run(f)(opposed(1000, dtype), np.ones((2, 2), dtype)).tolist() == [1000, 1000]


@dtypes
def test_each_product_of_a_batch_is_made_before_they_are_summed(dtype):
    a = np.repeat(opposed(100, dtype)[:, None], 8, 1)
    a[1:] = np.where(np.arange(1, 100)[:, None, None] % 2, a[1:], 0.25)
    b = np.ones((100, 2, 8), dtype)
    np.testing.assert_array_equal(dc.jit(lambda a, b: (a @ b).sum(0))(a, b), (a @ b).sum(0))


@runs
@dtypes
@pytest.mark.parametrize("term", [np.sum, lambda x: (x[None] @ np.ones_like(x)[:, None])[0, 0]])
def test_a_carry_adds_one_step_at_a_time(term, dtype, run):
    f = lambda xs: dc.scan(lambda total, x: (total + term(x), None), dtype(0), xs)[0]
    assert run(f)(opposed(1000, dtype)) == 1000


def test_infinities_and_overflow_are_numpys():
    f = lambda a, b: (a @ b).sum(0)
    a, b = np.float32([[2, 1], [-1, 1]]), np.float32([[np.inf, 1], [1, 1]])
    np.testing.assert_array_equal(dc.jit(f)(a, b), [np.nan, 3])
    a, b = np.full((4, 2), 2.0**127, np.float32), np.full((2, 2), 2.0**-10, np.float32)
    np.testing.assert_array_equal(dc.jit(f)(a, b), f(a, b))


def test_the_gradient_of_a_shift_ahead_of_a_product_that_cancels():
    weights = opposed(1000, np.float32)
    x, w = np.zeros((1000, 2), np.float32), np.ones((2, 2), np.float32)
    gradient = dc.jit(dc.grad(lambda mean: np.sum(((x - mean) @ w) * weights)))
    assert gradient(x[0]).tolist() == [-1000, -1000]
