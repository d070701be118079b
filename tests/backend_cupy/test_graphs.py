"""From its second run on, a compiled call is one CUDA graph, or launches packed beforehand."""

import copy
import gc
import math
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import dualcast as dc
import dualcast_layers as nn
from backend_cupy.support import require_tools

require_tools()

import cupy
from cupy.cuda import runtime

from backend_cupy.stand_in import GRAPHS, on_gpu, registered
from dualcast_cupy import _plans
from dualcast_cupy._backend import CuPyBackend


def network(w, x):
    hidden = np.tanh(x @ w)
    return np.sum((hidden - hidden.mean(0)) ** 2 @ w.T)


def arguments(seed, rows=5):
    rng = np.random.default_rng(seed)
    return rng.standard_normal((3, 4)), rng.standard_normal((rows, 3))


def assert_right_on_each_call(function, make, calls=4):
    """Earlier results are kept, so that each call gets new addresses, and checked at the end."""
    jitted = dc.jit(function)
    found = [jitted(*map(on_gpu, make(seed))) for seed in range(calls)]
    for seed, results in enumerate(found):
        for ours, theirs in zip(dc.to_numpy(results), function(*make(seed)), strict=True):
            assert_allclose(ours, theirs, rtol=1e-11, atol=1e-12)
    return jitted


def queued(gpu, call, *args):
    gpu.log.clear()
    call(*args)
    return [name for name, *_ in gpu.log]


@pytest.fixture
def own_gpu():
    """A backend that has recorded nothing, for tests that change how it would."""
    with registered(CuPyBackend()) as machine:
        yield machine


def test_a_training_step_is_one_graph_and_allocates_only_its_results(gpu):
    huber = dc.elementwise(lambda r: 0 if math.isnan(r) else r * r / 2 if abs(r) < 1 else abs(r))

    first = nn.Sequential(nn.Linear(8, 32), nn.BatchNorm1d(32), nn.ReLU(), nn.Linear(32, 1))

    def losses_on(device):
        model = copy.deepcopy(first).to(device)
        optimiser = nn.Adam(model, lr=1e-2)

        @dc.jit
        def step(x):
            loss, slopes = dc.value_and_grad(lambda m: np.mean(huber(m(x) - x[:, :1])))(model)
            optimiser.step(slopes)
            return loss

        batches = np.random.default_rng(0).standard_normal((6, 16, 8), np.float32)
        return [step(dc.to_device(x, device)) for x in batches], step

    (ours, step), (theirs, _) = losses_on("cupy"), losses_on("numpy")
    assert_allclose(dc.to_numpy(ours), theirs, rtol=1e-3)
    x, sizes = on_gpu(np.ones((16, 8), np.float32)), []
    cupy.cuda.set_allocator(lambda size: sizes.append(size) or gpu.allocate(size))
    assert queued(gpu, step, x) == ["graph"]
    # The loss; six parameters with two moments each; two statistics and their count; and two
    # scalars of Adam's, which are sent from the host.
    assert len(sizes) == 1 + 6 * 3 + 3 + 2


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, {"graph"}),
        ({"_BYTES_PER_LAUNCH": 1}, {"gemm", "kernel"}),
        ({"_WORTH_A_GRAPH": 1000}, {"gemm", "kernel"}),
        ({"_LARGEST_SHARE": 0}, {"gemm", "kernel"}),
        ({"WORKSPACE_BYTES": 0}, {"graph"}),
    ],
)
def test_each_way_of_replaying_follows_new_arrays(own_gpu, monkeypatch, settings, expected):
    for name, value in settings.items():
        monkeypatch.setattr(_plans, name, value)
    slopes = assert_right_on_each_call(dc.grad(network, (0, 1)), arguments)
    assert set(queued(own_gpu, slopes, *map(on_gpu, arguments(9)))) == expected


def test_large_arrays_are_not_copied_but_given_to_the_nodes(own_gpu, monkeypatch):
    def centred(w, x):
        for _ in range(3):
            x, w = x - x.mean(0) * w.sum(), w - w.max()
        return x * x.sum(), w

    monkeypatch.setattr(_plans, "_BYTES_PER_LAUNCH", 100)
    jitted = assert_right_on_each_call(centred, lambda seed: arguments(seed, rows=200))
    assert queued(own_gpu, jitted, *map(on_gpu, arguments(9, rows=200))) == ["graph"]


@pytest.mark.parametrize("dtype", [np.uint8, np.int16, np.float32])
@pytest.mark.parametrize("start", [0, 1, 16])
def test_a_graph_copies_any_bytes_at_any_alignment(gpu, dtype, start):
    def chain(x):
        for _ in range(4):
            x = np.maximum(x, x[::-1].min()) + x
        return x

    jitted, whole = dc.jit(chain), (np.arange(20_000) % 7).astype(dtype)
    for shift in range(3):
        found = jitted(on_gpu(whole + shift)[start : start + 17_001])
        assert_array_equal(found.get(), chain((whole + shift)[start : start + 17_001]))
    assert gpu.log[-1][0] == "graph"


