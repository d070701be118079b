"""``load(path, into=tree)``. Nothing is assigned until all of it has been checked."""

from __future__ import annotations

import copy
from collections.abc import Hashable
from typing import Any

import numpy as np

from dualcast._base.bytecode.versions import ANY_DICT
from dualcast._base.errors import ArgumentError, DTypeError, ShapeError
from dualcast._base.trees import flatten, map_leaves
from dualcast._base.types import PYTHON_NUMBERS
from dualcast._engine.boundary import is_array, lower
from dualcast._engine.state.cells import Parameter, State, stored_leaf
from dualcast._engine.transfers import moved, placed_like
from dualcast._modules.files.tree_paths import (
    ROOT,
    TreePath,
    is_blank,
    leaves,
    parts,
    shared_names,
    walk,
    with_state_dicts,
)
from dualcast._modules.members import members
from dualcast._modules.module import Module, modules_among
from dualcast._modules.saved_options import load_with_options, optional_keys

_ABSENT = object()
_SAME_TREE = "pass the tree that was saved; None stands for a part to take as it is"
_AS_SAVED = "build the model and the optimiser as they were when they were saved"


def fill_tree(into: Any, saved: Any, path: str) -> Any:
    """``into`` with the values of ``saved``. Its cells are written in place, all or none."""
    outermost = [(place.name, node) for place, node in walk(into) if isinstance(node, Module)]
    modules = [x for name, module in outermost for x in modules_among(members(module, name))]

    def plan() -> tuple[dict[State, Any], Any]:
        loader = _TreeLoader(into, saved, path)
        tree = loader.visit(into, ROOT, None)
        loader.require_complete(optional_keys(modules))
        return loader.writes, tree

    return load_with_options({place.name: node for place, node in walk(saved)}, modules, plan)


