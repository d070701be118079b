"""Two ways to run any recurrent cell through time: over a whole sequence, or one call a step."""

from __future__ import annotations

from typing import Any

import dualcast as dc
import dualcast.numpy as np
from dualcast.extend import portable
from dualcast_layers._checks import Array, Shape, as_array, is_group, leaves, wrong_input
from dualcast_layers._layer import Layer, unwrapped
from dualcast_layers._multiscale import HMLSTMCell
from dualcast_layers._padded_sequences import scan_padded
from dualcast_layers._recurrent_cells import GRUCell, LayerNormLSTMCell, LSTMCell, RNNCell
from dualcast_layers._recurrent_stacks import RecurrentStack
from dualcast_layers._time_steps import Cell, after_first, output, scan_cell, unpadded, valid_steps


def _checked_cell(cell: Any, who: str) -> Cell:
    if isinstance(cell, type) or not callable(cell):
        raise dc.DTypeError(
            f"{who} needs a cell, and got {cell!r}",
            "pass nn.LSTMCell(input_size, hidden_size), or any cell(x, state) -> state",
        )
    return cell


def _inputs(input: Any, who: str) -> Any:
    """One array, or a tuple, dict or dataclass of them."""
    if not is_group(input):
        return as_array(input, who)
    if isinstance(input, dict):
        return {key: None if x is None else _inputs(x, who) for key, x in input.items()}
    if type(input) is tuple:
        return tuple(None if x is None else _inputs(x, who) for x in input)
    return dc.tree_map(lambda x: as_array(x, who), input)


def _leading(inputs: Any, who: str) -> Array:
    """The first array of some inputs, which tells their steps and their batch."""
    if not (arrays := leaves(inputs)):
        raise dc.DTypeError(f"{who} got no array among its inputs", "pass at least one")
    return arrays[0]


def _require_alike(xs: Any, leading: Shape) -> None:
    for x in leaves(xs):
        if not x.ndim or x.shape[: len(leading)] != leading:
            expected = f"({', '.join(map(str, leading)) or 'T'}, ...)"
            fix = "put time on the first axis of each input, and the batch on the second"
            raise wrong_input("Recurrent", expected, x, fix)


def _from_no_state(cell: Cell, xs: Any) -> tuple[Array, Any]:
    """The state has no known shape until the cell has made one."""
    state = cell(dc.tree_map(lambda x: x[0], xs), None)
    ys, last = scan_cell(cell, dc.tree_map(lambda x: x[1:], xs), state, None)
    return after_first(state, ys), last


class Recurrent(Layer):
    """Runs a cell over a sequence, as one ``dc.scan``.

    A cell is any ``cell(x, state) -> state`` that starts from ``state=None``. Its output is the
    state, or the first item of a state that is a tuple.
    """

    def __init__(self, cell: Cell) -> None:
        if isinstance(inner := unwrapped(cell), RecurrentStack | Recurrent):
            raise dc.DTypeError(
                f"Recurrent needs a cell, and got a {type(inner).__name__}, which takes sequences",
                "call that layer directly",
            )
        self.cell = _checked_cell(cell, type(self).__name__)

    def forward(self, xs: Any, state: Any = None, lengths: Any = None) -> tuple[Array, Any]:
        """The outputs ``(T, N, ...)`` and the last state, from the inputs ``(T, N, ...)``.

        Args:
            xs: an array, or a tuple, dict or dataclass of them. The cell gets one step of each.
            lengths: ``(N,)`` integers, or one for an unbatched sequence. Steps from there on are
                padding: their outputs are zero, they leave the state as it is, and their contents,
                NaN included, reach no value or gradient.
        """
        xs, cell = _inputs(xs, "Recurrent"), unwrapped(self.cell)
        first = _leading(xs, "Recurrent")
        _require_alike(xs, first.shape[:1])
        # By exact type, since a subclass may keep another state, or start from other values.
        if type(cell) in (RNNCell, GRUCell, LSTMCell, LayerNormLSTMCell, HMLSTMCell):
            xs = as_array(xs, cell._who())
            state = cell._state(cell._checked(np.zeros_like(xs, shape=xs.shape[1:])), state)
            valid = valid_steps(lengths, xs if xs.ndim == 3 else xs[:, 0], "Recurrent")
            return scan_cell(self.cell, unpadded(xs, valid), state, valid)
        valid = valid_steps(lengths, first, "Recurrent", least=1 if state is None else 0)
        if state is None and not len(first):
            raise dc.ShapeError(
                f"Recurrent has no state to return after an empty sequence, of shape {first.shape}",
                "pass the initial state",
            )
        if valid is not None:
            _require_alike(xs, valid.shape)
            return scan_padded(self.cell, xs, state, valid)
        if state is None:
            return _from_no_state(self.cell, xs)
        return scan_cell(self.cell, xs, state, None)


