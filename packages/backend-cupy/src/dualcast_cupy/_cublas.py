"""Matrix products as one call of cuBLAS. An operand is copied only if cuBLAS cannot read it."""

from __future__ import annotations

import functools
import math
from itertools import pairwise
from typing import NamedTuple, TypeAlias

from dualcast.extend import workgroup

Shape: TypeAlias = tuple[int, ...]

#: cuBLAS takes sizes as C ints.
_LARGEST = 2**31 - 1


class Matrices(NamedTuple):
    """The layout of a stack of matrices, in elements."""

    #: The matrices are column-major, not row-major.
    turned: bool
    #: The leading dimension, and the stride from one matrix to the next.
    pitch: int
    step: int


class Gemm(NamedTuple):
    """``products`` of a ``(rows, inner)`` by an ``(inner, columns)`` matrix, into a dense array."""

    products: int
    rows: int
    inner: int
    columns: int
    left: Matrices
    right: Matrices


def product(
    backend: workgroup.WorkGroupBackend,
    a: workgroup.Strided,
    b: workgroup.Strided,
    out: workgroup.Strided,
) -> bool:
    """Queue ``out = a @ b``, or give False if cuBLAS cannot do it."""
    card, dtype, lead = a.device, a.dtype, out.shape[:-2]
    sizes = math.prod(lead), a.shape[-2], a.shape[-1], b.shape[-1]
    if dtype.char not in "fd" or not 0 < min(sizes) <= max(sizes) <= _LARGEST or not card.blas:
        return False
    (a, left), (b, right) = _readable(backend, a, lead), _readable(backend, b, lead)
    starts = [x.offset * dtype.itemsize for x in (a, b, out)]
    work = functools.partial(card.multiply, _merged(Gemm(*sizes, left, right)), dtype, starts)
    backend.enqueue(work, a.memory, b.memory, out.memory)
    return True


def _readable(
    backend: workgroup.WorkGroupBackend, x: workgroup.Strided, lead: Shape
) -> tuple[workgroup.Strided, Matrices]:
    if found := _matrices(x.shape, x.strides or x.steps, lead):
        return x, found
    x = _without_repeats(x)
    if math.prod(x.shape[:-2]) not in (1, math.prod(lead)):  # no single stride can broadcast it
        x = x.viewed((*lead, *x.shape[-2:]), _spread(x.shape, x.steps, len(lead) + 2))
    return _readable(backend, backend.copy(x), lead)


def _without_repeats(x: workgroup.Strided) -> workgroup.Strided:
    """The stack without its broadcast axes, so that a copy holds each matrix only once."""
    lead = [n if step else 1 for n, step in zip(x.shape[:-2], x.steps)]
    return x.viewed((*lead, *x.shape[-2:]), x.steps)


def _spread(shape: Shape, strides: Shape, rank: int) -> Shape:
    """The strides of an array that is broadcast to so many axes."""
    return (0,) * (rank - len(shape)) + tuple(s if n > 1 else 0 for n, s in zip(shape, strides))


@functools.lru_cache(1024)
def _matrices(shape: Shape, strides: Shape, lead: Shape) -> Matrices | None:
    *outer, down, along = _spread(shape, strides, len(lead) + 2)
    axes = [(extent, stride) for extent, stride in zip(lead, outer) if extent > 1]
    step = axes[-1][1] if axes else 0
    if step < 0 or any(above != n * below for (_, above), (n, below) in pairwise(axes)):
        return None
    rows, columns = shape[-2:]
    for turned, lines, pitch, length, stride in [
        (False, rows, down, columns, along),
        (True, columns, along, rows, down),
    ]:
        pitch = pitch if lines > 1 else length
        if (stride == 1 or length == 1) and length <= pitch <= _LARGEST:
            return Matrices(turned, pitch, step)
    return None


def _merged(gemm: Gemm) -> Gemm:
    """A stack times one matrix as one tall product, which fills the card better."""
    count, rows, _, _, left, right = gemm
    is_tall = not left.turned and left.step == rows * left.pitch and count * rows <= _LARGEST
    return gemm._replace(products=1, rows=count * rows) if is_tall and not right.step else gemm
