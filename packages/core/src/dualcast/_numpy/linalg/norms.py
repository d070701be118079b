"""Norms and condition numbers. Every norm has slope 0 at the origin."""

from __future__ import annotations

from typing import Any

import numpy as np

from dualcast._base.errors import ArgumentError
from dualcast._base.types import Value, real_dtype
from dualcast._checks.strict.operations import with_kink_at_zero
from dualcast._engine.handles import handle
from dualcast._engine.ops.magnitudes import mark_as_norm, tip_of_cone
from dualcast._engine.ops.scalar import equal, stop_gradient
from dualcast._engine.ops.structure import kept
from dualcast._numpy.dispatch import implements, known_argument, require_choice
from dualcast._numpy.indexing import axis_indices
from dualcast._numpy.linalg.decompositions import svdvals
from dualcast._numpy.linalg.operands import matrices, squared_magnitude
from dualcast._numpy.linalg.primitives.determinants import inverse_unless, slogdet
from dualcast._numpy.linalg.primitives.library import LinAlgError
from dualcast._numpy.linalg.primitives.matrices import nowhere
from dualcast._numpy.numerics.reductions import Axes
from dualcast._numpy.promotion import inexact, value_of
from dualcast._numpy.views import moveaxis

_MATRIX_ORDERS = (None, "fro", "f", "nuc", 1, -1, 2, -2, np.inf, -np.inf)


def _extreme(magnitudes: Any, axis: Any, order: float) -> Any:
    """The largest for a positive order, and the smallest for a negative one."""
    if order < 0:
        return np.min(magnitudes, axis)
    # With initial=0, a maximum of 0 would tie with it.
    return np.max(magnitudes, axis) if magnitudes.size else np.sum(magnitudes, axis)


def _flat_at_zero(root: Any, total: Any) -> Any:
    """The root of a total, with slope 0 where that is 0.

    A constant there would give ``cos(norm(x))`` a wrong second derivative of 0. This gives NaN.
    """
    zero = total == 0
    if nowhere(value_of(zero)):
        return root
    return np.where(zero, handle(tip_of_cone(value_of(total))), root)[()]


def _of_vectors(x: Value, order: Any, axes: Axes) -> Any:
    if isinstance(order, str):
        raise ArgumentError(
            f"Invalid norm order {order!r} for vectors", "give a number, or two axes for matrices"
        )
    if order is None or order == 2:
        squares = np.sum(handle(squared_magnitude(x)), axes)
        norms = with_kink_at_zero(_flat_at_zero(np.sqrt(squares), squares), x, axes)
        mark_as_norm(value_of(norms), x, axes)
        return norms
    if order == 0:
        return np.sum(handle(x) != 0, axes, real_dtype(x.dtype))
    magnitudes, order = abs(handle(x)), float(order)
    if abs(order) == np.inf:
        return _extreme(magnitudes, axes, order)
    if order == 1:
        return np.sum(magnitudes, axes)
    powers = np.sum(magnitudes**order, axes)
    if order < 1:  # the powers have infinite slopes at 0
        norms = np.where(powers == (0 if order > 0 else np.inf), 0, powers ** (1 / order))[()]
    else:
        norms = _flat_at_zero(powers ** (1 / order), powers)
    return with_kink_at_zero(norms, x, axes)


def _of_matrices(x: Value, order: Any, axes: Axes) -> Any:
    require_choice("ord", order, _MATRIX_ORDERS)
    if order in (None, "fro", "f"):
        return _of_vectors(x, 2, axes)
    stack = moveaxis(handle(x), axes, (-2, -1))
    if order == "nuc":
        return np.sum(svdvals(stack), -1)
    if abs(order) == 2:
        return _extreme(svdvals(stack), -1, order)
    return _extreme(np.sum(abs(stack), -2 if abs(order) == 1 else -1), -1, order)


def _norm(x: Any, order: Any, axis: Any, keepdims: bool, of_vectors: bool) -> Any:
    value = inexact(value_of(x))
    axes = axis_indices(axis, len(value.shape))
    if not of_vectors and len(axes) not in (1, 2):
        raise ArgumentError(
            f"Improper number of dimensions to norm: {len(axes)} axes",
            "give one axis or two, or use np.linalg.vector_norm",
        )
    compute = _of_vectors if of_vectors or len(axes) == 1 else _of_matrices
    norms = compute(value, known_argument(order), axes)
    return np.reshape(norms, kept(value.shape, axes)).copy() if keepdims else norms


@implements(np.linalg.norm)
def norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    return _norm(x, ord, axis, keepdims, of_vectors=ord is None and axis is None)


@implements(np.linalg.vector_norm)
def vector_norm(x: Any, /, *, axis: Any = None, keepdims: bool = False, ord: Any = 2) -> Any:
    return _norm(x, ord, axis, keepdims, of_vectors=True)


@implements(np.linalg.matrix_norm)
def matrix_norm(x: Any, /, *, keepdims: bool = False, ord: Any = "fro") -> Any:
    return norm(x, ord, (-2, -1), keepdims)


@implements(np.linalg.cond)
def cond(x: Any, p: Any = None) -> Any:
    by_svd = p in (None, 2, -2)
    a = matrices(x, square=not by_svd)
    if 0 in a.shape[-2:]:
        raise LinAlgError("cond is not defined on empty arrays", "test for the empty case first")
    with np.errstate(all="ignore"):
        if by_svd:
            s = svdvals(handle(a))
            ratio = s[..., -1] / s[..., 0] if p == -2 else s[..., 0] / s[..., -1]
            singular = s[..., 0] == 0
        else:
            singular = handle(equal(slogdet(stop_gradient(a))[0], 0))
            inverse = handle(inverse_unless(value_of(singular), a))
            ratio = matrix_norm(handle(a), ord=p) * matrix_norm(inverse, ord=p)
        # A product and not a choice, so that an infinite value has no finite slope.
        return (np.where(singular, (1 + matrix_norm(handle(a))) * np.inf, ratio))[()]
