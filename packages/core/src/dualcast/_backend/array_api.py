"""A backend for any library that follows the Python array API standard."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from dualcast._backend.protocol import Backend
from dualcast._base.errors import BackendError
from dualcast._base.types import BOOL, INDEX, DType, Shape, Value, complex_dtype
from dualcast._ir.primitive import Primitive

#: The standard's name for each primitive that it defines just as dualcast does.
_STANDARD = {
    **{
        name: name
        for name in """divide floor ceil trunc copysign hypot sqrt exp expm1 log log2 log10 log1p
        logaddexp sin cos tan sinh cosh tanh isnan isinf isfinite signbit equal not_equal
        subtract negative square bitwise_and bitwise_or bitwise_xor""".split()  # noqa: SIM905
    },
    **{f"arc{name}": f"a{name}" for name in ("sin", "cos", "tan", "tan2", "sinh", "cosh", "tanh")},
    **{"rint": "round", "invert": "bitwise_invert", "select": "where"},
}
#: The same, but not for booleans.
_ON_NUMBERS = {
    **{name: name for name in ("add", "multiply", "maximum", "minimum", "less", "less_equal")},
    "absolute": "abs",
}
#: The most floats narrower than float64 that one call of the library's sum adds, in any order.
_SUM_BLOCK = 16
_NUMPY = (np.ndarray, np.generic)


class ArrayAPIBackend(Backend):
    """Runs dualcast on the arrays of ``xp``, a namespace of the array API standard, 2024.12 on.

    Users pass in and get back the library's own arrays. Each primitive is a few calls of standard
    functions, and a lifted kernel runs as masked array operations. To use a quicker function that
    the standard lacks, override :meth:`op`.
    """

    def __init__(self, name: str, xp: Any) -> None:
        self.name, self.xp = name, xp

    @functools.cached_property
    def _operations(self) -> _Operations:
        return _Operations(self.xp, self._info)

    @functools.cached_property
    def _info(self) -> Any:
        for name in ("__array_namespace_info__", "take_along_axis"):
            if not hasattr(self.xp, name):
                raise BackendError(
                    f"{getattr(self.xp, '__name__', self.xp)!r} has no {name}, so it does not "
                    "follow the array API standard of 2024.12",
                    "pass the library's namespace, in a newer release or from array-api-compat",
                )
        return self.xp.__array_namespace_info__()

    @functools.cached_property
    def array_types(self) -> tuple[type, ...]:
        kind = type(self.xp.asarray([True]))
        return _NUMPY if kind is np.ndarray else (kind,)

    def devices(self) -> Sequence[Any]:
        return self._devices

    @functools.cached_property
    def _devices(self) -> list[Any]:
        # JAX lists None too, for "wherever is the default", and gives that as its default.
        devices = [device for device in self._info.devices() if device is not None]
        default = self.xp.asarray([True]).device
        return sorted(devices, key=lambda device: device != default)

    def dtypes(self, device: Any) -> frozenset[DType]:
        names = [*self._info.dtypes(device=device), *self._operations.extra_dtypes]
        return frozenset(dtype for dtype in map(np.dtype, names) if dtype.kind != "c")

    def type_of(self, array: Value) -> tuple[Shape, DType]:
        return tuple(array.shape), self._operations.dtype_of(array)

    def from_numpy(self, array: np.ndarray[Any, Any], device: Any) -> Value:
        dtype = self._operations.native(array.dtype)
        return self.xp.asarray(array, dtype=dtype, device=device, copy=True)

    def to_numpy(self, array: Value) -> np.ndarray[Any, Any]:
        if isinstance(array, _NUMPY):
            return np.asarray(array)
        return np.from_dlpack(array, device="cpu")

    def copy(self, array: Value) -> Value:
        return self._operations.copy(array)

    def split_complex(self, array: Value) -> tuple[Value, Value]:
        return self.xp.real(array), self.xp.imag(array)

    def join_complex(self, real: Value, imag: Value) -> Value | None:
        name = complex_dtype(self._operations.dtype_of(real)).name
        dtype = self._info.dtypes(device=real.device).get(name)
        return None if dtype is None else self._operations.joined(real, imag, dtype)

    def op(self, primitive: Primitive) -> Callable[..., Value] | None:
        name, operations = primitive.name, self._operations
        if name in _STANDARD:
            return getattr(self.xp, _STANDARD[name])
        if name in _ON_NUMBERS:
            return functools.partial(operations.on_numbers, getattr(self.xp, _ON_NUMBERS[name]))
        return getattr(operations, f"op_{name}", None)

    def library(self, name: str) -> Callable[..., Any] | None:
        extension, _, own_name = name.partition(".")
        function = getattr(getattr(self.xp, extension, None), own_name, None)
        if function is None or extension != "linalg" or self.xp is np:
            return function
        return functools.partial(self._with_numpy_errors, function, own_name)

    def _with_numpy_errors(
        self, function: Callable[..., Any], name: str, *args: Value, **keywords: Any
    ) -> Any:
        """Raise NumPy's ``LinAlgError``. The standard lets a library raise its own, or give NaN."""
        try:
            results = function(*args, **keywords)
        except Exception as error:
            if type(error).__name__ != "LinAlgError":
                raise
            raise np.linalg.LinAlgError(str(error)) from error
        first = results[0] if isinstance(results, tuple) else results
        if name not in ("det", "slogdet", "qr") and not self.xp.all(self.xp.isfinite(first)):
            getattr(np.linalg, name)(*map(self.to_numpy, args), **keywords)
        return results


