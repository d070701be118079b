"""Undoes the writes of a call that fails, without the copies that a frame would make."""

from __future__ import annotations

import functools
from typing import Any, cast

import numpy as np

from dualcast._base.trees import flatten, map_leaves
from dualcast._base.types import F
from dualcast._engine.handles import Traced, handle
from dualcast._engine.snapshots import private, same_bits
from dualcast._engine.state.cells import (
    Frame,
    State,
    commit_lock,
    current_frame,
    current_log,
    peek,
    store,
)


def _kept(leaf: Any) -> Any:
    """A copy to restore from, since ``cell.value += 1`` changes the old contents in place."""
    if isinstance(leaf, Traced):
        return handle(leaf._now, leaf._weak)
    return private(leaf) if type(leaf) is np.ndarray else leaf


def _is_same(leaf: Any, kept: Any) -> bool:
    if isinstance(leaf, Traced) and isinstance(kept, Traced):
        return leaf._now is kept._now
    return leaf is kept or (type(leaf) is type(kept) is np.ndarray and same_bits(leaf, kept))


def _is_unchanged(cell: State, kept: Any) -> bool:
    (now, structure), (then, old_structure) = flatten(peek(cell)), flatten(kept)
    return structure == old_structure and all(map(_is_same, now, then))


class UndoLog(dict[State, tuple[Any, int, int]]):
    """For each cell that a call has used: its contents and version before, and its version after.

    A version that the log does not know is another thread's commit, which is never undone.
    """

    __slots__ = ("frame",)
    #: The frame that the call began in. One that began inside the call is not committed yet.
    frame: Frame | None

    def note(self, cell: State, commits: int = 0, replaced: bool = False) -> None:
        """Record a cell before its contents are given out, or ``replaced``, which needs no copy.

        Args:
            commits: by how much its version is about to rise.
        """
        if current_frame.get() is not self.frame or cell._ambient:
            return
        version, entry = cell._version, self.get(cell)
        if entry is None or (self.frame is None and entry[2] < version):
            kept = peek(cell)
            if not replaced:
                is_leaf = isinstance(kept, (np.ndarray, Traced))
                kept = _kept(kept) if is_leaf else map_leaves(_kept, kept)
            self[cell] = kept, version, version + commits
        elif commits:
            self[cell] = entry[0], entry[1], version + commits

    def extend(self, inner: UndoLog) -> None:
        """Take over the entries of a call inside this one. It may be repeated."""
        for cell, (kept, before, after) in list(inner.items()):
            entry = self.get(cell)
            follows = entry is not None and (self.frame is not None or entry[2] >= before)
            self[cell] = (entry[0], entry[1], after) if entry and follows else (kept, before, after)

    def undo(self) -> None:
        with commit_lock:
            store(
                {
                    cell: kept
                    for cell, (kept, _, after) in list(self.items())
                    if (self.frame is not None or cell._version == after)
                    and not _is_unchanged(cell, kept)
                }
            )


def all_or_nothing(function: F) -> F:
    """Decorator: if the function raises, the cells that it wrote get their old contents back."""

    @functools.wraps(function)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        outer, log = current_log.get(), UndoLog()
        log.frame = current_frame.get()
        is_nested = outer is not None and outer.frame is log.frame
        try:
            current_log.set(log)
            result = function(*args, **kwargs)
            if is_nested and log:
                outer.extend(log)
            return result
        except BaseException:
            log.undo()
            if is_nested:
                outer.extend(log)
            raise
        finally:
            current_log.set(outer)

    return cast(F, wrapper)
