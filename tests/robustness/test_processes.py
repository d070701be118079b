"""Workers that are forked or spawned, whatever the parent's other threads are doing."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

import dualcast as dc

pytestmark = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")


@pytest.mark.parametrize(
    "name", ["pools", "while_compiling", "while_differentiating", "while_loading_opencl"]
)
def test_workers(name):
    if "opencl" in name and "opencl" not in dc.backends():
        pytest.skip("needs an OpenCL device")
    command, folder = [sys.executable, "-m", "robustness.workers", name], Path(__file__).parents[1]
    result = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr[-3000:]
