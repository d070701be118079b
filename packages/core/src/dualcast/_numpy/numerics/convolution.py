"""``convolve`` and ``correlate``: direct sums, as matrix products of modest size.

A matrix of all windows would hold ``n * k`` elements for ``k`` taps. A long filter is therefore
cut into ``sqrt(k)`` short ones, which share one matrix of windows. No sample or tap is multiplied
by padding, so NaN and infinity reach only the results that they reach in NumPy.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from dualcast._engine.boundary import as_result
from dualcast._engine.handles import handle
from dualcast._engine.ops.chain import cast
from dualcast._numpy import views
from dualcast._numpy.arrays.manipulation import concatenate
from dualcast._numpy.arrays.padding import pad
from dualcast._numpy.dispatch import implements, require_choice
from dualcast._numpy.promotion import promoted, value_of
from dualcast._numpy.views import as_handle, constant, require_vectors, sliding_window_view

#: A filter of up to this many taps is applied whole.
_SHORT = 16
#: Partial sums need a wider dtype: float16 would round them, and bool cannot add.
_WIDER: dict[Any, Any] = {np.dtype(bool): np.dtype(np.int64), np.dtype("f2"): np.dtype("f4")}


@implements(np.convolve)
def convolve(a: Any, v: Any, mode: str = "full") -> Any:
    given = promoted([views.at_least(x, 1) for x in (a, v)])
    require_vectors("convolve", *given)
    dtype = given[0].dtype
    wide = [handle(cast(x, _WIDER.get(dtype, dtype))) for x in given]
    signal, taps = wide if len(wide[0]) >= len(wide[1]) else wide[::-1]
    n, k = len(signal), len(taps)
    spans = {"full": (0, n + k - 1), "same": ((k - 1) // 2, n), "valid": (k - 1, n - k + 1)}
    require_choice("mode", mode, spans)
    start, count = spans[mode]
    if mode == "valid" and min(k, count) <= max(_SHORT, 2 * math.isqrt(k)):
        result = sliding_window_view(signal, k) @ taps[::-1]
    else:
        result = _in_pieces(signal, taps)[start : start + count]
    return as_result(cast(value_of(result), dtype))


def _in_pieces(signal: Any, taps: Any) -> Any:
    """The full convolution, as the sum of those with each piece of the filter."""
    if len(taps) <= _SHORT:
        return _with_each(signal, taps[None])[0]
    size = math.isqrt(len(taps))
    count, left = divmod(len(taps), size)
    result = _staggered_sum(_with_each(signal, taps[: count * size].reshape(count, size)), size)
    if not left:
        return result
    return pad(result, (0, left)) + pad(
        _with_each(signal, taps[None, -left:])[0], (count * size, 0)
    )


def _with_each(signal: Any, filters: Any) -> Any:
    """The full convolution with each row of ``filters``."""
    size, weights = filters.shape[1], filters[:, ::-1]
    middle = weights @ sliding_window_view(signal, size).T
    if size == 1:
        return middle
    # Where a filter hangs over an end, its window wraps round, and the other part is left out.
    ends = sliding_window_view(concatenate([signal[1 - size :], signal[: size - 1]]), size)
    is_head = constant(np.tri(size - 1, size, dtype=bool)[:, ::-1])
    products = ends * weights[:, None]
    head, tail = (
        np.sum(np.where(part, products, 0), -1, signal.dtype) for part in (is_head, ~is_head)
    )
    return concatenate([head, middle, tail], 1)


def _staggered_sum(rows: Any, step: int) -> Any:
    """The sum of the rows, each moved ``step`` places further than the one before."""
    count, length = rows.shape
    total = length + (count - 1) * step
    # Read back with rows that are ``step`` shorter, each row starts that much later.
    flat = pad(rows, ((0, 0), (0, count * step))).reshape(-1)
    return np.sum(flat[: count * total].reshape(count, total), 0, rows.dtype)


@implements(np.correlate)
def correlate(a: Any, v: Any, mode: str = "valid") -> Any:
    a, v = as_handle(a), as_handle(v).conj()
    require_vectors("correlate", a, v)
    if len(v) > len(a):
        return convolve(v, a[::-1], mode)[::-1]
    return convolve(a, v[::-1], mode)
