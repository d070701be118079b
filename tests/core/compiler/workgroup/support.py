"""The OpenCL backend in each geometry, and running a graph on it."""

import functools

import numpy as np
import pytest

from core.compiler.graphs import graph_of
from dualcast._backend.registry import find_place
from dualcast._compiler.program import compile_graph
from dualcast._engine.interpreter import interpret
from dualcast.extend import BackendError, register_backend
from dualcast_opencl._backend import OpenCLBackend

#: Small groups and few compute units, so that small arrays already span several tiles.
GEOMETRIES = {
    "gpu": {"vector_lanes": 0, "group_size": 64, "compute_units": 1},
    "cpu": {"vector_lanes": 16, "compute_units": 2},
}
in_both_geometries = pytest.mark.parametrize("geometry", GEOMETRIES)


class Watched(OpenCLBackend):
    """It notes the source of each build, and each download."""

    def __init__(self, name, **masks):
        super().__init__(**masks)
        self.name, self.sources, self.downloads = name, [], 0

    def build(self, source, device):
        self.sources.append(source)
        return super().build(source, device)

    def allocate(self, size, device):
        if "Oclgrind" not in device.name:
            return super().allocate(size, device)
        # The pool rounds sizes up, which would hide a small overrun.
        return self.upload(np.full(size, 255, np.uint8), device)

    def download(self, *args):
        self.downloads += 1
        super().download(*args)


def fresh(geometry="cpu", name="opencl", **masks):
    """A backend that has built nothing yet."""
    try:
        own = OpenCLBackend().devices()[0].limits
    except BackendError as error:
        pytest.skip(error.cause)
    if geometry == "cpu" and own.vector_lanes:  # a compiler may hang on wider vectors than its own
        masks = {"vector_lanes": own.vector_lanes, **masks}
    backend = Watched(name, **{**GEOMETRIES[geometry], **masks})
    backend.devices()
    return backend


_shared = functools.cache(fresh)


def opencl(geometry="cpu", **masks):
    """A backend that ``dc.to_device`` knows by its ``name``, until the test ends."""
    name = "-".join(["opencl", geometry, *(f"{key}={value}" for key, value in masks.items())])
    backend = _shared(geometry, name, **masks)
    register_backend(backend)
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
    memory[first + np.tensordot(strides, np.indices(array.shape), 1)] = array
    return backend.view(backend.from_numpy(memory, device), array.shape, strides, first)


def run(backend, function, *args):
    """The results of a function of host arrays, compiled for the device."""
    place = find_place(backend.name)
    there = [place.box(put(backend, np.asarray(x))) for x in args]
    outs = compile_graph(graph_of(function, *args), place)(there)
    return [place.to_numpy(place.put(out)) for out in outs]


def assert_same(backend, function, *args, zeros_too=False):
    """They equal those of the interpreter on the host."""
    graph = graph_of(function, *args)
    with np.errstate(all="ignore"):
        wanted = interpret(graph, args)
    for i, (out, expected) in enumerate(zip(run(backend, function, *args), wanted, strict=True)):
        np.testing.assert_array_equal(out, expected, strict=True, err_msg=f"output {i} of {graph}")
        if zeros_too:
            zero = expected == 0
            np.testing.assert_array_equal(np.signbit(out)[zero], np.signbit(expected)[zero])
