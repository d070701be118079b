"""Copies of modules in which some cells are replaced."""

from __future__ import annotations

import copy
import operator
import types
from collections.abc import Callable
from typing import Any

import numpy as np

from dualcast._base.errors import TracingError
from dualcast._base.trees import flatten, map_leaves
from dualcast._engine.boundary import is_numeric
from dualcast._engine.guards.reach import Reach
from dualcast._engine.state.cells import State
from dualcast._modules.members import MemberSearch, children, class_attributes, members
from dualcast._modules.module import Module


def _cells_of(node: Any) -> set[State]:
    """The cells that a function can read, or that any other object holds."""
    has_code = callable(node) or isinstance(node, types.ModuleType)
    read = Reach([node, None if has_code else getattr(node, "__dict__", None)]).cells
    read = {cell if cell._source is None else cell._source for cell in read}
    return read | {x for _, x in MemberSearch(node).found if isinstance(x, State)}


def with_contents(cell: State, contents: Any) -> State:
    """A new cell like this one."""
    new = object.__new__(type(cell))
    new.__setstate__(cell._settings() | {"_value": contents})
    return new


def rebuilt(tree: Any, replace: Callable[[State], State]) -> Any:
    """A copy of the modules in a tree, with each cell replaced once, so that ties survive."""
    found = {id(member): member for _, member in members(tree)}
    copies = {k: replace(x) if isinstance(x, State) else copy.copy(x) for k, x in found.items()}
    replaced = {x for key, x in found.items() if isinstance(x, State) and copies[key] is not x}
    rebound: list[Any] = []

    def visit(node: Any) -> Any:
        if id(node) in copies:
            return copies[id(node)]
        leaves, structure = flatten(node)
        if structure.kind is not None:
            new = [visit(leaf) for leaf in leaves]
            return node if all(map(operator.is_, new, leaves)) else structure.build(new)
        is_data = is_numeric(node) and not (isinstance(node, np.ndarray) and node.dtype.hasobject)
        if is_data or replaced.isdisjoint(cells := _cells_of(node)):
            return node
        # An opaque holder of cells, such as a bound method or an optimiser's list of parameters.
        # Uncopied, it would go on using the original's. Cells outside the tree stay shared.
        rebound.append(copy.deepcopy(node, {id(cell): cell for cell in cells} | copies))
        return rebound[-1]

    for key, member in found.items():
        if isinstance(member, Module):
            for name, child in children(member) or ():
                object.__setattr__(copies[key], name, visit(child))
            for name, child in class_attributes(member):
                if (new := visit(child)) is not child:
                    object.__setattr__(copies[key], name, new)
    for node in rebound:
        if not replaced.isdisjoint(_cells_of(node)):
            raise TracingError(
                f"cannot copy the module: its attribute {node!r} closes over the original's cells",
                "make that function a method of the module",
            )
    return map_leaves(lambda leaf: copies.get(id(leaf), leaf), tree)
