"""A scalar that a loop turns into an array is a scalar for as long as it is one in Python."""

import numpy as np
import pytest

import dualcast as dc
from gradients import eager_and_jit

ROWS = np.linspace(0.5, 2, 20).reshape(5, 4)
STEPS = {
    "sum": (1.0, lambda c, x: x + 0.1 * np.sum(c)),
    "size": (np.float64(1), lambda c, x: x * np.size(c) + c),
    "delay": ((1.0, 2.0, 3.0), lambda c, x: (x + np.sum(c[2]), c[0] * 2, c[1] + np.sum(c[1]))),
    "array to scalar": (np.ones(4), lambda c, x: np.sum(c) + np.sum(x)),
}


def looped(step, carry, rows):
    for row in rows:
        carry = step(carry, row)
    return carry


def assert_same(found, expected):
    for a, b in zip(*[x if type(x) is tuple else [x] for x in (found, expected)], strict=True):
        assert np.shape(a) == np.shape(b)
        np.testing.assert_allclose(a, b)


@eager_and_jit
@pytest.mark.parametrize("length", [1, 2, 5])
@pytest.mark.parametrize("name", STEPS)
def test_loops_agree_with_python(run, name, length):
    (init, step), rows = STEPS[name], ROWS[:length]

    def scanned(xs):
        return dc.scan(lambda c, x: (step(c, x), None), init, xs, reverse=True)[0]

    def counted(xs, n):
        return dc.while_loop(
            lambda s: s[0] < n, lambda s: (s[0] + 1, step(s[1], xs[s[0]])), (0, init)
        )[1]

    assert_same(run(scanned)(rows), looped(step, init, rows[::-1]))
    assert_same(run(counted)(rows, length), looped(step, init, rows))


@pytest.mark.parametrize("checkpoint", [False, True])
def test_derivatives_and_lanes(checkpoint):
    def f(first, xs):
        step = lambda c, x: (x * np.sum(c) / 9, np.sum(c))
        return np.sum(dc.scan(step, first, xs, checkpoint=checkpoint)[1])

    expected = np.cumprod([1, *ROWS[:-1].sum(1) / 9]).sum()
    np.testing.assert_allclose(
        dc.vmap(f, (0, None))(np.array([1.0, 2]), ROWS), [expected, 2 * expected]
    )
    np.testing.assert_allclose(dc.jit(dc.grad(f))(3.0, ROWS), expected)
    dc.testing.check_grads(f, (1.0, ROWS), order=1)


@eager_and_jit
def test_a_scalar_y_fills_its_row_and_keeps_the_dtype(run):
    rows = ROWS.astype(np.float32)
    ys = run(lambda xs: dc.scan(lambda c, x: (c + x, c), 0.0, xs)[1])(rows)
    assert ys.dtype == np.float32
    np.testing.assert_allclose(ys, np.cumsum(rows, 0) - rows, rtol=1e-6)


@eager_and_jit
def test_a_scalar_in_a_cell(run):
    cell = dc.State(1.0)

    def step(_, x):
        cell.value = x + 0.1 * np.sum(cell.value)
        return None, None

    run(lambda xs: dc.scan(step, None, xs))(ROWS)
    assert_same(cell.value, looped(STEPS["sum"][1], 1.0, ROWS))


@eager_and_jit
def test_a_scan_that_takes_no_step(run):
    last, ys = run(lambda xs: dc.scan(lambda c, x: (c + x, c + x), 1.0, xs))(ROWS[:0])
    assert (last, ys.shape) == (1, (0, 4))


def test_a_while_loop_that_takes_no_step():
    f = lambda x, n: dc.while_loop(
        lambda s: s[0] < n, lambda s: (s[0] + 1, x + np.sum(s[1])), (0, 1.0)
    )[1]
    assert dc.jit(f)(ROWS[0], 0) == 1
    assert_same(dc.jit(f)(ROWS[0], np.int64(2)), f(ROWS[0], 2))
    assert_same(dc.vmap(f)(ROWS[:2], np.array([1, 2]))[1], f(ROWS[1], 2))
    with pytest.raises(dc.ShapeError, match=r"(?s)ended before.*\(\) and \(4,\).*np\.full"):
        dc.jit(f)(ROWS[0], np.int64(0))


@pytest.mark.parametrize(
    "step",
    [
        lambda c, x: (c[1], c[0] + np.sum(c[1])),
        lambda c, x: (dc.cond(x[0] > 1, lambda: x + np.sum(c[0]), lambda: 1.0), c[1]),
    ],
    ids=["swap", "branch"],
)
def test_shapes_that_never_settle(step):
    f = lambda xs: dc.scan(lambda c, x: (step(c, x), None), (1.0, np.ones(4)), xs)[0]
    assert_same(f(ROWS), looped(step, (1.0, np.ones(4)), ROWS))
    with pytest.raises(dc.ShapeError, match="one shape"):
        dc.jit(f)(ROWS)


@pytest.mark.parametrize("transform", [dc.jit, lambda f: lambda x: dc.vmap(f)(x[None])])
def test_cond_of_a_scalar_and_an_array(transform):
    cell = dc.State(1.0)
    returns = lambda x: np.sum(dc.cond(x[0] > 0, lambda: 1.0, lambda: x))
    writes = lambda x: dc.cond(x[0] > 0, lambda: None, lambda: setattr(cell, "value", x))
    assert returns(ROWS[0]) == 1
    for f in (returns, writes):
        with pytest.raises(dc.ShapeError, match="shape"):
            transform(f)(ROWS[0])
