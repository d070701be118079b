"""Repeated steps compile nothing new and keep nothing, with no help from the cycle collector."""

import gc
import tracemalloc

import numpy as np
import pytest
import scipy.special

import dualcast as dc
from dualcast._compiler.program import compile_graph
from gradients import eager_and_jit

SIZE = 20_000
ROWS = np.array([0.5, 0.25, 0.75])
WEIGHTS = np.linspace(1, 2, SIZE)


@dc.custom_jvp
def weighted_jvp(x):
    return x * WEIGHTS


@dc.custom_vjp
def weighted_vjp(x):
    return x * WEIGHTS


@dc.custom_vjp
def opaque(x):
    return np.asarray(x) * 2


weighted_jvp.defjvp(lambda xs, ts: (weighted_jvp(xs[0]), ts[0] * WEIGHTS))
weighted_vjp.defvjp(lambda x: (weighted_vjp(x), None), lambda _, g: (g * WEIGHTS,))
opaque.defvjp(lambda x: (opaque(x), None), lambda _, g: (g * 2,))
bessel = dc.scalar_rule(lambda y, x: -scipy.special.j1(x))(lambda x: scipy.special.j0(x))


def scanned(f):
    return lambda x: dc.scan(lambda carry, row: (f(carry * row), None), x, ROWS)[0]


BODIES = {
    "plain": np.tanh,
    "kernel": dc.elementwise(lambda v: v * v if v > 0.5 else v),
    "custom rules": lambda x: bessel(weighted_jvp(weighted_vjp(x))),
    "while": lambda x: dc.vmap(lambda v: dc.while_loop(lambda c: c < 3, np.exp, v))(x),
    "scan": scanned(np.sin),
    "scan of custom_jvp": scanned(weighted_jvp),
    "scan of custom_vjp": scanned(weighted_vjp),
    "scan of an opaque body": scanned(opaque),
    "scan of a scalar rule": scanned(bessel),
    "vmap of custom_vjp": lambda x: dc.vmap(weighted_vjp)(np.stack([x, x])),
    "checkpoint": dc.checkpoint(weighted_jvp),
}


class Model(dc.Module):
    def __init__(self, body):
        self.body, self.w, self.mean = body, dc.Parameter(WEIGHTS), dc.State(WEIGHTS)

    def forward(self, x):
        self.mean.value = 0.9 * self.mean + 0.1 * x
        return np.mean(self.body(self.w * x + 0.01 * dc.random.normal(SIZE)))


@pytest.mark.filterwarnings("error")
@eager_and_jit
@pytest.mark.parametrize("body", BODIES.values(), ids=BODIES)
def test_training_steps_keep_no_arrays_and_compile_once(run, body):
    model = Model(body)

    @run
    def step(x):
        model.w.value -= 0.01 * dc.grad(lambda m: m(x))(model)["w"]

    def bytes_after(steps):
        for _ in range(steps):
            step(WEIGHTS / 3)
        return tracemalloc.get_traced_memory()[0]

    step(WEIGHTS)
    programs = compile_graph.cache_info().misses
    gc.disable()
    tracemalloc.start()
    try:
        before, after = bytes_after(3), bytes_after(6)
    finally:
        tracemalloc.stop()
        gc.enable()
    assert after - before < 3 * WEIGHTS.nbytes
    assert compile_graph.cache_info().misses == programs


@pytest.mark.parametrize("number", [float, np.float64, lambda k: np.full(2, k)])
def test_an_eager_loop_is_not_compiled_again_for_each_number_that_it_captures(number):
    def power(k):
        return dc.scan(lambda carry, _: (carry * k, None), np.ones(2), length=3)[0]

    power(number(0.3))
    programs = compile_graph.cache_info().misses
    for k in (0.7, -1.1, 12.0):
        np.testing.assert_allclose(power(number(k)), [k**3] * 2)
    assert compile_graph.cache_info().misses == programs
