"""Layers, losses and optimisers for dualcast, with the names and layouts of ``torch.nn``."""

import importlib as _importlib
import types as _types

from dualcast import Module, Parameter
from dualcast_layers import _mpi_launch, init, schedules
from dualcast_layers._activation_layers import (
    ELU,
    GELU,
    SELU,
    Hardsigmoid,
    Hardswish,
    Hardtanh,
    LeakyReLU,
    LogSigmoid,
    Mish,
    PReLU,
    ReLU,
    ReLU6,
    Sigmoid,
    SiLU,
    Softplus,
    Tanh,
)
from dualcast_layers._activations import (
    elu,
    gelu,
    hardsigmoid,
    hardswish,
    hardtanh,
    leaky_relu,
    logsigmoid,
    mish,
    relu,
    relu6,
    selu,
    sigmoid,
    silu,
    softplus,
    tanh,
)
from dualcast_layers._classification import cross_entropy, nll_loss
from dualcast_layers._clipping import clip_grad_norm, clip_grad_value
from dualcast_layers._containers import ModuleDict, ModuleList, Sequential
from dualcast_layers._convolution import Conv1d, Conv2d
from dualcast_layers._dropout import Dropout, dropout
from dualcast_layers._embedding import Embedding
from dualcast_layers._feature_norms import GroupNorm, LayerNorm, RMSNorm
from dualcast_layers._linear import Linear
from dualcast_layers._loss_layers import (
    BCEWithLogitsLoss,
    CrossEntropyLoss,
    HuberLoss,
    L1Loss,
    MSELoss,
    NLLLoss,
    SmoothL1Loss,
)
from dualcast_layers._losses import (
    binary_cross_entropy_with_logits,
    huber_loss,
    l1_loss,
    mse_loss,
    smooth_l1_loss,
)
from dualcast_layers._multiscale import HMLSTMCell
from dualcast_layers._normalization import (
    BatchNorm1d,
    BatchNorm2d,
    BatchNorm3d,
    InstanceNorm1d,
    InstanceNorm2d,
    InstanceNorm3d,
)
from dualcast_layers._pooling import (
    AdaptiveAvgPool1d,
    AdaptiveAvgPool2d,
    AdaptiveMaxPool1d,
    AdaptiveMaxPool2d,
    AvgPool1d,
    AvgPool2d,
    MaxPool1d,
    MaxPool2d,
)
from dualcast_layers._public_names import publish as _publish
from dualcast_layers._recurrent import Recurrent, Stateful
from dualcast_layers._recurrent_cells import GRUCell, LayerNormLSTMCell, LSTMCell, RNNCell
from dualcast_layers._recurrent_stacks import GRU, LSTM, RNN
from dualcast_layers._shape_layers import Flatten, Identity
from dualcast_layers._softmax import LogSoftmax, Softmax, log_softmax, softmax
from dualcast_layers._update_rules import SGD, Adam, AdamW, RMSprop

__all__ = [
    "ELU",
    "GELU",
    "GRU",
    "LSTM",
    "RNN",
    "SELU",
    "SGD",
    "Adam",
    "AdamW",
    "AdaptiveAvgPool1d",
    "AdaptiveAvgPool2d",
    "AdaptiveMaxPool1d",
    "AdaptiveMaxPool2d",
    "AvgPool1d",
    "AvgPool2d",
    "BCEWithLogitsLoss",
    "BatchNorm1d",
    "BatchNorm2d",
    "BatchNorm3d",
    "Conv1d",
    "Conv2d",
    "CrossEntropyLoss",
    "Dropout",
    "Embedding",
    "Flatten",
    "GRUCell",
    "GroupNorm",
    "HMLSTMCell",
    "Hardsigmoid",
    "Hardswish",
    "Hardtanh",
    "HuberLoss",
    "Identity",
    "InstanceNorm1d",
    "InstanceNorm2d",
    "InstanceNorm3d",
    "L1Loss",
    "LSTMCell",
    "LayerNorm",
    "LayerNormLSTMCell",
    "LeakyReLU",
    "Linear",
    "LogSigmoid",
    "LogSoftmax",
    "MSELoss",
    "MaxPool1d",
    "MaxPool2d",
    "Mish",
    "Module",
    "ModuleDict",
    "ModuleList",
    "NLLLoss",
    "PReLU",
    "Parameter",
    "RMSNorm",
    "RMSprop",
    "RNNCell",
    "ReLU",
    "ReLU6",
    "Recurrent",
    "Sequential",
    "SiLU",
    "Sigmoid",
    "SmoothL1Loss",
    "Softmax",
    "Softplus",
    "Stateful",
    "Tanh",
    "binary_cross_entropy_with_logits",
    "clip_grad_norm",
    "clip_grad_value",
    "cross_entropy",
    "dropout",
    "elu",
    "gelu",
    "hardsigmoid",
    "hardswish",
    "hardtanh",
    "huber_loss",
    "init",
    "l1_loss",
    "leaky_relu",
    "log_softmax",
    "logsigmoid",
    "mish",
    "mse_loss",
    "nll_loss",
    "relu",
    "relu6",
    "schedules",
    "selu",
    "sigmoid",
    "silu",
    "smooth_l1_loss",
    "softmax",
    "softplus",
    "tanh",
]

_publish(globals())

if _mpi_launch.is_launched():
    _mpi_launch.end_job_on_exception()


def __getattr__(name: str) -> _types.ModuleType:
    if name == "distributed":  # on first use, since it needs mpi4py
        return _importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
