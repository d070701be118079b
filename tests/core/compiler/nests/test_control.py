"""Branches and loops stay in native code, in both modes, and keep little."""

import functools
import tracemalloc

import numpy as np
import pytest

import dualcast as dc
from core.compiler.graphs import graph_of
from core.compiler.nests.loops import PYTHON, assert_right, python_calls, routines_of, written
from dualcast._compiler.program import compile_graph
from dualcast._engine.handles import handle
from dualcast._engine.interpreter import interpret
from dualcast.extend import nest, routine
from dualcast_numpy import _pool
from dualcast_numpy._backend import NumpyBackend
from dualcast_numpy._native.nests import escapes
from gradients import assert_close

RNG = np.random.default_rng(1)
SQUARE = RNG.normal(size=(40, 40)) / 7


def branch(flow, h, x):
    return flow.cond(x[0] > 0, lambda h: np.sin(h) * x[1], lambda h: h * 0.9 + x[2], h)


def halving(flow, h, x):
    return flow.while_loop(lambda h: np.sum(h * h) > 0.5, lambda h: np.sin(h) * 0.7, h + x)


def nested_whiles(flow, h, x):
    def outer(state):
        count, h = state
        return count + 1, flow.cond(x[count] > 0, lambda: halving(flow, h, x), lambda: h * x)

    return flow.while_loop(lambda state: state[0] < 1 + (x[3] > 0) * 2, outer, (0, h))[1]


def large_step(flow, h, x):
    wide = lambda h: np.tanh(SQUARE @ np.tile(h, 8) + x[0]).reshape(8, 5).sum(0)
    return flow.cond(x[1] > 0, wide, lambda h: h + x, h)


def orderings(flow, h, x):
    both = np.concatenate([h, x, h * x, np.cos(h + x)])
    picked = both[np.argmax(both)] * x[np.argmin(h)] + np.sort(both)[:5] * np.partition(both, 2)[2]
    return np.tanh(picked + np.cumsum(both)[::4] * 0.1 + both[np.argsort(both)][7:12])


def scatters(flow, h, x):
    total = h * 0.5
    np.add.at(total, (x > 0) * 2 + (x > 0.5), x * h + 1)
    return total


def small_systems(flow, h, x):
    a = np.outer(h, h) + np.diag(2 + x * x)
    terms = np.linalg.solve(a, x) + np.linalg.inv(a)[0] + np.linalg.cholesky(a)[-1]
    return np.tanh(terms + np.linalg.slogdet(a)[1] * 0.1 + 1 / np.linalg.det(a))


STEPS = [branch, halving, nested_whiles, large_step, orderings, scatters, small_systems]


def program_of(step):
    def program(flow, xs):
        last, ys = flow.scan(lambda h, x: (step(flow, h, x), h[0]), xs[0] * 0.3, xs)
        return np.sum(last**2) + np.sum(np.sin(ys))

    return program


@pytest.mark.parametrize("step", STEPS)
def test_it_has_pythons_value_and_slopes(step):
    assert_right(program_of(step), RNG.normal(size=(6, 5)))


def draws(flow, h, x):
    return h * dc.random.uniform(5) + x * dc.random.normal() + dc.random.integers((), 0, 3)


def triangular(flow, h, x):
    scipy = pytest.importorskip("scipy.linalg")
    solve = dc.adapt(lambda a, b: scipy.solve_triangular(a, b, lower=True))
    return solve(np.outer(h, x) * 0.1 + 3 * np.eye(5), x)


def checkpointed(flow, h, x):
    return dc.checkpoint(lambda h: halving(flow, h, x))(h)


@pytest.mark.parametrize("step", [*STEPS, draws, triangular, checkpointed])
def test_no_trip_runs_any_python(step):
    gradient = dc.grad(functools.partial(program_of(step), dc))
    short, long = (python_calls(gradient, RNG.normal(size=(n, 5))) for n in (40, 400))
    assert long < short + 40


@pytest.mark.parametrize(
    "transform",
    [
        lambda g: lambda xs: dc.jvp(g, (xs,), (xs,))[1],
        lambda g: dc.grad(lambda xs: np.sum(g(xs) ** 2)),
        lambda g: lambda xs: dc.vmap(g)(np.stack([xs, -xs])),
    ],
)
def test_a_transformed_gradient_of_a_while_loop_is_native_too(transform):
    gradient = dc.grad(functools.partial(program_of(halving), dc))
    ours, xs = transform(gradient), RNG.normal(size=(30, 5))
    assert python_calls(ours, xs) < 300
    graph = graph_of(lambda xs: [ours(handle(xs))._now], xs)
    assert_close(dc.jit(ours)(xs), interpret(graph, [xs])[0])


def test_a_large_library_call_leaves_native_code_for_itself_alone():
    def step(flow, h, x):
        return halving(flow, np.linalg.solve(SQUARE + 2 * np.eye(40), np.tile(h, 8))[:5], x)

    program, xs = program_of(step), RNG.normal(size=(4, 5))
    assert_right(program, xs)
    (whole,) = routines_of(functools.partial(program, dc), xs).steps(routine.Nest)
    assert sum(isinstance(s, nest.Escape) for s, _ in nest.walk(whole.code)) == 1


