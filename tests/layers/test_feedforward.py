"""Linear, Conv2d, Sequential, activations and losses, against plain NumPy."""

import copy
import pickle

import numpy as np
import pytest
import scipy.special

import dualcast as dc
import dualcast_layers as nn
from dualcast.testing import check_grads
from layers.support import assert_close, both_modes, eager_and_jit, normal, refused


@eager_and_jit
@pytest.mark.parametrize("shape", [(3,), (4, 3), (2, 4, 3), (0, 3)])
def test_linear(run, shape):
    layer, x = nn.Linear(3, 2), normal(*shape, dtype=np.float32)
    y = run(layer)(x)
    assert y.dtype == np.float32
    assert_close(y, np.einsum("...i,oi->...o", x, layer.weight.value) + layer.bias.value, 1e-6)


def convolved(x, weight, stride, dilation):
    """One output position at a time."""
    spans = [d * (k - 1) + 1 for k, d in zip(weight.shape[2:], dilation)]
    tops, lefts = (range(0, n - span + 1, s) for n, span, s in zip(x.shape[2:], spans, stride))

    def at(top, left):
        patch = x[:, :, top : top + spans[0] : dilation[0], left : left + spans[1] : dilation[1]]
        return np.einsum("nchw,ochw->no", patch, weight)

    return np.array([[at(top, left) for left in lefts] for top in tops]).transpose(2, 3, 0, 1)


@eager_and_jit
@pytest.mark.parametrize(
    ("kernel", "stride", "dilation", "mode", "numpy_mode"),
    [
        ((3, 3), (1, 1), (1, 1), "zeros", "constant"),
        ((3, 2), (2, 3), (1, 2), "reflect", "reflect"),
        ((1, 4), (5, 2), (1, 2), "replicate", "edge"),
        ((2, 3), (16, 3), (3, 1), "circular", "wrap"),
    ],
)
def test_grouped_convolution(run, kernel, stride, dilation, mode, numpy_mode):
    layer = nn.Conv2d(4, 6, kernel, stride, (1, 2), dilation, 2, True, mode, dtype=np.float64)
    x = normal(2, 4, 7, 8)
    padded = np.pad(x, [(0, 0), (0, 0), (1, 1), (2, 2)], numpy_mode)
    groups = zip(np.split(padded, 2, axis=1), np.split(layer.weight.value, 2))
    expected = np.concatenate([convolved(*group, stride, dilation) for group in groups], axis=1)
    expected += layer.bias.value[:, None, None]
    assert_close(run(layer)(x), expected)
    assert_close(layer(x[1]), expected[1])
    assert layer(x[:0]).shape == expected[:0].shape


@pytest.mark.parametrize(
    ("build", "shape"),
    [
        (lambda: nn.Linear(3, 2), (4, 3)),
        (lambda: nn.Conv2d(2, 4, 3, (2, 4), 1, groups=2, padding_mode="reflect"), (2, 2, 6, 5)),
        (lambda: nn.Conv2d(1, 2, 2, padding="same", dilation=(1, 2)), (1, 4, 4)),
        (lambda: nn.Sequential(nn.Linear(3, 4), nn.sigmoid, nn.Linear(4, 2), nn.ReLU()), (5, 3)),
    ],
)
def test_derivatives_to_second_order_and_copies(build, shape):
    layer, x = build().to(dtype=np.float64), normal(*shape)
    check_grads(lambda layer, x: layer(x), (layer, x))
    for twin in (copy.deepcopy(layer), pickle.loads(pickle.dumps(layer))):
        assert_close(twin(x), layer(x))
        assert not set(twin.parameters().values()) & set(layer.parameters().values())


@pytest.mark.parametrize(
    ("build", "fan_in"),
    [
        (lambda: nn.Linear(25, 200), 25),
        (lambda: nn.Conv2d(8, 200, (3, 2), groups=2), 24),
        (lambda: nn.LSTMCell(3, 49), 49),
    ],
)
def test_initial_weights_fill_their_range_and_follow_the_seed(build, fan_in):
    dc.seed(3)
    first, second = build().state_dict(), build().state_dict()
    for name, values in first.items():
        assert values.dtype == np.float32
        assert 0.9 < -values.min() * fan_in**0.5 <= 1 and 0.9 < values.max() * fan_in**0.5 <= 1
        assert not np.array_equal(values, second[name])
    dc.seed(3)
    assert_close(build().state_dict(), first, tolerance=0)


#: Large arrays take another path, through a kernel.
small_and_large = pytest.mark.parametrize("copies", [1, 1 << 14])


