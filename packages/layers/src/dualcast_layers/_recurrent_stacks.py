"""``RNN``, ``GRU`` and ``LSTM``: stacks of recurrent layers, in one direction or both."""

from __future__ import annotations

import abc
import functools
from typing import Any, ClassVar

import dualcast as dc
import dualcast.numpy as np
from dualcast_layers._checks import Array, Shape, as_array, wrong_input
from dualcast_layers._dropout import dropout
from dualcast_layers._factory import Factory
from dualcast_layers._gates import Weights, gru_step, lstm_step, rnn_step
from dualcast_layers._layer import Layer
from dualcast_layers._options import choice, count, fraction
from dualcast_layers._recurrent_cells import state_parts
from dualcast_layers._time_steps import scan_cell, unpadded, valid_steps


class RecurrentStack(Layer, abc.ABC):
    #: The number of blocks of ``hidden_size`` rows in each weight.
    _gates: ClassVar[int]
    proj_size = 0

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        device: str | None = None,
        dtype: Any = None,
    ) -> None:
        who = type(self).__name__
        self.input_size = count(input_size, who, "input_size")
        self.hidden_size = count(hidden_size, who, "hidden_size")
        self.num_layers = count(num_layers, who, "num_layers")
        self.dropout = fraction(dropout, who, "dropout")
        self.bias, self.batch_first, self.bidirectional = bias, batch_first, bidirectional
        make = Factory(who, device, dtype)
        for layer in range(self.num_layers):
            for suffix in self._suffixes(layer):
                for name, shape in self._shapes(layer).items():
                    setattr(self, name + suffix, make.uniform(shape, self.hidden_size))

    @abc.abstractmethod
    def _step(self, weights: Weights, x: Array, state: Any) -> Any: ...

    def _suffixes(self, layer: int) -> list[str]:
        return [f"_l{layer}", f"_l{layer}_reverse"] if self.bidirectional else [f"_l{layer}"]

    def _shapes(self, layer: int) -> dict[str, Shape]:
        """The parameters of one direction of a layer."""
        rows, width = self._gates * self.hidden_size, self.proj_size or self.hidden_size
        below = width * len(self._suffixes(layer)) if layer else self.input_size
        shapes: dict[str, Shape] = {"weight_ih": (rows, below), "weight_hh": (rows, width)}
        if self.bias:
            shapes |= {"bias_ih": (rows,), "bias_hh": (rows,)}
        if self.proj_size:
            shapes["weight_hr"] = (self.proj_size, self.hidden_size)
        return shapes

    def _weights(self, layer: int, suffix: str) -> Weights:
        return Weights(**{key: self.__getattribute__(key + suffix) for key in self._shapes(layer)})

    def _who(self) -> str:
        return f"{type(self).__name__}({self.input_size}, {self.hidden_size})"

    def forward(self, input: Array, hx: Any = None, lengths: Any = None) -> tuple[Array, Any]:
        """The last layer's outputs, and the last state of every layer and direction.

        Args:
            input: ``(T, N, input_size)``, ``(N, T, input_size)`` with ``batch_first``, or
                ``(T, input_size)``.
            hx: the state to start from, shaped as the one returned. Zeros if None.
            lengths: ``(N,)`` integers, or one for an unbatched sequence. Outputs are zero from
                there on, and what the input holds there, NaN included, reaches nothing.
        """
        xs = self._time_first(input)
        start = self._start(xs, hx)
        # The second axis of an unbatched sequence holds features, which have no lengths.
        valid = valid_steps(lengths, xs if xs.ndim == 3 else xs[:, 0], self._who())
        xs = unpadded(xs, valid)
        lasts: list[Any] = []
        for layer in range(self.num_layers):
            if layer:
                xs = dropout(xs, self.dropout, self.training)
            outputs = []
            for direction, suffix in enumerate(self._suffixes(layer)):
                cell = functools.partial(self._step, self._weights(layer, suffix))
                state = dc.tree_map(lambda part: part[len(lasts)], start)
                ys, last = scan_cell(cell, xs, state, valid, reverse=bool(direction))
                outputs.append(ys)
                lasts.append(last)
            xs = np.concatenate(outputs, -1) if self.bidirectional else outputs[0]
        return self._swapped(xs), dc.tree_map(lambda *parts: np.stack(parts), *lasts)

    def _swapped(self, xs: Array) -> Array:
        return np.swapaxes(xs, 0, 1) if self.batch_first and xs.ndim == 3 else xs

    def _time_first(self, input: Array) -> Array:
        xs = as_array(input, self._who())
        if xs.ndim not in (2, 3) or xs.shape[-1] != self.input_size:
            leading = "N, T" if self.batch_first else "T, N"
            raise wrong_input(
                self._who(),
                f"({leading}, {self.input_size}) or (T, {self.input_size})",
                xs,
                "put the features on the last axis, and set input_size to their number",
            )
        return self._swapped(xs)

    def _start(self, xs: Array, given: Any) -> Any:
        return self._part(xs, given, self.hidden_size)

    def _part(self, xs: Array, given: Any, width: int) -> Array:
        """One part of the initial state, in the dtype that a step gives."""
        shape = (self.num_layers * len(self._suffixes(0)), *xs.shape[1:-1], width)
        dtype = np.result_type(xs.dtype, self.__getattribute__("weight_hh_l0").dtype)
        if given is None:
            return np.zeros(shape, dtype)
        part = as_array(given, self._who(), "state")
        if part.shape != shape:
            raise dc.ShapeError(
                f"{self._who()} needs a state of shape {shape} for an input of shape "
                f"{self._swapped(xs).shape}, and got shape {part.shape}",
                "stack the layers and directions on the first axis, with batch_first too, or "
                "start from hx=None",
            )
        return part.astype(np.promote_types(part.dtype, dtype), copy=False)


