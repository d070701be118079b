"""Outputs, gradients, running statistics and optimiser steps, with PyTorch as the oracle."""

import inspect
from collections import OrderedDict

import numpy as np
import pytest

import dualcast as dc
import dualcast_layers as nn
from layers.support import assert_close, both_modes, eager_and_jit, normal, randomized

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.filterwarnings("ignore:Using padding='same'")

#: Each builds a layer from either library, and comes with the shape of its input.
LAYERS = {
    "Linear": (lambda nn: nn.Linear(3, 4), (2, 5, 3)),
    "Linear unbatched": (lambda nn: nn.Linear(3, 1, bias=False), (3,)),
    "Conv2d": (lambda nn: nn.Conv2d(2, 3, (3, 2), (2, 3), (1, 2)), (2, 2, 8, 7)),
    "Conv2d same": (lambda nn: nn.Conv2d(4, 2, (2, 3), 1, "same", (3, 1), 2, False), (4, 6, 5)),
    "BatchNorm1d": (lambda nn: nn.BatchNorm1d(3, eps=0.1, momentum=0.3), (5, 3)),
    "BatchNorm1d cumulative": (
        lambda nn: nn.BatchNorm1d(3, momentum=None, affine=False),
        (1, 3, 4),
    ),
    "BatchNorm2d": (lambda nn: nn.BatchNorm2d(3, bias=False), (2, 3, 4, 2)),
    "BatchNorm2d untracked": (
        lambda nn: nn.BatchNorm2d(2, track_running_stats=False),
        (2, 2, 3, 2),
    ),
    "RNNCell": (lambda nn: nn.RNNCell(3, 4, False, "relu"), (2, 3)),
    "GRUCell": (lambda nn: nn.GRUCell(3, 4), (3,)),
    "Sequential": (lambda nn: nn.Sequential(nn.Linear(3, 4), nn.ReLU(), nn.BatchNorm1d(4)), (6, 3)),
    "Sequential named": (
        lambda nn: nn.Sequential(OrderedDict(b=nn.Linear(3, 2), a=nn.ReLU())),
        (6, 3),
    ),
}


def as_numpy(tree):
    return dc.tree_map(lambda tensor: tensor.detach().numpy().copy(), tree)


def twins(build):
    """Ours and PyTorch's in float64, with the same weights, which go there and back."""
    ours, theirs = randomized(build(nn).to(dtype=np.float64)), build(torch.nn).double()
    theirs.load_state_dict(dc.tree_map(torch.from_numpy, ours.state_dict()))
    ours.load_state_dict(as_numpy(theirs.state_dict()))
    return ours, theirs


def torch_gradients(loss, module, x):
    names, parameters = zip(*module.named_parameters(), ("input", x))
    found = dict(zip(names, as_numpy(torch.autograd.grad(loss, parameters))))
    of_input = found.pop("input")
    return found, of_input


def compare_one_call(gradient, ours, theirs, x):
    tensor = torch.tensor(x, requires_grad=True)
    expected = theirs(tensor)
    (_, y), found = gradient(ours, x)
    assert_close(y, as_numpy(expected))
    assert_close(found, torch_gradients(expected.sin().sum(), theirs, tensor))
    assert_close(ours.state_dict(), as_numpy(theirs.state_dict()))


def output_and_gradient(mode):
    def loss(layer, x):
        y = layer(x)
        return np.sum(np.sin(y)), y

    return dc.value_and_grad(loss, (0, 1), has_aux=True, mode=mode)


@eager_and_jit
@both_modes
@pytest.mark.parametrize("name", LAYERS)
def test_training_calls_and_then_evaluation(run, mode, name):
    build, shape = LAYERS[name]
    (ours, theirs), gradient = twins(build), run(output_and_gradient(mode))
    for seed, training in enumerate([True, True, False]):
        x = 1 + normal(*shape, seed=seed)
        compare_one_call(gradient, ours.train(training), theirs.train(training), x)


