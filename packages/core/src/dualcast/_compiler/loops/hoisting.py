"""Loop-invariant code motion for ``scan``, and hoisting of work that depends on no carry.

Invariant work is done once, and that other work for all steps together. The functions
here stage their work on the running rewriter, by binding primitives.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from dualcast._base.lists import split
from dualcast._base.types import Value
from dualcast._compiler.kernel_ops import (
    FUNCTION_COST,
    cost_of,
    fail_if,
    is_elementwise,
    is_literal,
    kernel_while,
)
from dualcast._engine.batch import BatchLevel
from dualcast._engine.interpreter import replay
from dualcast._engine.ops.chain import Scalar, add
from dualcast._engine.ops.higher_order import constant
from dualcast._engine.ops.reductions import matmul
from dualcast._engine.ops.structure import broadcast, iota
from dualcast._ir.graph import Graph, Node, Var, atom_key, bytes_of, variables_read
from dualcast._ir.loops import invariant_values

#: Moving work out of a scan may take at most this many times the memory of its ``xs`` and ``ys``.
MOST_GROWTH = 8
#: Scalar functions are computed ahead from this many steps, in at most this much memory.
_FEWEST_STEPS, _MOST_BYTES_AHEAD = 32, 1 << 25


class StagedScan(NamedTuple):
    """A scan's body and staged operands, while they are being rewritten."""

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
        """The bytes of ``xs`` and ``ys`` that one step reads and writes."""
        return bytes_of([*self.inputs[2], *self.body.outputs[len(self.carries) :]])


#: Stages a scan as it is, and gives its last carries and its ys.
Run = Callable[[StagedScan], list[Value]]


def _may_move(node: Node) -> bool:
    """Inner loops and checks stay: a loop may never end if the check before it is skipped."""
    harmless = node.primitive.on_backend and node.primitive not in (kernel_while, fail_if)
    return harmless or node.primitive is constant


def _is_free(node: Node) -> bool:
    """Whether it costs a kernel nothing. ``x + 0.0`` even spares a test for a selection zero."""
    return node.primitive in (broadcast, iota) or (
        node.primitive is add and is_literal(node.inputs[1], 0.0)
    )


def _cut(graph: Graph, taken: set[Var]) -> tuple[list[Node], list[Var]]:
    """The nodes that remain if the values ``taken`` become inputs, and which of those they read."""
    nodes = [node for node in graph.nodes if not node.outputs or node.outputs[0] not in taken]
    nodes = list(Graph((), nodes, graph.outputs).pruned().nodes)
    return nodes, [var for var in variables_read(nodes, graph.outputs) if var in taken]


def with_literals_inlined(graph: Graph, invariants: Sequence[Value]) -> tuple[Graph, list[Value]]:
    """A loop's graph with the invariants that are literals moved into it, and the other ones."""
    literals = {var: x for var, x in zip(graph.inputs, invariants) if isinstance(x, np.generic)}
    return graph.substituted(literals), [x for x in invariants if not isinstance(x, np.generic)]


def with_inputs_merged(scan: StagedScan) -> StagedScan:
    """Merges ``xs`` that are the same array."""
    first: dict[Var, Var] = {}
    twins = {var: first.setdefault(x.var, var) for var, x in zip(scan.inputs[2], scan.xs)}
    xs = [x for var, x in zip(twins, scan.xs) if twins[var] is var]
    repeats = {var: twin for var, twin in twins.items() if twin is not var}
    return scan._replace(body=scan.body.substituted(repeats), xs=xs)


def run_without_repeats(scan: StagedScan, run: Run) -> list[Value]:
    """The scan's outputs. A value that appears twice among ``ys`` is stacked only once."""
    carries, ys = split(scan.body.outputs, len(scan.carries))
    distinct = {atom_key(y): y for y in ys}
    body = Graph(scan.body.inputs, scan.body.nodes, [*carries, *distinct.values()])
    last, stacks = split(run(scan._replace(body=body)), len(carries))
    found = dict(zip(distinct, stacks))
    return last + [found[atom_key(y)] for y in ys]


def with_invariants_hoisted(scan: StagedScan) -> StagedScan:
    """Values that are the same in every step become invariants. Known scalars become literals."""
    body, (fixed, carried, rows) = scan.body, scan.inputs
    spread = {node.outputs[0] for node in body.nodes if _is_free(node)}
    nodes, needed = _cut(body, invariant_values(body, fixed, _may_move) - spread)
    values = replay(Graph(fixed, body.pruned(needed, effects=False).nodes, needed), scan.invariants)
    body = Graph([*needed, *carried, *rows], nodes, body.outputs)
    body, invariants = with_literals_inlined(body, values)
    return scan._replace(body=body, invariants=invariants)


def with_products_hoisted(scan: StagedScan) -> StagedScan:
    """A product that needs no carry is made for all steps at once, and becomes one of ``xs``."""
    room = MOST_GROWTH * scan.traffic + bytes_of(scan.inputs[1]) * 4
    return _for_all_steps(scan, lambda node: node.primitive is matmul, room)


def with_functions_hoisted(scan: StagedScan) -> StagedScan:
    """Loop distribution: the same for a costly function of scalars, which then runs on vectors."""

    def is_costly(node: Node) -> bool:
        is_function = isinstance(node.primitive, Scalar) and is_elementwise(node)
        return is_function and not node.outputs[0].shape and cost_of(node) >= FUNCTION_COST

    room = _MOST_BYTES_AHEAD // scan.length if scan.length >= _FEWEST_STEPS else 0
    return _for_all_steps(scan, is_costly, room)


def _for_all_steps(scan: StagedScan, is_wanted: Callable[[Node], bool], room: int) -> StagedScan:
    """Hoists the wanted nodes that need no carry, if one step's results fit in ``room`` bytes."""
    body, (fixed, carried, rows) = scan.body, scan.inputs
    early = invariant_values(body, [*fixed, *rows], _may_move)
    nodes, needed = _cut(body, {n.outputs[0] for n in body.nodes if is_wanted(n)} & early)
    if not needed or bytes_of(needed) > room:
        return scan
    before = Graph([*fixed, *rows], body.pruned(needed, effects=False).nodes, needed)
    with BatchLevel(scan.length) as level:
        batched = level.join(scan.xs, [True] * len(rows))
        stacks = [level.stacked(out) for out in replay(before, [*scan.invariants, *batched])]
    body = Graph([*fixed, *carried, *rows, *needed], nodes, body.outputs)
    return scan._replace(body=body, xs=[*scan.xs, *stacks])