def on_copies(f, copies):
    return lambda x: f(np.tile(x, (copies, 1)))[-1]


@eager_and_jit
@both_modes
@small_and_large
def test_relu_selects(run, mode, copies):
    relu, x = on_copies(nn.ReLU(), copies), np.float32([-np.inf, -1, 0, 2, np.nan])
    np.testing.assert_array_equal(run(relu)(x), np.float32([0, 0, 0, 2, np.nan]), strict=True)
    # The infinite slope of sqrt at 0 meets a zero that comes from selection.
    gradient = run(dc.grad(lambda x: np.sum(np.sqrt(relu(x))), mode=mode))
    assert gradient(np.array([-1.0, 0.0, 4.0])).tolist() == [0, 0, 0.25]


@eager_and_jit
@both_modes
@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@small_and_large
def test_sigmoid_is_accurate_in_both_tails(run, mode, dtype, copies):
    sigmoid = on_copies(nn.sigmoid, copies)
    x = np.array([-np.inf, -1000, -60, -1, -0.0, 0, 1e-4, 30, 1000, np.inf], dtype)
    expected, rtol = scipy.special.expit(x), 8 * np.finfo(dtype).eps
    np.testing.assert_allclose(run(sigmoid)(x), expected, rtol, strict=True)
    slopes = run(dc.grad(lambda x: np.sum(sigmoid(x)), mode=mode))(x)
    np.testing.assert_allclose(slopes, expected * scipy.special.expit(-x), rtol, strict=True)


def test_sigmoid_is_smooth_at_zero():
    first = dc.grad(nn.sigmoid)
    second = dc.grad(first)
    assert_close([first(0.0), second(0.0), dc.grad(second)(0.0)], [0.25, 0, -0.125])


@pytest.mark.parametrize("activation", [nn.relu, nn.sigmoid, nn.ReLU()])
def test_activations_fuse_inside_a_kernel(activation):
    x = normal(9, dtype=np.float32)
    y = dc.broadcast(lambda v: activation(v) if v < 1 else v, x, strategy="fused")
    assert y.dtype == np.float32
    assert_close(y, np.where(x < 1, activation(x), x), 1e-6)


@eager_and_jit
@pytest.mark.parametrize(("reduction", "expected"), [("mean", 5), ("sum", 10), ("none", [1, 9])])
def test_mse_loss(run, reduction, expected):
    loss = run(nn.mse_loss)(np.float32([1, 2]), np.array([2, 5]), reduction=reduction)
    assert (loss.dtype, loss.tolist()) == (np.float32, expected)


def test_mse_loss_of_bytes_does_not_wrap_around():
    assert nn.mse_loss(np.uint8([0]), np.uint8([200])) == 40000


@eager_and_jit
def test_a_loss_never_broadcasts(run):
    with refused(dc.ShapeError, r"mse_loss .*\(3, 1\).*\(3,\)"):
        run(nn.mse_loss)(np.array([[1.0], [2.0], [4.0]]), np.array([1.0, 2.0, 4.0]))


@pytest.mark.parametrize("size", [2, (2,), [2, 2], np.int8(2), np.array([2, 2])], ids=repr)
def test_a_size_is_one_integer_or_one_for_each_axis(size):
    assert nn.Conv2d(1, 1, size).kernel_size == nn.MaxPool2d(3, size).stride == (2, 2)


def test_sequential_is_a_sequence():
    layers = [nn.Linear(2, 3), nn.ReLU(), nn.Linear(3, 1, bias=False)]
    model, x = nn.Sequential(*layers[:2]).append(layers[2]), normal(4, 2)
    assert (len(model), list(model), model[-1]) == (3, layers, layers[2])
    assert list(model.state_dict()) == ["0.weight", "0.bias", "2.weight"]
    assert list(model[1:].state_dict()) == ["2.weight"]
    assert len(model[1:].append(np.tanh)) == 3
    assert_close(model[1:](model[0](x)), model(x))
    assert nn.Sequential()(x) is x


def test_jit_sees_a_replaced_or_added_layer():
    model, x = nn.Sequential({"first": np.sin, "second": nn.ReLU()}), normal(5)
    compiled = dc.jit(model)
    assert_close(compiled(x), np.maximum(np.sin(x), 0))
    model[1] = np.exp
    assert_close(compiled(x), np.exp(np.sin(x)))
    model.first = np.cos
    assert_close(compiled(x), np.exp(np.cos(x)))
    model.append(np.negative)
    assert_close(compiled(x), -np.exp(np.cos(x)))
    model.last = nn.ReLU()
    assert_close(compiled(x), np.zeros(5))