@pytest.mark.parametrize("view", [np.s_[::-1], np.s_[:, ::2], np.s_[1:, 1:4]])
def test_a_view_is_replayed_on_other_views(gpu, view):
    slope, w = dc.jit(dc.grad(network)), arguments(0)[0]
    for seed in range(4):
        x = np.random.default_rng(seed).standard_normal((5, 3 if view == np.s_[::-1] else 6))
        assert_allclose(slope(on_gpu(w), on_gpu(x)[view]).get(), dc.grad(network)(w, x[view]))


def test_more_arrays_than_one_copying_kernel_takes(gpu):
    def function(*xs):
        total = sum(xs[:8]).max()
        for _ in range(3):
            total = (xs[0] + total).max()
        return [x * total for x in xs]

    assert_right_on_each_call(function, lambda s: [*np.full((510, 2), s) + np.c_[:510]], calls=3)


def test_a_check_fails_as_it_would_on_the_first_call(gpu):
    @dc.jit
    def chain(x, indices):
        roots = dc.broadcast(math.sqrt, x[indices])
        return dc.grad(lambda t: np.sum(t[indices] * roots / roots.sum()))(x)

    x, indices = np.arange(1.0, 5), np.array([3, 0, 3])
    for _ in range(3):
        expected = dc.to_numpy(chain(on_gpu(x), on_gpu(indices)))
    with pytest.raises(IndexError, match="out of bounds"):
        chain(on_gpu(x), on_gpu(np.array([3, 1 << 40, 3])))
    with pytest.raises(ValueError, match=r"math domain error|nonnegative"):
        chain(on_gpu(-x), on_gpu(indices))
    with gpu.using(stream=20) as stream:
        chain(there := on_gpu(x), on_gpu(indices))
        waits, found = stream.waits, chain(there, on_gpu(indices))
        assert stream.waits == waits + 1  # for the one flag of both checks
        assert_array_equal(found.get(), expected)


def test_threads_and_streams_share_a_graph(gpu):
    slope = dc.jit(dc.grad(network))

    def work(seed):
        with gpu.using(stream=30 + seed % 2):
            return dc.to_numpy(slope(*map(on_gpu, arguments(seed))))

    with ThreadPoolExecutor(4) as pool:
        for seed, found in enumerate(pool.map(work, range(24))):
            assert_allclose(found, dc.grad(network)(*arguments(seed)))


@pytest.mark.parametrize(
    ("owner", "step"),
    [
        (runtime, "graphInstantiate"),
        (runtime, "streamBeginCapture"),
        (GRAPHS, "cuStreamGetCaptureInfo_v2"),
        (GRAPHS, "cuGraphExecKernelNodeSetParams_v2"),
    ],
)
def test_a_failed_graph_gives_way_to_launches(own_gpu, monkeypatch, owner, step):
    def fail(*args):
        raise runtime.CUDARuntimeError(901)

    monkeypatch.setattr(owner, step, fail)
    with pytest.warns(dc.PerformanceWarning, match="one by one") as caught:
        slopes = assert_right_on_each_call(dc.grad(network, (0, 1)), arguments)
    assert len(caught) == 1
    assert "graph" not in queued(own_gpu, slopes, *map(on_gpu, arguments(9)))
    assert not own_gpu.captures


def peaked(x):
    """Its temporaries are dead before its results are made."""
    total = np.cumsum(np.cumsum(x * 2)[::-1]).sum()
    return x * total, x + total, x - total


def test_a_call_keeps_no_large_workspace(own_gpu, monkeypatch):
    monkeypatch.setattr(_plans, "WORKSPACE_BYTES", 1000)
    before = own_gpu.used[0]
    jitted = assert_right_on_each_call(peaked, lambda seed: [np.full(5000, seed + 1.0)])
    assert queued(own_gpu, jitted, on_gpu(np.ones(5000))) == ["graph"]
    gc.collect()
    assert own_gpu.used[0] - before < 4000  # each array has 40,000 bytes


def test_a_call_that_fits_once_fits_again(own_gpu, monkeypatch):
    monkeypatch.setattr(_plans, "WORKSPACE_BYTES", 1000)
    jitted, x, peaks = dc.jit(peaked), on_gpu(np.ones(5000)), []
    gc.collect()
    cupy.cuda.set_allocator(lambda n: peaks.append(own_gpu.used[0] + n) or own_gpu.allocate(n))
    jitted(x)
    monkeypatch.setattr(own_gpu, "room", max(peaks))
    for _ in range(3):
        assert_array_equal(jitted(x)[2].get(), peaked(np.ones(5000))[2])
    assert max(peaks) > own_gpu.room  # a graph would have needed more


def test_a_workspace_that_keeps_moving_gets_few_graphs(own_gpu, monkeypatch):
    monkeypatch.setattr(_plans, "WORKSPACE_BYTES", 0)
    kept, graphs = [], len(GRAPHS.executables)
    cupy.cuda.set_allocator(lambda size: kept.append(own_gpu.allocate(size)) or kept[-1])
    slopes = assert_right_on_each_call(dc.grad(network, (0, 1)), arguments, calls=13)
    assert "graph" not in queued(own_gpu, slopes, *map(on_gpu, arguments(9)))
    assert len(GRAPHS.executables) <= graphs + 4
