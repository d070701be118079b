"""Sparsity detection: which inputs each element depends on, from the operations that made it.

A product depends on both factors even where one is zero, and a maximum on all that it compares.
Only constants remove a dependence: the mask of a ``where``, an index, the zeros of a fixed matrix.
Most patterns follow from the facts that a primitive declares. If it declares none, each element of
its outputs depends on all of its operands.
"""

from __future__ import annotations

import collections
import functools
import math
import operator
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
from scipy import sparse

from dualcast._backend.places import at, on_host
from dualcast._base.errors import NoRuleError, TracingError
from dualcast._base.lists import split
from dualcast._base.types import INDEX, Shape, Value, is_float, type_of
from dualcast._control.unrolling import STEPS, scan_steps
from dualcast._engine.interpreter import replay
from dualcast._engine.levels import Level, PrimalTracer, concrete, evaluate
from dualcast._engine.ops import higher_order, structure
from dualcast._engine.ops.chain import select
from dualcast._engine.ops.reductions import matmul
from dualcast._ir.axes import SharedAxis
from dualcast._ir.graph import Graph
from dualcast._ir.primitive import Params, Primitive
from dualcast._numpy.linalg.primitives.sparse import SparseProduct
from dualcast._transforms.sparse.recording import outputs_of, passing

#: A boolean CSR array, with a row for each element in C order and a column for each input.
Pattern: TypeAlias = Any
Positions: TypeAlias = np.ndarray[Any, Any]


class _Dependent(PrimalTracer):
    __slots__ = ("pattern",)

    def __init__(self, level: Level, primal: Value, pattern: Pattern) -> None:
        self.level, self.shape, self.dtype = level, primal.shape, primal.dtype
        self.primal, self.pattern = primal, pattern


def pattern_of(graph: Graph, operands: Sequence[Value], count: int) -> Pattern:
    """The pattern of a graph's Jacobian in its first operands, with all of them flattened."""
    sizes = [math.prod(x.shape) for x in operands[:count]]
    rows = split(range(sum(sizes)), *sizes)
    identity = sparse.eye_array(sum(sizes), dtype=bool, format="csr")
    with _Dependence(sum(sizes)) as level, np.errstate(all="ignore"):
        inputs = [_Dependent(level, x, identity[r]) for x, r in zip(operands[:count], rows)]
        outs = replay(graph, [*inputs, *operands[count:]])
    pattern = _stacked([level.pattern(out) for out in outs] or [level.nothing(0)])
    pattern.sum_duplicates()
    return pattern


class _Dependence(Level):
    name = "sparse_jacobian"
    differentiates = True

    def __init__(self, width: int) -> None:
        super().__init__()
        self._width = width

    def nothing(self, size: int) -> Pattern:
        return sparse.csr_array((size, self._width), dtype=bool)

    def pattern(self, x: Value) -> Pattern:
        return x.pattern if self.owns(x) else self.nothing(math.prod(x.shape))

    def process(self, primitive: Primitive, args: Sequence[Value], params: Params) -> list[Value]:
        if primitive in _STEPS:
            return _STEPS[primitive](args, params)
        if primitive.transparent:
            return primitive.expand(args, params) or []
        if (
            primitive is higher_order.custom
            and (declared := self._by_rule(args, params)) is not None
        ):
            return declared
        active = [self.owns(arg) for arg in args]
        primals = [*map(self.primal, args)]
        outs = outputs_of(primitive, primals, active, params)
        args = [a if flag else x for a, x, flag in zip(args, primals, passing(primitive, active))]
        if not any(map(self.owns, args)):
            return list(outs)
        with at(None):
            return [
                _Dependent(self, out, self._of(primitive, args, params, out.shape))
                if is_float(out)
                else out
                for out in outs
            ]

    def _by_rule(self, args: Sequence[Value], params: Params) -> list[Value] | None:
        """A custom function's pattern is that of its derivative rule, not that of its body."""
        primals = [*map(self.primal, args)]
        try:
            outs, tangents = params["rule"].jvp(
                primals, [x if self.owns(x) else None for x in args]
            )
        except (TracingError, NoRuleError):  # it needs plain arrays, or serves reverse mode only
            return None
        return [
            _Dependent(self, x, t.pattern) if self.owns(t) else x for x, t in zip(outs, tangents)
        ]

    def _of(
        self, primitive: Primitive, args: Sequence[Value], params: Params, shape: Shape
    ) -> Pattern:
        if not math.prod(shape):
            return self.nothing(0)
        if primitive.copies_elements or primitive is select:
            return self._copied(primitive, args, params)
        if primitive.adds_elements and isinstance(primitive, structure.LinearOp):
            return self._added(primitive, args, params, shape)
        if primitive is structure.cumsum:
            return _accumulated(args[0].pattern, shape, params["axis"])
        if primitive is matmul:
            return self._product(args[0], args[1], shape)
        followed = {i: arg for i, arg in enumerate(args) if self.owns(arg)}
        if isinstance(primitive, SparseProduct):
            return _through_sparse(_union([x.pattern for x in followed.values()]), args, params)
        shared = primitive.shared_axes([x.shape for x in args], shape, params)
        return _along_shared_axes(followed, shared, shape)

    def _copied(self, primitive: Primitive, args: Sequence[Value], params: Params) -> Pattern:
        """Applied to the row numbers of its operands, the primitive tells which rows it copies."""
        if primitive is structure.reshape:
            return args[0].pattern
        operands, parts, start = [], [], 0
        for arg in args:
            if is_float(arg):
                operands.append(_positions(arg.shape) + start)
                parts.append(self.pattern(arg))
                start += parts[-1].shape[0]
            else:
                operands.append(on_host(arg))
        return _stacked(parts)[np.ravel(evaluate(primitive, operands, params)[0])]

    def _added(
        self, primitive: structure.LinearOp, args: Sequence[Value], params: Params, shape: Shape
    ) -> Pattern:
        """Applied to the result's row numbers, the transpose tells where each row is added."""
        data = args[: primitive.first_index]
        types = [type_of(x)._replace(dtype=INDEX) for x in data]
        indices = [on_host(index) for index in args[len(data) :]]
        targets = primitive.transposed(_positions(shape), types, indices, params)
        pairs = [(x, rows) for x, rows in zip(data, targets) if self.owns(x)]
        size = math.prod(shape)
        return _union([_merged(x.pattern, rows, _positions(x.shape), size) for x, rows in pairs])

    def _product(self, a: Value, b: Value, shape: Shape) -> Pattern:
        terms = []
        if self.owns(a):
            terms.append(
                _through(a.pattern, _positions(a.shape), self._present(b), _positions(shape))
            )
        if self.owns(b):
            turned = (_positions(b.shape), self._present(a), _positions(shape))
            terms.append(_through(b.pattern, *[x.swapaxes(-1, -2) for x in turned]))
        return _union(terms)

    def _present(self, matrix: Value) -> Positions:
        """Where a matrix is not a constant zero."""
        varies = np.diff(self.pattern(matrix).indptr).reshape(matrix.shape) > 0
        return varies | (on_host(concrete(matrix)) != 0)


