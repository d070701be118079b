"""Two ways to run any cell through time: over a whole sequence, or one call a step."""

from __future__ import annotations

from typing import Any

import dualcast as dc
import dualcast.numpy as np
from dualcast_layers._cells import starting_state
from dualcast_layers._checks import Array, as_array, wrong_input
from dualcast_layers._layer import Layer
from dualcast_layers._unrolling import Cell, output, unpadded, unrolled, valid_steps


def _checked_cell(cell: Any, who: str) -> Cell:
    if isinstance(cell, type) or not callable(cell):
        raise dc.DTypeError(
            f"{who} needs a cell, and got {cell!r}",
            "pass nn.LSTMCell(input_size, hidden_size), or any cell(x, state) -> state",
        )
    return cell


class Recurrent(Layer):
    """Runs a cell over a sequence, as one ``dc.scan``.

    A cell is any ``cell(x, state) -> state`` that starts from ``state=None``. Its output is the
    state, or the first item of a state that is a tuple.
    """

    def __init__(self, cell: Cell) -> None:
        self.cell = _checked_cell(cell, type(self).__name__)

    def forward(self, xs: Array, state: Any = None, lengths: Any = None) -> tuple[Array, Any]:
        """The outputs ``(T, N, ...)`` and the last state, from the inputs ``(T, N, ...)``.

        Args:
            lengths: ``(N,)`` integers, or one for an unbatched sequence. Steps from there on are
                padding: their outputs are zero, they leave the state as it is, and their contents,
                NaN included, reach no value or gradient.
        """
        xs = as_array(xs, "Recurrent")
        if not xs.ndim:
            raise wrong_input("Recurrent", "(T, ...)", xs, "put time on the first axis")
        state = starting_state(self.cell, np.zeros_like(xs, shape=xs.shape[1:]), state)
        valid = valid_steps(lengths, xs, "Recurrent", least=1 if state is None else 0)
        return unrolled(self.cell, unpadded(xs, valid), state, valid)


class Stateful(Layer):
    """A cell that keeps its state between calls: ``layer(x)`` takes one step and gives the output.

    The state is carried through ``jit``, ``scan`` and every other transform. Gradients flow through
    the steps within one differentiated call, and stop at the state that the call began with.

    Args:
        cell: as for :class:`Recurrent`.
        learn_initial: start each sequence from parameters, zeros at first. The cell must have the
            attribute ``input_size``; it is run once to find the shape of its state.

    Attributes:
        state: a ``dc.State`` that holds None after a reset. It is not in the ``state_dict``.
        initial: the unbatched parameters, one for each part of the state; or empty.
    """

    def __init__(self, cell: Cell, learn_initial: bool = False) -> None:
        self.cell = _checked_cell(cell, type(self).__name__)
        self.initial: tuple[dc.Parameter, ...] = ()
        #: The state's tree, with an index into ``initial`` for each part.
        self._layout = dc.tree_map(self._learn, _sample_state(cell)) if learn_initial else None
        self.state = dc.State(None, persistent=False)
        # The shape of the last input, as the key of a dict: transforms keep keys as they are.
        self._input_shape = dc.State({}, persistent=False)

    def _learn(self, part: Array) -> int:
        self.initial += (dc.Parameter(np.zeros_like(part, shape=part.shape[1:])),)
        return len(self.initial) - 1

    def reset(self) -> None:
        """Begin a new sequence, which may have another batch size."""
        self.state.value, self._input_shape.value = None, {}

    def forward(self, input: Array) -> Array:
        x, state = as_array(input, "Stateful"), self.state.value
        for shape in self._input_shape.value:
            if (len(shape), shape[:1]) != (x.ndim, x.shape[:1]):
                raise dc.ShapeError(
                    f"Stateful holds the state of inputs of shape {shape}, and got shape {x.shape}",
                    "call reset() before a sequence with another batch size",
                )
        state = self.cell(x, self._initial_state(x) if state is None else state)
        self.state.value, self._input_shape.value = state, {x.shape: None}
        return output(state)

    def _initial_state(self, x: Array) -> Any:
        parts = [np.broadcast_to(part, (*x.shape[:-1], *part.shape)) for part in self.initial]
        return dc.tree_map(parts.__getitem__, self._layout)


def _sample_state(cell: Any) -> Any:
    """A cell's state for a small batch, with the dtype and device of its parameters."""
    if not isinstance(getattr(cell, "input_size", None), int):
        raise dc.ArgumentError(
            f"Stateful cannot find the shape of the state of this {type(cell).__name__}",
            "for learn_initial=True, give the cell an attribute input_size, its number of features",
        )
    parameters = cell.parameters().values() if isinstance(cell, dc.Module) else ()
    like = next((parameter.value for parameter in parameters), np.float32(0))
    with dc.no_commit():
        return cell(np.ones_like(like, shape=(2, cell.input_size)), None)
