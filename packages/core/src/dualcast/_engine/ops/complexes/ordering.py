"""NumPy's order of complex numbers: by the real part, and then by the imaginary part."""

from __future__ import annotations

import functools
import math

from dualcast._base.types import INDEX, Value, is_complex
from dualcast._engine.complex_pairs import paired, parts, partwise
from dualcast._engine.levels import on_complex
from dualcast._engine.ops import scalar as s
from dualcast._engine.ops.chain import Scalar, cast, select
from dualcast._engine.ops.complexes.arithmetic import imag, real
from dualcast._engine.ops.reductions import Extreme, argmax, argmin, argsort, max_, min_
from dualcast._engine.ops.structure import gather, iota, kept, replaced, reshape_to


def _compare(row: Scalar, z: Value, w: Value) -> Value:
    (a, b), (c, d) = parts(z), parts(w)
    return (s.less(a, c) & s.invert(s.isnan(b) | s.isnan(d))) | (s.equal(a, c) & row(b, d))


def sorts_before(a: Value, b: Value) -> Value:
    """The strict order of ``np.sort``, for real values too. Unlike ``<``, it puts NaN last."""
    if not is_complex(a):
        return s.equal(a, a) & s.invert(s.less_equal(b, a))
    result = sorts_before(imag(a), imag(b))
    for key in (real, lambda z: cast(s.isnan(z), INDEX)):
        x, y = key(a), key(b)
        result = sorts_before(x, y) | (result & s.invert(sorts_before(y, x)))
    return result


def _choose(row: Scalar, z: Value, w: Value) -> Value:
    """The first NaN wins. A tie is left to the real primitive, which shares the derivative."""
    first = s.isnan(z) | (s.less(w, z) if row is s.maximum else s.less(z, w))
    tie = s.equal(z, w)
    return paired(
        *[select(tie, row(a, b), select(first, a, b)) for a, b in zip(parts(z), parts(w))]
    )


def _among(extreme: Extreme, chosen: Value, x: Value, axes: tuple[int, ...]) -> Value:
    return extreme(select(chosen, x, -math.inf if extreme is max_ else math.inf), axes=axes)


def _winners(extreme: Extreme, z: Value, axes: tuple[int, ...]) -> Value:
    """Which elements are the extreme ones. Where there are NaNs, it is those."""
    (x, y), nan, shape = parts(s.stop_gradient(z)), s.isnan(z), kept(z.shape, axes)
    x = select(nan, math.nan, x)
    leading = s.equal(x, reshape_to(extreme(x, axes=axes), shape))
    return nan | (leading & s.equal(y, reshape_to(_among(extreme, leading, y, axes), shape)))


def _extreme(extreme: Extreme, z: Value, axes: tuple[int, ...]) -> Value:
    chosen = _winners(extreme, z, axes)
    return partwise(lambda part: _among(extreme, chosen, part, axes), z)


def _position(extreme: Extreme, z: Value, axis: int) -> Value:
    return argmax(cast(_winners(extreme, z, (axis,)), INDEX), axis=axis)


def _taken(x: Value, order: Value, axis: int) -> Value:
    ones = (1,) * len(x.shape)
    places = [reshape_to(iota(size=n), replaced(ones, a, n)) for a, n in enumerate(x.shape)]
    return gather(x, *places[:axis], order, *places[axis + 1 :])


@on_complex(argsort)
def _argsort(z: Value, axis: int) -> Value:
    """Stable sorts, from the least significant key. A NaN in either part goes last."""
    x, y = parts(s.stop_gradient(z))
    order = argsort(y, axis=axis)
    for key in (x, cast(s.isnan(z), INDEX)):
        order = _taken(order, argsort(_taken(key, order, axis), axis=axis), axis)
    return order


for _row in (s.less, s.less_equal):
    on_complex(_row)(functools.partial(_compare, _row))
for _row in (s.maximum, s.minimum):
    on_complex(_row)(functools.partial(_choose, _row))
for _reduction, _search in ((max_, argmax), (min_, argmin)):
    on_complex(_reduction)(functools.partial(_extreme, _reduction))
    on_complex(_search)(functools.partial(_position, _reduction))
