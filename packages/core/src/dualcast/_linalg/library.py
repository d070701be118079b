"""How a library's function is called, and the base of the primitives that call one."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from dualcast._backend.places import Place, at, on_host, place_of, warn_via_host
from dualcast._backend.registry import host
from dualcast._base.errors import BackendError, DualcastError
from dualcast._base.lists import compact, spread
from dualcast._base.types import ArrayType, Value, type_of
from dualcast._interp.tape import TapeLevel
from dualcast._ir.primitive import Params, Primitive, Pullback
from dualcast._ops.structure import Batched, all_batched, zeros
from dualcast._trace.levels import bind, outside_transforms

#: Maps the operands' tangents to the outputs', linearly. None stands for zero on both sides.
Push: TypeAlias = Callable[..., Sequence[Value | None]]
Linearized: TypeAlias = tuple[Sequence[Value], Push]

_SINGULAR = (
    "Singular matrix",
    "use np.linalg.lstsq or np.linalg.pinv for a least-squares answer, or add a small multiple of "
    "np.eye(n)",
)
_NOT_FINITE = "look for NaN and infinity in the matrix; dc.strict() finds where they are made"
_EIGENVALUES, _SVD = (
    ("Eigenvalues did not converge", _NOT_FINITE),
    ("SVD did not converge", _NOT_FINITE),
)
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
    """The results of a function such as ``linalg.qr`` on untraced values, beside those."""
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
        standard = {key: value for key, value in keywords.items() if key not in _NUMPY_ONLY}
        results = function(*[arg.array for arg in args], **standard)
        if results is not NotImplemented:
            return [*map(place.box, _listed(results))]
    if not empty:
        warn_via_host(f"{place.name} has no {name}, which", place)
    return [place.put(out) for out in _on_host(name, [*map(on_host, args)], keywords)]


class LibraryCall(Primitive):
    """A primitive that acts on the last axes of its operands, whose other axes are all equal.

    Its one rule is :meth:`linearize`. Reverse mode transposes that, by a sweep of the tape.
    """

    on_backend = False

    def __call__(self, *args: Value, **params: Any) -> list[Value]:
        return bind(self, args, params)

    def compute(self, *args: Any, **params: Any) -> list[Value]:
        """The outputs for untraced operands."""
        return library(f"linalg.{self.name}", *args, **params)

    def linearize(self, *args: Any, **params: Any) -> Linearized:
        """The outputs, and the derivative there."""
        raise NotImplementedError(self.name)

    def smooth(self, outs: Sequence[Value]) -> list[bool]:
        """Which outputs have a derivative."""
        return [out.dtype.kind in "fc" for out in outs]

    def evaluate(self, args: Sequence[Value], params: Params) -> list[Value]:
        place = place_of(args)
        with outside_transforms(), at(place):
            outs = self.compute(*args, **params)
        if place is not None:  # kernels will trust these types
            self._require(outs, self.infer([*map(type_of, args)], params), place)
        return outs

    def _require(self, outs: Sequence[Value], types: list[ArrayType], place: Place) -> None:
        if (found := [*map(type_of, outs)]) != types:
            raise BackendError(
                f"{self} on {place.name} gave {', '.join(map(str, found))}, "
                f"not {', '.join(map(str, types))}",
                f"report this to the backend's authors: python -m dualcast check {place.name}",
            )

    def jvp(
        self, primals: Sequence[Value], tangents: Sequence[Value | None], params: Params
    ) -> tuple[Sequence[Value], Sequence[Value | None]]:
        outs, push = self.linearize(*primals, **params)
        with np.errstate(all="ignore"):
            return outs, push(*tangents)

    def vjp(
        self, primals: Sequence[Value], active: Sequence[bool], params: Params
    ) -> tuple[Sequence[Value], Sequence[bool], Pullback]:
        outs, push = self.linearize(*primals, **params)
        types = [type_of(x) for x, flag in zip(primals, active) if flag]

        def pullback(cts: Sequence[Value | None]) -> list[Value | None]:
            with TapeLevel() as tape:
                inputs = spread([tape.input(zeros(t)) for t in types], active)
                tangents = push(*inputs)
            return spread(tape.pull(tangents, cts, compact(inputs)), active)

        return outs, self.smooth(outs), pullback

    def batch(self, args: Sequence[Value], batched: Sequence[bool], params: Params) -> Batched:
        outs = bind(self, all_batched(args, batched), params)
        return outs, [True] * len(outs)
