"""Products with a constant sparse matrix, in compressed rows."""

from __future__ import annotations

import copy
import functools
import importlib
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from dualcast._backend.places import mixed_devices, place_of, placed
from dualcast._base.types import INDEX, ArrayType, Shape, Value
from dualcast._control.analysis.linearity import LINEAR_IN
from dualcast._engine.ops.chain import add
from dualcast._engine.ops.complexes import conj
from dualcast._engine.ops.structure import gather, move_axis, scatter
from dualcast._numpy.linalg.primitives.calls import LibraryCall, Linearized, Reversed, Values


@functools.lru_cache(16)
def _empty(shape: Shape, by_columns: bool) -> Any:
    """A matrix to fill in. SciPy's constructor would check the arrays again for each product."""
    sparse = importlib.import_module("scipy.sparse")
    return (sparse.csc_array if by_columns else sparse.csr_array)(shape)


class SparseProduct(LibraryCall):
    """``sparse_product(x, entries, indices, starts, length=, turned=)``, by SciPy on the host.

    It is ``A @ x``, with ``length`` rows. The other operands are the constant arrays of ``A`` in
    compressed rows, or in compressed columns if it is ``turned``.
    """

    def types(self, x: ArrayType, *matrix: ArrayType, length: int, turned: bool) -> list[ArrayType]:
        return [ArrayType((length, *x.shape[1:]), x.dtype)]

    def compute(self, x: Value, *matrix: Value, length: int, turned: bool) -> list[Value]:
        if place := place_of([x, *matrix]):
            raise mixed_devices(place.name, "numpy")
        a = copy.copy(_empty((length, x.shape[0]), turned))
        a.data, a.indices, a.indptr = matrix
        columns = x if len(x.shape) == 1 else x.reshape(x.shape[0], math.prod(x.shape[1:]))
        return [(a @ columns).astype(x.dtype, copy=False).reshape(length, *x.shape[1:])]

    def linearize(self, x: Value, *matrix: Value, **options: Any) -> Linearized:
        def push(dx: Value | None, d_entries: Value | None, *_: None) -> list[Value]:
            terms = [] if dx is None else self(dx, *matrix, **options)
            if d_entries is not None:
                terms += self(x, d_entries, *matrix[1:], **options)
            return [functools.reduce(add, terms)]

        return self(x, *matrix, **options), push

    def reverse(self, args: Sequence[Value], active: Sequence[bool], **options: Any) -> Reversed:
        x, entries, *places = args
        back = {"length": x.shape[0], "turned": not options["turned"]}

        def pullback(cts: Sequence[Value]) -> list[Value | None]:
            return [*self(cts[0], conj(entries), *places, **back), None, None, None]

        return self(*args, **options), pullback

    def batch_rule(self, args: Sequence[Value], batched: Sequence[bool], **options: Any) -> Values:
        last = len(args[0].shape) - 1
        return [move_axis(self(move_axis(args[0], 0, last), *args[1:], **options)[0], last, 0)]


sparse_product = SparseProduct("sparse_product")
LINEAR_IN[sparse_product] = 0


def by_scipy(matrix: Any, x: Value) -> Value:
    """``matrix @ x`` over the first axis of ``x``, in its dtype, for a CSR or CSC matrix."""
    arrays = matrix.data.astype(x.dtype, copy=False), matrix.indices, matrix.indptr
    return sparse_product(x, *arrays, length=matrix.shape[0], turned=matrix.format == "csc")[0]


def by_indexing(matrix: Any, x: Value) -> Value:
    """The same in primitives that every device has."""
    entries = matrix.tocoo()
    rows, columns = (placed(index.astype(INDEX)) for index in (entries.row, entries.col))
    weights = placed(np.array(entries.data, x.dtype).reshape(-1, *[1] * (len(x.shape) - 1)))
    terms = weights * gather(x, columns)
    # An empty row's sum is -0.0, where SciPy's is 0.0.
    return scatter(terms, rows, shape=(matrix.shape[0], *x.shape[1:]), combine="add") + 0
