"""Compiles a ``bounded`` node once for all counts. That serves the reversed loops with no tape.

Its graph, for any count, is some scans of that length and a little work on their stacked rows. The
graphs for two counts show which lengths those are. Each such scan becomes a ``sweep``, and the work
on stacks is done a row at a time, where a later sweep reads them.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

from dualcast._base.lists import split
from dualcast._base.types import INDEX, ArrayType, Shape, Value, type_of
from dualcast._compiler import nest_ops as ops
from dualcast._engine.interpreter import replay
from dualcast._engine.levels import bind
from dualcast._engine.ops.chain import Scalar
from dualcast._engine.ops.higher_order import scan
from dualcast._engine.ops.scalar import maximum
from dualcast._engine.ops.structure import broadcast, reshape, reshape_to, transpose
from dualcast._engine.stage import trace, trace_closed
from dualcast._ir.dead_code import without_dead_code
from dualcast._ir.graph import Atom, Graph, Node, Var
from dualcast._ir.primitive import Params

#: Any two counts would do that are too large for a special case.
_COUNTS = 5, 7


class _Stack(NamedTuple):
    """The rows that one sweep has written for one of its ys."""

    array: Var
    reverse: bool
    #: The count, as an output of that sweep, so that readers depend on it.
    count: Value


class _Rows(NamedTuple):
    """A value with a row for each trip. ``row`` gives one, with length 1, from the stacks' rows."""

    stacks: tuple[_Stack, ...]
    row: Callable[[dict[Var, Value]], Value]


_Values: TypeAlias = dict[Var, Value]


def for_any_count(family: Any) -> Graph | None:
    """The graph that takes the count, and then the operands. None if its rows depend on others."""
    graph, other = (without_dead_code(family(count)) for count in _COUNTS)
    if [n.primitive for n in graph.nodes] != [n.primitive for n in other.nodes]:
        return None
    pairs = [*zip(graph.nodes, other.nodes)]
    shapes = {
        a: tuple(n if n == m else 1 for n, m in zip(a.shape, b.shape))
        for node, twin in pairs
        for a, b in zip(node.outputs, twin.outputs)
        if a.shape != b.shape
    }
    swept = {
        id(n)
        for n, twin in pairs
        if n.primitive is scan and n.params["length"] != twin.params["length"]
    }
    lengths = {
        pair
        for n, twin in pairs
        for a, b in zip(n.outputs, twin.outputs)
        for pair in zip(a.shape, b.shape)
    }
    if any(n != m and (n, m) != _COUNTS for n, m in lengths):
        return None
    if not all(id(node) in swept or _goes_by_rows(node, shapes) for node in graph.nodes):
        return None

    def function(count: Value, *args: Value) -> list[Value]:
        values, shared = dict(zip(graph.inputs, args)), {"tape": object(), "where": family.where}
        for node in graph.nodes:
            operands = [values[x] if isinstance(x, Var) else x for x in node.inputs]
            if id(node) in swept:
                outs = _sweep(node, operands, count, shared)
            elif node.outputs and node.outputs[0] in shapes:
                outs = [_by_rows(node, operands, shapes[node.outputs[0]])]
            else:
                outs = bind(node.primitive, operands, node.params)
            values.update(zip(node.outputs, outs))
        return [values[x] if isinstance(x, Var) else x for x in graph.outputs]

    return trace_closed(function, [ArrayType((), INDEX), *graph.input_types])


def _goes_by_rows(node: Node, shapes: dict[Var, Shape]) -> bool:
    """Whether a node has nothing to do with the count, or treats each trip's row by itself."""
    stacked = [x for x in (*node.inputs, *node.outputs) if isinstance(x, Var) and x in shapes]
    if not stacked:
        return True
    if node.primitive is reshape:
        return len({_elements_before_trips(x, shapes[x]) for x in stacked}) == 1
    return isinstance(node.primitive, Scalar) or node.primitive in (broadcast, transpose)


def _elements_before_trips(atom: Atom, row: Shape) -> int:
    return math.prod(row[: [n == m for n, m in zip(atom.shape, row)].index(False)])


def _by_rows(node: Node, operands: Sequence[Value], shape: Shape) -> _Rows:
    params = {**node.params, "shape": shape} if "shape" in node.params else node.params

    def row(read: _Values) -> Value:
        args = [x.row(read) if isinstance(x, _Rows) else x for x in operands]
        return bind(node.primitive, args, params)[0]

    return _Rows(tuple(s for x in operands if isinstance(x, _Rows) for s in x.stacks), row)


def _sweep(node: Node, operands: Sequence[Value], count: Value, shared: Params) -> list[Value]:
    body, reverse = node.params["body"], node.params["reverse"]
    invariants, carries, xs = scan.groups(operands, node.params)
    stacks = {stack.array: stack for x in xs for stack in x.stacks}

    def step(*args: Value) -> list[Value]:
        carried, read = split(args, len(carries))
        rows = [x.row(dict(zip(stacks, read))) for x in xs]
        return replay(body, [*invariants, *carried, *[reshape_to(x, x.shape[1:]) for x in rows]])

    graph, captured = trace(step, [*map(type_of, [*carries, *stacks])])
    own, fixed = split(graph.inputs, len(carries) + len(stacks))
    writes = tuple(map(Var, body.output_types[len(carries) :]))
    params = {
        "body": Graph([*fixed, *own], graph.nodes, graph.outputs),
        **{"invariants": len(captured), "carries": len(carries), "writes": writes, **shared},
        "unordered": node.params["unordered"],
        "reads": tuple((stack.array, stack.reverse != reverse) for stack in stacks.values()),
    }
    count = functools.reduce(maximum, [stack.count for stack in stacks.values()], count)
    *last, count = bind(ops.sweep, [*captured, *carries, count], params)
    return last + [_written(_Stack(array, reverse, count)) for array in writes]


def _written(stack: _Stack) -> _Rows:
    return _Rows((stack,), lambda read: reshape_to(read[stack.array], (1, *stack.array.shape)))
