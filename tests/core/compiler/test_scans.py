"""Compiled scans against the interpreter. The values are small whole numbers, so sums are exact.

``DUALCAST_TEST_SEEDS=start:stop`` runs another range of seeds.
"""

import math
import os
import random

import numpy as np
import pytest

import dualcast as dc
from core.compiler.graphs import Maker, Spy, assert_same, graph_of, in_some_layout
from dualcast._base.types import ArrayType, type_of
from dualcast._compiler.loops import row_blocks
from dualcast._compiler.program import compile_graph
from dualcast._control.loops.scan import bind_scan
from dualcast._engine.handles import handle
from dualcast._engine.interpreter import interpret
from dualcast._engine.ops import structure as st
from dualcast._engine.ops.chain import add
from dualcast._engine.ops.reductions import matmul
from dualcast._engine.stage import trace_closed
from dualcast.extend import routine
from dualcast_numpy import _threads
from dualcast_numpy._native import inlining, lowering

SEEDS = range(*map(int, os.environ.get("DUALCAST_TEST_SEEDS", "0:60").split(":")))


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr(row_blocks, "_WORTH_A_BLOCK", 1)


class Recurrence(Maker):
    """A random body on ``(rows, width)`` carries. Half of them keep their rows apart."""

    def __init__(self, seed, weights, shift, values, depth):
        super().__init__(seed, values)
        self.weights, self.shift, self.shape, self.depth = weights, shift, values[0].shape, depth

    def by_rows(self, x):
        choice = self.rng.randrange(8)
        if choice == 0:
            return self.small(matmul(x, self.rng.choice([self.weights, swapped(self.weights)])))
        if choice == 1:
            return self.small(x + st.reshape_to(st.sum_(x, axes=(1,)), (x.shape[0], 1)))
        if choice == 2:
            return st.slice_axis(st.concat(x, self.pick(), axis=1), 1, range(1, x.shape[1] + 1))
        if choice == 3:
            return self.small(x + st.slice_axis(self.weights * self.shift, 0, 0))
        if choice == 4 and self.depth:
            xs = st.stacked([x, self.pick()])
            return recurrence(self.rng.random(), self.weights, self.shift, x, xs, self.depth - 1)[0]
        return self.rng.choice([self.make_arithmetic, self.make_select, self.make_costly])(x)

    def anything(self, x):
        y = Maker(self.rng.random(), [x, self.pick()]).outputs(3)[1]
        flat = st.reshape_to(y, (math.prod(y.shape),))
        return self.small(x + (y if y.shape == x.shape else st.slice_axis(flat, 0, 0)))

    def grow(self):
        makers = [self.by_rows] + [self.anything] * (self.rng.random() < 0.5)
        for _ in range(self.rng.randint(0, 7)):
            y = self.rng.choice(makers)(self.pick())
            self.values.append(st.broadcast_to(y, self.shape))

    def term(self, total):
        x = self.pick()
        if len(total.shape) == 1:
            return st.sum_(x, axes=(0,))
        product = matmul(swapped(x), self.pick())
        return self.rng.choice([product, swapped(product)])


def swapped(x):
    return st.transpose(x, axes=(1, 0))


def recurrence(seed, weights, shift, start, xs, depth=1):
    rng = random.Random(seed)
    totals = rng.choices([weights, st.slice_axis(weights, 0, 0)], k=rng.randrange(3))

    def step(weights, shift, h, c, count, *rest):
        *sums, x, twin = rest
        body = Recurrence(seed, weights, shift, [h, c, x, twin], depth)
        body.grow()
        sums = [add(total, body.term(total)) for total in sums]
        ys = [body.pick(), body.pick(), st.sum_(body.pick(), axes=(1,)), count, shift.dtype.type(2)]
        return [body.pick(), body.pick(), count + 1.0, *sums, *ys]

    invariants, carries = [weights, shift], [start, start + 1.0, shift.dtype.type(0), *totals]
    types = [*map(type_of, invariants + carries), *[ArrayType(xs.shape[1:], xs.dtype)] * 2]
    body = trace_closed(step, types)
    reverse = rng.random() < 0.5
    return bind_scan(body, invariants, carries, [xs, xs], xs.shape[0], reverse, unordered=True)


