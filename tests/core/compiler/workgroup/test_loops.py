"""A scan as one launch. ``DUALCAST_TEST_SEEDS=start:stop`` runs other random scans."""

import math
import os

import numpy as np
import pytest

import dualcast as dc
from core.compiler.graphs import graph_of
from core.compiler.test_scans import cell_gradient, random_scan
from core.compiler.workgroup.support import assert_same, in_both_geometries, opencl, run
from dualcast._compiler.runtime import device_scans
from dualcast._compiler.workgroup import single_kernel
from dualcast._engine.interpreter import interpret

SEEDS = range(*map(int, os.environ.get("DUALCAST_TEST_SEEDS", "6:7").split(":")))


@pytest.fixture(autouse=True)
def _small_blocks(monkeypatch):
    monkeypatch.setattr(device_scans, "_WORTH_A_BLOCK", 1)


@pytest.fixture
def launches(monkeypatch):
    """Starts a list of the number of groups in each of a backend's launches."""

    def watch(backend):
        groups, launch = [], backend.launch

        def noting(function, geometry, *rest):
            groups.append(geometry.groups)
            launch(function, geometry, *rest)

        monkeypatch.setattr(backend, "launch", noting)
        return groups

    return watch


def recurrence(reverse):
    def step(w, h, x):
        h = (h @ w + x + h.sum(1, keepdims=True)) % 5
        return h, h

    return lambda scan, w, h, xs: scan(lambda h, x: step(w, h, x), h, xs, reverse=reverse)


def plain_scan(step, h, xs, reverse):
    order, ys = -1 if reverse else 1, []
    for x in xs[::order]:
        h, y = step(h, x)
        ys.append(y)
    return h, np.stack(ys[::order])


def check_recurrence(device, steps, rows, reverse=False):
    rng, f = np.random.default_rng(0), recurrence(reverse)
    args = [rng.integers(4, size=s).astype("f") for s in ((5, 5), (rows, 5), (steps, rows, 5))]
    found = dc.jit(lambda *xs: f(dc.scan, *xs))(*dc.to_device(args, device))
    for out, expected in zip(dc.to_device(found, "numpy"), f(plain_scan, *args), strict=True):
        np.testing.assert_array_equal(out, expected, strict=True)


@in_both_geometries
@pytest.mark.parametrize("seed", SEEDS)
def test_a_random_scan(geometry, seed):
    function, args = random_scan(seed)
    assert_same(opencl(geometry), function, *args)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_random_scan_as_a_sequence_of_launches(seed, monkeypatch):
    monkeypatch.setattr(single_kernel, "_pays", lambda *_: False)
    function, args = random_scan(seed)
    assert_same(opencl(), function, *args)


@pytest.mark.parametrize(
    ("geometry", "rows", "groups"), [("cpu", 1, 1), ("cpu", 7, 2), ("gpu", 12, 3)]
)
def test_a_scan_is_one_launch_of_one_kernel_whatever_its_length(geometry, rows, groups, launches):
    backend = opencl(geometry)
    check_recurrence(backend.name, 2, rows)
    built, seen = len(backend.sources), launches(backend)
    for steps in (3, 20):
        check_recurrence(backend.name, steps, rows)
    assert seen == [groups] * 2
    assert len(backend.sources) == built
    for steps in (3, 20):
        check_recurrence(backend.name, steps, rows, reverse=True)
    assert seen[2::2] == [groups] * 2  # each is followed by a copy that turns the rows round
    assert len(seen) == 6


@pytest.mark.parametrize(
    ("rows", "depth", "columns", "units"), [(3, 70, 21, 64), (7, 37, 300, 1), (6, 50, 9, 3)]
)
def test_products_in_a_gpus_loop(rows, depth, columns, units, launches):
    """Work-items share long sums, and weights in column order are turned first."""

    def f(scan, w, xs):
        step = lambda h, x: ((h + (x + h[:, :1]) @ w.T) % 7 + 1, h)
        return scan(step, xs[0] @ w.T, xs, reverse=False)[0]

    rng = np.random.default_rng(0)
    args = [rng.integers(4, size=s).astype("f") for s in ((columns, depth), (3, rows, depth))]
    backend = opencl("gpu", compute_units=units)
    seen = launches(backend)
    found = dc.jit(lambda *xs: f(dc.scan, *xs))(*dc.to_device(args, backend.name))
    np.testing.assert_array_equal(dc.to_numpy(found), f(plain_scan, *args), strict=True)
    assert len(seen) == 3
    assert "turned" in backend.sources[-1]


