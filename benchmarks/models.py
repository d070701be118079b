"""The recurrent, normalising and convolutional workloads: their inputs, ours, and the peers'.

Where ours is a module, the first inputs are its weights, in the order of ``parameters()``.
"""

import math
import runpy
from pathlib import Path

import numpy as np

from . import operations as ops

#: Of the optimiser in a training step. Adam's other settings are PyTorch's defaults.
RATE, MOMENTUM = 1e-4, 0.9


def _weights(rng, fan_in, *shapes, dtype=np.float32):
    return [(rng.uniform(-1, 1, shape) / math.sqrt(fan_in)).astype(dtype) for shape in shapes]


def _filters(rng, outputs, inputs, size):
    return _weights(rng, inputs * size * size, (outputs, inputs, size, size))


def _gain_and_bias(rng, channels):
    gain, bias = _weights(rng, 4, channels, channels)
    return [1 + gain, bias]


def recurrent_inputs(gates, biases=2, dtype=np.float32):
    def inputs(rng, steps, batch, features, hidden):
        rows = gates * hidden
        shapes = [(rows, features), (rows, hidden), *[rows] * biases]
        xs = rng.standard_normal((steps, batch, features), dtype)
        return _weights(rng, hidden, *shapes, dtype=dtype), [xs]

    return inputs


def recurrent_layer(name):
    def model(steps, batch, features, hidden):
        import dualcast_layers as nn

        return getattr(nn, name)(features, hidden)

    return model


def mean_square_of_outputs(model, xs):
    return np.mean(model(xs)[0] ** 2)


def lnlstm():
    """A user's own cell: an LSTM whose gates are standardised at each step."""
    import dualcast as dc
    import dualcast_layers as nn

    def loss(w_input, w_hidden, bias, xs):
        def cell(state, x):
            h, c = state
            z = x @ w_input.T + h @ w_hidden.T + bias
            z = (z - z.mean(-1, keepdims=True)) / np.sqrt(z.var(-1, keepdims=True) + ops.EPSILON)
            i, f, g, o = np.split(z, 4, axis=-1)
            c = nn.sigmoid(f) * c + nn.sigmoid(i) * np.tanh(g)
            h = nn.sigmoid(o) * np.tanh(c)
            return (h, c), h

        zeros = dc.numpy.zeros((xs.shape[1], w_hidden.shape[1]), xs.dtype)
        return np.mean(dc.scan(cell, (zeros, zeros), xs)[1] ** 2)

    return loss


def _zero_state(xp, xs, w_hidden):
    shape = xs.shape[1], w_hidden.shape[1]
    if ops.is_torch(xp):
        return xs.new_zeros(shape)
    return xp.zeros(shape, dtype=xs.dtype)


def _lstm_loss(xp, w_input, w_hidden, bias, xs, normalise=lambda xp, z: z):
    sigmoid, recurrent = ops.sigmoid_of(xp), w_hidden.T

    def step(state, projected):
        h, c = state
        i, f, g, o = ops.split(xp, normalise(xp, projected + h @ recurrent), 4)
        c = sigmoid(f) * c + sigmoid(i) * xp.tanh(g)
        h = sigmoid(o) * xp.tanh(c)
        return (h, c), h

    zeros = _zero_state(xp, xs, w_hidden)
    return xp.square(ops.outputs_of(xp, step, (zeros, zeros), xs @ w_input.T + bias)).mean()


def _by_torch_layer(torch, function, states):
    """The loss by the function that ``nn.LSTM`` or ``nn.GRU`` calls, which takes the weights."""

    def loss(*arrays):
        *weights, xs = arrays
        state = states(_zero_state(torch, xs, weights[1])[None])
        # With biases, one layer, no dropout, in training, one direction, time first.
        return function(xs, state, weights, True, 1, 0.0, True, False, False)[0].square().mean()

    return loss


def lstm_peer(xp):
    if ops.is_torch(xp):
        return _by_torch_layer(xp, xp.lstm, lambda zeros: (zeros, zeros))
    return lambda w_i, w_h, b_i, b_h, xs: _lstm_loss(xp, w_i, w_h, b_i + b_h, xs)


def lnlstm_peer(xp):
    return lambda *arrays: _lstm_loss(xp, *arrays, normalise=ops.standardised)


def gru_peer(xp):
    if ops.is_torch(xp):
        return _by_torch_layer(xp, xp.gru, lambda zeros: zeros)
    sigmoid = ops.sigmoid_of(xp)

    def loss(w_input, w_hidden, b_input, b_hidden, xs):
        recurrent = w_hidden.T

        def step(h, projected):
            x_r, x_z, x_n = ops.split(xp, projected, 3)
            h_r, h_z, h_n = ops.split(xp, h @ recurrent + b_hidden, 3)
            new = xp.tanh(x_n + sigmoid(x_r + h_r) * h_n)
            h = new + sigmoid(x_z + h_z) * (h - new)
            return h, h

        zeros = _zero_state(xp, xs, w_hidden)
        return xp.square(ops.outputs_of(xp, step, zeros, xs @ w_input.T + b_input)).mean()

    return loss