def random_scan(seed):
    rng, numbers = random.Random(seed), np.random.default_rng(seed)
    length, rows, width = (rng.choice(n) for n in ([0, 1, 2, 5, 6], [1, 3, 9, 13, 40], [1, 4, 19]))
    dtype, shapes = rng.choice("fd"), [(width, width), (), (rows, width), (length, rows, width)]
    args = [in_some_layout(numbers.integers(-3, 4, shape).astype(dtype), rng) for shape in shapes]
    wanted = [rng.random() < 0.7 for _ in range(12)]
    return lambda *xs: [y for y, flag in zip(recurrence(seed, *xs), wanted) if flag], args


@pytest.mark.parametrize("seed", SEEDS)
def test_a_random_scan(seed, small_blocks):
    function, args = random_scan(seed)
    assert_same(function, *args, backend=Spy())


def cell_gradient(steps, rows, width, dtype=np.float32):
    """A user's own gated cell with a norm in it, as a flat function and its arguments."""

    def loss(weights, gain, xs):
        def cell(h, x):
            z = x @ weights[0] + h @ weights[1].T
            z = (z - z.mean(1, keepdims=True)) / np.sqrt(z.var(1, keepdims=True) + 1) * gain
            h = h + np.tanh(z) / (1 + np.exp(h))
            return h, h

        return np.mean(dc.scan(cell, np.zeros((rows, width), dtype), xs)[1] ** 2)

    rng = np.random.default_rng(0)
    args = [
        rng.normal(size=s).astype(dtype) for s in ((2, width, width), width, (steps, rows, width))
    ]
    gradient = dc.grad(loss, (0, 1, 2))
    return lambda *xs: [g._now for g in gradient(*map(handle, xs))], args


def test_a_cells_gradient_is_one_routine_with_threads_outside_and_one_product_a_step(small_blocks):
    (function, args), spy = cell_gradient(7, 11, 5, np.float64), Spy()
    graph = graph_of(function, *args)
    for found, expected in zip(
        compile_graph(graph, spy)(args), interpret(graph, args), strict=True
    ):
        np.testing.assert_allclose(found, expected, rtol=1e-9, atol=1e-13)
    assert len(spy.routines) == 1
    forward, backward = [loop for loop in spy.steps(routine.Loop) if loop.parallel]
    products = lambda loop: sum(isinstance(s, routine.Product) for s in routine.walk(loop.body))
    assert (products(forward), products(backward)) == (1, 1)


def test_the_code_does_not_grow_with_the_length():
    counts = []
    for steps in (3, 300):
        (function, args), spy = cell_gradient(steps, 3, 7), Spy()
        compile_graph(graph_of(function, *args), spy)(args)
        counts.append(len(spy.steps(routine.Call)))
    assert counts[0] == counts[1]


def test_the_thread_count_changes_no_bit(monkeypatch):
    function, args = cell_gradient(40, 37, 70)
    program, results = compile_graph(graph_of(function, *args), Spy()), set()
    for count in (1, 2, 5):
        monkeypatch.setattr(_threads, "count", lambda count=count: count)
        results.add(b"".join(out.tobytes() for out in program(args)))
    assert len(results) == 1


@pytest.mark.parametrize("run", [lambda f: f, dc.jit])
def test_a_check_that_fails_in_a_late_step_raises(run, small_blocks):
    def f(xs):
        return dc.scan(lambda h, x: (h + dc.broadcast(math.log, x), None), 0.0, xs)[0]

    xs = np.ones((9, 64))
    xs[7, 50] = -1
    with pytest.raises(ValueError, match="50"):
        run(f)(xs)
    assert not run(f)(abs(xs)).any()


