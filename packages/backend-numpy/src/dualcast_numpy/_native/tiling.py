"""How a kernel's iteration space is cut into tiles, which are the units of work for threads.

A tile is some rows and columns of the plane of the last two axes. Tiles never depend on the number
of threads, and each leaves its own partial reductions, so the thread count changes no bit.
"""

from __future__ import annotations

import math
from typing import NamedTuple

from dualcast.extend import Kernel, kernel

#: A tile has about this much work, in the units of ``Kernel.cost``, within these sizes.
_TILE_WORK, _FEWEST_ELEMENTS, _MOST_ELEMENTS = 1 << 20, 1 << 8, 1 << 14
#: A sum down the rows keeps this many running totals at most, and gets this many rows at least.
MOST_COLUMNS, _FEWEST_ROWS = 1024, 32
#: The side of a tile that has operands to transpose, and how many of them fit on the stack.
TURNED_SIDE, _MOST_TURNED = 64, 4
_FEWEST_LANES = 4


class Tiling(NamedTuple):
    #: The extents of the loops: at least two, and those of one tile.
    shape: tuple[int, ...]
    tile: tuple[int, ...]
    lanes: int
    #: How many rows one vector holds. If more than one, it holds them whole.
    pack: int
    #: The loads that run down the rows, and are transposed a tile at a time.
    turned: tuple[kernel.Load, ...]

    @property
    def counts(self) -> tuple[int, ...]:
        """How many tiles there are along each axis."""
        return tuple(-(-n // step) for n, step in zip(self.shape, self.tile))

    def strides(self, at: kernel.Affine) -> tuple[int, ...]:
        return (0,) * (len(self.shape) - len(at.strides)) + at.strides

    def partials(self, at: kernel.Affine) -> tuple[int, int, list[int]]:
        """For a reduction: its size, how many partial results it has, and each tile's place.

        The partial results lie one after the other. The place is a stride for each axis of tiles.
        """
        strides = self.strides(at)
        size = math.prod(n for n, stride in zip(self.shape, strides) if stride)
        copies, steps = 1, []
        for count, stride in zip(self.counts[::-1], strides[::-1]):
            steps.append(0 if stride else copies * size)
            copies *= 1 if stride else count
        return size, copies, steps[::-1]


def choose(program: Kernel, lanes: int) -> Tiling:
    """The tiling of a kernel, for vectors of at most this many lanes."""
    shape = (*(program.rows or (1,)), program.length)
    rows, length = shape[-2:]
    if rows * length <= _FEWEST_LANES:
        lanes = _FEWEST_LANES
    pack = lanes // length if rows > 1 and 2 * length <= lanes else 1

    elements = min(max(_TILE_WORK // max(program.cost, 1), _FEWEST_ELEMENTS), _MOST_ELEMENTS)
    elements = 1 << elements.bit_length() - 1
    columns, least_rows = min(length, elements), 1
    for s in program.body if rows > 1 else ():
        if isinstance(s, kernel.Reduce) and s.at.strides[-1] and not s.at.strides[-2]:
            columns, least_rows = min(columns, MOST_COLUMNS), _FEWEST_ROWS
    tile = min(rows, max(elements // columns, least_rows)), columns
    turned = _across(program)[:_MOST_TURNED] if min(rows, length) >= lanes else ()
    if turned:
        tile = min(rows, TURNED_SIDE), min(length, TURNED_SIDE)
    return Tiling(shape, (*(1 for _ in shape[:-2]), *tile), lanes, pack, turned)


def _across(program: Kernel) -> tuple[kernel.Load, ...]:
    loads = [s for s in kernel.walk(program.body) if isinstance(s, kernel.Load)]
    return tuple(s for s in loads if not s.subscripts and s.at.strides[-2] == 1 < s.at.strides[-1])
