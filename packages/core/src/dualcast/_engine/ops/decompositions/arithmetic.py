"""Elementwise primitives that follow exactly from others, and the matrix product."""

from __future__ import annotations

import math

import numpy as np

from dualcast._base.types import Value, broadcast_shapes, type_of
from dualcast._engine.ops import scalar as s
from dualcast._engine.ops.chain import Scalar, add, scale, select
from dualcast._engine.ops.decompositions.table import composes, offer
from dualcast._engine.ops.reductions import matmul
from dualcast._engine.ops.structure import broadcast_to, reshape_to, slice_axis, sum_

#: The most products that a matmul holds in memory at once, where it is not fused.
_PRODUCTS = 1 << 24

# Every elementwise primitive computes float16 by way of float32.
for _row in vars(s).values():
    if type(_row) is Scalar:
        offer(_row)

composes(s.stop_gradient)(lambda x: x)
composes(s.square, "iuf")(lambda x: s.multiply(x, x))
composes(s.negative, "if")(lambda x: s.multiply(x, -1))
composes(s.negative, "u")(lambda x: s.multiply(x, int(np.iinfo(x.dtype).max)))
composes(s.subtract, "iuf")(lambda a, b: add(a, s.negative(b)))
composes(s.invert, "biu")(lambda x: s.bitwise_xor(x, ~x.dtype.type(0)))
composes(s.not_equal)(lambda a, b: s.invert(s.equal(a, b)))
composes(s.less_equal)(lambda a, b: s.bitwise_or(s.less(a, b), s.equal(a, b)))
composes(s.isnan)(lambda x: s.not_equal(x, x))
composes(s.isinf, "f")(lambda x: s.equal(s.absolute(x), math.inf))
composes(s.isfinite, "f")(lambda x: s.less(s.absolute(x), math.inf))
composes(s.absolute, "f")(lambda x: select(s.signbit(x), s.negative(x), x))
composes(s.absolute, "iu")(lambda x: select(s.less(x, 0), s.negative(x), x))
composes(s.ceil, "f")(lambda x: s.negative(s.floor(s.negative(x))))
composes(s.trunc, "f")(lambda x: select(s.less(x, 0), s.ceil(x), s.floor(x)))
composes(s.maximum, "iuf")(lambda a, b: select(s.bitwise_or(s.less(b, a), s.isnan(a)), a, b))
composes(s.minimum, "iuf")(lambda a, b: select(s.bitwise_or(s.less(a, b), s.isnan(a)), a, b))

composes(add, "b")(s.bitwise_or)
composes(s.maximum, "b")(s.bitwise_or)
composes(s.multiply, "b")(s.bitwise_and)
composes(s.minimum, "b")(s.bitwise_and)
composes(s.absolute, "b")(lambda x: s.bitwise_or(x, x))
composes(s.less, "b")(lambda a, b: s.bitwise_and(s.invert(a), b))


@composes(scale, "f")
def _scale(a: Value, b: Value) -> Value:
    unselected = [s.bitwise_and(s.equal(x, 0), s.signbit(x)) for x in (a, b)]
    return select(s.bitwise_or(*unselected), -0.0, add(s.multiply(a, b), 0.0))


@composes(s.sign, "iuf")
def _sign(x: Value) -> Value:
    below = x if x.dtype.kind == "u" else select(s.less(x, 0), -1, x)
    return select(s.less(0, x), 1, add(below, 0))


@composes(s.copysign, "f")
def _copysign(a: Value, b: Value) -> Value:
    return select(s.bitwise_xor(s.signbit(a), s.signbit(b)), s.negative(a), a)


@composes(s.rint, "f")
def _rint(x: Value) -> Value:
    whole, size = 2.0 ** np.finfo(x.dtype).nmant, s.absolute(x)  # from here on, the last place is 1
    return select(s.less(size, whole), s.copysign(s.subtract(add(size, whole), whole), x), x)


@composes(s.fmod, "f")
def _float_fmod(a: Value, b: Value) -> Value:
    return s.copysign(s.remainder(s.absolute(a), s.absolute(b)), a)


def crosses_zero(rest: Value, a: Value, b: Value) -> Value:
    """Where rounding a quotient down and towards zero differ."""
    return s.bitwise_and(s.not_equal(rest, 0), s.bitwise_xor(s.less(a, 0), s.less(b, 0)))


@composes(s.fmod, "iu")
def _integer_fmod(a: Value, b: Value) -> Value:
    rest = s.remainder(a, b)
    return select(crosses_zero(rest, a, b), s.subtract(rest, b), rest)


def floored_quotient(a: Value, b: Value, rest: Value) -> Value:
    """Python's ``a // b``, given ``fmod(a, b)``: ``1 // 0.1`` is 9, though ``1 / 0.1`` is 10.0."""
    plain = s.divide(a, b)
    near = s.divide(s.subtract(a, rest), b)
    near = select(crosses_zero(rest, rest, b), s.subtract(near, 1), near)
    whole = s.floor(near)
    whole = select(s.less(0.5, s.subtract(near, whole)), add(whole, 1), whole)
    return select(s.equal(b, 0), plain, s.copysign(whole, plain))


composes(s.floor_divide, "f")(lambda a, b: floored_quotient(a, b, s.fmod(a, b)))


@composes(s.power, "iu")
def _integer_power(x: Value, p: Value) -> Value:
    """Repeated squaring. A separate check refuses negative exponents."""
    result = x.dtype.type(1)
    for bit in range(int(np.iinfo(x.dtype).max).bit_length()):
        chosen = s.not_equal(s.bitwise_and(p, 1 << bit), 0)
        result, x = select(chosen, s.multiply(result, x), result), s.multiply(x, x)
    return result


@composes(matmul)
def _matmul(a: Value, b: Value) -> Value:
    (result,) = matmul.infer([type_of(a), type_of(b)], {})
    a = reshape_to(a, (*a.shape, 1))
    b = reshape_to(b, (*b.shape[:-2], 1, *b.shape[-2:]))
    shape = broadcast_shapes([a.shape, b.shape], "matmul")
    step = max(_PRODUCTS // max(result.size, 1), 1)
    total = broadcast_to(a.dtype.type(0), result.shape)  # 0.0: a product never gives -0.0
    for start in range(0, max(shape[-2], 1), step):
        run = range(shape[-2])[start : start + step]
        products = s.multiply(*[slice_axis(x, len(x.shape) - 2, run) for x in (a, b)])
        total = add(total, sum_(products, axes=(len(shape) - 2,)))
    return total
