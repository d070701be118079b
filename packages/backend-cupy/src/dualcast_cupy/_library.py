"""cuSOLVER and cuFFT, through CuPy's functions, as the array API standard names them."""

from __future__ import annotations

import operator
from typing import Any

import cupy
import cupyx

from dualcast.extend import workgroup

#: CuPy's name for each function, and the keywords that make it the standard's.
FUNCTIONS: dict[str, tuple[str, dict[str, Any]]] = {
    **{
        f"linalg.{name}": (f"linalg.{name}", {})
        for name in "solve inv det slogdet cholesky eigh eigvalsh svd qr".split()  # noqa: SIM905
    },
    **{f"fft.{name}": (f"fft.{name}", {}) for name in ("fft", "ifft", "rfft", "irfft")},
    "linalg.svdvals": ("linalg.svd", {"compute_uv": False}),
}


def call(
    backend: workgroup.WorkGroupBackend, name: str, *arrays: workgroup.Strided, **keywords: Any
) -> Any:
    """A function's results, or ``NotImplemented`` if its library is not installed."""
    own_name, fixed = FUNCTIONS[name]

    def run() -> Any:
        # Unless it is told to, CuPy ignores a failed factorisation and gives what is left of it.
        with cupyx.errstate(linalg="raise"):
            function = operator.attrgetter(own_name)(cupy)
            return function(*map(backend.wrap, arrays), **fixed, **keywords)

    try:
        results = arrays[0].device.run(name, run)
    except ImportError:
        return NotImplemented
    return tuple(map(backend.unwrap, results if isinstance(results, tuple) else [results]))
