"""Orders the nodes of a nest's graph, and groups its array work into segments.

Whatever may overwrite memory goes as late as it can. So every read of an array that does not
depend on a write comes before that write, which can then be done in place.
"""

from __future__ import annotations

import heapq
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence

from dualcast._base.types import type_of
from dualcast._compiler import nest_ops as ops
from dualcast._compiler.nest_ops import NodeTest
from dualcast._compiler.views import views_for
from dualcast._ir.graph import Graph, Node, Var, makers_of, variables, variables_read


def scheduled(
    graph: Graph, suits_kernels: NodeTest, is_scalar_code: NodeTest, ready: Callable[[Graph], Graph]
) -> Graph:
    """The graph with ``segment`` nodes, whose graphs have been through ``ready``.

    Args:
        suits_kernels: whether a node can be in a segment.
        is_scalar_code: whether it joins one only if it reads its results.
    """
    views = {n.outputs[0]: n for n in graph.nodes if _is_free_view(n)}
    nodes = [node for node in graph.nodes if not _is_free_view(node)]
    groups = [*_Order(nodes, views).groups(suits_kernels, is_scalar_code)]
    needed = {_source(atom, views) for atom in variables(graph.outputs)}
    for group, _ in groups:
        own = makers_of(group)
        needed.update(x for atom in variables_read(group) if (x := _source(atom, views)) not in own)
    result: list[Node] = []
    made: set[Var] = set()
    for group, is_segment in groups:
        (node,) = [_segment(group, views, needed, ready)] if is_segment else group
        result += [*views_for(node.inputs, views, made), node]
    result += views_for(graph.outputs, views, made)
    return Graph(graph.inputs, result, graph.outputs)


def _is_free_view(node: Node) -> bool:
    """Such a view is made wherever it is used. One of a small part counts as a read."""
    return node.primitive.is_view and 2 * ops.size_of(node.outputs[0]) > ops.size_of(node.inputs[0])


def _source(var: Var, views: dict[Var, Node]) -> Var:
    while var in views and isinstance(source := views[var].inputs[0], Var):
        var = source
    return var


def _segment(
    group: Sequence[Node], views: dict[Var, Node], needed: set[Var], ready: Callable[[Graph], Graph]
) -> Node:
    made: set[Var] = set()
    nodes = [each for node in group for each in (*views_for(node.inputs, views, made), node)]
    makers = makers_of(nodes)
    inputs = tuple(var for var in variables_read(nodes) if var not in makers)
    outputs = tuple(var for var in makers_of(group) if isinstance(var, Var) and var in needed)
    own = [Var(type_of(var)) for var in inputs]
    inner = Graph(own, Graph(inputs, nodes, ()).substituted(dict(zip(inputs, own))).nodes, outputs)
    return Node(ops.segment, inputs, outputs, {"graph": ready(inner)})


class _Order:
    """List scheduling. Nodes are known by their positions, and the earliest goes first."""

    def __init__(self, nodes: Sequence[Node], views: dict[Var, Node]) -> None:
        self.nodes, self.followers = nodes, defaultdict(list)
        maker = {var: i for i, node in enumerate(nodes) for var in node.outputs}
        self.sources: list[set[int]] = []
        last: set[int] = set()
        for i, node in enumerate(nodes):
            roots = [_source(var, views) for var in variables(node.inputs)]
            self.sources.append({maker[var] for var in roots if var in maker})
            if _stays_in_order(node):
                self.sources[i] |= last
                last = {i}
            for source in self.sources[i]:
                self.followers[source].append(i)
        self.waiting = [*map(len, self.sources)]
        self.ready = [i for i, count in enumerate(self.waiting) if not count]

    def done(self, position: int) -> Node:
        for follower in self.followers[position]:
            self.waiting[follower] -= 1
            if not self.waiting[follower]:
                heapq.heappush(self.ready, follower)
        return self.nodes[position]

    def groups(
        self, suits_kernels: NodeTest, is_scalar_code: NodeTest
    ) -> Iterator[tuple[list[Node], bool]]:
        """Single nodes and segments, in order, with whether each is a segment."""
        segment: dict[int, Node] = {}
        behind: list[int] = []
        late: list[tuple[bool, int]] = []
        while self.ready or segment or late:
            if self.ready:
                node = self.nodes[i := heapq.heappop(self.ready)]
                follows = not self.sources[i].isdisjoint(segment.keys())
                if (follows or not is_scalar_code(node)) and suits_kernels(node):
                    segment[i] = self.done(i)
                elif follows:
                    heapq.heappush(behind, i)
                elif node.primitive is ops.write or any(node.subgraphs()):
                    heapq.heappush(late, (node.primitive is ops.write, i))
                else:
                    yield [self.done(i)], False
            elif segment:
                yield [segment[i] for i in sorted(segment)], True
                self.ready, segment, behind = behind, {}, []
            else:
                yield [self.done(heapq.heappop(late)[1])], False


def _stays_in_order(node: Node) -> bool:
    """Whether it may raise, call the user's code, or loop for ever if a check is skipped."""
    return (
        node.effect
        or any(node.subgraphs())
        or not (node.primitive.on_backend or node.primitive is ops.write)
    )
