"""Slices and indices whose positions are traced: their meaning, their errors and their graphs."""

import itertools

import numpy as np
import pytest

import dualcast as dc
import dualcast.numpy as dnp
from core.numpy.oracle import assert_same, total
from dualcast._base.types import type_of
from dualcast._engine.boundary import lower
from dualcast._engine.handles import handle
from dualcast._engine.ops import structure as st
from dualcast._engine.stage import trace_closed

X = np.random.default_rng(0).normal(size=(9, 8, 3))
INDICES = {
    "ahead": lambda t: np.s_[t : t + 3],
    "behind": lambda t: np.s_[t - 2 : t],
    "block": lambda t: np.s_[t * 2 : (t + 1) * 2],
    "stepped": lambda t: np.s_[t : t + 2 * 2 : 2],
    "backwards": lambda t: np.s_[t + 3 : t : -1],
    "from-the-end": lambda t: np.s_[-t - 2 : -t],
    "not-affine": lambda t: np.s_[t * t // 2 : t * t // 2 + 2],
    "columns": lambda t: np.s_[:, t : t + 2],
    "both": lambda t: np.s_[t : t + 2, None, t - 1 : t + 2, 1],
    "with-a-scalar": lambda t: np.s_[1:, t, :2],
    "with-an-array": lambda t: np.s_[[4, 0, 4], t : t + 2, [0, 1, 0]],
    "between": lambda t: np.s_[t : t + 2, [1, 1, 5]],
    "column": lambda t: np.s_[:, t],
    "element": lambda t: np.s_[t, -t, 1],
    "empty": lambda t: np.s_[t:t],
    "false": lambda t: np.s_[t : t + 2, False],
}
STARTS = np.array([2, 3])


def accesses(index):
    def f(x, t):
        y, z = x.copy(), x.copy()
        y[index(t)] = np.sin(x[index(t)])
        z[index(t)] += y[index(t)] ** 2
        return x[index(t)], y, z

    return f


def stacked(results):
    return dc.tree_map(lambda *xs: np.stack(xs), *results)


def by_scan(f):
    return lambda x, ts: dc.scan(lambda _, t: (0.0, f(x, t)), 0.0, ts)[1]


OVER_STARTS = {
    "jit": lambda f: lambda x, ts: stacked([*map(dc.jit(f), [x] * ts.shape[0], ts)]),
    "vmap": lambda f: dc.vmap(f, (None, 0)),
    "jit-vmap": lambda f: dc.jit(dc.vmap(f, (None, 0))),
    "jit-scan": lambda f: dc.jit(by_scan(f)),
}


@pytest.mark.parametrize("transform", OVER_STARTS)
@pytest.mark.parametrize("index", INDICES)
def test_values_and_gradients(index, transform):
    f = accesses(INDICES[index])
    both = lambda x, t: (f(x, t), dc.grad(total(lambda x: f(x, t)))(x))
    # With plain ints these are static slices, whose gradients test_indexing.py checks.
    expected = stacked([both(X, int(t)) for t in STARTS])
    assert_same(OVER_STARTS[transform](both)(X, STARTS), expected)


@pytest.mark.parametrize("step", [1, 2, -1, -3])
def test_a_window_is_what_python_takes_or_raises(step):
    x = np.arange(6.0)
    for distance, start in itertools.product(range(-7, 8), range(-9, 9)):
        expected = x[start : start + distance : step]
        f = dc.vmap(lambda x, t, d=distance: x[t : t + d : step], (0, 0))
        try:
            assert f(x[None], np.array([start]))[0].tolist() == expected.tolist()
        except dc.TracingError:
            is_whole = len(expected) == len(range(0, distance, step))
            assert not is_whole or not -6 <= start < 6 or (start < 0) != (start + distance < 0)


def test_a_window_off_the_end_names_the_line():
    def f(x, t):
        return x[t : t + 3]

    with pytest.raises(dc.TracingError, match="starts at 7 does not take 3 elements") as caught:
        dc.jit(f)(X, np.int64(7))
    assert f"{f.__code__.co_firstlineno + 1}" in str(caught.value)


def test_a_narrow_bound_that_wraps_raises():
    f = dc.jit(lambda x, t: x[t : t + 3])
    assert f(np.arange(300.0), np.uint8(5)).tolist() == [5, 6, 7]
    with pytest.raises(dc.TracingError, match="starts at 254"):
        f(np.arange(300.0), np.uint8(254))


@pytest.mark.parametrize("transform", ["jit", "vmap", "jit-vmap"])
@pytest.mark.parametrize("f", [lambda x, t: x[t:], lambda x, t: x[1:t], lambda x, t: x[t : 2 * t]])
def test_a_length_that_varies_is_refused(f, transform):
    with pytest.raises(dc.TracingError, match=r"length of this slice(.|\n)*x\[t : t \+ k\]"):
        OVER_STARTS[transform](f)(X, STARTS)


def test_bounds_from_two_vmaps_over_one_array_differ():
    def f(x, ts):
        return dc.vmap(lambda a: dc.vmap(lambda b: x[a : b + 2])(ts))(ts)

    with pytest.raises(dc.TracingError, match="length of this slice"):
        dc.jit(f)(X, STARTS)


def test_bounds_from_nested_levels():
    def f(x, ts):
        def outer(a):
            stop = a + 2
            inner = dc.vmap(lambda b: x[a + b : stop + b])(ts)
            return inner, by_scan(lambda x, _: x[a:stop])(x, ts)

        return dc.vmap(outer)(ts)

    expected = [[[X[a + b * k : a + b * k + 2] for b in STARTS] for a in STARTS] for k in (1, 0)]
    assert_same(dc.jit(f)(X, STARTS), tuple(map(np.array, expected)))


def test_a_bound_that_is_looked_up_twice():
    f = dc.jit(lambda x, starts, i: x[starts[i] : starts[i] + 2])
    assert_same(f(X, STARTS, np.int64(1)), X[3:5])


def test_an_eager_scan_steps_in_python_where_a_window_is_cut_short():
    x = np.arange(6.0)

    def f(x):
        return dc.scan(lambda c, t: (c + np.sum(x[t : t + 3] ** 2), None), 0.0, np.arange(6))[0]

    expected = lambda x: sum(np.sum(x[t : t + 3] ** 2) for t in range(6))
    assert_same(dc.value_and_grad(f)(x), (expected(x), 2 * x * [1, 2, 3, 3, 3, 3]))


def test_windows_in_while_loop_and_cond():
    def f(x):
        def step(carry):
            t, y = carry[0], carry[1].copy()
            y[t : t + 2] += dc.cond(t > 0, lambda: y[t - 1 : t + 1] * x[t], lambda: x[t : t + 2])
            return t + 1, y

        return dc.while_loop(lambda carry: carry[0] < 4, step, (0, dnp.array(x)))[1]

    x = np.linspace(0.5, 1, 6)
    y = x.copy()
    for t in range(4):
        y[t : t + 2] += y[t - 1 : t + 1] * x[t] if t else x[:2]
    assert_same(dc.jit(f)(x), y)
    dc.testing.check_grads(dc.jit(f), (x,), order=1)


@pytest.mark.parametrize("device", dc.backends())
def test_on_a_device(device):
    f, x = accesses(INDICES["both"]), X.astype(np.float32)
    expected = stacked([f(x, int(t)) for t in STARTS])
    for transform in ("jit", "vmap"):
        found = OVER_STARTS[transform](f)(*dc.to_device((x, STARTS), device))
        for a, b in zip(found, expected):
            np.testing.assert_allclose(dc.to_numpy(a), b, atol=1e-5)


def large_nodes(f):
    """The primitives that have an operand or a result as large as ``x``."""
    types = [type_of(np.empty((90, 80, 3))), type_of(np.int64(0))]
    graph = trace_closed(lambda x, t: [lower(f(handle(x), handle(t)))], types)
    sizes = lambda node: [type_of(x).size for x in node.inputs + node.outputs]
    return [node.primitive for node in graph.nodes if types[0].size in sizes(node)]


@pytest.mark.parametrize("name", [name for name in INDICES if name not in ("empty", "false")])
def test_an_access_is_one_primitive_on_the_array(name):
    index = INDICES[name]

    def add(x, t):
        x[index(t)] += 1
        return x

    assert large_nodes(lambda x, t: x[index(t)]) == [st.gather]
    assert large_nodes(add) == [st.gather, st.put]
    pullback = large_nodes(dc.grad(lambda x, t: np.sum(x[index(t)])))
    assert pullback == [st.scatter] or pullback[0] is st.scatter


@pytest.mark.parametrize(
    "write",
    [lambda x, t: np.put(x, [t, 7], 1.0), lambda x, t: np.multiply.at(x, ([3, 3], t), 2.0)],
)
def test_other_writes_are_one_put(write):
    assert set(large_nodes(lambda x, t: write(x, t) or x)) - {st.gather} == {st.put}
