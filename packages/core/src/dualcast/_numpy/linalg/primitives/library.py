"""Calls a function of a backend's library, or NumPy's for a backend that has none."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from dualcast._backend.places import Place, on_host, place_of, warn_via_host
from dualcast._backend.registry import host
from dualcast._base.errors import DualcastError
from dualcast._base.lists import present
from dualcast._base.types import Value, is_complex
from dualcast._engine.complex_pairs import parts
from dualcast._ir.primitive import Params

_SINGULAR = (
    "Singular matrix",
    "use np.linalg.lstsq or np.linalg.pinv for a least-squares answer, or add a small multiple of "
    "np.eye(n)",
)
_NOT_FINITE = "look for NaN and infinity in the matrix; dc.strict() finds where they are made"
_EIGENVALUES = ("Eigenvalues did not converge", _NOT_FINITE)
_SVD = ("SVD did not converge", _NOT_FINITE)
#: The cause of each function's failure, in NumPy's words, and the fix.
_FAILURES = {
    **dict.fromkeys(("linalg.solve", "linalg.inv"), _SINGULAR),
    **dict.fromkeys(("linalg.eigh", "linalg.eigvalsh", "linalg.eig"), _EIGENVALUES),
    **dict.fromkeys(("linalg.svd", "linalg.svdvals"), _SVD),
    "linalg.cholesky": (
        "Matrix is not positive definite",
        "add a small multiple of np.eye(n), or optimise a factor L and use L @ L.T",
    ),
}
#: Keywords that the standard lacks. They choose only among equally right results.
_NUMPY_ONLY = ("UPLO",)


class LinAlgError(DualcastError, np.linalg.LinAlgError):
    """NumPy's error for a matrix that does not suit, with a cause and a fix."""


def library(name: str, *args: Value, **keywords: Any) -> list[Value]:
    """The results of a function such as ``linalg.qr`` on untraced values, on their device."""
    place = place_of(args)
    try:
        if place is None:
            return _on_host(name, args, keywords)
        return _on_device(name, [*map(place.accept, args)], keywords, place)
    except np.linalg.LinAlgError as error:
        cause, fix = _FAILURES.get(name, (str(error), _NOT_FINITE))
        raise LinAlgError(f"{cause}, in {name}", fix) from None


def _listed(results: Any) -> list[Any]:
    return list(results) if isinstance(results, (tuple, list)) else [results]


def _on_host(name: str, args: Sequence[Value], keywords: Params) -> list[Value]:
    function = host().library(name) or operator.attrgetter(name)(np)
    return _listed(function(*args, **keywords))


def _on_device(name: str, args: Sequence[Value], keywords: Params, place: Place) -> list[Value]:
    # Libraries differ on empty arrays, for which the host has nothing to copy.
    empty = any(0 in arg.shape for arg in args)
    if not empty and (function := place.backend.library(name)):
        join = place.backend.join_complex
        arrays = [join(*[x.array for x in parts(z)]) if is_complex(z) else z.array for z in args]
        standard = {key: value for key, value in keywords.items() if key not in _NUMPY_ONLY}
        if (
            all(present(arrays))
            and (results := function(*arrays, **standard)) is not NotImplemented
        ):
            return [*map(place.box, _listed(results))]
    if not empty:
        warn_via_host(f"{place.name} has no {name}, which", place)
    return [place.put(out) for out in _on_host(name, [*map(on_host, args)], keywords)]
