"""Huge, infinite, missing and tied values."""

import math

import numpy as np
import pytest
import scipy.special

import dualcast as dc
import dualcast_layers as nn
from layers.support import assert_close, both_modes, crossed, eager_and_jit, normal, randomized

pytestmark = pytest.mark.filterwarnings("error")


@eager_and_jit
@pytest.mark.parametrize(
    ("build", "shape"),
    [
        (lambda: nn.BatchNorm3d(1), (3, 1, 1, 1, 1)),
        (lambda: nn.InstanceNorm2d(1), (1, 3, 1)),
        (lambda: nn.LayerNorm(3), (3,)),
        (lambda: nn.GroupNorm(1, 3), (1, 3)),
    ],
)
def test_no_variance_cancels_or_overflows(run, build, shape):
    expected = np.reshape([-1.224735686, 0, 1.224735686], shape)
    assert_close(run(build())(np.float32([9999, 10000, 10001]).reshape(shape)), expected, 1e-6)
    y = run(build())(np.float16([-500, 0, 500]).reshape(shape))
    assert y.dtype == np.float16
    assert_close(y, expected, 1e-3)


@eager_and_jit
@both_modes
@pytest.mark.parametrize("target", [[1, 2], np.float32([[0, 1, 0], [0, 0, 1]])], ids=str)
def test_cross_entropy_of_huge_and_ruled_out_logits(run, mode, target):
    x = np.float32([[1e4, -1e4, -np.inf], [-np.inf, -1e4, -1e4]])
    loss = lambda x: nn.cross_entropy(x, target, [0, 1, 1], reduction="none")
    assert_close(run(loss)(x), np.array([2e4, math.log(2)]), 1e-6)
    slopes = run(dc.grad(lambda x: np.sum(loss(x)), mode=mode))(x)
    assert_close(slopes, np.array([[1, -1, 0], [0, 0.5, -0.5]]), 1e-6)


@eager_and_jit
def test_softmax_and_its_second_derivative_with_a_class_ruled_out(run):
    x = np.array([1e4, 1e4 + 1, -np.inf])
    p = scipy.special.softmax(x)
    assert_close(run(nn.Softmax(0))(x), p)
    assert_close(run(nn.LogSoftmax(0))(x), scipy.special.log_softmax(x))
    assert_close(run(dc.hessian(lambda x: nn.cross_entropy(x, 0)))(x), np.diag(p) - np.outer(p, p))


@eager_and_jit
@both_modes
def test_nan_at_an_ignored_target_reaches_nothing(run, mode):
    x = np.concatenate([normal(2, 3), np.full((1, 3), np.nan)])
    gradient = dc.value_and_grad(nn.CrossEntropyLoss(label_smoothing=0.1).forward, mode=mode)
    value, slopes = gradient(x[:2], [2, 0])
    assert_close(run(gradient)(x, np.array([2, 0, -100])), (value, np.vstack([slopes, [0, 0, 0]])))


@eager_and_jit
def test_the_mean_of_only_ignored_targets_is_nan_and_moves_nothing(run):
    value, slopes = run(dc.value_and_grad(nn.cross_entropy))(normal(2, 3), np.full(2, -100))
    assert np.isnan(value) and not slopes.any()


@eager_and_jit
@both_modes
def test_binary_cross_entropy_of_huge_and_infinite_logits(run, mode):
    x, y = np.float32([1e4, -1e4, 1e4, np.inf, -np.inf, 30, 0]), np.array([0, 1, 1, 1, 0, 1, 1])
    loss = nn.BCEWithLogitsLoss(reduction="none")
    expected = [1e4, 1e4, 0, 0, 0, math.exp(-30), math.log(2)]
    np.testing.assert_allclose(run(loss)(x, y), expected, 1e-6)
    slopes = run(dc.grad(lambda x: np.sum(loss(x, y)), mode=mode))(x)
    np.testing.assert_allclose(slopes, [1, -1, 0, 0, 0, -math.exp(-30), -0.5], 1e-6)


@pytest.mark.parametrize(
    ("f", "expected"),
    [
        (lambda x: nn.huber_loss(x, 0.0), 1),
        (lambda x: nn.binary_cross_entropy_with_logits(x, 1.0), 0.25),
        (lambda x: nn.clip_grad_norm([x, 2.0], 9)[1], 0.5),
        (nn.softplus, 0.25),
        (nn.silu, 0.5),
        (nn.gelu, math.sqrt(2 / math.pi)),
    ],
)
def test_smooth_functions_have_their_curvature_at_zero(f, expected):
    assert_close(dc.grad(dc.grad(f))(0.0), expected)


ACTIVATIONS = [
    *(nn.relu, nn.relu6, nn.leaky_relu, nn.elu, nn.selu, nn.silu, nn.mish, nn.softplus, nn.tanh),
    *(nn.sigmoid, nn.logsigmoid, nn.hardtanh, nn.hardsigmoid, nn.hardswish, nn.gelu),
    nn.GELU("tanh"),
]


@pytest.mark.parametrize("f", ACTIVATIONS)
def test_activations_stay_finite_keep_nan_and_fuse(f):
    x = np.float32([-1e30, -1e4, -2, 0, 0.5, 1e4, 1e30])
    gradient = dc.grad(lambda x, f: np.sum(f(x)))
    assert np.isfinite([f(x), gradient(x, f)]).all()
    assert np.isnan(f(np.float32([np.nan]))).all()
    assert f(np.float16([1])).dtype == np.float16
    fused = dc.elementwise(lambda v: f(v), strategy="fused")
    assert_close((fused(x), gradient(x, fused)), (f(x), gradient(x, f)), 1e-6)
    assert_close(f([-2, 1]), f(np.array([-2.0, 1.0])))


