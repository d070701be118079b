"""ArrayAPIBackend, on the example plugin's library and on others."""

import math
import types

import numpy as np
import pytest

import dualcast as dc
from core.backend.support import python, registered
from dualcast.extend import ArrayAPIBackend
from dualcast.testing import conformance_cases

xp = pytest.importorskip("array_api_strict")
pytestmark = pytest.mark.skipif(
    "strict" not in dc.backends(), reason="examples/strict-backend is not installed"
)

#: Runs the command line as if these were the only plugins.
ALONE = """
import importlib.metadata as metadata, sys
everything = metadata.entry_points
metadata.entry_points = lambda group: [e for e in everything(group=group) if e.name in {}]
from dualcast.__main__ import main
{}
status = main(sys.argv[1:])
assert "dualcast_numpy" not in sys.modules
sys.exit(status)
"""


def test_the_librarys_own_arrays_go_in_and_come_out():
    soft = dc.elementwise(lambda x: math.log1p(math.exp(x)) if x < 1 else x)
    x = xp.asarray([0.0, 2.0], dtype=xp.float32, device=xp.Device("device1"))
    slope = dc.grad(lambda x: np.sum(soft(x)))(x)
    assert (type(slope), slope.dtype, slope.device) == (type(x), x.dtype, x.device)
    assert dc.to_numpy(slope).tolist() == [0.5, 1]


@pytest.mark.parametrize("case", conformance_cases(quick=True))
def test_a_device_without_float64(case):
    devices = xp.__array_namespace_info__().devices()
    names = [f"strict:{i}" for i, device in enumerate(devices) if "no_float64" in repr(device)]
    if not names:
        pytest.skip("this array-api-strict has no such device")
    case(names[0])


@pytest.mark.parametrize("device", ["strict", "numpy"])
def test_core_and_the_plugin_are_enough(device):
    """Then the host's backend is this one too, on NumPy."""
    done = python("-c", ALONE.format(["strict"], ""), "check", device)
    assert done.returncode == 0, done.stdout + done.stderr


def test_arrays_that_cannot_be_changed():
    pytest.importorskip("jax")
    setup = """
import jax
from dualcast.extend import ArrayAPIBackend, register_backend
jax.config.update("jax_enable_x64", True)
register_backend(ArrayAPIBackend("jax", jax.numpy))
"""
    done = python("-c", ALONE.format([], setup), "check", "jax", "-k", "faults/nan-across-lanes")
    assert done.returncode == 0, done.stdout + done.stderr


def test_a_namespace_that_is_too_old():
    old = types.SimpleNamespace(asarray=np.asarray, __name__="old")
    with registered(ArrayAPIBackend("", old)) as name:
        assert name not in dc.backends()
        with pytest.raises(dc.BackendError, match=r"'old' has no .* standard"):
            dc.to_device(np.ones(2), name)
