"""Conversions between what users hold (handles, arrays, Python numbers) and the engine's values."""

from __future__ import annotations

import sys
from typing import Any, NamedTuple

import numpy as np

from dualcast._backend.places import Resident
from dualcast._backend.protocol import Backend
from dualcast._backend.registry import known_owners, owner_of, place_holding
from dualcast._base.errors import DTypeError
from dualcast._base.types import NUMERIC, PYTHON_NUMBERS, ArrayType, DType, Shape, Value, is_inexact
from dualcast._engine.handles import ArrayLike, Labelled, Traced, device_array, handle
from dualcast._engine.levels import Tracer, innermost
from dualcast._engine.snapshots import private

#: The dtypes of the arrays that the engine takes as they are.
PLAIN_DTYPES = frozenset(map(np.dtype, "?bBhHiIlLqQefd"))
#: The classes of those arrays and of their scalars.
HOST_TYPES = frozenset([np.ndarray, *(dtype.type for dtype in PLAIN_DTYPES)])
_UNLABELLED = HOST_TYPES | {float, Traced}
_ARITHMETIC = ("__array_ufunc__", "__array_function__", "__add__", "__mul__", "__matmul__")


class Signature(NamedTuple):
    """A leaf's type as NumPy's promotion sees it. Python numbers are weak."""

    shape: Shape
    dtype: DType
    weak: bool = False

    @property
    def type(self) -> ArrayType:
        return ArrayType(self.shape, self.dtype)


def is_array(x: Any) -> bool:
    """Whether ``x`` is an array of any backend, a NumPy scalar or a traced array."""
    kind = type(x)  # isinstance would ask a weak proxy for its class, and a dead one raises
    return issubclass(kind, (np.ndarray, np.generic, Traced, Resident)) or bool(owner_of(kind))


def is_sparse(x: Any) -> bool:
    """Whether ``x`` is one of SciPy's sparse arrays or matrices. Only the user imports SciPy."""
    module = hasattr(type(x), "tocsr") and sys.modules.get("scipy.sparse")
    return bool(module and module.issparse(x))


def is_numeric(x: Any) -> bool:
    return type(x) in PYTHON_NUMBERS or is_array(x)


def is_weak(x: Any) -> bool:
    return x._weak if isinstance(x, Traced) else type(x) in PYTHON_NUMBERS


def signature(x: Any) -> Signature:
    value = lower(x)
    return Signature(value.shape, value.dtype, is_weak(x))


def lower(x: Any) -> Value:
    """The engine's value for an array, a number, a cell or a labelled object."""
    if isinstance(x, Traced):
        return x._now
    if type(x) is np.ndarray and x.dtype in PLAIN_DTYPES:
        return x
    if type(x) is float:
        return np.float64(x)
    if type(x) is int and -(1 << 63) <= x < 1 << 63:
        return np.int64(x)
    if type(x) in known_owners:
        return adopted(x, known_owners[type(x)])
    if isinstance(x, ArrayLike):
        return lower(x._operand)
    if type(x) is not np.ndarray and not isinstance(x, np.generic):
        if type(x) is Resident:
            return x
        if isinstance(x, Labelled):
            return lower(x.values)
        if isinstance(x, np.ndarray) and _has_own_arithmetic(type(x)):
            raise DTypeError(
                f"a {type(x).__name__} has its own arithmetic, which dualcast does not follow",
                "pass x.filled(...), and a boolean mask for np.where"
                if hasattr(x, "filled")
                else "pass np.asarray(x), which has the bare numbers",
            )
        if is_sparse(x):
            raise DTypeError(
                f"a {type(x).__name__} is not an array that NumPy's functions take",
                "write A @ x, A.dot(x) or x @ A for a product; for anything else use A.toarray()",
            )
        if not isinstance(x, (np.ndarray, *PYTHON_NUMBERS)) and (owner := owner_of(type(x))):
            return adopted(x, owner)
        if type(x) is int and not -(1 << 63) <= x < 1 << 64:
            raise DTypeError(f"the integer {x} does not fit in 64 bits", "make it a float")
        x = np.asarray(x)[()] if isinstance(x, PYTHON_NUMBERS) else np.asarray(x)
    require_traceable(x.dtype)
    return x if x.dtype.isnative else x.astype(x.dtype.newbyteorder("="))


def _has_own_arithmetic(kind: type) -> bool:
    """Whether a subclass of ndarray computes in its own way, as with masks or units."""
    if hasattr(kind, "_computes_plainly"):
        return False
    return any(getattr(kind, name) is not getattr(np.ndarray, name) for name in _ARITHMETIC)


def adopted(array: Value, backend: Backend) -> Resident:
    """A backend's own array as the engine's value. They share memory."""
    own = backend.unwrap(array)
    place, (shape, dtype) = place_holding(own, backend), backend.type_of(own)
    if dtype in place.plain_dtypes:
        return Resident(place, own, shape, dtype)
    value = place.box(own)
    require_traceable(dtype)
    place.require(dtype)
    return value


def require_traceable(dtype: DType) -> None:
    if dtype.kind not in NUMERIC:
        raise DTypeError(
            f"values of dtype {dtype} cannot be traced",
            "use arrays of floats, complex numbers, integers or booleans",
        )


def lower_argument(x: Any, what: str) -> Value:
    """Like :func:`lower`, for a leaf that is handed to a transform or returned to one."""
    if is_numeric(x) or isinstance(x, ArrayLike):
        return lower(x)
    raise DTypeError(
        f"{what} is a {type(x).__name__}, not an array or a number",
        "pass x.to_numpy()"
        if hasattr(type(x), "to_numpy")
        else "use arrays and numbers, nested in tuples, lists, dicts or dataclasses; keep anything "
        "else outside that tree",
    )


def without_labels(x: Any) -> Any:
    """The number in a DataArray without axes, which is what its reductions give. Else ``x``."""
    is_reduced = type(x) not in _UNLABELLED and getattr(x, "dims", None) == ()
    return x.data if is_reduced else x


def as_input(value: Value, weak: bool = False) -> Traced:
    """The handle that a transformed function gets for one of its arguments."""
    result = handle(value, weak)
    result._read_only = "an input of a transform, which the caller would not see changed"
    return result


def as_result(value: Value, weak: bool = False, *, fresh: bool = False) -> Any:
    """What the caller of a transform gets. Unless it is ``fresh``, an array is copied."""
    if isinstance(value, Tracer):
        if not value.level.active:
            raise value.level.escaped()
        return handle(value, weak)
    if value.shape == () and isinstance(value, (np.ndarray, np.generic)):
        return value.item() if weak else value.flat[0]
    if weak and type(value) is Resident:
        return value.item()
    value = value if fresh else private(value)
    if innermost.get() is not None and (is_inexact(value) or type(value) is Resident):
        return handle(value)  # the enclosing transform may yet assign traced values into it
    return public(value)


def public(value: Value) -> Any:
    """An untraced value as users hold it outside transforms. They share memory."""
    if type(value) is not Resident:
        return value
    own = value.place.unbox(value) if value.place.native else None
    return device_array(private(value)) if own is None else own
