"""Discrete Fourier transforms along one axis. Each is linear, and its adjoint is another."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from dualcast._backend.places import Resident
from dualcast._base.types import ArrayType, Shape, Value, complex_dtype, real_dtype
from dualcast._control.analysis.linearity import LINEAR_IN
from dualcast._engine.complex_pairs import paired
from dualcast._engine.ops.chain import select
from dualcast._engine.ops.complexes import imag, real, scaled
from dualcast._engine.ops.scalar import equal
from dualcast._engine.ops.structure import iota, replaced, reshape_to
from dualcast._ir.axes import Shapes, SharedAxis, same_axes
from dualcast._ir.primitive import Params
from dualcast._numpy.linalg.primitives.calls import LibraryCall, Linearized, Reversed, Values
from dualcast._numpy.linalg.primitives.library import library

#: The ``norm`` that gives a transform in the other direction the same factor.
OPPOSITE = {"backward": "forward", "ortho": "ortho", "forward": "backward"}


def _unpaired(half: Value, axis: int, n: int) -> Value:
    """Which frequencies of half a spectrum are their own mirror images: 0 and Nyquist's."""
    frequency = iota(size=half.shape[axis])
    flags = equal(frequency, 0) | equal(frequency + frequency, n)
    return reshape_to(flags, flags.shape + (1,) * (len(half.shape) - axis - 1))


class Fourier(LibraryCall):
    """``fft(x, axis=, n=, norm=)`` and its variants, for a signal of ``n`` points.

    Only ``rfft`` takes real values. ``irfft`` takes ``n // 2 + 1`` points, and the others ``n``.
    """

    keeps_operands = False

    def types(self, x: ArrayType, axis: int, n: int, norm: str) -> list[ArrayType]:
        dtype = real_dtype(x.dtype) if self is irfft else complex_dtype(x.dtype)
        return [ArrayType(replaced(x.shape, axis, n // 2 + 1 if self is rfft else n), dtype)]

    def shared_axes(self, shapes: Shapes, result: Shape, params: Params) -> list[SharedAxis]:
        return same_axes(len(shapes), len(result), but=params["axis"])

    def compute(self, x: Value, axis: int, n: int, norm: str) -> list[Value]:
        if self is irfft and type(x) is Resident:  # NumPy ignores these parts, and cuFFT may not
            x = paired(real(x), select(_unpaired(x, axis, n), 0.0, imag(x)))
        return library(f"fft.{self.name}", x, n=n, axis=axis, norm=norm)

    def linearize(self, x: Value, **options: Any) -> Linearized:
        return self(x, **options), lambda dx: self(dx, **options)

    def reverse(self, args: Sequence[Value], active: Sequence[bool], **options: Any) -> Reversed:
        back = options | {"norm": OPPOSITE[options["norm"]]}

        def weighted(half: Value, weight: float) -> Value:
            """Each paired frequency stands for two."""
            unpaired = _unpaired(half, options["axis"], options["n"])
            return scaled(half, select(unpaired, real_dtype(half.dtype).type(1), weight))

        def pullback(cts: Sequence[Value]) -> list[Value]:
            if self is rfft:
                return irfft(weighted(cts[0], 0.5), **back)
            if self is irfft:
                return [weighted(rfft(cts[0], **back)[0], 2)]
            return (ifft if self is fft else fft)(cts[0], **back)

        return self(*args, **options), pullback

    def batch_rule(self, args: Sequence[Value], batched: Sequence[bool], **options: Any) -> Values:
        return self(*args, **options | {"axis": options["axis"] + 1})


fft, ifft, rfft, irfft = Fourier("fft"), Fourier("ifft"), Fourier("rfft"), Fourier("irfft")
LINEAR_IN.update(dict.fromkeys((fft, ifft, rfft, irfft), 0))
