"""Which values of a kernel can never be the selection zero, so that no product need test for it."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from dualcast._compiler.vocabulary import is_literal
from dualcast._ir.graph import Atom, Graph, Node, Var


def is_computed(atom: Atom, computed: Collection[Var]) -> bool:
    return atom in computed if isinstance(atom, Var) else not is_literal(atom, -0.0)


def computed_values(nodes: Sequence[Node], given: Collection[Var] = ()) -> set[Var]:
    """Those that are given, and all that follow from them or from nothing."""
    found = set(given)
    for node in nodes:
        flags = [is_computed(atom, found) for atom in node.inputs]
        match node.primitive.name:
            case "add":  # only -0.0 + -0.0 is -0.0
                follows = any(flags)
            case "subtract" | "times":
                follows = flags[0]
            case "select" | "scale":
                follows = all(flags[-2:])
            case _:
                follows = False
        found.update(node.outputs if follows else ())
    return found


def computed_inputs(body: Graph, at_first: Sequence[bool]) -> list[bool]:
    """Which operands of a loop are computed on every trip, given those that are on the first."""
    flags, invariants = list(at_first), len(body.inputs) - len(body.outputs)
    while True:
        found = computed_values(body.nodes, [v for v, flag in zip(body.inputs, flags) if flag])
        kept = [True] * invariants + [is_computed(atom, found) for atom in body.outputs]
        if (fewer := [a and b for a, b in zip(flags, kept)]) == flags:
            return flags
        flags = fewer
