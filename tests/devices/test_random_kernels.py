"""Random graphs' kernels equal the interpreter, in both geometries."""

import pytest

from compiler.graphs import assert_same, random_case
from devices.support import Bridge, in_both_geometries, opencl


@in_both_geometries
@pytest.mark.parametrize("seed", range(4))
def test_small(geometry, seed):
    function, args = random_case(seed)
    assert_same(function, *args, backend=Bridge(opencl(geometry)))
