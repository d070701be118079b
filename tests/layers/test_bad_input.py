"""Bad input names the layer, and leaves the model and its optimiser as they were."""

import math

import numpy as np
import pytest

import dualcast as dc
import dualcast_layers as nn
from layers.support import assert_close, eager_and_jit, normal, refused


@eager_and_jit
@pytest.mark.parametrize(
    ("build", "shape", "message"),
    [
        (lambda: nn.Conv1d(3, 2, 1), (2, 4, 3), r"Conv1d\(3, 2\).*\(N, 3, L\).*\(2, 4, 3\)"),
        (lambda: nn.BatchNorm3d(3), (2, 3, 4, 4), r"BatchNorm3d.*\(N, 3, D, H, W\)"),
        (lambda: nn.BatchNorm3d(3), (1, 3, 1, 1, 1), "BatchNorm3d needs more than one value"),
        (lambda: nn.InstanceNorm2d(3), (2, 4, 5, 5), r"InstanceNorm2d\(3\).*\(2, 4, 5, 5\)"),
        (lambda: nn.InstanceNorm1d(3, 0, 1, True, True), (2, 3, 1), "InstanceNorm1d needs more"),
        (lambda: nn.LayerNorm((2, 3)), (3,), r"LayerNorm\(2, 3\).*\(\.\.\., 2, 3\).*\(3,\)"),
        (lambda: nn.RMSNorm(3, elementwise_affine=False), (3, 1), r"RMSNorm\(3\).*\(3, 1\)"),
        (lambda: nn.GroupNorm(2, 4), (2, 6), r"GroupNorm\(2, 4\).*\(2, 6\)"),
        (lambda: nn.GroupNorm(2, 4), (4,), r"GroupNorm\(2, 4\).*\(4,\)"),
        (lambda: nn.MaxPool2d(2), (4, 4), r"MaxPool2d.*\(N, C, H, W\).*\(4, 4\)"),
        (lambda: nn.AvgPool1d(5), (1, 4), r"AvgPool1d does not fit.*\(1, 4\)"),
        (lambda: nn.AdaptiveAvgPool1d(1), (1, 0), r"AdaptiveAvgPool1d.*\(1, 0\)"),
        (lambda: nn.Flatten(), (3,), r"Flatten has start_dim=1.*\(3,\)"),
        (lambda: nn.Flatten(2, 1), (1, 2, 3), "Flatten has start_dim=2 after"),
        (lambda: nn.Softmax(2), (2, 3), r"Softmax has dim=2.*\(2, 3\)"),
        (lambda: nn.PReLU(3), (3, 1), r"PReLU\(3\).*\(3, 1\)"),
        (lambda: nn.LSTM(3, 2, batch_first=True), (2, 3, 4), r"LSTM\(3, 2\).*\(N, T, 3\)"),
        (lambda: nn.GRU(3, 2), (3,), r"GRU\(3, 2\).*\(3,\)"),
        (lambda: nn.LayerNormLSTMCell(3, 2), (2, 4), r"LayerNormLSTMCell\(3, 2\).*\(2, 4\)"),
        (lambda: nn.HMLSTMCell(3, 2), (2, 4), r"HMLSTMCell\(3, 2\).*\(2, 4\)"),
    ],
)
def test_a_wrong_shape(run, build, shape, message):
    layer = build()
    with refused(dc.ShapeError, message, layer):
        run(lambda x: layer(x))(np.ones(shape))


class Tagger(nn.Module):
    """Its statistics have moved, and it has drawn numbers, before it looks at its integers."""

    def __init__(self):
        self.first = nn.Sequential(nn.BatchNorm1d(2), nn.Dropout())
        self.table, self.rnn = nn.Embedding(4, 3), nn.GRU(3, 3)

    def forward(self, x, words=(1, 2), lengths=(5, 5), tags=(0, 2), hx=None):
        _, h = self.rnn(self.first(x) + self.table(words), hx, lengths)
        return nn.cross_entropy(h[0], tags)


