"""What is fused with what, and the guarantees of a program."""

import math

import numpy as np
import pytest

import dualcast as dc
from core.compiler.graphs import INT, assert_same, each, graph_of, loop, run
from dualcast._backend.protocol import Backend
from dualcast._backend.registry import backend_of
from dualcast._compiler.program import compile_graph, kernel_source
from dualcast._engine.levels import bind
from dualcast._engine.ops import scalar as s
from dualcast._engine.ops import structure as st
from dualcast._engine.ops.chain import cast, scale, select
from dualcast._engine.ops.higher_order import check
from dualcast_numpy._backend import NumpyBackend
from dualcast_numpy._native import jit

X = np.arange(-60.0, 60).reshape(6, 20)


def source(function, *args):
    return kernel_source(graph_of(function, *args), backend_of([]))


def fail_if(failed, detail):
    report = lambda index, value: ValueError(f"{value} at {index}")
    bind(check, [failed, detail], {"report": report})


def test_values_and_their_reductions_are_one_pass():
    def function(x, b):
        y = s.tanh(x + b)
        return [y, *(st.sum_(y * x, axes=axes) for axes in [(0,), (1,), (0, 1)])]

    assert source(function, X, X[0]).count("kernel(") == 1


def test_equal_maps_are_computed_once():
    twice = lambda x: [each(lambda v: [s.sqrt(v)], x)[0] + each(lambda v: [s.sqrt(v)], x)[0]]
    assert source(twice, X).count("sqrt") == 1


@pytest.mark.parametrize(
    "second",
    [
        lambda a, b: (a - b) * a * 0.0,
        lambda a, b: (a - b) * a * -0.0,
        lambda a, b: (a - b) * b * 0.0,
        lambda a, b: (b - a) * a * 0.0,
    ],
)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_kernels_share_code_only_if_they_are_equal(second, dtype):
    def function(a, b, c, d):
        return [(a - b) * a * 0.0, second(c, d)]

    a, b = X[:, :8].copy(), X[::-1, 8:16].copy()
    # Their shapes keep them from being fused, and then their loops merge into equal ones.
    c, d = (x.reshape(4, 12).astype(dtype) for x in (a, b))
    assert source(function, a, b, c, d).count("kernel(") == 2
    assert_same(function, a, b, c, d, zeros_too=True)


def test_costly_work_is_not_repeated_along_a_broadcast():
    text = source(lambda x, b: [x * s.sqrt(s.tanh(b))], X, X[0])
    assert ["sqrt" in kernel for kernel in text.split("kernel(")[1:]] == [True, False]


def test_the_cotangents_of_slices_are_written_in_place():
    def function(x):
        keys = [(range(6), range(start, start + 5)) for start in range(0, 20, 5)]
        padded = [st.update(st.zeros(x), -st.slice_(x, key=k), key=k) for k in keys]
        return [padded[0] + padded[1] + padded[2] + padded[3]]

    assert source(function, X).count("kernel(") == 1
    assert_same(function, X, zeros_too=True)


def test_a_costly_side_and_its_loads_are_in_a_region():
    function = lambda flag, x, y: [select(s.less(flag, 0), s.tanh(x), y)]
    lines = source(function, X[:, :1], X, X).splitlines()
    assert sum("if any(" in line for line in lines) >= 2
    assert all(line.startswith(" " * 8) for line in lines if "= in" in line and "j]" in line)


def halvings(x):
    count = 0.0
    while x != 1:  # at 0, which a skipped region gives, it would never end
        x, count = max(x / 2, 1.0) if x else x, count + 1
    return count


@pytest.mark.parametrize("device", dc.backends())
def test_a_loop_is_skipped_with_its_operands(device):
    function = lambda x: np.where(x > 0, dc.broadcast(halvings, 1 + np.exp(np.tanh(x) * 3)), x)
    x = X.astype(np.float32) / 32
    want = [halvings(1 + math.exp(math.tanh(v) * 3)) if v > 0 else v for v in x.flat]
    assert dc.to_numpy(dc.jit(function)(dc.to_device(x, device))).ravel().tolist() == want


