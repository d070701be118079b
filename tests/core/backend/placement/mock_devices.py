"""Devices that are the CPU in disguise, so that the engine's side can be tested quickly.

Their arrays have no operators and no likeness to NumPy's, and they count what crosses over.
"""

import collections
import contextlib

import numpy as np
import pytest

import dualcast as dc
from dualcast._backend.registry import registry
from dualcast.extend import Backend, KernelBackend, register_backend
from dualcast_numpy._backend import NumpyBackend

CPU = NumpyBackend()
traffic = collections.Counter()


class Opaque:
    def __init__(self, data, device):
        self.data, self.device = np.asarray(data), device


class Native(Opaque):
    pass


class Library(Backend):
    name, kind = "mock-library", Native
    array_types = (Native,)

    def devices(self):
        return ["first", "second"]

    def type_of(self, array):
        return array.data.shape, array.data.dtype

    def from_numpy(self, array, device):
        traffic["up"] += array.nbytes
        return self.kind(array.copy(), device)

    def to_numpy(self, array):
        traffic["down"] += array.data.nbytes
        return array.data

    def copy(self, array):
        return self.kind(array.data.copy(), array.device)

    def op(self, primitive):
        if (function := CPU.op(primitive)) is None:
            return None
        return lambda *xs, **params: self.kind(
            function(*[x.data for x in xs], **params), xs[0].device
        )


class Kernels(Library, KernelBackend):
    name, kind = "mock-kernels", Opaque
    array_types = ()

    def op(self, primitive):
        in_library = "matmul scatter fold cumsum argsort argmax argmin"
        return super().op(primitive) if primitive.name in in_library.split() else None

    def empty(self, shape, dtype, device):
        return Opaque(np.empty(shape, dtype), device)

    def addressable(self, array, device):
        data, strides = CPU.addressable(array.data, "cpu")
        return Opaque(data, device), strides

    def view(self, array, shape, strides, offset):
        size, strided = array.data.itemsize, np.lib.stride_tricks.as_strided
        first = strided(array.data, (2,), (offset * size,))[1:]
        return Opaque(strided(first, shape, [s * size for s in strides]), array.device)

    def compile(self, kernel, device):
        launch = CPU.compile(kernel, "cpu")
        return lambda buffers: launch([buffer.data for buffer in buffers])


class Single(Kernels):
    name = "mock-single"

    def dtypes(self, device):
        return super().dtypes(device) - {np.dtype(float)}


BACKENDS = [Library(), Kernels(), Single()]


@contextlib.contextmanager
def registered():
    for backend in BACKENDS:
        register_backend(backend)
    yield
    for backend in BACKENDS:
        del registry.backends[backend.name]


every_mock = pytest.mark.parametrize("device", ["mock-library", "mock-kernels"])


def device_of(array):
    """The name of the device that holds an array. It must be of that device's own type."""
    if isinstance(array, Native):
        return "mock-library" if array.device == "first" else "mock-library:1"
    return array.device if isinstance(array, dc.DeviceArray) else "numpy"
