"""The entries of a saved module that are not its cells, and those that a saved state may lack."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias, TypeVar

import numpy as np

from dualcast._base.errors import ShapeError
from dualcast._engine.state.cells import State, store

T = TypeVar("T")
#: Modules, each with the dotted name that its entries are under.
Modules: TypeAlias = Sequence[tuple[str, Any]]


def dotted(*names: str) -> str:
    return ".".join(filter(None, names))


def option_entries(modules: Modules) -> list[tuple[str, Any]]:
    return [
        (dotted(name, "_options", key), value)
        for name, module in modules
        for key, value in module.saved_options().items()
    ]


def optional_keys(modules: Modules) -> set[str]:
    cells = {dotted(name, key) for name, module in modules for key in module.optional_keys}
    return cells | {key for key, _ in option_entries(modules)}


def load_with_options(
    entries: Mapping[str, Any], modules: Modules, plan: Callable[[], tuple[dict[State, Any], T]]
) -> T:
    """Give modules their saved options, and then write their cells: all of that, or none.

    Args:
        plan: gives the writes and the result. It runs after the options are loaded, since they
            decide which cells exist.
    """
    before = [(name, x, dict(vars(x))) for name, x in modules if x.saved_options()]
    versions: dict[State, int] = {}
    try:
        for name, module, _ in before:
            start = dotted(name, "_options.")
            keys = [key for key in entries if isinstance(key, str) and key.startswith(start)]
            if keys:
                module.load_options({k.removeprefix(start): _number(k, entries[k]) for k in keys})
        writes, result = plan()
        versions = {cell: cell._version for cell in writes}
        store(writes)
    except BaseException:
        # Ctrl-C may have come just after the commit.
        if all(cell._version == version for cell, version in versions.items()):
            for _, module, attributes in before:
                module.__dict__.clear()
                module.__dict__.update(attributes)
        raise
    return result


def _number(key: str, entry: Any) -> Any:
    if np.ndim(entry):
        raise ShapeError(f"the option {key!r} has shape {np.shape(entry)}", "give one number")
    return entry.item() if hasattr(entry, "item") else entry
