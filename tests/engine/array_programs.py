"""Seeded random array programs, which run on dualcast or on plain Python and NumPy alike.

A program maps three floats to three floats. Every step keeps its values bounded, so that finite
differences stay accurate.
"""

import random
from types import SimpleNamespace

import numpy as np

import dualcast as dc

MATRIX = np.array([[0.5, -0.3, 0.2], [0.1, 0.4, -0.6], [-0.2, 0.3, 0.7]])


def _plain_scan(f, carry, xs, reverse=False, checkpoint=False):
    ys = [None] * len(xs)
    for i in range(len(xs))[:: -1 if reverse else 1]:
        carry, ys[i] = f(carry, xs[i])
    return carry, np.stack(ys)


def _plain_while(test, body, carry):
    while test(carry):
        carry = body(carry)
    return carry


def _wave(x):
    return np.sin(x) * 0.5


def _branchy(a, b):
    if a > b:
        return a * b / (1 + a * a)
    while b > 0.3:
        b = b * 0.6
    return b - a / 2


by_partials = dc.scalar_rule(lambda y, x: np.cos(x) * 0.5)(_wave)
by_jvp, by_vjp = dc.custom_jvp(_wave), dc.custom_vjp(_wave)
by_jvp.defjvp(lambda xs, ts: (by_jvp(xs[0]), ts[0] * np.cos(xs[0]) * 0.5))
by_vjp.defvjp(lambda x: (by_vjp(x), np.cos(x)), lambda cos, g: (g * cos * 0.5,))

PLAIN = SimpleNamespace(
    scan=_plain_scan,
    while_loop=_plain_while,
    cond=lambda p, f, g, *args: f(*args) if p else g(*args),
    broadcast=lambda f, *args: np.array([f(*row) for row in np.broadcast(*args)]),
    vmap=lambda f: lambda xs: np.stack([f(x) for x in xs]),
    jit=lambda f: f,
    checkpoint=lambda f: f,
    State=lambda value: SimpleNamespace(value=value),
    rules=[_wave] * 3,
)
TRACED = SimpleNamespace(
    **{name: getattr(dc, name) for name in vars(PLAIN) if name != "rules"},
    rules=[by_partials, by_jvp, by_vjp],
)


def _assigned(a, b):
    y = a * np.ones_like(b)
    y[1:] += b[:2] * y[0]
    return np.tanh(y)


ARITHMETIC = [
    lambda a, b: np.sin(a + b),
    lambda a, b: np.tanh(a * b) + 0.3,
    lambda a, b: np.tanh(MATRIX @ a) - b / 2,
    lambda a, b: np.where(a > 0.11, np.sqrt(np.where(a > 0.11, a, 1.0)), b),
    lambda a, b: np.cos(np.cumsum(a) * b[::-1]),
    lambda a, b: np.sin(np.max(a) + b[[2, 0, 0]]),
    lambda a, b: np.sin(a * [0, 1, 2] + (b > 0.21)),
    lambda a, b: np.sin(a[np.argmax(b)] * np.float32(0.75) + b),
    lambda a, b: np.sin(a * np.sum(b > 0.13)),
    _assigned,
]


class Program:
    """``program(x)``, with ``program.cell`` as its state.

    Args:
        on: :data:`PLAIN` or :data:`TRACED`.
        effects: whether it may write to its cell and draw random numbers.
        narrow: whether some steps round to float32.
    """

    def __init__(self, seed, on, effects, narrow=False, depth=3):
        self.rng, self.on, self.narrow = random.Random(seed), on, narrow
        self.cell = on.State(np.array([0.2, -0.4, 0.6]))
        self.kinds = []
        self.body = self.step(depth, effects)

    def __call__(self, x):
        return self.body(x, np.cos(x))

    def step(self, depth, effects):
        """A random function of two vectors."""
        kinds = ["arithmetic", "rule", "kernel", "read"] + ["write", "draw"] * effects
        if depth:
            kinds = ["chain"] * 3 + ["scan", "cond", "loop", "vmap", "wrapped"]
            kinds += ["rounded"] * self.narrow
            depth = self.rng.randrange(depth) if self.rng.random() < 0.3 else depth - 1
        self.kinds.append(kind := self.rng.choice(kinds))
        effects = effects and kind != "vmap"
        return getattr(self, kind)(lambda: self.step(depth, effects))

    def arithmetic(self, inner):
        return self.rng.choice(ARITHMETIC)

    def rule(self, inner):
        rule = self.rng.choice(self.on.rules)
        return lambda a, b: rule(a) + rule(b[0]) * a

    def kernel(self, inner):
        on, rule = self.on, self.rng.choice(self.on.rules)
        return self.rng.choice(
            [
                lambda a, b: on.broadcast(_branchy, a, b + 0.01),
                lambda a, b: on.broadcast(lambda v: rule(v) * b[1] if v > 0.1 else v, a),
            ]
        )

    def read(self, inner):
        cell = self.cell
        return lambda a, b: np.sin(a * cell.value + b)

    def write(self, inner):
        cell = self.cell

        def step(a, b):
            cell.value = 0.5 * cell.value + np.sin(a)
            return np.sin(cell.value * b)

        return step

    def draw(self, inner):
        return lambda a, b: np.sin(a * dc.random.normal(3) + b * dc.random.bernoulli(3))

    def chain(self, inner):
        f, g = inner(), inner()
        return lambda a, b: g(f(a, b), a)

    def rounded(self, inner):
        f = inner()
        return lambda a, b: f(a.astype(np.float32), b.astype(np.float32)) + a.astype(np.float64) / 4

    def wrapped(self, inner):
        return self.rng.choice([self.on.jit, self.on.checkpoint])(inner())

    def vmap(self, inner):
        f, on = inner(), self.on
        return lambda a, b: np.mean(on.vmap(lambda row: f(row, b))(np.stack([a, b * a])), axis=0)

    def cond(self, inner):
        f, g, on = inner(), inner(), self.on
        return lambda a, b: on.cond(a[0] > b[1] + 0.02, lambda v: f(v, b), lambda v: g(b, v), a)

    def scan(self, inner):
        f, on = inner(), self.on
        options = {name: self.rng.random() < 0.3 for name in ("reverse", "checkpoint")}

        def step(a, b):
            def body(carry, x):
                return (f(carry[0], b * x), carry[1] + x), carry[0][0] * carry[1]

            (last, total), ys = on.scan(body, (a, 0.0), b, **options)
            return np.sin(last + ys * total / 4)

        return step

    def loop(self, inner):
        f, on = inner(), self.on

        def step(a, b):
            test = lambda c: (c[0] < 3) & (c[1][0] < b[2] + 0.77)
            return on.while_loop(test, lambda c: (c[0] + 1, f(c[1], b)), (0, a))[1]

        return step
