"""Recurrent cells: ``cell(input, state=None)`` gives the next state."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, ClassVar

import dualcast as dc
import dualcast.numpy as np
from dualcast_layers._activations import sigmoid
from dualcast_layers._checks import Array, as_array, wrong_input
from dualcast_layers._factory import Factory
from dualcast_layers._feature_norms import LayerNorm
from dualcast_layers._gates import Weights, gru_step, lstm_step, rnn_step, split
from dualcast_layers._layer import Layer
from dualcast_layers._options import choice, count, number


def state_parts(given: Any, names: tuple[str, ...], who: str) -> Sequence[Any]:
    """The parts of a state that has several. Each is None if the state is."""
    parts = (None,) * len(names) if given is None else given
    if not isinstance(parts, tuple | list) or len(parts) != len(names):
        raise dc.ShapeError(
            f"the state of {who} is not a tuple ({', '.join(names)})",
            "pass every part of the state that the last call returned",
        )
    return parts


class RecurrentCell(Layer):
    """The weights of a recurrent cell, and the checks on its input and state."""

    weight_hh: dc.Parameter

    def __init__(self, input_size: int, hidden_size: int, bias: bool) -> None:
        who = type(self).__name__
        self.input_size = count(input_size, who, "input_size")
        self.hidden_size = count(hidden_size, who, "hidden_size")
        self.bias = bias

    def _make_weights(self, make: Factory, rows: int) -> None:
        self.weight_ih = make.uniform((rows, self.input_size), self.hidden_size)
        self.weight_hh = make.uniform((rows, self.hidden_size), self.hidden_size)

    def _who(self) -> str:
        return f"{type(self).__name__}({self.input_size}, {self.hidden_size})"

    def _checked(self, input: Array) -> Array:
        x = as_array(input, self._who())
        if x.ndim not in (1, 2) or x.shape[-1] != self.input_size:
            raise wrong_input(
                self._who(),
                f"(N, {self.input_size}) or ({self.input_size},)",
                x,
                "give it one step, with the features last; nn.Recurrent(cell) takes a sequence",
            )
        return x

    def _hidden(self, x: Array, given: Array | None, width: int = 0, what: str = "state") -> Array:
        """One part of the state, with the batch of ``x``. An unbatched one serves every row."""
        shape = (*x.shape[:-1], width or self.hidden_size)
        if given is None:
            dtype = np.result_type(x.dtype, self.weight_hh.dtype)
            return np.zeros_like(self.weight_hh, dtype, shape=shape)
        if isinstance(given, tuple):
            raise dc.ShapeError(
                f"the {what} of {self._who()} has a tuple where one array belongs",
                "pass what the last step returned",
            )
        h = as_array(given, self._who(), what)
        if h.shape not in (shape, shape[-1:]):
            raise dc.ShapeError(
                f"{self._who()} needs a {what} of shape {shape} for an input of shape {x.shape}, "
                f"and got shape {h.shape}",
                "start each new batch from state=None",
            )
        return h if h.shape == shape else np.broadcast_to(h, shape)

    def _inputs(self, input: Array, state: Any, hx: Any) -> tuple[Array, Any]:
        """The checked input and state. ``hx`` is PyTorch's name for the state."""
        if state is not None and hx is not None:
            raise dc.ArgumentError(f"{self._who()} got both state and hx", "they are one: give one")
        x = self._checked(input)
        return x, self._state(x, hx if state is None else state)

    def _state(self, x: Array, given: Any) -> Any:
        return self._hidden(x, given)

    def _pair(self, x: Array, given: Any) -> tuple[Array, Array]:
        h, c = state_parts(given, ("h", "c"), self._who())
        return self._hidden(x, h), self._hidden(x, c)


