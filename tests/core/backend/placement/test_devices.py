"""Work runs where its arrays are, stays there, and gives what the host gives."""

import copy
import math
import pickle

import numpy as np
import pytest
import scipy.linalg
import scipy.special

import dualcast as dc
import dualcast.numpy as dnp
import dualcast_layers as nn
from core.backend.placement.mock_devices import device_of, every_mock, traffic
from dualcast.extend import portable
from gradients import assert_close, eager_and_jit, every_way

X = np.array([0.5, -1.25, 2.0, 0.75])


def kinked(x):
    while x > 1:
        x = x / 2
    return np.exp(x) if x < 0 else x * x


def changed(x):
    y = dnp.zeros(4)
    y[[0, 2, 2]] = x[:3] * dnp.arange(3)
    y[1:][::2] += x[-1]
    return y * dnp.array([x[0], 1, 2, 3.5])


FUNCTIONS = {
    "broadcast": lambda x: dc.broadcast(kinked, x),
    "sequential": lambda x: dc.broadcast(kinked, x, strategy="sequential"),
    "host table": lambda x: dc.broadcast(lambda v: X[int(abs(v))] * v, x),
    "lists": lambda x: x[[2, 0, 2, -1]] * [1, 2, 3, 4] + x[np.array([3])],
    "assignment": changed,
    "one lane": lambda x: x * dc.grad(lambda t: np.stack([t, 2 * t] * 2) @ x, mode="forward")(x[0]),
    "unused": lambda x: dnp.ones(3),
    "draws": lambda x: x * dc.random.normal((4,)) * dc.random.bernoulli((4,), 0.7),
    "scan": lambda x: dc.scan(lambda h, v: (h * v + dc.random.uniform(), h), 1.0, x)[1],
    "while": lambda x: dc.while_loop(lambda c: c[0] < 3, lambda c: (c[0] + 1, c[1] * x), (0, 1.0))[
        1
    ],
    "cond": lambda x: dc.cond(x[0] > 0, lambda: x * dc.random.uniform((4,)), lambda: -x),
}


@every_mock
@every_way
@pytest.mark.parametrize("name", FUNCTIONS)
def test_every_way_gives_the_hosts_gradient(device, grad, name):
    def loss(x):
        return dnp.sum(np.sin(FUNCTIONS[name](x)))

    def run(x):
        dc.seed(1)
        return grad(loss)(x), dc.random.state.value

    (expected, draws), (found, found_draws) = run(X), run(dc.to_device(X, device))
    assert device_of(found) == device
    assert_close(dc.to_numpy(found), expected)
    assert (type(found_draws), found_draws.tolist()) == (np.ndarray, draws.tolist())


@every_mock
@eager_and_jit
@pytest.mark.parametrize("other", ["numpy", "mock-library:1"])
@pytest.mark.parametrize(
    "f",
    [
        lambda a, b: dnp.sum(a * b),
        lambda a, b: dnp.concatenate([b, a]),
        lambda a, b: dc.broadcast(math.hypot, a, b),
        lambda a, b: dc.scan(lambda h, v: (h + v * b, None), 0.0, a),
        lambda a, b: dc.grad(lambda a: np.sum(a @ b))(a),
    ],
)
def test_mixing_devices_raises_and_names_both(device, run, other, f):
    with pytest.raises(dc.BackendError) as caught:
        run(portable(f))(dc.to_device(X, device), dc.to_device(X, other))
    assert device in caught.value.cause and other in caught.value.cause
    assert "to_device" in caught.value.fix and "test_devices.py" in caught.value.where


@every_mock
@pytest.mark.parametrize("mode", ["reverse", "forward"])
@eager_and_jit
def test_numbers_are_differentiated_through_arrays_in_a_closure(device, mode, run):
    x = dc.to_device(X, device)
    found = run(dc.grad(lambda a, b: np.sum(np.tril(a * x) + b), (0, 1), mode=mode))(2.0, 1.0)
    assert_close(dc.to_numpy(found), (np.tril(X).sum(), 16))