@eager_and_jit
@pytest.mark.parametrize(
    ("name", "values", "error", "message"),
    [
        ("words", [0, 4], dc.IndexingError, "Embedding got the index 4, and has 4 rows"),
        ("words", [-1, 0], dc.IndexingError, "Embedding got the index -1"),
        ("words", [0.0, 1.0], dc.DTypeError, "Embedding got indices of dtype float64"),
        ("lengths", [6, 1], dc.ArgumentError, r"GRU\(3, 3\) got a length of 6 .* 5 steps"),
        ("lengths", [2, -1], dc.ArgumentError, r"GRU\(3, 3\) got a length of -1"),
        ("lengths", [1, 2, 3], dc.ShapeError, r"GRU\(3, 3\) got lengths of shape \(3,\)"),
        ("lengths", [1.0, 2.0], dc.DTypeError, r"GRU\(3, 3\) got lengths of dtype"),
        ("hx", np.ones((2, 3)), dc.ShapeError, r"GRU\(3, 3\) .*\(1, 2, 3\).*\(2, 3\)"),
        ("tags", [0, 3], dc.IndexingError, "cross_entropy got a target of 3 .* 3 classes"),
        ("tags", [-1, 0], dc.IndexingError, "cross_entropy got a target of -1"),
        ("tags", [[0], [1]], dc.ShapeError, r"cross_entropy .*\(2, 3\).*\(2, 1\)"),
        ("tags", [0.0, 1.0], dc.DTypeError, "cross_entropy got class numbers of dtype"),
    ],
)
def test_a_fault_late_in_a_step_undoes_all_of_it(run, name, values, error, message):
    model = Tagger()
    optimizer, draws = nn.AdamW(model), dc.random.state.value.copy()
    step = lambda x, given: optimizer.step(dc.grad(lambda m: m(x, **given))(model))
    with refused(error, message, model, optimizer):
        run(step)(normal(5, 2, 3), {name: np.array(values)})
    assert np.array_equal(dc.random.state.value, draws)


def test_a_plain_call_is_undone_too():
    model = nn.Sequential(nn.Stateful(nn.GRUCell(3, 3)), Tagger())
    draws = dc.random.state.value.copy()
    with refused(dc.IndexingError, "cross_entropy got a target of 3", model):
        model[1](normal(5, 2, 3), tags=[0, 3])
    assert np.array_equal(dc.random.state.value, draws)
    with refused(dc.ShapeError, "BatchNorm1d", model):
        model(normal(4, 3))
    assert model[0](normal(5, 3)).shape == (5, 3)


X, ONES = np.ones((2, 3)), np.ones(3)