def test_a_loop_that_only_one_side_needs_is_in_a_region():
    text = dc.explain(lambda x: halvings(x) if x > 1 else x, X).source
    assert text.index("if any(") < text.index("while ")


def test_a_condition_may_depend_on_what_it_guards():
    def function(x):
        y = s.rint(s.sin(x) * 3.3)
        return [select(s.less(select(s.less(x, 0), y, x), 1), y, s.rint(s.tanh(x) * 3.3))]

    assert_same(function, X)


@pytest.mark.parametrize("length", [1, 3, 17, 100])
def test_lanes_past_the_end_never_loop_or_fail(length):
    def kernel(x):
        fail_if(s.equal(x, 0), x)
        return loop(lambda x: s.less(x, 100), lambda x: [x * 2], x)  # endless from 0

    assert_same(lambda x: each(kernel, x), np.arange(1.0, length + 1))


def test_lanes_that_have_left_a_loop_have_no_effects_in_it():
    def body(n, total):
        fail_if(s.less_equal(n, 0), n)
        (steps,) = loop(lambda m: s.not_equal(m, 1), lambda m: [m - 1], n)  # endless from 0
        return [n - 1, total + steps]

    kernel = lambda n: loop(lambda n, total: s.less(0, n), body, n, n * 0)
    function = lambda n: each(kernel, n)
    (_, total), n = run(function, np.arange(40.0)), np.arange(40.0)
    np.testing.assert_array_equal(total, n)


