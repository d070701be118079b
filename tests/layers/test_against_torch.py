"""Layers in every mode, their keys and their signatures, with PyTorch as the oracle."""

import inspect
import typing
from collections import OrderedDict

import numpy as np
import pytest
import scipy.stats

import dualcast as dc
import dualcast_layers as nn
from layers.oracle import as_numpy, as_torch, compare_one_call, output_and_gradient, torch, twins
from layers.support import assert_close, both_modes, crossed, eager_and_jit, normal, randomized

pytestmark = pytest.mark.filterwarnings("ignore:Using padding='same'", "ignore:LSTM with proj")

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
    "InstanceNorm1d": (lambda nn: nn.InstanceNorm1d(3, 0.1, 0.2, True, True), (2, 3, 4)),
    "LayerNorm": (lambda nn: nn.LayerNorm((2, 3)), (2, 2, 3)),
    "GroupNorm": (lambda nn: nn.GroupNorm(2, 4), (2, 4, 3)),
    "RMSNorm": (lambda nn: nn.RMSNorm(3), (2, 3)),
    "PReLU": (lambda nn: nn.PReLU(3), (2, 3, 2)),
    "LSTM": (lambda nn: nn.LSTM(2, 3, bidirectional=True, proj_size=2), (3, 1, 2)),
    "pooled": (
        lambda nn: nn.Sequential(nn.MaxPool2d(3, 2, 1), nn.AdaptiveAvgPool2d(2), nn.Flatten()),
        (2, 1, 6, 5),
    ),
    "RNNCell": (lambda nn: nn.RNNCell(3, 4, False, "relu"), (2, 3)),
    "GRUCell": (lambda nn: nn.GRUCell(3, 4), (3,)),
    "Sequential": (lambda nn: nn.Sequential(nn.Linear(3, 4), nn.ReLU(), nn.BatchNorm1d(4)), (6, 3)),
    "Sequential named": (
        lambda nn: nn.Sequential(OrderedDict(b=nn.Linear(3, 2), a=nn.ReLU())),
        (6, 3),
    ),
}


@crossed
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
    if "Norm" in name or name == "PReLU":
        assert_close(found, expected, tolerance=0)


#: PyTorch's arguments that we do not take. Python then refuses them by name.
LEFT_OUT = {
    *("size_average", "reduce", "min_value", "max_value", "_weight", "_freeze", "_stacklevel"),
    *("foreach", "fused", "capturable", "differentiable", "generator"),
}


def counterparts():
    for ours, libraries in [
        (nn, [torch.nn, torch.nn.functional, torch.optim]),
        (nn.init, [torch.nn.init]),
    ]:
        for name in set(ours.__all__) - {"Module", "Parameter", "init"}:
            for library in libraries:
                theirs = getattr(library, name, None)
                if inspect.isclass(theirs) or inspect.isfunction(theirs):
                    yield name, (getattr(ours, name), theirs)


COUNTERPARTS = dict(sorted(counterparts()))


@pytest.mark.parametrize("name", COUNTERPARTS)
def test_arguments_have_the_same_names_defaults_and_positions(name):
    ours, theirs = (inspect.signature(f).parameters.values() for f in COUNTERPARTS[name])
    if name in ("RNN", "GRU", "LSTM"):  # PyTorch declares these as overloads
        declared = typing.get_overloads(COUNTERPARTS[name][1].__init__)[0]
        theirs = list(inspect.signature(declared).parameters.values())[1:]
    left_out = LEFT_OUT | ({"inplace"} if name.islower() else set())
    described = lambda ps: {p.name: p.default for p in ps if p.name not in left_out and named(p)}
    named = lambda p: p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)
    assert described(ours) == described(theirs)
    by_position = lambda ps: [p.name for p in ps if p.kind == p.POSITIONAL_OR_KEYWORD]
    assert by_position(ours) == by_position(theirs)[: len(by_position(ours))]


ACTIVATIONS = {
    **dict.fromkeys(["ReLU", "ReLU6", "SELU", "SiLU", "Mish", "Hardswish", "Tanh"], ()),
    **dict.fromkeys(["Sigmoid", "LogSigmoid", "GELU", "Softplus", "PReLU", "Identity"], ()),
    **{"LeakyReLU": (0.3,), "ELU": (0.7,), "Hardtanh": (-3, 1), "GELU tanh": ("tanh",)},
    **{"Softplus sharp": (2, 3), "Softmax": (0,), "LogSoftmax": (-1,), "Flatten": (0, -1)},
}


@eager_and_jit
@pytest.mark.parametrize("name", ACTIVATIONS)
def test_activations_at_their_corners_and_far_out(run, name):
    pair = twins(lambda nn: getattr(nn, name.split()[0])(*ACTIVATIONS[name]))
    x = np.array([[-1e4, -30, -3, -1, -0.5, 0], [0.25, 1, 3, 6, 21, 1e4]])
    compare_one_call(run(output_and_gradient()), *pair, x)


