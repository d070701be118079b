"""Layers in every mode, their keys and their signatures, with PyTorch as the oracle."""

import inspect
from collections import OrderedDict

import pytest

import dualcast_layers as nn
from layers.oracle import as_numpy, compare_one_call, output_and_gradient, torch, twins
from layers.support import assert_close, both_modes, eager_and_jit, normal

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
