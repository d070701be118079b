"""Temporaries with short rows are stored with a long axis last, and give the same results.

``DUALCAST_TEST_SEEDS=start:stop`` runs another range of seeds.
"""

import os

import numpy as np
import pytest

import dualcast as dc
from core.compiler.graphs import Maker, Spy, assert_same, graph_of, random_case
from dualcast._compiler.fusion import layout
from dualcast._compiler.program import compile_graph
from dualcast._engine.handles import handle
from dualcast._engine.interpreter import interpret
from dualcast._engine.ops import structure as st
from dualcast._engine.ops.reductions import matmul
from dualcast.extend import routine
from dualcast_numpy import _threads

SEEDS = range(*map(int, os.environ.get("DUALCAST_TEST_SEEDS", "0:100").split(":")))


class Projecting(Maker):
    def make_projection(self, x):
        if len(x.shape) < 2:
            return x
        lead = x.shape[self.rng.choice([0, -2]) : -2]
        y = self.make_iota(st.broadcast_to(self.like(x), x.shape))
        narrow = st.slice_axis(y, len(x.shape) - 1, range(min(x.shape[-1], 3)))
        gram = self.small(matmul(st.swapped(x), narrow))
        gram = gram if lead or len(x.shape) < 3 else self.small(st.sum_(gram, axes=(0,)))
        return self.small(matmul(x, gram))

    def make_row_sum(self, x):
        axes = (len(x.shape) - 1,)
        if not x.shape:
            return x
        return self.small(x - st.reshape_to(st.sum_(x, axes=axes), st.kept(x.shape, axes)))

    make_another_row_sum = make_row_sum


def test_random_graphs(monkeypatch):
    monkeypatch.setattr(layout, "_LARGE", 2)
    monkeypatch.setattr(layout, "_SHORT", 5)
    monkeypatch.setattr(layout, "_TRANSPOSING", 0)
    monkeypatch.setattr(layout, "_FAR_APART", -1)
    monkeypatch.setattr(layout, "_MARGIN", 0)
    turned, spy = 0, Spy()
    for seed in SEEDS:
        _, args = random_case(seed, lengths=(1, 2, 3, 5, 9, 9, 17, 17))
        function = lambda *xs, seed=seed: Projecting(seed, xs).outputs(14)
        graph = graph_of(function, *args)
        rewritten = layout.with_long_axes_last(graph, spy.kernel_dtypes)
        if len(rewritten.nodes) == len(graph.nodes):
            continue
        turned += 1
        for found, expected in zip(interpret(rewritten, args), interpret(graph, args), strict=True):
            np.testing.assert_array_equal(found, expected, strict=True, err_msg=str(graph))
        if turned % 5 == 0:  # building the kernels takes most of the time
            assert_same(function, *args, backend=spy)
    assert turned > len(SEEDS) / 8


def whitened(q, means, x):
    return np.sum(np.exp(-np.sum(((x - means[:, None]) @ q) ** 2, axis=2)))


def nearest(centres, x):
    return np.sum(np.min(np.sum((x[:, None] - centres) ** 2, axis=2), axis=1))


def potential(x):
    return np.sum(1 / np.sqrt(np.sum((x[:, None] - x) ** 2, axis=2) + 0.1))


def compiled(f, shapes):
    def function(*args):
        value, slopes = dc.value_and_grad(f, (0,))(*map(handle, args))
        return [y._now for y in (value, *slopes)]

    rng, spy = np.random.default_rng(0), Spy()
    args = [0.2 * rng.normal(size=shape) for shape in shapes]
    graph = graph_of(function, *args)
    program = compile_graph(graph, spy)
    for found, expected in zip(program(args), interpret(graph, args), strict=True):
        np.testing.assert_allclose(found, expected, rtol=1e-9, atol=1e-9)
    return lambda: program(args), spy


@pytest.mark.parametrize(
    ("f", "shapes"),
    [
        (whitened, [(30, 20, 20), (30, 20), (701, 20)]),
        (nearest, [(11, 3), (9001, 3)]),
        (potential, [(301, 3)]),
    ],
)
def test_large_kernels_run_along_the_points(f, shapes, monkeypatch):
    run, spy = compiled(f, shapes)
    kernels = [call.kernel for call in spy.steps(routine.Call)]
    large = [k for k in kernels if np.prod(k.rows) * k.length > 2 * np.prod(shapes[-1])]
    assert max(large, key=lambda k: np.prod(k.rows) * k.length).length >= shapes[-1][0]

    results = set()
    for count in (1, 2, 5):
        monkeypatch.setattr(_threads, "count", lambda count=count: count)
        results.add(b"".join(out.tobytes() for out in run()))
    assert len(results) == 1


def test_an_input_is_not_transposed_for_one_pass():
    _, spy = compiled(lambda x: np.sum(np.sqrt(np.sum(x * x, axis=1))), [(9001, 3)])
    assert 3 in {call.kernel.length for call in spy.steps(routine.Call)}
    assert all(
        9001 not in at.array.shape[1:] for s in spy.steps(object) for at in routine.addresses(s)
    )
