"""Complex arithmetic, and the linear primitives on complex values.

These formulas are themselves differentiated. So each side of a ``select`` here must be right in a
neighbourhood, and not only at a point such as ``y == 0``.
"""

from __future__ import annotations

import functools
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from dualcast._base.errors import user_frame
from dualcast._base.types import BOOL, DType, Value, is_complex, real_dtype, type_of
from dualcast._engine.complex_pairs import paired, parts, partwise
from dualcast._engine.levels import on_complex
from dualcast._engine.ops import scalar as s
from dualcast._engine.ops import structure
from dualcast._engine.ops.chain import add, cast, convert, scale, select
from dualcast._engine.ops.op import Op
from dualcast._engine.ops.reductions import matmul
from dualcast._engine.ops.structure import broadcast_to, zeros


def real(z: Value) -> Value:
    return parts(z)[0] if is_complex(z) else z


def imag(z: Value) -> Value:
    return parts(z)[1] if is_complex(z) else broadcast_to(z.dtype.type(0), z.shape)


def conj(z: Value) -> Value:
    return paired(real(z), s.negative(imag(z))) if is_complex(z) else z


def whole_derivatives(flat: Sequence[Value | None], types: Sequence[Value]) -> list[Value | None]:
    """As ``regrouped``, for tangents or cotangents, among which None stands for zero."""

    def whole(x: Value | None, y: Value | None) -> Value | None:
        if x is None:
            return None if y is None else paired(zeros(type_of(y)), y)
        return paired(x, zeros(type_of(x)) if y is None else y)

    rest = iter(flat)
    return [whole(next(rest), next(rest)) if is_complex(t) else next(rest) for t in types]


def scaled(t: Value, slope: Value) -> Value:
    """The chain rule's product of a derivative and a computed slope. It keeps selection zeros."""
    if not is_complex(slope):
        return partwise(lambda part: scale(part, add(slope, 0.0)), t)
    c, d = parts(slope)
    c, d, minus_d = add(c, 0.0), add(d, 0.0), add(s.negative(d), 0.0)
    if not is_complex(t):
        return paired(scale(t, c), scale(t, d))
    a, b = parts(t)
    return paired(add(scale(a, c), scale(b, minus_d)), add(scale(a, d), scale(b, c)))


@on_complex(convert)
def _convert(z: Value, dtype: DType) -> Value:
    if dtype.kind == "c":
        if isinstance(z, (np.ndarray, np.generic)):
            return z.astype(dtype)
        x = cast(real(z), real_dtype(dtype))
        return paired(x, cast(imag(z), x.dtype) if is_complex(z) else imag(x))
    if dtype == BOOL:
        return s.not_equal(z, 0)
    message = "casting complex values to real discards the imaginary part"
    warnings.warn(message, np.exceptions.ComplexWarning, stacklevel=user_frame()[1] + 1)
    return cast(real(z), dtype)


# The primitives that act on the real and the imaginary part separately.
_LINEAR = [x for x in vars(structure).values() if isinstance(x, structure.LinearOp)]
_SCALAR = [add, select, s.subtract, s.negative, s.stop_gradient, s.rint]


def _each_part(primitive: Op, *args: Value, **params: Any) -> Value:
    """Operands that are not complex are indices or conditions, and serve both parts."""
    both = [parts(x) if is_complex(x) else (x, x) for x in args]
    return paired(*[primitive(*operands, **params) for operands in zip(*both)])


for _primitive in (*_LINEAR, *_SCALAR):
    on_complex(_primitive)(functools.partial(_each_part, _primitive))


def _bilinear(product: Callable[[Value, Value], Value], z: Value, w: Value) -> Value:
    (a, b), (c, d) = parts(z), parts(w)
    return paired(s.subtract(product(a, c), product(b, d)), add(product(a, d), product(b, c)))


for _product in (s.multiply, matmul):
    on_complex(_product)(functools.partial(_bilinear, _product))


@on_complex(s.square)
def _square(z: Value) -> Value:
    x, y = parts(z)
    half = s.multiply(x, y)
    return paired(s.subtract(s.square(x), s.square(y)), add(half, half))


def reciprocal(z: Value) -> Value:
    """``np.reciprocal``, whose zeros have other signs than those of ``1 / z``."""
    return s.divide(complex(1, -0.0) if is_complex(z) else 1, z)


def _size(x: Value) -> Value:
    return s.absolute(s.stop_gradient(x))


@on_complex(s.divide)
def _divide(z: Value, w: Value) -> Value:
    """Smith's division, which never squares the divisor."""
    (a, b), (c, d) = parts(z), parts(w)
    swap = s.less(_size(c), _size(d))
    large, small = select(swap, d, c), select(swap, c, d)
    first, second = select(swap, b, a), select(swap, a, b)
    # Halving both sides keeps a sum of two huge parts finite.
    unit = select(s.less(_size(large), 1), c.dtype.type(1), 0.5)
    ratio = small / select(s.equal(large, 0), 1.0, large) * unit
    divisor = add(large * unit + small * ratio, 0.0)
    straight, crossed = second * unit, first * ratio
    y = select(swap, crossed - straight, straight - crossed)
    return paired((first * unit + second * ratio) / divisor, y / divisor)


@on_complex(s.absolute)
def _absolute(z: Value) -> Value:
    return s.hypot(*parts(z))


@on_complex(s.sign)
def _sign(z: Value) -> Value:
    """``z / abs(z)``. An infinite part decides the direction alone."""
    unit = select(s.isinf(s.absolute(z)), real(z).dtype.type(0.5), 1.0)
    z = partwise(lambda part: part * unit, z)  # its length may overflow where its parts do not
    length, x, y = s.absolute(z), *parts(z)
    zero, infinite = s.equal(length, 0), s.isinf(x) ^ s.isinf(y)

    def share(part: Value) -> Value:
        limit = select(s.isinf(part), s.sign(part), 0.0)
        return select(zero, 0.0, select(infinite, limit, part / select(zero, 1.0, length)))

    return partwise(share, z)


on_complex(s.isnan)(lambda z: s.isnan(real(z)) | s.isnan(imag(z)))
on_complex(s.isinf)(lambda z: s.isinf(real(z)) | s.isinf(imag(z)))
on_complex(s.isfinite)(lambda z: s.isfinite(real(z)) & s.isfinite(imag(z)))
on_complex(s.equal)(lambda z, w: s.equal(real(z), real(w)) & s.equal(imag(z), imag(w)))
on_complex(s.not_equal)(lambda z, w: s.invert(s.equal(z, w)))
