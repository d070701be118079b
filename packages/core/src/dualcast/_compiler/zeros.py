"""Which values of a kernel can never be the selection zero, so that no product need test for it."""

from __future__ import annotations

import operator
from collections.abc import Callable, Collection, Sequence
from typing import TypeVar

from dualcast._base.lists import pick
from dualcast._compiler.kernel_ops import is_literal, kernel_while, times
from dualcast._engine.ops.chain import add, scale, select
from dualcast._engine.ops.scalar import subtract
from dualcast._ir.graph import Atom, Node, Var
from dualcast._ir.loops import propagate
from dualcast._ir.primitive import Params, Primitive

T = TypeVar("T")


def is_computed(atom: Atom, computed: Collection[Var]) -> bool:
    return atom in computed if isinstance(atom, Var) else not is_literal(atom, -0.0)


def gives_computed(primitive: Primitive, operands: Sequence[T], test: Callable[[T], bool]) -> bool:
    """Whether a result is computed, given a test of that for the operands."""
    if primitive is add:  # only -0.0 + -0.0 is -0.0
        return any(map(test, reversed(operands)))
    if primitive is subtract or primitive is times:
        return test(operands[0])
    return (primitive is select or primitive is scale) and all(map(test, operands[-2:]))


def computed_values(nodes: Sequence[Node], given: Collection[Var] = ()) -> set[Var]:
    """Those that are given, and all that follow from them or from nothing."""
    found = set(given)
    for node in nodes:
        if gives_computed(node.primitive, node.inputs, lambda atom: is_computed(atom, found)):
            found.update(node.outputs)
    return found


def computed_inputs(params: Params, at_first: Sequence[bool]) -> Sequence[bool]:
    """Which operands of a loop are computed on every trip, given those that are on the first."""
    body = params["body"]

    def through_body(flags: Sequence[bool]) -> list[bool]:
        found = computed_values(body.nodes, pick(body.inputs, flags))
        return [is_computed(atom, found) for atom in body.outputs]

    return propagate(at_first, kernel_while.carries(params), through_body, operator.and_)[0]
