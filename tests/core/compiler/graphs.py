"""Seeded random graphs, and running a graph both ways.

The random graphs keep all values small whole numbers, so that even sums are exact, and compiled
code must equal the interpreter with no tolerance.
"""

import math
import random

import numpy as np

from dualcast._backend.registry import backend_of
from dualcast._base.types import ArrayType, type_of
from dualcast._compiler.program import compile_graph
from dualcast._engine.interpreter import interpret
from dualcast._engine.levels import bind
from dualcast._engine.ops import scalar as s
from dualcast._engine.ops import structure as st
from dualcast._engine.ops.chain import add, cast, scale, select
from dualcast._engine.ops.higher_order import map_, while_
from dualcast._engine.ops.reductions import matmul, max_, min_
from dualcast._engine.stage import trace_closed
from dualcast.extend import routine
from dualcast_numpy._backend import NumpyBackend

INT = np.dtype(np.int64)


class Spy(NumpyBackend):
    """A machine with three cores, which notes the routines that it is given."""

    def __init__(self):
        super().__init__()
        self.routines = []

    def workers(self, device):
        return 3

    def compile_program(self, routines, device):
        self.routines += routines
        return super().compile_program(routines, device)

    def steps(self, kind):
        return [s for each in self.routines for s in routine.walk(each.body) if isinstance(s, kind)]


def graph_of(function, *args):
    return trace_closed(function, [type_of(arg) for arg in args])


def run(function, *args, backend=None):
    return compile_graph(graph_of(function, *args), backend or backend_of([]))(args)


def assert_same(function, *args, backend=None, zeros_too=False):
    """The compiled results equal the interpreter's, and are the caller's own."""
    graph = graph_of(function, *args)
    before = [np.array(arg) for arg in args]
    outs = compile_graph(graph, backend or backend_of([]))(args)
    for out, expected in zip(outs, interpret(graph, args), strict=True):
        np.testing.assert_array_equal(out, expected, strict=True, err_msg=str(graph))
        if zeros_too:
            zero = expected == 0
            np.testing.assert_array_equal(np.signbit(out)[zero], np.signbit(expected)[zero])
    for arg, copy in zip(args, before):
        np.testing.assert_array_equal(arg, copy)
    for i, out in enumerate(outs):
        assert not any(np.shares_memory(out, other) for other in [*args, *outs[:i]])
        assert isinstance(out, np.generic) or out.flags.writeable
    return outs


def loop(test, body, *operands):
    """A ``while`` in which both functions take all operands, the carries last."""
    graphs = {"test": graph_of(lambda *xs: [test(*xs)], *operands)}
    return bind(while_, operands, {**graphs, "body": graph_of(body, *operands)})


def each(function, *elements, tables=()):
    """A ``map`` of a scalar function."""
    types = [*map(type_of, tables), *(ArrayType((), x.dtype) for x in elements)]
    params = {"kernel": trace_closed(function, types), "tables": len(tables)}
    return bind(map_, [*tables, *elements], params)


def in_some_layout(array, rng):
    """An array of the same type in a random layout. Its contents change if it repeats elements."""
    kind = rng.randrange(10) if array.ndim else None
    if kind == 0:
        return np.asfortranarray(array)
    if kind == 1:
        return np.repeat(array, 2, axis=-1)[..., ::2]
    if kind == 2:
        return array[::-1].copy()[::-1]
    if kind == 3:
        return np.broadcast_to(array[..., :1], array.shape)
    if kind == 4:
        return np.frombuffer(b"." + array.tobytes(), array.dtype, offset=1).reshape(array.shape)
    return array


def random_case(seed, lengths=(1, 2, 3, 4, 5, 7, 8, 17, 33), steps=14):
    """A flat function and its arguments."""
    rng, numbers = random.Random(seed), np.random.default_rng(seed)
    shape = tuple(rng.choice(lengths) for _ in range(rng.choice([1, 2, 2, 2, 3, 3])))
    while math.prod(shape) > 200_000:
        shape = shape[1:]
    dtype = rng.choice([np.float32, np.float64])
    shapes = [shape, shape, tuple(rng.choice([1, n]) for n in shape), shape[rng.randrange(4) :]]
    args = [in_some_layout(numbers.integers(-4, 5, size).astype(dtype), rng) for size in shapes]
    return (lambda *xs: Maker(seed, xs).outputs(steps)), args