class _StandardCell(RecurrentCell):
    #: The number of blocks of ``hidden_size`` rows in each weight.
    _gates: ClassVar[int]

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        device: str | None = None,
        dtype: Any = None,
    ) -> None:
        super().__init__(input_size, hidden_size, bias)
        make, rows = Factory(type(self).__name__, device, dtype), self._gates * hidden_size
        self._make_weights(make, rows)
        self.bias_ih = make.uniform((rows,), hidden_size) if bias else None
        self.bias_hh = make.uniform((rows,), hidden_size) if bias else None

    def _weights(self) -> Weights:
        return Weights(self.weight_ih, self.weight_hh, self.bias_ih, self.bias_hh)


class RNNCell(_StandardCell):
    """``h' = tanh(W_ih x + b_ih + W_hh h + b_hh)``, or the same with ``nonlinearity="relu"``.

    The input is ``(N, input_size)`` and the state ``(N, hidden_size)``, zeros if None. The batch
    axis is optional, and an unbatched state is shared by a batch.

    Attributes:
        weight_ih: ``(hidden_size, input_size)``.
        weight_hh: ``(hidden_size, hidden_size)``.
        bias_ih, bias_hh: ``(hidden_size,)``, or None.
    """

    _gates = 1

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        nonlinearity: str = "tanh",
        device: str | None = None,
        dtype: Any = None,
    ) -> None:
        who = type(self).__name__
        self.nonlinearity = choice(nonlinearity, ("tanh", "relu"), who, "nonlinearity")
        super().__init__(input_size, hidden_size, bias, device, dtype)

    def forward(self, input: Array, state: Array = None, *, hx: Array = None) -> Array:
        return rnn_step(self._weights(), *self._inputs(input, state, hx), self.nonlinearity)


class GRUCell(_StandardCell):
    """A gated recurrent unit. Inputs and states are shaped as for :class:`RNNCell`.

    The weights and biases have ``3 * hidden_size`` rows, in the order reset, update, new.
    """

    _gates = 3

    def forward(self, input: Array, state: Array = None, *, hx: Array = None) -> Array:
        return gru_step(self._weights(), *self._inputs(input, state, hx))


class LSTMCell(_StandardCell):
    """A long short-term memory. The state is a pair ``(h, c)``, each shaped as :class:`RNNCell`'s.

    The weights and biases have ``4 * hidden_size`` rows, in the order input, forget, cell, output.
    """

    _gates = 4
    _state = RecurrentCell._pair

    def forward(self, input: Array, state: Any = None, *, hx: Any = None) -> tuple[Array, Array]:
        return lstm_step(self._weights(), *self._inputs(input, state, hx))


class LayerNormLSTMCell(RecurrentCell):
    """An :class:`LSTMCell` with layer normalization, as in Ba, Kiros and Hinton, 2016.

    The gates are ``norm_ih(W_ih x) + norm_hh(W_hh h)``, and ``h' = sigmoid(o) * tanh(norm_c(c'))``.
    The ``c`` that is carried is not normalised.

    Attributes:
        weight_ih, weight_hh: as in :class:`LSTMCell`.
        norm_ih, norm_hh, norm_c: :class:`LayerNorm` layers. Their biases are the cell's only ones.
    """

    _state = RecurrentCell._pair

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        device: str | None = None,
        dtype: Any = None,
        *,
        eps: float = 1e-5,
    ) -> None:
        super().__init__(input_size, hidden_size, bias)
        who, rows = type(self).__name__, 4 * hidden_size
        self.eps = number(eps, who, "eps")
        self._make_weights(Factory(who, device, dtype), rows)
        self.norm_ih, self.norm_hh, self.norm_c = (
            LayerNorm(size, eps, True, bias, device, dtype) for size in (rows, rows, hidden_size)
        )

    def forward(self, input: Array, state: Any = None, *, hx: Any = None) -> tuple[Array, Array]:
        x, (h, c) = self._inputs(input, state, hx)
        gates = self.norm_ih(x @ self.weight_ih.T) + self.norm_hh(h @ self.weight_hh.T)
        i, f, g, o = split(gates, 4)
        c = sigmoid(f) * c + sigmoid(i) * np.tanh(g)
        return sigmoid(o) * np.tanh(self.norm_c(c)), c