def test_hardsigmoid():
    x = np.array([-4, -3, 0, 1, 3, 4.0])
    tensor = torch.tensor(x, requires_grad=True)
    expected = torch.nn.Hardsigmoid()(tensor)
    expected.sum().backward()
    y, pullback = dc.vjp(nn.Hardsigmoid(), x)
    # PyTorch rounds the slope to float32.
    assert_close((y, *pullback(np.ones(6))), as_numpy((expected, tensor.grad)), 1e-7)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("uniform_", {"a": -1, "b": 3}),
        ("normal_", {"mean": 2, "std": 0.1}),
        ("trunc_normal_", {"std": 0.02}),
        ("trunc_normal_", {"mean": 1, "std": 2, "a": 4, "b": 9}),
        ("xavier_uniform_", {"gain": 2}),
        ("xavier_normal_", {}),
        ("kaiming_uniform_", {"a": 0.5}),
        ("kaiming_normal_", {"mode": "fan_out", "nonlinearity": "tanh"}),
        ("kaiming_normal_", {"nonlinearity": "selu"}),
        ("orthogonal_", {"gain": -2}),
    ],
    ids=str,
)
def test_initialisers_draw_from_the_same_distributions(name, options):
    torch.manual_seed(0)
    ours = getattr(nn.init, name)(dc.Parameter(np.zeros((200, 40, 3), np.float32)), **options)
    theirs = getattr(torch.nn.init, name)(torch.zeros(ours.shape), **options)
    assert scipy.stats.ks_2samp(ours.value.ravel(), theirs.numpy().ravel()).pvalue > 1e-3


def test_a_state_dict_of_tensors_loads():
    ours, theirs = nn.BatchNorm1d(2), torch.nn.BatchNorm1d(2)
    theirs(torch.arange(6.0).reshape(3, 2))
    assert ours.load_state_dict(theirs.state_dict()) == ([], [])
    assert_close(ours.state_dict(), as_numpy(theirs.state_dict()), tolerance=0)


def test_containers_are_edited_and_walked_in_the_same_way():
    def walked(nn):
        inner = nn.ModuleList([nn.PReLU(), nn.Tanh()])
        inner += [nn.Linear(1, 2), nn.ELU()]
        inner.insert(1, nn.BatchNorm1d(1))
        model = nn.Sequential(OrderedDict(a=nn.ReLU(), b=inner, c=nn.PReLU(), d=nn.GELU()))
        del inner[-3:-2], model[0]
        visited = []
        assert model.apply(visited.append) is model
        names = lambda modules: [type(module).__name__ for module in modules]
        return list(model.state_dict()), names(model.modules()), names(visited)

    assert walked(nn) == walked(torch.nn)


def test_containers_give_the_same_keys():
    def build(nn):
        parts = {"b": nn.ModuleList([nn.ReLU(), nn.Linear(1, 2)])[1:], "a": nn.PReLU()}
        return nn.ModuleDict(parts | {"loss": nn.BCEWithLogitsLoss()})

    assert list(build(nn).state_dict()) == list(build(torch.nn).state_dict())


@both_modes
def test_layer_norm_lstm_cell_follows_its_paper(mode):
    ours = randomized(nn.LayerNormLSTMCell(3, 4, dtype=np.float64, eps=0.01))
    inputs = normal(2, 3), (normal(2, 4), normal(2, 4, seed=1))

    def formula(w, x, state):
        norm = lambda name, v: torch.nn.functional.layer_norm(
            v, v.shape[1:], w[f"{name}.weight"], w[f"{name}.bias"], 0.01
        )
        gates = norm("norm_ih", x @ w["weight_ih"].T) + norm("norm_hh", state[0] @ w["weight_hh"].T)
        i, f, g, o = gates.chunk(4, 1)
        c = f.sigmoid() * state[1] + i.sigmoid() * g.tanh()
        return o.sigmoid() * norm("norm_c", c).tanh(), c

    compare_with_formula(mode, ours, inputs, formula)


@both_modes
@pytest.mark.parametrize("straight_through", [False, True])
def test_hmlstm_cell_follows_its_paper(mode, straight_through):
    options = {"above_size": 2, "straight_through": straight_through, "slope": 0.6}
    ours = randomized(nn.HMLSTMCell(3, 4, dtype=np.float64, **options))
    z, below = np.array([[0.0, 0, 1, 1] * 2, [0, 1, 0, 1] * 2])[..., None]
    inputs = normal(8, 3), (normal(8, 4), normal(8, 4, seed=1), z), below, normal(8, 2)

    def formula(w, x, state, below, above):
        """With products of flags, where ours branches."""
        flag = lambda v: v if straight_through else v.detach() + 0 * v
        h, c, z, below = *state[:2], flag(state[2]), flag(below)
        total = h @ w["weight_hh"].T + below * x @ w["weight_ih"].T + z * above @ w["weight_ah"].T
        i, f, g, o, score = (total + w["bias_ih"]).split(4, 1)
        fresh, copy = i.sigmoid() * g.tanh(), (1 - z) * (1 - below)
        c = z * fresh + copy * c + (1 - z) * below * (f.sigmoid() * c + fresh)
        soft = ((0.6 * score + 1) / 2).clamp(0, 1)
        boundary = flag((soft > 0.5) + soft - soft.detach())
        return copy * h + (1 - copy) * o.sigmoid() * c.tanh(), c, boundary

    compare_with_formula(mode, ours, inputs, formula)


def compare_with_formula(mode, ours, inputs, formula):
    weights, tensors = as_torch((ours.state_dict(), inputs))
    expected = formula(weights, *tensors)
    sum(y.sin().sum() for y in expected).backward()
    (_, ys), found = output_and_gradient(mode, lambda cell, inputs: cell(*inputs))(ours, inputs)
    assert_close(ys, as_numpy(expected))
    assert_close(found, as_numpy(dc.tree_map(lambda t: t.grad, (weights, tensors))))
