"""The static type of an array value, and shape arithmetic."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, TypeAlias, TypeVar

import numpy as np

from dualcast._base.errors import ShapeError

Shape: TypeAlias = tuple[int, ...]
DType: TypeAlias = np.dtype[Any]

#: What primitives take and give: a backend's array, a NumPy scalar, or a tracer. Values are
#: never changed in place, and are never Python numbers.
Value: TypeAlias = Any
#: A function that computes one value from others, by binding primitives.
Formula: TypeAlias = Callable[..., Value]
#: What a decorator takes and gives.
F = TypeVar("F", bound=Callable[..., Any])

BOOL = np.dtype(np.bool_)
INDEX = np.dtype(np.int64)
PYTHON_NUMBERS = (bool, int, float, complex)
#: The kinds of dtype that can be traced.
NUMERIC = "biufc"


class ArrayType(NamedTuple):
    """A shape and a dtype: all that is known of a value before it is computed."""

    shape: Shape
    dtype: DType

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def __str__(self) -> str:
        return f"{self.dtype}[{', '.join(map(str, self.shape))}]"


def type_of(value: Value) -> ArrayType:
    return ArrayType(value.shape, value.dtype)


def is_float(value: Value) -> bool:
    """Whether a value (or an :class:`ArrayType`) can carry a derivative inside the engine."""
    return bool(value.dtype.kind == "f")


def is_complex(value: Value) -> bool:
    return bool(value.dtype.kind == "c")


def is_inexact(value: Value) -> bool:
    """Whether a value is float or complex, and so has a derivative as the user sees it."""
    return value.dtype.kind in "fc"


def real_dtype(dtype: DType) -> DType:
    """The dtype of a complex dtype's parts. Any other dtype is returned unchanged."""
    return np.finfo(dtype).dtype if dtype.kind == "c" else dtype


def complex_dtype(dtype: DType) -> DType:
    """The narrowest complex dtype that holds this one."""
    return np.promote_types(dtype, np.complex64)


def broadcast_shapes(shapes: Iterable[Shape], what: str) -> Shape:
    """NumPy's broadcasting, with an error that names the operation."""
    shapes = list(shapes)
    distinct = set(shapes) - {()}
    if len(distinct) < 2:
        return distinct.pop() if distinct else ()
    try:
        return np.broadcast_shapes(*distinct)
    except ValueError:
        raise ShapeError(
            f"{what} cannot broadcast shapes {' and '.join(map(str, shapes))} together",
            "counted from the last axis, lengths must be equal or 1; add an axis with "
            "x[:, None], or transpose or reshape an operand",
        ) from None