@every_mock
def test_one_jitted_function_serves_each_device_in_turn(device):
    f = dc.jit(lambda x: np.tril(x)[[0, 3]] + dnp.arange(4))
    for name in ("numpy", device, f"{device}:1", "numpy", device):
        found = f(dc.to_device(X, name))
        assert device_of(found) == name
        assert_close(dc.to_numpy(found), np.tril(X)[[0, 3]] + np.arange(4))


def training(device, run, dtype=np.float32):
    dc.seed(0)
    layers = nn.Linear(3, 8), nn.BatchNorm1d(8), nn.ReLU(), nn.Dropout(0.25), nn.Linear(8, 1)
    model = nn.Sequential(*layers).to(device, dtype)
    optimizer = nn.Adam(model, lr=0.01)
    data = dc.to_device([dc.random.normal((16, n), dtype=dtype) for n in (3, 1)], device)

    @run
    def step(x, y):
        loss, grads = dc.value_and_grad(lambda m: nn.mse_loss(m(x), y))(model)
        optimizer.step(grads)
        return loss

    return model, lambda: step(*data)


@pytest.mark.parametrize("device", ["mock-library", "mock-kernels", "mock-single"])
@eager_and_jit
def test_a_training_step_stays_on_the_device(device, run):
    reference, step = training("numpy", run)
    expected = [step() for _ in range(3)]
    model, step = training(device, run)
    losses = [step(), step()]
    traffic.clear()
    losses.append(step())
    assert traffic["down"] == 0
    assert traffic["up"] < (100 if run is dc.jit and device != "mock-library" else 1500)
    assert_close(dc.to_numpy(losses), expected, 1e-4)
    assert_close(dc.to_numpy(model[4].weight.value), reference[4].weight.value, 1e-4)
    assert {device_of(array) for array in model.state_dict().values()} == {device}


def test_a_device_without_float64_refuses_it_and_takes_python_floats():
    with pytest.raises(dc.DTypeError, match="mock-single cannot hold float64"):
        dc.to_device(X, "mock-single")
    x = dc.to_device(X.astype(np.float32), "mock-single")
    with pytest.raises(dc.DTypeError, match="cannot hold float64"):
        x.astype(float)
    f = lambda x, k: np.mean(dc.broadcast(kinked, x * k**2)) / np.var(x)
    for gradient in (dc.grad(f), dc.jit(dc.grad(f)), dc.grad(f, mode="forward")):
        assert_close(dc.to_numpy(gradient(x, 1.5)), dc.grad(f)(X, 1.5), 1e-5)
    dc.testing.check_grads(lambda x: np.sin(x) * x[0], (x,))


@every_mock
@eager_and_jit
def test_an_opaque_body_goes_by_the_host_and_says_so(device, run):
    j0 = dc.scalar_rule(lambda y, x: -scipy.special.j1(x))(lambda x: scipy.special.j0(x))
    with pytest.warns(dc.PerformanceWarning, match=f"on the host.*{device}"):
        found = run(dc.grad(lambda x: np.sum(j0(x))))(dc.to_device(X, device))
    assert device_of(found) == device
    assert_close(dc.to_numpy(found), -scipy.special.j1(X))


@every_mock
def test_opaque_rules_on_whole_arrays_go_by_the_host(device):
    solve = dc.custom_vjp(lambda a, b: scipy.linalg.solve(a, b))
    solve.defvjp(lambda a, b: (solve(a, b), a), lambda a, g: (None, scipy.linalg.solve(a.T, g)))
    a, b = dc.to_device((np.diag(X), X), device)
    with pytest.warns(dc.PerformanceWarning, match="on the host"):
        found = dc.grad(lambda b: np.sum(solve(a, b)))(b)
    assert device_of(found) == device
    assert_close(dc.to_numpy(found), 1 / X)


@every_mock
@eager_and_jit
def test_lanes_that_draw_differently_often(device, run):
    def steps(x):
        twice = lambda: dc.random.uniform() + dc.random.uniform()
        return dc.scan(lambda c, _: (c, dc.cond(x > 0, dc.random.uniform, twice)), None, length=3)[
            1
        ]

    with dc.no_commit():
        expected = dc.vmap(steps)(X)
    assert_close(dc.to_numpy(run(dc.vmap(steps))(dc.to_device(X, device))), expected)


