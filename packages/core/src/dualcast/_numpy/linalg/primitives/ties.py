"""Eigenvalues and singular values that are equal, or equal but for rounding."""

from __future__ import annotations

from dualcast._base.types import INDEX, Value
from dualcast._engine.ops.chain import cast, scale, select
from dualcast._engine.ops.scalar import absolute, equal, less_equal, minimum
from dualcast._engine.ops.structure import concat, cumsum
from dualcast._numpy.linalg.primitives.matrices import (
    as_column,
    as_row,
    columns,
    epsilon,
    largest,
    nowhere,
    on_diagonal,
    summed,
)

#: Equal values come out of a library at most this many ULP of the largest value apart.
_ROUNDINGS = 16


def resolution(x: Value) -> float:
    """The least gap that may be divided by, as a share of the largest value.

    Rounding moves a smaller gap too far for the quotient to be trusted.
    """
    return float(epsilon(x) ** 0.75)


def negligible(x: Value, values: Value) -> Value:
    """Where ``x`` cannot be told from 0 beside the largest of each vector of ``values``."""
    limit = as_column(largest(absolute(values))) * resolution(values)
    return less_equal(absolute(x), limit if len(x.shape) == len(values.shape) else as_column(limit))


def safe_reciprocal(x: Value, skipped: Value) -> Value:
    """``1 / x``, and 0 where ``skipped`` holds."""
    return select(skipped, 0.0, 1 / select(skipped, 1.0, x))


def gaps(values: Value) -> tuple[Value, Value]:
    """``1 / (values[j] - values[i])``, with 0 for a tie; and which values tie with another."""
    differences = as_row(values) - as_column(values)
    tied = negligible(differences, values)
    return safe_reciprocal(differences, tied), largest(tied & ~on_diagonal(tied))


def tie_averaged(tangent: Value, values: Value) -> Value:
    """The tangent of sorted values, averaged over each run of equal ones.

    Within a run the library's vectors are arbitrary, and only the total is fixed. That is all that
    a symmetric function needs. For any other, ties share equally, as in ``np.max``.
    """
    n = values.shape[-1]
    if n < 2:
        return tangent
    first, second = columns(values, range(n - 1)), columns(values, range(1, n))
    rounding = as_column(largest(absolute(values))) * (_ROUNDINGS * epsilon(values))
    # Small values may be told apart however large the others are, as in diag(1e-20, 1e-18, 1).
    alike = absolute(first) * epsilon(values) ** 0.5
    joined = less_equal(absolute(second - first), minimum(rounding, alike))
    if nowhere(joined):
        return tangent
    starts, axis = cast(~joined, INDEX), len(values.shape) - 1
    run = cumsum(concat(columns(starts, range(1)), starts, axis=axis), axis=axis)
    together = equal(as_row(run), as_column(run))
    count = as_column(summed(cast(together, values.dtype), -1))
    return summed(scale(as_row(tangent), select(together, 1 / count, -0.0)), -1)
