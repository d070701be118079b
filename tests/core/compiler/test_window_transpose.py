"""The copies that lead to a ``fold`` follow their source's memory, and change no result.

``DUALCAST_TEST_SEEDS=start:stop`` runs another range of seeds.
"""

import math
import os

import numpy as np

import dualcast as dc
import dualcast_layers as nn
from core.compiler.graphs import Maker, Spy, assert_same, graph_of, random_case
from dualcast._compiler.program import compile_graph
from dualcast._compiler.views import squeezed
from dualcast._engine.handles import handle
from dualcast._engine.ops import structure as st
from dualcast.extend import routine

SEEDS = range(*map(int, os.environ.get("DUALCAST_TEST_SEEDS", "0:12").split(":")))


class Padding(Maker):
    def padded(self, x):
        rng, shape, key = self.rng, list(x.shape), list(map(range, x.shape))
        for axis in rng.choices(range(len(shape)), k=rng.choice([1, 1, 2])):
            start, step = rng.choice([0, 0, 0, 1]), rng.choice([1, 1, 1, 2])
            shape[axis] = start + step * x.shape[axis] + rng.randrange(2)
            key[axis] = range(start, shape[axis], step)[: x.shape[axis]][:: rng.choice([1, 1, -1])]
        fill = st.broadcast_to(x.dtype.type(rng.choice([-0.0, 2])), tuple(shape))
        return st.update(fill, x, key=tuple(key))

    def folded(self, x):
        for _ in range(6):
            moves = [self.make_transpose, self.make_transpose, self.make_reshape, self.padded]
            x = self.rng.choice(moves)(x) if math.prod(x.shape) < 5000 else x
        return st.fold(x, axis=self.rng.randrange(len(x.shape) - 1)) if x.shape[1:] else x


def test_random_chains():
    def function(seed, x):
        maker = Padding(seed, [x])
        return [maker.folded(maker.folded(x))]

    for seed in SEEDS:
        _, (x, *_) = random_case(seed, lengths=(1, 2, 3, 4, 6))
        assert_same(lambda x, seed=seed: function(seed, x), x)


def test_the_reverse_of_a_strided_window_stores_no_short_rows():
    layer = nn.Conv2d(2, 2, 3, stride=2, groups=2, bias=False)

    def function(x):
        return [dc.grad(lambda x: np.sum(layer(x) ** 2))(handle(x))._now]

    x, spy = np.ones((1, 2, 41, 41), np.float32), Spy()
    compile_graph(graph_of(function, x), spy)([x])
    arrays = {at.array for step in spy.steps(object) for at in routine.addresses(step)}
    padded = [array.shape for array in arrays if math.prod(array.shape) == 2 * 3 * 4 * 20 * 20]
    assert [squeezed(shape) for shape in padded] == [(2, 3, 4, 20, 20)]
