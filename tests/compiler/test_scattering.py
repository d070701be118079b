"""The CPU's scatter gives the bits of ``np.add.at`` in float64, whichever way it takes."""

import numpy as np
import pytest

from compiler.test_products import each_target
from dualcast._ops.structure import scatter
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
@pytest.mark.parametrize(("entries", "shape"), [(11000, (9000, 3)), (40, (37, 1031))])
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
def test_rows_in_any_layout_by_indices_that_broadcast(laid_out):
    x = laid_out(RNG.normal(size=(30, 40, 4, 7)).astype("f"))
    check(x, [RNG.integers(5, size=(30, 1)), RNG.integers(6, size=(40, 30)).T], (5, 6, 4, 7))


def test_one_long_row():
    check(RNG.normal(size=40_000), [np.int64(1)], (3, 40_000))


@pytest.mark.parametrize("rows", [[0, 1, 2, 3], [0, 1, 1, 3], [2, 3, 4, 5], [3, 2, 1, 0], []])
def test_single_elements(rows):
    indices = [np.array(rows, np.int64), np.full(len(rows), 2)]
    check(RNG.normal(size=len(rows)).astype("f"), indices, (4, 3))
