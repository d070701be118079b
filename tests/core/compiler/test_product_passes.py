"""Products that are summed first, merged, tiled or done directly give the interpreter's results.

``DUALCAST_TEST_SEEDS=start:stop`` runs another range of seeds.
"""

import math
import os
import random

import numpy as np
import pytest

import dualcast as dc
import dualcast_layers as nn
from core.compiler.graphs import Maker, Spy, assert_same, graph_of, in_some_layout, random_case, run
from dualcast._compiler.matmul import as_elementwise, merge_batches, tile_matmul
from dualcast._compiler.program import compile_graph
from dualcast._engine.handles import handle
from dualcast._engine.ops import structure as st
from dualcast._engine.ops.chain import cast, scale
from dualcast._engine.ops.reductions import matmul
from dualcast.extend import routine
from dualcast_numpy import _threads

SEEDS = range(*map(int, os.environ.get("DUALCAST_TEST_SEEDS", "0:16").split(":")))


def eager_passes(monkeypatch, rng):
    """Let the passes act on small arrays."""
    monkeypatch.setattr(tile_matmul, "_BLOCK_BYTES", rng.choice([100, 500, 4000]))
    monkeypatch.setattr(tile_matmul, "_TILE_OVER_RESULT", 1)
    monkeypatch.setattr(merge_batches, "_SMALL_MATRIX", 0)
    monkeypatch.setattr(as_elementwise, "_SHORTEST_RUN", 2)
    monkeypatch.setattr(as_elementwise, "_SHORTEST_SUM", 2)
    monkeypatch.setattr(as_elementwise, "_FEW_USES", rng.choice([0, 0, 100]))
    monkeypatch.setattr(as_elementwise, "_FEW_TERMS", rng.choice([4, 12]))


def gradient_of(layer):
    def function(*args):
        def loss(x, weight):
            return np.sum(dc.tree_map(lambda _: weight, layer)(x) ** 2)

        value, slopes = dc.value_and_grad(loss, (0, 1))(*map(handle, args))
        return [y._now for y in (value, *slopes)]

    return function


def whole_numbers(rng, shape):
    numbers = np.random.default_rng(rng.randrange(1000)).integers(-3, 4, shape)
    return in_some_layout(numbers.astype(float), rng)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_random_convolution(seed, monkeypatch):
    rng = random.Random(seed)
    eager_passes(monkeypatch, rng)
    rank, groups = rng.choice([1, 2, 2]), rng.choice([1, 1, 2, 3])
    inputs, outputs = (groups * rng.choice([1, 2, 5, 12]) for _ in range(2))
    kernel, stride, padding, dilation = (
        tuple(rng.choices(options, k=rank))
        for options in ([1, 2, 3, 3], [1, 1, 2, 3], [0, 1, 2], [1, 1, 2])
    )
    kind = nn.Conv1d if rank == 1 else nn.Conv2d
    layer = kind(inputs, outputs, kernel, stride, padding, dilation, groups, bias=False)
    shape = (*rng.choice([(), (1,), (3,), (7,)]), inputs, *rng.choices([5, 6, 13, 20], k=rank))
    args = whole_numbers(rng, shape), whole_numbers(rng, layer.weight.shape)
    assert_same(gradient_of(layer), *args, backend=Spy())


class Multiplying(Maker):
    def make_product(self, x):
        rng = self.rng
        x = self.make_windows(x) if rng.random() < 0.6 else x
        x = rng.choice([self.make_transpose, self.make_reshape, lambda x: x])(x)
        if len(x.shape) < 2 or math.prod(x.shape) > 20_000:
            return x
        lead = tuple(rng.choice([1, n]) for n in x.shape[rng.randrange(2) : -2])
        other = (*lead, rng.choice([1, 2, 9, 40]), x.shape[-2])
        counted = st.reshape(st.iota(size=math.prod(other)), shape=other)
        y = self.small(self.make_arithmetic(st.broadcast_to(x.dtype.type(1), other)))
        y = self.small(y + cast(counted, x.dtype))
        swapped = lambda z: st.move_axis(z, len(z.shape) - 1, len(z.shape) - 2)
        z = matmul(y, x) if rng.random() < 0.6 else matmul(swapped(x), swapped(y))
        if rng.random() < 0.4 and len(z.shape) > 2:
            z = st.sum_(z, axes=(rng.randrange(len(z.shape) - 2),))
        return rng.choice([self.small, self.make_reduction, self.make_folded])(z)

    def make_folded(self, x):
        return self.small(
            st.fold(x, axis=self.rng.randrange(len(x.shape) - 1)) if x.shape[1:] else x
        )

    make_another_product = make_a_third_product = make_a_fourth_product = make_product


