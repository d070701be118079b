"""Slices whose position is known only at run time, but whose length is a constant."""

from __future__ import annotations

import operator
from typing import Any

from dualcast._base.errors import DTypeError, DualcastError, UnknownValueError
from dualcast._base.types import INDEX, Value
from dualcast._control.deferred_errors import Failure, require_none
from dualcast._engine.affine import constant_difference
from dualcast._engine.batch import BatchValue
from dualcast._engine.ops import scalar as s
from dualcast._engine.ops.chain import add, cast, select
from dualcast._engine.ops.repeats import on_device
from dualcast._numpy.promotion import value_of
from dualcast._numpy.selection import positions_of


def window(item: slice, axis: int, length: int) -> Value:
    """The positions that a slice with traced bounds takes along an axis.

    Python shortens a slice that runs off the axis. A traced shape cannot change, so that raises.
    """
    step = 1 if item.step is None else operator.index(item.step)
    if item.start is None or item.stop is None:
        raise _varying_length()
    start, stop = _bound(item.start), _bound(item.stop)
    if (distance := constant_difference(stop, start)) is None:
        raise _varying_length()
    offsets, is_negative = range(0, distance.value, step), s.less(start, 0)
    first = select(is_negative, add(start, length), start)
    if offsets:
        failed = _is_cut_short(first, is_negative, offsets, length)
    else:  # but x[t : t - 2] has elements if just one bound counts from the end
        failed = s.not_equal(is_negative, s.less(stop, 0)) & (abs(distance.value) < length)
    if distance.may_wrap:
        failed = failed | s.not_equal(s.subtract(stop, start), distance.value)
    require_none(failed, _other_length(len(offsets), axis, length), start)
    if isinstance(first, BatchValue):  # a single number fits any device
        (first,) = on_device([first], (length,))
    return add(first, positions_of(offsets))


def _bound(bound: Any) -> Value:
    value = value_of(bound)
    if value.shape or value.dtype.kind not in "biu":
        raise DTypeError(
            f"a slice has a bound of dtype {value.dtype} and shape {value.shape}",
            "give each bound as one integer",
        )
    return cast(value, INDEX)


def _is_cut_short(first: Value, is_negative: Value, offsets: range, length: int) -> Value:
    """Whether an element is off the axis, or just one of the bounds counts from its end."""
    if offsets.step > 0:
        ends = INDEX.type(length - 1 - offsets.stop), INDEX.type(length - 1 - offsets[-1])
        return s.less(first, 0) | s.less(select(is_negative, *ends), first)
    ends = INDEX.type(-offsets[-1]), INDEX.type(-offsets.stop)
    return s.less(first, select(is_negative, *ends)) | s.less_equal(length, first)


def _other_length(count: int, axis: int, length: int) -> Failure:
    return Failure(
        UnknownValueError,
        f"the slice that starts at {{}} does not take {count} elements from axis {axis} with size "
        f"{length}, and the length of a slice with traced bounds cannot change",
        "keep both bounds on the axis and counted from the same end, or pad the array",
    )


def _varying_length() -> DualcastError:
    return UnknownValueError(
        "the length of this slice depends on a traced value, and a shape must be known",
        "write x[t : t + k] with a plain int k; or keep the whole axis and mask it, as in "
        "np.where(np.arange(len(x)) < t, x, 0)",
    )
