"""What holds for every family of layers: transforms, dtypes and backends."""

import os
import pickle

import numpy as np
import pytest

import dualcast as dc
import dualcast_layers as nn
from core.backend.placement.mock_devices import registered
from dualcast.testing import check_grads
from layers.families import FAMILIES
from layers.support import assert_close, eager_and_jit, normal, randomized

each_family = pytest.mark.parametrize("name", FAMILIES)


#: Arrays that are nothing like NumPy's, and a device without float64.
MOCKS = ["mock-library", "mock-single"]
#: A real device builds each kernel anew, which is too slow to do for every gradient by default.
THOROUGH = bool(os.environ.get("DUALCAST_TEST_DEVICE_GRADIENTS"))


@pytest.fixture(params=[*sorted(set(dc.backends()) - {"numpy"}), *MOCKS])
def device(request):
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


# Second derivatives of a scan take seconds to compile. One stack has them here, and each cell has
# its own in test_recurrent.
@pytest.mark.parametrize("name", [n for n in FAMILIES if n != "GRU" and not n.endswith("Cell")])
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


def assert_as_on_numpy(results, device):
    dc.seed(0)
    found = dc.to_numpy(results(device))
    dc.seed(0)
    assert_close(found, results("numpy"), 1e-4)


@each_family
def test_each_backend_gives_numpys_results(device, name):
    call = gradient if THOROUGH or device in MOCKS else lambda model, x: model(x)
    # One mock takes each operation as it comes, and the other whole programs.
    call = call if device == "mock-library" else dc.jit(call)

    def results(device):
        model, x = example(name, np.float32)
        return call(model.to(device), dc.to_device(x, device)), model.state_dict()

    assert_as_on_numpy(results, device)


def test_each_backend_takes_numpys_steps(device):
    def results(device):
        layers = [nn.Linear(3, 2, bias=False, device=device) for _ in range(3)]
        nn.init.orthogonal_(layers[0].weight)
        optimizers = [
            nn.SGD(layers[0], 0.1, momentum=0.9, dampening=0.1),
            nn.AdamW(layers[1], nn.schedules.warmup(nn.schedules.cosine(0.1, 5), 1)),
            nn.RMSprop(layers[2], centered=True),
        ]

        def step(gradient):
            clipped, _ = nn.clip_grad_norm({"weight": gradient}, 0.1)
            for optimizer in optimizers:
                optimizer.step(clipped)

        step = step if device == "mock-library" else dc.jit(step)
        for seed in range(3):
            step(dc.to_device(normal(2, 3, seed=seed, dtype=np.float32), device))
        return [module.state_dict() for module in layers + optimizers]

    assert_as_on_numpy(results, device)


@eager_and_jit
@pytest.mark.parametrize("device", MOCKS, indirect=True)
@pytest.mark.parametrize(
    "move", [lambda pair, device: (pair[0].to(device), pair[1]), dc.to_device], ids=["to", "copy"]
)
def test_training_goes_on_after_a_move_in_either_direction(run, move, device):
    def results(device):
        model = nn.Linear(3, 2)
        pair = pickle.loads(pickle.dumps((model, nn.Adam(model, 0.1))))
        step = run(lambda m, optimizer, x: optimizer.step(dc.grad(lambda m: score(m, x)[0])(m)))
        for where in ("numpy", device, "numpy"):
            pair = move(pair, where) if device != "numpy" else pair
            step(*pair, dc.to_device(normal(4, 3, dtype=np.float32), where))
        return [module.state_dict() for module in pair]

    assert_as_on_numpy(results, device)


@pytest.mark.parametrize("device", MOCKS, indirect=True)
def test_plain_calls_on_a_device_take_labels_and_lengths_from_the_host(device):
    def results(device):
        x, labels = dc.to_device(normal(2, 3, dtype=np.float32), device), np.array([2, 0])
        weights = dc.to_device(np.float32([1, 2, 3]), device)
        stepper = nn.Stateful(nn.RNNCell(3, 1, device=device), learn_initial=True)
        rnn = nn.Sequential(nn.Embedding.from_pretrained(x), nn.BatchNorm1d(2, device=device))
        return [
            *(nn.gelu(x), nn.dropout(x), nn.softmax(x, 0), nn.clip_grad_value([x], 0.5)),
            *(nn.nll_loss(x, labels), nn.CrossEntropyLoss(weights)(x, labels), stepper(x)),
            nn.RNN(3, 1, device=device)(rnn([[0, 1], [1, 1]]), lengths=labels),
        ]

    assert_as_on_numpy(results, device)