def batchnorm_inputs(rng, *shape):
    return [*_gain_and_bias(rng, shape[1]), rng.standard_normal(shape, np.float32)], []


def batchnorm_model(batch, channels, height, width):
    import dualcast_layers as nn

    return nn.Sequential(nn.BatchNorm2d(channels), nn.ReLU())


def mean_square(model, x):
    return np.mean(model(x) ** 2)


def batchnorm_peer(xp):
    return lambda gain, bias, x: xp.square(ops.relu(xp, ops.batch_norm(xp, x, gain, bias))).mean()


def convbn_inputs(rng, batch, height, width):
    first, second = _filters(rng, 5, 3, 3), _filters(rng, 3, 5, 3)
    weights = [*first, *_gain_and_bias(rng, 5), *second, *_weights(rng, 45, 3)]
    return weights, [rng.standard_normal((batch, 3, height, width), np.float32)]


def convbn_model(*size):
    import dualcast_layers as nn

    first, second = nn.Conv2d(3, 5, 3, padding=1, bias=False), nn.Conv2d(5, 3, 3, stride=16)
    return nn.Sequential(first, nn.BatchNorm2d(5), nn.ReLU(), second)


def total(model, x):
    return np.sum(model(x))


def convbn_peer(xp):
    def loss(first, gain, shift, second, bias, x):
        x = ops.relu(xp, ops.batch_norm(xp, ops.convolve(xp, x, first, padding=1), gain, shift))
        return ops.convolve(xp, x, second, bias, stride=16).sum()

    return loss


def mlp_inputs(rng, batch, features, hidden):
    """The README's network, and targets of which some are missing."""
    first, last = _weights(rng, features, (hidden, features), hidden), (1, hidden)
    weights = [*first, *_gain_and_bias(rng, hidden), *_weights(rng, hidden, last, 1)]
    x = rng.standard_normal((batch, features), np.float32)
    return weights, [x, np.where(x[:, :1] > 1, np.float32(np.nan), x[:, -1:] ** 2)]


def mlp_model(batch, features, hidden):
    import dualcast_layers as nn

    first, last = nn.Linear(features, hidden), nn.Linear(hidden, 1)
    return nn.Sequential(first, nn.BatchNorm1d(hidden), nn.ReLU(), last)


def huber(p, y):
    if math.isnan(y):
        return 0
    r = abs(p - y)
    return r * r / 2 if r < 1 else r - 0.5


def huber_loss():
    import dualcast as dc

    return lambda model, x, y: np.mean(dc.broadcast(huber, model(x), y))


def mlp_peer(xp):
    def loss(first, first_bias, gain, shift, last, bias, x, y):
        x = ops.batch_norm(xp, (x @ first.T + first_bias)[:, :, None, None], gain, shift)
        p, missing = ops.relu(xp, x[:, :, 0, 0]) @ last.T + bias, xp.isnan(y)
        r = xp.abs(p - xp.where(missing, 0.0, y))
        return xp.where(missing, 0.0, xp.where(r < 1, r * r / 2, r - 0.5)).mean()

    return loss


#: The input channels, output channels and stride of each of ResNet-18's blocks.
_BLOCKS = [(64, 64, 1)] * 2 + [
    block for n in (128, 256, 512) for block in [(n // 2, n, 2), (n, n, 1)]
]
_CLASSES = 1000


def resnet_inputs(rng, batch, height, width):
    convolutions = [(64, 3, 7)]
    for inputs, outputs, stride in _BLOCKS:
        convolutions += [(outputs, inputs, 3), (outputs, outputs, 3)]
        convolutions += [(outputs, inputs, 1)] * (stride > 1)
    weights = [w for c in convolutions for w in (*_filters(rng, *c), *_gain_and_bias(rng, c[0]))]
    weights += _weights(rng, 512, (_CLASSES, 512), _CLASSES)
    images = rng.standard_normal((batch, 3, height, width), np.float32)
    return weights, [images, rng.integers(_CLASSES, size=batch)]


def resnet_model(*size):
    example = Path(__file__).parents[1] / "examples" / "resnet18.py"
    return runpy.run_path(str(example))["resnet18"](_CLASSES)


def classification_loss():
    import dualcast_layers as nn

    return lambda model, images, labels: nn.cross_entropy(model(images), labels)


def resnet_peer(xp):
    def loss(*arrays):
        *weights, last, bias, x, labels = arrays
        rest = iter(weights)

        def layer(x, stride):
            weight = next(rest)
            y = ops.convolve(xp, x, weight, None, stride, weight.shape[-1] // 2)
            return ops.batch_norm(xp, y, next(rest), next(rest))

        x = ops.max_pool(xp, ops.relu(xp, layer(x, 2)), 3, 2, 1)
        for *_, stride in _BLOCKS:
            y = layer(ops.relu(xp, layer(x, stride)), 1)
            x = ops.relu(xp, y + (layer(x, stride) if stride > 1 else x))
        return ops.cross_entropy(xp, x.mean((2, 3)) @ last.T + bias, labels)

    return loss