class RNN(RecurrentStack):
    """Layers of :class:`RNNCell`: ``layer(input, hx=None, lengths=None) -> (output, h_n)``.

    With D = 2 if ``bidirectional`` and 1 if not, the output has ``D * hidden_size`` features, the
    forward direction's first. ``h_n`` is ``(num_layers * D, N, hidden_size)``.

    Args:
        batch_first: the input and the output, but not the state, have the batch before time.
        dropout: in training, the share of each layer's outputs that the next one does not see.

    Attributes:
        weight_ih_l0, weight_hh_l0, bias_ih_l0, bias_hh_l0: the cell's, and likewise for each
            layer. Those of the second direction end in ``_reverse``.
    """

    _gates = 1

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        nonlinearity: str = "tanh",
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        device: str | None = None,
        dtype: Any = None,
    ) -> None:
        who = type(self).__name__
        self.nonlinearity = choice(nonlinearity, ("tanh", "relu"), who, "nonlinearity")
        options = bias, batch_first, dropout, bidirectional
        super().__init__(input_size, hidden_size, num_layers, *options, device, dtype)

    def _step(self, weights: Weights, x: Array, state: Array) -> Array:
        return rnn_step(weights, x, state, self.nonlinearity)


class GRU(RecurrentStack):
    """Layers of :class:`GRUCell`, with the arguments and results of :class:`RNN`."""

    _gates = 3

    def _step(self, weights: Weights, x: Array, state: Array) -> Array:
        return gru_step(weights, x, state)


class LSTM(RecurrentStack):
    """Layers of :class:`LSTMCell`, as :class:`RNN` but with the pair ``(h, c)`` as the state.

    Args:
        proj_size: if not 0, ``weight_hr_l0`` and its kin project each ``h``, and so the output,
            to this many features. ``c`` keeps ``hidden_size``.
    """

    _gates = 4

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        proj_size: int = 0,
        device: str | None = None,
        dtype: Any = None,
    ) -> None:
        who = type(self).__name__
        self.proj_size = count(proj_size, who, "proj_size", least=0)
        if self.proj_size >= count(hidden_size, who, "hidden_size"):
            raise dc.ArgumentError(
                f"{who} got proj_size={proj_size} with hidden_size={hidden_size}",
                "project to fewer features than hidden_size",
            )
        options = bias, batch_first, dropout, bidirectional
        super().__init__(input_size, hidden_size, num_layers, *options, device, dtype)

    def _step(self, weights: Weights, x: Array, state: Any) -> tuple[Array, Array]:
        return lstm_step(weights, x, state)

    def _start(self, xs: Array, given: Any) -> tuple[Array, Array]:
        h, c = state_parts(given, ("h", "c"), self._who())
        width = self.proj_size or self.hidden_size
        return self._part(xs, h, width), self._part(xs, c, self.hidden_size)
