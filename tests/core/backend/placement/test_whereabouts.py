"""Compiled and eager code agree on where a result is, and on what may meet what."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import dualcast as dc
import dualcast.numpy as dnp
import dualcast_layers as nn
from core.backend.placement.mock_devices import Library, device_of, every_mock, traffic
from dualcast.extend import portable
from gradients import assert_close, eager_and_jit

X = np.array([0.5, -1.25, 2.0, 0.75])

FROM_NUMBERS = {
    "empty sum": lambda x: np.sum(x[:0]),
    "constant gradient": lambda x: dc.grad(lambda t: 3 * t)(x[0]),
    "like a scalar": lambda x: np.zeros_like(x[0]),
    "tri": lambda x: dnp.tri(4) @ x,
    "window": lambda x: dnp.hanning(4) * dnp.logspace(0, 1, 4) * x,
    "indices": lambda x: dnp.indices((4, 2))[0].T * x,
    "from lists": lambda x: dnp.diag([1.0, 2, 3, 4]) @ x * dnp.tile([1, 2], 2),
    "several": lambda x: dnp.split(dnp.concatenate([[1.0, 2, 3]] * 4), 3)[1] * x,
}


@every_mock
@eager_and_jit
@pytest.mark.parametrize("name", FROM_NUMBERS)
def test_what_comes_from_numbers_is_on_the_calls_device(device, run, name):
    found = run(portable(FROM_NUMBERS[name]))(dc.to_device(X, device))
    assert device_of(found) == device
    assert_close(dc.to_numpy(found), FROM_NUMBERS[name](X))


@every_mock
@eager_and_jit
def test_devices_may_not_meet_even_in_work_that_is_pruned(device, run):
    x, gradient = dc.to_device(X, device), run(dc.grad(lambda a, b: np.sum(a * (b + 1))))
    assert device_of(gradient(x, x)) == device
    for other in (X, dc.to_device(X, "mock-library:1")):
        with pytest.raises(dc.BackendError, match="different devices"):
            gradient(x, other)
    with pytest.raises(dc.BackendError, match="different devices"):
        run(dc.grad(lambda x: np.sum(x * X)))(x)


def assigned(x, i):
    y = x.copy()
    y[i] = x[:3]
    return y


def assigned_in_columns(x, i):
    y = x * x[:, None]
    y[:, i] = x[:3]
    np.maximum.at(y, (i, 1), x[:3])
    return y


@every_mock
@eager_and_jit
@pytest.mark.parametrize(
    "f",
    [
        lambda x, i: x[i],
        assigned,
        assigned_in_columns,
        lambda x, i: dc.vmap(lambda k: x[k] * x[k % 3 : k % 3 + 2])(i),
        lambda x, i: dc.vmap(lambda k: x[k])(i),
        lambda x, i: dc.scan(lambda c, k: (c * x[k], c), 1.0, i)[1],
        lambda x, i: dc.scan(lambda c, k: (c + x[k], c), 0.0, i)[1],
        lambda x, i: dc.scan(lambda c, t: (c, np.sin(x[0] * t)), 0.0, np.arange(40.0))[1] * x[i[0]],
    ],
)
def test_an_argument_of_indices_may_be_on_the_host(device, run, f):
    gradient, i = dc.grad(lambda x, i: np.sum(np.sin(f(x, i)))), np.array([2, -1, 2])
    x = dc.to_device(X, device)
    found = run(gradient)(x, i)
    assert device_of(found) == device
    assert_close(dc.to_numpy(found), gradient(X, i))
    with pytest.raises(IndexError, match="out of bounds"):
        run(gradient)(x, i + 2)


def test_watching_a_captured_array_does_not_copy_it_to_the_host():
    x = dc.to_device(X, "mock-kernels")
    scaled = dc.jit(lambda y: y * x)
    traffic.clear()
    results = [scaled(x), scaled(x), dc.scan(lambda c, v: (c + v * x, None), x, x)[0]]
    x[0] = 4.0
    results.append(scaled(x))
    assert traffic["down"] == 0
    assert_close(dc.to_numpy(results), [X * X, X * X, X + X.sum() * X, [16, *X[1:] ** 2]])


def test_a_backends_own_array_in_a_closure_is_found_on_the_first_call():
    program = """
