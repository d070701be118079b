"""The phases of complex eigenvectors and singular vectors, which are mathematically arbitrary.

LAPACK makes one element of each vector real: its *anchor*. The derivative keeps it so, and other
libraries' vectors are rotated to match. At a zero anchor the phase may jump, and is held fixed.
"""

from __future__ import annotations

from dualcast._backend.places import Resident
from dualcast._base.types import Value, is_complex
from dualcast._engine.ops.chain import select
from dualcast._engine.ops.complexes import conj, imag, scaled
from dualcast._engine.ops.scalar import absolute, equal, less_equal, sign
from dualcast._engine.ops.structure import concat
from dualcast._numpy.linalg.primitives.matrices import columns
from dualcast._numpy.linalg.primitives.ties import resolution, safe_reciprocal


def unaligned(vectors: Value) -> bool:
    """Whether untraced vectors may follow another convention than LAPACK's."""
    return type(vectors) is Resident and is_complex(vectors) and 0 not in vectors.shape


def to_real(anchors: Value) -> Value:
    """The factors of magnitude 1 that make the anchors real, and leave real ones as they are."""
    return select(equal(imag(anchors), 0), 1, conj(sign(anchors)))


def rotated(vectors: Value, factors: Value) -> Value:
    """A matrix whose first columns are multiplied by a row of factors."""
    count, total = factors.shape[-1], vectors.shape[-1]
    first, rest = columns(vectors, range(count)), columns(vectors, range(count, total))
    return concat(first * factors, rest, axis=len(vectors.shape) - 1)


def correction(vectors: Value, anchors: Value, moved: Value) -> Value:
    """The tangent to add so that the anchors, whose own tangent is ``moved``, stay real."""
    if 0 in anchors.shape:
        return vectors
    is_zero = less_equal(absolute(anchors), resolution(anchors))
    angle = imag(scaled(moved, safe_reciprocal(anchors, is_zero)))
    return scaled(angle, vectors * -1j)
