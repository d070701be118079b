"""Matrices with chosen spectra, and the ways of taking a derivative that must all agree."""

import numpy as np

import dualcast as dc


def normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape)


def orthogonal(n, seed=0):
    return np.linalg.qr(normal(n, n, seed=seed)).Q


def with_eigenvalues(*values):
    """A dense symmetric matrix, whose equal eigenvalues are then equal but for rounding."""
    q = orthogonal(len(values))
    return q * values @ q.T


def with_singular_values(m, n, *values):
    k = len(values)
    return orthogonal(m, 1)[:, :k] * values @ orthogonal(n, 2)[:k]


def gradients(f, x, compiled=True):
    """The gradient of ``f`` by each path, with the path's name."""
    yield "reverse", dc.grad(f)(x)
    yield "forward", dc.grad(f, mode="forward")(x)
    yield "vmap", dc.vmap(dc.grad(f))(np.stack([x, x]))[1]
    if compiled:
        yield "jit", dc.grad(dc.jit(f))(x)


def hessians(f, x):
    for outer in ("forward", "reverse"):
        for inner in ("forward", "reverse"):
            yield f"{outer} over {inner}", dc.jacobian(dc.grad(f, mode=inner), mode=outer)(x)
