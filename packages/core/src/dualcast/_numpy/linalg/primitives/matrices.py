"""Helpers for the derivative rules of matrix functions. All act on stacks of matrices."""

from __future__ import annotations

import functools
from collections.abc import Sequence

import numpy as np

from dualcast._base.types import Shape, Value, is_complex
from dualcast._engine.complex_pairs import flat_parts, partwise
from dualcast._engine.ops.chain import add, cast, scale, select
from dualcast._engine.ops.complexes import conj, real
from dualcast._engine.ops.reductions import matmul, max_
from dualcast._engine.ops.scalar import equal, less
from dualcast._engine.ops.structure import iota, reshape_to, slice_axis, sum_, swapped
from dualcast._ir.axes import Shapes, SharedAxis, same_axes
from dualcast._ir.primitive import Params
from dualcast._numpy.linalg.primitives.calls import LibraryCall, Values


def epsilon(x: Value) -> float:
    return float(np.finfo(x.dtype).eps)


def adjoint(x: Value) -> Value:
    return conj(swapped(x))


def product(*factors: Value) -> Value:
    return functools.reduce(matmul, factors)


def as_row(x: Value) -> Value:
    """A vector as a factor for each column of a matrix."""
    return reshape_to(x, (*x.shape[:-1], 1, x.shape[-1]))


def as_column(x: Value) -> Value:
    return reshape_to(x, (*x.shape, 1))


def as_matrix(x: Value) -> Value:
    """One number for each matrix, to broadcast with them."""
    return reshape_to(x, (*x.shape, 1, 1))


def columns(x: Value, item: int | range) -> Value:
    return x if item == range(x.shape[-1]) else slice_axis(x, len(x.shape) - 1, item)


def rows(x: Value, item: int | range) -> Value:
    return x if item == range(x.shape[-2]) else slice_axis(x, len(x.shape) - 2, item)


def diagonal(x: Value) -> Value:
    *lead, n, _ = x.shape
    return columns(reshape_to(x, (*lead, n * n)), range(0, n * n, n + 1))


def summed(x: Value, *axes: int) -> Value:
    """The sum over axes that are counted from the end."""
    return sum_(x, axes=tuple(len(x.shape) + axis for axis in axes))


def largest(x: Value, axis: int = -1) -> Value:
    """The maximum of numbers that are not negative, or whether any boolean is set."""
    if not x.shape[axis]:
        return summed(x, axis)
    return max_(x, axes=(len(x.shape) + axis,))


def on_diagonal(x: Value) -> Value:
    return equal(as_column(iota(size=x.shape[-2])), iota(size=x.shape[-1]))


def below_diagonal(x: Value) -> Value:
    return less(iota(size=x.shape[-1]), as_column(iota(size=x.shape[-2])))


def identity(like: Value) -> Value:
    return cast(on_diagonal(like), like.dtype)


def hermitian(a: Value, upper: bool = False) -> Value:
    """The Hermitian matrix that one triangle of ``a`` defines."""
    lower, mirror = (adjoint(a), a) if upper else (a, adjoint(a))
    full = select(below_diagonal(a), lower, mirror)
    return select(on_diagonal(a), cast(real(a), a.dtype), full) if is_complex(a) else full


def nowhere(flags: Value) -> bool:
    """Whether it is known already, at no cost, that no flag is set."""
    return isinstance(flags, (np.ndarray, np.generic)) and not flags.any()


def undefined(tangent: Value, where: Value, source: Value) -> Value:
    """``tangent``, with NaN ``where`` no derivative exists in the matrices' tangent ``source``.

    This is linear in ``source``. Its transpose turns a cotangent there into NaN, unless that is a
    selection zero. So an unused output does no harm, and a computed zero does not hide the NaN.
    """
    if nowhere(where):
        return tangent
    moved = functools.reduce(add, [summed(part, -2, -1) for part in flat_parts([source])])
    moved = reshape_to(moved, moved.shape + (1,) * (len(tangent.shape) - len(moved.shape)))
    spoilt = scale(moved, select(where, moved.dtype.type(np.nan), -0.0))
    return partwise(lambda part: add(part, spoilt), tangent)


def masked_tangent(where: Value, tangent: Value) -> Value:
    """``tangent``, with selection zeros elsewhere."""
    return partwise(lambda part: select(where, part, -0.0), tangent)


class MatrixCall(LibraryCall):
    """A library call whose first operand is a stack of matrices."""

    def shared_axes(self, shapes: Shapes, result: Shape, params: Params) -> list[SharedAxis]:
        stack = shapes[0][:-2]
        alike = all(shape[: len(stack)] == stack for shape in shapes)
        return same_axes(len(shapes), len(stack)) if alike else []

    def safe_operands(self, mask: Value, args: Sequence[Value]) -> Values:
        # No library fails on the identity, and the select wipes out whatever its derivative is.
        a, *others = args
        return [select(mask, a, identity(a)), *[select(mask, x, 0.0) for x in others]]
