"""Devices as the engine sees them.

The engine works on the host's NumPy arrays directly. Any other backend's array is boxed in a
:class:`Resident`, and each of its devices is a :class:`Place`: a backend for such boxes.

Work runs where its arrays are. A host array with one distinct element, such as a scalar, can be an
operand on any device. An array that is created without array operands (a range, a filled array) is
created on the current device, :data:`here`.
"""

from __future__ import annotations

import functools
import math
from abc import abstractmethod
from collections.abc import Callable, Iterable, Sequence
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

import numpy as np

from dualcast._backend.protocol import Backend
from dualcast._base.errors import BackendError, DTypeError, HostOnlyError, warn_slow
from dualcast._base.scopes import scoped, setting
from dualcast._base.types import ArrayType, DType, Shape, Value, complex_dtype, real_dtype
from dualcast._ir.primitive import Primitive

#: The device of the running transform, module or NumPy function. None is the host.
here: ContextVar[Place | None] = scoped("here", None)

#: Decompositions into other primitives, for backends that lack one. Higher layers register them.
COMPOSED: dict[Primitive, Callable[..., Value]] = {}

_SCALARS_KEPT = 256


class Resident:
    """An array on a device. Like a tracer, it is immutable and has the operators that rules use.

    If it is complex, ``array`` is a pair of real ones: its parts.
    """

    __slots__ = ("array", "dtype", "place", "shape")
    __array_ufunc__ = None

    def __init__(self, place: Place, array: Value, shape: Shape, dtype: DType) -> None:
        self.place, self.array, self.shape, self.dtype = place, array, shape, dtype

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def item(self) -> Any:
        return on_host(self).item()

    def __bool__(self) -> bool:
        return bool(on_host(self))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        raise HostOnlyError(
            f"an array on {self.place.name} is not copied to the host unasked",
            "call dc.to_numpy(x) first",
        )

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...


def on_host(value: Value) -> Value:
    """An untraced value as a NumPy array or scalar, which may share memory with it."""
    return value.place.to_numpy(value)[()] if type(value) is Resident else value


def is_uniform(array: Value) -> bool:
    """Whether a host array only repeats one element."""
    return 0 in array.shape or not any(n > 1 and s for n, s in zip(array.shape, array.strides))


def is_filled(value: Value) -> bool:
    """Whether it is a constant-filled host array, as from ``np.zeros``. Any device may take one."""
    return type(value) is np.ndarray and value.size > 1 and is_uniform(value)


def host_complex(real: Value, imag: Value) -> Value:
    """A new complex array or scalar. Unlike ``real + 1j * imag``, it keeps infinities and -0.0."""
    if real.size > 1 and is_uniform(real) and is_uniform(imag):
        return np.broadcast_to(host_complex(real.flat[0], imag.flat[0]), real.shape)
    result = np.empty(real.shape, complex_dtype(real.dtype))
    result.real, result.imag = real, imag
    return result if result.shape else result[()]


def fits_any_device(array: Value) -> bool:
    """Whether any device takes a host array of this type: one element, or the random state."""
    return math.prod(array.shape) <= 1 or (array.shape == (2,) and array.dtype == np.uint64)


def needs_device(operands: Sequence[Value], result: ArrayType) -> bool:
    """Whether the result needs a device although no operand has one, as in a broadcast scalar."""
    if not any(x.shape for x in operands):
        return bool(result.shape)
    return all(map(fits_any_device, operands)) and not fits_any_device(result)


def mixed_devices(first: str, second: str) -> BackendError:
    return BackendError(
        f"arrays on different devices, {first} and {second}, meet in one operation",
        "move them to one device with dc.to_device(x, name), and a model with model.to(name)",
    )


def warn_via_host(what: str, place: Place) -> None:
    warn_slow(f"{what} runs on the host: its arrays are copied from {place.name} and back")


def place_of(values: Iterable[Value]) -> Place | None:
    """The one device among these untraced values. None if all are on the host."""
    found = None
    for value in values:
        if type(value) is Resident and value.place is not found:
            if found is not None:
                raise mixed_devices(found.name, value.place.name)
            found = value.place
    return found


class at(setting):
    """A block in which this is the current device, :data:`here`."""

    def __init__(self, place: Place | None) -> None:
        self._variable, self._value = here, place


def moved_to(value: Value, place: Place | None) -> Value:
    """An untraced value on a device or on the host. It is not copied if it is there already."""
    if type(value) is Resident and value.place is not place:
        value = np.array(on_host(value))[()]
    if place is None or type(value) is Resident:
        return value
    return place.from_numpy(np.asarray(value), None)


