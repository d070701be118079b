"""Replaces control flow and indexed writes with the primitives of ``nest_ops``."""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection, Sequence

import numpy as np

from dualcast._backend.places import COMPOSED
from dualcast._base.types import ArrayType, DType, broadcast_shapes, type_of
from dualcast._compiler import nest_ops as ops
from dualcast._compiler.kernel_ops import holds
from dualcast._compiler.nests.sweeps import for_any_count
from dualcast._compiler.nests.tapes import with_tapes
from dualcast._engine.ops import higher_order as h
from dualcast._engine.ops.chain import convert
from dualcast._engine.ops.reductions import argmax, argmin
from dualcast._engine.ops.structure import broadcast, put, scatter
from dualcast._engine.stage import trace_closed
from dualcast._ir.graph import Atom, Graph, Node, Var, mapped_graphs
from dualcast._ir.primitive import Primitive

#: A scatter of more float32 terms than this adds them in float64, so that its sums do not drift.
_MOST_NARROW_TERMS = 256
_RENAMED: dict[Primitive, Primitive] = {
    h.cond: ops.branch,
    h.while_: ops.repeat,
    h.call: ops.region,
}


def is_nestable(node: Node, dtypes: Collection[DType]) -> bool:
    """Whether a nest can hold the node, if only by calling Python for it."""
    if node.primitive is h.all_sum or not holds(dtypes, node):
        return False
    return all(is_nestable(inner, dtypes) for graph in node.subgraphs() for inner in graph.nodes)


def in_sweeps(family: Callable[[int], Graph], dtypes: Collection[DType]) -> Graph | None:
    """What a nest runs for a ``bounded`` node that has no tape, if it can."""
    return for_any_count(family) if all(is_nestable(n, dtypes) for n in family(1).nodes) else None


def marked(graph: Graph, dtypes: Collection[DType], *, inside: bool = False) -> Graph:
    """The graph for a backend that compiles nests. ``inside``: it is part of a loop or a branch."""
    if h.bounded in graph.primitives and all(is_nestable(node, dtypes) for node in graph.nodes):
        graph = with_tapes(graph)
    return _marked(graph, dtypes, inside)


def _marked(graph: Graph, dtypes: Collection[DType], inside: bool) -> Graph:
    return graph.rewritten(functools.partial(_replacement, dtypes=dtypes, inside=inside))


def _replacement(node: Node, dtypes: Collection[DType], inside: bool) -> Sequence[Node] | None:
    primitive, params = node.primitive, node.params
    if ops.is_inlined(node):
        return [node._replace(params=mapped_graphs(lambda g: _marked(g, dtypes, inside), params))]
    if primitive not in _MARKED or not is_nestable(node, dtypes):
        return None
    if primitive is put:
        return [node._replace(primitive=ops.write, params={"key": None, "combine": "set"})]
    if primitive is h.check:
        is_small = all(0 < ops.size_of(x) <= ops.SMALL for x in node.inputs)
        return [node._replace(primitive=ops.require)] if is_small else None
    if primitive is h.bounded:
        whole = in_sweeps(params["family"], dtypes)
        return [ops.call_of(marked(whole, dtypes, inside=inside), node)] if whole else None
    if primitive is scatter:  # ``sinking`` may do better with one that has many indices
        return as_write(node) if inside and not any(x.shape for x in node.inputs[1:]) else None
    if primitive in (argmax, argmin):
        return [ops.call_of(_by_reductions(node), node)] if inside else None
    if primitive is h.call:
        if not inside or params["kind"] != "recompute":
            return None
        params = {"graph": marked(params["graph"], dtypes, inside=True)}
    elif primitive is h.cond and ops.has_rare_side(node) and not inside:
        return None
    else:
        params = mapped_graphs(lambda g: _marked(g, dtypes, True), params)
        params |= {"on_host": True} if primitive is h.scan else {}
    return [node._replace(primitive=_RENAMED.get(primitive, primitive), params=params)]


_MARKED = {*_RENAMED, *ops.CONTROL, h.scan, h.check, h.bounded, put, scatter, argmax, argmin}


def _by_reductions(node: Node) -> Graph:
    formula = functools.partial(COMPOSED[node.primitive], **node.params)
    return trace_closed(lambda x: [formula(x)], [type_of(node.inputs[0])])


def as_write(node: Node) -> list[Node]:
    """A ``scatter`` as a write to an array of its starting value."""
    (part, *indices), (out,), combine = node.inputs, node.outputs, node.params["combine"]
    lead = broadcast_shapes([index.shape for index in indices], "scatter")
    is_long = out.dtype == np.float32 and np.prod(lead) > _MOST_NARROW_TERMS
    dtype = np.dtype(np.float64) if is_long else out.dtype
    nodes: list[Node] = []

    def filled(x: Atom, shape: tuple[int, ...]) -> Atom:
        for primitive, params in ((convert, {"dtype": dtype}), (broadcast, {"shape": shape})):
            if (kind := primitive.infer([type_of(x)], params)[0]) != type_of(x):
                nodes.append(Node(primitive, (x,), (x := Var(kind),), params))
        return x

    start = filled(dtype.type(-0.0 if combine == "add" else -1), out.shape)
    operands = start, filled(part, lead + out.shape[len(indices) :]), *indices
    total = Var(ArrayType(out.shape, dtype)) if is_long else out
    nodes.append(Node(ops.write, operands, (total,), {"key": None, "combine": combine}))
    return [*nodes, Node(convert, (total,), (out,), {"dtype": out.dtype})] if is_long else nodes