@pytest.mark.parametrize(("loops", "most_stacks"), [(False, 2), (True, 5)])
def test_a_cheap_kernel_is_run_again_and_its_partials_are_not_kept(loops, most_stacks):
    def update(a, b, p, q):
        while loops and a > 9:
            a /= 2
        return (a * p + b * q if a < b else a - q), b * p * a

    def loss(p, q, run):
        return np.sum(run(lambda c, _: (dc.broadcast(update, *c, p, q), None), (q, p), steps)[0][0])

    def in_python(step, carry, xs):
        for x in xs:
            carry, _ = step(carry, x)
        return carry, None

    steps, args = np.zeros(6), np.random.default_rng(0).uniform(0.2, 1, (2, 7))
    gradient = lambda run: dc.grad(lambda p, q: loss(p, q, run), (0, 1))
    np.testing.assert_allclose(dc.jit(gradient(dc.scan))(*args), gradient(in_python)(*args))
    graph = graph_of(lambda *xs: [y._now for y in gradient(dc.scan)(*map(handle, xs))], *args)
    forward = next(node for node in graph.nodes if node.primitive.name == "scan")
    stacks = len(forward.outputs) - forward.params["carries"]
    assert (stacks > most_stacks) if loops else (stacks == most_stacks)


def looked_up_in_itself(carry, _):
    def walk(v):
        total, i = v, 0
        while total < 3:
            total, i = total + v * carry[i] + 0.1, i + 1
        return np.sin(total) ** 2 / 8 + v / 2

    return dc.broadcast(walk, carry), None


@pytest.mark.parametrize(
    ("step", "shape"),
    [
        (lambda x: lambda carry, row: (np.sin(carry + row), None), (12, 40)),
        (lambda x: lambda carry, row: (np.sin(carry * x + row), None), (40,)),
        (lambda x: looked_up_in_itself, (40,)),
    ],
    ids=["carry and xs", "invariant and xs", "elements and table"],
)
def test_an_array_in_two_roles_is_not_cut_where_one_needs_it_whole(step, shape, small_blocks):
    x = expected = np.random.default_rng(0).uniform(size=shape)
    for row in x:
        expected, _ = step(x)(expected, row)
    found = dc.jit(lambda x: dc.scan(step(x), x, x)[0])(x)
    np.testing.assert_allclose(found, expected, rtol=1e-9)


def test_float16_terms_that_cancel_in_each_step_do_not_overflow():
    xs = np.tile(np.array([500, -499], np.float16), (200, 1))
    total, _ = dc.scan(lambda total, x: (total + np.sum(2 * x), None), np.float16(0), xs)
    assert total == 400


@pytest.fixture
def inlined(monkeypatch):
    """Short loops are inlined too. The list gets the function of each that is."""
    functions = []

    def noting(loop, repeats):
        step = inlining.inlined(loop, repeats << 20)
        functions.extend([] if step is loop else [step.function])
        return step

    monkeypatch.setattr(lowering, "inlined", noting)
    return functions


@pytest.mark.parametrize("seed", SEEDS[: max(len(SEEDS) - 54, 6)])
def test_a_random_scan_with_its_kernels_inlined(seed, small_blocks, inlined):
    function, args = random_scan(seed)
    assert_same(function, *args, backend=Spy())


def test_inlining_changes_no_bit_and_its_code_serves_any_length(request):
    def bits(steps):
        function, args = cell_gradient(steps, 3, 7)
        return [out.tobytes() for out in compile_graph(graph_of(function, *args), Spy())(args)]

    expected, functions = bits(9), request.getfixturevalue("inlined")
    assert bits(9) == expected
    bits(12)
    assert len(functions) == 4
    assert functions[:2] == functions[2:]


def test_a_check_that_fails_in_a_long_scan_of_scalars_raises():
    @dc.jit
    def f(xs):
        return dc.scan(lambda h, x: (dc.broadcast(math.sqrt, h + x), None), 2.0, xs)[0]

    xs = np.full(5000, 2.0)
    assert f(xs) == 2
    xs[4990] = -3
    with pytest.raises(ValueError, match=r"domain|nonnegative"):
        f(xs)
