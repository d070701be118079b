"""The arguments of a broadcast: arrays that give elements, and others that are passed whole."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from dualcast._backend.places import placed
from dualcast._backend.registry import owner_of
from dualcast._base.types import NUMERIC, PYTHON_NUMBERS, DType, Shape, Value, broadcast_shapes
from dualcast._engine.boundary import is_array, is_weak, lower
from dualcast._engine.handles import Traced
from dualcast._engine.state.cells import State
from dualcast._numpy.promotion import holds_traced, value_of


def _holds_only_numbers(x: Any) -> bool:
    if type(x) in (list, tuple):
        return all(map(_holds_only_numbers, x))
    return isinstance(x, PYTHON_NUMBERS) or (is_array(x) and not x.shape)


def _elements_of(x: Any) -> Value | None:
    """The array that an argument stands for, or None if it is passed whole."""
    if isinstance(x, Traced):
        return None if is_weak(x) else x._now
    if type(x) in PYTHON_NUMBERS or isinstance(x, (str, type)):
        return None
    if holds_traced(x):
        return value_of(x)
    if type(x) in (list, tuple, range) or (hasattr(type(x), "__array__") and not is_array(x)):
        return _as_elements(x)
    if not is_array(x):
        return None
    return lower(x) if owner_of(type(x)) or x.dtype.kind in NUMERIC else x


def _as_elements(given: Any) -> Value:
    x = np.asarray(given)
    if x.dtype.kind not in NUMERIC:
        return x
    return placed(lower(x)) if type(given) in (list, tuple, range) else lower(x)


class Arguments:
    """One call of a broadcast. Keyword arguments come last, and are broadcast like the others."""

    def __init__(
        self, function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> None:
        self.function, self.names = function, tuple(kwargs)
        self.given = [x.value if isinstance(x, State) else x for x in (*args, *kwargs.values())]
        #: The positions of the lists whose items are not numbers.
        self.lists = [
            position
            for position, x in enumerate(self.given)
            if type(x) in (list, tuple) and not _holds_only_numbers(x)
        ]
        #: The arrays, by position.
        self.arrays: dict[int, Value] = {}
        for position, x in enumerate(self.given):
            array = None if position in self.lists else _elements_of(x)
            if array is not None:
                self.arrays[position] = array
        self.shape: Shape = broadcast_shapes([x.shape for x in self.arrays.values()], "broadcast")

    @property
    def dtypes(self) -> tuple[DType | None, ...]:
        arrays = self.arrays
        return tuple([arrays[i].dtype if i in arrays else None for i in range(len(self.given))])

    def call(self, elements: Mapping[int, Any]) -> Any:
        """Call the function with these in place of the arguments at their positions."""
        args = [elements.get(position, x) for position, x in enumerate(self.given)]
        count = len(args) - len(self.names)
        return self.function(*args[:count], **dict(zip(self.names, args[count:])))