class Stateful(Layer):
    """A cell that keeps its state between calls: ``layer(x)`` takes one step and gives the output.

    The state is carried through ``jit``, ``scan`` and every other transform. Gradients flow through
    the steps within one differentiated call, and stop at the state that the call began with.

    Args:
        cell: as for :class:`Recurrent`. It may also be a ``Recurrent``, ``RNN``, ``GRU`` or
            ``LSTM``; each call then takes the next stretch of the sequence.
        learn_initial: start each sequence from parameters, zeros at first. The cell must have the
            attribute ``input_size``; it is run once to find the shape of its state.

    Attributes:
        state: a ``dc.State`` that holds None after a reset. It is not in the ``state_dict``.
        initial: the unbatched parameters, one for each part of the state; or empty.
    """

    def __init__(self, cell: Cell, learn_initial: bool = False) -> None:
        self.cell, self.learn_initial = _checked_cell(cell, type(self).__name__), learn_initial
        cell = unwrapped(cell)
        if isinstance(cell, RecurrentStack) and cell.bidirectional:
            raise dc.ArgumentError(
                f"Stateful cannot continue a bidirectional {type(cell).__name__}",
                "give that layer whole sequences: its second direction starts at their ends",
            )
        self.initial: tuple[dc.Parameter, ...] = ()
        #: The state's tree, with an index into ``initial`` for each part.
        self._layout = dc.tree_map(self._learn, _zero_state(cell)) if learn_initial else None
        self.state = dc.State(None, persistent=False)
        # The shape of the last step, as the key of a dict: transforms keep keys as they are.
        self._step_shape = dc.State({}, persistent=False)

    def _learn(self, part: Array) -> int:
        self.initial += (dc.Parameter(part),)
        return len(self.initial) - 1

    def reset(self) -> None:
        """Begin a new sequence, which may have another batch size."""
        self.state.value, self._step_shape.value = None, {}

    def detach(self) -> None:
        """Keep the state, but stop gradients at it, in the middle of a differentiated call."""
        self.state.value = dc.stop_gradient(self.state.value)

    def forward(self, input: Any) -> Array:
        x, state = _inputs(input, "Stateful"), self.state.value
        shape = _leading(x, "Stateful").shape
        step = self._one_step(shape)
        for last in self._step_shape.value:
            if (len(last), last[:1]) != (len(step), step[:1]):
                raise dc.ShapeError(
                    f"Stateful holds the state of steps of shape {last}, and got shape {shape}",
                    "call reset() before a sequence with another batch size",
                )
        result = self.cell(x, self._initial_state(step[:-1]) if state is None else state)
        takes_sequences = isinstance(unwrapped(self.cell), RecurrentStack | Recurrent)
        y, state = result if takes_sequences else (output(result), result)
        self.state.value, self._step_shape.value = state, {step: None}
        return y

    def _one_step(self, shape: Shape) -> Shape:
        cell = unwrapped(self.cell)
        if isinstance(cell, RecurrentStack) and cell.batch_first and len(shape) == 3:
            return shape[::2]
        return shape[1:] if isinstance(cell, RecurrentStack | Recurrent) else shape

    def _initial_state(self, batch: Shape) -> Any:
        # A stack's state has its layers before the batch.
        before = int(isinstance(unwrapped(self.cell), RecurrentStack))

        def spread(index: int) -> Array:
            part = self.initial[index]
            layers, rest = part.shape[:before], part.shape[before:]
            part = part.reshape((*layers, *(1,) * len(batch), *rest))
            return np.broadcast_to(part, (*layers, *batch, *rest))

        return dc.tree_map(spread, self._layout)


@portable
def _zero_state(cell: Any) -> Any:
    """Zeros shaped as a cell's unbatched state, with the dtype and device of its parameters."""
    cell = unwrapped(cell.cell) if isinstance(cell, Recurrent) else cell
    if not isinstance(getattr(cell, "input_size", None), int):
        raise dc.ArgumentError(
            f"Stateful cannot find the shape of the state of this {type(cell).__name__}",
            "for learn_initial=True, give the cell an attribute input_size, its number of features",
        )
    parameters = cell.parameters().values() if isinstance(cell, dc.Module) else ()
    like = next((parameter.value for parameter in parameters), np.float32(0))
    with dc.no_commit():
        # Two rows for a cell, and two steps of an unbatched sequence for a stack.
        result = cell(np.ones_like(like, shape=(2, cell.input_size)), None)
    if isinstance(cell, RecurrentStack):
        return dc.tree_map(np.zeros_like, result[1])
    return dc.tree_map(lambda part: np.zeros_like(part, shape=part.shape[1:]), result)
