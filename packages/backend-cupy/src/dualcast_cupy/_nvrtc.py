"""Builds CUDA C++ with NVRTC, which needs no driver and no GPU.

CuPy's ``RawModule`` is of no use here: it always adds ``-ftz=true``, which makes zeros of subnormal
numbers.
"""

from __future__ import annotations

from cupy.cuda import nvrtc

from dualcast.extend import BackendError, workgroup


def version() -> str:
    try:
        return "{}.{}".format(*nvrtc.getVersion())
    except (OSError, RuntimeError) as error:
        raise BackendError(
            f"CUDA's compiler, NVRTC, cannot be loaded: {str(error).splitlines()[0]}",
            "install CuPy with its [ctk] extra, or install the CUDA Toolkit and set CUDA_PATH",
        ) from error


def architecture(capability: int) -> str:
    """What to build for a card of this compute capability, which is 90 for 9.0."""
    known = nvrtc.getSupportedArchs()
    if capability in known:
        return f"sm_{capability}"
    if capability < min(known):
        raise BackendError(
            f"NVRTC {version()} cannot build for a GPU of compute capability {capability / 10}: "
            f"it needs at least {min(known) / 10}",
            "install CuPy for an older CUDA, such as cupy-cuda12x, or use the opencl backend",
        )
    # The card is newer than the compiler. The driver finishes the build, from PTX.
    return f"compute_{max(other for other in known if other < capability)}"


def built(source: str, target: str) -> bytes:
    """Machine code for a target such as ``sm_90``, or PTX for one such as ``compute_90``."""
    options = [*workgroup.CUDA.options, f"--gpu-architecture={target}"]
    program = nvrtc.createProgram(source, "kernels.cu", (), ())
    try:
        nvrtc.compileProgram(program, options)
        return nvrtc.getCUBIN(program) if target.startswith("sm_") else nvrtc.getPTX(program)
    except nvrtc.NVRTCError as error:
        raise BackendError(
            f"NVRTC {version()} failed to build a kernel for {target}, with {error}. "
            f"The compiler's log:\n{nvrtc.getProgramLog(program).strip()}",
            "check that CuPy and NVRTC are for the same version of CUDA; if they are, report this "
            "log",
        ) from error
    finally:
        nvrtc.destroyProgram(program)
