"""Views of a parameter that a module keeps, such as ``self.decoder = self.encoder.T``.

As an array, such a view would be a constant to every transform, and would go stale when an
optimiser replaces the parameter's memory. So the module stores the positions of the view's
elements, and reads them from the parameter on each use.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from dualcast._backend.places import at
from dualcast._base.errors import StateError
from dualcast._engine.handles import Traced, View
from dualcast._engine.levels import outside_transforms
from dualcast._engine.state.cells import Parameter, State


class ParameterView(State):
    """What a module keeps in place of a view of a parameter. It is no parameter of its own.

    Args:
        base: the parameter.
        positions: for each element of the view, its position in the flattened parameter.
    """

    persistent = False

    def __init__(self, base: Parameter, positions: np.ndarray[Any, Any]) -> None:
        self._source, self._base_shape = base, base.shape
        # Most views are a contiguous range, reshaped and transposed, and need no index table.
        start = positions.item(0)
        steps = [
            np.moveaxis(positions, i, -1).item(min(n - 1, 1)) for i, n in enumerate(positions.shape)
        ]
        order = np.argsort(np.negative(steps), kind="stable")
        run = positions.transpose(order)
        is_run = np.array_equal(run.ravel(), np.arange(start, start + run.size))
        self._run = (start, run.shape, tuple(np.argsort(order).tolist()))
        self._table = None if is_run else positions.copy()

    def _of(self, whole: Any) -> Any:
        if whole.shape != self._base_shape:
            raise StateError(
                f"this view is of a parameter of shape {self._base_shape}, which now has shape "
                f"{whole.shape}",
                "assign the view again",
            )
        if self._table is not None:
            return np.take(whole, self._table)
        start, shape, axes = self._run
        if shape != whole.shape:
            whole = whole.reshape(-1)[start : start + math.prod(shape)].reshape(shape)
        return whole.transpose(axes)

    def _is_transpose(self) -> bool:
        _, shape, axes = self._run
        return self._table is None and shape == self._base_shape and axes != tuple(sorted(axes))

    def _positions(self) -> np.ndarray[Any, Any]:
        return self._of(_numbered(self._base_shape))

    _value = property(lambda self: self._source._value)  # which tells its device
    _operand = _outline = property(lambda self: self._of(self._source._operand))

    def _lending(self, contents: Any, result: Any) -> Any:
        self._source._lending(self._source._outline, result)
        return result

    @property
    def value(self) -> Any:
        """These elements of the parameter. An assignment writes to the parameter."""
        elements = self._of(self._source.value)
        if self._table is not None and isinstance(elements, np.ndarray):
            elements.flags.writeable = False  # it is a copy
        return elements

    @value.setter
    def value(self, value: Any) -> None:
        self._source[np.unravel_index(self._positions(), self._base_shape)] = value

    def __reduce__(self) -> tuple[Any, ...]:
        return ParameterView, (self._source, self._positions())

    def __repr__(self) -> str:
        return f"ParameterView({self.value!r})"


def _numbered(shape: tuple[int, ...]) -> np.ndarray[Any, Any]:
    return np.arange(math.prod(shape)).reshape(shape)


def as_view(array: Any, base: Parameter) -> ParameterView | None:
    """``array`` as a view of ``base``, or None if its elements' positions cannot be found."""
    if not array.size or array.dtype != base.dtype:
        return None
    find = _of_handle if isinstance(array, Traced) else _on_host
    positions = find(array, base._outline)
    return None if positions is None else ParameterView(base, positions)


def _on_host(view: Any, whole: Any) -> np.ndarray[Any, Any] | None:
    if not whole.flags.forc:
        return None
    # The positions, laid out in memory as the elements are.
    laid = _numbered(whole.shape).ravel("C" if whole.flags.c_contiguous else "F")
    offset = view.__array_interface__["data"][0] - whole.__array_interface__["data"][0]
    offset, *strides = (n // view.itemsize * laid.itemsize for n in (offset, *view.strides))
    return np.ndarray(view.shape, laid.dtype, laid, offset, strides)


def _of_handle(view: Traced, whole: Traced) -> np.ndarray[Any, Any] | None:
    if view is whole:
        return _numbered(whole.shape)
    positions = _of_handle(view._parent, whole) if isinstance(view, View) else None
    with outside_transforms(), at(None):
        return None if positions is None else np.asarray(view._read(positions))