@pytest.mark.parametrize("step", [halving, nested_whiles])
def test_a_reversed_while_loop_is_run_once(step):
    program, xs = functools.partial(program_of(step), dc), RNG.normal(size=(4, 5))

    def loops(function):
        nests = routines_of(function, xs).steps(routine.Nest)
        return sum(isinstance(s, nest.While) for each in nests for s, _ in nest.walk(each.code))

    assert loops(dc.grad(program)) == loops(program) > 0


def decay(x, trips):
    step = lambda state: (state[0] + 1, np.sin(state[1]) + 0.1 * x)
    return dc.while_loop(lambda state: state[0] < trips, step, (0, x))[1]


def test_a_tape_grows_to_any_length_with_one_compilation(monkeypatch):
    monkeypatch.setattr(escapes, "_FIRST_BYTES", 16)
    compiled = dc.jit(dc.grad(decay))
    for trips in (3, 0, 70, 1, 900):
        assert_close(compiled(0.4, np.int64(trips)), dc.grad(decay)(0.4, trips))


def test_the_tapes_of_two_gradients_in_one_program_stay_apart():
    def both(x, trips):
        shared = dc.jit(lambda x: decay(x, trips))
        (_, first), (_, second), (_, again) = (dc.vjp(shared, y) for y in (x, 2 * x, x))
        return first(1.0)[0], dc.grad(shared)(3 * x), second(1.0)[0], second(2.0)[0], again(3.0)[0]

    assert_close(dc.jit(both)(0.3, np.int64(5)), both(0.3, 5))


def peak_bytes(function, *args):
    tracemalloc.start()
    try:
        function(*args)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_a_gradient_in_each_trip_reuses_one_tape():
    def descent(x, trips):
        step = lambda x, _: (x - 0.01 * dc.grad(decay)(x, trips), None)
        return dc.scan(step, x, length=2000)[0]

    compiled = dc.jit(descent)
    compiled(0.5, np.int64(1))
    assert peak_bytes(compiled, 0.5, np.int64(500)) < 1 << 20


def test_a_loop_that_takes_no_trip_hoists_nothing_that_raises():
    def f(a, trips):
        step = lambda state: (state[0] + 1, np.linalg.inv(a) @ state[1])
        return np.sum(dc.while_loop(lambda state: state[0] < trips, step, (0, a[0]))[1])

    assert_close(dc.jit(dc.grad(f))(np.ones((2, 2)), np.int64(0)), [[1, 1], [0, 0]])


def test_a_selection_zero_still_outweighs_infinity_and_a_computed_zero_does_not():
    def f(xs, factor):
        def step(total, x):
            root = np.sqrt(x) * 3
            return total + dc.cond(x > 0, lambda: root, lambda: 0.0) + factor * np.sqrt(x + 1), None

        return dc.scan(step, 0.0, xs)[0]

    assert_close(dc.jit(dc.grad(f))(np.array([0.0, 4.0]), 0.0), [0, 0.75])
    assert np.isnan(dc.jit(dc.grad(f))(np.array([-1.0, 4.0]), 0.0)).tolist() == [True, False]


@pytest.mark.parametrize("reverse", [False, True])
def test_a_scan_whose_tape_would_not_fit_checkpoints_by_itself(reverse, monkeypatch):
    def loss(flow, h, xs):
        step = lambda h, x: (np.sin(h * x + 0.1), h[0])
        last, ys = flow.scan(step, h, xs, reverse=reverse)
        return np.sum(last) + np.sum(ys * xs)

    args = RNG.normal(size=4096), RNG.normal(size=403)
    gradient = lambda flow: dc.grad(functools.partial(loss, flow), (0, 1))
    monkeypatch.setattr(_pool, "MEMORY", 1 << 25)
    for found, expected in zip(dc.jit(gradient(dc))(*args), gradient(PYTHON)(*args)):
        assert_close(found, expected)
    spy = routines_of(lambda *xs: gradient(dc)(*xs)[0], *args)
    arrays = [
        at.array
        for each in spy.routines
        for s in routine.walk(each.body)
        for at in routine.addresses(s)
    ]
    assert max(np.prod(array.shape) for array in arrays) < 50 * 4096


def filling(flow, w):
    def step(u, t):
        change = lambda u: written(u, t, halving(flow, u[t - 1], w[t]))
        return flow.cond(w[t, 0] > 0, change, lambda u: u, u), np.sort(u[t])[0]

    u, ys = flow.scan(step, w, np.arange(1, len(w)))
    return np.sum(u * u) + np.sum(ys)


class WithoutNests(NumpyBackend):
    """A plugin that takes whole programs, and knows only kernels, products and loops."""

    compiles_nests = False

    def compile_program(self, routines, device):
        kinds = {type(step) for each in routines for step in routine.walk(each.body)}
        assert kinds <= {routine.Call, routine.Product, routine.Loop}
        return super().compile_program(routines, device)


def test_a_backend_without_nests_gives_the_same():
    w = RNG.normal(size=(6, 5))
    graph = graph_of(lambda w: [dc.grad(functools.partial(filling, dc))(handle(w))._now], w)
    (found,) = compile_graph(graph, WithoutNests())([w])
    assert_close(found, dc.grad(functools.partial(filling, PYTHON))(w))