@pytest.mark.parametrize("name", LAYERS)
def test_keys_shapes_dtypes_and_initial_values(name):
    ours = LAYERS[name][0](nn)
    found, expected = ours.state_dict(), as_numpy(LAYERS[name][0](torch.nn).state_dict())
    described = lambda state: [(key, x.shape, x.dtype) for key, x in state.items()]
    assert described(found) == described(expected)
    if name.startswith("BatchNorm"):
        assert_close(found, expected, tolerance=0)


@pytest.mark.parametrize(
    "name", ["Linear", "Conv2d", "BatchNorm1d", "BatchNorm2d", "RNNCell", "GRUCell", "LSTMCell"]
)
def test_constructors_take_the_same_arguments(name):
    ours, theirs = (inspect.signature(getattr(lib, name)).parameters for lib in (nn, torch.nn))
    described = lambda parameters: [(p.name, p.kind, p.default) for p in parameters.values()]
    assert described(ours) == described(theirs)


@eager_and_jit
@both_modes
@pytest.mark.parametrize("kind", ["RNN", "GRU", "LSTM"])
def test_padded_sequences_match_packed_ones(run, mode, kind):
    ours = randomized(nn.Recurrent(getattr(nn, f"{kind}Cell")(3, 4, dtype=np.float64)))
    theirs = getattr(torch.nn, kind)(3, 4).double()
    renamed = lambda tree: {f"{key.removeprefix('cell.')}_l0": x for key, x in tree.items()}
    theirs.load_state_dict(dc.tree_map(torch.from_numpy, renamed(ours.state_dict())))
    xs, lengths, start = normal(5, 3, 3), np.array([2, 5, 1]), normal(3, 4)
    start = (start, -start) if kind == "LSTM" else start

    tensor = torch.tensor(xs, requires_grad=True)
    packed = torch.nn.utils.rnn.pack_padded_sequence(tensor, lengths, enforce_sorted=False)
    packed, last = theirs(packed, dc.tree_map(lambda x: torch.tensor(x[None]), start))
    ys, last = torch.nn.utils.rnn.pad_packed_sequence(packed)[0], dc.tree_map(torch.squeeze, last)

    def loss(model, xs):
        ys, last = model(xs, start, lengths)
        return np.sum(np.sin(ys)) + np.sum(last[-1]), (ys, last)

    gradient = run(dc.value_and_grad(loss, (0, 1), has_aux=True, mode=mode))
    (_, results), (of_model, of_input) = gradient(ours, xs)
    assert_close(results, as_numpy((ys, last)))
    expected = torch_gradients(ys.sin().sum() + last[-1].sum(), theirs, tensor)
    assert_close((renamed(of_model), of_input), expected)


@eager_and_jit
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"lr": 0.1, "betas": (0.0, 0.5), "eps": 0.01, "amsgrad": True},
        {"lr": 0.1, "weight_decay": 0.3, "maximize": True},
        {"lr": 0.1, "weight_decay": 0.3, "decoupled_weight_decay": True},
    ],
    ids=str,
)
def test_adam_with_a_parameter_that_is_frozen_at_first(run, options):
    ours, theirs = twins(lambda nn: nn.Linear(3, 2))
    optimizer, oracle = nn.Adam(ours, **options), torch.optim.Adam(theirs.parameters(), **options)
    step = run(lambda x: optimizer.step(dc.grad(lambda m: np.sum(np.sin(m(x))))(ours)))
    for seed in range(8):
        ours.bias.requires_grad = theirs.bias.requires_grad = seed > 2
        x = normal(4, 3, seed=seed)
        step(x)
        oracle.zero_grad()
        theirs(torch.tensor(x)).sin().sum().backward()
        oracle.step()
        assert_close(ours.state_dict(), as_numpy(theirs.state_dict()))
    memory = {key: cell.value for key, cell in optimizer.state["bias"].items()}
    assert_close(memory, as_numpy(oracle.state[theirs.bias]))
