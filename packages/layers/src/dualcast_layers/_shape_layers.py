"""Layers that change no value."""

from __future__ import annotations

import math
from typing import Any

import dualcast as dc
from dualcast_layers._checks import Array, as_array, axis_of
from dualcast_layers._layer import Layer
from dualcast_layers._options import integer


class Identity(Layer):
    """Returns its input. It takes any arguments, so that it can stand in for any layer's class."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        pass

    def forward(self, input: Any) -> Any:
        return input


class Flatten(Layer):
    """Joins the axes from ``start_dim`` to ``end_dim``, both included, into one."""

    def __init__(self, start_dim: int = 1, end_dim: int = -1) -> None:
        self.start_dim = integer(start_dim, type(self).__name__, "start_dim")
        self.end_dim = integer(end_dim, type(self).__name__, "end_dim")

    def forward(self, input: Array) -> Array:
        who = type(self).__name__
        x = as_array(input, who)
        x = x if x.ndim else x.reshape(1)
        start = axis_of(x, self.start_dim, who, "start_dim")
        stop = axis_of(x, self.end_dim, who, "end_dim") + 1
        if start >= stop:
            raise dc.ShapeError(
                f"{who} has start_dim={self.start_dim} after end_dim={self.end_dim}, for an input "
                f"of shape {x.shape}",
                "name the first axis to join, and then the last",
            )
        return x.reshape(*x.shape[:start], math.prod(x.shape[start:stop]), *x.shape[stop:])