@eager_and_jit
@pytest.mark.parametrize(
    ("call", "good", "bad", "message"),
    [
        (lambda p: nn.dropout(X, p), 1.0, 1.5, "dropout got p=1.5"),
        (lambda d: nn.huber_loss(X, 3 * X, delta=d), 0.5, 0.0, "huber_loss got delta=0"),
        (lambda b: nn.smooth_l1_loss(X, 3 * X, beta=b), 0.0, -1.0, "beta=-1"),
        (lambda s: nn.cross_entropy(X.cumsum(1), [0, 1], label_smoothing=s), 0.2, 2.0, "thing=2"),
        (lambda n: nn.clip_grad_norm(X, n), 0.5, -1.0, "clip_grad_norm got max_norm=-1"),
        (lambda g: nn.clip_grad_norm(g, 1, 2, True), 2.0, np.inf, "norm is inf"),
    ],
)
def test_a_float_option_may_be_traced_and_is_still_checked(run, call, good, bad, message):
    assert_close(run(call)(good), call(good))
    with refused(dc.ArgumentError, message):
        run(call)(bad)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: nn.Embedding(2, 2, max_norm=1), dc.ArgumentError, "not support max_norm=1"),
        (lambda: nn.Embedding(2, 2, sparse=True), dc.ArgumentError, "not support sparse"),
        (lambda: nn.Embedding(2, 2, 2), dc.ArgumentError, "Embedding got padding_idx=2"),
        (lambda: nn.Embedding.from_pretrained(ONES), dc.ShapeError, r"table of shape \(3,\)"),
        (lambda: nn.LSTM(2, 2, proj_size=2), dc.ArgumentError, "LSTM got proj_size=2"),
        (lambda: nn.GRU(2, 2, dropout=2), dc.ArgumentError, "GRU got dropout=2"),
        (lambda: nn.LSTM(3, 2)(X, np.ones((1, 2))), dc.ShapeError, r"not a tuple \(h, c\)"),
        (lambda: nn.RNN(3, 2)(X, lengths=[1, 1, 1]), dc.ShapeError, r"lengths of shape \(3,\)"),
        (lambda: nn.Recurrent(nn.GRU(1, 1)), dc.DTypeError, "takes sequences"),
        (lambda: nn.Stateful(nn.GRU(1, 1, bidirectional=True)), dc.ArgumentError, "bidirect"),
        (lambda: nn.HMLSTMCell(3, 2)(X, above=X), dc.ArgumentError, "above_size"),
        (lambda: nn.HMLSTMCell(3, 2)(X, below=[1, 0]), dc.ShapeError, r"below of shape \(2, 1\)"),
        (lambda: nn.GroupNorm(3, 4), dc.ArgumentError, "4 channels in 3 groups"),
        (lambda: nn.LayerNorm(()), dc.ArgumentError, "LayerNorm got normalized_shape"),
        (lambda: nn.InstanceNorm1d(1, 0, None, True, True), dc.ArgumentError, "momentum=None"),
        (lambda: nn.MaxPool2d(2, padding=2), dc.ArgumentError, "MaxPool2d got padding=2"),
        (lambda: nn.AdaptiveMaxPool2d((1, 0)), dc.ArgumentError, "output_size=0"),
        (lambda: nn.Dropout(-0.1), dc.ArgumentError, "Dropout got p=-0.1"),
        (lambda: nn.Softmax(), dc.ArgumentError, "Softmax got dim=None"),
        (lambda: nn.gelu(X, "sigmoid"), dc.ArgumentError, "gelu got approximate"),
        (lambda: nn.softplus(X, 0), dc.ArgumentError, "softplus got beta=0"),
        (lambda: nn.hardtanh(X, 1, 0), dc.ArgumentError, "hardtanh got the bounds 1 and 0"),
        (lambda: nn.relu(nn.GRU(3, 2)(X)), dc.ShapeError, "activation is a tuple"),
        (lambda: nn.L1Loss(reduction="max"), dc.ArgumentError, "L1Loss got reduction"),
        (lambda: nn.HuberLoss()(X, ONES), dc.ShapeError, r"huber_loss .*\(2, 3\).*\(3,\)"),
        (lambda: nn.BCEWithLogitsLoss()(ONES[:, None], ONES), dc.ShapeError, r"\(3, 1\).*\(3,\)"),
        (lambda: nn.mse_loss(ONES, ONES, weight=X), dc.ShapeError, r"weight of shape \(2, 3\)"),
        (lambda: nn.nll_loss(X, [0, 1], [1, 2]), dc.ShapeError, r"\(2,\) for 3 classes"),
        (lambda: nn.cross_entropy(X, X, ignore_index=0), dc.ArgumentError, "ignore_index=0"),
        (lambda: nn.SGD(nn.PReLU(), nesterov=True), dc.ArgumentError, "SGD got nesterov=True"),
        (lambda: nn.SGD([{"params": nn.PReLU(), "lr": 0.1}]), dc.DTypeError, "for groups"),
        (lambda: nn.RMSprop(nn.PReLU(), alpha=2), dc.ArgumentError, "RMSprop got alpha=2"),
        (lambda: nn.clip_grad_norm(nn.PReLU(), 1), dc.DTypeError, "in place of their gradients"),
        (lambda: nn.schedules.cosine(0.1, 0), dc.ArgumentError, "cosine got steps=0"),
        (lambda: nn.init.xavier_normal_(ONES), dc.ShapeError, r"xavier_normal_ .*\(3,\)"),
        (lambda: nn.init.zeros_(None), dc.DTypeError, "zeros_ fills a parameter"),
        (lambda: nn.init.kaiming_normal_(X, mode="in"), dc.ArgumentError, "mode='in'"),
        (lambda: nn.ModuleDict({"keys": nn.ReLU()}), dc.ArgumentError, "named 'keys'"),
    ],
)
def test_a_bad_argument_is_named(call, error, message):
    with refused(error, message):
        call()


@pytest.mark.parametrize("activation", [nn.relu, nn.gelu, nn.sigmoid, nn.tanh, nn.softplus])
def test_an_activation_refuses_complex_arrays_and_still_fuses(activation):
    with pytest.raises(dc.DTypeError, match="real numbers"):
        activation(np.array([1j, 2]))
    plan = dc.explain(lambda x: activation(x) + activation(math.sin(x)), np.ones(2))
    assert plan.strategy == "fused"
