"""Moves work ahead of a ``scan``, so that it is done once, or for all steps in one large product.

The functions here stage their work on the running rewriter, by binding primitives.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from dualcast._base.lists import split
from dualcast._base.types import Value
from dualcast._compiler.graph_utils import bytes_of, variables
from dualcast._compiler.kernel_ops import fail_if, kernel_while
from dualcast._engine.batch import BatchLevel
from dualcast._engine.interpreter import replay
from dualcast._engine.ops.higher_order import constant
from dualcast._engine.ops.reductions import matmul
from dualcast._engine.ops.structure import broadcast, iota
from dualcast._ir.graph import Graph, Node, Var, atom_key
from dualcast._ir.loops import invariant_values

#: Moving work out of a scan takes at most this many times the memory of its own rows.
MOST_GROWTH = 8


class Scan(NamedTuple):
    """A scan that is being rewritten."""

    body: Graph
    invariants: list[Value]
    carries: list[Value]
    xs: list[Value]
    length: int

    @property
    def inputs(self) -> list[list[Var]]:
        return split(self.body.inputs, len(self.invariants), len(self.carries))

    @property
    def traffic(self) -> int:
        """The bytes of a step's own rows."""
        return bytes_of([*self.inputs[2], *self.body.outputs[len(self.carries) :]])


#: Stages a scan as it is, and gives its last carries and its ys.
Run = Callable[[Scan], list[Value]]


def _may_move(node: Node) -> bool:
    """A loop may be endless where a check before it would have failed."""
    harmless = node.primitive.on_backend and node.primitive not in (kernel_while, fail_if)
    return harmless or node.primitive is constant


def _cut(graph: Graph, taken: set[Var]) -> tuple[list[Node], list[Var]]:
    """The nodes that are still needed if ``taken`` come from outside, and those of them read."""
    nodes = [node for node in graph.nodes if not node.outputs or node.outputs[0] not in taken]
    nodes = list(Graph((), nodes, graph.outputs).pruned().nodes)
    read = variables([*(atom for node in nodes for atom in node.inputs), *graph.outputs])
    return nodes, [var for var in dict.fromkeys(read) if var in taken]


def with_literals_inlined(graph: Graph, invariants: Sequence[Value]) -> tuple[Graph, list[Value]]:
    """A loop's graph with the invariants that are literals moved into it, and the other ones."""
    literals = {var: x for var, x in zip(graph.inputs, invariants) if isinstance(x, np.generic)}
    return graph.substituted(literals), [x for x in invariants if not isinstance(x, np.generic)]


def with_inputs_merged(scan: Scan) -> Scan:
    """An array that comes in twice as ``xs`` comes in once."""
    first: dict[Var, Var] = {}
    twins = {var: first.setdefault(x.var, var) for var, x in zip(scan.inputs[2], scan.xs)}
    xs = [x for var, x in zip(twins, scan.xs) if twins[var] is var]
    repeats = {var: twin for var, twin in twins.items() if twin is not var}
    return scan._replace(body=scan.body.substituted(repeats), xs=xs)


def run_without_repeats(scan: Scan, run: Run) -> list[Value]:
    """The scan's outputs. A value that goes out twice as ``ys`` is stacked once."""
    carries, ys = split(scan.body.outputs, len(scan.carries))
    distinct = {atom_key(y): y for y in ys}
    body = Graph(scan.body.inputs, scan.body.nodes, [*carries, *distinct.values()])
    last, stacks = split(run(scan._replace(body=body)), len(carries))
    found = dict(zip(distinct, stacks))
    return last + [found[atom_key(y)] for y in ys]


def with_invariants_hoisted(scan: Scan) -> Scan:
    """What is the same in every step becomes an invariant. Scalars that are known move inside."""
    body, (fixed, carried, rows) = scan.body, scan.inputs
    # What only repeats or counts takes no memory inside a kernel, so it stays there.
    spread = {n.outputs[0] for n in body.nodes if n.primitive in (broadcast, iota)}
    nodes, needed = _cut(body, invariant_values(body, fixed, _may_move) - spread)
    values = replay(Graph(fixed, body.pruned(needed, effects=False).nodes, needed), scan.invariants)
    body = Graph([*needed, *carried, *rows], nodes, body.outputs)
    body, invariants = with_literals_inlined(body, values)
    return scan._replace(body=body, invariants=invariants)


def with_products_hoisted(scan: Scan) -> Scan:
    """A product that needs no carry is made for all steps at once, and becomes one of ``xs``."""
    body, (fixed, carried, rows) = scan.body, scan.inputs
    early = invariant_values(body, [*fixed, *rows], _may_move)
    products = {n.outputs[0] for n in body.nodes if n.primitive is matmul} & early
    nodes, needed = _cut(body, products)
    if not needed or bytes_of(needed) > MOST_GROWTH * scan.traffic + bytes_of(carried) * 4:
        return scan
    before = Graph([*fixed, *rows], body.pruned(needed, effects=False).nodes, needed)
    with BatchLevel(scan.length) as level:
        lanes = level.join(scan.xs, [True] * len(rows))
        stacks = [level.lanes(out) for out in replay(before, [*scan.invariants, *lanes])]
    body = Graph([*fixed, *carried, *rows, *needed], nodes, body.outputs)
    return scan._replace(body=body, xs=[*scan.xs, *stacks])
