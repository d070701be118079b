"""Layers, losses and optimisers for dualcast, with the names and layouts of ``torch.nn``."""

from dualcast import Module, Parameter
from dualcast_layers._activations import ReLU, relu, sigmoid
from dualcast_layers._cells import GRUCell, LSTMCell, RNNCell
from dualcast_layers._containers import Sequential
from dualcast_layers._convolution import Conv2d
from dualcast_layers._linear import Linear
from dualcast_layers._losses import mse_loss
from dualcast_layers._normalization import BatchNorm1d, BatchNorm2d
from dualcast_layers._optimizers import Adam
from dualcast_layers._recurrent import Recurrent, Stateful

__all__ = [
    "Adam",
    "BatchNorm1d",
    "BatchNorm2d",
    "Conv2d",
    "GRUCell",
    "LSTMCell",
    "Linear",
    "Module",
    "Parameter",
    "RNNCell",
    "ReLU",
    "Recurrent",
    "Sequential",
    "Stateful",
    "mse_loss",
    "relu",
    "sigmoid",
]
