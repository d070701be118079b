"""Complex values on every backend, with the faults that others have met."""

import cmath

import numpy as np
import pytest

import dualcast as dc
from backend_cupy.support import real_or_simulated
from core.backend.placement import mock_devices
from core.engine.complexes.support import grid, loss, sample
from dualcast.extend import portable
from gradients import WAYS, assert_close, every_way

A = np.array


@pytest.fixture(scope="module", params=["numpy", "strict", "mock-library", "opencl", "cupy"])
def device(request):
    with real_or_simulated() if request.param == "cupy" else mock_devices.registered():
        if request.param not in dc.backends():
            pytest.skip(f"{request.param} is not usable here")
        yield request.param


#: A scalar function that is summed, its argument, and the gradient.
FAULTS = {
    "abs at 0": (lambda z: abs(z), A([0j, 3 + 4j]), [0, 0.6 + 0.8j]),
    "real input, complex intermediate": (lambda x: np.real((x + 2j) ** 2), A([3.0, 1.0]), [6, 2]),
    "complex broadcast": (lambda z: abs(z) ** 2, A([1 + 2j, -3j]), [2 + 4j, -6j]),
}


def check_fault(name, strategy, grad, device):
    f, x, expected = FAULTS[name]
    f = dc.elementwise(f, strategy=strategy) if strategy else f
    given = dc.to_device(x, device)
    found = grad(lambda x: np.sum(f(x)))(given)
    assert isinstance(found, type(given))
    assert dc.to_numpy(found).dtype == x.dtype
    assert_close(dc.to_numpy(found), expected)


@every_way
@pytest.mark.parametrize("strategy", [None, "fused", "sequential"])
@pytest.mark.parametrize("name", FAULTS)
def test_known_faults(name, strategy, grad):
    check_fault(name, strategy, grad, "numpy")


@pytest.mark.parametrize(("strategy", "way"), [(None, "jit-reverse"), ("fused", "forward")])
@pytest.mark.parametrize("name", FAULTS)
def test_known_faults_on_every_backend(name, strategy, way, device):
    check_fault(name, strategy, WAYS[way], device)


def test_rebuilding_keeps_imaginary_parts(device):
    _, rebuild = dc.destructure(dc.to_device([np.ones(2, np.float32)], device))
    v = A([1 + 1e-9j, 2j])
    assert dc.to_numpy(rebuild(dc.to_device(v, device)))[0].tolist() == v.tolist()


def test_every_bit_survives_the_trip_and_a_file(device, tmp_path):
    z = grid([0, 1.5, np.inf], complex).reshape(6, 6).T
    cell = dc.State(dc.to_device(z, device))
    dc.save(tmp_path / "file", cell)
    other = dc.load(tmp_path / "file", into=dc.State(dc.to_device(np.zeros_like(z), device)))
    assert type(other.value) is type(cell.value)
    assert dc.to_numpy(other.value).tobytes() == z.tobytes()


@dc.elementwise
def orbit(c):
    z = 0.5j
    while abs(z) < 3:
        z = z * z + cmath.sqrt(c) + 2
    return z


def program(z):
    last, _ = dc.scan(lambda h, x: (np.tanh(h + x), None), 0, z)
    return loss(orbit(z) / last + np.outer(z, z.conj()) @ np.arcsin(z) + z[::-1] ** z)


@pytest.mark.parametrize(("mode", "dtype"), [("reverse", "complex64"), ("forward", "complex128")])
def test_a_program_gives_the_hosts_gradient(device, mode, dtype):
    z = sample(3, dtype=dtype)
    f = lambda z: portable(program)(z)
    expected = dc.value_and_grad(f)(z)
    found = dc.to_numpy(dc.jit(dc.value_and_grad(f, mode=mode))(dc.to_device(z, device)))
    assert found[1].dtype == dtype
    for pair in zip(found, expected):
        assert_close(*pair, rtol=1000 * np.finfo(dtype).eps)
