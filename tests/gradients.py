"""Every way to take a gradient, so that a test can ask all of them for the same answer."""

import numpy as np
import pytest

import dualcast as dc
from dualcast.extend import portable

WAYS = {
    "reverse": dc.grad,
    "forward": lambda f: dc.grad(f, mode="forward"),
    "forward-by-1": lambda f: dc.grad(f, mode="forward", chunk=1),
    "jit-reverse": lambda f: dc.jit(dc.grad(f)),
    "jit-forward-by-2": lambda f: dc.jit(dc.grad(f, mode="forward", chunk=2)),
    "reverse-jit": lambda f: dc.grad(dc.jit(f)),
    "forward-jit": lambda f: dc.grad(dc.jit(f), mode="forward"),
    "checkpoint": lambda f: dc.grad(dc.checkpoint(f)),
    "vmap": lambda f: portable(lambda x: dc.vmap(dc.grad(f))(np.stack([x, x]))[1]),
}

every_way = pytest.mark.parametrize("grad", WAYS.values(), ids=WAYS)
eager_and_jit = pytest.mark.parametrize("run", [lambda f: f, dc.jit], ids=["eager", "jit"])
both_modes = pytest.mark.parametrize("mode", ["reverse", "forward"])


def finite_differences(f, x, step=1e-6):
    """The Jacobian of a plain function, by central differences."""
    x = np.asarray(x, float)
    units = np.eye(x.size).reshape(x.size, *x.shape) * step
    columns = [(np.asarray(f(x + unit)) - f(x - unit)) / (2 * step) for unit in units]
    return np.moveaxis(columns, 0, -1).reshape(np.shape(columns[0]) + x.shape)


def assert_close(found, expected, rtol=1e-9, atol=1e-12):
    assert np.shape(found) == np.shape(expected)
    np.testing.assert_allclose(found, expected, rtol=rtol, atol=atol)
