"""The oracle: what a program's ``dc`` and ``slopes`` mean, in Python and NumPy alone.

Nothing here imports dualcast. Loops are loops, rules are ignored, and slopes are central
differences.
"""

import contextlib
import functools
import math
from types import SimpleNamespace

import numpy as np

from differential.noise import directions, floats, inner, noise, weights

GOLDEN = np.uint64(0x9E3779B97F4A7C15)


def mapped(f, *trees):
    if isinstance(trees[0], tuple):
        return tuple(mapped(f, *items) for items in zip(*trees))
    return None if trees[0] is None else f(*trees)


def copied(tree):
    return mapped(lambda x: x.copy() if isinstance(x, np.ndarray) else x, tree)


class Cell:
    def __init__(self, value):
        self.value = value

    def __array__(self, dtype=None, copy=None):
        return np.array(self.value, dtype)

    def __setitem__(self, key, value):
        self.value = self.value.copy()
        self.value[key] = value


def mixed(bits):
    """SplitMix64's output function."""
    bits = bits + GOLDEN
    bits = (bits ^ bits >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ bits >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    return bits ^ bits >> np.uint64(31)


def substream(stream, number):
    return mixed(stream + np.uint64(number) * GOLDEN)


class Draws:
    """A draw is a hash of the key, the lane, the number of draws so far and the position."""

    def __init__(self, state):
        self.state, self.lane = state, np.uint64(0)

    def bits(self, shape):
        key, count = self.state.value
        self.state.value = key, count + 1
        stream = substream(mixed(mixed(np.uint64(key)) + self.lane), count)
        return substream(stream, np.arange(math.prod(shape))).reshape(shape)[()]

    def unit(self, bits):
        return (bits >> np.uint64(11)) * 2.0**-53

    def uniform(self, shape, low=0.0, high=1.0):
        return low + (high - low) * self.unit(self.bits(shape))

    def normal(self, shape, loc=0.0, scale=1.0):
        bits = self.bits(shape)
        radius = np.sqrt(-2 * np.log(1 - self.unit(bits)))
        return loc + scale * radius * np.cos(2 * np.pi * self.unit(mixed(bits)))

    def bernoulli(self, shape, p=0.5):
        return self.uniform(shape) < p

    def integers(self, shape, high):
        return (self.bits(shape) % np.uint64(high)).astype(np.int64)


class Dualcast:
    """Stands for the module, and has cells and draws of its own."""

    Module = SimpleNamespace

    def __init__(self):
        self.cells = []
        self.random = Draws(self.State((0, 0)))

    def State(self, value):
        self.cells.append(Cell(value))
        return self.cells[-1]

    Parameter = State

    def seed(self, key):
        self.random.state.value = key, 0

    @contextlib.contextmanager
    def no_commit(self):
        before = [cell.value for cell in self.cells]
        yield
        for cell, value in zip(self.cells, before):
            cell.value = value

    def stop_gradient(self, x):
        """Only a rule's body calls this, so that a path which bypasses the rule gives 0."""
        return x

    def root(self, residual, x, *args):
        return x

    def scalar_rule(self, *partials):
        return lambda f: f

    def custom_jvp(self, f):
        f.defjvp = f.defvjp = lambda *rules: None
        return f

    custom_vjp = custom_jvp

    def jit(self, f):
        return lambda *args: copied(f(*args))

    checkpoint = jit

    def cond(self, predicate, f, g, *args):
        return copied(f(*args) if predicate else g(*args))

    def while_loop(self, test, body, carry):
        while test(carry):
            carry = body(carry)
        return copied(carry)

    def scan(self, f, carry, xs=None, *, reverse=False, checkpoint=False, length=None):
        ys = [None] * (length if xs is None else len(xs[0] if isinstance(xs, tuple) else xs))
        if not ys:
            return copied(carry), self.no_rows(f, carry, xs)
        for i in range(len(ys))[:: -1 if reverse else 1]:
            carry, ys[i] = f(carry, mapped(lambda x, i=i: x[i], xs))
        return copied(carry), mapped(lambda *rows: np.stack(rows), *ys)

    def no_rows(self, f, carry, xs):
        """The ``ys`` of a scan with no steps. A body that may raise must have none."""
        with self.no_commit(), contextlib.suppress(IndexError, np.linalg.LinAlgError):
            _, y = f(carry, mapped(lambda x: np.zeros(x.shape[1:], x.dtype)[()], xs))
            return mapped(lambda y: np.zeros((0, *y.shape), y.dtype), y)
        return ()

    def vmap(self, f, in_axes, out_axes):
        def lane(args, i):
            outer = self.random.lane
            self.random.lane = substream(outer, i)
            result = f(*[x if a is None else np.take(x, i, a) for x, a in zip(args, in_axes)])
            self.random.lane = outer
            return result

        def over_lanes(*args):
            (size,) = {x.shape[axis] for x, axis in zip(args, in_axes) if axis is not None}
            results = []
            for i in range(size):  # all lanes start from the same state
                with self.no_commit() if i < size - 1 else contextlib.nullcontext():
                    results.append(lane(args, i))
            return mapped(lambda *rows: np.stack(rows, out_axes), *results)

        return over_lanes

    def broadcast(self, f, *args, strategy="auto"):
        """The generator gives ``f`` floats of one dtype, and has it return those."""
        rows = np.broadcast(*args)
        results = [f(*row) for row in rows]
        as_array = lambda *items: np.array(items, args[0].dtype).reshape(rows.shape)[()]
        return mapped(as_array, *results)


class Slopes:
    """The meanings of the functions in ``slopes.py``. Modes and chunks make no difference."""

    def __init__(self, dc, step, skew):
        self.dc, self.step, self.skew = dc, step, skew

    def difference(self, at):
        with self.dc.no_commit():
            above = at(self.step * (self.skew + 1))
        with self.dc.no_commit():
            below = at(self.step * (self.skew - 1))
        return (above - below) / (2 * self.step)

    def slope(self, f, *args):
        ways = directions(np, args)
        return self.difference(lambda step: f(*[x + step * way for x, way in zip(args, ways)]))

    def by_grad(self, f, **options):
        return lambda *args: (self.slope(total_of(f), *args), *copied(f(*args)))

    by_jvp = by_vjp = by_jacobian = by_jitted_grad = by_grad

    def by_parameter(self, f, model, **options):
        def moved(args, step):
            model.p.value = model.p.value + step * directions(np, [model.p.value])[0]
            return total_of(f)(*args)

        return lambda *args: (self.difference(functools.partial(moved, args)), *copied(f(*args)))

    def by_hvp(self, f, **options):
        def curvature(*args):
            result = self.slope(functools.partial(self.slope, total_of(f)), *args)
            f(*args)
            return (result,)

        return curvature

    by_hessian = by_hvp


def total_of(f):
    def total(*args):
        results = floats(f(*args))
        return inner(np, results, weights(np, results))

    return total


def namespace(step=1e-6, skew=0.0):
    """The globals in which a program's text has its plain meaning.

    Differences are centred ``skew`` steps beside the point, which matters only at a kink.
    """
    dc = Dualcast()
    names = {"np": np, "dnp": np, "math": math, "functools": functools, "dc": dc}
    return names | {"slopes": Slopes(dc, step, skew), "const": functools.partial(noise, np)}
