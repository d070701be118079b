"""The entries of a sparse Jacobian, from one Jacobian-vector product for each colour."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
from scipy import sparse

from dualcast._backend.places import on_host, placed
from dualcast._base.errors import ArgumentError, NoRuleError, ShapeError, TracingError
from dualcast._base.types import DType, Value, is_float
from dualcast._control import derived
from dualcast._engine.batch import BatchLevel
from dualcast._engine.interpreter import replay
from dualcast._engine.ops.structure import reshape_to
from dualcast._ir.graph import Graph
from dualcast._ir.primitive import Derivatives
from dualcast._transforms.arguments import spans
from dualcast._transforms.sparse.colouring import Colouring, Mode
from dualcast._transforms.sparse.patterns import Pattern

Array: TypeAlias = np.ndarray[Any, Any]


class Products:
    """Multiplies vectors by the Jacobian of a graph in its first operands, all flattened.

    In forward mode they have an element for each column, and in reverse mode one for each row.
    """

    def __init__(self, graph: Graph, operands: Sequence[Value], inputs: int, mode: Mode) -> None:
        self.mode: Mode = mode
        variables, constants = operands[:inputs], operands[inputs:]
        self._sources: Sequence[Value] = variables if mode == "forward" else graph.outputs
        self._targets: Sequence[Value] = graph.outputs if mode == "forward" else variables
        #: The least precise of the dtypes, whose rounding the products have.
        floats: list[Any] = [x.dtype for x in (*variables, *graph.outputs) if is_float(x)]
        self.eps = max((float(np.finfo(dtype).eps) for dtype in floats), default=0.0)

        def function(*args: Value) -> list[Value]:
            return replay(graph, [*args, *constants])

        self._push: Callable[[Derivatives], Derivatives]
        if mode == "forward":
            self._push = lambda seeds: derived.jvp_flat(function, variables, seeds)[1]
        else:
            self._push = derived.vjp_flat(function, variables, [True] * inputs)[2]

    def __call__(self, vectors: Array) -> Array:
        """One product for each row of ``vectors``, whose zeros must be selection zeros."""
        try:
            return self._in_one_pass(vectors)
        except (TracingError, NoRuleError):  # a custom rule that needs plain arrays
            if len(vectors) == 1:
                raise
            return np.concatenate([self._in_one_pass(vector[None]) for vector in vectors])

    def _in_one_pass(self, vectors: Array) -> Array:
        width = len(vectors)
        ends = [span.stop for span in spans(self._sources)]
        seeds = [
            placed(part.reshape(width, *x.shape).astype(x.dtype)) if is_float(x) else None
            for part, x in zip(np.split(vectors, ends, axis=1), self._sources)
        ]
        with BatchLevel(width) as level:
            join = _only_direction if width == 1 else lambda x: level.join([x], [True])[0]
            results = self._push([None if seed is None else join(seed) for seed in seeds])
            filled = derived.filled(results, self._targets)
            stacks = [np.asarray(on_host(level.stacked(result))) for result in filled]
        return np.concatenate([stack.reshape(width, -1) for stack in stacks], axis=1)


def _only_direction(x: Value) -> Value:
    return reshape_to(x, x.shape[1:])


def entries(colouring: Colouring, products: Products, chunk: int, dtype: DType) -> Array:
    """The Jacobian at the places of the pattern, with ``chunk`` colours to a pass."""
    colours, count = colouring.colours(products.mode), colouring.count(products.mode)
    seeded, read = colouring.sides(products.mode)
    own, values = colours[seeded], np.empty(len(seeded), dtype)
    order = np.argsort(own, kind="stable")
    starts = range(0, count, chunk)
    for start, places in zip(starts, np.split(order, np.searchsorted(own[order], starts[1:]))):
        directions = np.arange(start, min(start + chunk, count))
        compressed = products(np.where(colours == directions[:, None], 1.0, -0.0))
        values[places] = compressed[own[places] - start, read[places]]
    return values + 0.0


def require_complete(colouring: Colouring, products: Products, values: Array) -> None:
    """One more product, with a vector of random weights, reveals entries that the pattern lacks."""
    forward = products.mode == "forward"
    seeded, read = colouring.sides(products.mode)
    length, size = colouring.pattern.shape[:: -1 if forward else 1]
    if not length * size:
        return
    weights = np.random.default_rng(0).uniform(1, 2, length)
    (found,), terms = products(weights[None]), values * weights[seeded]
    total = functools.partial(np.bincount, read, minlength=size)
    expected, scale = total(terms), total(abs(terms))
    # A line's terms may be left over from cancellation, so the largest line adds to the tolerance.
    largest = scale[np.isfinite(scale)].max(initial=0)
    slack = products.eps ** (2 / 3) * scale + 16 * products.eps * largest
    wrong = np.flatnonzero(np.isfinite(expected) & ~(abs(found - expected) <= slack))
    if len(wrong):
        others = f" and {len(wrong) - 1} more" if len(wrong) > 1 else ""
        raise ArgumentError(
            f"the sparsity that was given misses an entry of the Jacobian, in "
            f"{'row' if forward else 'column'} {wrong[0]}{others}",
            "mark every entry that can be other than zero, or leave sparsity out to have it traced",
        )


def given_pattern(sparsity: Any) -> Pattern:
    """The entries that a sparse matrix stores, zeros too, or those of an array that are not 0."""
    if not sparse.issparse(sparsity):
        sparsity = np.asarray(sparsity)
    if len(sparsity.shape) != 2 or sparsity.dtype.kind not in "biuf":
        raise ShapeError(
            f"sparsity is an array of {sparsity.dtype} with shape {sparsity.shape}",
            "give a matrix, dense or sparse, with a row an output and a column an input",
        )
    stored = sparse.coo_array(sparsity)
    return sparse.csr_array((np.ones(stored.nnz, bool), (stored.row, stored.col)), stored.shape)


def matrix(pattern: Pattern, values: Array) -> Any:
    return sparse.csr_array((values, pattern.indices.copy(), pattern.indptr.copy()), pattern.shape)
