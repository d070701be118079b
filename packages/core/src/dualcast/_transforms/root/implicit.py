"""The implicit function theorem as a rule: where ``r(x, args) = 0``, ``dx = -inv(r_x) r_args``.

The rule evaluates both Jacobians at its own output, so outer transforms apply it again, and every
order is right.
"""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from dualcast._base.errors import warn_slow
from dualcast._base.types import ArrayType, DType, Shape, Value
from dualcast._checks.eager.comparisons import note_root
from dualcast._checks.root_residuals import require_solution
from dualcast._checks.strict.operations import mark_solved
from dualcast._control import derived
from dualcast._control.analysis.independence import followed_axis
from dualcast._control.custom import Rule
from dualcast._control.multi_tangent import multi_jvp
from dualcast._engine.levels import bind
from dualcast._engine.ops import structure as st
from dualcast._engine.ops.chain import add, cast, scale
from dualcast._engine.ops.higher_order import custom
from dualcast._engine.ops.scalar import stop_gradient
from dualcast._engine.ops.structure import swapped
from dualcast._ir.graph import Graph
from dualcast._ir.primitive import Derivatives, Jvp, Vjp
from dualcast._numpy.linalg.primitives.matrices import as_column, columns, product
from dualcast._transforms.derivatives.jacobians import on_unit_vectors
from dualcast._transforms.root.inverses import inverse_by_entries, inverse_or_nan

#: Up to this many scalar unknowns are solved for entry by entry, which fits in a kernel.
_MOST_ENTRYWISE = 8
#: Columns of a dense Jacobian in one pass. The residual's memory is needed that many times.
_CHUNK = 128
_SIZE_TO_WARN = 10_000

Linear: TypeAlias = Callable[[Derivatives], Derivatives]


def implicit(residual: Graph, unknowns: Sequence[Value], args: Sequence[Value]) -> list[Value]:
    """``unknowns``, with their derivative in ``args``. The graph takes both, in that order."""
    note_root(unknowns, args)
    require_solution(residual, unknowns, args)
    solutions = _Implicit(residual, len(unknowns)).apply([*map(stop_gradient, unknowns), *args])
    mark_solved(solutions)
    return solutions


class _Systems(NamedTuple):
    """Some arrays as a stack of vectors, one for each independent system of equations."""

    types: Sequence[ArrayType]
    #: For each array, its batch axes: those that index the systems.
    axes: Sequence[Shape]

    @property
    def stack(self) -> Shape:
        return tuple(self.types[0].shape[axis] for axis in self.axes[0])

    @property
    def sizes(self) -> list[int]:
        return [math.prod(st.without(t.shape, axes)) for t, axes in zip(self.types, self.axes)]

    @property
    def orders(self) -> list[Shape]:
        ranks = [tuple(range(len(t.shape))) for t in self.types]
        return [axes + st.without(rank, axes) for rank, axes in zip(ranks, self.axes)]

    @property
    def is_elementwise(self) -> bool:
        return all(axes == tuple(range(len(t.shape))) for t, axes in zip(self.types, self.axes))

    def joined(self, values: Derivatives, dtype: DType) -> Value:
        parts = [
            st.reshape_to(st.transpose(cast(x, dtype), axes=order), (*self.stack, size))
            for x, order, size in zip(derived.filled(values, self.types), self.orders, self.sizes)
        ]
        return st.concat(*parts, axis=len(self.stack)) if parts[1:] else parts[0]

    def parted(self, vectors: Value) -> list[Value]:
        parts, start = [], 0
        for (shape, dtype), order, size in zip(self.types, self.orders, self.sizes):
            part = columns(vectors, range(start, start := start + size))
            part = st.reshape_to(part, tuple(shape[axis] for axis in order))
            parts.append(cast(st.transpose(part, axes=st.inverse(order)), dtype))
        return parts


@derived.cached
def _layouts(residual: Graph, count: int) -> tuple[_Systems, _Systems]:
    """The layouts of unknowns and equations, with every batch axis that can be proved."""
    unknowns, equations = residual.input_types[:count], residual.output_types
    found = [_system_axis(residual, count, k) for k in range(min(len(t.shape) for t in unknowns))]
    by_array = [tuple(axes[i] for axes in found if axes) for i in range(count + len(equations))]
    return _Systems(unknowns, by_array[:count]), _Systems(equations, by_array[count:])


