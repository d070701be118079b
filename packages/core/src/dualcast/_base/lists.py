"""Splitting and merging the flat lists that rules pass around."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TypeVar

T = TypeVar("T")


def split(items: Sequence[T], *lengths: int) -> list[list[T]]:
    """Consecutive parts of the given lengths, and then the rest."""
    parts, start = [], 0
    for length in lengths:
        parts.append(list(items[start : start + length]))
        start += length
    return [*parts, list(items[start:])]


def pick(items: Iterable[T], flags: Iterable[bool]) -> list[T]:
    """The items whose flag is set."""
    return [item for item, flag in zip(items, flags) if flag]


def spread(items: Iterable[T], flags: Iterable[bool]) -> list[T | None]:
    """The inverse of :func:`pick`, with None where the flag is not set."""
    remaining = iter(items)
    return [next(remaining) if flag else None for flag in flags]


def present(items: Iterable[object]) -> tuple[bool, ...]:
    """Flags for the items that are not None."""
    return tuple([item is not None for item in items])


def compact(items: Iterable[T | None]) -> list[T]:
    """The items that are not None."""
    return [item for item in items if item is not None]


def either(first: Iterable[bool], second: Iterable[bool]) -> tuple[bool, ...]:
    return tuple([a or b for a, b in zip(first, second)])
