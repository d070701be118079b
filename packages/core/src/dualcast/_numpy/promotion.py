"""NumPy 2's dtype promotion, for operands that may be traced.

An *operand* is a handle, an array or a Python number. Python numbers, and the handles that stand
for them, are weakly typed (NEP 50): they take the dtype of the other operands.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from dualcast._backend.places import Resident, placed
from dualcast._base.errors import ArgumentError, DTypeError, DualcastError, ShapeError
from dualcast._base.trees import DEEPEST, too_deep
from dualcast._base.types import BOOL, PYTHON_NUMBERS, DType, Value, is_inexact
from dualcast._control.deferred_errors import Failure, require_none
from dualcast._engine.boundary import is_weak, lower, require_traceable
from dualcast._engine.handles import ArrayLike, Labelled, Traced, handle
from dualcast._engine.ops import scalar
from dualcast._engine.ops.chain import cast
from dualcast._engine.ops.structure import reshape_to, stacked
from dualcast._engine.state.cells import State

_WEAK_KINDS = {"i": int, "u": int, "f": float, "c": complex}
_MAY_HOLD_TRACED = (list, tuple, ArrayLike, Labelled)


def holds_traced(x: Any, depth: int = 0) -> bool:
    """Whether ``x`` is a traced array or a cell, or nested lists with one inside."""
    if isinstance(x, (list, tuple)):
        if depth == DEEPEST:
            raise too_deep("a list")
        # By the types first, which keeps a long list of numbers quick.
        nested = any(issubclass(kind, _MAY_HOLD_TRACED) for kind in set(map(type, x)))
        return nested and any(holds_traced(item, depth + 1) for item in x)
    return isinstance(x, (ArrayLike, Labelled))


def operand(x: Any) -> Any:
    """Anything that NumPy takes for an array, as an operand."""
    if isinstance(x, Traced) or type(x) in PYTHON_NUMBERS:
        return x
    if isinstance(x, State):
        return operand(x._operand)
    if isinstance(x, Labelled):
        return operand(x.values)
    if isinstance(x, (list, tuple)) and holds_traced(x):
        return handle(stacked(equally_shaped(x)))
    # A list is on no device, so it goes to whichever is in use.
    value = placed(lower(x)) if isinstance(x, (list, tuple, range)) else lower(x)
    return handle(value) if type(value) is Resident else value


def value_of(x: Any) -> Value:
    return lower(operand(x))


def promotion_kinds(operands: Sequence[Any]) -> tuple[Any, ...]:
    """For each operand its dtype, or ``int``, ``float`` or ``complex`` where it is weak."""
    weak = [is_weak(x) for x in operands]
    dtypes = [np.dtype(type(x)) if type(x) in PYTHON_NUMBERS else x.dtype for x in operands]
    if all(weak):
        # Python floats inside a kernel have the elements' precision, and keep it among themselves.
        weak = [not (isinstance(x, Traced) and is_inexact(x)) for x in operands]
        if all(weak):
            return tuple(dtypes)
    return tuple(
        _WEAK_KINDS[dtype.kind] if flag and dtype != BOOL else dtype
        for dtype, flag in zip(dtypes, weak)
    )


def result_dtype(operands: Sequence[Any]) -> DType:
    return np.result_type(*[k() if isinstance(k, type) else k for k in promotion_kinds(operands)])


def as_integer(x: Any, what: str) -> int:
    """An argument that is a count or an index, as a Python int."""
    try:
        return operator.index(x)
    except DualcastError:
        raise
    except TypeError:
        raise DTypeError(
            f"{what} must be an integer, and is a {type(x).__name__}", "use // or int(...)"
        ) from None


def checked_dtype(dtype: Any) -> DType:
    try:
        result: DType = np.dtype(dtype)
    except TypeError as error:
        raise DTypeError(str(error), "give a dtype, such as float or np.float32") from None
    require_traceable(result)
    return result.newbyteorder("=")


def as_dtype(x: Any, dtype: DType) -> Value:
    """An operand's value in the given dtype."""
    return dtype.type(x) if type(x) in PYTHON_NUMBERS else cast(lower(x), dtype)


def promoted(items: Sequence[Any]) -> list[Value]:
    """Values of one dtype, as when arrays are joined: Python numbers count as arrays here."""
    values = [value_of(item) for item in items]
    dtype = np.result_type(*{value.dtype for value in values})
    return [cast(value, dtype) for value in values]


def equally_shaped(items: Sequence[Any]) -> list[Value]:
    """Values of one dtype and one shape, to be stacked."""
    values = promoted(items)
    shapes = dict.fromkeys(value.shape for value in values)
    if len(shapes) > 1:
        raise ShapeError(
            f"cannot stack arrays of shapes {', '.join(map(str, shapes))}",
            "give them one shape, or join them with np.concatenate",
        )
    return values


def mask_of(where: Any) -> Value:
    """The value of a ``where=`` argument."""
    mask = value_of(where)
    if mask.dtype != BOOL:
        raise DTypeError(f"where= got {mask.dtype} values", "pass booleans, such as x != 0")
    return mask


def refuse_where(failed: Any, cause: str, fix: str, *details: Value) -> None:
    """Raise ``ArgumentError`` if any of ``failed`` is true: at once, or when the graph runs."""
    require_none(value_of(failed), Failure(ArgumentError, cause, fix), *details)


def flattened(value: Value) -> Value:
    return reshape_to(value, (math.prod(value.shape),))


def truth(value: Value) -> Value:
    return value if value.dtype == BOOL else scalar.not_equal(value, 0)


def inexact(value: Value) -> Value:
    """The value itself if it is float or complex, and as float64 if not."""
    return value if is_inexact(value) else cast(value, np.dtype(np.float64))


def inexact_handle(x: Any) -> Traced:
    return handle(inexact(value_of(x)))
