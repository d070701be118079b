"""Runs a loop three ways, and measures compiled code by counting, never by timing."""

import sys
from types import SimpleNamespace
from unittest import mock

import numpy as np

import dualcast as dc
from core.compiler.graphs import Spy, graph_of
from dualcast._compiler.program import compile_graph
from dualcast._engine.boundary import lower
from dualcast._engine.handles import handle
from dualcast._ir import routine
from dualcast.extend import nest
from gradients import assert_close, finite_differences


def _scan(f, carry, xs=None, *, length=None, reverse=False):
    order, ys = slice(None, None, -1 if reverse else 1), []
    for x in [None] * length if xs is None else xs[order]:
        carry, y = f(carry, x)
        ys.append(y)
    return carry, None if not ys or ys[0] is None else np.stack(ys[order])


def _while_loop(test, body, carry):
    while test(carry):
        carry = body(carry)
    return carry


#: The control flow of dualcast, in plain Python.
PYTHON = SimpleNamespace(
    scan=_scan, while_loop=_while_loop, cond=lambda p, f, g, *xs: f(*xs) if p else g(*xs)
)


def written(x, index, value):
    x = x.copy()
    x[index] = value
    return x


def assert_right(program, x):
    """``program(flow, x)`` has Python's value under ``jit``, and its slope in both modes."""
    plain, ours, before = (lambda x: program(PYTHON, x)), (lambda x: program(dc, x)), x.copy()
    value, gradient = dc.jit(dc.value_and_grad(ours))(x)
    assert_close(value, plain(x))
    assert_close(gradient, finite_differences(plain, x), rtol=2e-5, atol=2e-7)
    direction = np.cos(np.arange(x.size)).reshape(x.shape)
    slope = dc.jit(lambda x: dc.jvp(ours, (x,), (direction,))[1])(x)
    assert_close(slope, np.sum(gradient * direction))
    np.testing.assert_array_equal(x, before)


def python_calls(function, *args):
    """How many Python functions a call of the compiled function enters, once it is warm."""
    compiled, calls = dc.jit(function), []
    for _ in range(2):
        compiled(*args)
    sys.setprofile(lambda frame, event, _: calls.append(1) if event == "call" else None)
    try:
        compiled(*args)
    finally:
        sys.setprofile(None)
    return len(calls)


def routines_of(function, *args):
    spy = Spy()
    graph = graph_of(lambda *xs: [lower(function(*map(handle, xs)))], *args)
    compile_graph(graph, spy)(args)
    return spy


@mock.patch("dualcast._ir.nest.TYPICAL_TRIPS", 2)
def native_work(function, *args):
    """The statements that its nests run, and the elements that its copies and kernels touch."""

    def in_kernels(steps):
        return sum(work * times for _, work, times in routine.leaf_costs(steps))

    spy = routines_of(function, *args)
    total = sum(in_kernels(each.body) for each in spy.routines)
    for step in spy.steps(routine.Nest):
        for s, times in nest.walk(step.code):
            own = in_kernels(step.bodies[s.body]) if isinstance(s, nest.Run) else 1
            total += times * (s.size if isinstance(s, nest.Copy) else own)
    return total
