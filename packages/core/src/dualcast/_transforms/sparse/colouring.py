"""Groups of columns that share no row, so that one tangent can stand for all of a group."""

from __future__ import annotations

import functools
import itertools
from typing import Any, Literal, TypeAlias

import numpy as np

from dualcast._transforms.sparse.patterns import Pattern

Mode: TypeAlias = Literal["forward", "reverse"]
Colours: TypeAlias = np.ndarray[Any, Any]


def _greedy(lines: Pattern) -> Colours:
    """For each row of a CSR array, the lowest colour that no earlier row that meets it has.

    An empty row gets -1. In its natural order, a band gets as few colours as it is wide.
    """
    taken, colours = [0] * lines.shape[1], []  # the colours in each column, as bits
    indices = lines.indices.tolist()
    for start, end in itertools.pairwise(lines.indptr.tolist()):
        crossed, forbidden = indices[start:end], 0
        for i in crossed:
            forbidden |= taken[i]
        free = ~forbidden & (forbidden + 1)
        for i in crossed:
            taken[i] |= free
        colours.append(free.bit_length() - 1 if crossed else -1)
    return np.array(colours, int)


class Colouring:
    """A pattern, with colours for its columns (forward mode) or its rows (reverse mode)."""

    def __init__(self, pattern: Pattern) -> None:
        self.pattern = pattern
        #: The row and the column of each entry.
        self.rows = np.repeat(np.arange(pattern.shape[0]), np.diff(pattern.indptr))
        self.columns = pattern.indices
        self._colours: dict[Mode, Colours] = {}

    def is_for(self, pattern: Pattern) -> bool:
        own = self.pattern
        return (
            own.shape == pattern.shape
            and np.array_equal(own.indptr, pattern.indptr)
            and np.array_equal(own.indices, pattern.indices)
        )

    def colours(self, mode: Mode) -> Colours:
        if mode not in self._colours:
            lines = self.pattern.T.tocsr() if mode == "forward" else self.pattern
            self._colours[mode] = _greedy(lines)
        return self._colours[mode]

    def count(self, mode: Mode) -> int:
        return int(self.colours(mode).max(initial=-1)) + 1

    def sides(self, mode: Mode) -> tuple[np.ndarray[Any, Any], np.ndarray[Any, Any]]:
        """For each entry, its place in a seed and its place in a product."""
        return (self.columns, self.rows) if mode == "forward" else (self.rows, self.columns)

    @functools.cached_property
    def best(self) -> Mode:
        """The mode that needs fewer colours, or forward mode if they need as many."""
        # The entries of one row all need different colours, so one colouring often settles it.
        in_a_row, in_a_column = (np.bincount(x).max(initial=0) for x in (self.rows, self.columns))
        if in_a_column < in_a_row and self.count("reverse") < in_a_row:
            return "reverse"
        forward = self.count("forward")
        fewer = in_a_column < forward and self.count("reverse") < forward
        return "reverse" if fewer else "forward"
