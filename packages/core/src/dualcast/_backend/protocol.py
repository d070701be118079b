"""What a backend provides.

Core never mutates a backend's arrays, and uses them only through these methods. They need no
operators, and need not resemble NumPy's.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from dualcast._base.types import DType, Shape, Value
from dualcast._ir.kernel import Kernel
from dualcast._ir.primitive import Primitive
from dualcast._ir.routine import Routine

API_VERSION = 1


class Backend(ABC):
    """Holds arrays on some kind of device and evaluates primitives on them.

    Making one must be quick: import a heavy library in :meth:`devices`, which is called first.
    """

    #: What users pass to ``to_device``.
    name: str
    #: The version of this protocol that the backend was written for.
    api_version: int = API_VERSION

    @property
    def array_types(self) -> tuple[type, ...]:
        """The types of array that users pass in and get back. A class attribute will do.

        If there are none, users get a ``dualcast.DeviceArray`` around the backend's array.
        """
        return ()

    @abstractmethod
    def devices(self) -> Sequence[Any]:
        """The usable devices. ``"name:1"`` picks the second; the first is the default.

        A backend that cannot work here raises, and ``python -m dualcast info`` shows why.
        """

    def device_of(self, array: Value) -> Any:
        """The item of :meth:`devices` that holds ``array``."""
        return array.device

    @abstractmethod
    def from_numpy(self, array: np.ndarray[Any, Any], device: Any) -> Value:
        """A copy of a host array on ``device``. The array is dense, in C and native byte order."""

    @abstractmethod
    def to_numpy(self, array: Value) -> np.ndarray[Any, Any]:
        """The array's contents on the host. It may share memory with ``array``."""

    @abstractmethod
    def op(self, primitive: Primitive) -> Callable[..., Value] | None:
        """The function ``f(*operands, **params)`` for a primitive, or None if there is none.

        It is asked once for each primitive and device. The operands are the backend's arrays, on
        one device. The function must not change them. It may return a view of one only for
        ``reshape``, ``transpose``, ``broadcast``, ``slice``, ``windows`` and ``stop_gradient``.
        Where there is no function, or it returns ``NotImplemented``, core composes the primitive
        from others if it can.
        """

    def library(self, name: str) -> Callable[..., Any] | None:
        """The array API standard's function of this name, such as ``linalg.qr`` or ``fft.rfft``.

        Its operands are the backend's arrays: on one device, of one dtype, not empty, and with
        equal leading axes. It gives new arrays, and raises ``numpy.linalg.LinAlgError`` where
        NumPy does. Where there is no function, or it returns ``NotImplemented``, core runs
        NumPy's on the host, and warns.
        """
        return None

    def type_of(self, array: Value) -> tuple[Shape, DType]:
        """The array's shape, and its dtype as NumPy's."""
        return tuple(array.shape), np.dtype(array.dtype)

    def dtypes(self, device: Any) -> frozenset[DType]:
        """The dtypes that the device can hold. Any other is refused with a clear error."""
        return frozenset(map(np.dtype, "?bBhHiIqQfd"))

    def memory(self, device: Any) -> int | None:
        """The bytes that the process may have, if known. Long scans checkpoint to fit them."""
        return None

    def describe(self, device: Any) -> str:
        """A line about the device, for ``python -m dualcast info``."""
        return str(device)

    def unwrap(self, array: Value) -> Value:
        """One of :attr:`array_types` as the other methods take it, if they take another type."""
        return array

    def wrap(self, array: Value) -> Value:
        """The inverse of :meth:`unwrap`."""
        return array

    def split_complex(self, array: Value) -> tuple[Value, Value]:
        """The real and imaginary parts of a complex array that a user or :meth:`library` gave."""
        raise NotImplementedError(f"the {self.name} backend has no split_complex")

    def join_complex(self, real: Value, imag: Value) -> Value | None:
        """The complex array with exactly these parts, infinities and -0.0 too.

        With None, the backend has no such arrays, and users get a ``dualcast.DeviceArray``.
        """
        return None

    def copy(self, array: Value) -> Value:
        """A dense, writable copy that shares no memory with ``array``."""
        host = np.array(self.to_numpy(array), order="C")
        return self.from_numpy(host, self.device_of(array))

    def synchronize(self, device: Any) -> None:  # noqa: B027
        """Wait until the device has finished all work that it was given."""


#: Runs a kernel on its buffers, in order, and tells whether a check failed. It may be called from
#: several threads at once, and raises ``KeyboardInterrupt`` if the user cancels it.
Launch: TypeAlias = Callable[[Sequence[Value]], bool]


class KernelBackend(Backend):
    """A backend that runs the compiler's fused kernels. Core makes eager operations from those."""

    #: The dtypes that kernels may hold. Work on any other goes through :meth:`op`.
    kernel_dtypes: frozenset[DType] = frozenset(map(np.dtype, "?bBhHiIqQfd"))

    #: Whether :meth:`compile_program` knows the step ``Nest``. Only the host's backend can.
    compiles_nests = False

    @abstractmethod
    def empty(self, shape: Shape, dtype: DType, device: Any) -> Value:
        """A new dense array in C order, for a kernel to fill. It may have no elements."""

    @abstractmethod
    def compile(self, kernel: Kernel, device: Any) -> Launch:
        """Native code for a kernel. Its addresses count from each buffer's first element."""

    def compile_all(self, kernels: Sequence[Kernel], device: Any) -> list[Launch]:
        """The same for all kernels of a program, which a backend may build together."""
        return [self.compile(kernel, device) for kernel in kernels]

    def compile_program(self, routines: Sequence[Routine], device: Any) -> list[Launch]:
        """Native code for a program's routines. Override it to be given loops and products whole.

        Without it, core launches each kernel by itself, and takes a loop's steps from Python.
        """
        raise NotImplementedError

    def compile_loop(self, routine: Routine, device: Any) -> Launch | None:
        """One launch for a whole ``scan`` on a device, or None to have it done another way.

        Where its rows are independent, the routine is one parallel loop over blocks of them.
        """
        return None

    def workers(self, device: Any) -> int:
        """How many trips of a routine's parallel loop the hardware can run at once."""
        return 1

    def op(self, primitive: Primitive) -> Callable[..., Value] | None:
        """Where a library is quicker than a kernel, as for ``matmul``, give its function here."""
        return None

    def addressable(self, array: Value, device: Any) -> tuple[Value, Shape | None]:
        """An array as a buffer that kernels can read, copied only if it must be.

        Also gives the buffer's strides in elements, or None if it is dense in C order.
        """
        return array, None

    def view(self, array: Value, shape: Shape, strides: Shape, offset: int) -> Value | None:
        """A window on an addressable array, from ``offset`` elements after its first one.

        With None, core copies the window by a kernel, so the backend sees only dense arrays.
        """
        return None

    def source(self, kernel: Kernel, device: Any) -> str:
        """The text that ``explain`` shows for a kernel."""
        return str(kernel)


def launches_loops(backend: Backend) -> bool:
    return isinstance(backend, KernelBackend) and (
        type(backend).compile_loop is not KernelBackend.compile_loop or runs_routines(backend)
    )


def runs_routines(backend: KernelBackend) -> bool:
    return type(backend).compile_program is not KernelBackend.compile_program
