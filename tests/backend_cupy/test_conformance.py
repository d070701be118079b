"""The conformance suite passes on the shim, and NVRTC builds every kernel that it ran."""

import pytest

from backend_cupy.support import require_tools
from dualcast.testing import conformance_cases

require_tools()

from backend_cupy.stand_in import real_nvrtc
from dualcast_cupy import _nvrtc

#: The oldest that CUDA 13 builds for, and the H100.
TARGETS = "sm_75", "sm_90"


@pytest.mark.parametrize("case", conformance_cases())
def test_case(gpu, case):
    case("cupy")
    with real_nvrtc():
        while gpu.built:
            source = gpu.built.pop()
            for target in TARGETS:
                assert _nvrtc.built(source, target).startswith(b"\x7fELF")
