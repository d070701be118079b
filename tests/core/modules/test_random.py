import os
import subprocess
import sys

import numpy as np
import pytest
import scipy.stats

import dualcast as dc
from gradients import assert_close, eager_and_jit

N = 20_000


@eager_and_jit
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_distributions(run, dtype):
    def draws():
        return (
            dc.random.uniform(N, -1, 3, dtype=dtype),
            dc.random.normal(N, 1, 2, dtype=dtype),
            dc.random.bernoulli(N, 0.3),
            dc.random.integers(N, -2, 5),
        )

    uniform, normal, flags, whole = run(draws)()
    assert (uniform.dtype, normal.dtype, flags.dtype, whole.dtype) == (dtype, dtype, bool, np.int64)
    assert scipy.stats.kstest(uniform, "uniform", (-1, 4)).pvalue > 1e-3
    assert scipy.stats.kstest(normal, scipy.stats.norm(1, 2).cdf).pvalue > 1e-3
    assert scipy.stats.binomtest(int(flags.sum()), N, 0.3).pvalue > 1e-3
    values, counts = np.unique(whole, return_counts=True)
    assert values.tolist() == list(range(-2, 5))
    assert scipy.stats.chisquare(counts).pvalue > 1e-3
    correlations = np.corrcoef([uniform, normal, flags, whole, np.roll(uniform, 1)])
    assert np.abs(correlations - np.eye(5)).max() < 4 / np.sqrt(N)


def test_a_seed_or_a_saved_state_repeats_the_draws_compiled_or_not():
    draw = lambda: dc.random.uniform((2, 3))
    dc.seed(7)
    first, saved, second = draw(), dc.random.state.value.copy(), draw()
    dc.seed(7)
    assert dc.jit(draw)().tolist() == first.tolist() != second.tolist()
    dc.seed(8)
    assert draw().tolist() != first.tolist()
    dc.random.state.value = saved
    assert draw().tolist() == second.tolist()


@eager_and_jit
def test_draws_are_fresh_on_each_step_and_lane(run):
    draw = dc.jit(lambda: dc.random.uniform())
    twice = lambda: draw() + draw()
    steps = lambda x: dc.scan(lambda c, _: (c, dc.cond(x > 0, draw, twice)), None, np.zeros(3))[1]
    f = run(dc.vmap(dc.vmap(steps)))
    xs = np.array([[1.0, -1.0], [1.0, 1.0]])
    assert len(np.unique([f(xs), f(xs)])) == 24


def test_parameters_have_derivatives():
    sample, tangent = dc.jvp(lambda s: dc.random.normal(4, 1.0, s), (2.0,), (1.0,))
    assert_close(tangent, (sample - 1) / 2)


@pytest.mark.parametrize(
    "draw",
    [
        lambda: dc.random.bernoulli(3, 1.5),
        lambda: dc.random.integers(3, 2, 2),
        lambda: dc.random.integers(3, 300, dtype=np.uint8),
        lambda: dc.random.normal(-1),
        lambda: dc.random.normal(3, np.zeros(2)),
        lambda: dc.random.uniform(3, dtype=int),
        lambda: dc.seed(-1),
    ],
)
def test_bad_arguments_draw_nothing(draw):
    with pytest.raises(dc.DualcastError):
        draw()
    assert dc.random.state.value.tolist() == [0, 0]


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_forked_children_draw_afresh_unless_seeded():
    code = """
import os, dualcast as dc

def draws_of_children(depth):
    for _ in range(2):
        if not os.fork():
            draws_of_children(depth - 1) if depth else print(dc.random.normal(), flush=True)
            os._exit(0)
        os.wait()

dc.random.normal()
draws_of_children(1)
print(dc.random.normal(), flush=True)
dc.seed(3)
draws_of_children(0)
print(dc.random.normal())
"""
    done = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, check=True, timeout=120
    )
    draws = done.stdout.split()
    assert (len(set(draws[:5])), len(draws[5:]), len(set(draws[5:]))) == (5, 3, 1)
