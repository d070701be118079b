"""What the tests of layers share."""

import contextlib

import numpy as np
import pytest

import dualcast as dc

#: Gives a test ``run``, which wraps a function to run eagerly or compiled.
eager_and_jit = pytest.mark.parametrize("run", [lambda f: f, dc.jit], ids=["eager", "jit"])
both_modes = pytest.mark.parametrize("mode", ["reverse", "forward"])
#: Each way to run and each mode once, for a test that is slow to compile.
crossed = pytest.mark.parametrize(
    ("run", "mode"), [(dc.jit, "reverse"), (lambda f: f, "forward")], ids=["jit", "forward"]
)


def normal(*shape, seed=0, dtype=np.float64):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(dtype)


def randomized(model):
    """The model with seeded parameters, none of them at a special value such as 0 or 1."""
    for seed, parameter in enumerate(model.parameters().values(), 100):
        parameter.value = 0.5 * normal(*parameter.shape, seed=seed, dtype=parameter.dtype)
    return model


def assert_close(found, expected, tolerance=1e-9):
    """Two trees with one structure, one set of shapes and nearly the same finite values."""

    def compare(a, b):
        assert np.shape(a) == np.shape(b)
        np.testing.assert_allclose(a, b, tolerance, tolerance, equal_nan=False)

    dc.tree_map(compare, found, expected)


@contextlib.contextmanager
def refused(error, message, *modules):
    """The block raises, pointing at a line of the tests, and leaves the modules as they were."""
    before = [module.state_dict() for module in modules]
    with pytest.raises(error, match=message) as caught:
        yield
    assert "test_" in caught.value.where
    assert_close([module.state_dict() for module in modules], before, tolerance=0)


def finite_differences(f, model, step=1e-6):
    """The gradient of ``f(model)`` by name, from plain calls alone."""

    def slope(parameter, index):
        values = []
        for change in (step, -step):
            with dc.no_commit():
                parameter[index] += change
                values.append(f(model))
        return (values[0] - values[1]) / (2 * step)

    return {
        name: np.reshape([slope(p, index) for index in np.ndindex(p.shape)], p.shape)
        for name, p in model.parameters().items()
    }


def seeds(count):
    return pytest.mark.parametrize("seed", range(count))


class Draw:
    """Options from a seed."""

    def __init__(self, seed):
        self.seed, self.rng = seed, np.random.default_rng(seed)

    def int(self, low, high):
        return int(self.rng.integers(low, high + 1))

    def ints(self, count, low, high):
        return tuple(self.int(low, high) for _ in range(count))

    def flag(self):
        return bool(self.int(0, 1))

    def one_of(self, *options):
        return options[self.int(0, len(options) - 1)]

    def batch(self):
        return self.one_of((), (1,), (3,))
