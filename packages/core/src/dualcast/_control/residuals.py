"""Rematerialisation: which residuals a loop or a branch stores, and which it recomputes.

The reverse pass recomputes cheap operations, but not costly ones. The fewest bytes that separate
the costly results from the values that it needs are a minimum cut of the graph.
"""

from __future__ import annotations

import math
from collections import defaultdict, deque
from collections.abc import Collection, Hashable, Sequence

from dualcast._compiler.kernel_ops import cost_of, is_basic
from dualcast._engine.ops.chain import Scalar
from dualcast._engine.ops.higher_order import call, check, cond, custom, map_
from dualcast._engine.ops.magnitudes import CONSTANTS
from dualcast._engine.ops.structure import gather
from dualcast._ir.graph import Graph, Node, Var, bytes_of, makers_of, variables

#: The search takes quadratic time, so a body with more cheap nodes stores all of its residuals.
_MOST_NODES = 2000
#: Writing a result to main memory and reading it back takes as long as this many operations.
_TRIP_THROUGH_MEMORY = 40
_COSTLY, _NEEDED = "costly", "needed"


def _cost(kernel: Graph) -> float:
    """The cost of one element. It is infinite if the kernel loops or calls the host."""
    total = 0.0
    for node in kernel.nodes:
        if isinstance(node.primitive, Scalar) or node.primitive is gather:
            total += cost_of(node)
        elif node.primitive in (cond, custom, call, check):
            total += sum(map(_cost, node.subgraphs()))
        else:
            return math.inf
    return total


def _is_cheap(node: Node) -> bool:
    if isinstance(node.primitive, Scalar):
        return node.primitive in CONSTANTS or is_basic(node.primitive.name, node.inputs[0].dtype)
    if node.primitive is map_:  # which gives every partial derivative, and so many results
        return _cost(node.params["kernel"]) <= _TRIP_THROUGH_MEMORY * len(node.outputs)
    return node.primitive.is_view or node.primitive is gather


class _FlowNetwork:
    """A flow network, whose edges lead from the needed values back to the costly ones."""

    def __init__(self) -> None:
        self.capacity: dict[Hashable, dict[Hashable, float]] = defaultdict(dict)

    def connect(self, start: Hashable, end: Hashable, capacity: float = math.inf) -> None:
        self.capacity[start][end] = capacity
        self.capacity[end].setdefault(start, 0)

    def source_side(self) -> Collection[Hashable]:
        """The source's side of a minimum cut, found by Edmonds and Karp's maximum flow."""
        while _COSTLY in (came_from := self._search()):
            path, end = [], _COSTLY
            while end != _NEEDED:
                path.append((came_from[end], end))
                end = came_from[end]  # type: ignore[assignment]
            flow = min(self.capacity[a][b] for a, b in path)
            for a, b in path:
                self.capacity[a][b] -= flow
                self.capacity[b][a] += flow
        return came_from

    def _search(self) -> dict[Hashable, Hashable]:
        came_from: dict[Hashable, Hashable] = {_NEEDED: _NEEDED}
        pending = deque(came_from)
        while pending and _COSTLY not in came_from:
            start = pending.popleft()
            for end, capacity in self.capacity[start].items():
                if capacity > 0 and end not in came_from:
                    came_from[end] = start
                    pending.append(end)
        return came_from


def worth_keeping(
    graph: Graph, needed: Sequence[Var], invariant: Collection[Var], free: Collection[Var]
) -> tuple[list[Var], list[Node]]:
    """The values to keep, and the cheap nodes that lead from them to the needed ones.

    Args:
        invariant: the values that are the same in every step, and so are kept only once.
        free: the other values that are in memory anyway.
    """
    cheap = {x: n for n in graph.nodes if _is_cheap(n) for x in n.outputs if x not in invariant}
    if len(cheap) > _MOST_NODES:
        return list(needed), []
    network, inputs = _FlowNetwork(), set(graph.inputs)
    for var in needed:
        network.connect(_NEEDED, var)
    for var in (*graph.inputs, *(out for node in graph.nodes for out in node.outputs)):
        if var not in invariant and var not in free:
            # An input may be there anyway, so it wins a tie with a view of it.
            is_view = (
                var in cheap and cheap[var].primitive.is_view and cheap[var].inputs[0] in inputs
            )
            network.connect(var, (var, "again"), bytes_of([var]) + is_view)
            for source in cheap[var].inputs if var in cheap else [_COSTLY]:
                if isinstance(source, (Var, str)):
                    network.connect((var, "again"), source)
    near = network.source_side()
    again = {id(node): node for var, node in cheap.items() if (var, "again") in near}
    nodes = Graph((), list(again.values()), needed).pruned(effects=False).nodes
    read, made = [*variables(x for node in nodes for x in node.inputs), *needed], makers_of(nodes)
    return [var for var in dict.fromkeys(read) if var not in made], list(nodes)
