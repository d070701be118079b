"""An error in a late trip names its line and commits nothing, and the function goes on working."""

import os
import signal
import threading

import numpy as np
import pytest

import dualcast as dc
from dualcast._compiler import program
from dualcast_numpy import _pool


@pytest.fixture(autouse=True)
def _no_interpreter(monkeypatch):
    """It would take seconds to get to a late trip, so the native code must report by itself."""
    monkeypatch.delattr(program, "_interpreted")


def counting(function):
    """The function compiled with a write to a cell, which must not outlast an error."""
    calls = dc.State(np.int64(0))

    @dc.jit
    def counted(*args):
        calls.value = calls.value + 1
        return function(*args)

    return counted, calls


@pytest.mark.parametrize("transform", [lambda f: f, dc.grad])
@pytest.mark.parametrize("shape", [(-1,), (-1, 3)])
def test_an_index_out_of_range(transform, shape):
    def f(u, places):
        def step(u, i):
            u = u.copy()
            u[i] = u[0] * 2
            return u, None

        return np.sum(dc.scan(step, u, places)[0])

    (compiled, calls), places = counting(transform(f)), np.arange(1, 100_000)
    places[90_000] = -100_001
    with pytest.raises(IndexError, match=r"index -100001 is out(?s:.*)u\[i\] = u\[0\] \* 2"):
        compiled(u := np.ones(100_000), places.reshape(shape))
    assert (calls.value, u.sum()) == (0, 100_000)
    assert np.max(compiled(u, np.arange(1, 100_000).reshape(shape))) == 199_999
    assert calls.value == 1


@pytest.mark.parametrize(
    "transform", [lambda f: f, dc.grad, lambda f: lambda a: dc.vmap(f)(a[None])]
)
@pytest.mark.parametrize("size", [3, 30])
def test_a_singular_matrix(transform, size):
    def f(matrices):
        def step(x, a):
            return np.linalg.solve(a, x), None

        return np.sum(dc.scan(step, np.ones(size), matrices)[0])

    (compiled, calls), matrices = counting(transform(f)), np.stack([np.eye(size)] * 9)
    matrices[7, 1] = matrices[7, 0]
    with pytest.raises(np.linalg.LinAlgError, match=r"Singular(?s:.*)np.linalg.solve\(a, x\)"):
        compiled(matrices)
    assert calls.value == 0
    assert np.isfinite(compiled(np.stack([np.eye(size)] * 9))).all()


def test_a_matrix_that_is_not_positive_definite():
    factors = dc.jit(lambda xs: dc.scan(lambda _, a: (None, np.linalg.cholesky(a)), None, xs)[1])
    with pytest.raises(np.linalg.LinAlgError, match=r"not positive definite(?s:.*)factors = "):
        factors(np.stack([np.eye(2), -np.eye(2)]))


def growing(x):
    return dc.while_loop(lambda v: v < 4, lambda v: v * v + v, x)


@pytest.mark.skipif(os.name != "posix", reason="it sends a signal")
def test_ctrl_c_stops_an_endless_loop():
    compiled, calls = counting(lambda xs: dc.scan(lambda _, x: (None, growing(x)), None, xs)[1])
    assert compiled(np.ones(3)).tolist() == [6, 6, 6]
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGINT)).start()
        with pytest.raises(KeyboardInterrupt) as caught:
            compiled(np.array([1.0, 0.0, 1.0]))
    finally:
        signal.signal(signal.SIGINT, before)
    assert "dc.while_loop(lambda v: v < 4" in caught.value.__notes__[0]
    assert calls.value == 1
    assert compiled(np.ones(3)).tolist() == [6, 6, 6]


def test_a_tape_past_memory(monkeypatch):
    monkeypatch.setattr(_pool, "MEMORY", 1 << 22)
    compiled, calls = counting(dc.grad(growing))
    with pytest.raises(MemoryError, match=r"tape(?s:.*)dc.while_loop\(lambda v: v < 4(?s:.*)Fix"):
        compiled(0.0)
    assert calls.value == 0
    assert compiled(1.0) == 15
