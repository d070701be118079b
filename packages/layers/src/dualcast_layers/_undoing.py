"""Undoes a plain call that fails. Under a transform, nothing would have been committed."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

import dualcast as dc

_DATA = (int, float, str, np.generic, np.ndarray)


def _inside(node: Any) -> Iterable[Any]:
    if isinstance(node, dc.Module):
        # Not vars, after which jit would have to watch every attribute that it can reach.
        return [object.__getstate__(node)]
    if isinstance(node, dict):
        return node.values()
    # A log of losses may be long, and holds no cells.
    return node if node and not isinstance(node[0], _DATA) else ()


def _state_cells(module: dc.Module) -> Iterator[dc.State]:
    pending: list[Any] = [module]
    seen = {}
    while pending:
        for child in _inside(pending.pop()):
            if isinstance(child, (dc.Module, dict, list, tuple)):
                if id(child) not in seen:
                    seen[id(child)] = child
                    pending.append(child)
            elif isinstance(child, dc.State) and not isinstance(child, dc.Parameter):
                yield child


@contextlib.contextmanager
def undone_on_error(module: dc.Module) -> Iterator[None]:
    """An assignment replaces a cell's contents, so keeping the old ones costs no copy."""
    before = {cell: cell.value for cell in _state_cells(module)}
    try:
        yield
    except BaseException:
        for cell, contents in before.items():
            if cell.value is not contents:
                cell.value = contents
        raise
