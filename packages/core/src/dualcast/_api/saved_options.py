"""The entries of a saved module that are not its cells, and those that a saved state may lack."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from dualcast._base.errors import ShapeError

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


@contextlib.contextmanager
def options_from(entries: Mapping[str, Any], modules: Modules) -> Iterator[None]:
    """Give modules their saved options, which decide what cells they have. Undone on an error."""
    before = [
        (name, module, dict(vars(module))) for name, module in modules if module.saved_options()
    ]
    try:
        for name, module, _ in before:
            start = dotted(name, "_options.")
            keys = [key for key in entries if isinstance(key, str) and key.startswith(start)]
            if keys:
                module.load_options({k.removeprefix(start): _number(k, entries[k]) for k in keys})
        yield
    except BaseException:
        for _, module, attributes in before:
            module.__dict__.clear()
            module.__dict__.update(attributes)
        raise


def _number(key: str, entry: Any) -> Any:
    if np.ndim(entry):
        raise ShapeError(f"the option {key!r} has shape {np.shape(entry)}", "give one number")
    return entry.item() if hasattr(entry, "item") else entry
