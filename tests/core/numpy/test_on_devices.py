"""NumPy's functions make constants of their own, which must appear beside their arguments."""

import os

import numpy as np
import pytest

import dualcast as dc
from core.backend.placement.mock_devices import registered
from core.numpy.oracle import assert_same, real_parts
from core.numpy.row import all_rows
from dualcast._engine.placement import lent
from dualcast.extend import portable

#: A real device builds each kernel anew, which takes too long to do by default.
DEVICE = os.environ.get("DUALCAST_TEST_DEVICE", "mock-library")


@pytest.fixture(autouse=True)
def _mock_devices():
    with registered():
        yield


def total(f):
    return lambda *args: sum((np.sum(np.sin(x)) for x in real_parts(f(*args))), 0.0)


@pytest.mark.filterwarnings("ignore::dualcast.PerformanceWarning")
@pytest.mark.parametrize("row", [row for row in all_rows() if row.devices], ids=str)
def test_each_function(row):
    move = lambda tree: dc.to_device(tree, DEVICE)
    on_host, args, positions = row.function(), row.arguments(), tuple(range(len(row.variables)))
    f = lambda *xs: row.function(move=lambda constants: lent(move(constants)))(*xs)
    for run in (portable, dc.jit) if row.static else (portable,):
        assert_same(dc.to_numpy(run(f)(*move(args))), row.reference()(*args), run, row.tolerance)
    if row.order:
        expected = dc.grad(total(on_host), positions)(*args)
        for mode in ("reverse", "forward") if row.static else ("reverse",):
            found = dc.grad(total(f), positions, mode=mode)(*move(args))
            assert_same(dc.to_numpy(found), expected, mode, row.tolerance)


def analysis(x):
    smooth = np.convolve(x, x[:20], "same")
    bins = np.bincount((x > 0) * 1, np.interp(x, np.sort(smooth), x), 2)
    return np.einsum("i,i", np.cumprod(x[:5]), smooth[:5]) * np.median(x) + np.sum(bins**2)


def test_a_compiled_gradient_on_opencl():
    if "opencl" not in dc.backends():
        pytest.skip("there is no OpenCL device")
    x, both = np.cos(np.arange(50.0)), dc.value_and_grad(analysis)
    assert_same(dc.to_numpy(dc.jit(both)(dc.to_device(x, "opencl"))), both(x), tolerance=1e4)


@pytest.mark.parametrize("device", [DEVICE, "opencl"])
@pytest.mark.parametrize("shape", [(), (1,), (0,), (2, 3)])
def test_new_complex_arrays(device, shape):
    if device not in dc.backends():
        pytest.skip("there is no OpenCL device")
    for make in (dc.numpy.zeros, dc.numpy.ones):
        assert_same(dc.to_numpy(make(shape, complex, device=device)), make(shape, complex))
    assert dc.numpy.empty(shape, np.complex64, device=device).dtype == np.complex64
    assert_same(dc.to_numpy(dc.numpy.full(shape, 2j, device=device)), np.full(shape, 2j))
