"""Finds the sorts of which only the first or last few results are used, as in ``top_k``."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

from dualcast._compiler import nest_ops as ops
from dualcast._compiler.nests.sequential import MOST_INSERTED
from dualcast._engine.ops.reductions import argsort
from dualcast._engine.ops.structure import gather, slice_
from dualcast._ir.graph import Graph, Node, Var, variables


def with_partial_sorts(graph: Graph, nestable: ops.NodeTest) -> Graph:
    """The graph in which such an ``argsort`` has the parameter ``ranks``.

    The rest of its output is undefined. Only a ``gather`` reads it, which clamps its indices.
    """
    if all(node.primitive is not argsort for node in graph.nodes):
        return graph
    readers: defaultdict[Var, list[Node | None]] = defaultdict(list)
    for reader in (*graph.nodes, None):
        for var in variables(reader.inputs if reader else graph.outputs):
            readers[var].append(reader)

    def used(var: Var, axis: int, ranks: range) -> Iterator[int]:
        """The first and last of ``ranks``, which lie along this axis, that each use needs."""
        for node in readers[var]:
            if node and node.primitive is slice_:
                key, (out,) = node.params["key"], node.outputs
                if isinstance(item := key[axis], int):
                    yield ranks[item]
                else:
                    picked = range(
                        ranks[item.start],
                        ranks[item[-1]] + item.step * ranks.step,
                        item.step * ranks.step,
                    )
                    yield from used(out, sum(isinstance(x, range) for x in key[:axis]), picked)
            elif node and node.primitive is gather and _is_only_index(node, var):
                yield from used(node.outputs[0], axis, ranks)
            else:
                yield from (ranks[0], ranks[-1])

    def limit(node: Node) -> list[Node] | None:
        if (
            node.primitive is not argsort
            or ops.is_small(out := node.outputs[0])
            or not nestable(node)
        ):
            return None
        length = out.shape[axis := node.params["axis"]]
        found = [*used(out, axis, range(length))] or [0]
        ranks = min(range(max(found) + 1), range(min(found), length), key=len)
        is_few = len(ranks) <= min(MOST_INSERTED, length - 1)
        return [node._replace(params={"axis": axis, "ranks": ranks})] if is_few else None

    return graph.rewritten(limit)


def _is_only_index(node: Node, var: Var) -> bool:
    """Whether each element that a ``gather`` gives depends only on that of ``var`` in its place."""
    return (
        node.inputs[0] is not var
        and node.outputs[0].shape == var.shape
        and (len(node.inputs[0].shape) == len(node.inputs) - 1)
    )
