"""What the checks need: g++, CuPy and NVRTC, but no GPU."""

import contextlib
import functools
import os
import shutil
import sys

import pytest

import dualcast as dc

#: With this set, a missing tool fails the run in place of skipping its tests.
REQUIRED = "DUALCAST_REQUIRE_CUDA_CHECKS"


@functools.cache
def missing():
    """Why the checks cannot run here, or None."""
    if sys.platform != "linux" or not (shutil.which("g++") and shutil.which("nm")):
        return "the CUDA shim needs Linux, g++ and binutils"
    try:
        import cupy

        cupy.cuda.nvrtc.getVersion()
    except (ImportError, OSError, RuntimeError) as error:
        return f"pip install cupy-cuda13x nvidia-cuda-nvrtc ({str(error).strip().splitlines()[0]})"
    return None


def require_tools():
    """Call this before importing CuPy or the stand-in."""
    if reason := missing():
        if os.environ.get(REQUIRED):
            pytest.fail(f"{REQUIRED} is set: {reason}", pytrace=False)
        pytest.skip(reason, allow_module_level=True)


def real_or_simulated():
    """Context manager: "cupy" is this machine's GPU, or else the stand-in for one."""
    if "cupy" in dc.backends():
        return contextlib.nullcontext()
    require_tools()
    from backend_cupy.stand_in import registered

    return registered()