@every_mock
@eager_and_jit
def test_errors_name_the_element(device, run):
    x = dc.to_device(X, device)
    with pytest.raises(ValueError, match="at index 1"):
        run(lambda x: dc.broadcast(math.log, x))(x)
    with pytest.raises(IndexError, match="index 7 is out of bounds"):
        run(portable(lambda x, i: x[i]))(x, dc.to_device(np.array([1, 7]), device))


@every_mock
def test_check_grads_finds_a_wrong_rule_on_a_device(device):
    x = dc.to_device(X + 0.1, device)
    dc.testing.check_grads(lambda x: dc.broadcast(kinked, x) * x[0], (x,))
    with pytest.raises(AssertionError, match="differs"):
        dc.testing.check_grads(dc.scalar_rule(lambda y, x: x)(lambda x: x * x), (x,))


def test_changing_a_backends_own_array_changes_no_gradient_and_no_result():
    x, c = dc.to_device((X, X), "mock-library")
    scaled = dc.jit(lambda x: x * c)
    y, pullback = dc.vjp(lambda x: x * x * c, x)
    same, first = dc.jit(lambda x: x)(x), scaled(x)
    x.data[:], c.data[:], y.data[:] = 0, 2, 0
    assert_close(dc.to_numpy(pullback(dc.to_device(np.ones(4), "mock-library"))[0]), 2 * X * X)
    assert_close(dc.to_numpy([same, first, scaled(same)]), [X, X * X, 2 * X])


def test_a_device_array_acts_as_numpys():
    def story(a):
        view, rows = a.T[::-1], list(a)
        view[0] += 1
        a[a > 4] = -1
        b = copy.deepcopy(a)
        b *= 2
        np.add(b, 1, out=b)
        return a, view, rows, b, a - a[:, ::-1], a[:0].sum(0), a[a > 0], a.reshape(-1)[1], a @ a.T

    host = np.arange(6.0).reshape(2, 3)
    found = story(dc.to_device(host, "mock-kernels"))
    assert all(dc.tree_map(lambda x: isinstance(x, dc.DeviceArray), found[:2] + found[3:]))
    dc.tree_map(assert_close, dc.to_numpy(found), story(host))

    x = pickle.loads(pickle.dumps(dc.to_device(np.array([1, 2], np.int8), "mock-kernels:1")))
    assert repr(x) == "DeviceArray([1, 2], dtype=int8, device='mock-kernels:1')"
    assert (x.tolist(), float(x[1]), f"{x[0]:03d}", [5, 6][x[0]]) == ([1, 2], 2.0, "001", 6)
    assert dc.synchronize(x) is x


def test_a_device_array_never_reaches_the_host_unasked():
    x = dc.to_device(X, "mock-kernels")
    with pytest.raises(dc.BackendError, match="to_numpy"):
        np.asarray(x)
    with pytest.raises(dc.NoRuleError, match="to_numpy"):
        np.emath.sqrt(x)
    with pytest.raises(dc.TracingError, match="derivative would be lost"):
        dc.grad(lambda t: x.fill(t))(1.0)
    assert_close(dc.to_numpy(x), X)


@every_mock
def test_new_arrays_go_where_they_are_told(device):
    x = dc.to_device(X, device)
    made = [
        dnp.zeros(3, like=x),
        dnp.arange(3, device=device),
        dnp.asarray(X, like=x),
        dnp.ones_like(x),
        dnp.asarray([1, 2], device=device),
        dc.random.uniform(3, device=device),
    ]
    assert {device_of(array) for array in made} == {device}
    dc.seed(0)
    expected = [np.zeros(3), np.arange(3), X, np.ones(4), [1, 2], dc.random.uniform(3)]
    for found, wanted in zip(dc.to_numpy(made), expected):
        assert_close(found, wanted)
    assert type(dnp.zeros(3)) is type(dnp.asarray(x, device="cpu")) is np.ndarray
