"""Reads and writes at run-time positions are right, and cost what they touch."""

import subprocess
import sys

import numpy as np
import pytest

import dualcast as dc
from core.compiler.nests.loops import PYTHON, assert_right, native_work, written
from gradients import assert_close

RNG = np.random.default_rng(0)


def element(flow, u, w, t):
    return written(u, (t, 1), np.sin(u[t - 1, 1]) * w[t, 0])


def row(flow, u, w, t):
    return written(u, t, np.tanh(u[t - 1] + w[t]))


def fixed_place(flow, u, w, t):
    return written(u, (0, 0), u[0, 0] * 0.5 + u[3, 1] * w[2, 2])


def window(flow, u, w, t):
    return written(u, np.s_[t : t + 3, 0], u[t - 1 : t + 2, 1] * w[t + 1 : t + 4, 2])


def repeated_indices(flow, u, w, t):
    return written(u, t + np.array([0, 2, 0]), w[t + np.array([1, 1, 3])] * u[t, 0])


def old_value_read_later(flow, u, w, t):
    new = written(u, t, w[t] * 2)
    return written(new, (t + 1, 0), np.sum(u[t] * new[t]) * u[5, 0])


def through_a_transpose(flow, u, w, t):
    return written(u, (t, 0), u[t - 1, 0] * w.T[1, t])


def equal_reads(flow, u, w, t):
    return written(
        u, (t, 0), w[t, 0] * w[t, 0] + u[1, 1] * u[1, 1] + np.sum(w[t : t + 2] * w[t : t + 2])
    )


def under_a_branch(flow, u, w, t):
    change = lambda u: written(u, (t, 0), u[t - 1, 0] * np.exp(w[t, 1]))
    return flow.cond(w[t, 0] > 0, change, lambda u: u, u)


def under_both_sides(flow, u, w, t):
    sides = (lambda u, k=k: written(u, (t, k), u[t - 1, 1 - k] * w[t, k]) for k in (0, 1))
    return flow.cond(w[t, 2] > 0, *sides, u)


def in_an_inner_scan(flow, u, w, t):
    step = lambda u, j: (written(u, (t, j), u[t - 1, j] * w[t, j] + u[t, j - 1]), None)
    return flow.scan(step, u, np.arange(3))[0]


def in_an_inner_while(flow, u, w, t):
    def step(state):
        j, u = state
        return j + 1, written(u, (t, j), u[t - 1, j] * w[t, j])

    return flow.while_loop(lambda state: state[0] < 1 + (w[t, 0] > 0), step, (0, u))[1]


TRIPS = [
    *(element, row, fixed_place, window, repeated_indices, old_value_read_later),
    equal_reads,
    *(through_a_transpose, under_a_branch, under_both_sides, in_an_inner_scan, in_an_inner_while),
]


def loop_of(trip, trips):
    def program(flow, w):
        u = flow.scan(lambda u, t: (trip(flow, u, w, t), None), w * 0.5, np.arange(1, trips))[0]
        return np.sum(u * np.cos(u))

    return program


@pytest.mark.parametrize("trip", TRIPS)
def test_a_loop_of_writes_has_pythons_value_and_slopes(trip):
    assert_right(loop_of(trip, 7), RNG.normal(size=(12, 3)))


def along_itself(f):
    return lambda w: dc.jvp(f, (w,), (w,))[1]


def batched(f):
    return lambda w: np.sum(dc.vmap(f)(np.stack([w, -w])), 0)


TRANSFORMS = {
    "value": lambda f: f,
    "grad": dc.grad,
    "jvp": along_itself,
    "forward over reverse": lambda f: along_itself(dc.grad(f)),
    "reverse over reverse": lambda f: dc.grad(lambda w: np.sum(dc.grad(f)(w) ** 2)),
    "vmap of grad": lambda f: batched(dc.grad(f)),
    "grad of vmap": lambda f: dc.grad(batched(f)),
}
#: These transform the reverse of a ``while_loop``, which then keeps its operands and runs again.
RERUN = "forward over reverse", "reverse over reverse", "vmap of grad"


@pytest.mark.parametrize(
    ("trip", "name"),
    [(trip, "grad") for trip in TRIPS]
    + [
        (trip, name)
        for trip in (element, window, under_both_sides, in_an_inner_scan, in_an_inner_while)
        for name in TRANSFORMS
        if name != "grad" and not (trip is in_an_inner_while and name in RERUN)
    ],
)
def test_a_trip_costs_the_same_whatever_the_size_of_the_array(trip, name):
    def per_trip(rows):
        w = RNG.normal(size=(rows, 3))
        loops = [lambda w, n=n: loop_of(trip, n)(dc, w) for n in (20, 30)]
        short, long = (native_work(TRANSFORMS[name](f), w) for f in loops)
        return (long - short) / 10

    assert 0 < per_trip(50_000) < 20_000


