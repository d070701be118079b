"""A small member of each family of layers, with the shape of an input."""

import numpy as np

import dualcast_layers as nn


class Called(nn.Module):
    """``call(layer, x)`` as a module of one argument."""

    def __init__(self, layer, call):
        self.layer, self.call = layer, call

    def forward(self, x):
        return self.call(self.layer, x)


def padded(layer):
    return Called(layer, lambda layer, xs: layer(xs, lengths=[3, 2])[0])


def against(loss, target):
    return Called(loss, lambda loss, x: loss(x, target))


def against_itself(loss):
    return Called(loss, lambda loss, x: loss(3 * x[0], nn.sigmoid(x[1])))


def side_by_side(*layers):
    return Called(nn.ModuleList(layers), lambda layers, x: sum(layer(x) for layer in layers))


FAMILIES = {
    "dense": (lambda: nn.Sequential(nn.Linear(3, 4), nn.PReLU(4), nn.Flatten(0)), (2, 3)),
    "convolution": (lambda: nn.Conv1d(2, 4, 3, 2, 1, groups=2, padding_mode="circular"), (2, 2, 5)),
    "max pooling": (
        lambda: nn.Sequential(nn.MaxPool2d(3, 2, 1, ceil_mode=True), nn.AdaptiveMaxPool2d(2)),
        (1, 5, 6),
    ),
    "average pooling": (
        lambda: nn.Sequential(nn.AvgPool1d(3, 2, 1, True, False), nn.AdaptiveAvgPool1d(2)),
        (2, 36),
    ),
    "channel norms": (
        lambda: side_by_side(nn.BatchNorm1d(2, momentum=None), nn.InstanceNorm1d(2, affine=True)),
        (2, 2, 3),
    ),
    "feature norms": (
        lambda: side_by_side(nn.LayerNorm(3), nn.RMSNorm((4, 3)), nn.GroupNorm(2, 4)),
        (2, 4, 3),
    ),
    "activations": (
        lambda: side_by_side(
            *(nn.GELU(), nn.GELU("tanh"), nn.ELU(), nn.SELU(), nn.SiLU(), nn.Mish(), nn.Tanh()),
            *(nn.Softplus(), nn.LogSigmoid(), nn.Hardswish(), nn.Softmax(0), nn.LogSoftmax(1)),
        ),
        (2, 3),
    ),
    "embedding": (lambda: Called(nn.Embedding(4, 3), lambda table, x: x * table([3, 3])), (2, 3)),
    "dropout": (lambda: nn.Sequential(nn.Dropout(0.4), nn.Tanh()), (3, 4)),
    "LSTM": (lambda: padded(nn.LSTM(2, 3, bidirectional=True, proj_size=2)), (3, 2, 2)),
    "GRU": (lambda: padded(nn.GRU(2, 2, 2, dropout=0.3)), (3, 2, 2)),
    "LayerNormLSTMCell": (
        lambda: padded(nn.Recurrent(nn.LayerNormLSTMCell(2, 3, eps=1))),
        (3, 2, 2),
    ),
    "HMLSTMCell": (lambda: padded(nn.Recurrent(nn.HMLSTMCell(2, 2))), (3, 2, 2)),
    "cross entropy": (
        lambda: against(
            nn.CrossEntropyLoss(np.float32([1, 2, 3]), label_smoothing=0.1), [2, -100, 0]
        ),
        (3, 3),
    ),
    "element losses": (
        lambda: side_by_side(
            *map(against_itself, [nn.HuberLoss(), nn.L1Loss(), nn.MSELoss(), nn.SmoothL1Loss()]),
            against_itself(nn.BCEWithLogitsLoss(pos_weight=[1, 2, 3])),
        ),
        (2, 3),
    ),
}
