"""Adds ``branched`` marks to the comparisons in ``cond``, ``while_loop`` and ``scan``."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from dualcast._base.errors import user_line
from dualcast._base.types import Value, is_float
from dualcast._checks.marks import Site, branched
from dualcast._checks.signs import Kind
from dualcast._checks.staged.searches import brackets_of, search_sides, steers
from dualcast._control.branches import bind_cond
from dualcast._control.calls import bind_call
from dualcast._engine.levels import bind
from dualcast._engine.ops import scalar as s
from dualcast._engine.ops.chain import add, convert, select
from dualcast._engine.ops.reductions import matmul, max_
from dualcast._engine.ops.structure import reshape, sum_
from dualcast._engine.stage import trace
from dualcast._ir.graph import Atom, Graph, Makers, Node, makers_of

_MAGNITUDES = (s.absolute, s.square, s.hypot, s.sqrt, matmul)
_KEEP_SIZES = (add, s.multiply, s.divide, s.maximum, select, convert, max_, sum_, reshape)

#: A comparison, the two sides of its gap, and its site.
Mark: TypeAlias = tuple[Node, Sequence[Atom], Site]


def with_marks(graph: Graph, marks: Sequence[Mark]) -> Graph:
    nodes = [
        Node(branched, (np.True_, node.outputs[0], *sides), (), {"site": site})
        for node, sides, site in marks
    ]
    return Graph(graph.inputs, [*graph.nodes, *nodes], graph.outputs) if nodes else graph


def origin_in(makers: Makers, x: Atom) -> tuple[Any, Sequence[Atom]]:
    """The operation and the operands behind a value of a graph, as :func:`is_magnitude` needs."""
    return (makers[x].primitive, makers[x].inputs) if x in makers else (None, ())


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
    makers = makers_of([*test.nodes, *body.nodes])
    for carry, update in zip(test.inputs[::-1], body.outputs[::-1]):
        if update in makers:
            makers[carry] = makers[update]
    orders = [x for x in test.nodes if x.primitive in s.ORDERS and is_float(x.inputs[0])]
    sides = [(node, pair) for node in orders for pair in (node.inputs, node.inputs[::-1])]
    marks = [
        (node, pair, Site(Kind.TOLERANCE, user_line(), number, True, True))
        for number, (node, pair) in enumerate(sides)
        if is_magnitude(pair[0], lambda x: origin_in(makers, x))
    ]
    return with_marks(test, marks)


def marked_cond(
    equality: tuple[Any, Value, Value], branches: Sequence[Graph], args: Sequence[Value]
) -> list[Value]:
    """A ``cond`` on ``compare(a, b)``, as one operation that holds the comparison and its mark."""
    compare, a, b = equality

    def run() -> list[Value]:
        flag = compare(a, b)
        bind(branched, [np.True_, flag, a, b], {"site": Site(Kind.TIE, user_line())})
        return bind_cond(flag, branches, args)

    # A checkpoint's pullback holds the comparison and its mark too, for a second derivative.
    return bind_call(*trace(run, [], "cond"), "checkpoint")


def marked_body(body: Graph, carries: range) -> Graph:
    """The body of a ``while_loop`` or a ``scan``, with a mark wherever it may be searching."""
    nodes = [(node, sides) for node in body.nodes if (sides := search_sides(node))]
    rows = [i >= carries.stop for i in range(len(body.inputs))]
    brackets = brackets_of(body, carries, rows) if nodes else {}
    marks = [
        (node, sides, Site(Kind.SEARCH, user_line(), number))
        for number, (node, sides) in enumerate(nodes)
        if brackets and steers(body, brackets, node.outputs[0], sides)
    ]
    return with_marks(body, marks)
