"""Evenly spaced numbers between ends that may be traced."""

from __future__ import annotations

from typing import Any

import numpy as np

from dualcast._engine.handles import handle
from dualcast._numpy import views
from dualcast._numpy.arrays.sets import host_values
from dualcast._numpy.dispatch import implements
from dualcast._numpy.promotion import as_dtype, checked_dtype, operand, refuse_where, result_dtype
from dualcast._numpy.views import as_lengths, constant


def _ends(start: Any, stop: Any, *dtypes: Any) -> tuple[Any, ...]:
    """Both in one shape and one inexact dtype."""
    ends = [operand(start), operand(stop)]
    dtype = np.result_type(result_dtype(ends), 1.0, *dtypes)
    return views.broadcast_arrays(*[constant(as_dtype(end, dtype)) for end in ends])


def _finished(samples: Any, dtype: Any, axis: int) -> Any:
    samples = views.moveaxis(samples, 0, axis)
    return samples.astype(samples.dtype if dtype is None else dtype)


@implements(np.linspace)
def linspace(
    start: Any,
    stop: Any,
    num: int = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: Any = None,
    axis: int = 0,
) -> Any:
    (start, stop), (count,) = _ends(start, stop), as_lengths(num)
    gaps = count - bool(endpoint)
    step = (stop - start) / max(gaps, 1)
    counter = constant(np.arange(count).reshape(count, *[1] * start.ndim))
    samples = counter.astype(start.dtype) * step + start
    if endpoint and count > 1:
        samples = np.where(counter == gaps, stop, samples)
    if dtype is not None and checked_dtype(dtype).kind in "iu":
        samples = np.floor(samples)
    result = _finished(samples, dtype, axis)
    return (result, step if gaps > 0 else np.nan) if retstep else result


@implements(np.logspace)
def logspace(
    start: Any,
    stop: Any,
    num: int = 50,
    endpoint: bool = True,
    base: Any = 10.0,
    dtype: Any = None,
    axis: int = 0,
) -> Any:
    if rank := np.ndim(operand(base)):  # beside an array of bases, Python numbers are not weak
        start, stop = views.at_least(start, rank), views.at_least(stop, rank)
    exponents = linspace(start, stop, num, endpoint)
    return _finished(np.power(operand(base), exponents), dtype, axis)


@implements(np.geomspace)
def geomspace(
    start: Any, stop: Any, num: int = 50, endpoint: bool = True, dtype: Any = None, axis: int = 0
) -> Any:
    start, stop = _ends(start, stop, np.float64 if dtype is None else dtype)
    refuse_where((start == 0) | (stop == 0), "geomspace got an end of 0", "use ends that are not 0")
    sign = np.sign(start)
    samples = sign * logspace(np.log10(start / sign), np.log10(stop / sign), num, endpoint)
    counter = constant(np.arange(num).reshape(num, *[1] * start.ndim))
    samples = np.where((counter == num - 1) & bool(endpoint), stop, samples)
    return _finished(np.where(counter == 0, start, samples), dtype, axis)


@implements(np.arange)
def arange(start: Any, /, stop: Any = None, step: Any = 1, *, dtype: Any = None) -> Any:
    start, stop = (0, start) if stop is None else (start, stop)
    step = 1 if step is None else step
    plain = np.arange(*[host_values(x, "arange")[()] for x in (start, stop, step)], dtype=dtype)
    first, stride = (handle(as_dtype(operand(x), plain.dtype)) for x in (start, step))
    if plain.dtype.kind != "f":
        return constant(plain).copy()
    return first + stride * constant(np.arange(len(plain), dtype=plain.dtype))
