"""What holds for every family of layers: transforms, dtypes and backends."""

import numpy as np
import pytest

import dualcast as dc
import dualcast_layers as nn
from dualcast.testing import check_grads
from layers.families import FAMILIES
from layers.support import assert_close, normal, randomized
from placement.mock_devices import registered

each_family = pytest.mark.parametrize("name", FAMILIES)


@pytest.fixture(params=[*sorted(set(dc.backends()) - {"numpy"}), "mock-library", "mock-single"])
def device(request):
    """Each usable backend; one whose arrays are nothing like NumPy's; one without float64."""
    with registered():
        yield request.param


def example(name, dtype=np.float64):
    dc.seed(0)
    build, shape = FAMILIES[name]
    return randomized(build().to(dtype=dtype)), normal(*shape, dtype=dtype)


def score(model, x):
    y = model(x)
    return np.sum(np.sin(y)), y


gradient = dc.value_and_grad(score, (0, 1), has_aux=True)


@each_family
def test_derivatives_to_second_order(name):
    check_grads(lambda model, x: model(x), example(name))


@each_family
def test_float32_stays_float32_and_jit_changes_nothing(name):
    results = []
    for run in (gradient, dc.jit(gradient)):
        model, x = example(name, np.float32)
        results.append((run(model, x), model.state_dict()))
        assert results[-1][0][0][1].dtype == np.float32
    assert_close(*results, 1e-5)
    model, x = example(name, np.float32)
    y = model(x)
    assert y.dtype == np.float32
    assert_close(y, results[0][0][0][1], 1e-5)


@each_family
def test_vmap_gives_a_gradient_for_each_example_in_evaluation(name):
    model, x = example(name)
    xs, one = np.stack([x, 1 - x]), lambda x: gradient(model, x)
    model.eval()
    assert_close(dc.vmap(one)(xs), dc.tree_map(lambda *rows: np.stack(rows), *map(one, xs)))


@each_family
def test_each_backend_gives_numpys_results(device, name):
    def results(device):
        model, x = example(name, np.float32)
        found = dc.jit(gradient)(model.to(device), dc.to_device(x, device))
        return dc.to_numpy((found, model.state_dict()))

    assert_close(results(device), results("numpy"), 1e-4)


@pytest.mark.parametrize(
    "build",
    [
        lambda model: nn.SGD(model, 0.1, momentum=0.9, dampening=0.1),
        lambda model: nn.AdamW(model, nn.schedules.warmup(nn.schedules.cosine(0.1, 5), 1)),
        lambda model: nn.RMSprop(model, centered=True),
    ],
    ids=["SGD", "AdamW", "RMSprop"],
)
def test_each_backend_takes_numpys_steps(device, build):
    def results(device):
        dc.seed(0)
        model = nn.Linear(3, 2, bias=False, device=device)
        nn.init.orthogonal_(model.weight)
        optimizer, x = build(model), dc.to_device(normal(4, 3, dtype=np.float32), device)
        loss = lambda model, x: nn.cross_entropy(nn.dropout(model(x), 0.2), [0, 1, 1, 0])
        step = dc.jit(lambda x: optimizer.step(nn.clip_grad_norm(dc.grad(loss)(model, x), 0.1)[0]))
        for _ in range(3):
            step(x)
        return dc.to_numpy((model.state_dict(), optimizer.state_dict()))

    assert_close(results(device), results("numpy"), 1e-4)


@each_family
def test_a_plain_call_on_a_library_of_its_own(name):
    with registered():
        model, x = example(name, np.float32)
        found = dc.to_numpy(model.to("mock-library")(dc.to_device(x, "mock-library")))
    model, x = example(name, np.float32)
    assert_close(found, model(x), 1e-5)


def test_functions_and_states_outside_any_transform(device):
    def results(device):
        dc.seed(0)
        x, labels = dc.to_device(normal(2, 3, dtype=np.float32), device), np.array([2, 0])
        rnn = nn.Stateful(nn.RNNCell(3, 1, device=device), learn_initial=True)
        table = nn.Embedding.from_pretrained(x)
        found = nn.gelu(x), nn.dropout(x), nn.nll_loss(x, labels), nn.clip_grad_value([x], 0.5)
        return dc.to_numpy((found, rnn(x), table(labels // 2)))

    assert_close(results(device), results("numpy"), 1e-5)