@pytest.mark.parametrize("trip", [under_a_branch, under_both_sides, in_an_inner_while])
def test_predicated_writes_leave_the_other_batch_elements_alone(trip):
    program, ws = loop_of(trip, 7), RNG.normal(size=(3, 12, 3))
    f = lambda w: program(dc, w)
    assert_close(dc.jit(dc.vmap(f))(ws), [program(PYTHON, w) for w in ws])
    expected = [dc.grad(lambda w: program(PYTHON, w))(w) for w in ws]
    assert_close(dc.jit(dc.vmap(dc.grad(f)))(ws), expected)
    assert_close(dc.jit(dc.grad(lambda ws: np.sum(dc.vmap(f)(ws))))(ws), expected)


def test_reads_of_a_diagonal_in_straight_line_code_share_one_cotangent():
    trace = lambda m: sum(m[k, k] ** 2 for k in range(len(m)))
    m = RNG.normal(size=(200, 200))
    assert_close(dc.jit(dc.grad(trace))(m), np.diag(2 * np.diag(m)))
    assert native_work(dc.grad(trace), m) < 20 * m.size


@pytest.mark.parametrize("start", [np.int64(1), 1])
def test_straight_line_writes_are_in_place(start):
    def f(x, start=start):
        y = x.copy()
        for k in range(60):
            y[start + 3 * k] = np.sin(y[start + k]) * np.sum(y[start + 2 * k : start + 2 * k + 2])
        return np.sum(y * y)

    x, args = RNG.normal(size=20_000), [start] * isinstance(start, np.integer)
    assert_close(dc.jit(dc.grad(f))(x, *args), dc.grad(f)(x, *args))
    assert native_work(dc.grad(f), x, *args) < 60 * x.size


@pytest.mark.parametrize(
    "following",
    [
        lambda a, b, w: (b, a),
        lambda a, b, w: (a + b, a),
        lambda a, b, w: (a.T, written(a, 0, b[1])),
        lambda a, b, w: (w, written(b, (1, 1), a[0, 0])),
        lambda a, b, w: (written(a, 2, a[:, 1]),) * 2,
        lambda a, b, w: (np.broadcast_to(b[2], b.shape), written(b, 2, a[0] * 3)),
    ],
)
def test_carries_that_share_or_exchange_memory(following):
    def program(flow, w):
        step = lambda pair, _: (following(*pair, w), pair[1])
        (a, b), ys = flow.scan(
            lambda c, x: flow.cond(w[0, 0] < 9, step, step, c, x), (w, w * w), length=3
        )
        return np.sum(np.sin(a) * b * w) + np.sum(np.cos(ys))

    assert_right(program, RNG.normal(size=(5, 5)))


@pytest.mark.parametrize("shape", [(70,), (40, 45), (3, 40, 45), (100, 110)])
def test_a_stencil_is_split_into_cells_and_changes_no_bit(shape):
    def f(flow, u):
        def step(u, _):
            if u.ndim == 1:
                return written(u, np.s_[2:-1], u[3:] * u[:-3] - u[1:-2]), None
            around = u[..., 2:, 1:-1] + u[..., :-2, 1:-1] * u[..., 1:-1, 2:] - u[..., 1:-1, :-2]
            return written(u, np.s_[..., 1:-1, 1:-1], around / 4), None

        return flow.scan(step, u, length=3)[0]

    u = RNG.normal(size=shape)
    np.testing.assert_array_equal(dc.jit(lambda u: f(dc, u))(u), f(PYTHON, u))
    gradient = lambda flow: dc.grad(lambda u: np.sum(f(flow, u) ** 2))
    assert_close(dc.jit(gradient(dc))(u), gradient(PYTHON)(u))


def test_a_long_program_runs_on_a_thread_with_a_small_stack():
    script = """if True:
        import threading, numpy as np, dualcast as dc

        def f(x, places):
            for k in range(250):
                x = x * 0.5 + 1
                x[places[k]] = x[places[k - 1]]
            return x

        args, compiled = (np.arange(9.0), np.arange(250) * 7 % 9), dc.jit(f)
        compiled(*args)
        threading.stack_size(32 << 10)
        threading.Thread(target=lambda: print((compiled(*args) == f(*args)).all())).start()
    """
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "True\n"