@eager_and_jit
@pytest.mark.parametrize(
    ("build", "shape", "message"),
    [
        (lambda: nn.Linear(3, 2), (3, 4), r"Linear\(3, 2\) .*\(\.\.\., 3\).*\(3, 4\)"),
        (lambda: nn.Linear(1, 2), (), r"Linear.*shape \(\)"),
        (lambda: nn.Conv2d(3, 2, 1), (1, 8, 8, 3), r"Conv2d.*\(N, 3, H, W\).*\(1, 8, 8, 3\)"),
        (lambda: nn.Conv2d(3, 2, 1), (3, 8), r"Conv2d.*\(3, 8\)"),
        (lambda: nn.Conv2d(1, 1, 3, dilation=2), (1, 9, 4), r"Conv2d spans \(5, 5\).*\(1, 9, 4\)"),
        (lambda: nn.Conv2d(1, 1, 1, padding=2, padding_mode="reflect"), (1, 2, 5), "too small"),
        (lambda: nn.BatchNorm1d(3), (4, 1), r"BatchNorm1d.*\(N, 3\) or \(N, 3, L\).*\(4, 1\)"),
        (lambda: nn.BatchNorm2d(3), (4, 3, 2), r"BatchNorm2d.*\(N, 3, H, W\).*\(4, 3, 2\)"),
        (lambda: nn.GRUCell(3, 2), (5, 4, 3), r"GRUCell\(3, 2\).*\(5, 4, 3\)"),
        (lambda: nn.Recurrent(nn.RNNCell(3, 2)), (5, 4, 2), r"RNNCell\(3, 2\).*\(4, 2\)"),
    ],
)
def test_a_wrong_shape_names_the_layer(run, build, shape, message):
    layer = build()
    with refused(dc.ShapeError, message, layer):
        run(lambda x: layer(x))(np.ones(shape))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: nn.Linear(2.0, 3), dc.ArgumentError, "Linear got in_features=2.0"),
        (lambda: nn.Linear(2, 3, dtype=int), dc.DTypeError, "Linear got dtype=int"),
        (lambda: nn.Linear(2, 3, device="abacus"), dc.BackendError, "abacus"),
        (lambda: nn.Linear(1, 1)(["a"]), dc.DTypeError, "Linear needs real numbers"),
        (lambda: nn.Linear(1, 1)([[1], [1, 2]]), dc.ShapeError, "differ in shape"),
        (lambda: nn.Linear(1, 1)(np.ma.ones(1)), dc.DTypeError, "MaskedArray"),
        (lambda: nn.Conv2d(3, 4, 1, groups=2), dc.ArgumentError, "in 2 groups"),
        (lambda: nn.Conv2d(1, 1, (1, 2, 3)), dc.ArgumentError, "kernel_size"),
        (lambda: nn.Conv2d(1, 1, 1, stride=0), dc.ArgumentError, "stride=0"),
        (lambda: nn.Conv2d(1, 1, 3, 2, "same"), dc.ArgumentError, r"stride=\(2, 2\)"),
        (lambda: nn.Conv2d(1, 1, 3, padding_mode="wrap"), dc.ArgumentError, "'circular'"),
        (lambda: nn.BatchNorm1d(2, momentum=1.5), dc.ArgumentError, "momentum=1.5"),
        (lambda: nn.RNNCell(1, 1, nonlinearity="gelu"), dc.ArgumentError, "'tanh', 'relu'"),
        (lambda: nn.Recurrent(nn.GRUCell), dc.DTypeError, "needs a cell"),
        (lambda: nn.Sequential(nn.ReLU), dc.DTypeError, r"nn.ReLU\(\)"),
        (lambda: nn.Sequential([nn.ReLU()]), dc.DTypeError, "unpack"),
        (lambda: nn.Sequential({"train": nn.ReLU()}), dc.ArgumentError, "named 'train'"),
        (lambda: nn.Sequential(nn.ReLU())[1], dc.IndexingError, "1 layers"),
        (lambda: nn.mse_loss(1.0, 1.0, reduction="max"), dc.ArgumentError, "reduction='max'"),
    ],
)
def test_a_bad_argument_is_named(call, error, message):
    with refused(error, message):
        call()


def test_a_transformed_module_under_a_new_name_is_a_new_last_layer():
    model = nn.Sequential(nn.Linear(2, 3))
    model.head = dc.checkpoint(nn.Linear(3, 1))
    assert model(np.ones(2, np.float32)).shape == (1,)
