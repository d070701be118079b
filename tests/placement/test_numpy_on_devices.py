"""NumPy's functions make constants of their own, which must appear beside their arguments."""

import numpy as np
import pytest

import dualcast as dc
from dualcast._trace.placement import lent
from dualcast.extend import portable
from numpy_surface.calls import ARGUMENTS, SOURCES, function
from numpy_surface.oracle import assert_same, leaves


def total(f):
    def loss(*args):
        floats = [x for x in leaves(f(*args)) if np.result_type(x).kind == "f"]
        return sum((np.sum(np.sin(x)) for x in floats), 0.0)

    return loss


@pytest.mark.filterwarnings("ignore::dualcast.PerformanceWarning")
@pytest.mark.parametrize("source", SOURCES)
def test_each_function(source):
    move = lambda tree: dc.to_device(tree, "mock-library")
    on_host, args = function(source), move(ARGUMENTS)
    f = lambda *xs: function(source, lambda constants: lent(move(constants)))(*xs)
    for run in (portable, dc.jit):
        assert_same(dc.to_numpy(run(f)(*args)), on_host(*ARGUMENTS))
    expected = dc.grad(total(on_host), (0, 1, 2, 3))(*ARGUMENTS)
    for mode in ("reverse", "forward"):
        assert_same(dc.to_numpy(dc.grad(total(f), (0, 1, 2, 3), mode=mode)(*args)), expected)
