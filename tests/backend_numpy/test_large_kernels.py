"""The loops that only large kernels get: without masks, and writing past the caches."""

import math

import numpy as np
import pytest

from core.compiler.graphs import Spy, assert_same, random_case, run
from dualcast._engine.ops import scalar, structure
from dualcast.extend import routine
from dualcast_numpy._backend import NumpyBackend
from dualcast_numpy._native import jit, tiling


@pytest.fixture
def tilings(monkeypatch):
    """The tilings that are chosen during the test."""
    chosen, choose = [], tiling.choose
    monkeypatch.setattr(tiling, "choose", lambda *args: chosen.append(choose(*args)) or chosen[-1])
    return chosen


@pytest.mark.parametrize("has_masks", [False, True])
def test_random_graphs_in_loops_without_masks(has_masks, tilings, monkeypatch):
    monkeypatch.setattr(tiling, "_WORTH_PEELING", 0)
    backend = NumpyBackend(jit.host()._replace(lanes=8, has_masks=has_masks))
    for seed in range(12):
        function, args = random_case(3000 + 100 * has_masks + seed, (1, 3, 32, 37, 300))
        assert_same(function, *args, backend=backend)
    assert sum(chosen.peeled for chosen in tilings) > 10


def by_rows(x, row):
    return [x * row, x + row, structure.sum_(x * row, axes=(1,))]


def by_columns(x, row):
    return [x * row, structure.sum_(x + row, axes=(0,))]


def side_by_side(x, row):
    return [structure.concat(row, x * row, axis=1)]


@pytest.mark.parametrize("lanes", [8, 16])
@pytest.mark.parametrize("dtype", [np.float32, np.int64])
@pytest.mark.parametrize(
    ("function", "length", "streamed"),
    [
        (by_rows, 1024, True),
        (by_rows, 1023, True),
        (by_rows, 16385, True),
        (by_rows, 77, False),
        (by_columns, 1024, True),
        (by_columns, 1023, False),
        (side_by_side, 1024, True),
    ],
)
def test_outputs_that_go_past_the_caches(function, length, streamed, dtype, lanes, tilings):
    rng = np.random.default_rng(length)
    rows = (13 << 20) // (length * np.dtype(dtype).itemsize)
    x, row = (rng.integers(-3, 4, (rows, n)).astype(dtype) for n in (length, 1))
    assert_same(function, x, row, backend=NumpyBackend(jit.host()._replace(lanes=lanes)))
    assert any(chosen.streamed is not None for chosen in tilings) == streamed


def test_a_float32_sum_in_runs_does_not_drift():
    x = np.full(3_000_001, 0.1, np.float32)
    (total,) = run(lambda x: [structure.sum_(x, axes=(0,))], x)
    assert math.isclose(total, float(x[0]) * len(x), rel_tol=3e-7)


@pytest.mark.parametrize(("plane", "rows"), [((7, 7), (2000, 7)), ((2, 7), (2, 2000))])
def test_small_planes_are_taken_in_order_unless_they_are_tiny(plane, rows):
    x, spy = np.arange(2000.0 * 81).reshape(2000, 9, 9), Spy()
    key = (range(2000), *map(range, plane))
    assert_same(lambda x: [scalar.negative(structure.slice_(x, key=key))], x, backend=spy)
    assert [call.kernel.rows for call in spy.steps(routine.Call)] == [rows]
