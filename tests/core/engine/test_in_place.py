"""Eager writes reuse memory: loops cost what they touch, and nothing else can tell."""

import sys
import tracemalloc
import weakref

import numpy as np
import pytest

import dualcast as dc
import dualcast.numpy as dnp
from dualcast._engine import in_place, tape

WIDTH = 4


def recurrence(x, i):
    x[i + 1, 0] = np.sin(x[i, 0]) * x[i + 1, 1]


def rows(x, i):
    row = x[i]
    x[i + 1] = np.sin(row) * row


def added(x, i):
    x[i + 1] += x[i] ** 2


def chained(x, i):
    x[i + 1][2] = x[i][2] * x[i][1]


def halves(x, i):
    rest = x[1:]
    rest[i][0] += rest[i + 1, 1] * x[i, 0]


def by_arrays(x, i):
    x[[i + 1, i + 2, i + 1]] = x[[i, i, i + 1], ::-1] * x[i + 2]


def by_put(x, i):
    np.put(x, [WIDTH * i + 5], x[i, 1] ** 2)


def only_reads(x, i):
    return x[i, 0] * x[np.array([i, i + 1]), 1].sum()


def hvp_by_jvp(f):
    return lambda x: dc.jvp(dc.grad(f), (x,), (x,))


MODES = {
    "grad": dc.grad,
    "jvp": lambda f: lambda x: dc.jvp(f, (x,), (x,)),
    "forward-over-reverse": hvp_by_jvp,
    "reverse-over-reverse": lambda f: dc.grad(lambda x: np.vdot(dc.grad(f)(x), x)),
    "vmap": lambda f: lambda x: dc.vmap(f)(np.stack([x, x])),
    "vmap-of-grad": lambda f: lambda x: dc.vmap(dc.grad(f))(np.stack([x, x])),
    "grad-of-vmap": lambda f: dc.grad(lambda x: dc.vmap(f)(np.stack([x, x])).sum()),
    "nan": lambda f: dc.grad(lambda x: f(x) + x[-1, 0] * np.nan),
}


