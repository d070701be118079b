"""Marks: primitives that compute nothing, and record a kink or a comparison in a graph.

As primitives, they survive every transform, so the checks can find them in any derived graph.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from dualcast._base.types import ArrayType, Value, broadcast_shapes
from dualcast._checks.signs import Kind
from dualcast._control.deferred_errors import Outputless
from dualcast._engine.levels import bind
from dualcast._engine.ops.structure import aligned, broadcast_to, unbroadcast
from dualcast._ir.graph import Graph, mapped_graphs
from dualcast._ir.primitive import Batched, Derivatives, Jvp, Params, Primitive, Vjp


class Site(NamedTuple):
    """A comparison in the code, and the sign of a wrong slope to look for there."""

    kind: Kind
    where: str
    #: Tells apart the comparisons of one line.
    number: int = 0
    #: Whether the branch may end a loop, and whether its first side is a magnitude.
    ends_loop: bool = False
    is_magnitude: bool = False


class _Kink(Primitive):
    """Returns its first operand, broadcast against the others."""

    on_backend, keeps_operands, transparent = False, False, True

    def infer(self, types: Sequence[ArrayType], params: Params) -> list[ArrayType]:
        return [ArrayType(broadcast_shapes([t.shape for t in types], self.name), types[0].dtype)]

    def evaluate(self, args: Sequence[Value], params: Params) -> list[Value]:
        return [broadcast_to(args[0], broadcast_shapes([x.shape for x in args], self.name))]

    expand = evaluate

    def jvp(self, primals: Sequence[Value], tangents: Derivatives, params: Params) -> Jvp:
        outs, tangent = bind(self, primals, params), tangents[0]
        return outs, [None if tangent is None else broadcast_to(tangent, outs[0].shape)]

    def vjp(self, primals: Sequence[Value], active: Sequence[bool], params: Params) -> Vjp:
        shape = primals[0].shape
        outs = bind(self, primals, params)
        return outs, active[:1], lambda cts: [unbroadcast(cts[0], shape), None, None]

    def batch(self, args: Sequence[Value], batched: Sequence[bool], params: Params) -> Batched:
        return bind(self, aligned(args, batched), params), [True]


class Remark(Outputless):
    """A mark without outputs."""

    on_backend, keeps_operands, transparent, effect = False, False, True, True

    def evaluate(self, args: Sequence[Value], params: Params) -> list[Value]:
        return []

    def expand(self, args: Sequence[Value], params: Params) -> list[Value] | None:
        return [] if self.transparent else None


#: ``kink(x, at, source, failure=)``: where ``at`` holds, ``x`` has no derivative in ``source``.
kink = _Kink("kink")
#: ``compared(mask, a, b, name=, where=, ordered=)``: the code may branch on ``a`` against ``b``.
compared = Remark("compared")
#: ``finished(mask, x, name=, where=)``: ``x`` is a result of the operation that has just ended.
finished = Remark("finished")
#: ``solved(mask, x)``: ``x`` has got its derivative from equations, and not from its solver.
solved = Remark("solved")
#: ``branched(mask, condition, a, b, site=)``: the code branches on a condition, which compares
#: ``a`` with ``b``. Unlike the others, this mark is made outside ``strict`` too.
branched = Remark("branched")


def without_branch_marks(graph: Graph) -> Graph:
    nodes = [
        node._replace(params=mapped_graphs(without_branch_marks, node.params))
        for node in graph.nodes
        if node.primitive is not branched
    ]
    return Graph(graph.inputs, nodes, graph.outputs).pruned()
