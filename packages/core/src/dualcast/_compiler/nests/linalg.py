"""Linear algebra on small matrices, as plain loops. The smallest are unrolled into registers.

The work is in float64, as NumPy's is. A matrix that is singular to rounding, not finite or
extremely scaled is left to the library, which alone decides what raises.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np

from dualcast._base.types import Shape, Value
from dualcast._compiler.math.primitives import muladd
from dualcast._compiler.nests.arrays import (
    Array,
    InMemory,
    InRegisters,
    copy_into,
    in_memory,
    variable,
)
from dualcast._compiler.nests.ownership import Scope
from dualcast._engine.ops.chain import cast, select
from dualcast._engine.ops.scalar import absolute, equal, less, log, maximum, sign, sqrt
from dualcast._ir.graph import Node

_DOUBLE = np.dtype(np.float64)
#: The most rows for which these loops beat a call of the library.
_MOST_ROWS, _MOST_COLUMNS = 20, 64
#: The most elements in a matrix and its right-hand sides for which the loops are unrolled.
_MOST_UNROLLED = 72
#: A pivot this much smaller than its column may be nothing but rounding errors.
_CANCELLED = 2.0**-40
_METHODS = "solve", "inv", "det", "slogdet", "adjugate", "cholesky"
_TINY, _HUGE = 1e-290, 1e290


def is_small_system(node: Node) -> bool:
    if node.primitive.name not in _METHODS or any(node.params["pairs"]):
        return False
    rows, columns = node.inputs[-1].shape[-2:]
    is_empty = any(0 in atom.shape for atom in node.inputs)
    return not is_empty and rows <= _MOST_ROWS and columns <= _MOST_COLUMNS


def lowered(scope: Scope, node: Node, by_library: Callable[[], Sequence[Array]]) -> list[InMemory]:
    """The outputs of a node that :func:`is_small_system`."""
    code, (*lead, n, _) = scope.code, node.inputs[0].shape
    unrolls = n * (n + node.inputs[-1].shape[-1]) <= _MOST_UNROLLED
    args = [scope[atom] for atom in node.inputs]
    args = args if unrolls and not lead else [in_memory(code, x) for x in args]
    results, is_sound = [scope.output(var) for var in node.outputs], variable(code, np.True_)
    for position in code.indices(tuple(lead)):
        operands = [x.part(position) if isinstance(x, InMemory) else x for x in args]
        with code.unrolling(unrolls):
            method = getattr(_Matrices(scope, n, is_sound), node.primitive.name)
            method(*operands, *[result.part(position) for result in results])
    with code.when(~is_sound[()]):
        for result, value in zip(results, by_library()):
            copy_into(result, value)
    return results


class _Matrices:
    """Each public method takes the operands of the primitive of its name, and then its outputs."""

    def __init__(self, scope: Scope, n: int, is_sound: InMemory) -> None:
        self.scope, self.code, self.n, self.is_sound = scope, scope.code, n, is_sound

    def solve(self, a: Array, b: Array, out: InMemory) -> None:
        self._store(out, self._solved(a, self._table(b.shape, b.__getitem__))[0].__getitem__)

    def inv(self, a: Array, out: InMemory) -> None:
        self._store(out, self._solved(a, self._identity())[0].__getitem__)

    def det(self, a: Array, out: InMemory) -> None:
        self._store(out, lambda _: self._determinant(self._solved(a, None)[1]))

    def slogdet(self, a: Array, signs: InMemory, logarithms: InMemory) -> None:
        determinant = self._determinant(self._solved(a, None)[1])
        self._store(signs, lambda _: sign(determinant))
        self._store(logarithms, lambda _: log(absolute(determinant)))

    def adjugate(self, a: Array, out: InMemory) -> None:
        inverse, pivots = self._solved(a, self._identity())
        determinant = self._determinant(pivots)
        self._store(out, lambda position: determinant * inverse[position])

    def cholesky(self, a: Array, out: InMemory) -> None:
        span, zero = self.code.range, np.float64(0)
        lower = self._table(a.shape, a.__getitem__)
        for c in span(0, self.n):
            self._expect(lower[c, c], cast(a[c, c], _DOUBLE) * _CANCELLED)
            lower[c, c] = sqrt(lower[c, c])
            for r in span(c + 1, self.n):
                lower[r, c], lower[c, r] = lower[r, c] / lower[c, c], zero
                for j in span(c + 1, r + 1):
                    lower[r, j] = muladd(-lower[r, c], lower[j, c], lower[r, j])
        self._store(out, lower.__getitem__)

    def _table(self, shape: Shape, element: Callable[[tuple[Value, ...]], Value]) -> Array:
        """A new array of doubles to work in."""
        registers = InRegisters([None] * math.prod(shape), shape, _DOUBLE)
        table = registers if self.code.unrolls else self.scope.new(shape, _DOUBLE)
        self._store(table, element)
        return table

    def _store(self, out: Array, element: Callable[[tuple[Value, ...]], Value]) -> None:
        for position in self.code.indices(out.shape):
            out[position] = cast(element(position), out.dtype)

    def _identity(self) -> Array:
        return self._table((self.n, self.n), lambda at: equal(*map(self.code.value, at)))

    def _expect(self, magnitude: Value, least: Value) -> None:
        is_usual = less(maximum(least, _TINY), magnitude) & less(magnitude, _HUGE)
        self.is_sound[()] = self.is_sound[()] & is_usual

    def _determinant(self, pivots: Array) -> Value:
        product = self._table((), lambda _: np.float64(1))
        for i in self.code.range(0, self.n):
            product[()] = product[()] * pivots[i]
            self._expect(absolute(product[()]), np.float64(0))
        return product[()]

    def _solved(self, given: Array, sides: Array | None) -> tuple[Array, Array]:
        """Gaussian elimination with partial pivoting: the solution, and the pivots.

        Of two rows that are exchanged one is negated, so the pivots' product is the determinant.
        """
        span, n = self.code.range, self.n
        a, b = (
            self._table(given.shape, given.__getitem__),
            sides or InRegisters([], (n, 0), _DOUBLE),
        )
        largest = self._table((n,), lambda _: np.float64(0))
        for r, c in self.code.indices(a.shape):
            largest[c] = maximum(largest[c], absolute(a[r, c]))
        for c in span(0, n):
            for r in span(c + 1, n):
                is_larger = less(absolute(a[c, c]), absolute(a[r, c]))
                for x, start in ((a, c), (b, 0)):
                    for j in span(start, x.shape[1]):
                        top, other = x[c, j], x[r, j]
                        x[c, j], x[r, j] = (
                            select(is_larger, other, top),
                            select(is_larger, -top, other),
                        )
            self._expect(absolute(a[c, c]), largest[c] * _CANCELLED)
            reciprocal = 1 / a[c, c]
            for r in span(c + 1, n):
                factor = -a[r, c] * reciprocal
                self._add_row(a, r, factor, c, c + 1)
                self._add_row(b, r, factor, c, 0)
        self._substitute_back(a, b)
        return b, self._table((n,), lambda at: a[at * 2])

    def _substitute_back(self, a: Array, b: Array) -> None:
        span = self.code.range
        for step in span(0, self.n if b.shape[1] else 0):
            c = (self.n - 1) + step * -1
            reciprocal = 1 / a[c, c]
            for j in span(0, b.shape[1]):
                b[c, j] = b[c, j] * reciprocal
            for r in span(0, c):
                self._add_row(b, r, -a[r, c], c, 0)

    def _add_row(self, x: Array, row: Value, factor: Value, source: Value, start: Value) -> None:
        for j in self.code.range(start, x.shape[1]):
            x[row, j] = muladd(factor, x[source, j], x[row, j])