def _index(key: Sequence[int | range]) -> tuple[int | slice, ...]:
    """A key as slices with bounds inside the axes: the standard leaves others unspecified."""

    def as_slice(run: range) -> slice:
        if not run:
            return slice(0, 0)
        stop = run[-1] + (1 if run.step > 0 else -1)
        return slice(run.start, stop if stop >= 0 else None, run.step)

    return tuple([as_slice(item) if isinstance(item, range) else item for item in key])


class _Operations:
    """The primitives for which the standard has no function, or leaves cases open.

    Each is the method ``op_<name>``. Where there is none, or it returns ``NotImplemented``, core
    composes the primitive from others.
    """

    def __init__(self, xp: Any, info: Any) -> None:
        self.xp = xp
        #: The floats that are not in the standard, but which libraries that have them name alike.
        self.extra_dtypes = [name for name in ("float16", "longdouble") if hasattr(xp, name)]
        names = {name for device in info.devices() for name in info.dtypes(device=device)}
        self._theirs = {np.dtype(name): getattr(xp, name) for name in (*names, *self.extra_dtypes)}
        self._ours: dict[Any, DType] = {}

    def native(self, dtype: DType) -> Any:
        return self._theirs[dtype]

    def dtype_of(self, x: Value) -> DType:
        theirs = x.dtype
        if theirs not in self._ours:
            known = [ours for ours, dtype in self._theirs.items() if dtype == theirs]
            self._ours[theirs] = known[0] if known else np.dtype(theirs)
        return self._ours[theirs]

    def kind(self, x: Value) -> str:
        return self.dtype_of(x).kind

    def number(self, value: float, like: Value) -> Value:
        return self.xp.asarray(value, dtype=like.dtype, device=like.device)

    def copy(self, x: Value) -> Value:
        # Through a vector, since a copy may otherwise keep the order of the original's axes.
        line = self.xp.reshape(x, (math.prod(x.shape),))
        return self.xp.reshape(self.xp.asarray(line, copy=True), x.shape)

    def joined(self, real: Value, imag: Value, dtype: Any) -> Value:
        """The standard has only ``real + 1j * imag``, which spoils infinities and -0.0."""
        xp, finite = self.xp, self.xp.isfinite(imag)

        def times_i(number: float) -> Value:
            return xp.asarray(complex(-0.0, number), dtype=dtype, device=real.device)

        # Each term has -0.0 for its other part, and adding that changes nothing.
        size = xp.astype(xp.where(finite, xp.abs(imag), self.number(0, imag)), dtype) * times_i(1)
        size = xp.where(finite, size, xp.where(xp.isnan(imag), *map(times_i, (np.nan, np.inf))))
        return xp.conj(xp.astype(real, dtype)) + xp.where(xp.signbit(imag), xp.conj(size), size)

    def on_numbers(self, function: Callable[..., Value], *args: Value) -> Value:
        return NotImplemented if self.kind(args[0]) == "b" else function(*args)

    def op_convert(self, x: Value, dtype: DType) -> Value:
        return self.xp.astype(self.xp.asarray(x), self.native(dtype), copy=True)

    def op_sign(self, x: Value) -> Value:
        return self.xp.sign(x) + self.number(0, x)  # never -0.0

    def op_power(self, x: Value, p: Value) -> Value:
        # Libraries differ in how an integer power overflows, and in whether it can raise.
        return self.xp.pow(x, p) if self.kind(x) == "f" else NotImplemented

    def _safe_divisor(self, b: Value) -> Value:
        """``b`` with 1 in place of 0 and -1, since an integer division by those may trap."""
        unsafe = (b == 0) | (b == -1) if self.kind(b) == "i" else b == 0
        return self.xp.where(unsafe, self.number(1, b), b)

    def op_floor_divide(self, a: Value, b: Value) -> Value:
        if self.kind(a) == "f":  # the standard allows floor(a / b), which is not Python's
            return NotImplemented
        safe = self._safe_divisor(b)
        return self.xp.where(safe == b, self.xp.floor_divide(a, safe), a * b)

    def op_remainder(self, a: Value, b: Value) -> Value:
        if self.kind(a) == "f":
            return self.xp.copysign(self.xp.remainder(a, b), b)
        return self.xp.remainder(a, self._safe_divisor(b))

    def _shift(self, function: Callable[..., Value], x: Value, count: Value, fill: Value) -> Value:
        within = (count >= 0) & (count < 8 * self.dtype_of(x).itemsize)
        shifted = function(x, self.xp.where(within, count, self.number(0, count)))
        return self.xp.where(within, shifted, fill)

    def op_left_shift(self, x: Value, count: Value) -> Value:
        return self._shift(self.xp.bitwise_left_shift, x, count, self.number(0, x))

    def op_right_shift(self, x: Value, count: Value) -> Value:
        signs = -self.op_convert(x < 0, self.dtype_of(x))
        return self._shift(self.xp.bitwise_right_shift, x, count, signs)

    def op_iota(self, size: int) -> Value:
        return self.xp.arange(size, dtype=self.native(INDEX))

    def op_reshape(self, x: Value, shape: Shape) -> Value:
        return self.xp.reshape(x, shape)

    def op_transpose(self, x: Value, axes: tuple[int, ...]) -> Value:
        return self.xp.permute_dims(x, axes)

    def op_broadcast(self, x: Value, shape: Shape) -> Value:
        return self.xp.broadcast_to(x, shape)

    def op_slice(self, x: Value, key: Sequence[int | range]) -> Value:
        return x[_index(key)]

    def op_concat(self, *parts: Value, axis: int) -> Value:
        return self.xp.concat(parts, axis=axis) if len(parts) > 1 else self.copy(parts[0])

    @functools.cached_property
    def _is_mutable(self) -> bool:
        try:
            self.xp.asarray([False])[0] = True
        except (TypeError, ValueError, NotImplementedError):
            return False
        return True

    def op_update(self, x: Value, part: Value, key: Sequence[int | range]) -> Value:
        if not self._is_mutable:
            return NotImplemented
        result = self.copy(x)
        result[_index(key)] = part
        return result

    def op_gather(self, x: Value, *indices: Value) -> Value:
        xp, lead, rest = self.xp, tuple(x.shape[: len(indices)]), tuple(x.shape[len(indices) :])
        shape = np.broadcast_shapes(*[index.shape for index in indices]) + rest
        if 0 in lead or 0 in shape:
            return xp.zeros(shape, dtype=x.dtype, device=x.device)
        place = 0
        for index, length in zip(indices, lead):
            low, high = self.number(0, index), self.number(length - 1, index)
            place = place * length + xp.minimum(xp.maximum(index, low), high)
        rows = xp.reshape(x, (math.prod(lead), *rest))
        return xp.reshape(xp.take(rows, xp.reshape(place, (-1,)), axis=0), shape)

    def op_sum(self, x: Value, axes: tuple[int, ...]) -> Value:
        xp, dtype = self.xp, self.dtype_of(x)
        if dtype == BOOL:
            return xp.any(x, axis=axes)
        if dtype.kind != "f" or 0 in x.shape:
            return xp.sum(x, axis=axes, dtype=x.dtype)
        total = xp.sum(x, axis=axes) if dtype.itemsize >= 8 else self._tree_sum(x, axes)
        # A library's sum starts from +0.0, which loses a selection zero.
        return xp.where(xp.all(xp.signbit(x), axis=axes), -xp.abs(total), total)

    def _tree_sum(self, x: Value, axes: tuple[int, ...]) -> Value:
        """A tree of short sums. Its rounding error grows far more slowly than a running total's."""
        xp, others = self.xp, [axis for axis in range(x.ndim) if axis not in axes]
        shape = tuple(x.shape[axis] for axis in others)
        x = xp.reshape(xp.permute_dims(x, (*axes, *others)), (-1, math.prod(shape)))
        while x.shape[0] > _SUM_BLOCK:
            count = x.shape[0] // _SUM_BLOCK
            runs = xp.sum(xp.reshape(x[: count * _SUM_BLOCK, :], (_SUM_BLOCK, count, -1)), axis=0)
            x = xp.concat([runs, x[count * _SUM_BLOCK :, :]]) if x.shape[0] % _SUM_BLOCK else runs
        return xp.reshape(xp.sum(x, axis=0), shape)

    def op_cumsum(self, x: Value, axis: int) -> Value:
        # For floats, the composition keeps selection zeros and does not drift.
        if self.kind(x) in "bf":
            return NotImplemented
        return self.xp.cumulative_sum(x, axis=axis, dtype=x.dtype)

    def op_max(self, x: Value, axes: tuple[int, ...]) -> Value:
        return (self.xp.any if self.kind(x) == "b" else self.xp.max)(x, axis=axes)

    def op_min(self, x: Value, axes: tuple[int, ...]) -> Value:
        return (self.xp.all if self.kind(x) == "b" else self.xp.min)(x, axis=axes)

    def _stable_order(self, x: Value, axis: int) -> Value:
        keys = self.op_convert(x, np.dtype(np.int8)) if self.kind(x) == "b" else x
        return self.op_convert(self.xp.argsort(keys, axis=axis, stable=True), INDEX)

    def op_argsort(self, x: Value, axis: int) -> Value:
        xp = self.xp
        if self.kind(x) != "f":
            return self._stable_order(x, axis)
        # The standard does not say where NaN and -0.0 sort.
        missing, zero = xp.isnan(x), self.number(0, x)
        order = self._stable_order(xp.where(missing, zero, x + zero), axis)
        present_first = self._stable_order(xp.take_along_axis(missing, order, axis=axis), axis)
        return xp.take_along_axis(order, present_first, axis=axis)

    def op_matmul(self, a: Value, b: Value) -> Value:
        if self.kind(a) == "b":
            return NotImplemented
        return self.xp.matmul(a, b) + self.number(0, a)  # -0.0 would be a selection zero
