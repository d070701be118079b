"""The OpenCL backend in each geometry, and running a graph's kernels on it."""

import functools

import numpy as np
import pytest

from dualcast.extend import BackendError
from dualcast_numpy._backend import NumpyBackend
from dualcast_opencl._backend import OpenCLBackend

#: Small groups and one compute unit, so that small arrays already span several tiles.
GEOMETRIES = {
    "gpu": {"vector_lanes": 0, "group_size": 64, "compute_units": 1},
    "cpu": {"vector_lanes": 16, "compute_units": 2},
}
in_both_geometries = pytest.mark.parametrize("geometry", GEOMETRIES)


@functools.cache
def opencl(geometry, **masks):
    backend = OpenCLBackend(**{**GEOMETRIES[geometry], **masks})
    try:
        backend.devices()
    except BackendError as error:
        pytest.skip(error.cause)
    return backend


def put(backend, array):
    """A host array on the device, in the same strides."""
    device, size = backend.devices()[0], array.itemsize
    if not array.size or array.flags.c_contiguous:
        return backend.from_numpy(np.array(array), device)
    strides = tuple(stride // size for stride in array.strides)
    ends = [stride * (n - 1) for stride, n in zip(strides, array.shape)]
    first = -sum(end for end in ends if end < 0)
    memory = np.zeros(sum(map(abs, ends)) + 1, array.dtype)
    places = first + np.tensordot(strides, np.indices(array.shape), 1)
    memory[places] = array
    return backend.view(backend.from_numpy(memory, device), array.shape, strides, first)


class Bridge(NumpyBackend):
    def __init__(self, backend):
        super().__init__()
        self.backend = backend

    def compile_all(self, kernels, device):
        b = self.backend

        def wrap(kernel, launch):
            def run(arrays):
                there = [put(b, np.asarray(x)) for x in arrays]
                failed = launch(there)
                for x, y, buffer in zip(arrays, there, kernel.buffers):
                    if buffer.written:
                        x[...] = b.to_numpy(y)
                return failed

            return run

        return list(map(wrap, kernels, b.compile_all(kernels, b.devices()[0])))
