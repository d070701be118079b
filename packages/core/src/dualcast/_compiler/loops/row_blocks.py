"""Cuts work into independent blocks of rows, each of which one thread takes from start to end.

For a ``scan`` this is loop interchange: each thread runs all steps on its own rows, so none waits
for another.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence

from dualcast._base.types import ArrayType, DType
from dualcast._compiler.axis_families import Axis, Families, shortened
from dualcast._compiler.kernel_ops import (
    REDUCTIONS,
    blocks,
    cost_of,
    fail_if,
    holds,
    is_elementwise,
)
from dualcast._engine.ops.higher_order import scan
from dualcast._engine.ops.reductions import matmul
from dualcast._engine.ops.structure import concat, iota, slice_, update
from dualcast._ir.graph import Graph, Node, Var, bytes_of, makers_of, variables_read

#: The work, in the units of ``Kernel.cost``, that pays for a block of a scan.
_WORTH_A_BLOCK = 1 << 21
#: A product has at least this many rows, and a block along the last axis whole vectors.
_FEWEST_ROWS, _VECTOR = 4, 16
#: What one block should touch at a time, so that it stays in the core's own cache.
_CACHED_BYTES = 1 << 18

#: What kernels can do besides views and elementwise work.
_IN_KERNELS = REDUCTIONS | {concat, update, iota, fail_if}


def is_native(node: Node, dtypes: Collection[DType]) -> bool:
    """Whether a routine can hold the node."""
    if not holds(dtypes, node) or any(0 in atom.shape for atom in (*node.inputs, *node.outputs)):
        return False
    if node.primitive is scan:
        return all(is_native(inner, dtypes) for inner in node.params["body"].nodes)
    if node.primitive is matmul:
        return node.outputs[0].dtype.kind == "f"
    return node.primitive.is_view or node.primitive in _IN_KERNELS or is_elementwise(node)


def work_of(node: Node) -> int:
    if node.primitive is scan:
        return node.params["length"] * sum(map(work_of, node.params["body"].nodes))
    size = math.prod(node.outputs[0].shape) if node.outputs else 0
    if node.primitive is matmul:
        return size * node.inputs[0].shape[-1]
    return size * cost_of(node) if is_elementwise(node) else 0


def with_scans_in_blocks(graph: Graph, dtypes: Collection[DType], workers: int) -> Graph:
    """The graph with ``blocks`` nodes, for a device that can work on that many at once."""

    def in_blocks(node: Node) -> list[Node] | None:
        if node.primitive is not scan or not is_native(node, dtypes):
            return None
        return scan_in_blocks(node, min(workers, work_of(node) // _WORTH_A_BLOCK))

    return graph.rewritten(in_blocks)


def scan_in_blocks(node: Node, count: int, workers: int = 1) -> list[Node]:
    """A native scan in about ``count`` blocks, or more to fit the cache, if it can be cut.

    Blocks with a product get fewer rows than usual where most ``workers`` would else be idle.
    """
    families = Families([node])
    ((_, splits),) = families.splits
    outputs = set(node.outputs)
    splits = [split for split in splits if any(var in outputs for var, _ in split.axes)]
    if not splits:
        return [node]
    # The axis that is furthest out in the results, so that a block's rows lie together.
    split = min(
        splits, key=lambda t: min(axis - len(v.shape) for v, axis in t.axes if v in outputs)
    )
    var, axis = split.axes[0]
    length, body = var.shape[axis], node.params["body"]
    if matmul not in body.primitives:
        touched = bytes_of([*body.inputs, *body.outputs])
        count = max(count, -(-touched // _CACHED_BYTES))
    is_last = any(i == len(v.shape) - 1 for v, i in split.axes if v in outputs)
    rows = min(_FEWEST_ROWS, -(-_FEWEST_ROWS * length // workers))
    unit = _VECTOR if is_last else rows if matmul in body.primitives else 1
    size = -(-length // (max(count, 1) * unit)) * unit
    family = families.of(split.axes[0])
    if size >= length or families.cuts(*families.splits[0])[family] is None:
        return [node]
    return blocked([node], node.outputs, families, family, size)


def blocked(
    nodes: Sequence[Node], outputs: Sequence[Var], families: Families, family: Axis, size: int
) -> list[Node]:
    """The nodes that give these outputs of a region, by blocks of ``size`` along a family."""
    makers = makers_of(nodes)
    inputs = [var for var in variables_read(nodes) if var not in makers]
    inputs.sort(key=lambda var: families.axis_in(var, family) is not None)  # invariants go first
    region, length = Graph(inputs, nodes, outputs), families.length(family)
    count = -(-length // size)
    results, afterwards = [], []
    axes: list[int | str | None] = [families.axis_in(var, family) for var in inputs]
    for var in outputs:
        axis = families.axis_in(var, family)
        axes.append("stacked" if axis is None else axis)
        results.append(Var(ArrayType((count, *var.shape), var.dtype)) if axis is None else var)
        if axis is None and (combine := makers[var].primitive.combined_by):
            afterwards.append(Node(combine, (results[-1],), (var,), {"axes": (0,)}))
        elif axis is None:  # every block has computed the same
            key = (0, *map(range, var.shape))
            afterwards.append(Node(slice_, (results[-1],), (var,), {"key": key}))
    params = {
        "body": shortened(region, families, family, size),
        "last": shortened(region, families, family, length % size) if length % size else None,
        "count": count,
        "axes": tuple(axes),
    }
    return [Node(blocks, tuple(inputs), tuple(results), params), *afterwards]
