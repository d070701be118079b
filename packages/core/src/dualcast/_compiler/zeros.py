"""Which values can never be the selection zero (-0.0), so that no product need test for it.

Such a value is called *computed*. Each primitive says in ``computed_if`` when its output is.
"""

from __future__ import annotations

import operator
from collections.abc import Iterable, Sequence

from dualcast._base.lists import pick
from dualcast._compiler.kernel_ops import is_literal, kernel_while
from dualcast._ir.graph import Atom, Node, Var
from dualcast._ir.loops import propagate
from dualcast._ir.primitive import Params


class ComputedValues:
    """A forward analysis: ``atom in values`` tells whether the atom is known to be computed."""

    def __init__(self) -> None:
        self._known: set[Var] = set()

    def __contains__(self, atom: Atom) -> bool:
        return atom in self._known if isinstance(atom, Var) else not is_literal(atom, -0.0)

    def assume(self, inputs: Iterable[Var]) -> None:
        self._known.update(inputs)

    def follow(self, *nodes: Node) -> None:
        """Take in the next nodes of a graph."""
        for node in nodes:
            for positions in node.primitive.computed_if:
                if all(node.inputs[i] in self for i in positions):
                    self._known.update(node.outputs)


def computed_inputs(params: Params, at_first: Sequence[bool]) -> Sequence[bool]:
    """Which operands of a loop are computed on every trip, given those that are on the first."""
    body = params["body"]

    def through_body(flags: Sequence[bool]) -> list[bool]:
        computed = ComputedValues()
        computed.assume(pick(body.inputs, flags))
        computed.follow(*body.nodes)
        return [atom in computed for atom in body.outputs]

    return propagate(at_first, kernel_while.carries(params), through_body, operator.and_)[0]