import numpy as np, dualcast as dc, dualcast.numpy as dnp
from core.backend.placement.mock_devices import Native, registered
with registered():
    x = Native(np.ones(3), "first")
    print(dc.grad(lambda s: np.sum(s * x * dnp.arange(3.0)))(1.0))
"""
    ran = subprocess.run(
        [sys.executable, "-c", program], cwd=Path(__file__).parents[3], capture_output=True
    )
    assert ran.stdout.split() == [b"3.0"], ran.stderr


def test_synchronize_takes_a_tree_or_a_devices_name(monkeypatch):
    waited = []
    monkeypatch.setattr(Library, "synchronize", lambda self, device: waited.append(device))
    dc.synchronize("mock-library:1")
    dc.synchronize({"label": "numpy", "x": dc.to_device(X, "mock-library")})
    dc.synchronize("numpy")
    assert waited == ["second", "first"]
    with pytest.raises(dc.BackendError, match="no backend for the device 'gpu'"):
        dc.synchronize("gpu")


def test_out_may_be_given_by_position():
    def f(t):
        out = dnp.zeros(4)
        np.cumsum(t, 0, None, out)
        return t.sum(None, None, None, True)[0] + np.max(out, 0, None, False)

    assert_close(dc.grad(f)(X), [2, 2, 2, 2])


@every_mock
def test_a_module_on_a_device_takes_indices_from_the_host_and_refuses_data(device):
    table = nn.Embedding(5, 2)
    expected = table(np.array([1, 4]))
    found = table.to(device)(np.array([1, 4]))
    assert device_of(found) == device
    assert_close(dc.to_numpy(found), expected)
    with pytest.raises(dc.BackendError, match="different devices"):
        nn.Linear(4, 2).to(device)(X)


@every_mock
def test_a_seed_must_be_on_its_values_device(device):
    x = dc.to_device(X, device)
    for primal, seed in ((x, X), (X, x)):
        with pytest.raises(dc.BackendError, match="different devices"):
            dc.jvp(lambda a: a + 1, (primal,), (seed,))
        with pytest.raises(dc.BackendError, match="different devices"):
            dc.vjp(lambda a: a + 1, primal)[1](seed)


@every_mock
def test_each_gradient_has_its_own_inputs_device(device):
    found = dc.grad(lambda a, b: np.sum(a) + np.sum(b), (0, 1))(dc.to_device(X, device), X)
    assert [*map(device_of, found)] == [device, "numpy"]


def test_a_device_is_a_name_or_an_arrays_own_device():
    pytest.importorskip("dualcast_strict")
    strict = pytest.importorskip("array_api_strict")
    x = dc.to_device(X, "strict:1")
    assert dnp.zeros(2, device=x.device).device == x.device != strict.zeros(2).device
    with pytest.raises(dc.BackendError, match="no device 0: a device is given by its name"):
        dc.to_device(X, 0)


@eager_and_jit
@pytest.mark.parametrize("p", [0.0, 0.3, 1.0])
def test_bernoulli_needs_no_float64_on_the_device(run, p):
    with dc.no_commit():
        expected = dc.random.uniform(1000) < p
    x = dc.to_device(np.ones(1000, np.float32), "mock-single")
    found = run(portable(lambda x, p: x * dc.random.bernoulli(x.shape, p)))(x, p)
    assert dc.to_numpy(found).tolist() == expected.tolist()


@every_mock
@pytest.mark.parametrize("wrapped", [dc.checkpoint, dc.custom_jvp, dc.custom_vjp, dc.adapt])
def test_a_wrapped_function_stays_on_the_device_outside_any_transform(device, wrapped):
    f = lambda x: np.sin(x).reshape(2, 2).sum(0)
    found = wrapped(f)(dc.to_device(X, device))
    assert device_of(found) == device
    assert_close(dc.to_numpy(found), f(X))


@every_mock
@pytest.mark.parametrize(
    "made",
    [
        lambda: dc.random.uniform(4),
        lambda: dnp.arange(4),
        lambda: dnp.array([1.0, 2, 3, 4]),
        lambda: dnp.eye(4)[1],
    ],
)
def test_python_may_branch_on_what_a_checkpoint_makes(device, made):
    def f(x):
        noisy = x + made() / 100
        return np.sum(dc.broadcast(lambda v: 3 * v if v > 0 else -v, noisy, strategy="sequential"))

    found = dc.grad(dc.checkpoint(f))(dc.to_device(X, device))
    assert dc.to_numpy(found).tolist() == [3, -1, 3, 3]
