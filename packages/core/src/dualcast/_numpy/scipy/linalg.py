"""The functions of ``scipy.linalg`` that adapted code may call on traced arrays, by ``np.linalg``.

They take SciPy's arguments. ``overwrite_*`` is only a permission. With ``check_finite``, as in
NumPy, an entry that is not finite gives NaN or ``LinAlgError`` in place of ``ValueError``.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from dualcast._control.host import no_rule
from dualcast._numpy.arrays import creation
from dualcast._numpy.dispatch import require_choice


def _like_numpy(name: str, count: int, /, *args: Any, **kwargs: Any) -> Any:
    """These mean what NumPy's do, given ``count`` arguments and no more."""
    if kwargs or len(args) > count:
        raise no_rule(f"scipy.linalg.{name} with options")
    return getattr(np.linalg, name)(*map(creation.asarray, args[:1]), *args[1:])


def _norm(
    a: Any, ord: Any = None, axis: Any = None, keepdims: bool = False, check_finite: bool = True
) -> Any:
    return np.linalg.norm(creation.asarray(a), ord, axis, keepdims)


def _cholesky(
    a: Any, lower: bool = False, overwrite_a: bool = False, check_finite: bool = True
) -> Any:
    return np.linalg.cholesky(np.atleast_2d(creation.asarray(a)), upper=not lower)


def _cho_factor(
    a: Any, lower: bool = False, overwrite_a: bool = False, check_finite: bool = True
) -> tuple[Any, bool]:
    return _cholesky(a, lower), lower


def _solve_triangular(
    a: Any,
    b: Any,
    trans: int | str = 0,
    lower: bool = False,
    unit_diagonal: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
) -> Any:
    require_choice("trans", trans, (0, 1, 2, "N", "T", "C"))
    a, b = creation.asarray(a), creation.asarray(b)
    a = np.tril(a) if lower else np.triu(a)
    if unit_diagonal:
        a = np.where(np.eye(a.shape[-1], dtype=bool), 1, a)
    if trans not in (0, "N"):
        a, lower = (a.mT if trans in (1, "T") else a.mT.conj()), not lower
    if not lower:
        return np.linalg.solve(a, b)
    # Reversed, it is upper triangular: no rows are exchanged, and this is plain substitution.
    rows = max(b.ndim - 2, 0)
    x = np.linalg.solve(np.flip(a, (-2, -1)), np.flip(b, rows))
    return np.flip(x, -1 if b.ndim == 1 else -2).copy()


def _cho_solve(
    c_and_lower: tuple[Any, bool], b: Any, overwrite_b: bool = False, check_finite: bool = True
) -> Any:
    factor, lower = c_and_lower
    half = _solve_triangular(factor, b, "N" if lower else "C", lower)
    return _solve_triangular(factor, half, "C" if lower else "N", lower)


FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{
        name: functools.partial(_like_numpy, name, count)
        for name, count in {"solve": 2, "inv": 1, "det": 1}.items()
    },
    "norm": _norm,
    "cholesky": _cholesky,
    "cho_factor": _cho_factor,
    "cho_solve": _cho_solve,
    "solve_triangular": _solve_triangular,
}
