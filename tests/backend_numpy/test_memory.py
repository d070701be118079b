"""Every way of addressing memory, on arrays that end at a page which may not be touched."""

import ctypes
import math
import mmap
import os

import numpy as np
import pytest

from core.compiler.graphs import assert_same, random_case
from dualcast._engine.ops import structure as st
from dualcast._engine.ops.reductions import max_
from dualcast_numpy._backend import NumpyBackend
from dualcast_numpy._native import jit

pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs mprotect")


def fenced(shape, dtype, at_end=True):
    """An array that starts just after, or ends just before, an inaccessible page."""
    page, size = mmap.PAGESIZE, math.prod(shape) * np.dtype(dtype).itemsize
    room = -(-size // page) * page
    memory = np.frombuffer(mmap.mmap(-1, room + 2 * page), np.uint8)
    for start in (0, page + room):
        address = ctypes.c_void_p(memory.ctypes.data + start)
        assert ctypes.CDLL(None).mprotect(address, ctypes.c_size_t(page), 0) == 0
    start = page + room - size if at_end else page
    return memory[start : start + size].view(dtype).reshape(shape)


def fenced_copy(array, at_end=True):
    copy = fenced(array.shape, array.dtype, at_end)
    copy[...] = array
    return copy


class Fenced(NumpyBackend):
    def empty(self, shape, dtype, device):
        return fenced(shape, dtype)


@pytest.fixture(scope="module", params=[(16, True), (8, False)], ids=["masks", "branches"])
def backend(request):
    lanes, has_masks = request.param
    return Fenced(jit.host()._replace(lanes=lanes, has_masks=has_masks))


VIEWS = {
    "dense": lambda x: x,
    "reversed": lambda x: x[::-1, ::-1],
    "stepped": lambda x: x[:, ::2],
    "sparse": lambda x: x[::3, ::-7],
    "transposed": lambda x: x.T,
}


@pytest.mark.parametrize("view", VIEWS)
@pytest.mark.parametrize("shape", [(21, 3), (67, 131)])
def test_layouts(backend, view, shape):
    def function(x, column, row):
        y = x * column + row
        key = (range(x.shape[0]), range(x.shape[1])[::-2])
        sums = [st.sum_(y, axes=axes) for axes in [(0,), (1,)]]
        return [y, *sums, max_(y, axes=(0, 1)), st.update(x, st.slice_(y, key=key), key=key)]

    numbers = np.random.default_rng(0).integers(-9, 9, shape).astype(np.float32)
    for at_end in (True, False):
        x = VIEWS[view](fenced_copy(numbers, at_end))
        assert_same(function, x, fenced_copy(x[:, :1]), fenced_copy(x[0]), backend=backend)


@pytest.mark.parametrize("dtype", [bool, np.int16, np.float64])
def test_transposing_other_widths(backend, dtype):
    x = fenced_copy(np.random.default_rng(0).integers(0, 2, (2, 70, 19)).astype(dtype))
    assert_same(lambda x: [st.transpose(x, axes=(2, 0, 1))], x, backend=backend)
    assert_same(lambda x: [x + x], x.transpose(0, 2, 1), backend=backend)


@pytest.mark.parametrize("seed", range(3000, 3010))
def test_random_graphs(backend, seed):
    function, args = random_case(seed)
    assert_same(function, *(fenced_copy(arg, seed % 2) for arg in args), backend=backend)
