"""The primitives that move, add up and order elements: in every dtype, layout and kind of size."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from dualcast._base.types import INDEX, DType
from dualcast._conformance.primitive_checks import PrimitiveCall, call, case_of
from dualcast._conformance.samples import COMMON, DTYPES, indices, values, with_ties
from dualcast._engine.ops import scalar as s
from dualcast._engine.ops import structure as st
from dualcast._engine.ops.reductions import argmax, argmin, argsort, matmul, max_, min_

SINGLE, DOUBLE = np.dtype(np.float32), np.dtype(np.float64)
_REDUCTIONS = (st.sum_, max_, min_)


def _each_primitive(dtype: DType) -> Iterator[PrimitiveCall]:
    """One call of each, with as few shapes as may be, since each shape takes a kernel."""
    x, tied, places = values(dtype, 6, 7), with_ties(dtype, 6, 7), indices(6, 6)
    yield call(st.reshape, x, shape=(7, 6))
    yield call(st.transpose, x, axes=(1, 0))
    yield call(st.broadcast, values(dtype, 6, 1), shape=(6, 7))
    yield call(st.slice_, x, key=(range(5, -1, -2), range(1, 7)))
    yield call(st.windows, values(dtype, 12), axis=0, size=7)
    yield call(st.update, values(dtype, 12, 7), x, key=(range(11, 0, -2), range(7)))
    yield call(st.concat, x, tied, axis=1)
    yield call(st.gather, tied, places)
    yield call(st.scatter, x, places, shape=(6, 7), combine="add")
    if dtype.kind == "i":
        yield call(st.scatter, x, places, shape=(6, 7), combine="max")
    yield call(st.put, tied, x, places, unique=False)
    yield call(st.fold, values(dtype, 7, 2), axis=0)
    yield from (call(op, x if dtype.kind != "b" else tied, axes=(0,)) for op in _REDUCTIONS)
    yield call(st.cumsum, x, axis=1)
    yield from (call(op, tied, axis=1) for op in (argmax, argmin, argsort))
    yield call(matmul, x, values(dtype, 7, 7) if dtype.kind != "b" else np.eye(7, k=1, dtype=bool))


def _views() -> Iterator[PrimitiveCall]:
    x = values(SINGLE, 4, 5, 6)
    yield from (call(st.iota, size=size) for size in (0, 1, 300))
    yield from (call(st.reshape, x, shape=shape) for shape in [(120,), (2, 1, 10, 6)])
    yield from (call(st.transpose, x, axes=axes) for axes in [(1, 2, 0), (0, 2, 1)])
    yield call(st.broadcast, values(SINGLE, 5, 1), shape=(4, 5, 6))
    yield from (call(st.windows, x, axis=axis, size=size) for axis, size in [(1, 3), (2, 6)])
    part = values(SINGLE, 2, 3)
    for key in [(3, range(1, 5, 3), range(5, -1, -2)), (range(2, 0, -1), range(2, 5), 0)]:
        yield call(st.slice_, x, key=key)
        yield call(st.update, x, part, key=key)
    yield call(st.slice_, x, key=(1, 4, 2))
    yield call(st.update, x, values(SINGLE), key=(1, 4, 2))
    yield call(st.concat, x, values(SINGLE, 4, 0, 6), values(SINGLE, 4, 1, 6), x, axis=1)
    yield call(st.concat, x, axis=0)


def _indexing() -> Iterator[PrimitiveCall]:
    x, rows, columns = values(SINGLE, 4, 5, 3), indices(4, 6, 1), indices(5, 7)
    for places in [(rows, columns), (np.array(9),), (columns, np.array(2), columns)]:
        yield call(st.gather, x, *places)
        shape = np.broadcast(*places).shape + x.shape[len(places) :]
        yield call(st.scatter, values(SINGLE, *shape), *places, shape=x.shape, combine="add")
        yield call(st.put, x, values(SINGLE, *shape, seed=1), *places, unique=False)
    yield call(st.put, x, values(SINGLE, 2, 3), np.array([3, 0]), np.array(1), unique=True)
    yield call(st.scatter, np.arange(40), indices(30, 40), shape=(30,), combine="max")


def _folds() -> Iterator[PrimitiveCall]:
    for shape, axis in [((2, 6, 5, 3), 1), ((4, 2, 5), 1), ((12, 3, 10), 0), ((5, 1), 0)]:
        yield call(st.fold, values(SINGLE, *shape), axis=axis)


def _axes() -> Iterator[PrimitiveCall]:
    x, tied = values(SINGLE, 5, 3, 9), with_ties(SINGLE, 5, 3, 9)
    for axes in [(1,), (2,), (0, 2), (0, 1, 2)]:
        yield from (call(op, x, axes=axes) for op in _REDUCTIONS)
    for axis in (0, 1):
        yield call(st.cumsum, x, axis=axis)
        yield from (call(op, tied, axis=axis) for op in (argmax, argmin, argsort))


def _products() -> Iterator[PrimitiveCall]:
    for a, b in [
        ((2, 1, 3, 4), (5, 4, 2)),
        ((3, 4), (2, 4, 5)),
        ((1, 9), (9, 1)),
        ((4, 1), (1, 3)),
    ]:
        yield call(matmul, values(SINGLE, *a), values(SINGLE, *b))


def _special_values(dtype: DType) -> Iterator[PrimitiveCall]:
    """NaN, infinities and selection zeros, which sums must neither lose nor make."""
    x, nan, inf = np.abs(values(dtype, 8, 7)), np.nan, np.inf
    x[0], x[1], x[2], x[3], x[4] = -0.0, [-0.0] * 6 + [0.0], -inf, inf, -x[4]
    x[5, 3], x[6, :2], x[7, [2, 5]] = nan, (inf, -inf), (inf, nan)
    yield from (call(op, x, axes=(1,)) for op in _REDUCTIONS)
    yield from (call(op, x, axis=1) for op in (st.cumsum, argmax, argmin, argsort))
    yield call(st.scatter, x, np.array([0, 2, 4, 4, 2, 5, 6, 7]), shape=(8, 7), combine="add")
    yield call(
        st.fold, np.array([[-0.0, -0.0]] * 3 + [[0.0, inf], [-inf, 1], [1, nan]], dtype), axis=0
    )
    yield call(matmul, x, np.eye(7, dtype=dtype) + np.eye(7, k=1, dtype=dtype))


def _empty() -> Iterator[PrimitiveCall]:
    x, none, some = values(SINGLE, 0, 3), indices(3, 0), indices(3, 2)
    full = values(SINGLE, 3, 3)
    yield call(st.reshape, x, shape=(3, 0, 2))
    yield call(st.transpose, x, axes=(1, 0))
    yield call(st.broadcast, values(SINGLE, 3), shape=(0, 3))
    yield call(st.slice_, full, key=(range(0), range(3)))
    yield call(st.update, full, x, key=(range(0), range(3)))
    yield call(st.windows, x, axis=1, size=2)
    yield call(st.fold, values(SINGLE, 0, 3, 2), axis=1)
    yield call(st.concat, x, x, axis=1)
    yield from (call(st.gather, *args) for args in [(full, none), (x, none), (x, some)])
    yield call(st.scatter, x, none, shape=(3, 3), combine="add")
    yield call(st.scatter, values(SINGLE, 2, 3), some, shape=(0, 3), combine="add")
    yield call(st.put, full, x, none, unique=False)
    yield call(st.put, x, values(SINGLE, 2, 3), some, unique=False)
    yield from (call(st.sum_, x, axes=axes) for axes in [(0,), (1,), (0, 1)])
    yield from (call(op, x, axes=(1,)) for op in (max_, min_))
    yield from (call(op, x, axis=1) for op in (argmax, argmin))
    yield from (call(op, x, axis=axis) for op in (st.cumsum, argsort) for axis in (0, 1))
    yield from (call(matmul, *args) for args in [(x, full), (values(SINGLE, 3, 0), x)])


def _single_elements() -> Iterator[PrimitiveCall]:
    x, unit = values(SINGLE), values(SINGLE, 1, 1)
    yield call(st.reshape, x, shape=(1, 1))
    yield call(st.reshape, unit, shape=())
    yield call(st.broadcast, x, shape=(2, 3))
    yield call(st.update, x, values(SINGLE, seed=1), key=())
    yield call(st.scatter, x, np.array(1), shape=(3,), combine="add")
    yield from (call(op, unit, axes=(0, 1)) for op in _REDUCTIONS)
    yield from (call(op, unit, axis=1) for op in (st.cumsum, argmax, argmin, argsort))
    yield call(matmul, unit, unit)


def _sliced(shape: tuple[int, ...], *key: int | range) -> PrimitiveCall:
    return call(st.slice_, values(SINGLE, *shape), key=key)


#: Arrays of shape (6, 7) that are not dense, on a backend that has views.
_LAYOUTS = {
    "transposed": call(st.transpose, values(SINGLE, 7, 6), axes=(1, 0)),
    "reversed": _sliced((6, 7), range(5, -1, -1), range(6, -1, -1)),
    "stepped": _sliced((13, 21), range(1, 13, 2), range(2, 21, 3)),
    "offset": _sliced((3, 6, 7), 1, range(6), range(7)),
    "cropped": _sliced((9, 11), range(2, 8), range(3, 10)),
    "repeated-rows": call(st.broadcast, values(SINGLE, 7), shape=(6, 7)),
    "repeated-columns": call(st.broadcast, values(SINGLE, 6, 1), shape=(6, 7)),
    "overlapping": call(st.windows, values(SINGLE, 12), axis=0, size=7),
}


def _in_layout(x: PrimitiveCall) -> Iterator[PrimitiveCall]:
    dense = values(SINGLE, 6, 7, seed=1)
    places = call(st.slice_, indices(6, 13), key=(range(11, 0, -2),))
    yield from (call(s.subtract, x, dense), call(s.negative, x))
    yield call(st.reshape, x, shape=(7, 6))
    yield call(st.transpose, x, axes=(1, 0))
    yield call(st.slice_, x, key=(range(5, -1, -1), range(7)))
    yield call(st.update, values(SINGLE, 12, 7), x, key=(range(11, 0, -2), range(7)))
    yield call(st.concat, x, dense, axis=1)
    yield call(st.gather, x, places)
    yield call(st.scatter, x, places, shape=(6, 7), combine="add")
    yield call(st.put, x, dense, places, unique=False)
    yield call(st.fold, call(st.slice_, x, key=(range(6), range(2))), axis=0)
    yield from (call(op, x, axes=(0,)) for op in (st.sum_, max_))
    yield from (call(op, x, axis=1) for op in (st.cumsum, argmax, argsort))
    yield from (call(matmul, x, values(SINGLE, 7, 7)), call(matmul, values(SINGLE, 7, 6), x))


#: On either side of the usual widths of vectors, warps, work-groups and tiles.
_LINES = [(n,) for n in (7, 8, 33, 63, 64, 255, 257, 1024, 1025, 4099, 70001)]


def _long_maps() -> Iterator[PrimitiveCall]:
    for shape in [*_LINES, (257, 3), (3, 257), (65, 67)]:
        x = values(SINGLE, *shape)
        yield call(s.subtract, x, values(SINGLE, shape[-1], seed=1))
    yield call(st.transpose, values(SINGLE, 67, 131), axes=(1, 0))


def _long_reductions(dtype: DType, shapes: list[tuple[int, ...]]) -> Iterator[PrimitiveCall]:
    for shape in shapes:
        x = values(dtype, *shape)
        if dtype.kind == "f":  # at the two ends, where a wrong bound would miss them
            x.flat[-1], x.flat[0] = 9, -9
        yield from (call(op, x, axes=(a,)) for a in range(len(shape)) for op in _REDUCTIONS)


def _long_runs(lengths: tuple[int, ...]) -> Iterator[PrimitiveCall]:
    for n in lengths:
        x, tied = values(SINGLE, 2, n), np.round(values(SINGLE, 2, n) * 8)
        tied[0, -1], tied[1, -1] = 99, -99
        yield call(st.cumsum, x, axis=1)
        yield from (call(op, tied, axis=1) for op in (argmax, argmin, argsort))
    x, places = values(SINGLE, lengths[-1], 2), indices(301, lengths[-1])
    yield call(st.scatter, x, places, shape=(301, 2), combine="add")
    yield call(st.gather, x, places)
    yield call(st.put, values(SINGLE, 301, 2, seed=1), x, places, unique=False)


def _large_products(dtype: DType, sizes: list[tuple[int, int, int]]) -> Iterator[PrimitiveCall]:
    for m, k, n in sizes:
        yield call(matmul, values(dtype, m, k), values(dtype, k, n))
    m, k, n = sizes[-1]
    swapped = [call(st.transpose, values(dtype, *shape), axes=(1, 0)) for shape in [(k, m), (n, k)]]
    yield call(matmul, *swapped)


def _drift() -> Iterator[PrimitiveCall]:
    """A float32 loop over these equal terms would be out by hundreds of ULP."""
    x = np.full((1 << 16, 3), 0.1, SINGLE)
    yield from (call(st.sum_, x, axes=axes) for axes in [(0,), (0, 1)])
    yield call(st.scatter, x[:4099, :2].copy(), indices(1, 4099), shape=(301, 2), combine="add")


CASES = [
    *(case_of(f"structure/{d}", _each_primitive(d), d in COMMON) for d in DTYPES),
    case_of("structure/views", _views(), quick=True),
    case_of("structure/indexing", _indexing(), quick=True),
    case_of("structure/folds", _folds()),
    case_of("structure/axes", _axes()),
    case_of("structure/products", _products(), quick=True),
    case_of("structure/special-values", _special_values(SINGLE), quick=True),
    case_of("structure/special-values-float64", _special_values(DOUBLE)),
    case_of("layout/empty", _empty(), quick=True),
    case_of("layout/single-elements", _single_elements(), quick=True),
    *(
        case_of(f"layout/{name}", _in_layout(x), name in ("transposed", "reversed"))
        for name, x in _LAYOUTS.items()
    ),
    case_of("size/maps", _long_maps()),
    case_of(
        "size/reductions-small", _long_reductions(SINGLE, [(1025,), (3, 257), (257, 3)]), quick=True
    ),
    case_of("size/reductions", _long_reductions(SINGLE, [*_LINES, (65, 67), (4099, 5), (5, 4099)])),
    case_of("size/reductions-int64", _long_reductions(INDEX, [(4099,), (65, 67)])),
    case_of("size/runs-small", _long_runs((300,)), quick=True),
    case_of("size/runs", _long_runs((64, 257, 1024, 4099))),
    case_of("size/products-small", _large_products(SINGLE, [(33, 17, 35)]), quick=True),
    case_of(
        "size/products",
        _large_products(
            SINGLE, [(64, 64, 64), (1, 300, 65), (130, 3, 1), (3, 1025, 2), (65, 33, 129)]
        ),
    ),
    case_of("size/products-float64", _large_products(DOUBLE, [(65, 33, 70)])),
    case_of("size/drift", _drift()),
]
