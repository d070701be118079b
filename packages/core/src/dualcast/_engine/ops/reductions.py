"""The primitives that combine elements and are not linear: extremes, orderings and matmul."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from dualcast._base.errors import ShapeError
from dualcast._base.types import INDEX, ArrayType, Shape, Value, broadcast_shapes
from dualcast._engine.levels import bind
from dualcast._engine.ops import structure as st
from dualcast._engine.ops.chain import add, cast, scale, select
from dualcast._engine.ops.op import AxisOp, Op, ReductionOp
from dualcast._engine.ops.scalar import equal, isnan, maximum
from dualcast._ir.axes import AxisMove, Shapes, SharedAxis, broadcast_axes, kept_axes
from dualcast._ir.primitive import Batched, Derivatives, Jvp, Params, Vjp


def _require_elements(name: str, shape: Sequence[int], axes: Sequence[int]) -> None:
    if any(shape[axis] == 0 for axis in axes):
        raise ShapeError(
            f"{name} has no value over an empty axis of shape {tuple(shape)}",
            "test for the empty case first",
        )


class Extreme(ReductionOp, st.ArrayOp):
    """``max(x, axes=)`` or ``min``: drops the sorted ``axes``. NaN wins; ties share equally."""

    def infer(self, types: Sequence[ArrayType], params: Params) -> list[ArrayType]:
        _require_elements(self.name, types[0].shape, params["axes"])
        return super().infer(types, params)

    def _weights(self, x: Value, out: Value, axes: tuple[int, ...]) -> Value:
        shape = st.kept(x.shape, axes)
        chosen = equal(x, st.reshape_to(out, shape)) | isnan(x)
        count = st.reshape_to(st.sum_(cast(chosen, x.dtype), axes=axes), shape)
        return select(chosen, 1 / maximum(count, 1), -0.0)

    def jvp(self, primals: Sequence[Value], tangents: Derivatives, params: Params) -> Jvp:
        out = self(primals[0], **params)
        weights = self._weights(primals[0], out, params["axes"])
        with np.errstate(all="ignore"):
            return [out], [st.sum_(scale(tangents[0], weights), **params)]

    def vjp(self, primals: Sequence[Value], active: Sequence[bool], params: Params) -> Vjp:
        x, axes = primals[0], params["axes"]
        out = self(x, axes=axes)

        def pullback(cts: Sequence[Value]) -> list[Value]:
            return [
                scale(st.reshape_to(cts[0], st.kept(x.shape, axes)), self._weights(x, out, axes))
            ]

        return [out], [True], pullback


class ArgOp(AxisOp, st.ArrayOp):
    """``argmax(x, axis=)`` and ``argmin`` drop the axis; the stable ``argsort`` keeps it."""

    keeps_operands = False
    allocates = True

    def infer(self, types: Sequence[ArrayType], params: Params) -> list[ArrayType]:
        shape, axes = types[0].shape, [params["axis"]]
        if self is argsort:
            return [ArrayType(shape, INDEX)]
        _require_elements(self.name, shape, axes)
        return [ArrayType(st.without(shape, axes), INDEX)]

    def shared_axes(self, shapes: Shapes, result: Shape, params: Params) -> list[SharedAxis]:
        if self is argsort:
            return super().shared_axes(shapes, result, params)
        return kept_axes(len(shapes[0]), [params["axis"]])


class Matmul(Op):
    """``matmul(a, b)`` of one dtype. Both have two axes or more; the leading ones broadcast."""

    allocates = True
    combined_by = st.sum_
    tests_selection_zeros = False

    def infer(self, types: Sequence[ArrayType], params: Params) -> list[ArrayType]:
        a, b = types[0].shape, types[1].shape
        if a[-1] != b[-2]:
            raise matmul_mismatch(a, b)
        lead = broadcast_shapes([a[:-2], b[:-2]], "matmul, in its leading axes,")
        return [ArrayType((*lead, a[-2], b[-1]), types[0].dtype)]

    def shared_axes(self, shapes: Shapes, result: Shape, params: Params) -> list[SharedAxis]:
        a, b, rank = len(shapes[0]), len(shapes[1]), len(result)
        rows, columns = SharedAxis((a - 2, None), rank - 2), SharedAxis((None, b - 1), rank - 1)
        terms = SharedAxis((a - 1, b - 2), None)
        return [*broadcast_axes(shapes, rank, core=2), rows, columns, terms]

    def moved(self, params: Params, operand: AxisMove, result: AxisMove) -> Params:
        return params

    def jvp(self, primals: Sequence[Value], tangents: Derivatives, params: Params) -> Jvp:
        (a, b), (da, db) = primals, tangents
        out = self(a, b)
        with np.errstate(all="ignore"):
            terms = [self(x, y) for x, y in ((da, b), (a, db)) if x is not None and y is not None]
            return [out], [add(*terms) if len(terms) == 2 else terms[0]]

    def vjp(self, primals: Sequence[Value], active: Sequence[bool], params: Params) -> Vjp:
        a, b = primals

        def pullback(cts: Sequence[Value]) -> list[Value | None]:
            return [
                st.unbroadcast(self(cts[0], st.swapped(b)), a.shape) if active[0] else None,
                st.unbroadcast(self(st.swapped(a), cts[0]), b.shape) if active[1] else None,
            ]

        return bind(self, primals, params), [True], pullback

    def batch(self, args: Sequence[Value], batched: Sequence[bool], params: Params) -> Batched:
        a, b = args
        if not batched[1] and len(b.shape) == 2 and len(a.shape) == 3:
            # One tall product, so that the cotangent of b is not first made for each batch element.
            rows = self(st.reshape_to(a, (a.shape[0] * a.shape[1], a.shape[2])), b)
            return [st.reshape_to(rows, (*a.shape[:2], b.shape[1]))], [True]
        if not batched[0] and len(a.shape) == 2 and b.shape[2:] == (1,):
            rows = self(st.reshape_to(b, b.shape[:2]), st.swapped(a))
            return [st.reshape_to(rows, (*rows.shape, 1))], [True]
        return [self(*st.aligned(args, batched))], [True]


def matmul_mismatch(a: Sequence[int], b: Sequence[int]) -> ShapeError:
    return ShapeError(
        f"cannot multiply matrices of shapes {tuple(a)} and {tuple(b)}",
        "the last axis of the first must be as long as the rows of the second; transpose one "
        "with .T, or use * for an elementwise product",
    )


max_ = Extreme("max")
min_ = Extreme("min")
argmax = ArgOp("argmax")
argmin = ArgOp("argmin")
argsort = ArgOp("argsort")
matmul = Matmul("matmul")


def largest(x: Value) -> Value:
    """The largest element, as a scalar. 0 if there is none."""
    if 0 in x.shape:
        return x.dtype.type(0)
    return max_(x, axes=tuple(range(len(x.shape)))) if x.shape else x


#: Whether any of some booleans is set.
any_ = largest
