"""Finds the objects that only some containers keep alive, by trial deletion.

It is the method of CPython's cycle collector: an object with more references than the search has
seen is held from outside, and so is all that it leads to.
"""

from __future__ import annotations

import gc
import sys
from collections import Counter
from collections.abc import Callable, Sequence

#: Bounds the time of a search. What lies beyond counts as held from outside.
_MOST_OBJECTS = 200_000
_HOLD_NOTHING = frozenset([bool, int, float, complex, str, bytes, type(None)])


def held_only_by(holders: Sequence[object], follows: Callable[[object], bool]) -> set[int]:
    """The ids of what would be garbage without ``holders``, among the objects that it follows."""
    objects, links = _explore(holders, follows)
    objects[id(None)] = object()  # to learn how many references this function itself makes
    counts = {key: sys.getrefcount(objects[key]) for key in objects}
    own, seen = counts.pop(id(None)), Counter(key for keys in links.values() for key in keys)
    for key in map(id, holders):
        del counts[key]
    pending = [key for key, count in counts.items() if count - own > seen[key]]
    unheld = set(counts)
    while pending:
        if (key := pending.pop()) in unheld:
            unheld.remove(key)
            pending += links.get(key, ())
    return unheld


def _explore(
    starts: Sequence[object], follows: Callable[[object], bool]
) -> tuple[dict[int, object], dict[int, list[int]]]:
    """The objects within reach by id, and for each the ids of those that it refers to."""
    objects = {id(start): start for start in starts}
    queue, links = list(starts), {}
    for x in queue:
        if len(objects) > _MOST_OBJECTS:
            break
        held = [y for y in gc.get_referents(x) if type(y) not in _HOLD_NOTHING]
        for y in held:
            if id(y) not in objects and follows(y):
                objects[id(y)] = y
                queue.append(y)
        links[id(x)] = [*map(id, held)]
    return objects, links
