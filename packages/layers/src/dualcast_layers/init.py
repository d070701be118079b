"""Initialisers, as in ``torch.nn.init``: ``nn.init.xavier_uniform_(layer.weight)``.

Each fills a parameter, or an array, in place and returns it. The draws come from ``dc.random``.
A weight is laid out ``(outputs, inputs, *kernel)``.
"""

from dualcast_layers._initializers import (
    calculate_gain,
    constant_,
    eye_,
    kaiming_normal_,
    kaiming_uniform_,
    normal_,
    ones_,
    orthogonal_,
    trunc_normal_,
    uniform_,
    xavier_normal_,
    xavier_uniform_,
    zeros_,
)
from dualcast_layers._public_names import publish as _publish

__all__ = [
    "calculate_gain",
    "constant_",
    "eye_",
    "kaiming_normal_",
    "kaiming_uniform_",
    "normal_",
    "ones_",
    "orthogonal_",
    "trunc_normal_",
    "uniform_",
    "xavier_normal_",
    "xavier_uniform_",
    "zeros_",
]

_publish(globals())
