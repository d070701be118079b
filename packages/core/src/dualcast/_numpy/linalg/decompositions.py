"""Factorisations, eigenvalues and singular values."""

from __future__ import annotations

from typing import Any

import numpy as np

from dualcast._base.types import Value, is_complex
from dualcast._engine.levels import known
from dualcast._engine.ops.chain import select
from dualcast._engine.ops.complexes import imag, real
from dualcast._engine.ops.reductions import any_
from dualcast._engine.ops.structure import swapped
from dualcast._numpy.dispatch import implements, require_choice, unsupported_argument
from dualcast._numpy.linalg.operands import matrices, named, require_matrices, result
from dualcast._numpy.linalg.primitives import factors, nonsymmetric, spectra
from dualcast._numpy.linalg.primitives.matrices import adjoint, below_diagonal
from dualcast._numpy.linalg.primitives.matrices import hermitian as completed
from dualcast._numpy.promotion import truth, value_of


def _triangle(factor: Value, where: Value) -> Value:
    """The same factor, whose zeros the transforms now know to be constant."""
    return select(where, factor, 0.0)


@implements(np.linalg.cholesky)
def cholesky(a: Any, /, *, upper: bool = False) -> Any:
    (lower,) = factors.cholesky(completed(matrices(a, square=True), upper))
    lower = _triangle(lower, ~swapped(below_diagonal(lower)))
    return result(adjoint(lower) if upper else lower)


@implements(np.linalg.qr)
def qr(a: Any, mode: str = "reduced") -> Any:
    if mode in ("raw", "economic", "e", "full", "f"):
        raise unsupported_argument(np.linalg.qr, f"mode={mode!r}")
    require_choice("mode", mode, ("reduced", "complete", "r"))
    q, r = factors.qr(matrices(a), mode="reduced" if mode == "r" else mode)
    r = _triangle(r, ~below_diagonal(r))
    return result(r) if mode == "r" else named(np.linalg.qr, [q, r])


def _hermitian_eigen(a: Any, triangle: str, vectors: bool) -> list[Value]:
    require_choice("UPLO", triangle, ("L", "U", "l", "u"))
    upper = triangle.upper() == "U"
    return spectra.eigh(completed(matrices(a, square=True), upper), vectors=vectors, upper=upper)


@implements(np.linalg.eigh)
def eigh(a: Any, UPLO: str = "L") -> Any:
    return named(np.linalg.eigh, _hermitian_eigen(a, UPLO, vectors=True))


@implements(np.linalg.eigvalsh)
def eigvalsh(a: Any, UPLO: str = "L") -> Any:
    return result(*_hermitian_eigen(a, UPLO, vectors=False))


def _general_eigen(a: Any) -> list[Value]:
    """Real if NumPy's would be. Under jit and vmap, where values cannot set a dtype, complex."""
    a = matrices(a, square=True)
    w, v = nonsymmetric.eig(a)
    narrows = not is_complex(a) and not is_complex(np.linalg.eigvals([[1.0]]))
    if narrows and (parts := known(imag(w))) is not None and not any_(truth(parts)):
        return [real(w), real(v)]
    return [w, v]


@implements(np.linalg.eig)
def eig(a: Any) -> Any:
    return named(np.linalg.eig, _general_eigen(a))


@implements(np.linalg.eigvals)
def eigvals(a: Any) -> Any:
    return result(_general_eigen(a)[0])


def singular_values(a: Value, hermitian: bool = False) -> Value:
    whole = completed(require_matrices(a, square=True)) if hermitian else a
    return spectra.svd(whole, mode="values")[0]


@implements(np.linalg.svdvals)
def svdvals(x: Any, /) -> Any:
    return result(singular_values(matrices(x)))


@implements(np.linalg.svd)
def svd(
    a: Any, full_matrices: bool = True, compute_uv: bool = True, hermitian: bool = False
) -> Any:
    if not compute_uv:
        return result(singular_values(matrices(a), hermitian))
    if not hermitian:
        mode = "complete" if full_matrices else "reduced"
        return named(np.linalg.svd, spectra.svd(matrices(a), mode=mode))
    w, v = map(result, _hermitian_eigen(a, "L", vectors=True))
    order = np.argsort(abs(w), axis=-1)[..., ::-1]
    w, u = np.take_along_axis(w, order, -1), np.take_along_axis(v, order[..., None, :], -1)
    vh = adjoint(value_of(np.where(np.signbit(w)[..., None, :], -u, u)))
    return named(np.linalg.svd, [value_of(u), value_of(abs(w)), vh])
