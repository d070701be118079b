"""Runs a recurrent cell along a padded batch of sequences, time first."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, TypeAlias

import dualcast as dc
import dualcast.numpy as np
from dualcast_layers._checks import Array, as_integers, placed_like

Cell: TypeAlias = Callable[[Any, Any], Any]


def output(state: Any) -> Array:
    return state[0] if isinstance(state, tuple | list) else state


def after_first(state: Any, ys: Any) -> Any:
    """The outputs of all steps, from the state after the first and the outputs of the others."""
    return dc.tree_map(lambda y, ys: np.concatenate([np.expand_dims(y, 0), ys]), output(state), ys)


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
    lengths = _in_range(placed_like(xs, lengths), least, len(xs), who)
    return np.arange(len(xs)).reshape(-1, *(1,) * np.ndim(lengths)) < lengths


def unpadded(xs: Array, valid: Array | None) -> Array:
    """With zeros on padding. Masking the results is not enough: a weight's gradient reads xs."""
    return xs if valid is None else where_valid(valid, xs, 0)


def where_valid(valid: Array, chosen: Array, other: Array, axis: int = 0) -> Array:
    """``np.where`` with a condition on the axes from ``axis`` on."""
    trailing = np.ndim(chosen) - axis - valid.ndim
    return np.where(valid.reshape((*valid.shape, *(1,) * trailing)), chosen, other)


def _step(cell: Cell, state: Any, row: tuple[Any, Array | None]) -> tuple[Any, Array]:
    x, valid = row
    new = cell(x, state)
    if valid is None:
        return new, output(new)
    new = dc.tree_map(functools.partial(where_valid, valid), new, state)
    return new, where_valid(valid, output(new), 0)


def scan_cell(
    cell: Cell, xs: Any, state: Any, valid: Array | None, reverse: bool = False
) -> tuple[Array, Any]:
    """The outputs and the last state, from a state whose parts have the batch first.

    Padding leaves the state as it is, so the reverse direction starts at each true end.
    """
    state, ys = dc.scan(functools.partial(_step, cell), state, (xs, valid), reverse=reverse)
    return ys, state
