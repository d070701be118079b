"""The primitives that only a nest can run. They appear after differentiation, and have no rules."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import TypeAlias

from dualcast._base.types import INDEX, ArrayType
from dualcast._engine.ops.higher_order import APART, call, custom
from dualcast._ir.graph import Atom, Graph, Node
from dualcast._ir.loops import BranchPrimitive, LoopPrimitive
from dualcast._ir.primitive import Params, Primitive

NodeTest: TypeAlias = Callable[[Node], bool]

#: An array of at most this many elements is *small*: a nest keeps it in registers.
SMALL = 16


def size_of(atom: Atom) -> int:
    return math.prod(atom.shape)


def is_small(atom: Atom) -> bool:
    return size_of(atom) <= SMALL


class _InNest(Primitive):
    lazy, on_backend = True, False


class _Branch(_InNest, BranchPrimitive):
    def infer(self, types: Sequence[ArrayType], params: Params) -> list[ArrayType]:
        return params["if_true"].output_types


class _Repeat(_InNest, LoopPrimitive):
    def infer(self, types: Sequence[ArrayType], params: Params) -> list[ArrayType]:
        return params["body"].output_types


class _Recording(_InNest):
    """A loop that gives its last carries and an integer."""

    def infer(self, types: Sequence[ArrayType], params: Params) -> list[ArrayType]:
        return [*params["body"].output_types[: params["carries"]], ArrayType((), INDEX)]


class _Rewind(_InNest):
    def infer(self, types: Sequence[ArrayType], params: Params) -> list[ArrayType]:
        return params["body"].output_types


class _Region(_InNest):
    allocates = True

    def infer(self, types: Sequence[ArrayType], params: Params) -> list[ArrayType]:
        return params["graph"].output_types


class _Write(_InNest):
    def infer(self, types: Sequence[ArrayType], params: Params) -> list[ArrayType]:
        return [types[0]]


class _Require(_InNest):
    effect = True

    def infer(self, types: Sequence[ArrayType], params: Params) -> list[ArrayType]:
        return []


#: ``branch(flag, *args, if_true=, if_false=)``: a ``cond``.
branch = _Branch("branch")

#: ``repeat(*invariants, *carries, test=, body=, where=)``: a ``while``.
repeat = _Repeat("repeat")

#: ``record(*invariants, *carries, test=, body=, invariants=, carries=, tape=, where=)``: a
#: ``while`` whose body gives the next carries, and then a row for each array of a tape. The outputs
#: are the last carries and a *receipt*: an integer that tells which rows this run has added.
record = _Recording("record")

#: ``rewind(*invariants, *carries, receipt, body=, invariants=, carries=, tape=)``: a loop over the
#: rows of a receipt, from the last. ``body`` takes them after the carries. A receipt is used once.
rewind = _Rewind("rewind")

#: ``sweep(*invariants, *carries, count, tape=, reads=, writes=, ...)``: a ``scan`` of ``count``
#: trips, whose xs and ys are the growing arrays that ``reads`` and ``writes`` name. Each that it
#: reads has a flag for "backwards". The outputs are the last carries and the count.
sweep = _Recording("sweep")

#: ``region(*args, graph=)``: a call that is not inlined, so that it shares no work with its caller.
region = _Region("region")

#: ``write(x, part, *indices, key=, combine=)``: ``x`` with ``part`` "set" at, or combined by "add"
#: or "max" into, ``x[key]``, or ``x[indices]`` if ``key`` is None. It reuses the memory of ``x``.
write = _Write("write")

#: ``require(failed, *details, report=)``: a ``check`` on small arrays, which raises by itself.
require = _Require("require")

#: ``segment(*args, graph=)``: array work inside a nest, which is fused into kernels.
segment = _Region("segment")

#: ``nest(*args, graph=)``: one native function.
nest = _Region("nest")

#: Those that hold graphs, which are simplified with the graph around them.
CONTROL = frozenset({branch, repeat, record, rewind, sweep, region})


def carried(primitive: Primitive, params: Params) -> range:
    """The positions of a loop's carries among its operands. Its first outputs are their ends."""
    if isinstance(primitive, LoopPrimitive):
        return primitive.carries(params)
    return range(params["invariants"], params["invariants"] + params["carries"])


def is_inlined(node: Node) -> bool:
    """Whether simplification puts the node's graph in its place."""
    return node.primitive is custom or (node.primitive is call and node.params["kind"] not in APART)


def has_rare_side(node: Node) -> bool:
    """Whether a ``cond`` guards code that is compiled only if it ever runs."""
    inner = (each for side in node.subgraphs() for each in side.nodes)
    return any(each.primitive is call and each.params["kind"] == "rare" for each in inner)


def call_of(graph: Graph, node: Node) -> Node:
    """The node, computed by this graph."""
    return node._replace(primitive=call, params={"graph": graph, "kind": "jit"})


def with_invariants(node: Node, graphs: Mapping[str, Graph], invariants: Sequence[Atom]) -> Node:
    """A node of :data:`CONTROL` with other graphs, and the invariants that those take first."""
    span, params = invariants_of(node), {**node.params, **graphs}
    if "invariants" in params:
        params["invariants"] = len(invariants)
    inputs = *node.inputs[: span.start], *invariants, *node.inputs[span.stop :]
    return node._replace(inputs=inputs, params=params)


def invariants_of(node: Node) -> range:
    """The positions of the operands that each graph of a :data:`CONTROL` node gets unchanged."""
    if node.primitive in (branch, region):
        return range(node.primitive is branch, len(node.inputs))
    return range(carried(node.primitive, node.params).start)
