"""``logsumexp``, ``softmax`` and ``log_softmax``, shifted by the maximum against overflow."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from dualcast._base.types import Value, broadcast_shapes
from dualcast._checks.strict.operations import as_operation
from dualcast._engine.boundary import as_result
from dualcast._engine.ops import scalar as s
from dualcast._engine.ops.chain import add, cast, scale, select
from dualcast._engine.ops.reductions import max_
from dualcast._engine.ops.structure import broadcast_to, kept, reshape_to, without
from dualcast._engine.placement import placing
from dualcast._numpy.indexing import axis_indices
from dualcast._numpy.numerics.reductions import Axes, count_of, total
from dualcast._numpy.scipy.special import real_operands


def _axes(axis: Any, x: Value) -> Axes:
    return tuple(sorted(axis_indices(axis, len(x.shape))))


def _sum(x: Value, axes: Axes) -> Value:
    return reshape_to(total(x, axes), kept(x.shape, axes))


def _peak(x: Value, axes: Axes) -> Value:
    """The largest element. It cancels from every result, so it needs no derivative."""
    if not count_of(x, axes):
        return broadcast_to(x.dtype.type(-math.inf), kept(x.shape, axes))
    x = s.stop_gradient(x)
    return reshape_to(max_(x, axes=axes), kept(x.shape, axes)) if axes else x


def _finite(peak: Value) -> Value:
    return select(s.isfinite(peak), peak, 0.0)


def _ones_and_rest(shifted: Value) -> tuple[Value, Value]:
    """``exp(shifted)`` in two parts, so that small terms are not rounded away beside a 1."""
    ones = cast(s.equal(shifted, 0), shifted.dtype)
    return ones, s.subtract(s.exp(shifted), ones)


def _log_of_sum(shifted: Value, axes: Axes) -> Value:
    """Where every element is -inf, this gives 0 with a slope of 0."""
    ones, rest = _ones_and_rest(shifted)
    ties = s.maximum(s.subtract(_sum(ones, axes), 1), 0)
    return s.log1p(add(_sum(rest, axes), ties))


def _plain(x: Value, axes: Axes) -> tuple[Value, Value]:
    peak = _peak(x, axes)
    logarithm = add(_log_of_sum(s.subtract(x, _finite(peak)), axes), peak)
    return logarithm, select(s.isnan(peak), peak, cast(s.less(-math.inf, peak), x.dtype))


def _weighted(x: Value, weights: Value, axes: Axes) -> tuple[Value, Value]:
    """A weight of 0 masks its element, even an infinite or NaN one, but still has a derivative."""
    shift = _finite(_peak(select(s.equal(weights, 0), -math.inf, x), axes))
    parts = _ones_and_rest(s.subtract(x, shift))
    head, rest = (_sum(scale(s.as_seed(weights), part), axes) for part in parts)
    sign = add(s.sign(add(head, rest)), 0.0)
    turn = select(s.less(sign, 0), sign, 1.0)
    nothing = s.equal(_peak(x, axes), -math.inf)
    head, rest = add(s.multiply(head, turn), cast(nothing, x.dtype)), s.multiply(rest, turn)
    size, excess = add(head, rest), add(s.subtract(head, 1), rest)
    logarithm = select(s.less(0.5, size), s.log1p(excess), s.log(size))
    return add(logarithm, select(nothing, -math.inf, shift)), sign


@placing
@as_operation
def logsumexp(
    a: Any, axis: Any = None, b: Any = None, keepdims: bool = False, return_sign: bool = False
) -> Any:
    """``log(sum(b * exp(a)))`` along ``axis``, without overflow.

    A sum of nothing, or of elements that are all -inf, gives -inf with a gradient of 0. A negative
    sum gives NaN, unless ``return_sign`` asks for the pair (logarithm of its size, its sign).
    """
    values, dtype = real_operands("logsumexp", [a] if b is None else [a, b])
    common = broadcast_shapes([value.shape for value in values], "logsumexp")
    x, *weights = [reshape_to(broadcast_to(value, common), common or (1,)) for value in values]
    axes = _axes(axis, x)

    def finished(value: Value) -> Any:
        shape = value.shape if keepdims else without(x.shape, axes)
        return as_result(reshape_to(cast(value, dtype), shape))

    with np.errstate(all="ignore"):
        logarithm, sign = _weighted(x, weights[0], axes) if weights else _plain(x, axes)
        if return_sign:
            return finished(logarithm), finished(sign)
        if weights:  # as a product, so that the derivative is NaN where the value is
            logarithm = s.multiply(logarithm, select(s.less(sign, 0), x.dtype.type(math.nan), 1.0))
        return finished(logarithm)


@placing
@as_operation
def softmax(x: Any, axis: Any = None) -> Any:
    """``exp(x)`` over its sum along ``axis``, which by default is all axes. -inf gives 0."""
    (x,), dtype = real_operands("softmax", [x])
    axes = _axes(axis, x)
    with np.errstate(all="ignore"):
        powers = s.exp(s.subtract(x, _peak(x, axes)))
        return as_result(cast(s.divide(powers, _sum(powers, axes)), dtype), fresh=True)


@placing
@as_operation
def log_softmax(x: Any, axis: Any = None) -> Any:
    """The logarithm of :func:`softmax`, finite even where that rounds to 0."""
    (x,), dtype = real_operands("log_softmax", [x])
    axes = _axes(axis, x)
    with np.errstate(all="ignore"):
        peak = _peak(x, axes)
        shifted = s.subtract(x, select(s.equal(peak, math.inf), 0.0, peak))
        return as_result(cast(s.subtract(shifted, _log_of_sum(shifted, axes)), dtype), fresh=True)
