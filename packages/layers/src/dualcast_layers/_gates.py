"""The equations of one recurrent step, which the recurrent cells and the stacked layers share."""

from __future__ import annotations

from typing import NamedTuple

import dualcast.numpy as np
from dualcast_layers._activations import relu, sigmoid
from dualcast_layers._checks import Array
from dualcast_layers._linear import affine


class Weights(NamedTuple):
    weight_ih: Array
    weight_hh: Array
    bias_ih: Array | None = None
    bias_hh: Array | None = None
    weight_hr: Array | None = None

    def projections(self, x: Array, h: Array) -> tuple[Array, Array]:
        return affine(x, self.weight_ih, self.bias_ih), affine(h, self.weight_hh, self.bias_hh)


def split(gates: Array, parts: int) -> list[Array]:
    size = gates.shape[-1] // parts
    return [gates[..., k * size : (k + 1) * size] for k in range(parts)]


def rnn_step(weights: Weights, x: Array, h: Array, nonlinearity: str) -> Array:
    from_input, from_hidden = weights.projections(x, h)
    total = from_input + from_hidden
    return np.tanh(total) if nonlinearity == "tanh" else relu(total)


def gru_step(weights: Weights, x: Array, h: Array) -> Array:
    from_input, from_hidden = weights.projections(x, h)
    x_reset, x_update, x_new = split(from_input, 3)
    h_reset, h_update, h_new = split(from_hidden, 3)
    new = np.tanh(x_new + sigmoid(x_reset + h_reset) * h_new)
    return new + sigmoid(x_update + h_update) * (h - new)


def lstm_step(weights: Weights, x: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
    h, c = state
    from_input, from_hidden = weights.projections(x, h)
    i, f, g, o = split(from_input + from_hidden, 4)
    c = sigmoid(f) * c + sigmoid(i) * np.tanh(g)
    h = sigmoid(o) * np.tanh(c)
    return h if weights.weight_hr is None else h @ weights.weight_hr.T, c
