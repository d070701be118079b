"""Chooses what a loop keeps of each step for its reverse, and what that computes again.

Cheap operations are done again, and costly ones are not. The fewest bytes that separate the costly
results from the values that the reverse needs are a minimum cut of the graph.
"""

from __future__ import annotations

import math
from collections import defaultdict, deque
from collections.abc import Collection, Hashable, Sequence

from dualcast._base.types import type_of
from dualcast._compiler.views import VIEWS
from dualcast._compiler.vocabulary import is_basic
from dualcast._ir.graph import Graph, Node, Var
from dualcast._ops.chain import Scalar

#: The search takes quadratic time, so a body with more cheap nodes keeps what it needs as it is.
_MOST_NODES = 2000
_COSTLY, _NEEDED = "costly", "needed"


def _is_cheap(node: Node) -> bool:
    if isinstance(node.primitive, Scalar):
        return is_basic(node.primitive.name, node.inputs[0].dtype)
    return node.primitive in VIEWS


class _Network:
    """Edges with capacities, which lead from what is needed back to what is costly."""

    def __init__(self) -> None:
        self.room: dict[Hashable, dict[Hashable, float]] = defaultdict(dict)

    def connect(self, start: Hashable, end: Hashable, capacity: float = math.inf) -> None:
        self.room[start][end] = capacity
        self.room[end].setdefault(start, 0)

    def near_side(self) -> Collection[Hashable]:
        """Fills the network, and gives what can then still be reached (Edmonds and Karp)."""
        while _COSTLY in (came_from := self._search()):
            path, end = [], _COSTLY
            while end != _NEEDED:
                path.append((came_from[end], end))
                end = came_from[end]  # type: ignore[assignment]
            flow = min(self.room[a][b] for a, b in path)
            for a, b in path:
                self.room[a][b] -= flow
                self.room[b][a] += flow
        return came_from

    def _search(self) -> dict[Hashable, Hashable]:
        came_from: dict[Hashable, Hashable] = {_NEEDED: _NEEDED}
        pending = deque(came_from)
        while pending and _COSTLY not in came_from:
            start = pending.popleft()
            for end, room in self.room[start].items():
                if room > 0 and end not in came_from:
                    came_from[end] = start
                    pending.append(end)
        return came_from


def worth_keeping(
    graph: Graph, needed: Sequence[Var], varying: Collection[Var], free: Collection[Var]
) -> tuple[list[Var], list[Node]]:
    """The values to keep, and the cheap nodes that lead from them to the needed ones.

    Args:
        varying: the values that differ from step to step. The others are kept only once.
        free: those of them that are in memory anyway.
    """
    cheap = {n.outputs[0]: n for n in graph.nodes if _is_cheap(n) and n.outputs[0] in varying}
    if len(cheap) > _MOST_NODES:
        return list(needed), []
    network = _Network()
    for var in needed:
        network.connect(_NEEDED, var)
    for var in (*graph.inputs, *(out for node in graph.nodes for out in node.outputs)):
        if var in varying and var not in free:
            again = (var, "again")
            network.connect(var, again, type_of(var).size * var.dtype.itemsize)
            for source in cheap[var].inputs if var in cheap else [_COSTLY]:
                if isinstance(source, (Var, str)):
                    network.connect(again, source)
    near = network.near_side()
    nodes = (
        Graph((), [n for var, n in cheap.items() if (var, "again") in near], needed).pruned().nodes
    )
    read = [*(var for node in nodes for var in node.inputs if isinstance(var, Var)), *needed]
    made = {node.outputs[0] for node in nodes}
    return [var for var in dict.fromkeys(read) if var not in made], list(nodes)
