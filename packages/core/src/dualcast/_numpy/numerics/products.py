"""Matrix and tensor products, all by one ``matmul``."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from dualcast._base.errors import ShapeError
from dualcast._engine.boundary import as_result
from dualcast._engine.handles import handle
from dualcast._engine.ops import reductions
from dualcast._engine.ops.structure import reshape_to, transpose, without
from dualcast._numpy import views
from dualcast._numpy.arrays.creation import as_array
from dualcast._numpy.dispatch import implements
from dualcast._numpy.indexing import axis_indices
from dualcast._numpy.promotion import promoted, value_of
from dualcast._numpy.views import cast_as


@implements(np.matmul)
def matmul(x1: Any, x2: Any, /, *, dtype: Any = None) -> Any:
    given = [x1, x2]
    a, b = promoted(given) if dtype is None else (cast_as(x, dtype, "same_kind") for x in given)
    left, right = a.shape, b.shape
    if not left or not right or left[-1] != right[-2 if len(right) > 1 else 0]:
        raise reductions.matmul_mismatch(left, right)
    if len(right) <= 2:
        # One tall product, so that the gradient of b needs no sum over a stack of matrices.
        a = reshape_to(a, (math.prod(left[:-1]), left[-1]))
        b = reshape_to(b, (right[0], math.prod(right[1:])))
        return as_result(reshape_to(reductions.matmul(a, b), left[:-1] + right[1:]), fresh=True)
    if len(left) > 1:
        return as_result(reductions.matmul(a, b), fresh=True)
    product = reductions.matmul(reshape_to(a, (1, *left)), b)
    return as_result(reshape_to(product, right[:-2] + right[-1:]), fresh=True)


@implements(np.tensordot)
def tensordot(a: Any, b: Any, axes: Any = 2) -> Any:
    a, b = promoted([a, b])
    first, second = axes if np.iterable(axes) else (range(-axes, 0), range(axes))
    first, second = axis_indices(first, len(a.shape)), axis_indices(second, len(b.shape))
    shared = [a.shape[axis] for axis in first]
    if shared != [b.shape[axis] for axis in second]:
        raise ShapeError(
            f"cannot contract axes {first} of shape {a.shape} with axes {second} of {b.shape}",
            "the contracted axes must have equal lengths; transpose one operand",
        )
    rows, columns = without(a.shape, first), without(b.shape, second)
    a = transpose(a, axes=without(tuple(range(len(a.shape))), first) + first)
    b = transpose(b, axes=second + without(tuple(range(len(b.shape))), second))
    a = reshape_to(a, (math.prod(rows), math.prod(shared)))
    b = reshape_to(b, (math.prod(shared), math.prod(columns)))
    return as_array(reshape_to(reductions.matmul(a, b), rows + columns), fresh=True)


@implements(np.dot)
def dot(a: Any, b: Any) -> Any:
    a, b = map(handle, promoted([a, b]))
    if not a.shape or not b.shape:
        return a * b
    return matmul(a, b) if len(b.shape) <= 2 else tensordot(a, b, (-1, -2))


@implements(np.inner)
def inner(a: Any, b: Any, /) -> Any:
    if not value_of(a).shape or len(value_of(b).shape) < 2:
        return dot(a, b)
    return tensordot(a, b, (-1, -1))


@implements(np.vdot)
def vdot(a: Any, b: Any, /) -> Any:
    return matmul(views.reshape(a, -1).conj(), views.reshape(b, -1))


@implements(np.vecdot, np.linalg.vecdot)
def vecdot(x1: Any, x2: Any, /, *, axis: int = -1) -> Any:
    a, b = views.moveaxis(x1, axis, -1), views.moveaxis(x2, axis, -1)
    return matmul(a[..., None, :].conj(), b[..., None])[..., 0, 0][()]


def matvec(x1: Any, x2: Any, /) -> Any:
    matrices, vectors = views.as_handle(x1), views.as_handle(x2)
    if matrices.ndim < 2 or not vectors.ndim:
        raise reductions.matmul_mismatch(matrices.shape, vectors.shape)
    return as_result(value_of(matmul(matrices, vectors[..., None])[..., 0]), fresh=True)


def vecmat(x1: Any, x2: Any, /) -> Any:
    return matvec(views.matrix_transpose(x2), views.as_handle(x1).conj())


if hasattr(np, "matvec"):  # since NumPy 2.2
    implements(np.matvec)(matvec)
    implements(np.vecmat)(vecmat)


@implements(np.kron)
def kron(a: Any, b: Any) -> Any:
    a, b = promoted([a, b])
    rank = max(len(a.shape), len(b.shape))
    left, right = ((1,) * (rank - len(x.shape)) + x.shape for x in (a, b))
    a = views.reshape(handle(a), [n for length in left for n in (length, 1)])
    b = views.reshape(handle(b), [n for length in right for n in (1, length)])
    return (a * b).reshape([m * n for m, n in zip(left, right)]).copy()


@implements(np.cross)
def cross(
    a: Any, b: Any, axisa: int = -1, axisb: int = -1, axisc: int = -1, axis: int | None = None
) -> Any:
    axisa, axisb, axisc = (axisa, axisb, axisc) if axis is None else (axis,) * 3
    a, b = (views.moveaxis(handle(x), i, 0) for x, i in zip(promoted([a, b]), (axisa, axisb)))
    if not {len(a), len(b)} <= {2, 3}:
        raise ShapeError(
            f"cross needs vectors of length 2 or 3, not {len(a)} and {len(b)}",
            "say with axis= which axis holds the vectors",
        )
    if len(a) == len(b) == 2:
        return a[0] * b[1] - a[1] * b[0]
    a, b = ([*x, np.zeros_like(x[0])] for x in (a, b))  # a vector in the plane has no height
    return np.stack([a[i] * b[j] - a[j] * b[i] for i, j in ((1, 2), (2, 0), (0, 1))], axisc)


@implements(np.outer)
def outer(a: Any, b: Any) -> Any:
    return views.reshape(a, (-1, 1)) * views.reshape(b, (1, -1))
