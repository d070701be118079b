"""The interface of the loop primitives, and the analyses that all loops share.

A loop's operands come in three groups, any of which may be empty:

- *invariants*, which every trip gets unchanged;
- *carries*, which each trip gets from the one before;
- *xs*, of which each trip gets one slice.

Its outputs are the last carries, and then *ys*, of which each trip gives one slice. Each graph
that it holds has one input for each operand. The graph named ``test``, if there is one, says
whether to take another trip. Any other has one output for each of the loop's outputs.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeVar

from dualcast._base.lists import split
from dualcast._ir.graph import Graph, Node, Var
from dualcast._ir.primitive import Params, Primitive

T = TypeVar("T")
R = TypeVar("R")


class LoopPrimitive(Primitive):
    """A primitive that runs a graph repeatedly. The defaults describe a ``while`` loop."""

    #: The loop must keep a carry even if it runs only for its effects.
    needs_carry = False

    def carries(self, params: Params) -> range:
        """The carries' positions among the operands. Invariants precede them, and xs follow."""
        body = params["body"]
        return range(len(body.inputs) - len(body.outputs), len(body.inputs))

    def groups(self, items: Sequence[T], params: Params) -> list[list[T]]:
        """The invariants, carries and xs, from one item for each operand."""
        carries = self.carries(params)
        return split(items, carries.start, len(carries))

    def graphs(self, params: Params) -> dict[str, Graph]:
        """The graphs by name. A loop that builds its graph at run time has none."""
        return {name: value for name, value in params.items() if isinstance(value, Graph)}

    def rebuilt(
        self, params: Params, graphs: Mapping[str, Graph], invariants: int, carries: int
    ) -> Params:
        """The parameters of the same loop over other graphs, with groups of these sizes."""
        return {**params, **graphs}

    def narrowed(
        self,
        params: Params,
        graphs: Mapping[str, Graph],
        operands: Sequence[bool],
        outputs: Sequence[bool],
    ) -> Params:
        """Like :meth:`rebuilt`, for graphs that have only the flagged operands and outputs."""
        invariants, carries, _ = self.groups(operands, params)
        return self.rebuilt(params, graphs, sum(invariants), sum(carries))


class BranchPrimitive(Primitive):
    """Its first operand picks the graph ``if_true`` or ``if_false``, which takes the others."""


def carry_fixpoint(
    start: Iterable[T],
    trip: Callable[[tuple[T, ...]], tuple[Iterable[T], R]],
    join: Callable[[Any, Any], T] = operator.or_,
) -> tuple[tuple[T, ...], R]:
    """A fact about each carry that holds on every trip, and what ``trip`` made of those facts.

    Args:
        start: the facts before the first trip, such as whether each carry has a tangent.
        trip: from the facts before a trip to those after it, and any by-product.
        join: the fact that covers two others. It must only ever widen, so that this ends.
    """
    facts = tuple(start)
    while True:
        after, result = trip(facts)
        joined = tuple(map(join, facts, after))
        if joined == facts:
            return facts, result
        facts = joined


def propagate(
    operands: Sequence[T],
    carries: range,
    through_body: Callable[[tuple[T, ...]], Sequence[T]],
    join: Callable[[Any, Any], T] = operator.or_,
) -> tuple[tuple[T, ...], tuple[T, ...]]:
    """Forward data-flow analysis: the facts about a body's inputs on any trip, and the outputs.

    Args:
        through_body: from facts about the body's inputs to facts about its outputs.
        join: as for :func:`carry_fixpoint`.
    """
    invariants, start, xs = split(operands, carries.start, len(carries))

    def trip(facts: tuple[T, ...]) -> tuple[Sequence[T], Sequence[T]]:
        outputs = through_body((*invariants, *facts, *xs))
        return outputs[: len(facts)], outputs[len(facts) :]

    facts, ys = carry_fixpoint(start, trip, join)
    return (*invariants, *facts, *xs), (*facts, *ys)


def invariant_values(
    body: Graph, invariants: Iterable[Var], may_move: Callable[[Node], bool] = lambda node: True
) -> set[Var]:
    """These inputs of a body, and all that the nodes which may move compute from them alone."""
    found = set(invariants)
    for node in body.nodes:
        if all(atom in found for atom in node.inputs if isinstance(atom, Var)) and may_move(node):
            found.update(node.outputs)
    return found
