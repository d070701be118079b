"""The CPU's scatter gives the bits of ``np.add.at`` in float64, whichever way it takes."""

import numpy as np
import pytest

import dualcast as dc
from backend_numpy.test_products import each_target
from dualcast._engine.ops.structure import scatter
from dualcast_numpy import _eager
from dualcast_numpy._backend import NumpyBackend

RNG = np.random.default_rng(0)


def check(x, indices, shape, target=None):
    expected = np.full(shape, -0.0)
    np.add.at(expected, tuple(np.clip(i, 0, n - 1) for i, n in zip(indices, shape)), x)
    found = NumpyBackend(target).op(scatter)(x, *indices, shape=shape, combine="add")
    assert (found.shape, found.dtype) == (shape, x.dtype)
    assert found.tobytes() == expected.astype(x.dtype).tobytes()


@each_target
@pytest.mark.parametrize("dtype", "fd")
@pytest.mark.parametrize(
    ("entries", "shape"),
    [(11000, (12000, 3)), (40, (37, 1031)), (11000, (90, 3)), (2000, (90, 19)), (40000, (9, 1))],
)
def test_rows(entries, shape, dtype, target):
    x = RNG.normal(size=(entries, shape[1])).astype(dtype)
    check(x, [RNG.integers(-2, shape[0] + 2, size=entries)], shape, target)


@pytest.mark.parametrize(
    "laid_out",
    [
        np.asfortranarray,
        lambda x: x[::-1, ::-1],
        lambda x: x[..., ::-1],
        lambda x: np.broadcast_to(x[:, :1], x.shape),
        lambda x: np.broadcast_to(x[0, 0, 0, 0], x.shape),
    ],
)
@pytest.mark.parametrize("row", [(4, 7), (5, 7)])
def test_rows_in_any_layout_by_indices_that_broadcast(laid_out, row):
    x = laid_out(RNG.normal(size=(30, 40, *row)).astype("f"))
    check(x, [RNG.integers(5, size=(30, 1)), RNG.integers(6, size=(40, 30)).T], (5, 6, *row))


def test_one_long_row():
    check(RNG.normal(size=40_000), [np.int64(1)], (3, 40_000))


@pytest.mark.parametrize("rows", [[0, 1, 2, 3], [0, 1, 1, 3], [2, 3, 4, 5], [3, 2, 1, 0], []])
def test_single_elements(rows):
    indices = [np.array(rows, np.int64), np.full(len(rows), 2)]
    check(RNG.normal(size=len(rows)).astype("f"), indices, (4, 3))


@pytest.mark.parametrize(
    "pick",
    [
        lambda table, k: table[k],
        lambda table, k: table[k[0]],
        lambda table, k: table[k[:, None], np.array([2, 2, 0])],
        lambda table, k: table[k[1], k[:3] % 3] + table[k] * table[0],
        lambda table, k: table.T[:, k].T,
    ],
)
@pytest.mark.parametrize("reverse", [False, True])
def test_a_table_that_is_read_in_each_step_of_a_scan_gets_no_scatter_in_each(
    pick, reverse, monkeypatch
):
    def loss(table, keys):
        step = lambda h, k: (np.tanh(h + pick(table, k)), h)
        return np.sum(dc.scan(step, np.ones((4, 3)), keys, reverse=reverse)[1] ** 2)

    def unrolled(table, keys):
        h, total = np.ones((4, 3)), 0
        for k in keys[::-1] if reverse else keys:
            h, total = np.tanh(h + pick(table, k)), total + np.sum(h**2)
        return total

    args, calls = (RNG.normal(size=(7, 3)), RNG.integers(-7, 7, size=(9, 4))), []
    expected, gradient = dc.grad(unrolled)(*args), dc.jit(dc.grad(loss))
    np.testing.assert_allclose(gradient(*args), expected, rtol=1e-10, atol=1e-14)
    flat = _eager.flat_targets
    monkeypatch.setattr(_eager, "flat_targets", lambda *xs: calls.append(1) or flat(*xs))
    gradient(*args)
    assert len(calls) < 9
