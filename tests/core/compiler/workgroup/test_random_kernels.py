"""Random graphs on the device equal the interpreter on the host, in any shape and layout."""

import os

import pytest

from core.compiler.graphs import random_case
from core.compiler.workgroup.support import assert_same, in_both_geometries, opencl

SEEDS = range(*map(int, os.environ.get("DUALCAST_TEST_SEEDS", "0:8").split(":")))
LONG = (1, 2, 3, 5, 40, 130, 1100)


@in_both_geometries
@pytest.mark.parametrize("seed", SEEDS)
def test_random_graph(geometry, seed):
    function, args = random_case(seed, LONG) if seed % 2 else random_case(seed)
    assert_same(opencl(geometry), function, *args)
