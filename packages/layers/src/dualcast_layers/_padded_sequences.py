"""Runs a user's recurrent cell along a padded batch, without knowing its domain or state layout.

A batch takes its steps together, so the cell also runs on padding. Masking what it returns there
is not enough: were it NaN or infinite, a weight's gradient would get ``0 * NaN``. So a sequence
that has ended repeats its last real step, with that step's input and state.
"""

from __future__ import annotations

import contextlib
import functools
from typing import Any

import dualcast as dc
import dualcast.numpy as np
from dualcast_layers._checks import Array, Shape, leaves
from dualcast_layers._time_steps import Cell, after_first, output, where_valid


def scan_padded(cell: Cell, xs: Any, state: Any, valid: Array) -> tuple[Array, Any]:
    """The outputs and the last state. From ``state=None``, no sequence may be empty."""
    if state is not None:
        return _scanned(cell, _filled(xs, valid, _donors(valid, 0)), state, state, valid)
    # The state has no known shape until the cell has made one.
    first = dc.tree_map(lambda x: x[0], xs)
    state = cell(first, None)
    axes = _batch_axes(cell, first, None, state, valid.shape[1:])
    donors = _donors(valid, 1)
    fed = state if donors is None else dc.tree_map(lambda x, i: np.take(x, donors, i), state, axes)
    rest, later = dc.tree_map(lambda x: x[1:], (_filled(xs, valid, donors), valid))
    ys, last = _scanned(cell, rest, state, fed, later)
    return after_first(state, ys), last


def _donors(valid: Array, start: int) -> Array | None:
    """The sequence whose step each one repeats: itself, or the longest if it lacks ``start``."""
    if valid.ndim == 1 or not valid.size:
        return None
    lengths = np.sum(valid, 0)
    return np.where(lengths > start, np.arange(len(lengths)), np.argmax(lengths))


def _filled(xs: Any, valid: Array, donors: Array | None) -> Any:
    """The inputs, with a real one in the place of each sequence's padding."""
    if not valid.size:
        return xs
    ends = np.sum(valid, 0) - 1
    last = ends if donors is None else np.take(ends, donors) * len(donors) + donors

    def filled(x: Array) -> Array:
        rows = dc.stop_gradient(x).reshape(valid.size, *x.shape[valid.ndim :])
        real = np.take(rows, last, 0)
        return where_valid(valid, x, np.where(np.any(valid), real, np.ones_like(real)))

    return dc.tree_map(filled, xs)


def _scanned(cell: Cell, xs: Any, state: Any, fed: Any, valid: Array) -> tuple[Array, Any]:
    """``fed`` is the state that the cell gets: ``state``, but for sequences that have ended."""
    valid_next = np.concatenate([valid[1:], valid[-1:]])
    (state, _), ys = dc.scan(functools.partial(_step, cell), (state, fed), (xs, valid, valid_next))
    return ys, state


def _step(cell: Cell, carry: tuple[Any, Any], row: tuple[Any, Array, Array]) -> tuple[Any, Array]:
    (state, fed), (x, valid, valid_next) = carry, row
    new = cell(x, fed)
    axes = _batch_axes(cell, x, fed, new, valid.shape)
    state = dc.tree_map(functools.partial(where_valid, valid), new, state, axes)
    fed = dc.tree_map(functools.partial(where_valid, valid_next), new, dc.stop_gradient(fed), axes)
    masked = functools.partial(where_valid, valid)
    return (state, fed), dc.tree_map(lambda y, i: masked(y, 0, i), output(new), output(axes))


def _batch_axes(cell: Cell, x: Any, state: Any, new: Any, batch: Shape) -> Any:
    """For each part of ``new = cell(x, state)``, the axis along which the sequences lie."""
    if not batch:
        return dc.tree_map(lambda _: 0, new)
    (size,) = batch
    shapes = [np.shape(part) for part in leaves(new)]
    found = [[i for i, length in enumerate(shape) if length == size] for shape in shapes]
    # Lengths can be equal by chance. A vector may also be shared by the whole batch.
    if size > 1 and any(len(axes) > 1 or len(shape) == 1 for axes, shape in zip(found, shapes)):
        if wider := _shapes_for_one_more(cell, x, state, size, [*map(len, shapes)]):
            found = [[i for i in axes if to[i] == size + 1] for axes, to in zip(found, wider)]
        else:  # the output has the batch first, and so has what is shaped like it
            found = [axes[:1] if shape == shapes[0] else axes for axes, shape in zip(found, shapes)]
    chosen = (_only_axis(axes, shape, size) for axes, shape in zip(found, shapes))
    return dc.tree_map(lambda _: next(chosen), new)


def _shapes_for_one_more(
    cell: Cell, x: Any, state: Any, size: int, ranks: list[int]
) -> list[Shape] | None:
    """The shapes of the state for a batch with one more sequence, if the cell takes one."""

    def wider(part: Array) -> Array:
        return np.concatenate([part, part[:1]]) if np.shape(part)[:1] == (size,) else part

    for start in [None] if state is None else [None, dc.tree_map(wider, state)]:
        # The cell may need a state, or hold data for just this batch.
        with contextlib.suppress(Exception), dc.no_commit():
            shapes = [np.shape(part) for part in leaves(cell(dc.tree_map(wider, x), start))]
            if [*map(len, shapes)] == ranks:
                return shapes
    return None


def _only_axis(axes: list[int], shape: Shape, size: int) -> int:
    if len(axes) == 1 or (axes and size <= 1):
        return axes[0]
    raise dc.ShapeError(
        f"Recurrent got lengths of shape {(size,)}, and its cell's state has a part of shape "
        f"{shape}, in which {'several axes could be' if axes else 'no axis is'} the batch",
        "give each part of the state one batch axis; where lengths are equal by chance, let the "
        "cell start from state=None at any batch size, or use another batch size",
    )