class _TreeLoader:
    """Parts are matched by dotted name, so a flat file from PyTorch fits a nested tree."""

    def __init__(self, into: Any, saved: Any, path: str) -> None:
        self.path = path
        self._shared = shared_names(into) | shared_names(saved)
        self._saved = {self._key(place): node for place, node in walk(saved)}
        self._unused = {self._key(place): place.name for place, _ in leaves(saved)}
        self._missing: list[tuple[str, State | None]] = []
        self.writes: dict[State, Any] = {}
        self._written_as: dict[State, TreePath] = {}
        #: State that exists only in the file goes to the device of the parameters.
        self._home = next((lower(x) for _, x in members(into) if isinstance(x, Parameter)), None)

    def _key(self, place: TreePath) -> Hashable:
        return place.path if place.name in self._shared else place.name

    def _peek(self, place: TreePath) -> Any:
        return self._saved.get(self._key(place), _ABSENT)

    def visit(self, node: Any, place: TreePath, cell: State | None) -> Any:
        """What takes the place of ``node``, which may be part of the contents of ``cell``."""
        if isinstance(node, State):
            self._cell(node, place)
            return node
        found = self._peek(place)
        may_empty = cell is not None and not isinstance(cell, Parameter)
        if is_blank(node) or (may_empty and is_blank(found)):
            return node if found is _ABSENT else self._as_saved(node, found, place, cell)
        children = parts(node, place)
        if children is None:
            return self._leaf(node, found, place, cell)
        new = [self.visit(child, where, cell) for child, where in children]
        return node if isinstance(node, Module) else flatten(node)[1].top().build(new)

    def _cell(self, cell: State, place: TreePath) -> None:
        """A tied cell needs only one of its names, which is all that PyTorch's helper saves."""
        before = len(self._missing)
        contents = self.visit(cell.value, place, cell)
        if len(self._missing) > before or (is_blank(contents) and self._peek(place) is _ABSENT):
            return
        first = self._written_as.setdefault(cell, place)
        if first is not place and not _same(self.writes[cell], contents):
            raise ArgumentError(
                f"{first} and {place} are one cell in the model, but differ in {self.path!r}",
                "untie them, or choose one: model.load_state_dict(dc.load(path))",
            )
        self.writes[cell] = contents

    def _as_saved(self, node: Any, found: Any, place: TreePath, cell: State | None) -> Any:
        """Take the file's structure where it or the live tree has None or an empty container."""
        kind = dict if isinstance(node, ANY_DICT) else tuple | list
        if cell is None and node is not None and not isinstance(found, kind):
            raise self._wrong_kind(place, found, node)
        for where, _ in walk(found, place):
            self._unused.pop(self._key(where), None)
        found = with_state_dicts(found)
        if cell is not None:
            return map_leaves(lambda leaf: self._new_content(leaf, place), found)
        if isinstance(node, dict):  # it may be a defaultdict
            node = copy.copy(node)
            node.update(found)
            return node
        return type(node)(found) if type(node) in (tuple, list, *ANY_DICT) else found

    def _new_content(self, leaf: Any, place: TreePath) -> Any:
        if isinstance(leaf, str):
            raise DTypeError(f"{place} in {self.path!r} holds text, unlike a cell", _AS_SAVED)
        if type(leaf) in PYTHON_NUMBERS:
            return leaf
        array = np.asarray(leaf)
        return array if self._home is None else _on_device_of(array, self._home)

    def _leaf(self, old: Any, found: Any, place: TreePath, cell: State | None) -> Any:
        if not (is_array(old) or type(old) in (*PYTHON_NUMBERS, str)):
            raise DTypeError(
                f"cannot load into {place}, which is a {type(old).__name__}", _SAME_TREE
            )
        if found is _ABSENT or parts(found, place):
            self._missing.append((place.name, cell))
            return old
        self._unused.pop(self._key(place), None)
        if isinstance(old, str) or isinstance(found, str) or is_blank(found):
            if found is None and cell is None and not is_array(old):
                return None
            if not (isinstance(old, str) and isinstance(found, str)):
                raise self._wrong_kind(place, found, old)
            return found
        array = np.asarray(found)
        like = (
            np.asarray(old)
            if isinstance(old, (*PYTHON_NUMBERS, np.ndarray, np.generic))
            else lower(old)
        )
        if array.shape != like.shape:
            raise ShapeError(
                f"{place} has shape {array.shape} in {self.path!r}, but {like.shape} is needed",
                _AS_SAVED,
            )
        if type(old) in PYTHON_NUMBERS:  # outside a cell, a number has no type to keep
            return (array if cell is None else self._cast(array, like.dtype, place)).item()
        array = self._cast(array, like.dtype, place)
        return array[()] if isinstance(old, np.generic) else _on_device_of(array, like)

    def _cast(self, array: Any, dtype: np.dtype[Any], place: TreePath) -> np.ndarray[Any, Any]:
        """Floats may be rounded to fewer digits. Nothing else may be lost."""
        if array.dtype == dtype:
            return array
        if array.dtype.kind in "biu" or np.can_cast(array.dtype, dtype, "same_kind"):
            with np.errstate(all="ignore"):
                new = array.astype(dtype)
                if array.dtype.kind in "biu":
                    kept = (new == array) & (new.real.astype(array.dtype) == array)
                else:
                    kept = np.isfinite(new) == np.isfinite(array)
            if kept.all():
                return new
        raise DTypeError(
            f"{place} is {array.dtype} in {self.path!r}, and {dtype} cannot hold its values",
            f"{_AS_SAVED}, or convert what dc.load(path) returns",
        )

    def _wrong_kind(self, place: TreePath, found: Any, old: Any) -> DTypeError:
        return DTypeError(
            f"{place} is a {type(found).__name__} in {self.path!r}, but a {type(old).__name__} is "
            "needed",
            _SAME_TREE,
        )

    def require_complete(self, optional: set[str]) -> None:
        missing = [n for n, cell in self._missing if cell not in self.writes and n not in optional]
        unexpected = list(self._unused.values())
        if missing or unexpected:
            raise ArgumentError(
                f"{self.path!r} does not fit: missing keys {_some(missing)}, unexpected keys "
                f"{_some(unexpected)}",
                f"{_AS_SAVED}; to load a part, model.load_state_dict(dc.load(path), strict=False)",
            )


def _on_device_of(array: np.ndarray[Any, Any], like: Any) -> Any:
    """Place an array as ``load_state_dict`` does, but with no copy: nobody else holds it."""
    return stored_leaf(placed_like(array, like), weak=False)


def _same(a: Any, b: Any) -> bool:
    (these, one), (those, other) = flatten(a), flatten(b)
    return one == other and all(
        np.array_equal(moved(lower(x), "numpy"), moved(lower(y), "numpy"), equal_nan=True)
        for x, y in zip(these, those)
    )


def _some(names: list[str], most: int = 10) -> str:
    return f"{names[:most]} and {len(names) - most} more" if len(names) > most else str(names)
