"""Code sinking for ``scan``: work that only feeds its results is done after it, for all steps.

That is how the reverse of a recurrence gathers the gradients of its weights, biases and inputs.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from dualcast._base.lists import pick, split
from dualcast._base.types import Value, type_of
from dualcast._compiler.loops.hoisting import MOST_GROWTH, Run, StagedScan
from dualcast._engine.batch import BatchLevel
from dualcast._engine.interpreter import replay
from dualcast._engine.ops.chain import add
from dualcast._engine.ops.reductions import matmul
from dualcast._engine.ops.structure import (
    move_axis,
    padded,
    reshape_to,
    scatter,
    shifted,
    sum_,
    transpose,
    zeros,
)
from dualcast._ir.graph import Atom, Graph, Node, Var, bytes_of, makers_of, variables
from dualcast._ir.primitive import Primitive


def _is_linear(primitive: Primitive) -> bool:
    return primitive is add or (primitive.copies_elements and primitive.first_index is None)


class _Accumulator(NamedTuple):
    """A carry to which each step adds a linear function of some *terms*.

    The terms are products, scatters and sums.
    """

    terms: list[Node]
    #: From the carry and the terms' results to the next carry.
    graph: Graph

    @property
    def stacked(self) -> list[Node]:
        """The terms whose operands must be kept from every step."""
        return [term for term in self.terms if term.primitive is not sum_]


def _is_plain_product(node: Node) -> bool:
    return node.primitive is matmul and all(len(atom.shape) == 2 for atom in node.inputs)


def _is_plain_scatter(node: Node) -> bool:
    is_sum = node.primitive is scatter and node.params["combine"] == "add"
    return is_sum and all(isinstance(atom, Var) for atom in node.inputs)


def _may_sum_later(node: Node) -> bool:
    """In float16, the totals of elements soon overflow, even where each step's sum cancels."""
    return node.primitive is sum_ and any(var.dtype.char in "fd" for var in variables(node.inputs))


