"""The shim and the stand-in can fail, and the stand-in has CuPy's signatures."""

import importlib.util
import inspect
import re
from pathlib import Path

import numpy as np
import pytest

import dualcast as dc
from backend_cupy.support import require_tools
from dualcast.extend import workgroup

require_tools()

import cupy

from backend_cupy import machine
from backend_cupy.graphs import Graphs
from backend_cupy.shim import Fault
from backend_cupy.stand_in import BACKEND, on_gpu, registered
from dualcast_cupy._backend import CuPyBackend

SHIFT = "shared[t] = in[i]; __syncthreads(); out[i] = shared[(t + 1) % 64];"


def run(body, blocks=2, threads=64):
    source = f"""extern "C" __global__ void __launch_bounds__(64) planted(
        const int* in, int* out) {{
      __shared__ int shared[64];
      const int t = threadIdx.x, i = blockIdx.x * 64 + t;
      {body}
    }}"""
    card, arrays = BACKEND.devices()[0], [on_gpu(np.arange(128, dtype=np.int32)) for _ in range(2)]
    (function,) = BACKEND.load(BACKEND.build(source, card), ["planted"], card)
    BACKEND.launch(function, workgroup.Geometry(blocks, threads), [x.data for x in arrays], card)
    return arrays[1].get()


@pytest.fixture(autouse=True)
def _planted_kernels_do_not_go_to_nvrtc(gpu, monkeypatch):
    monkeypatch.setattr(gpu, "built", [])


def test_a_right_kernel_runs():
    assert np.array_equal(run(SHIFT), np.roll(np.arange(128).reshape(2, 64), -1, 1).ravel())


@pytest.mark.parametrize(
    ("body", "complaint"),
    [
        ("out[i + 1] = 0;", "thread 63 of block 1 writes out of bounds"),
        ("out[i] = in[i - 1];", "thread 0 of block 0 reads out of bounds, at byte -4"),
        ("int* own = shared + t; own[1] = 0;", "thread 63 of block 0 writes out of bounds"),
        ("int own[2] = {}; out[i] = own[t % 3];", "thread 2 of block 0 meets out_of_bounds"),
        ("out[i] = *(const int*)((const char*)in + 2);", "misaligned"),
        ("((int*)in)[i] = 0;", "writes to a const array"),
        ("shared[t] = 1; out[i] = shared[t ? t - 1 : 0];", "reads .* shared memory in a race"),
        (f"{SHIFT} shared[t] = 0;", "writes .* shared memory in a race"),
        ("if (!blockIdx.x) shared[t] = 1; out[i] = shared[t];", "block 1 .* has not written"),
        ("out[t] = 1;", "thread 0 of block 1 writes .* global memory in a race"),
        ("if (i) out[i] = 1; else out[0] = out[64];", "block 1 writes .* in a race"),
        ("if (t < 32) __syncthreads();", "a barrier diverges"),
        ("if (t % 2) __syncthreads();\n else __syncthreads();", "a barrier diverges"),
        ("out[i] = in[i] * 0x2000000;", "thread 0 of block 1 meets mul_overflow"),
        ("out[i] = 1 / in[i];", "divrem_overflow"),
        ("out[i] = 1u << t;", "thread 32 of block 0 meets shift_out_of_bounds"),
        ("out[i] = (int)(in[i] * 1e10f);", "float_cast_overflow"),
    ],
)
def test_a_planted_fault_is_found(body, complaint):
    with pytest.raises(Fault, match=complaint):
        run(body)


@pytest.mark.parametrize(("blocks", "threads"), [(0, 64), (1, 65), (2**31, 1)])
def test_an_impossible_launch_is_refused(blocks, threads):
    with pytest.raises(Fault, match=str(blocks)):
        run("", blocks, threads)


class WithoutBarriers(CuPyBackend):
    dialect = workgroup.CUDA._replace(barrier="")


class Swapping(CuPyBackend):
    def launch(self, function, geometry, arguments, device):
        super().launch(function, geometry, arguments[::-1], device)


class OneGroupMore(CuPyBackend):
    def launch(self, function, geometry, arguments, device):
        super().launch(function, geometry._replace(groups=geometry.groups + 1), arguments, device)


class OnTheOtherCard(CuPyBackend):
    def allocate(self, size, device):
        return super().allocate(size, self.devices()[1])


@pytest.mark.parametrize(
    ("faulty", "complaint"),
    [
        (WithoutBarriers, "shared memory"),
        (Swapping, "is not a pointer"),
        (OneGroupMore, "out of bounds"),
        (OnTheOtherCard, "not on the current device"),
    ],
)
def test_a_faulty_backend_is_found(faulty, complaint):
    with registered(faulty()), pytest.raises(Fault, match=complaint):
        dc.jit(np.sum)(on_gpu(np.ones(100)))


def declared(name, text):
    """The parameters in the signature that Cython puts into a function's docstring."""
    listed = re.search(rf"(?<!\w){name}\(([^)\0]*)\)", text)[1]
    return [part.split("=")[0].split()[-1] for part in listed.split(",") if part]


def parameters(function):
    return [name for name in inspect.signature(function).parameters if name != "self"]


def extension(module):
    """The text in an extension, since some cannot be imported without their libraries."""
    return Path(importlib.util.find_spec(module).origin).read_bytes().decode("latin-1")


@pytest.mark.parametrize(
    ("stand_in", "module", "count"),
    [
        (machine.Machine, "cupy_backends.cuda.api.runtime", 6),
        (machine.Machine, "cupy_backends.cuda.libs.nvrtc", 3),
        (machine.Machine, "cupy.cuda.stream", 1),
        (Graphs, "cupy_backends.cuda.api.runtime", 6),
    ],
)
def test_functions_have_cupys_signatures(stand_in, module, count):
    text = extension(module)
    names = [name for name in vars(stand_in) if re.search(rf"\0{name}\(", text)]
    assert len(names) == count
    for name in names:
        assert parameters(getattr(stand_in, name)) == declared(name, text), name


def test_methods_have_cupys_signatures():
    real = cupy.cuda.function.Module, cupy.cuda.stream.Stream
    for ours, theirs in zip((machine.Module, machine.Stream), real):
        for name in (name for name in vars(ours) if not name.startswith("_")):
            found = declared(name, getattr(theirs, name).__doc__)
            assert ["self", *parameters(getattr(ours, name))] == found
