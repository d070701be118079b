"""The entry points of installed distributions, as ``importlib.metadata`` finds them.

Importing and querying that module takes as long as compiling a first kernel. So where distributions
are plain folders on ``sys.path``, as installers leave them, their files are read directly.
"""

from __future__ import annotations

import functools
import importlib
import os
import sys
from collections.abc import Iterator
from importlib.machinery import PathFinder
from typing import Any, NamedTuple


class EntryPoint(NamedTuple):
    name: str
    #: ``module`` or ``module:attribute``, with any extras in brackets.
    value: str

    def load(self) -> Any:
        module, _, path = self.value.partition("[")[0].partition(":")
        names = path.strip().split(".") if path else []
        return functools.reduce(getattr, names, importlib.import_module(module.strip()))


def entry_points(group: str) -> set[EntryPoint]:
    if "importlib.metadata" not in sys.modules and _are_all_in_folders():
        return {entry for record in _records() for entry in _entries(record, group)}
    from importlib import metadata

    return {EntryPoint(entry.name, entry.value) for entry in metadata.entry_points(group=group)}


def _are_all_in_folders() -> bool:
    """Whether no distribution can be in an archive or an egg, or have a finder of its own."""
    finders = [finder for finder in sys.meta_path if hasattr(finder, "find_distributions")]
    return finders == [PathFinder] and all(
        isinstance(path, str) and not path.lower().endswith(".egg") and not os.path.isfile(path)
        for path in sys.path
    )


def _records() -> Iterator[str]:
    """The metadata folders. If two distributions share a name, the first on the path wins."""
    seen = set()
    for path in sys.path:
        try:
            children = os.listdir(path or ".")
        except (OSError, ValueError):
            continue
        for child in children:
            stem, suffix = os.path.splitext(child.lower())
            name = stem.partition("-")[0].replace(".", "_")
            if suffix in (".dist-info", ".egg-info") and name not in seen:
                seen.add(name)
                yield os.path.join(path, child)


def _entries(record: str, group: str) -> Iterator[EntryPoint]:
    try:
        with open(os.path.join(record, "entry_points.txt"), "rb") as file:
            lines = file.read().decode(errors="replace").splitlines()
    except OSError:
        return
    section = None
    for line in map(str.strip, lines):
        if line.startswith("[") and line.endswith("]"):
            section = line.strip("[]")
        elif section == group and line and not line.startswith("#"):
            name, _, value = line.partition("=")
            yield EntryPoint(name.strip(), value.strip())