def large_allocations(f, x):
    """How many calls of built-ins saw memory grow by half of ``x``. Reuse by a pool is unseen."""
    count = level = 0

    def profile(*_):
        nonlocal count, level
        now, peak = tracemalloc.get_traced_memory()
        count, level = count + (peak - level > x.nbytes // 2), now
        tracemalloc.reset_peak()

    tracemalloc.start()
    sys.setprofile(profile)
    try:
        f(x)
    finally:
        sys.setprofile(None)
        tracemalloc.stop()
    return count


@pytest.mark.skipif(in_place._ALONE is None, reason="this Python has no exact reference counts")
@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(
    "step", [recurrence, rows, added, chained, halves, by_arrays, by_put, only_reads]
)
def test_more_steps_make_no_more_large_arrays(step, mode, monkeypatch):
    monkeypatch.setattr("dualcast_numpy._pool.empty", np.empty)

    def count(steps):
        def f(x):
            y, loss = x.copy(), 0.0
            for i in range(steps):
                term = step(y, i)
                loss = loss if term is None else loss + term
            return loss + np.sum(y * y)

        return large_allocations(MODES[mode](f), np.full((20_000, WIDTH), 0.5))

    few = count(3)
    assert 0 < count(9) <= few


@pytest.fixture
def always_in_place(monkeypatch):
    """Makes small arrays take the paths of large ones."""
    monkeypatch.setattr(in_place, "SMALL_BYTES", 0)
    monkeypatch.setattr(in_place, "_FRACTION", 2)
    monkeypatch.setattr(tape, "_DENSE_BYTES", 0)


def random_index(rng, shape):
    def item(n):
        start = int(rng.integers(n))
        span = slice(start, start + int(rng.integers(1, 4)))
        return [start, start - n, span, slice(None), slice(start, None, -2)][rng.integers(5)]

    if rng.random() < 0.2:
        return (*map(item, shape[: rng.integers(len(shape))]), rng.integers(-1, 1, 3))
    return tuple(map(item, shape[: rng.integers(1, len(shape) + 1)]))


def random_program(seed, x):
    """Reads, writes, views, copies and kept references. All that is left counts in the result."""
    rng = np.random.default_rng(seed)
    arrays, loss = [x.copy(), dnp.ones_like(x)], 0.0
    for _ in range(40):
        a, b = (arrays[min(rng.integers(len(arrays), size=2))] for _ in range(2))
        index, other = random_index(rng, a.shape), random_index(rng, b.shape)
        match rng.integers(10):
            case 0 | 1:
                a[index] = np.sin(np.sum(b[other]))
            case 2:
                a[index] += np.cos(a[index]) * np.mean(b[other])
            case 3:
                a[index] = np.flip(a[index])
            case 4:
                loss = loss + np.sum(a[index] * a[index]) * np.mean(b[other])
            case 5 | 6 if np.ndim(a[index]):
                arrays.append(a[index])
            case 7:
                arrays.append([a.copy(), a.T, a * 0.5, a[...], a[None]][rng.integers(5)])
            case 8 if len(arrays) > 2:
                loss = loss + np.sum(np.sin(arrays.pop(rng.integers(1, len(arrays)))))
            case _:
                a[index] *= np.tanh(a[index])
    return loss + sum(np.sum(np.sin(a + k)) for k, a in enumerate(arrays))


def assert_close(found, expected, tolerance=1e-9):
    np.testing.assert_allclose(found, expected, atol=tolerance * (1 + np.max(np.abs(expected))))


@pytest.mark.usefixtures("always_in_place")
@pytest.mark.parametrize("seed", range(30))
def test_random_programs_agree_with_numpy(seed):
    f = lambda x: random_program(seed, x)
    x, v = np.random.default_rng(seed).uniform(-1, 1, (2, 6, 5))
    x.flags.writeable = v.flags.writeable = False
    rise = lambda g, h: g(x + h * v) - g(x - h * v)
    slope = lambda g: (8 * rise(g, 1e-7) - rise(g, 2e-7)) / 12e-7
    value, pullback = dc.vjp(f, x)
    (gradient,) = pullback(1.0)
    assert_close(value, f(x))
    assert_close(np.vdot(gradient, v), slope(f), 1e-6)
    assert_close(pullback(1.0)[0], gradient)
    assert_close(dc.jvp(f, (x,), (v,)), (value, np.vdot(gradient, v)))
    assert_close(MODES["nan"](f)(x)[:-1], gradient[:-1])

    curvature = dc.jvp(dc.grad(f), (x,), (v,))[1]
    assert_close(curvature, slope(dc.grad(f)), 1e-5)
    assert_close(dc.grad(lambda x: np.vdot(dc.grad(f)(x), v))(x), curvature)
    assert_close(dc.grad(lambda x: dc.jvp(f, (x,), (v,))[1])(x), curvature)

    pair, gradients = np.stack([x, v]), [gradient, dc.grad(f)(v)]
    assert_close(dc.vmap(f)(pair), [f(x), f(v)])
    assert_close(dc.vmap(dc.grad(f))(pair), gradients)
    assert_close(dc.grad(lambda xs: dc.vmap(f)(xs).sum())(pair), gradients)


@pytest.mark.usefixtures("always_in_place")
def test_batched_indices_that_repeat():
    def f(x, places):
        y = x.copy()
        for _ in range(3):
            y[places] = np.sin(y[places[::-1]]) * y[places[0]]
        return np.sum(y * y)

    rng = np.random.default_rng(0)
    x, places = rng.normal(size=2000), rng.integers(50, size=(2, 40)) * 40
    found, v = dc.vmap(dc.grad(f), (None, 0))(x, places), rng.normal(size=2000)
    expected = [(f(x + 1e-6 * v, p) - f(x - 1e-6 * v, p)) / 2e-6 for p in places]
    assert_close(found @ v, expected, 1e-6)


@pytest.mark.usefixtures("always_in_place")
def test_complex_parts_are_written_in_place_too():
    def f(x):
        z = x * (1 + 2j)
        for i in range(4):
            kept = z.copy() if i == 2 else z[i : i + 1]
            z[i + 1] = z[i] * kept[0]
            z.imag[i] = kept.real[-1]
        return np.sum(np.abs(z) ** 2)

    x = np.linspace(0.2, 0.7, 6)
    assert_close(dc.value_and_grad(f)(x)[0], f(x))
    dc.testing.check_grads(f, (x,))


def test_what_the_user_or_a_cell_holds_is_never_changed():
    given, seed, cell = np.ones(5000), np.ones(5000), dc.State(np.ones(5000))

    def f(x):
        y = dnp.array(given)
        for i in range(3):
            y[i] = 2 * x[i]
        cell.value = dc.stop_gradient(y)
        y[0], y[1] = x[1], 7.0
        return y

    out, pullback = dc.vjp(f, given)
    assert pullback(seed)[0][:4].tolist() == [0, 1, 2, 0]
    assert out[:4].tolist() == [1, 7, 2, 1]
    assert cell.value[:4].tolist() == [2, 2, 2, 1]
    assert (given == 1).all() and (seed == 1).all()


def test_an_array_is_unshared_only_without_other_references():
    is_unshared = lambda holders: in_place.is_unshared(list.__getitem__, holders, 0)
    assert is_unshared([np.ones(3)]) == (in_place._ALONE is not None)
    for share in (lambda x: x, lambda x: x[:1], memoryview, weakref.ref):
        holders = [np.ones(3)]
        holders.append(share(holders[0]))
        assert not is_unshared(holders)
    local = np.ones(3)
    assert not is_unshared([local])
    assert not is_unshared([local[:]])


def test_a_view_is_written_back_to_where_its_index_now_points():
    def f(x, i):
        y, i = x.copy(), dnp.array(i)
        row = y[i]
        i += 1
        y[i] = row
        return y

    assert dc.jit(f)(np.eye(2), np.int64(0)).tolist() == [[1, 0], [1, 0]]
