"""Matrices that are not chosen to be easy, against PyTorch and finite differences."""

import numpy as np
import pytest

import dualcast as dc
from core.numpy.linalg.support import normal


def definite(a):
    return a @ a.conj().mT


#: Each takes a ``linalg`` module and a stack of matrices, whose last two lengths come first.
SHARED = {
    "solve": (7, 7, lambda linalg, a: linalg.solve(a, a.mT[..., :2])),
    "inv": (7, 7, lambda linalg, a: linalg.inv(a)),
    "det": (7, 7, lambda linalg, a: linalg.det(a)),
    "slogdet": (7, 7, lambda linalg, a: linalg.slogdet(a)[0] * linalg.slogdet(a)[1]),
    "cholesky": (7, 9, lambda linalg, a: linalg.cholesky(definite(a), upper=True)),
    "eigh": (7, 9, lambda linalg, a: abs(linalg.eigh(definite(a))[1]) ** 2),
    "svd": (9, 4, lambda linalg, a: abs(linalg.svd(a, full_matrices=False)[0]) ** 2),
    "qr": (5, 8, lambda linalg, a: linalg.qr(a)[1]),
    "pinv": (4, 9, lambda linalg, a: linalg.pinv(a)),
    "lstsq": (9, 4, lambda linalg, a: linalg.lstsq(a[0], a[1])[0]),
    "norm": (5, 8, lambda linalg, a: linalg.matrix_norm(a, ord="nuc")),
}


def drawn(kind, *shape):
    return normal(*shape) + 1j * normal(*shape, seed=1) if kind is complex else normal(*shape)


@pytest.mark.parametrize("kind", [float, complex])
@pytest.mark.parametrize("name", SHARED)
def test_gradients_are_pytorchs(name, kind):
    torch = pytest.importorskip("torch")
    *shape, f = SHARED[name]
    a = drawn(kind, 2, *shape)
    value, pullback = dc.vjp(lambda a: f(np.linalg, a), a)
    weights = np.cos(value)
    tensor = torch.tensor(a, requires_grad=True)
    f(torch.linalg, tensor).backward(torch.tensor(weights))
    expected = tensor.grad.resolve_conj().numpy()
    np.testing.assert_allclose(pullback(weights)[0], expected, atol=1e-9 * abs(expected).max())


#: LAPACK takes other paths for long and for large matrices.
PHASES = [(n, n, lambda a, side=side: np.linalg.eigh(a, side)) for n in (3, 30) for side in "LU"]
PHASES += [(*shape, lambda a: np.linalg.svd(a, False)) for shape in [(3, 4), (9, 3), (27, 70)]]
PHASES += [(4, 4, np.linalg.eig)]


@pytest.mark.parametrize(("m", "n", "f"), PHASES)
def test_the_phases_of_complex_vectors_move_as_numpys_do(m, n, f):
    a = drawn(complex, m, n)
    step = np.cos(5 * a.real) + 1j * np.cos(7 * a.imag)
    slopes = dc.jvp(f, (a,), (step,))[1]
    for found, above, below in zip(slopes, f(a + 1e-7 * step), f(a - 1e-7 * step)):
        np.testing.assert_allclose(found, (above - below) / 2e-7, atol=1e-5)
