"""Inverses of stacks of matrices that are NaN, with all their derivatives, where there is none."""

from __future__ import annotations

import functools
from collections.abc import Sequence

import numpy as np

from dualcast._base.types import Value
from dualcast._engine.ops.chain import add, select
from dualcast._engine.ops.scalar import absolute, equal, less, stop_gradient
from dualcast._engine.ops.structure import swapped
from dualcast._numpy.linalg.primitives.determinants import inverse_unless, slogdet
from dualcast._numpy.linalg.primitives.matrices import as_matrix, epsilon, summed


def _one_unless_singular(sensitivity: Value) -> Value:
    """A factor, from ``sum(abs(a * inv(a).T))``: how far rounding ``a`` moves its determinant.

    Unlike a condition number, that does not depend on the units of the rows and columns.
    """
    regular = less(stop_gradient(sensitivity), 1 / (8 * epsilon(sensitivity)))
    return select(regular, sensitivity.dtype.type(1), np.nan)


def inverse_or_nan(a: Value) -> Value:
    singular = equal(slogdet(stop_gradient(a))[0], 0)
    inverse = inverse_unless(singular, a)
    terms = absolute(stop_gradient(a) * swapped(stop_gradient(inverse)))
    sensitivity = select(singular, np.inf, summed(terms, -2, -1))
    return inverse * as_matrix(_one_unless_singular(sensitivity))


def inverse_by_entries(a: Sequence[Sequence[Value]]) -> list[list[Value]]:
    """The same for a small matrix with a value for each entry, in steps that a kernel can take."""
    n, number = len(a), a[0][0].dtype.type
    if n == 1:
        return [[1 / a[0][0]]]
    # Gauss-Jordan elimination with partial pivoting. Each round drops the column that it clears.
    rows = [[*row, *[number(i == j) for j in range(n)]] for i, row in enumerate(a)]
    for k in range(n):
        for i in range(k + 1, n):
            swap = less(absolute(rows[k][0]), absolute(rows[i][0]))
            rows[k], rows[i] = _either(swap, rows[i], rows[k]), _either(swap, rows[k], rows[i])
        reciprocal = 1 / rows[k][0]
        pivots = [entry * reciprocal for entry in rows[k][1:]]
        rows = [
            pivots if i == k else [entry - row[0] * p for entry, p in zip(row[1:], pivots)]
            for i, row in enumerate(rows)
        ]
    terms = [absolute(stop_gradient(a[i][j] * rows[j][i])) for i in range(n) for j in range(n)]
    factor = _one_unless_singular(functools.reduce(add, terms))
    return [[entry * factor for entry in row] for row in rows]


def _either(flag: Value, first: Sequence[Value], second: Sequence[Value]) -> list[Value]:
    return [select(flag, a, b) for a, b in zip(first, second)]
