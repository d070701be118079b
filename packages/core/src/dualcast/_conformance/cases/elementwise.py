"""Every elementwise primitive in every dtype, on all pairs of edge values and on ordinary ones."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from dualcast._base.types import DType
from dualcast._conformance import samples
from dualcast._conformance.case import Array
from dualcast._conformance.primitive_checks import PrimitiveCall, call, case_of
from dualcast._engine.ops import scalar as s
from dualcast._engine.ops.chain import Scalar, add, convert, scale, select

PRIMITIVES = [scale, *(op for op in vars(s).values() if type(op) is Scalar)]

_LOGIC = [s.bitwise_and, s.bitwise_or, s.bitwise_xor, s.invert]
_ANY = [add, s.multiply, s.maximum, s.minimum, s.absolute, s.stop_gradient]
_ANY += [s.equal, s.not_equal, s.less, s.less_equal]
_ON_INTEGERS = [*_ANY, *_LOGIC, s.subtract, s.negative, s.square, s.sign, s.power]
_ON_INTEGERS += [s.floor_divide, s.remainder, s.fmod, s.left_shift, s.right_shift]
# A new scalar primitive is checked on floats automatically, against NumPy's of that name.
_ON_FLOATS = [op for op in PRIMITIVES if op not in (*_LOGIC, s.left_shift, s.right_shift)]
_BY_KIND = {"b": [*_ANY, *_LOGIC], "i": _ON_INTEGERS, "u": _ON_INTEGERS, "f": _ON_FLOATS}

_ORDINARY = 150


def _pairs(dtype: DType) -> list[Array]:
    edges = samples.edges(dtype)
    grids = np.meshgrid(edges, edges)
    return [np.append(g, samples.spread(dtype, _ORDINARY, i)) for i, g in enumerate(grids)]


def _convertible(x: Array, dtype: DType) -> Array:
    """A float that is out of an integer type's range has no defined result."""
    if x.dtype.kind != "f" or dtype.kind not in "iu":
        return x
    limits, wide = np.iinfo(dtype), x.astype(np.float64)
    x = np.where((wide > limits.min - 1.0) & (wide < float(limits.max)), x, 0)
    x[-1] = min(0.75 * limits.max, float(np.finfo(x.dtype).max))
    return x


def _calls(dtype: DType) -> Iterator[PrimitiveCall]:
    a, b = _pairs(dtype)
    natural = np.maximum(b, 0) if dtype.kind == "i" else b
    for op in _BY_KIND[dtype.kind]:
        yield call(op, *(a, natural if op is s.power else b)[: len(op.slopes)])
    yield call(select, samples.values(bool, len(a)), a, b)
    for target in samples.DTYPES:
        if target != dtype:
            yield call(convert, _convertible(a, target), dtype=target)


def _with_literals(dtype: DType) -> Iterator[PrimitiveCall]:
    """A kernel has literals in its source, where digits, signs and widths are easily lost."""
    x, flags = samples.spread(dtype, 70, 0), samples.values(bool, 70)
    if dtype.kind == "f":
        literals = np.array([1 / 7, -0.0, np.inf, -np.inf, np.nan, np.finfo(dtype).max], dtype)
        yield from (call(op, x, literals[0]) for op in (s.multiply, s.subtract, scale))
    else:
        literals = np.array([np.iinfo(dtype).min, np.iinfo(dtype).max], dtype)
        yield from (call(op, x, dtype.type(3)) for op in (s.floor_divide, s.remainder, s.power))
    yield from (call(select, flags, literal, x) for literal in literals)


def _broadcasting() -> Iterator[PrimitiveCall]:
    shapes = [(3, 1, 5), (4, 1), (), (1, 1), (0, 1, 1)]
    cube, column, single, unit, empty = (samples.values(np.float32, *shape) for shape in shapes)
    for a, b in [(cube, column), (single, cube), (single, single), (unit, single), (empty, column)]:
        yield from (call(op, a, b) for op in (s.subtract, s.less))
    yield call(select, samples.values(bool, 4, 5), cube, column)
    yield call(select, samples.values(bool), single, column)
    yield from (call(s.exp, x) for x in (single, empty))


CASES = [
    *(case_of(f"elementwise/{d}", _calls(d), d in samples.COMMON) for d in samples.DTYPES),
    case_of("elementwise/broadcasting", _broadcasting(), quick=True),
    case_of(
        "elementwise/literals",
        [one for dtype in "fqQb" for one in _with_literals(np.dtype(dtype))],
        quick=True,
    ),
    case_of("elementwise/literals-float64", _with_literals(np.dtype(np.float64))),
]