def test_the_launches_of_a_gradient_do_not_grow_with_the_length(launches):
    backend, counts = opencl(), []
    seen = launches(backend)
    for steps in (3, 12):
        function, args = cell_gradient(steps, 8, 5)
        wanted = interpret(graph_of(function, *args), args)
        for found, expected in zip(run(backend, function, *args), wanted, strict=True):
            np.testing.assert_allclose(found, expected, rtol=1e-3, atol=1e-5)
        counts.append(len(seen) - sum(counts))
    assert counts[0] == counts[1]


@in_both_geometries
def test_a_check_that_fails_in_a_late_step_raises(geometry, launches):
    @dc.jit
    def f(h, xs):
        return dc.scan(lambda h, x: (h + dc.broadcast(math.sqrt, x + h), None), h, xs)[0]

    backend, h, xs = opencl(geometry), np.zeros(64, "f"), np.zeros((9, 64), "f")
    seen = launches(backend)
    assert not dc.to_device(f(*dc.to_device((h, xs), backend.name)), "numpy").any()
    assert len(seen) == 1
    xs[7, 50] = -1
    with pytest.raises(ValueError, match="50"):
        f(*dc.to_device((h, xs), backend.name))


def test_a_counter_comes_back_to_the_host(launches):
    def f(h, xs):
        return dc.scan(lambda c, x: ((c[0] + x * c[1], c[1] + 1), None), (h, np.float32(0)), xs)[0]

    backend = opencl()
    seen = launches(backend)
    total, count = f(*dc.to_device((np.zeros(3, "f"), np.ones((30, 3), "f")), backend.name))
    assert len(seen) < 5
    assert (type(count), count) == (np.float32, 30)
    assert dc.to_device(total, "numpy").tolist() == [435] * 3


def test_copies_and_views_of_a_scan_on_the_host_stay_there():
    def f(x, start, xs):
        total, ys = dc.scan(lambda c, row: (c + row, c), start, xs)
        return x * 2, total, total, ys, ys.T, ys[1:]

    x, *others = np.ones(2, "f"), np.arange(3.0), np.arange(4.0)
    _, *found = dc.jit(f)(dc.to_device(x, opencl(float64=False).name), *others)
    ys = np.arange(3.0) + np.array([[0], [0], [1], [3]])
    for out, expected in zip(found, [ys[0] + 6, ys[0] + 6, ys, ys.T, ys[1:]], strict=True):
        assert type(out) is np.ndarray
        np.testing.assert_array_equal(out, expected, strict=True)


def test_draws_in_a_scan_leave_the_random_state_as_on_the_host(launches):
    def draws(device):
        dc.seed(3)
        step = lambda h, x: (h + x * dc.random.uniform(x.shape, dtype=np.float32), None)
        total, _ = dc.scan(step, *dc.to_device((np.zeros(3, "f"), np.ones((9, 3), "f")), device))
        return [*dc.to_device(total, "numpy"), *dc.random.uniform(2)]

    backend = opencl()
    seen = launches(backend)
    assert draws(backend.name) == draws("numpy")
    assert len(seen) < 9


def test_it_is_stepped_where_launches_are_cheap_beside_the_work(monkeypatch, launches):
    monkeypatch.setattr(single_kernel, "_WORTH_A_LAUNCH", 1)
    backend = opencl(compute_units=64)
    seen = launches(backend)
    check_recurrence(backend.name, 6, 4)
    assert len(seen) > 6
    check_recurrence(backend.name, 7, 4, reverse=True)


def test_it_is_stepped_where_its_arrays_are_too_many_for_one_kernel(launches):
    backend = opencl(argument_bytes=56)
    seen = launches(backend)
    check_recurrence(backend.name, 6, 4)
    assert len(seen) > 6