def _positions(shape: Shape) -> Positions:
    return np.arange(math.prod(shape), dtype=INDEX).reshape(shape)


def _stacked(parts: Sequence[Pattern]) -> Pattern:
    return parts[0] if len(parts) == 1 else sparse.vstack(parts, format="csr")


def _union(parts: Sequence[Pattern]) -> Pattern:
    return functools.reduce(operator.add, parts)


def _spread(pattern: Pattern, source: Shape, shape: Shape) -> Pattern:
    if math.prod(source) == math.prod(shape):
        return pattern
    return pattern[np.broadcast_to(_positions(source), shape).ravel()]


def _merged(pattern: Pattern, targets: Positions, sources: Positions, size: int) -> Pattern:
    """A pattern of ``size`` rows, each the union of the source rows that have it as a target."""
    rows, columns = (x.ravel() for x in np.broadcast_arrays(targets, sources))
    links = sparse.csr_array((np.ones(len(rows), bool), (rows, columns)), (size, pattern.shape[0]))
    return links @ pattern


def _along_shared_axes(
    operands: Mapping[int, Value], shared: Sequence[SharedAxis], shape: Shape
) -> Pattern:
    """Each element depends on all that are at its position along the shared axes."""
    # The operands that have the same axes are joined before they are spread over the others.
    by_shape: dict[Shape, list[Pattern]] = collections.defaultdict(list)
    for i, x in operands.items():
        pairs = [(s.result, s.operands[i]) for s in shared if not s.proportional]
        source_of = {out: axis for out, axis in pairs if out is not None and axis is not None}
        kept = [source_of[out] for out in sorted(source_of)]
        lined_up = tuple(n if out in source_of else 1 for out, n in enumerate(shape))
        pattern, size = x.pattern, math.prod(lined_up)
        if size != pattern.shape[0] or kept != sorted(kept):
            lines = np.moveaxis(_positions(x.shape), kept, range(len(kept))).reshape(size, -1)
            pattern = _merged(pattern, _positions((size, 1)), lines, size)
        by_shape[lined_up].append(pattern)
    return _union([_spread(_union(parts), each, shape) for each, parts in by_shape.items()])


def _through_sparse(pattern: Pattern, args: Sequence[Value], params: Params) -> Pattern:
    x, *_, indices, starts = args
    kind = sparse.csc_array if params["turned"] else sparse.csr_array
    links = kind((np.ones(len(indices), bool), indices, starts), (params["length"], x.shape[0]))
    columns = sparse.eye_array(math.prod(x.shape[1:]), dtype=bool)
    return sparse.kron(links, columns, "csr").astype(bool) @ pattern


def _accumulated(pattern: Pattern, shape: Shape, axis: int) -> Pattern:
    lines = np.moveaxis(_positions(shape), axis, 0)
    later, earlier = np.tril_indices(shape[axis])
    return _merged(pattern, lines[later], lines[earlier], lines.size)


def _through(pattern: Pattern, left: Positions, right: Positions, out: Positions) -> Pattern:
    """The pattern of ``left @ right`` in the left matrix, given where the right one has entries."""
    left = np.broadcast_to(left, out.shape[:-1] + left.shape[-1:])
    if right.all():  # a whole row at a time, which spares a factor of its length
        rows = _positions((*out.shape[:-1], 1))
        owners = np.empty(out.size, INDEX)
        owners[out] = rows
        return _merged(pattern, rows, left, rows.size)[owners]
    *lead, inner, column = np.nonzero(np.broadcast_to(right, out.shape[:-2] + right.shape[-2:]))
    targets, sources = out.swapaxes(-1, -2)[(*lead, column)], left.swapaxes(-1, -2)[(*lead, inner)]
    return _merged(pattern, targets, sources, out.size)


def _row(x: Value, i: int) -> Value:
    """Row ``i`` of ``x``. Unlike a slice, it takes a time that is independent of the row count."""
    row = structure.slice_axis(concrete(x), 0, i)
    size = math.prod(row.shape)
    if not isinstance(x, _Dependent):
        return row
    return _Dependent(x.level, row, x.pattern[i * size : (i + 1) * size])


_STEPS = STEPS | {higher_order.scan: functools.partial(scan_steps, row=_row)}
