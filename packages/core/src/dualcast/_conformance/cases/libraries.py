"""Linear algebra and FFT calls. Eigenvectors are not unique, so their equations are checked."""

from __future__ import annotations

import contextlib
import functools
import itertools
import operator
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np

from dualcast._backend.places import host_complex
from dualcast._base.errors import PerformanceWarning
from dualcast._base.types import DType, real_dtype
from dualcast._conformance import samples
from dualcast._conformance.case import Array, Case, CaseGroup, DeviceUnderTest, compare, require
from dualcast._conformance.program_checks import check_program, raises
from dualcast._numpy.linalg.primitives.library import library

CASES = CaseGroup("library")

#: The error allowed, in ULP of the largest element.
_ULPS = 256
_NORMS = ("backward", "ortho", "forward")


@contextlib.contextmanager
def _host_allowed() -> Iterator[None]:
    """A backend may leave any of these functions to the host."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".* runs on the host", PerformanceWarning)
        yield


def _values(dtype: DType, *shape: int) -> Array:
    real, imag = (samples.values(real_dtype(dtype), *shape, seed=seed) for seed in (0, 1))
    return host_complex(real, imag) if dtype.kind == "c" else real


def _adjoint(a: Array) -> Array:
    return a.conj().mT


def _put(target: DeviceUnderTest, x: Array) -> Any:
    target.require(real_dtype(x.dtype))
    return x.copy() if target.place is None else target.place.from_numpy(x, None)


def _call(target: DeviceUnderTest, name: str, *args: Array, **keywords: Any) -> list[Array]:
    placed = [_put(target, x) for x in args]
    with _host_allowed():
        outs = [target.get(out, name) for out in library(name, *placed, **keywords)]
    for x, value in zip(args, placed):
        require(target.get(value).tobytes() == x.tobytes(), f"{name} changed an operand")
    return outs


def _close(what: str, found: Array, expected: Array) -> None:
    found, expected = np.asarray(found), np.asarray(expected)
    require(found.dtype == expected.dtype, f"{what} is {found.dtype}, not {expected.dtype}")
    allowed = _ULPS * np.finfo(expected.dtype).eps * np.max(abs(expected), initial=1)
    for part in (np.real, np.imag):
        compare(what, part(found), part(expected), allowed, signed_zeros=False)


def _as_numpy(target: DeviceUnderTest, name: str, *args: Array, **keywords: Any) -> None:
    expected = operator.attrgetter(name)(np)(*args, **keywords)
    wanted = expected if isinstance(expected, tuple) else [expected]
    for found, one in zip(_call(target, name, *args, **keywords), wanted, strict=True):
        _close(f"{name}({args[0].dtype}{list(args[0].shape)}, {keywords})", found, one)


def _orthonormal(what: str, q: Array, shape: tuple[int, ...]) -> None:
    require(q.shape == shape, f"{what} has shape {q.shape}, not {shape}")
    gram = _adjoint(q) @ q
    _close(f"the Gram matrix of {what}", gram, np.eye(shape[-1], dtype=q.dtype) + 0 * gram)


def _of_square(target: DeviceUnderTest, a: Array) -> None:
    firm = a + 6 * np.eye(a.shape[-1], dtype=a.dtype)
    definite = firm + _adjoint(firm)
    for name in ("inv", "det", "slogdet"):
        _as_numpy(target, f"linalg.{name}", np.flip(firm, -1).copy())  # which needs pivoting
    _as_numpy(target, "linalg.solve", firm, a[..., :2].copy())
    _as_numpy(target, "linalg.cholesky", definite)
    _as_numpy(target, "linalg.eigvalsh", definite)
    w, v = _call(target, "linalg.eigh", definite)
    _close("the values of linalg.eigh", w, np.linalg.eigvalsh(definite))
    _orthonormal("the vectors of linalg.eigh", v, a.shape)
    _close("a @ v, after linalg.eigh,", definite @ v, v * w[..., None, :])
    w, v = _call(target, "linalg.eig", a)
    _close("a @ v, after linalg.eig,", a @ v, v * w[..., None, :])
    _close("the lengths of linalg.eig's vectors", np.linalg.norm(v, axis=-2), abs(w) * 0 + 1)


def _of_any(target: DeviceUnderTest, a: Array, full: bool) -> None:
    (*lead, m, n), k = a.shape, min(a.shape[-2:])
    _as_numpy(target, "linalg.svdvals", a)
    u, s, vh = _call(target, "linalg.svd", a, full_matrices=full)
    _close("the values of linalg.svd", s, np.linalg.svdvals(a))
    _orthonormal("u of linalg.svd", u, (*lead, m, m if full else k))
    _orthonormal("v of linalg.svd", _adjoint(vh), (*lead, n, n if full else k))
    _close("the product of linalg.svd", u[..., :k] * s[..., None, :] @ vh[..., :k, :], a)
    q, r = _call(target, "linalg.qr", a, mode="complete" if full else "reduced")
    _orthonormal("q of linalg.qr", q, (*lead, m, m if full else k))
    _close("the product of linalg.qr", q @ r, a)
    _close("r of linalg.qr", r, np.triu(r, 1) + np.eye(*r.shape[-2:], dtype=r.dtype) * r.real)


def _linalg(dtype: DType, target: DeviceUnderTest) -> None:
    for lead in ((), (2, 3)):
        _of_square(target, _values(dtype, *lead, 4, 4))
        for shape, full in itertools.product([(5, 3), (2, 4)], [False, True]):
            _of_any(target, _values(dtype, *lead, *shape), full)


def _fft(dtype: DType, target: DeviceUnderTest) -> None:
    for (axis, n), norm in itertools.product(enumerate((7, 1, 12)), _NORMS):
        x, options = _values(dtype, 7, 1, 12), {"n": n, "axis": axis, "norm": norm}
        for name in ("fft", "ifft"):
            _as_numpy(target, f"fft.{name}", x, **options)
        _as_numpy(target, "fft.rfft", x.real.copy(), **options)
        _as_numpy(target, "fft.irfft", np.fft.rfft(x.real, axis=axis), **options)


for _body, _codes in [(_linalg, "fdFD"), (_fft, "FD")]:
    for _dtype in map(np.dtype, _codes):
        _name = f"library/{_body.__name__[1:]}-{_dtype}"
        CASES.append(Case(_name, functools.partial(_body, _dtype), quick=_dtype.char in "fF"))


@CASES.case(quick=True)
def failures(target: DeviceUnderTest) -> None:
    """What is left of a failed factorisation must not pass for a result."""
    singular = np.array([[1, 2], [2, 4]], np.float32)
    for a in (singular, np.stack([np.eye(2, dtype=np.float32), singular])):
        for name, args in {"inv": [a], "solve": [a, a], "cholesky": [a - np.float32(0.5)]}.items():
            raises(np.linalg.LinAlgError, name, _call, target, f"linalg.{name}", *args)
    found = np.stack(_call(target, "linalg.slogdet", singular))
    compare("slogdet of a singular matrix", found, np.array([0, -np.inf], "f"), signed_zeros=False)


@CASES.case(quick=True)
def complex_arrays(target: DeviceUnderTest) -> None:
    """``join_complex`` and ``split_complex`` keep infinities, NaN and the signs of zeros."""
    edges = samples.edges(np.dtype(np.float32))
    z = host_complex(*np.meshgrid(edges, edges))
    if target.place is not None and (own := target.place.unbox(_put(target, z))) is not None:
        found = target.get(target.place.box(target.backend.unwrap(own)))
        for part in (np.real, np.imag):
            compare("a complex array's part", part(found), part(z))


@CASES.case()
def derivatives(target: DeviceUnderTest) -> None:
    """Library calls between kernels, with operands that are not dense."""

    def program(on: Any, a: Any) -> Any:
        x = np.linalg.solve(a[:3].T, a[1::2].T)
        return np.fft.irfft(np.fft.rfft(x, axis=0) ** 2, 3, axis=0)

    a = samples.values(np.float32, 4, 3) + np.eye(4, 3, dtype="f") * 4
    with _host_allowed():
        check_program(target, program, a)