class _ScanBody:
    def __init__(self, scan: StagedScan) -> None:
        self.scan, body = scan, scan.body
        self.makers = makers_of(body.nodes)
        self.uses = body.uses()
        self.rows = dict(zip(scan.inputs[2], scan.xs))

    def addends(self, before: Var, after: Atom) -> list[Atom] | None:
        """What is added to ``before`` to give ``after``, if nothing else reads either of them."""
        pending, rest = [after], []
        while pending:
            node = self.makers.get(atom := pending.pop())
            is_own_sum = node and node.primitive is add and self.uses[node.outputs[0]] == 1
            if node and is_own_sum and all(a.shape == atom.shape for a in node.inputs):
                pending += node.inputs
            else:
                rest.append(atom)
        others = [atom for atom in rest if atom is not before]
        return others if self.uses[before] == len(rest) - len(others) == 1 else None

    def total(self, before: Var, after: Atom) -> _Accumulator | None:
        pending = self.addends(before, after) if before.dtype.kind == "f" else None
        terms: dict[Var, Node] = {}
        seen: set[Var] = set()
        while pending:
            node = self.makers.get(atom := pending.pop())
            if node is None:
                if isinstance(atom, Var) or atom != 0:
                    return None
            elif _is_plain_product(node) or _is_plain_scatter(node) or _may_sum_later(node):
                terms[node.outputs[0]] = node
            elif not _is_linear(node.primitive):
                return None
            elif seen.isdisjoint(node.outputs):
                seen.update(node.outputs)
                pending += node.inputs
        if not terms:
            return None
        nodes = [node for node in self.scan.body.nodes if terms.keys().isdisjoint(node.outputs)]
        graph = Graph([before, *terms], nodes, [after]).pruned(effects=False)
        return _Accumulator(list(terms.values()), graph)

    def source(self, atom: Atom) -> tuple[Var, list[Node]]:
        """The value to stack for an operand, and the views that lead from it to the operand."""
        assert isinstance(atom, Var)
        views: list[Node] = []
        while (node := self.makers.get(atom)) and node.primitive.is_view and variables(node.inputs):
            views.insert(0, node)
            (atom,) = variables(node.inputs)
        return atom, views

    def sources(self, terms: Sequence[Node]) -> list[Var]:
        found = [self.source(atom)[0] for term in terms for atom in term.inputs]
        return [var for var in dict.fromkeys(found) if var not in self.rows]

    def wanted(self, totals: Sequence[_Accumulator | None]) -> list[Var]:
        return self.sources([term for total in totals if total for term in total.stacked])

    def affordable(self, totals: list[_Accumulator | None]) -> list[_Accumulator | None]:
        """If the stacks would be too large, leaves in the loop the scatters, then the products."""
        for kind in (scatter, matmul):
            terms = [term for total in totals if total for term in total.terms]
            tables = bytes_of([term.outputs[0] for term in terms if term.primitive is scatter])
            room = MOST_GROWTH * (self.scan.traffic + tables // self.scan.length)
            if bytes_of(self.wanted(totals)) > room:
                totals = [
                    None if total and any(t.primitive is kind for t in total.terms) else total
                    for total in totals
                ]
        return totals

    def stack(self, atom: Atom, stacks: dict[Var, Value]) -> Value:
        var, views = self.source(atom)
        with BatchLevel(self.scan.length) as level:
            batched = level.join([stacks[var]], [True])
            return level.stacked(replay(Graph([var], views, [atom]), batched)[0])

    def over_steps(self, term: Node, stacks: dict[Var, Value], summed: dict[Atom, Value]) -> Value:
        """A term's sum over all steps, from its operands' stacks or from its operand's sum."""
        if term.primitive is matmul:  # the steps join the axis that is summed over
            a, b = (self.stack(atom, stacks) for atom in term.inputs)
            return matmul(transpose(_joined(move_axis(a, 2, 1)), axes=(1, 0)), _joined(b))
        if term.primitive is scatter:
            x, *indices = (self.stack(atom, stacks) for atom in term.inputs)
            rank = max(len(atom.shape) for atom in term.inputs[1:])
            return scatter(x, *(padded(index, rank) for index in indices), **term.params)
        if term.inputs[0] in summed:
            return sum_(summed[term.inputs[0]], **term.params)
        return sum_(self.stack(term.inputs[0], stacks), axes=(0, *shifted(term.params["axes"])))


def _joined(stack: Value) -> Value:
    return reshape_to(stack, (math.prod(stack.shape[:2]), stack.shape[2]))


def run_with_totals_sunk(scan: StagedScan, run: Run) -> list[Value]:
    """The scan's outputs. A carry that only adds up terms is computed afterwards.

    A sum whose operand is not stacked for a product is carried whole, and reduced once at the end.
    Terms that cancel within a step then no longer do, so this is not for a user's own carries.
    """
    body, count, (fixed, carried, rows) = _ScanBody(scan), len(scan.carries), scan.inputs
    room = MOST_GROWTH * scan.traffic
    totals = body.affordable([body.total(*pair) for pair in zip(carried, scan.body.outputs)])
    wanted, terms = body.wanted(totals), [term for total in totals if total for term in total.terms]
    spread = list(dict.fromkeys(t.inputs[0] for t in terms if {*body.sources([t])} - {*wanted}))
    if not terms or bytes_of(spread) > room + bytes_of(carried):
        return run(scan)

    staying = [total is None for total in totals]
    adding = [Node(add, (Var(type_of(x)), x), (Var(type_of(x)),), {}) for x in spread]
    inputs = [*fixed, *pick(carried, staying), *variables([n.inputs[0] for n in adding]), *rows]
    outputs = [*pick(scan.body.outputs, staying), *(node.outputs[0] for node in adding)]
    outputs += [*scan.body.outputs[count:], *wanted]
    step = Graph(inputs, [*scan.body.nodes, *adding], outputs).pruned()
    start = [*pick(scan.carries, staying), *(zeros(type_of(x)) for x in spread)]
    sizes = sum(staying), len(spread), len(scan.body.outputs) - count
    last, sums, ys, kept = split(run(scan._replace(body=step, carries=start)), *sizes)

    stacks, summed = body.rows | dict(zip(wanted, kept)), dict(zip(spread, sums))
    remaining = iter(last)
    return [
        replay(total.graph, [first, *(body.over_steps(t, stacks, summed) for t in total.terms)])[0]
        if total
        else next(remaining)
        for first, total in zip(scan.carries, totals)
    ] + ys


def run_with_products_sunk(scan: StagedScan, run: Run) -> list[Value]:
    """The scan's outputs. One of ``ys`` that is a product with an invariant is made afterwards."""
    body, outputs = _ScanBody(scan), list(scan.body.outputs)
    weights = dict(zip(scan.inputs[0], scan.invariants))
    late: dict[int, Value] = {}
    for i in range(len(scan.carries), len(outputs)):
        node = body.makers.get(outputs[i])
        if node and _is_plain_product(node) and body.uses[node.outputs[0]] == 1:
            a, b = variables(node.inputs)
            if b in weights and bytes_of([a]) <= MOST_GROWTH * scan.traffic:
                outputs[i], late[i] = a, weights[b]
    results = run(scan._replace(body=scan.body.pruned(outputs)))
    for i, b in late.items():
        results[i] = reshape_to(matmul(_joined(results[i]), b), (*results[i].shape[:2], b.shape[1]))
    return results
