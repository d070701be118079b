"""Recurrent cells: ``cell(input, state=None)`` gives the next state."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, ClassVar

import dualcast as dc
import dualcast.numpy as np
from dualcast_layers._checks import Array, as_array, wrong_input
from dualcast_layers._gates import Weights, gru_step, lstm_step, rnn_step
from dualcast_layers._initial import Factory
from dualcast_layers._layer import Layer
from dualcast_layers._options import choice, count


def state_parts(given: Any, names: tuple[str, ...], who: str) -> Sequence[Any]:
    """The parts of a state that has several. Each is None if the state is."""
    parts = (None,) * len(names) if given is None else given
    if not isinstance(parts, tuple | list) or len(parts) != len(names):
        raise dc.ShapeError(
            f"the state of {who} is not a tuple ({', '.join(names)})",
            "pass every part of the state that the last call returned",
        )
    return parts


class _Cell(Layer):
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
        who = type(self).__name__
        self.input_size = count(input_size, who, "input_size")
        self.hidden_size = count(hidden_size, who, "hidden_size")
        self.bias = bias
        make, rows = Factory(who, device, dtype), self._gates * hidden_size
        self.weight_ih = make.uniform((rows, input_size), hidden_size)
        self.weight_hh = make.uniform((rows, hidden_size), hidden_size)
        self.bias_ih = make.uniform((rows,), hidden_size) if bias else None
        self.bias_hh = make.uniform((rows,), hidden_size) if bias else None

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

    def _hidden(self, x: Array, given: Array | None) -> Array:
        """One part of the state, with the batch of ``x``. An unbatched one serves every row."""
        shape = (*x.shape[:-1], self.hidden_size)
        if given is None:
            return np.zeros_like(
                self.weight_hh, np.result_type(x.dtype, self.weight_hh.dtype), shape=shape
            )
        if isinstance(given, tuple):
            raise dc.ShapeError(
                f"the state of {self._who()} has a tuple where one array belongs",
                "pass what the last step returned",
            )
        h = as_array(given, self._who(), "state")
        if h.shape not in (shape, shape[-1:]):
            raise dc.ShapeError(
                f"{self._who()} needs a state of shape {shape} for an input of shape {x.shape}, "
                f"and got shape {h.shape}",
                "start each new batch from state=None",
            )
        return h if h.shape == shape else np.broadcast_to(h, shape)

    def _state(self, x: Array, given: Any) -> Any:
        return self._hidden(x, given)

    def _weights(self) -> Weights:
        return Weights(self.weight_ih, self.weight_hh, self.bias_ih, self.bias_hh)


class RNNCell(_Cell):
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

    def forward(self, input: Array, state: Array | None = None) -> Array:
        x = self._checked(input)
        return rnn_step(self._weights(), x, self._state(x, state), self.nonlinearity)


class GRUCell(_Cell):
    """A gated recurrent unit. Inputs and states are shaped as for :class:`RNNCell`.

    The weights and biases have ``3 * hidden_size`` rows, in the order reset, update, new.
    """

    _gates = 3

    def forward(self, input: Array, state: Array | None = None) -> Array:
        x = self._checked(input)
        return gru_step(self._weights(), x, self._state(x, state))


class LSTMCell(_Cell):
    """A long short-term memory. The state is a pair ``(h, c)``, each shaped as :class:`RNNCell`'s.

    The weights and biases have ``4 * hidden_size`` rows, in the order input, forget, cell, output.
    """

    _gates = 4

    def _state(self, x: Array, given: Any) -> tuple[Array, Array]:
        h, c = state_parts(given, ("h", "c"), self._who())
        return self._hidden(x, h), self._hidden(x, c)

    def forward(
        self, input: Array, state: tuple[Array, Array] | None = None
    ) -> tuple[Array, Array]:
        x = self._checked(input)
        return lstm_step(self._weights(), x, self._state(x, state))


def starting_state(cell: Any, step: Array, state: Any) -> Any:
    """``state`` in the shape that a step returns, if ``cell`` is one of these; else as it is."""
    # By exact type, since a subclass may keep another state, or start from other values.
    if type(cell) not in (RNNCell, GRUCell, LSTMCell):
        return state
    return cell._state(cell._checked(step), state)