@eager_and_jit
@both_modes
@pytest.mark.parametrize("times", [1, 5], ids=["short windows", "long windows"])
def test_max_pooling_takes_the_first_tie_or_nan_and_never_the_padding(run, mode, times):
    pool = nn.MaxPool1d(3 * times, padding=times, return_indices=True)
    x = np.array([[-np.inf, -np.inf, 1, 2, 2, 9, np.nan, np.nan]]).repeat(times, 1)
    y, indices = run(pool)(x)
    np.testing.assert_array_equal(y, [[-np.inf, 2, np.nan]])
    assert indices.tolist() == [[0, 3 * times, 6 * times]]
    slopes = run(dc.grad(lambda x: np.sum(pool(x)[0]), mode=mode))(x)
    assert_close(slopes, 1.0 * np.isin([np.arange(x.size)], indices))


def test_pooling_never_returns_a_view_of_its_input():
    x = normal(1, 4)
    assert not any(np.shares_memory(x, pool(1)(x)) for pool in (nn.MaxPool1d, nn.AvgPool1d))


def test_pooling_keeps_integers_and_keeps_nan_in_its_window():
    y = nn.MaxPool1d(2, padding=1)(np.int8([[-5, -7, -6]]))
    assert (y.dtype, y.tolist()) == (np.int8, [[-5, -6]])
    y = nn.AdaptiveAvgPool1d(3)(np.array([[1, 3, np.nan, 5, 7]]))
    np.testing.assert_array_equal(y, [[2, np.nan, 6]])


@crossed
def test_nan_in_padding_reaches_nothing_in_either_direction(run, mode):
    layer = randomized(nn.LSTM(2, 3, 2, batch_first=True, bidirectional=True, dtype=np.float64))
    xs, lengths = normal(2, 4, 2), np.array([2, 3])
    xs[np.arange(4) >= lengths[:, None]] = np.nan

    def score(layer, xs, lengths=None):
        ys, (h, c) = layer(xs, lengths=lengths)
        return np.sum(np.sin(ys)) + np.sum(h * c)

    apart = lambda layer, xs: sum(score(layer, xs[row, :n]) for row, n in enumerate(lengths))
    found = run(dc.value_and_grad(score, (0, 1), mode=mode))(layer, xs, lengths)
    assert_close(found, dc.value_and_grad(apart, (0, 1))(layer, xs))


@eager_and_jit
@both_modes
def test_the_reverse_direction_starts_at_the_true_end(run, mode):
    layer = nn.RNN(1, 1, nonlinearity="relu", bidirectional=True)
    for name, value in {"weight_ih": 1, "weight_hh": 0.5, "bias_ih": 1, "bias_hh": 0}.items():
        nn.init.constant_(layer.parameters()[f"{name}_l0_reverse"], value)
    back = lambda x: layer(x[:, None], lengths=2)[1][1, 0]
    value, slopes = run(dc.value_and_grad(back, mode=mode))(np.array([2.0, 4.0, 0.0, 0.0]))
    assert (value, slopes.tolist()) == (5.5, [1, 0.5, 0, 0])


@eager_and_jit
@pytest.mark.parametrize("size", [1e30, 1e-30, 0])
def test_the_norm_of_a_gradient_neither_overflows_nor_underflows(run, size):
    grads = [np.float32([3 * size]), np.float32([[4 * size]]), np.zeros(0, np.float32)]
    clipped, norm = run(nn.clip_grad_norm)(grads, 1.0)
    assert norm.dtype == clipped[0].dtype == np.float32
    np.testing.assert_allclose([norm, *clipped[0]], [5 * size, min(3 * size, 0.6)], 1e-6)


@eager_and_jit
def test_centered_rmsprop_survives_a_steady_gradient(run):
    parameter = dc.Parameter(np.zeros(64, np.float32))
    step = run(nn.RMSprop(parameter, alpha=0.3, centered=True).step)
    for _ in range(30):
        step(normal(64))
    assert np.isfinite(parameter.value).all()


@pytest.mark.parametrize(
    ("layer", "shape", "expected"),
    [
        (nn.MaxPool2d(2), (0, 1, 4, 4), (0, 1, 2, 2)),
        (nn.AdaptiveAvgPool1d(3), (0, 1, 4), (0, 1, 3)),
        (nn.GroupNorm(1, 2), (0, 2, 3), (0, 2, 3)),
        (nn.Flatten(), (0, 2, 3), (0, 6)),
        (nn.LogSoftmax(1), (2, 0), (2, 0)),
        (lambda xs: nn.LSTM(2, 3, bidirectional=True)(xs)[0], (0, 2, 2), (0, 2, 6)),
    ],
)
def test_empty_inputs(layer, shape, expected):
    y, pullback = dc.vjp(layer, np.ones(shape))
    assert (y.shape, pullback(y)[0].shape) == (expected, shape)


def test_empty_lists_count_as_integers():
    assert nn.Embedding(2, 3)([]).shape == (0, 3)
    assert nn.GRU(1, 3)(np.ones((2, 0, 1)), lengths=[])[0].shape == (2, 0, 3)


@eager_and_jit
def test_one_large_error_does_not_overflow_a_mean_in_half_precision(run):
    loss = run(nn.mse_loss)(np.float16([512, *[0] * 15]), np.zeros(16, np.float16))
    assert (loss, loss.dtype) == (512**2 / 16, np.float16)
