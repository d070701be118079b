"""The dotted names of the parts of a tree, on which saving and loading agree."""

from __future__ import annotations

import collections
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from dualcast._base.errors import ArgumentError
from dualcast._base.trees import map_leaves, one_level
from dualcast._engine.state.cells import State
from dualcast._modules.module import Module

#: Far beyond any real tree, and well within what Python's recursion can read back.
DEEPEST = 64


class SavedModule(dict[str, Any]):
    """A module as it comes from a file: the contents of each cell, by the cell's name."""


class TreePath(NamedTuple):
    """The keys that lead from the root of a tree to one of its parts."""

    path: tuple[Any, ...] = ()
    in_module: bool = False

    @property
    def name(self) -> str:
        return ".".join(map(str, self.path))

    def __str__(self) -> str:
        return repr(self.name) if self.path else "the whole tree"


ROOT = TreePath()


def parts(node: Any, place: TreePath) -> list[tuple[Any, TreePath]] | None:
    """The children of a container or the persistent cells of a module. None for anything else."""
    if len(place.path) > DEEPEST:
        raise ArgumentError(
            f"the tree holds itself, or is more than {DEEPEST} levels deep, at {place}",
            "give a tree without cycles",
        )
    if isinstance(node, Module | SavedModule):
        cells = node._persistent() if isinstance(node, Module) else node.items()
        return [(cell, TreePath((*place.path, name), True)) for name, cell in cells]
    opened = None if node is None else one_level(node)
    if opened is None:
        return None
    keys, children = opened
    if isinstance(node, tuple | list):
        # A state_dict counts the fields of a namedtuple.
        keys = (not place.in_module and getattr(node, "_fields", ())) or tuple(range(len(node)))
    return [
        (child, TreePath((*place.path, key), place.in_module)) for key, child in zip(keys, children)
    ]


def walk(node: Any, place: TreePath = ROOT) -> Iterator[tuple[TreePath, Any]]:
    """Every part of a tree, containers too. A cell stands for its contents."""
    node = node.value if isinstance(node, State) else node
    yield place, node
    for child, where in parts(node, place) or ():
        yield from walk(child, where)


def leaves(tree: Any) -> Iterator[tuple[TreePath, Any]]:
    """The parts of a tree that are neither containers nor None."""
    return ((place, x) for place, x in walk(tree) if x is not None and parts(x, place) is None)


def is_blank(node: Any) -> bool:
    """Whether this is None or an empty container: state that has yet to be made."""
    opened = one_level(node)
    return opened is not None and not list(opened[1])


def shared_names(tree: Any) -> set[str]:
    """The names that several parts have, as in ``{"a.b": x, "a": {"b": y}}``."""
    counts = collections.Counter(place.name for place, _ in walk(tree))
    return {name for name, count in counts.items() if count > 1}


def with_state_dicts(saved: Any) -> Any:
    """A tree from a file, with each module as its ``state_dict``."""

    def state_dict(module: SavedModule) -> dict[str, Any]:
        return {place.name: np.asarray(node) for place, node in leaves(module)}

    return map_leaves(lambda x: state_dict(x) if isinstance(x, SavedModule) else x, saved)
