"""Rows of the table of supported functions: ``numpy.linalg`` and ``numpy.fft``."""

import dualcast.numpy as dnp
import dualcast.numpy.fft  # noqa: F401
from core.numpy.row import rows


def eye(a):
    return dnp.eye(*a.shape[-2:], dtype=a.dtype)


def firm(a):
    """Of full rank by a wide margin."""
    return a + 9 * eye(a)


def spread(a):
    """With eigenvalues and singular values that are positive and far apart, in either triangle."""
    return a / 4 + 4 * dnp.cumsum(eye(a), -1).sum(-2, keepdims=True) * eye(a)


def unsigned(u, s, vh):
    """An SVD without the signs of its vectors, which may differ between libraries."""
    return abs(u) ** 2, s, abs(vh) ** 2, (u[..., : s.shape[-1]] @ vh[..., : s.shape[-1], :])


def z(a):
    """Complex, with an imaginary part that varies by itself."""
    return a + 0.5j * dnp.sin(3 * a[..., ::-1])


def by_value(w, v):
    """What ``eig`` gives, in an order and a dtype that do not depend on the library."""
    order = dnp.argsort(w.real)
    return (w + 0j)[order], abs(v[:, order]) ** 2


NAMES = {function.__name__: function for function in (firm, spread, unsigned, z, by_value)}

ROWS = [
    *rows(
        """
np.linalg.solve(firm(q), v), np.linalg.solve(firm(b), v), np.linalg.solve(firm(q), t.mT)
np.linalg.solve(firm(b), x.T), np.linalg.solve(firm(b)[:, None], t.mT), np.linalg.inv(firm(b))
np.linalg.det(b), np.linalg.slogdet(firm(b)), np.linalg.slogdet(-firm(q)).logabsdet
np.linalg.cholesky(spread(b)), np.linalg.cholesky(spread(q), upper=True)
np.linalg.eigh(spread(b)).eigenvalues, abs(np.linalg.eigh(spread(q), "U").eigenvectors) ** 2
np.linalg.eigvalsh(spread(b)), np.linalg.eigvalsh(spread(q), UPLO="U")
unsigned(*np.linalg.svd(spread(t), full_matrices=False)), np.linalg.svd(spread(x.T)).S
np.linalg.svdvals(spread(t)), np.linalg.svd(spread(q), compute_uv=False, hermitian=True)
unsigned(*np.linalg.svd(spread(b) - 7 * dnp.eye(n, dtype=b.dtype), hermitian=True))
np.linalg.qr(firm(t)), np.linalg.qr(firm(x.T)).Q, np.linalg.qr(firm(x), "r")
np.linalg.pinv(firm(t)), np.linalg.pinv(firm(x.T), rtol=None), np.linalg.det(q)
np.linalg.pinv(spread(q), 0.4), np.linalg.matrix_rank(t), np.linalg.matrix_rank(spread(q), 6, True)
np.linalg.lstsq(firm(x.T), v), np.linalg.lstsq(firm(x), y, rcond=-1)
np.linalg.tensorsolve(firm(q)[None], v[None]), np.linalg.tensorinv(firm(q)[..., None], 1)
np.linalg.cond(spread(t)), np.linalg.cond(spread(q), -2), np.linalg.cond(spread(b), "fro")
[np.linalg.matrix_norm(spread(t), ord=p) for p in (2, -2, "nuc")]
np.linalg.matrix_power(firm(b) / 9, -3), np.linalg.pinv(spread(q), hermitian=True)
by_value(*np.linalg.eig(spread(z(q)))), np.sum(np.linalg.eigvals(q) ** 3).real
np.linalg.solve(firm(z(b)), v), np.linalg.inv(firm(z(q))), np.linalg.slogdet(firm(z(b)))
np.linalg.det(z(q)), np.linalg.cholesky(spread(z(b)), upper=True), np.linalg.qr(firm(z(x)))
np.linalg.eigh(spread(z(b)), "U").eigenvalues, abs(np.linalg.eigh(spread(z(q)))[1]) ** 2
unsigned(*np.linalg.svd(spread(z(x)), False)), np.linalg.lstsq(firm(z(x.T)), z(v))
        """,
        names=NAMES,
        tolerance=1e3,
        unusual=False,
    ),
    *rows("""
np.linalg.norm(t), np.linalg.norm(t, axis=axis, keepdims=keep), dnp.linalg.norm([s, 1])
[np.linalg.norm(t, p, axis) for p in (0, 1, 3, 0.5, -1, np.inf, -np.inf)]
[np.linalg.norm(t, p, (2, 0), keep) for p in ("fro", 1, -1, np.inf, -np.inf)]
np.linalg.vector_norm(t, axis=axes, keepdims=keep, ord=3), np.linalg.matrix_norm(t, keepdims=keep)
np.linalg.matrix_power(b, 0), np.linalg.matrix_power(q, 1), np.linalg.matrix_power(b / 2, 5)
np.linalg.multi_dot([x, q, y.T]), np.linalg.multi_dot([u, x, q, v]), np.linalg.multi_dot([x, v])
np.linalg.matmul(t, v), np.linalg.vecdot(t, x), np.linalg.tensordot(t, x), np.linalg.outer(u, v)
np.linalg.matrix_transpose(t), np.linalg.diagonal(t, offset=1), np.linalg.trace(t, offset=-1)
np.linalg.cross(x, y, axis=0), np.linalg.matrix_rank(v)
np.fft.fftshift(t, axes), np.fft.ifftshift(x), dnp.fft.fftfreq(n, s), dnp.fft.rfftfreq(n, d=s)
    """),
    *rows(
        """
np.fft.fft(t, axis=axis), np.fft.ifft(z(x), 3, norm="ortho"), np.fft.fft(z(v), 7, 0, "forward")
np.fft.rfft(t, axis=axis, norm="ortho"), np.fft.rfft(v, 5), np.fft.ihfft(x, 2, 0, "forward")
np.fft.irfft(z(t), axis=axis), np.fft.irfft(z(v), 5, norm="forward"), np.fft.hfft(z(x), 8, 0)
np.fft.fft2(x), np.fft.ifft2(z(t), (2, 5), (2, 0)), np.fft.rfft2(x), np.fft.irfft2(z(x), (4, 3))
np.fft.fftn(t), np.fft.ifftn(x, (-1, 3), (0, 1)), np.fft.rfftn(t, axes=(1, 0)), np.fft.irfftn(z(x))
        """,
        names=NAMES,
        tolerance=256,
        unusual=False,
    ),
]
