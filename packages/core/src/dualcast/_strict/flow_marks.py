"""Marks the comparisons of ``cond``, ``while_loop`` and ``scan``, and tells which could search."""

from __future__ import annotations

import collections
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from dualcast._base.errors import user_line
from dualcast._base.types import Value, is_float
from dualcast._control.branches import bind_cond
from dualcast._control.calls import bind_call
from dualcast._interp.stage import trace
from dualcast._ir.graph import Atom, Graph, Node, Var
from dualcast._ops import scalar as s
from dualcast._ops.chain import add, convert, select
from dualcast._ops.higher import custom
from dualcast._ops.reductions import matmul, max_
from dualcast._ops.structure import reshape, sum_
from dualcast._strict.marks import Site, branched
from dualcast._strict.signs import SHORTEST_SEARCH, Kind
from dualcast._trace.levels import bind

_ORDERS = (s.less, s.less_equal)
_MAGNITUDES = (s.absolute, s.square, s.hypot, s.sqrt, matmul)
_KEEP_SIZES = (add, s.multiply, s.divide, s.maximum, select, convert, max_, sum_, reshape)


def upstream(graph: Graph, atoms: Iterable[Atom]) -> set[Var]:
    """The variables whose values or slopes can reach the slopes of these."""
    found = {x for x in atoms if isinstance(x, Var)}
    for node in reversed(graph.nodes):
        if node.primitive is not s.stop_gradient and not found.isdisjoint(node.outputs):
            declared = node.primitive is custom  # its mask has no part in its slope
            inputs = [x for x in node.inputs if isinstance(x, Var)]
            found.update(x for x in inputs if not declared or is_float(x))
    return found


def _search_marks(graph: Graph) -> list[Node]:
    marks = [node for node in graph.nodes if node.primitive is branched]
    return [mark for mark in marks if mark.params["site"].kind is Kind.SEARCH]


def unrolled_searches(graph: Graph) -> set[Site]:
    """The sites that straight code comes to often enough for a search."""
    counts = collections.Counter(mark.params["site"] for mark in _search_marks(graph))
    return {site for site, count in counts.items() if count >= SHORTEST_SEARCH}


def _brackets(body: Graph, carries: range, moving: Sequence[bool]) -> dict[Var, Atom]:
    """The float carries that get no slope from what the loop reads, each with its next value."""
    updates = dict(zip(body.inputs[carries.start : carries.stop], body.outputs))
    sloped = {x for x, flag in zip(body.inputs, moving) if flag and x not in updates}
    while True:
        for node in body.nodes:
            if node.primitive is not s.stop_gradient and not sloped.isdisjoint(node.inputs):
                sloped.update(filter(is_float, node.outputs))
        grown = {x for x, update in updates.items() if update in sloped} - sloped
        if not grown:
            return {x: update for x, update in updates.items() if is_float(x) and x not in sloped}
        sloped |= grown


def _steering(body: Graph, brackets: dict[Var, Atom], decides: Atom, sides: Sequence[Atom]) -> bool:
    """Whether a comparison moves a bracket, and reads both its ends or a point and a step."""
    read = upstream(body, sides)
    counts = any(x.dtype.kind == "i" and x in read for x in body.inputs)  # as for a step of 2**-k
    return len(read & brackets.keys()) + counts >= 2 and decides in upstream(
        body, brackets.values()
    )


def searches(body: Graph, carries: range, moving: Sequence[bool]) -> set[Site]:
    """The marked sites at which a loop could be searching, given which of its inputs move."""
    marks = _search_marks(body)
    brackets = _brackets(body, carries, moving) if marks else {}
    steering = [
        x for x in marks if brackets and _steering(body, brackets, x.inputs[1], x.inputs[2:])
    ]
    return {mark.params["site"] for mark in steering}


def _comparisons(graph: Graph) -> list[Node]:
    return [n for n in graph.nodes if n.primitive in _ORDERS and is_float(n.inputs[0])]


def _with_marks(graph: Graph, marks: Sequence[tuple[Node, Sequence[Atom], Site]]) -> Graph:
    nodes = [
        Node(branched, (np.True_, node.outputs[0], *sides), (), {"site": site})
        for node, sides, site in marks
    ]
    return Graph(graph.inputs, [*graph.nodes, *nodes], graph.outputs) if nodes else graph


def is_magnitude(
    x: Any, origin: Callable[[Any], tuple[Any, Sequence[Any]]], depth: int = 6
) -> bool:
    """Whether a value is a residual's size, given the operation and the operands behind each."""
    primitive, args = origin(x)
    if primitive in _MAGNITUDES or (primitive is s.multiply and args[0] is args[1]):
        return True
    passes_on = depth > 0 and primitive in _KEEP_SIZES
    return passes_on and any(is_magnitude(arg, origin, depth - 1) for arg in args)


def marked_test(test: Graph, body: Graph) -> Graph:
    """The test of a ``while_loop``, with a mark wherever it may compare with a tolerance."""
    origins: dict[Atom, Any] = {
        x: (node.primitive, node.inputs)
        for node in (*test.nodes, *body.nodes)
        for x in node.outputs
    }
    for carry, update in zip(test.inputs[::-1], body.outputs[::-1]):
        origins[carry] = origins.get(update, (None, ()))
    sides = [
        (node, pair) for node in _comparisons(test) for pair in (node.inputs, node.inputs[::-1])
    ]
    marks = [
        (node, pair, Site(Kind.TOLERANCE, user_line(), number, True, True))
        for number, (node, pair) in enumerate(sides)
        if is_magnitude(pair[0], lambda x: origins.get(x, (None, ())))
    ]
    return _with_marks(test, marks)


def marked_cond(
    equality: tuple[Any, Value, Value], branches: Sequence[Graph], args: Sequence[Value]
) -> list[Value]:
    """A ``cond`` on ``compare(a, b)``, as one operation that holds the comparison and its mark."""
    compare, a, b = equality  # as a checkpoint, its pullback has them too, for a second derivative

    def run() -> list[Value]:
        flag = compare(a, b)
        bind(branched, [np.True_, flag, a, b], {"site": Site(Kind.TIE, user_line())})
        return bind_cond(flag, branches, args)

    return bind_call(*trace(run, [], "cond"), "checkpoint")


def marked_body(body: Graph, carries: range) -> Graph:
    """The body of a ``while_loop`` or a ``scan``, with a mark wherever it may be searching."""
    nodes = [(node, node.inputs) for node in _comparisons(body)]
    signs = [node for node in body.nodes if node.primitive in (s.sign, s.signbit)]
    nodes += [(node, (node.inputs[0], node.inputs[0].dtype.type(0))) for node in signs]
    rows = [i >= carries.stop for i in range(len(body.inputs))]
    brackets = _brackets(body, carries, rows) if nodes else {}
    marks = [
        (node, sides, Site(Kind.SEARCH, user_line(), number))
        for number, (node, sides) in enumerate(nodes)
        if brackets and _steering(body, brackets, node.outputs[0], sides)
    ]
    return _with_marks(body, marks)