def test_random_graphs(monkeypatch):
    in_tiles = 0
    for seed in SEEDS:
        eager_passes(monkeypatch, random.Random(seed))
        (_, args), spy = random_case(seed, lengths=(1, 3, 4, 7, 12)), Spy()
        assert_same(lambda *xs, seed=seed: Multiplying(seed, xs).outputs(10), *args, backend=spy)
        in_tiles += bool(spy.steps(routine.Loop))
    assert in_tiles


def compiled(layer, shape):
    args, spy = (np.ones(shape, np.float32), layer.weight.value), Spy()
    program = compile_graph(graph_of(gradient_of(layer), *args), spy)
    program(args)
    return program, spy


def largest_array(spy):
    addresses = [at for step in spy.steps(object) for at in routine.addresses(step)]
    return max(math.prod(at.array.shape) for at in addresses)


@pytest.mark.parametrize("shape", [(1, 8, 150, 130), (2, 8, 110, 130), (70, 8, 17, 19)])
def test_the_windows_are_never_all_in_memory(shape):
    _, spy = compiled(nn.Conv2d(8, 8, 3, bias=False), shape)
    assert len(spy.routines) == 1
    assert largest_array(spy) < 4 * math.prod(shape)  # they would take nine times as much


def test_no_weight_gradient_is_made_for_each_image():
    layer = nn.Conv2d(64, 64, 3, padding=1, bias=False)
    _, spy = compiled(layer, (40, 64, 2, 2))
    assert largest_array(spy) < 3 * layer.weight.value.size


def test_few_channels_need_no_product():
    _, spy = compiled(nn.Conv2d(4, 4, 3, groups=4, bias=False), (2, 4, 40, 50))
    assert not spy.steps(routine.Product)


@pytest.mark.parametrize("terms", [1, 3])
def test_a_direct_product_gives_no_selection_zero(terms):
    def function(x, w):
        return [matmul(st.windows(x, axis=0, size=terms), w)]

    assert_same(function, np.zeros(50), -np.ones((terms, 1)), zeros_too=True)


@pytest.mark.parametrize("axes", [(1,), (2,), (0, 1), (1, 2), (0, 1, 2)])
@pytest.mark.parametrize("sign", [lambda y: y, lambda y: scale(y, -1.0)])
@pytest.mark.parametrize("shapes", [[(3, 9, 5), (3, 5, 7)], [(9, 5), (3, 5, 7)]])
def test_a_product_that_the_reverse_pass_only_sums_is_never_made(axes, sign, shapes):
    function = lambda a, b: [st.unordered_sum(sign(matmul(a, b)), axes=axes)]
    args, spy = [whole_numbers(random.Random(0), shape) for shape in shapes], Spy()
    assert_same(function, *args, backend=spy, zeros_too=True)
    assert all(1 in product.shape[-2:] for product in spy.steps(routine.Product))


@pytest.mark.parametrize("axes", [(0,), (1,), (0, 1)])
def test_summing_first_hides_no_infinity_or_nan_and_spreads_none(axes):
    function = lambda a, b: [st.unordered_sum(matmul(a, b), axes=axes)]
    rng = np.random.default_rng(0)
    for _ in range(100):
        a, b = (rng.integers(-2, 3, shape).astype(float) for shape in [(4, 3), (3, 5)])
        for x in [[a], [b], [a, b]][rng.integers(3)]:
            x.flat[rng.integers(x.size)] = rng.choice([np.inf, -np.inf, np.nan])
        with np.errstate(invalid="ignore"):
            expected = (a[:, :, None] * b).sum(1).sum(axes)
        (found,), is_nan = run(function, a, b), np.isnan(expected)
        np.testing.assert_array_equal(np.isfinite(found), np.isfinite(expected))
        np.testing.assert_array_equal(np.where(is_nan, np.nan, found), expected)


def test_a_float16_operand_is_not_summed_past_its_range():
    a, b = np.full((1000, 2), 100, np.float16), np.full((2, 1), 2**-10, np.float16)
    found = dc.jit(lambda a, b: np.sum(a @ b))(a, b)
    np.testing.assert_allclose(found, 2000 * 100 * 2**-10, rtol=1e-3)


def test_the_thread_count_changes_no_bit(monkeypatch):
    layer, shape = nn.Conv2d(8, 8, 3, bias=False), (2, 8, 110, 130)
    program, _ = compiled(layer, shape)
    args, results = (
        (np.random.default_rng(0).standard_normal(shape, "f"), layer.weight.value),
        set(),
    )
    for count in (1, 2, 5):
        monkeypatch.setattr(_threads, "count", lambda count=count: count)
        results.add(b"".join(out.tobytes() for out in program(args)))
    assert len(results) == 1
