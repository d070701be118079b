"""Marks the keys under which a tied (shared) parameter appears in a gradient.

Each module's dict has the parameter's whole gradient. So that a norm or a flat vector can count it
once, those keys share a token. The mark is on the keys since they survive ``jit``, ``tree_map`` and
dict comprehensions, and an array's identity does not.
"""

from __future__ import annotations

import collections
from collections.abc import Iterator, Sequence
from typing import Any, Self

from dualcast._base.trees import Structure, flatten


class TiedName(str):
    """A dotted name. Those that have the same ``tie`` stand for one parameter."""

    tie: object

    def __deepcopy__(self, memo: Any) -> Self:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return str, (str(self),)  # a pickle names no private class


def mark_ties(gradients: Sequence[dict[str, int]]) -> None:
    """In dicts from name to parameter index, tie the names whose index occurs more than once."""
    counts = collections.Counter(index for named in gradients for index in named.values())
    ties = {index: object() for index, count in counts.items() if count > 1}
    for named in gradients if ties else ():
        for name, index in list(named.items()):
            key = name
            if index in ties:
                key = TiedName(name)
                key.tie = ties[index]
            named[key] = named.pop(name)


def dict_keys(structure: Structure, key: Any = None) -> Iterator[Any]:
    """For each leaf, its key if it is an entry of a dict, and else None."""
    if structure.kind is None:
        yield key
    for i, child in enumerate(structure.children):
        yield from dict_keys(child, structure.keys[i] if structure.kind is dict else None)


def repeats(structure: Structure) -> dict[int, int]:
    """For the position of each leaf that repeats an earlier one, the position of that one."""
    first: dict[object, int] = {}
    tied = [(i, key.tie) for i, key in enumerate(dict_keys(structure)) if type(key) is TiedName]
    return {i: first[tie] for i, tie in tied if first.setdefault(tie, i) != i}


def without_repeats(grads: Any) -> Any:
    """Gradients in which a parameter that several modules share has None under its later names."""
    leaves, structure = flatten(grads)
    repeated = repeats(structure)
    if not repeated:
        return grads
    return structure.build(None if i in repeated else leaf for i, leaf in enumerate(leaves))