def placed(array: Value) -> Value:
    """A constant or an index, moved to the current device if it is a host array."""
    place = here.get()
    if place is None or not isinstance(array, np.ndarray) or not array.shape:
        return array
    return place.put(array)


class Place(Backend):
    """One device of a backend. The compiler's subclasses give it its operations."""

    #: False until the process uses a device, so that host-only programs skip the search for one.
    in_use = False
    #: Whether it is a GPU that runs core's own kernels, and whether its calls may be replayed.
    is_gpu = replays = False

    def __init__(self, backend: Backend, device: Any, name: str, *, native: bool) -> None:
        Place.in_use = True
        self.backend, self.device, self.name = backend, device, name
        #: Whether users hold the backend's own arrays, which they can mutate, or a ``DeviceArray``.
        self.native = native
        self._dtypes = backend.dtypes(device)
        #: The real ones, whose arrays are boxed as they are.
        self.plain_dtypes = frozenset(x for x in self._dtypes if x.kind in "biuf")
        self._scalar = functools.lru_cache(_SCALARS_KEPT)(self._new_scalar)

    def box(self, array: Value) -> Resident:
        shape, dtype = self.backend.type_of(array)
        if dtype.kind == "c":
            return self.pair(*map(self.box, self.backend.split_complex(array)))
        return Resident(self, array, shape, dtype)

    def unbox(self, value: Resident) -> Value | None:
        """The array that users of a native backend get. None if it has none of this dtype."""
        own = value.array
        if value.dtype.kind == "c":
            own = self.backend.join_complex(*[part.array for part in own])
        return None if own is None else self.backend.wrap(own)

    def pair(self, real: Resident, imag: Resident) -> Resident:
        return Resident(self, (real, imag), real.shape, complex_dtype(real.dtype))

    def put(self, value: Value) -> Resident:
        """An untraced value on this device. Uploads a host value; raises for another device's."""
        if type(value) is Resident:
            if value.place is not self:
                raise mixed_devices(self.name, value.place.name)
            return value
        if value.dtype.kind == "c":
            return self.pair(self.put(value.real), self.put(value.imag))
        if not value.shape:
            return self._scalar(value.dtype, value.tobytes())
        if value.size > 1 and is_uniform(value):
            return self.filled(value.shape, value.flat[0])
        return self.from_numpy(value, None)

    @abstractmethod
    def filled(self, shape: Shape, value: np.generic) -> Resident:
        """An array that repeats one element."""

    def accept(self, value: Value) -> Resident:
        """Like :meth:`put`, for an operand: a host array of distinct elements is refused."""
        if type(value) is not Resident and not (fits_any_device(value) or is_uniform(value)):
            raise mixed_devices(self.name, "numpy")
        return self.put(value)

    def require(self, dtype: DType) -> None:
        if dtype not in self._dtypes and real_dtype(dtype) not in self._dtypes:
            floats = " or ".join(sorted(str(d) for d in self._dtypes if d.kind == "f"))
            raise DTypeError(
                f"the device {self.name} cannot hold {dtype} values",
                f"convert them with .astype to a dtype that it has, such as {floats}; "
                "dualcast.numpy and dc.random give float64 unless dtype= says otherwise, and "
                "so does math.exp, where np.exp keeps the dtype",
            )

    def _new_scalar(self, dtype: DType, data: bytes) -> Resident:
        return self.from_numpy(np.frombuffer(data, dtype).reshape(()).copy(), None)

    def devices(self) -> Sequence[Any]:
        return (self.device,)

    def device_of(self, array: Value) -> Any:
        return self.device

    def dtypes(self, device: Any) -> frozenset[DType]:
        return self._dtypes

    def from_numpy(self, array: np.ndarray[Any, Any], device: Any) -> Resident:
        self.require(array.dtype)
        if array.dtype.kind == "c":
            return self.pair(*[self.from_numpy(x, device) for x in (array.real, array.imag)])
        own = self.backend.from_numpy(np.asarray(array, order="C"), self.device)
        return Resident(self, own, array.shape, array.dtype)

    def to_numpy(self, array: Value) -> np.ndarray[Any, Any]:
        if type(array) is not Resident:
            return np.asarray(array)
        if array.dtype.kind == "c":
            return np.asarray(host_complex(*map(self.to_numpy, array.array)))
        return np.asarray(self.backend.to_numpy(array.array)).reshape(array.shape)

    def copy(self, array: Value) -> Resident:
        array = self.put(array)
        if array.dtype.kind == "c":
            return self.pair(*map(self.copy, array.array))
        return Resident(self, self.backend.copy(array.array), array.shape, array.dtype)
