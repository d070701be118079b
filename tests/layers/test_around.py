"""Dropout, Embedding, containers, initialisers and the package itself."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import dualcast as dc
import dualcast_layers as nn
from layers.support import assert_close, both_modes, eager_and_jit, normal


@eager_and_jit
@both_modes
def test_dropout_keeps_the_mean_and_has_one_mask_in_value_and_gradient(run, mode):
    layer, x = nn.Dropout(0.25), np.ones((3, 4000), np.float32)
    sums = lambda gains: np.sum(layer(gains[:, None] * x), 1)
    both = run(lambda g: dc.jacobian(lambda g: (sums(g),) * 2, has_aux=True, mode=mode, chunk=1)(g))
    slopes, values = both(np.ones(3, np.float32))
    assert_close(slopes, np.diag(values), 1e-5)
    assert_close(values / 4000, np.ones(3), 0.02)
    assert set(run(layer)(x).ravel()) == {0, np.float32(1) / np.float32(0.75)}
    assert np.array_equal(run(layer.eval())(x), x)


def test_compiled_dropout_is_fresh_on_each_call_also_from_a_worker():
    layer, x = dc.jit(nn.Dropout(0.5)), np.ones(64)
    with ThreadPoolExecutor(1) as worker:
        masks = [layer(x), layer(x), *worker.map(layer, [x, x])]
    assert len({mask.tobytes() for mask in masks}) == 4
    dc.seed(0)
    assert np.array_equal(layer(x), masks[0])


def test_dropout_in_a_stack_acts_between_layers_in_training_only():
    stack, single, xs = nn.GRU(2, 8, 2, dropout=0.5), nn.GRU(2, 8, dropout=0.5), normal(3, 2, 2)
    (ys, h), (expected, expected_h) = stack(xs), stack.eval()(xs)
    assert np.array_equal(h[0], expected_h[0]) and ys.all() and not np.allclose(ys, expected)
    assert_close(single(xs), single.eval()(xs), tolerance=0)


@eager_and_jit
@both_modes
def test_embedding_adds_up_repeats_and_spares_the_padding_row(run, mode):
    table = nn.Embedding(4, 1, padding_idx=-3)
    loss = lambda table, indices: table(indices)[:, 0] @ np.float32([1, 2, 3, 4])
    grads = run(dc.grad(loss, mode=mode))(table, np.uint8([2, 0, 2, 1]))
    assert (grads["weight"].ravel().tolist(), table(1).tolist()) == ([2, 0, 4, 0], [0])


def test_embedding_starts_normal_or_from_a_table():
    weight = nn.Embedding(100, 100).weight.value
    assert_close([weight.mean(), weight.std()], [0, 1], 0.03)
    table = nn.Embedding.from_pretrained(normal(3, 2), padding_idx=0)
    assert_close(table([[0, 2]]), normal(3, 2)[None, ::2])
    assert not table.weight.requires_grad


def test_lists_and_dicts_of_modules():
    first, second = nn.PReLU(), nn.Tanh()
    layers = nn.ModuleList(iter([first])).extend([second, first])
    assert (list(layers), list(layers[1:].state_dict())) == ([first, second, first], ["1.weight"])
    named = nn.ModuleDict([("b", first), ("a", second)])
    call = dc.jit(lambda x: [layer(x) for layer in named.values()])
    assert_close(call(-1.0), [-0.25, np.tanh(-1)])
    named["a"], named["c"] = np.abs, first
    del named["b"]
    assert (dict(named.items()), "b" in named) == ({"a": np.abs, "c": first}, False)
    assert_close(call(-1.0), [1, -0.25])
    with pytest.raises(KeyError):
        named["train"]


@pytest.mark.parametrize("shape", [(3, 5), (5, 3), (4, 2, 2)])
def test_an_orthogonal_weight(shape):
    matrix = nn.init.orthogonal_(np.empty(shape), gain=2).reshape(shape[0], -1)
    assert_close(np.linalg.svd(matrix, compute_uv=False), np.full(min(matrix.shape), 2))


def test_initialisers_fill_a_parameter_or_a_part_of_one():
    cell = nn.LSTMCell(3, 1)
    step = dc.jit(lambda: cell.bias_ih + 0)
    assert nn.init.zeros_(cell.bias_ih) is cell.bias_ih and not step().any()
    nn.init.ones_(cell.bias_ih[1:2])
    assert (step().dtype, step().tolist()) == (np.float32, [0, 1, 0, 0])
    assert np.array_equal(nn.init.eye_(cell.weight_ih).value, np.eye(4, 3))
    far = nn.init.trunc_normal_(np.empty(1000), a=40, b=np.inf)
    assert_close([far.min(), far.mean()], [40, 40.025], 1e-4)


def test_a_repr_shows_the_structure_the_options_and_the_counts():
    class Net(nn.Module):
        def __init__(self):
            self.body = nn.Sequential(nn.Conv1d(2, 4, 3, bias=False), nn.BatchNorm1d(4), nn.relu)
            self.heads = {"tags": [nn.LSTM(4, 500, bidirectional=True).requires_grad_(False)]}
            self.again, self.gain = self.body[1], nn.Parameter(1.0)

    assert repr(Net()).splitlines() == [
        "Net()  # 2,024,033 parameters, 2,024,000 frozen",
        "  body: Sequential(2: relu)  # 32 parameters",
        "    body.0: Conv1d(in_channels=2, out_channels=4, kernel_size=(3,), bias=False)"
        "  # 24 parameters",
        "    body.1: BatchNorm1d(num_features=4)  # 8 parameters",
        "  heads.tags.0: LSTM(input_size=4, hidden_size=500, bidirectional=True)"
        "  # 2,024,000 parameters, 2,024,000 frozen",
        "  again: BatchNorm1d(num_features=4)  # 8 parameters",
    ]


@pytest.mark.parametrize(
    ("build", "expected"),
    [
        (lambda: nn.Identity(3, bias=False), "Identity()"),
        (lambda: nn.PReLU(), "PReLU()  # 1 parameter"),
        (lambda: nn.MaxPool2d(3, 2), "MaxPool2d(kernel_size=(3, 3), stride=(2, 2))"),
        (lambda: nn.Softmax(0), "Softmax(dim=0)"),
        (lambda: nn.NLLLoss([1.0, 2.0], ignore_index=0), "NLLLoss(ignore_index=0)"),
        (lambda: nn.SGD(nn.PReLU(), 0.1, 0.9), "SGD(lr=0.1, momentum=0.9)"),
        (
            lambda: nn.Adam(nn.PReLU(), nn.schedules.warmup(nn.schedules.linear(1, 9), 2)),
            "Adam(lr=warmup(linear(1.0, 9, 0.0), 2))",
        ),
    ],
)
def test_a_repr_leaves_out_the_defaults(build, expected):
    assert repr(build()) == expected


def test_importing_the_layers_loads_no_optional_library():
    code = "import sys, dualcast_layers; assert not {'mpi4py', 'torch', 'scipy'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
