"""Random programs under random stacks of transforms, against NumPy and finite differences.

``DUALCAST_TEST_SEEDS=start:stop`` runs another range of seeds.
"""

import os
import random

import numpy as np
import pytest

import dualcast as dc
from engine.array_programs import MATRIX, PLAIN, TRACED, Program

SEEDS = range(*map(int, os.environ.get("DUALCAST_TEST_SEEDS", "0:40").split(":")))
V = np.array([0.6, -0.9, 0.4])


class Oracle:
    """The transforms' meanings. Every evaluation starts from the state that the first one saw."""

    def __init__(self, program, step):
        self.cell, self.step = program.cell, step

    def without_effects(self, f, x):
        before = self.cell.value
        with dc.no_commit():
            result = f(x)
        self.cell.value = before
        return result

    def is_smooth(self, f, x, tolerance):
        """Differences across a jump, such as a branch, change with the step."""
        usual = self.without_effects(f, x)
        self.step /= 2
        finer = self.without_effects(f, x)
        self.step *= 2
        return np.allclose(usual, finer, rtol=tolerance, atol=tolerance)

    def slope(self, f, x, direction):
        above = self.without_effects(f, x + self.step * direction)
        below = self.without_effects(f, x - self.step * direction)
        return (above - below) / (2 * self.step)

    def jvp(self, f):
        return lambda x: self.slope(f, x, V) + f(x)

    def vjp(self, f):
        return lambda x: np.array([V @ self.slope(f, x, unit) for unit in np.eye(3)]) + f(x)

    def vmap(self, f):
        return lambda x: f(x) - f(MATRIX @ x) / 2


def by_grad(**options):
    def transform(f):
        def weighted(x):
            y = f(x)
            return V @ y, y

        return lambda x: np.add(*dc.grad(weighted, has_aux=True, **options)(x))

    return transform


def by_vjp(f):
    def pulled(x):
        y, pullback = dc.vjp(f, x)
        return pullback(V)[0] + y

    return pulled


def by_jacobian(f):
    def pulled(x):
        jacobian, y = dc.jacobian(lambda x: (f(x),) * 2, has_aux=True, chunk=2)(x)
        return V @ jacobian + y

    return pulled


#: Each transform keeps a function's type. With it stands the name of its meaning.
DERIVATIVES = {
    "grad": (by_grad(), "vjp"),
    "forward grad": (by_grad(mode="forward"), "vjp"),
    "forward grad by 2": (by_grad(mode="forward", chunk=2), "vjp"),
    "vjp": (by_vjp, "vjp"),
    "jacobian": (by_jacobian, "vjp"),
    "jvp": (lambda f: lambda x: np.add(*dc.jvp(f, (x,), (V,))), "jvp"),
}
TRANSFORMS = DERIVATIVES | {
    "jit": (dc.jit, None),
    "checkpoint": (dc.checkpoint, None),
    "vmap": (lambda f: lambda x: [1, -0.5] @ dc.vmap(f)(np.stack([x, MATRIX @ x])), "vmap"),
}


@pytest.mark.parametrize("seed", SEEDS)
def test_a_random_program_under_a_random_stack(seed):
    rng = random.Random(seed)
    order = rng.choice([0, 1, 1, 1, 2])
    stack = rng.choices(list(DERIVATIVES), k=order)
    stack += rng.choices(["jit", "jit", "checkpoint", "vmap"], k=rng.randrange(order == 0, 3))
    rng.shuffle(stack)
    options = {"effects": "vmap" not in stack, "depth": 2 if order == 2 else 3}
    narrow = order < 2 and rng.random() < 0.3
    traced = Program(seed, TRACED, narrow=narrow, **options)
    plain = Program(seed, PLAIN, narrow=narrow, **options)
    narrow = "rounded" in plain.kinds
    oracle = Oracle(plain, 1e-3 if narrow else 1e-4 if order == 2 else 1e-6)
    f, reference = traced, plain
    for name in stack:
        transform, meaning = TRANSFORMS[name]
        f = transform(f)
        reference = getattr(oracle, meaning)(reference) if meaning else reference

    tolerance = 1e-2 if narrow else [1e-10, 1e-6, 1e-3][order]
    close = {"rtol": tolerance, "atol": tolerance, "err_msg": f"{stack} of {plain.kinds}"}
    points = iter(np.random.default_rng(seed).uniform(-1, 1, (20, 3)))
    for call in range(2):
        dc.seed(call)
        x = next(x for x in points if oracle.is_smooth(reference, x, tolerance))
        expected, draws = reference(x), dc.random.state.value.tolist()
        dc.seed(call)
        found = f(x)
        assert (type(found), found.dtype) == (np.ndarray, expected.dtype)
        np.testing.assert_allclose(found, expected, **close)
        assert type(traced.cell.value) is np.ndarray
        np.testing.assert_allclose(traced.cell.value, plain.cell.value, **close)
        assert dc.random.state.value.tolist() == draws
