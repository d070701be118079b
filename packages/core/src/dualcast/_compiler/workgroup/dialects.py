"""The syntax in which CUDA C++ and OpenCL C differ."""

from __future__ import annotations

from typing import NamedTuple


class Dialect(NamedTuple):
    """The keywords and options of one kernel language: ``CUDA`` or ``OPENCL``."""

    name: str
    #: What the compiler must be told, so that arithmetic is IEEE's, as written.
    options: tuple[str, ...]
    #: The start of every source, and what one that holds float64 adds to it.
    prelude: str
    float64_prelude: str
    #: What comes before a kernel's name, given its group size, and before a helper's type.
    kernel: str
    helper: str
    #: The qualifiers of pointers to device memory, of local arrays, and of pointers to those.
    global_pointer: str
    local_array: str
    local_pointer: str
    restrict: str
    group_id: str
    local_id: str
    #: After the first, a group sees what its work-items wrote to local memory; after the second,
    #: to device memory too.
    barrier: str
    global_barrier: str
    atomic_or: str
    #: What the math library appends to the names of its float32 functions.
    float32_suffix: str
    #: For float32 and float64: a float's bits as an unsigned integer, and back.
    to_bits: tuple[str, str]
    from_bits: tuple[str, str]
    #: Given a value and a work-item of the same 32: that one's value. Empty if there is no way.
    shuffle: str = ""


def _integer_types(long: str) -> str:
    names = {8: "char", 16: "short", 32: "int", 64: long}
    return "\n".join(
        f"typedef signed {name} i{bits}; typedef unsigned {name} u{bits};"
        for bits, name in names.items()
    )


OPENCL = Dialect(
    name="OpenCL C",
    options=("-cl-std=CL1.2",),
    prelude="#pragma OPENCL FP_CONTRACT OFF\n" + _integer_types("long"),
    float64_prelude="#pragma OPENCL EXTENSION cl_khr_fp64 : enable",
    kernel="__kernel __attribute__((reqd_work_group_size({}, 1, 1))) void",
    helper="static inline __attribute__((always_inline))",
    global_pointer="__global ",
    local_array="__local ",
    local_pointer="__local ",
    restrict="restrict",
    group_id="get_group_id(0)",
    local_id="get_local_id(0)",
    barrier="barrier(CLK_LOCAL_MEM_FENCE);",
    global_barrier="barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);",
    atomic_or="atomic_or",
    float32_suffix="",
    to_bits=("as_uint({})", "as_ulong({})"),
    from_bits=("as_float({})", "as_double({})"),
)

#: It needs no header, so bare NVRTC builds it.
CUDA = Dialect(
    name="CUDA C++",
    options=("--fmad=false", "--ftz=false", "--prec-div=true", "--prec-sqrt=true"),
    prelude=_integer_types("long long"),
    float64_prelude="",
    kernel='extern "C" __global__ void __launch_bounds__({})',
    helper="static __device__ inline",
    global_pointer="",
    local_array="__shared__ ",
    local_pointer="",
    restrict="__restrict__",
    group_id="blockIdx.x",
    local_id="threadIdx.x",
    barrier="__syncthreads();",
    global_barrier="__syncthreads();",
    atomic_or="atomicOr",
    float32_suffix="f",
    to_bits=("__float_as_uint({})", "(u64)__double_as_longlong({})"),
    from_bits=("__uint_as_float({})", "__longlong_as_double((i64){})"),
    shuffle="__shfl_sync(0xffffffffu, {}, {})",
)