@pytest.mark.parametrize("size", [10, 300_000])
def test_a_failed_check_raises_for_the_first_element(size):
    def kernel(x):
        fail_if(s.less(x, 0), x)
        return loop(lambda x: s.less(x, 2), lambda x: [x * 2], x)  # endless below 0

    x = np.ones(size)
    x[[size // 2, -1]] = -3, -4
    with pytest.raises(ValueError, match=rf"-3.0 at \({size // 2},\)"):
        run(lambda x: each(kernel, x), x)


def test_a_loop_runs_for_its_checks_alone():
    def body(n):
        fail_if(s.equal(n, 3), n)
        return [n - 1]

    def function(x):
        each(lambda n: loop(lambda n: s.less(0, n), body, n), x)
        return [x]

    assert_same(function, np.array([1.0, 2.0]))
    with pytest.raises(ValueError, match=r"3\.0 at"):
        run(function, np.array([1.0, 5.0]))


def test_a_check_stops_the_program_before_a_later_loop():
    def function(x, n):
        fail_if(s.less(st.sum_(x, axes=(0,)), 0), n)
        return loop(lambda n: s.less(n, 1), lambda n: [n], n)

    with pytest.raises(ValueError, match=r"0\.0 at"):
        run(function, -np.ones(3), np.float64(0))


def test_a_loop_that_no_kernel_can_hold():
    kernel = lambda x: loop(lambda x: s.less(x, 9), lambda x: [x * 2], x)
    assert_same(lambda x: each(kernel, x), np.arange(1, 5, dtype=np.float16))


def test_empty_arrays():
    def function(x, b):
        looped = each(lambda x, b: loop(lambda b: s.less(b, 9), lambda b: [b * 2], b), x, b)
        picked = st.gather(x, cast(b, INT))
        return [x + b, st.sum_(x * b, axes=(0,)), st.concat(x, x, axis=1), picked, *looped]

    assert_same(function, np.zeros((0, 3)), np.ones(3), zeros_too=True)


def test_outputs_that_are_inputs_views_or_repeats_are_copies():
    def function(x):
        y, total = x + 1, st.sum_(x, axes=(0,))
        flat = [st.reshape_to(v, (v.shape[0], 1, *v.shape[1:])) for v in (x, y, total)]
        return [x, x, y, y, total, total, *flat, st.flipped(y, 0), st.zeros(x), x.dtype.type(2)]

    assert_same(function, X)


def test_a_long_chain():
    def function(x):
        for step in range(5000):
            x = select(s.less(x, 50), x + 3, x - 40) if step % 4 == 0 else s.negative(2 - x)
        return [x]

    assert_same(function, np.arange(20.0))


def test_a_long_run_of_updates():
    def function(x):
        y = x * 2
        for i in range(300):
            y = st.update(y, st.slice_(x, key=(i % 7,)), key=(i * 3 % 200,))
        return [y]

    assert_same(function, np.arange(200.0))


def test_equal_graphs_share_a_program():
    first, second = (graph_of(lambda x: [x + 1], X) for _ in range(2))
    assert compile_graph(first, backend_of([])) is compile_graph(second, backend_of([]))


def test_new_sizes_reuse_the_code(monkeypatch):
    function = lambda x, b: [st.sum_(s.sqrt(x) * b, axes=(1,))]
    assert_same(function, np.ones((5, 40)), np.ones(40))
    monkeypatch.setattr(jit, "link", None)
    assert_same(function, np.ones((9, 77)), np.ones(77))


def test_a_program_refuses_arguments_of_another_type():
    program = compile_graph(graph_of(lambda x: [x + 1], X), backend_of([]))
    for wrong in (X[:2], X.astype(np.float32)):
        with pytest.raises(AssertionError, match="a program for"):
            program([wrong])


def test_a_backend_without_kernels_gets_the_interpreter():
    methods = {name: getattr(NumpyBackend, name) for name in Backend.__abstractmethods__}
    library = type("Library", (Backend,), methods)()
    assert_same(lambda x: [x, x + 1], X, backend=library)
    assert "add" in kernel_source(graph_of(lambda x: [x + 1], X), library)


def test_work_that_a_trip_does_for_the_next_is_not_repeated():
    def work(x):
        return s.rint(s.sqrt(s.absolute(s.tanh(x))) * 3.3)

    def body(going, x):
        following = x + work(x) + 1
        return [s.less(following + work(following), 70), following]

    function = lambda x: each(lambda x: loop(lambda on, x: on, body, s.less(x, 40), x), x)
    assert source(function, X).partition("while True")[2].count("sqrt") == 1
    assert_same(function, X)


def test_a_loop_drops_the_carries_that_nothing_needs():
    def kernel(x):
        body = lambda n, unused: [n + 7, s.sqrt(unused)]
        return loop(lambda n, unused: s.less(n, 9), body, x, x)[:1]

    assert "sqrt" not in source(lambda x: each(kernel, x), X)


@pytest.mark.parametrize(
    ("first", "following", "is_tested"),
    [
        (lambda x: x + 0.0, lambda t, x: t, False),
        (lambda x: x, lambda t, x: t, True),
        (lambda x: x + 0.0, lambda t, x: select(s.less(x, 1), t, -0.0), True),
    ],
)
def test_a_loop_tests_for_selection_zeros_only_where_one_can_arise(first, following, is_tested):
    def kernel(x):
        body = lambda x, n, t: [n + 1, following(scale(t, 1 / (x * n) + 0.0), x)]
        return loop(lambda x, n, t: s.less(n, 3), body, x, s.absolute(x), first(x))[1:]

    x = np.array([-0.0, 0.0, 0.5, -1, 2, 7])
    assert ("times" in source(lambda x: each(kernel, x), x)) == is_tested
    with np.errstate(all="ignore"):
        assert_same(lambda x: each(kernel, x), x, zeros_too=True)


def test_the_gradient_of_a_summed_broadcast_is_one_pass(monkeypatch):
    def cell(x, b):
        return math.tanh(x) * b if x > 1 else x * x

    routines, compile_program = [], NumpyBackend.compile_program
    spy = lambda self, new, device: routines.extend(new) or compile_program(self, new, device)
    monkeypatch.setattr(NumpyBackend, "compile_program", spy)
    dc.jit(dc.value_and_grad(lambda x, b: np.sum(dc.broadcast(cell, x, b)), (0, 1)))(X, X[0])
    (routine,) = routines
    assert sum(math.prod(k.rows) * k.length == X.size for k, _ in routine.body) == 1
