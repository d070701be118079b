"""What a backend provides."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from dualcast._base.types import DType, Shape, Value
from dualcast._ir.kernel import Kernel
from dualcast._ir.primitive import Primitive

API_VERSION = 1


class Backend(ABC):
    """Holds arrays on some kind of device and evaluates primitives on them."""

    #: What users pass to ``to_device``.
    name: str
    #: The version of this protocol that the backend was written for.
    api_version: int = API_VERSION
    #: Arrays of these types belong to this backend.
    array_types: tuple[type, ...]

    @abstractmethod
    def devices(self) -> Sequence[Any]:
        """The usable devices. ``"name:1"`` picks the second; the first is the default."""

    @abstractmethod
    def device_of(self, array: Value) -> Any:
        """The item of :meth:`devices` that holds ``array``."""

    @abstractmethod
    def from_numpy(self, array: np.ndarray[Any, Any], device: Any) -> Value:
        """A copy of a host array on ``device``."""

    @abstractmethod
    def to_numpy(self, array: Value) -> np.ndarray[Any, Any]:
        """The array's contents on the host. It may share memory with ``array``."""

    @abstractmethod
    def op(self, primitive: Primitive) -> Callable[..., Value] | None:
        """The function ``f(*operands, **params)`` for a primitive, or None if there is none.

        It is asked once for each primitive. The function must not change its operands, and may
        return a view of one. Any operand may be a NumPy scalar.
        """

    def copy(self, array: Value) -> Value:
        """A dense, writable copy that shares no memory with ``array``."""
        return self.from_numpy(self.to_numpy(array), self.device_of(array))


#: Runs a kernel on its buffers, in order, and tells whether a check failed. It may be called from
#: several threads at once, and raises ``KeyboardInterrupt`` if the user cancels it.
Launch: TypeAlias = Callable[[Sequence[Value]], bool]


class KernelBackend(Backend):
    """A backend that also runs the compiler's fused kernels."""

    #: The dtypes that kernels may hold. Work on any other goes through :meth:`op`.
    kernel_dtypes: frozenset[DType]

    @abstractmethod
    def empty(self, shape: Shape, dtype: DType, device: Any) -> Value:
        """A new dense array in C order, for a kernel to fill."""

    @abstractmethod
    def addressable(self, array: Value, device: Any) -> tuple[Value, Shape | None]:
        """An array or NumPy scalar as a buffer that kernels can read, copied only if it must be.

        Also gives the buffer's strides in elements, or None if it is dense in C order.
        """

    @abstractmethod
    def compile(self, kernel: Kernel, device: Any) -> Launch:
        """Native code for a kernel."""

    def compile_all(self, kernels: Sequence[Kernel], device: Any) -> list[Launch]:
        """The same for all kernels of a program, which a backend may build together."""
        return [self.compile(kernel, device) for kernel in kernels]
