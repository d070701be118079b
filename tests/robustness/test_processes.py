"""Workers that are forked or spawned, whatever the parent's other threads are doing."""

import os

import pytest

import dualcast as dc
from robustness.programs import output

pytestmark = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")


@pytest.mark.parametrize(
    "name", ["pools", "while_compiling", "while_differentiating", "while_loading_opencl"]
)
def test_workers(name):
    if "opencl" in name and "opencl" not in dc.backends():
        pytest.skip("needs an OpenCL device")
    output("workers", name)
