"""Eight threads that start on one new function together each get their own right answer."""

import copy
import math
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import dualcast as dc
import dualcast_layers as nn
from core.numpy.oracle import assert_same
from dualcast._transforms.jit import traces
from robustness.training import X, loss, network

THREADS = 8


def together(work):
    """``work(k)`` on each thread, with Python switching between them as often as it can."""
    barrier, interval = threading.Barrier(THREADS), sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(THREADS) as pool:
            return list(pool.map(lambda k: (barrier.wait(), work(k))[1], range(THREADS)))
    finally:
        sys.setswitchinterval(interval)


def halving(a):
    while a > 0.1:
        a = math.sin(a) / 2
    return a


def smooth(x):
    return np.sum(np.tanh(x @ x.T) * 1.25)


def decay(x):
    return np.sum(dc.scan(lambda c, row: (np.sin(c) * row, c), x[0], x)[1])


def by_element(strategy):
    return dc.grad(lambda x: np.sum(dc.broadcast(halving, x, strategy=strategy)))


def on_opencl():
    if "opencl" not in dc.backends():
        pytest.skip("needs an OpenCL device")
    f = dc.jit(lambda x: x * x + 1)
    return lambda x: dc.to_numpy(f(dc.to_device(x.astype(np.float32), "opencl")))


FUNCTIONS = {
    "jit": lambda: dc.jit(dc.value_and_grad(smooth)),
    "pooled arrays": lambda: dc.jit(lambda x: np.sin(x[0, 0] * np.arange(20_000.0))),
    "grad of jit": lambda: dc.grad(dc.jit(smooth)),
    "forward grad": lambda: dc.grad(smooth, mode="forward"),
    "vmap": lambda: dc.vmap(dc.grad(smooth)),
    "scan": lambda: dc.grad(decay),
    "fused": lambda: by_element("fused"),
    "sequential": lambda: by_element("sequential"),
    "a module": lambda: dc.jit(network().eval()),
    "opencl": on_opencl,
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", FUNCTIONS)
def test_from_the_first_call(name):
    def calls(f, k):
        return [f(X[: 3 + k % 2] * (k + i)) for i in range(3)]

    dc.seed(1)
    shared = FUNCTIONS[name]()
    found = together(lambda k: calls(shared, k))
    dc.seed(1)
    alone = FUNCTIONS[name]()
    assert_same(found, [calls(alone, k) for k in range(THREADS)])


@pytest.mark.filterwarnings("error")
def test_threads_that_finish_tracing_together_are_not_told_that_they_retrace(monkeypatch):
    barrier, doubled = threading.Barrier(THREADS, timeout=60), dc.jit(lambda x: x * 2)
    module = sys.modules[type(doubled).__module__]
    monkeypatch.setattr(module, "require_repeatable", lambda *_: barrier.wait())
    monkeypatch.setattr(module, "RETRACES_TO_WARN", 2)
    assert_same(together(lambda k: doubled(X + k)), [(X + k) * 2 for k in range(THREADS)])


@pytest.mark.filterwarnings("ignore:.*keeps retracing")  # each copy is a key
@pytest.mark.parametrize("transform", [lambda f: f, dc.jit], ids=["eager", "jit"])
def test_each_trains_its_own_copy(transform):
    first, step = network()[:2], transform(lambda m, o: o.step(dc.grad(loss)(m)))

    def train(_):
        model = copy.deepcopy(first)
        optimizer = nn.SGD(model, lr=0.1, momentum=0.9)
        for _ in range(2):
            step(model, optimizer)
        return list(model.state_dict().values())

    assert_same(together(train), [train(0)] * THREADS)


@pytest.mark.parametrize("transform", [dc.grad, dc.jit])
def test_a_shared_cell_counts_exactly_the_calls_that_returned(transform):
    counts = dc.State(0), dc.State(np.zeros(2))

    @transform
    def count(x):
        for cell in counts:
            cell.value = cell + 1
        return x * x

    def returns():
        try:
            count(1.0)
        except dc.StateError:
            return False
        return True

    total = sum(together(lambda _: sum(returns() for _ in range(30))))
    assert counts[0].value == total > 0 and counts[1].value.tolist() == [total, total]


@pytest.mark.parametrize("first", [0, np.zeros(()), np.zeros(2), np.zeros(3)], ids=repr)
def test_a_jitted_call_that_loses_one_cell_to_another_thread_says_so(first, monkeypatch):
    cell, store = dc.State(first), traces.store

    @dc.jit
    def count():
        cell.value = cell + 1

    def overtaken(writes, versions):
        with ThreadPoolExecutor(1) as pool:
            pool.submit(setattr, cell, "value", first + 10).result()
        store(writes, versions)

    count()
    monkeypatch.setattr(traces, "store", overtaken)
    with pytest.raises(dc.StateError, match="another thread wrote"):
        count()
    assert np.array_equal(cell.value, first + 10)
