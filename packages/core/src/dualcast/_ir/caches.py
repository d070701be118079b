"""Caches that do not keep the user's objects alive.

An entry that is found by the identity of some objects, its *owners*, is useless once the program
has dropped one of them. Weak references cannot tell when that is, since a trace has to hold a
model's cells and attributes, and those may lead back to the model. So the caches ask which owners
only they still reach, whenever one meets a new owner and at each full garbage collection.
"""

from __future__ import annotations

import functools
import gc
import sys
import types
import weakref
from collections.abc import Callable, Hashable, Set
from typing import Any, Generic, NamedTuple, Protocol, TypeVar, cast

from dualcast._base.reachability import held_only_by
from dualcast._base.types import F
from dualcast._ir.graph import Graph
from dualcast._ir.primitive import Primitive


class Entry(Protocol):
    @property
    def owners(self) -> Set[int]:
        """The ids of objects that the entry holds, and that a lookup needs in order to find it."""


E = TypeVar("E", bound=Entry)

#: The caches that have had an entry with owners.
_caches: weakref.WeakValueDictionary[int, OwnedCache[Any]] = weakref.WeakValueDictionary()


class OwnedCache(dict[Hashable, list[E]], Generic[E]):
    """Lists of entries by key, the newest first. When it is full, the oldest keys go.

    A garbage collection may remove entries at any moment, so loops run over copies. Threads that
    race can at worst lose an entry.
    """

    def add(self, key: Hashable, entry: E, most: int, most_a_key: int = 1) -> None:
        self[key] = [entry, *self.pop(key, ())][:most_a_key]
        kept = self.copy()
        excess = sum(map(len, kept.values())) - most
        for old in kept:
            if excess <= 0:
                break
            excess -= len(self.pop(old, ()))
        if entry.owners:
            self.watch()

    def watch(self) -> None:
        """Register this cache with :func:`release_unused`."""
        _caches[id(self)] = self
        if _around_collection not in gc.callbacks:
            gc.callbacks.append(_around_collection)

    def owners(self) -> set[int]:
        return {i for entries in self.copy().values() for entry in entries for i in entry.owners}

    def make_way_for(self, owners: Set[int]) -> None:
        """Release unused entries if these owners are new: they may replace earlier models."""
        if owners and not owners <= (known := self.owners()) and known - owners:
            release_unused()

    def drop(self, owners: Set[int]) -> None:
        for key, entries in self.copy().items():
            kept = [entry for entry in entries if owners.isdisjoint(entry.owners)]
            if not kept:
                self.pop(key, None)
            elif len(kept) < len(entries):
                self[key] = kept


def release_unused() -> None:
    """Drop the entries of which an owner is held by nothing but these caches.

    A wrong guess costs only memory or a second trace, since an entry holds its owners.
    """
    caches = [cache for ref in _caches.valuerefs() if (cache := ref()) is not None]
    owners = {i for cache in caches for i in cache.owners()}
    if owners and (unused := owners & held_only_by(caches, _may_lead_to_owners)):
        for cache in caches:
            cache.drop(unused)


def _around_collection(phase: str, info: dict[str, int]) -> None:
    """Release entries around a full garbage collection.

    Before it, so that it can free the owners; and after it, since garbage may have held them.
    """
    may_find = phase == "start" or info["collected"]
    if may_find and info["generation"] == 2 and not sys.is_finalizing():
        release_unused()


class GraphRunner:
    """The base of compiled programs, which hold nothing of the user's that their graphs do not."""

    _graph: Graph


def _may_lead_to_owners(x: Any) -> bool:
    """Keeps the search out of what the whole program shares, and out of compiled code."""
    kind = type(x)
    if kind is dict:
        return "__spec__" not in x  # a module's globals
    if issubclass(kind, (Graph, GraphRunner)):
        return bool((x if kind is Graph else x._graph).owners)
    is_shared = issubclass(kind, (type, types.ModuleType, types.CodeType, Primitive))
    return not (is_shared or str(kind.__module__).startswith("dualcast._backend"))


class _Result(NamedTuple):
    value: Any
    owners: Set[int]


def cached_by_graph(most: int) -> Callable[[F], F]:
    """``lru_cache`` for a function of graphs, which may hold the user's functions."""

    def decorate(function: F) -> F:
        shared, owned = functools.lru_cache(most)(function), OwnedCache[_Result]()

        @functools.wraps(function)
        def lookup(*args: Any) -> Any:
            owners = [i for x in args if type(x) is Graph for i in x.owners]
            if not owners:
                return shared(*args)
            for result in owned.get(args, ()):
                return result.value
            owned.make_way_for(set(owners))
            owned.add(args, result := _Result(function(*args), set(owners)), most)
            return result.value

        lookup.cache_info = shared.cache_info  # type: ignore[attr-defined]
        return cast(F, lookup)

    return decorate
