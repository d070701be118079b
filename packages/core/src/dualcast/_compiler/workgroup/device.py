"""The types that core and a work-group backend share: limits, launch geometry and arrays."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

from dualcast._base.errors import BackendError
from dualcast._base.types import DType, Shape
from dualcast._compiler.views import dense_strides
from dualcast._compiler.workgroup.dialects import Dialect


class Limits(NamedTuple):
    """What decides the kernels for a device. The defaults suit any CUDA card."""

    #: The device, its driver and the compiler. Built programs are shared where this is equal.
    identity: str
    #: Multiprocessors, or cores.
    compute_units: int
    #: The most work-items in a group, and the most groups in a launch.
    group_size: int = 1024
    groups: int = 2**31 - 1
    #: The room for a kernel's arguments, and for a group's local memory.
    argument_bytes: int = 4096
    local_bytes: int = 48 << 10
    float64: bool = True
    #: On a CPU, the float32 lanes of a vector: each group is then one work-item, whose loops the
    #: compiler vectorises. With 0, as on a GPU, neighbouring work-items take neighbouring elements.
    vector_lanes: int = 0


class GroupSizeError(BackendError):
    """``load`` raises this for a function that runs only in groups of up to ``most`` work-items.

    Core then writes the program again, for smaller groups.
    """

    def __init__(self, most: int) -> None:
        super().__init__(
            f"the device can run this kernel only in groups of up to {most} work-items",
            "split the function into smaller ones, or use another device",
        )
        self.most = most

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.most,)


class Geometry(NamedTuple):
    """A launch along one axis: CUDA's ``grid=(groups,), block=(group_size,)``."""

    groups: int
    group_size: int


class Strided:
    """An array in a device's memory. Its strides and offset are in elements, and may be any."""

    __slots__ = ("__weakref__", "device", "dtype", "memory", "offset", "shape", "strides")

    def __init__(
        self,
        memory: Any,
        device: Any,
        shape: Shape,
        dtype: DType,
        strides: Shape | None = None,
        offset: int = 0,
    ) -> None:
        self.memory, self.device, self.shape, self.dtype = memory, device, shape, dtype
        #: None if the array is dense in C order.
        self.strides = None if strides is None or is_dense(shape, strides) else strides
        self.offset = offset

    @property
    def steps(self) -> Shape:
        """The strides, whether or not the array is dense."""
        return dense_strides(self.shape) if self.strides is None else self.strides

    def viewed(self, shape: Shape, strides: Shape | None = None, offset: int = 0) -> Strided:
        """Other elements of the same memory, from ``offset`` after this array's first."""
        return Strided(self.memory, self.device, shape, self.dtype, strides, self.offset + offset)

    def __repr__(self) -> str:
        return f"Strided({self.dtype}{list(self.shape)}, strides={self.steps}, on {self.device})"


class DeviceDriver(Protocol):
    """The members of ``WorkGroupBackend`` that the code under it calls."""

    name: str
    dialect: Dialect

    def limits(self, device: Any) -> Limits: ...
    def empty(self, shape: Shape, dtype: DType, device: Any) -> Strided: ...
    def from_numpy(self, array: Any, device: Any) -> Strided: ...
    def to_numpy(self, array: Strided) -> Any: ...
    def allocate(self, size: int, device: Any) -> Any: ...
    def upload(self, host: Any, device: Any) -> Any: ...
    def build(self, source: str, device: Any) -> bytes: ...
    def load(self, binary: bytes, names: Sequence[str], device: Any) -> Sequence[Any]: ...
    def launch(self, function: Any, geometry: Geometry, arguments: Any, device: Any) -> None: ...
    def multiply(self, a: Strided, b: Strided, out: Strided) -> bool: ...
    def compile_plan(self, plan: Any, device: Any) -> Any: ...


def is_dense(shape: Shape, strides: Shape) -> bool:
    expected = 1
    for extent, stride in zip(reversed(shape), reversed(strides)):
        if extent > 1 and stride != expected:
            return 0 in shape
        expected *= extent
    return True
