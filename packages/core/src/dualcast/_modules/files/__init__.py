"""``save`` and ``load``: trees in safetensors files."""

from __future__ import annotations

import os
from typing import Any

from dualcast._base.errors import DTypeError, TracingError
from dualcast._engine.levels import innermost
from dualcast._engine.state.cells import commit_lock
from dualcast._engine.state.interrupts import recovering
from dualcast._modules.files import file_format, shards, storage
from dualcast._modules.files.load_into import fill_tree
from dualcast._modules.files.tree_paths import with_state_dicts


@recovering
def save(path: str | os.PathLike[str], tree: Any) -> None:
    """Write a tree of modules, optimisers, cells, arrays, numbers and strings to one file.

    The file is replaced in one step: if the save fails or is killed, the old file stays whole.
    A lone module's keys are those of its ``state_dict``, so PyTorch can load it.
    """
    path = _checked(path, "save", "dc.save(path, tree)")
    with commit_lock:  # so that no other thread's step lands between two cells
        tensors, metadata = file_format.encode(tree)
    storage.write(path, tensors, metadata)


@recovering
def load(path: str | os.PathLike[str], into: Any = None) -> Any:
    """The tree in a file from :func:`save`, or the dict of arrays in any other safetensors file.

    A file from :func:`save` that has been damaged raises.

    Args:
        path: a file, the JSON index of weights in shards, or a folder with one of either.
        into: a tree like the saved one. Its modules and cells are filled in place, and keep their
            dtypes and devices. The result is that tree, with the saved values in place of its
            plain arrays and numbers. If anything does not fit, nothing is changed. Without it,
            modules come back as their state dicts, and cells as their contents.
    """
    path = _checked(path, "load", "dc.load(path, into=tree)")
    if os.path.isdir(path):
        path = shards.weights_in(path)
    saved = shards.joined(path) if shards.is_index(path) else file_format.read(path)
    return with_state_dicts(saved) if into is None else fill_tree(into, saved, path)


def _checked(path: Any, who: str, usage: str) -> str:
    if not isinstance(path, str | bytes | os.PathLike):
        raise DTypeError(f"{who} needs a path, and got a {type(path).__name__}", f"write {usage}")
    level = innermost.get()
    if level is not None:
        raise TracingError(
            f"{who} was called inside {level.name}, which does not run its function exactly once "
            "a call",
            f"call {who} outside it; has_aux=True brings values out of a gradient",
        )
    return os.fsdecode(path)
