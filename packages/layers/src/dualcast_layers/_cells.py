"""Recurrent cells: ``cell(input, state=None)`` gives the next state."""

from __future__ import annotations

from typing import Any, ClassVar

import numpy as np

import dualcast as dc
from dualcast_layers._activations import relu, sigmoid
from dualcast_layers._checks import Array, as_array, choice, count, wrong_input
from dualcast_layers._initial import Factory
from dualcast_layers._linear import affine


class _Cell(dc.Module):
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

    def _projections(self, x: Array, h: Array) -> tuple[Array, Array]:
        return affine(x, self.weight_ih, self.bias_ih), affine(h, self.weight_hh, self.bias_hh)

    def _split(self, gates: Array) -> list[Array]:
        size = self.hidden_size
        return [gates[..., k * size : (k + 1) * size] for k in range(self._gates)]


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
        from_input, from_hidden = self._projections(x, self._state(x, state))
        total = from_input + from_hidden
        return np.tanh(total) if self.nonlinearity == "tanh" else relu(total)


class GRUCell(_Cell):
    """A gated recurrent unit. Inputs and states are shaped as for :class:`RNNCell`.

    The weights and biases have ``3 * hidden_size`` rows, in the order reset, update, new.
    """

    _gates = 3

    def forward(self, input: Array, state: Array | None = None) -> Array:
        x = self._checked(input)
        h = self._state(x, state)
        (x_reset, x_update, x_new), (h_reset, h_update, h_new) = map(
            self._split, self._projections(x, h)
        )
        new = np.tanh(x_new + sigmoid(x_reset + h_reset) * h_new)
        return new + sigmoid(x_update + h_update) * (h - new)


class LSTMCell(_Cell):
    """A long short-term memory. The state is a pair ``(h, c)``, each shaped as :class:`RNNCell`'s.

    The weights and biases have ``4 * hidden_size`` rows, in the order input, forget, cell, output.
    """

    _gates = 4

    def _state(self, x: Array, given: Any) -> tuple[Array, Array]:
        pair = (None, None) if given is None else given
        if not isinstance(pair, tuple | list) or len(pair) != 2:
            raise dc.ShapeError(
                f"the state of {self._who()} is not a pair (h, c)",
                "pass both parts of what the last step returned",
            )
        return self._hidden(x, pair[0]), self._hidden(x, pair[1])

    def forward(
        self, input: Array, state: tuple[Array, Array] | None = None
    ) -> tuple[Array, Array]:
        x = self._checked(input)
        h, c = self._state(x, state)
        from_input, from_hidden = self._projections(x, h)
        i, f, g, o = self._split(from_input + from_hidden)
        c = sigmoid(f) * c + sigmoid(i) * np.tanh(g)
        return sigmoid(o) * np.tanh(c), c


def starting_state(cell: Any, step: Array, state: Any) -> Any:
    """``state`` in the shape that a step returns, if ``cell`` is one of these; else as it is."""
    # By exact type, since a subclass may keep another state, or start from other values.
    if type(cell) not in (RNNCell, GRUCell, LSTMCell):
        return state
    return cell._state(cell._checked(step), state)
