"""More than 2**31 elements. Pages of zeros that are never written take no memory."""

import sys

import numpy as np
import pytest

import dualcast as dc
from core.compiler.workgroup.support import opencl
from dualcast._backend.registry import registry

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs zeros that take no memory")

ROWS, COLUMNS = 65_537, 32_771
SIZE = ROWS * COLUMNS
PLACES, VALUES = np.array([7, 2**31, SIZE - 1]), [1, 3, 5]


@pytest.fixture(scope="module")
def x():
    x = np.zeros(SIZE, np.int8)
    x[PLACES] = VALUES
    return x


def table(x):
    return x.reshape(ROWS, COLUMNS)


CASES = {
    "sum": (np.sum, 9),
    "count": (lambda x: np.count_nonzero(x == 0), SIZE - 3),
    "argmax": (np.argmax, SIZE - 1),
    "columns": (lambda x: table(x).sum(0)[PLACES % COLUMNS], VALUES),
    "rows": (lambda x: table(x).sum(1)[PLACES // COLUMNS], VALUES),
    "transposed": (lambda x: table(x).T.max(0)[PLACES // COLUMNS], VALUES),
    "gather": (lambda x: x[PLACES] * 2, [2, 6, 10]),
    "gather by int32": (lambda x: x[np.array([-1, 7], np.int32)] * 2, [10, 2]),
    "slices": (lambda x: x[-2:] + x[::-1][:2] * x[2**31], [15, 5]),
    "scan": (lambda x: dc.scan(lambda c, row: (c + row.sum(), None), 0, table(x))[0], 9),
    "gradient": (lambda x: dc.grad(lambda a: np.sum(a * x))(np.float32(2)), 9),
}


@pytest.mark.parametrize("name", CASES)
def test_compiled(x, name):
    function, expected = CASES[name]
    np.testing.assert_array_equal(dc.jit(function)(x), expected)


def test_a_kernel_writes_to_the_end(x):
    found = dc.broadcast(lambda a: a if a > 2 else np.int8(-1), x[::-1])
    assert found[SIZE - 1 - PLACES].tolist() == [-1, 3, 5] and found[-1] == -1


def test_the_kernels_of_a_gpu_count_that_far(monkeypatch):
    monkeypatch.setattr(registry, "backends", dict(registry.all()))
    column, row = (dc.to_device(np.ones(n, bool), opencl("gpu").name) for n in (ROWS, COLUMNS))
    assert dc.to_numpy(dc.jit(lambda a, b: np.sum(a[:, None] & b))(column, row)) == SIZE


def test_a_float32_mean_of_a_view():
    assert dc.jit(np.mean)(np.broadcast_to(np.float32(3), (ROWS, COLUMNS))) == 3
