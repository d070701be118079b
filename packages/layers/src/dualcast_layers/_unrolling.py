"""Runs a cell along a padded batch of sequences, time first."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, TypeAlias

import dualcast as dc
import dualcast.numpy as np
from dualcast_layers._checks import Array, as_integers, beside

Cell: TypeAlias = Callable[[Array, Any], Any]


def output(state: Any) -> Array:
    return state[0] if isinstance(state, tuple | list) else state


@dc.elementwise
def _in_range(length: Any, least: int, steps: int, who: str) -> Any:
    """A kernel, so that it also raises under ``jit``, where the lengths are known only later."""
    if length < least or length > steps:
        raise dc.ArgumentError(
            f"{who} got a length of {length} for a sequence of {steps} steps",
            f"give lengths from {least} to {steps}, and check which axis is time",
        )
    return length


def valid_steps(lengths: Any, xs: Array, who: str, least: int = 0) -> Array | None:
    """``(T, N)`` flags that are false on padding, or None without lengths."""
    if lengths is None:
        return None
    lengths = as_integers(lengths, who, "lengths")
    if lengths.shape not in ((), xs.shape[1:2]):
        raise dc.ShapeError(
            f"{who} got lengths of shape {lengths.shape} for inputs of shape {xs.shape}, with "
            "time first",
            "give one length for each sequence in the batch",
        )
    lengths = _in_range(beside(xs, lengths), least, len(xs), who)
    return np.arange(len(xs)).reshape(-1, *(1,) * np.ndim(lengths)) < lengths


def unpadded(xs: Array, valid: Array | None) -> Array:
    """With zeros on padding. Masking the results is not enough: a weight's gradient reads xs."""
    return xs if valid is None else _where(valid, xs, 0)


def _where(valid: Array, chosen: Array, other: Array) -> Array:
    """``np.where`` with a condition on the leading axes."""
    if np.shape(chosen)[: valid.ndim] != valid.shape:
        raise dc.ShapeError(
            f"Recurrent got lengths of shape {valid.shape}, and its cell's state has a part of "
            f"shape {np.shape(chosen)}",
            "put the batch first in every part of the state",
        )
    return np.where(
        valid.reshape((*valid.shape, *(1,) * (np.ndim(chosen) - valid.ndim))), chosen, other
    )


def _step(cell: Cell, state: Any, row: tuple[Array, Array | None]) -> tuple[Any, Array]:
    x, valid = row
    new = cell(x, state)
    if valid is None:
        return new, output(new)
    if state is not None:
        new = dc.tree_map(lambda after, before: _where(valid, after, before), new, state)
    return new, _where(valid, output(new), 0)


def unrolled(
    cell: Cell, xs: Array, state: Any, valid: Array | None, reverse: bool = False
) -> tuple[Array, Any]:
    """The outputs and the last state. Going in reverse needs a state to start from.

    Padding leaves the state as it is, so the reverse direction starts at each true end.
    """
    step = functools.partial(_step, cell)
    if state is not None:
        state, ys = dc.scan(step, state, (xs, valid), reverse=reverse)
        return ys, state
    if not len(xs):
        raise dc.ShapeError(
            f"Recurrent has no state to return after an empty sequence, of shape {xs.shape}",
            "pass the initial state",
        )
    # The state has no known shape until the cell has made one.
    state, first = step(None, dc.tree_map(lambda rows: rows[0], (xs, valid)))
    state, rest = dc.scan(step, state, dc.tree_map(lambda rows: rows[1:], (xs, valid)))
    return np.concatenate([np.expand_dims(first, 0), rest]), state
