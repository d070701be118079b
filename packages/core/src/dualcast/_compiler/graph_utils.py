"""Small helpers for passes: a graph's variables, the nodes that make them, and their sizes."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TypeAlias

from dualcast._base.types import type_of
from dualcast._ir.graph import Atom, Node, Var

#: The node that defines each variable. Any atom may be looked up.
#: Inputs and literals have no maker.
Makers: TypeAlias = dict[Atom, Node]


def makers_of(nodes: Iterable[Node]) -> Makers:
    return {var: node for node in nodes for var in node.outputs}


def variables(atoms: Iterable[Atom]) -> list[Var]:
    return [atom for atom in atoms if isinstance(atom, Var)]


def bytes_of(atoms: Iterable[Atom]) -> int:
    return sum(type_of(atom).size * atom.dtype.itemsize for atom in atoms)
