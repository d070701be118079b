"""Work that makes several passes over its rows runs block by block, with the same results.

``DUALCAST_TEST_SEEDS=start:stop`` runs another range of seeds.
"""

import os

import numpy as np
import pytest

import dualcast as dc
from core.compiler.graphs import Maker, Spy, assert_same, graph_of, random_case
from dualcast._compiler.fusion import multipass
from dualcast._compiler.program import compile_graph
from dualcast._engine.handles import handle
from dualcast._engine.interpreter import interpret
from dualcast._engine.ops import structure as st
from dualcast._engine.ops.reductions import max_
from dualcast.extend import routine
from dualcast_numpy import _threads

SEEDS = range(*map(int, os.environ.get("DUALCAST_TEST_SEEDS", "0:30").split(":")))


class Normalising(Maker):
    def make_centred(self, x):
        axes = tuple(a for a in range(len(x.shape)) if self.rng.random() < 0.5)
        total = self.rng.choice([st.sum_, max_])(x, axes=axes)
        return self.small(x - st.reshape_to(total, st.kept(x.shape, axes)))

    make_centred_again = make_centred_once_more = make_centred


def test_random_graphs(monkeypatch):
    monkeypatch.setattr(multipass, "_LARGE_BYTES", 64)
    monkeypatch.setattr(multipass, "_BLOCK_BYTES", 100)
    monkeypatch.setattr(multipass, "_PAGE_BYTES", 16)
    in_blocks = 0
    for seed in SEEDS:
        (_, args), spy = random_case(seed, lengths=(3, 7, 13, 17, 33)), Spy()
        function = lambda *xs, seed=seed: Normalising(seed, xs).outputs(14)
        assert_same(function, *args, backend=spy)
        in_blocks += bool(spy.steps(routine.Loop))
    assert in_blocks > len(SEEDS) / 8


def standardised(x, axes):
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + 1e-5)


def softmax(x):
    weights = np.exp(x - x.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True)


@pytest.mark.parametrize(
    ("f", "shape"),
    [
        (lambda x: standardised(x, 1), (1001, 203)),
        (lambda x: standardised(x, (0, 2)), (9, 61, 300)),
        (softmax, (1001, 203)),
    ],
    ids=["rows", "channels", "softmax"],
)
def test_a_value_and_its_gradient_are_one_loop(f, shape, monkeypatch):
    def function(*args):
        value, slopes = dc.value_and_grad(lambda x, w: np.sum(np.sin(f(x) * w)), (0, 1))(
            *map(handle, args)
        )
        return [y._now for y in (value, *slopes)]

    rng, spy = np.random.default_rng(0), Spy()
    args = [rng.normal(size=shape), rng.normal(size=shape[-1])]
    graph = graph_of(function, *args)
    program = compile_graph(graph, spy)
    for found, expected in zip(program(args), interpret(graph, args), strict=True):
        np.testing.assert_allclose(found, expected, rtol=1e-9, atol=1e-11)
    ((_, steps),) = spy.routines
    assert sum(isinstance(step, routine.Loop) for step in steps) == 1
    outside = [step.kernel for step in steps if isinstance(step, routine.Call)]
    assert all(np.prod(k.rows) * k.length < args[0].size / 10 for k in outside)

    results = set()
    for count in (1, 2, 5):
        monkeypatch.setattr(_threads, "count", lambda count=count: count)
        results.add(b"".join(out.tobytes() for out in program(args)))
    assert len(results) == 1


def test_a_block_of_one_long_row_adds_to_a_sum_over_the_rows():
    def function(x):
        centred = x - st.reshape_to(max_(x, axes=(1,)), (len(rows), 1))
        return [st.sum_(centred, axes=(0,))]

    rows, spy = np.random.default_rng(0).integers(-9, 9, (13, 9001)).astype(float), Spy()
    assert_same(function, rows, backend=spy)
    assert [loop.trips for loop in spy.steps(routine.Loop)] == [len(rows)]