class Maker:
    def __init__(self, seed, values):
        self.rng, self.values = random.Random(seed), list(values)

    def outputs(self, steps):
        makers = [getattr(self, name) for name in dir(self) if name.startswith("make_")]
        makers += [self.make_arithmetic, self.make_select, self.make_costly] * 2
        for _ in range(steps):
            self.values.append(self.rng.choice(makers)(self.pick()))
        return [*self.values[-2:], *self.rng.choices(self.values, k=3)]

    def pick(self):
        return self.rng.choice(self.values[-self.rng.choice([1, 2, 4, 100]) :])

    def like(self, x):
        """A value that broadcasts to the shape of ``x``."""

        def fits(y):
            pairs = zip(y.shape[::-1], x.shape[::-1])
            return len(y.shape) <= len(x.shape) and all(a in (1, b) for a, b in pairs)

        return self.rng.choice([*filter(fits, self.values), x.dtype.type(self.rng.randrange(3))])

    def small(self, x):
        return x - s.floor(x / 8 + 0.5) * 8

    def axis(self, x):
        return self.rng.randrange(len(x.shape))

    def key(self, x):
        def item(n):
            start = self.rng.randrange(n)
            part = range(n)[start :: self.rng.choice([1, 1, 2, -1])]
            return self.rng.choice([range(n), range(n), part, part, start])

        return tuple(map(item, x.shape))

    def make_arithmetic(self, x):
        row = self.rng.choice([add, s.subtract, s.multiply, s.maximum, s.minimum, scale])
        return s.minimum(s.maximum(row(x, self.like(x)), -9), 9)

    def make_costly(self, x):
        return s.rint(self.rng.choice([s.sin, s.tanh, s.arctan])(x) * 3.3)

    def make_select(self, x):
        sides = [self.rng.choice([self.make_costly, self.like])(x) for _ in range(2)]
        condition = s.less(self.like(x), self.rng.choice([-3, 0, 1, 3]))
        if self.rng.random() < 0.3:
            condition = self.rng.choice([s.bitwise_and, s.bitwise_or])(condition, s.less(x, 1))
        return select(condition, *sides)

    def make_reduction(self, x):
        axes = tuple(a for a in range(len(x.shape)) if self.rng.random() < 0.5)
        y = self.rng.choice([st.sum_, st.sum_, max_, min_])(x, axes=axes)
        y = st.reshape_to(y, st.kept(x.shape, axes)) if self.rng.random() < 0.7 else y
        return self.small(y)

    def make_transpose(self, x):
        return st.transpose(x, axes=tuple(self.rng.sample(range(len(x.shape)), len(x.shape))))

    def make_reshape(self, x):
        size = math.prod(x.shape)
        first = self.rng.choice([n for n in range(1, min(size, 40) + 1) if size % n == 0])
        shapes = [(size,), (first, size // first), (size // first, 1, first), (*x.shape, 1)]
        return st.reshape(x, shape=self.rng.choice(shapes))

    def make_broadcast(self, x):
        return st.broadcast(x, shape=(2, *x.shape)) if math.prod(x.shape) < 2000 else x

    def make_slice(self, x):
        return st.slice_(x, key=self.key(x))

    def make_windows(self, x):
        if not x.shape or math.prod(x.shape) > 2000:
            return x
        axis = self.axis(x)
        return st.windows(x, axis=axis, size=min(x.shape[axis], 3))

    def make_concat(self, x):
        if not x.shape or math.prod(x.shape) > 2000:
            return x
        return st.concat(x, st.broadcast_to(self.like(x), x.shape), axis=self.axis(x))

    def make_update(self, x):
        y = self.rng.choice([x, st.zeros(type_of(x))])
        for _ in range(self.rng.randint(1, 3)):
            key = self.key(x)
            part = st.slice_(self.make_arithmetic(x), key=key)
            padded = st.update(st.zeros(type_of(x)), part, key=key)
            y = st.update(y, part, key=key) if self.rng.random() < 0.5 else add(y, padded)
        return self.small(y)

    def make_gather(self, x):
        index = self.pick()
        if not x.shape or math.prod(x.shape[1:]) * math.prod(index.shape) > 5000:
            return x
        indices = [cast(index, INT)] * self.rng.randint(1, len(x.shape))
        return st.gather(x, *indices)

    def make_iota(self, x):
        return self.small(x + cast(st.iota(size=x.shape[-1]), x.dtype)) if x.shape else x

    def make_library_call(self, x):
        if len(x.shape) != 2 or x.shape[0] > 100:
            return self.small(st.cumsum(x, axis=self.axis(x))) if x.shape else x
        return self.small(matmul(x, st.transpose(x, axes=(1, 0))))

    def make_loop(self, x):
        def body(table, limit, count, total):
            (inner,) = loop(lambda n: s.less(n, 2), lambda n: [n + 1.0], count)
            found = st.gather(table, cast(count, INT))
            return [count + 1.0, select(s.less(found, 0), s.rint(s.sin(total) * 3.3), inner)]

        def kernel(table, a, b):
            return loop(lambda _, limit, n, total: s.less(n, limit), body, table, a, b, a)[1:]

        table = self.pick()
        table = st.reshape_to(table, (math.prod(table.shape),))
        return each(kernel, x, self.like(x), tables=[table])[0]
