"""Decides what runs as sequential code and what as kernels, and makes the ``nest`` nodes."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence

from dualcast._base.types import DType
from dualcast._compiler import nest_ops as ops
from dualcast._compiler.kernel_ops import fail_if, kernel_while
from dualcast._compiler.loops.row_blocks import is_native
from dualcast._compiler.nests.counters import with_counters
from dualcast._compiler.nests.marking import is_nestable
from dualcast._compiler.nests.partial_sorts import with_partial_sorts
from dualcast._compiler.nests.registers import fits_registers
from dualcast._compiler.nests.scheduling import scheduled
from dualcast._compiler.nests.sparse_writes import with_sparse_writes
from dualcast._compiler.nests.tapes import without_unread_rows
from dualcast._engine.ops.chain import Scalar
from dualcast._engine.ops.higher_order import constant, scan
from dualcast._engine.ops.reductions import matmul
from dualcast._engine.ops.structure import gather
from dualcast._ir.dead_code import without_dead_code
from dualcast._ir.graph import Graph, Node, Var, makers_of, mapped_graphs, variables_read

#: A scan whose elementwise operations have this many elements on average fills vectors.
_WORTH_A_VECTOR = 6
#: The most operations on small arrays that one graph writes out. LLVM takes 0.3 ms for each.
_MOST_UNROLLED = 2400


def with_nests(graph: Graph, dtypes: Collection[DType], ready: Callable[[Graph], Graph]) -> Graph:
    """A marked and simplified graph, with no primitive of ``nest_ops`` left outside ``nest`` nodes.

    Args:
        ready: prepares the graph of a segment for fusion.
    """
    outliner = _Outliner(dtypes, ready)
    graph = with_sparse_writes(without_unread_rows(graph), outliner.is_nestable)
    graph = with_partial_sorts(graph, outliner.is_nestable)
    if not any(map(outliner.needs_nest, graph.nodes)):
        return _for_kernels(graph)
    graph = with_counters(graph, outliner.needs_nest, {})
    # Constants have no operands, and a nest could only get them from Python.
    nodes = sorted(graph.nodes, key=lambda node: node.primitive is not constant)
    uses, result = graph.uses(), list[Node]()
    for group, is_nest in outliner.groups(nodes):
        result += [outliner.nest(group, uses)] if is_nest else group
    return _for_kernels(Graph(graph.inputs, result, graph.outputs))


def _for_kernels(graph: Graph) -> Graph:
    """The graph with checks as kernels make them, which leave the report to the interpreter."""
    if ops.require not in graph.primitives:
        return graph
    return without_dead_code(graph.rewritten(lambda node: [_as_in_kernels(node)]))


def _as_in_kernels(node: Node) -> Node:
    if node.primitive is ops.require:
        return Node(fail_if, node.inputs[:1], (), {})
    if node.primitive is scan:
        return node._replace(params=mapped_graphs(_for_kernels, node.params))
    return node


def _is_scalar_code(node: Node) -> bool:
    """Whether a nest does this without a kernel, at the cost of a few elements or of none."""
    if node.primitive is gather:
        return ops.is_small(node.outputs[0]) or not any(x.shape for x in node.inputs[1:])
    if node.primitive is kernel_while:
        return not node.outputs[0].shape
    if node.primitive in (fail_if, ops.require):
        return ops.is_small(node.inputs[0])
    return node.primitive.is_view or fits_registers(node)


def _scalar_code_in(graph: Graph) -> ops.NodeTest:
    """The test for this graph. If it is too long to unroll, its arrays are left to kernels."""
    sizes = [_operations_of(node) for node in graph.nodes if fits_registers(node)]
    if sum(size for size in sizes if size > 1) <= _MOST_UNROLLED:
        return _is_scalar_code
    return lambda node: (
        _is_scalar_code(node) and (not fits_registers(node) or _operations_of(node) <= 1)
    )


def _operations_of(node: Node) -> int:
    if node.primitive is matmul:
        return ops.size_of(node.outputs[0]) * node.inputs[0].shape[-1]
    return ops.size_of(node.outputs[0]) if isinstance(node.primitive, Scalar) else 0


def _fills_vectors(body: Graph) -> bool:
    sizes = [ops.size_of(n.outputs[0]) for n in body.nodes if isinstance(n.primitive, Scalar)]
    return matmul not in body.primitives and sum(sizes) > _WORTH_A_VECTOR * len(sizes)


def _open_tapes(nodes: Sequence[Node]) -> set[int]:
    """The positions of the nodes after which a tape is still to be used."""
    spans: dict[object, list[int]] = {}

    def note(node: Node, position: int) -> None:
        if "tape" in node.params:
            spans.setdefault(node.params["tape"], []).append(position)
        for inner in (each for graph in node.subgraphs() for each in graph.nodes):
            note(inner, position)

    for position, node in enumerate(nodes):
        note(node, position)
    return {i for positions in spans.values() for i in range(positions[0], positions[-1])}


class _Outliner:
    def __init__(self, dtypes: Collection[DType], ready: Callable[[Graph], Graph]) -> None:
        self.dtypes, self.ready = dtypes, ready

    def is_nestable(self, node: Node) -> bool:
        return is_nestable(node, self.dtypes)

    def needs_nest(self, node: Node) -> bool:
        if node.primitive is not scan:
            is_partial_sort = "ranks" in node.params
            return node.primitive in ops.CONTROL or node.primitive is ops.write or is_partial_sort
        if "counters" in node.params or not self.is_nestable(node):
            return "counters" in node.params
        body = node.params["body"]
        if not is_native(_as_in_kernels(node), self.dtypes) or any(
            map(self.needs_nest, body.nodes)
        ):
            return True
        is_scalar = all(map(_scalar_code_in(body), body.nodes)) and all(
            map(ops.is_small, body.outputs)
        )
        return is_scalar and not _fills_vectors(body)

    def suits_kernels(self, node: Node) -> bool:
        if node.primitive is ops.require or self.needs_nest(node):
            return False
        return is_native(_as_in_kernels(node), self.dtypes)

    def groups(self, nodes: Sequence[Node]) -> Iterator[tuple[Sequence[Node], bool]]:
        """Consecutive parts of a graph, with whether each is a nest.

        Writes share one with their neighbours, since each nest must copy what it overwrites. Loops
        share one only for a tape: apart, they compile side by side, and equal ones only once.
        """
        taped, spans = _open_tapes(nodes), list[list[int]]()
        wanted = [i for i, node in enumerate(nodes) if self.needs_nest(node)]
        for before, i in itertools.pairwise([-1, *wanted]):
            writes = any(nodes[k].primitive in (ops.write, ops.branch) for k in (before, i))
            if (
                spans
                and (writes or before in taped)
                and all(map(self.is_nestable, nodes[before:i]))
            ):
                spans[-1][1] = i + 1
            else:
                spans.append([i, i + 1])
        edges = itertools.pairwise([0, *itertools.chain(*spans), len(nodes)])
        return ((nodes[a:b], bool(k % 2)) for k, (a, b) in enumerate(edges))

    def nest(self, nodes: Sequence[Node], uses: Counter[Var]) -> Node:
        own, inner = makers_of(nodes), Graph((), nodes, ()).uses()
        inputs = tuple(var for var in variables_read(nodes) if var not in own)
        outputs = tuple(var for node in nodes for var in node.outputs if uses[var] > inner[var])
        params = {"graph": self.scheduled(Graph(inputs, nodes, outputs))}
        return Node(ops.nest, inputs, outputs, params)

    def scheduled(self, graph: Graph) -> Graph:
        def inner(body: Graph) -> Graph:
            return self.scheduled(with_partial_sorts(body, self.is_nestable))

        def descend(node: Node) -> list[Node] | None:
            is_control = any(node.subgraphs()) and self.needs_nest(node)
            return [node._replace(params=mapped_graphs(inner, node.params))] if is_control else None

        def ready(segment: Graph) -> Graph:
            return self.ready(_for_kernels(segment))

        ordered = scheduled(graph, self.suits_kernels, _scalar_code_in(graph), ready)
        return ordered.rewritten(descend)
