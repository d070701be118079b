"""Reductions, gathers, branches, loops and checks. Oclgrind runs this file too."""

import numpy as np
import pytest

from core.compiler.graphs import INT, each, loop
from core.compiler.workgroup.support import assert_same, in_both_geometries, opencl, run
from dualcast._engine.ops import scalar as s
from dualcast._engine.ops import structure as st
from dualcast._engine.ops.chain import cast, select
from dualcast._engine.ops.reductions import max_, min_
from dualcast.extend import ArgumentError, BackendError

pytestmark = in_both_geometries


def whole(*shape):
    return np.random.default_rng(0).integers(-4, 5, shape).astype(np.float32)


@pytest.mark.parametrize("shape", [(37, 5), (3, 1100), (140, 67)])
def test_every_reduction_of_a_matrix_beside_a_store(geometry, shape):
    x = whole(*shape)
    x[1, 2] = np.nan

    def function(x):
        sums = [st.sum_(s.floor(x / 2), axes=axes) for axes in [(0,), (1,)]]
        return [x + 1, *sums, max_(x, axes=(0,)), min_(x, axes=(1,))]

    assert_same(opencl(geometry), function, x)
    totals = lambda x: [st.sum_(x, axes=(0, 1)), max_(s.less(3, x), axes=(0, 1))]
    assert_same(opencl(geometry), totals, whole(*shape))


def test_reductions_over_any_axes_at_once(geometry):
    patterns = [(0,), (1,), (0, 2), (1, 3), (0, 1, 2)]
    function = lambda x: [st.sum_(x, axes=axes) for axes in patterns]
    assert_same(opencl(geometry), function, whole(3, 4, 5, 18))


def test_sums_keep_selection_zeros_and_infinities(geometry):
    x = np.full((140, 67), -0.0, np.float32)
    x[0, 0], x[5, 5], x[7, 7], x[9, 7] = 0.0, np.inf, np.inf, -np.inf
    function = lambda x: [st.sum_(x, axes=axes) for axes in [(0,), (1,)]]
    assert_same(opencl(geometry), function, x, zeros_too=True)


def test_strided_operands(geometry):
    a, b = whole(70, 33).T, whole(66, 70)[::-2]
    assert_same(opencl(geometry), lambda a, b, c: [a * b + c], a, b, whole(33, 1))


def test_gathers_clamp_their_indices(geometry):
    rows, columns = np.array([[-9], [2], [1 << 40]]), np.arange(-3, 17)
    assert_same(opencl(geometry), lambda *xs: [st.gather(*xs)], whole(4, 9), rows, columns)


def test_costly_branches(geometry):
    def function(x, flags):
        costly = select(s.less(x, 2), s.rint(s.tanh(x) * 3.3), x)
        return [select(s.less(flags, 0), costly, s.rint(s.sin(x * 1e6) * 3.3))]

    assert_same(opencl(geometry), function, np.sort(whole(5, 150)), whole(5, 1))


def doubled_past(limit, x):
    return each(lambda v: loop(lambda v: s.less(v, limit), lambda v: [v * 2], v), x)


def test_nested_loops_whose_carries_swap(geometry):
    def body(table, count, a, b):
        (inner,) = loop(lambda n: s.less(n, 3), lambda n: [n + 1.0], count)
        return [count + 1.0, b, a + inner + st.gather(table, cast(count, INT))]

    def kernel(table, x):
        return loop(lambda _, count, a, b: s.less(count, 4), body, table, x, x, x * 0)

    def function(table, x):
        outs = each(kernel, x, tables=[table])
        return [*outs, st.sum_(outs[1], axes=(1,))]

    assert_same(opencl(geometry), function, whole(5), whole(3, 70))


def test_the_iteration_limit(geometry, monkeypatch):
    backend, function = opencl(geometry), lambda x: doubled_past(1024, x)
    x = np.ones(70, np.float32)
    monkeypatch.setenv("DUALCAST_MAX_ITERATIONS", "10")
    np.testing.assert_array_equal(run(backend, function, x)[0], 1024)
    x[66] = 0.5
    with pytest.raises(BackendError, match=r"limit of 10 iterations(.|\n)*DUALCAST_MAX_ITERATIONS"):
        run(backend, function, x)
    monkeypatch.setenv("DUALCAST_MAX_ITERATIONS", "ten")
    with pytest.raises(ArgumentError, match="DUALCAST_MAX_ITERATIONS is 'ten'"):
        run(backend, function, x)
    monkeypatch.delenv("DUALCAST_MAX_ITERATIONS")
    np.testing.assert_array_equal(run(backend, function, x)[0], 1024)


def test_more_arrays_than_a_launch_has_arguments(geometry):
    def function(table, index, *parts):
        total = sum(parts[1:], parts[0]) + st.gather(table, index)
        return [total, st.sum_(total, axes=(0,))]

    parts = [whole(19) + 1, whole(38)[::-2], whole(19) * 2, whole(1)]
    backend = opencl(geometry, argument_bytes=64)
    assert_same(backend, function, whole(7), np.arange(19) % 7, *parts)
    assert all(" n->" in source for source in backend.sources)