def _system_axis(residual: Graph, count: int, axis: int) -> list[int] | None:
    """The position of an axis in each unknown and equation. None unless it is a batch axis."""
    lengths = {var.shape[axis] for var in residual.inputs[:count]}
    if lengths == {1}:  # one system, and yet arrays of shape (1,) should count as elementwise
        alike = len({x.shape for x in (*residual.inputs[:count], *residual.outputs)}) == 1
        return [axis] * (count + len(residual.outputs)) if alike else None
    active = tuple(i < count for i in range(len(residual.inputs)))
    dual, _ = derived.jvp_graph(residual, active, (True,) * len(residual.outputs))
    outs = followed_axis(dual, [None] * len(active) + [axis] * count) if len(lengths) == 1 else None
    places = [k for k in outs or () if k is not None]  # only tangents can have one
    return [axis] * count + places if len(places) == len(residual.outputs) else None


@dataclasses.dataclass(frozen=True, repr=False)
class _Implicit(Rule):
    residual: Graph
    count: int

    def apply(self, operands: Sequence[Value]) -> list[Value]:
        # The residual's checks stay, so that it raises under every transform as it does in Python.
        body = self.residual.pruned(self.residual.inputs[: self.count])
        return bind(custom, operands, {"rule": self, "body": body})

    def _solvers(self, point: Sequence[Value]) -> tuple[Linear, Linear]:
        """The product with ``-inv(r_x)``, and its transpose."""
        unknowns, equations = _layouts(self.residual, self.count)
        dtypes = [t.dtype for t in (*unknowns.types, *equations.types)]
        scalars = unknowns.is_elementwise and equations.is_elementwise
        solvers = _entrywise if scalars and self.count <= _MOST_ENTRYWISE else _dense
        return solvers(self.residual, point, unknowns, equations, np.result_type(*dtypes, "f4"))

    def jvp(self, primals: Sequence[Value], tangents: Derivatives) -> Jvp:
        outs = self.apply(primals)
        point = [*outs, *primals[self.count :]]
        with np.errstate(all="ignore"):
            misses = derived.jvp_flat(derived.replaying(self.residual), point, tangents)[1]
            return outs, self._solvers(point)[0](misses)

    def vjp(self, primals: Sequence[Value], active: Sequence[bool]) -> Vjp:
        outs = self.apply(primals)
        point = [*outs, *primals[self.count :]]
        with np.errstate(all="ignore"):
            pull = derived.vjp_flat(derived.replaying(self.residual), point, active)[2]
            transposed = self._solvers(point)[1]
        return outs, [True] * self.count, lambda cts: pull(transposed(cts))


def _entrywise(
    residual: Graph, point: Sequence[Value], unknowns: _Systems, equations: _Systems, dtype: DType
) -> tuple[Linear, Linear]:
    seeds = [
        [st.broadcast_to(t.dtype.type(1), t.shape) if i == k else None for i in range(len(point))]
        for k, t in enumerate(unknowns.types)
    ]
    rows = zip(*multi_jvp(residual, point, seeds)[1])
    jacobian = [[dtype.type(0) if x is None else cast(x, dtype) for x in row] for row in rows]
    factors = [[add(-x, 0.0) for x in row] for row in inverse_by_entries(jacobian)]

    def times(
        matrix: Sequence[Sequence[Value]], result: _Systems, vector: Derivatives
    ) -> Derivatives:
        terms = [
            [scale(cast(t, dtype), x) for t, x in zip(vector, row) if t is not None]
            for row in matrix
        ]
        return [
            cast(functools.reduce(add, row), t.dtype) if row else None
            for row, t in zip(terms, result.types)
        ]

    return (
        functools.partial(times, factors, unknowns),
        functools.partial(times, [*zip(*factors)], equations),
    )


def _dense(
    residual: Graph, point: Sequence[Value], unknowns: _Systems, equations: _Systems, dtype: DType
) -> tuple[Linear, Linear]:
    size = sum(unknowns.sizes)
    if size >= _SIZE_TO_WARN:
        warn_slow(
            f"root is inverting a dense Jacobian for {size} unknowns that may be coupled. If they "
            "are separate problems, call it on one of them, under dc.vmap or dc.elementwise."
        )

    def column(unit: Derivatives) -> list[Value]:
        seeds = unknowns.parted(st.broadcast_to(unit[0], (*unknowns.stack, size)))
        tangents = [*seeds, *[None] * (len(point) - len(seeds))]
        misses = derived.jvp_flat(derived.replaying(residual), point, tangents)[1]
        return [equations.joined(misses, dtype)]

    (stack,) = on_unit_vectors([ArrayType((size,), dtype)], column, _CHUNK, "root")
    jacobians = columns(st.move_axis(stack, 0, len(stack.shape) - 1), range(size))
    factors = -inverse_or_nan(add(jacobians, 0.0))

    def times(matrix: Value, given: _Systems, result: _Systems, vector: Derivatives) -> Derivatives:
        found = product(matrix, as_column(given.joined(vector, dtype)))
        return result.parted(add(columns(found, 0), 0.0))

    return (
        functools.partial(times, factors, equations, unknowns),
        lambda cts: times(swapped(factors), unknowns, equations, cts),
    )
