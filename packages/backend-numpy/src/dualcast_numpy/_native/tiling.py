"""How a kernel's iteration space is cut into tiles, which are the units of work for threads.

A tile is some rows and columns of the plane of the last two axes. Tiles never depend on the number
of threads, and each leaves its own partial reductions, so results do not depend on it.
"""

from __future__ import annotations

import math
from typing import NamedTuple

from dualcast.extend import Kernel, kernel

#: A tile has about this much work, in the units of ``Kernel.cost``, within these sizes.
_TILE_WORK, _FEWEST_ELEMENTS, _MOST_ELEMENTS = 1 << 20, 1 << 8, 1 << 14
#: A sum down the rows keeps this many running totals at most, and gets this many rows at least.
MOST_COLUMNS, _FEWEST_ROWS = 1024, 32
#: The side of a tile that has operands to transpose, and how many of them fit the caches.
TRANSPOSED_SIDE, _MOST_TRANSPOSED = 64, 4
_FEWEST_LANES = 4
#: From this many elements, a loop without masks repays building the body twice, unless the body
#: costs so much that the masks do not count.
_WORTH_PEELING, _COSTLIEST_PEELED = 1 << 15, 400
#: A kernel that touches this many bytes overflows the caches. Its results would be evicted before
#: anything read them, so they are written straight to memory, which also spares reading them in.
_STREAMED_BYTES = 24 << 20
#: The unaligned ends of rows cannot bypass the caches, and stall the stream if rows are short.
_SHORTEST_RAGGED = 512


class KernelTiling(NamedTuple):
    #: The extents of the loops: at least two, and those of one tile.
    shape: tuple[int, ...]
    tile: tuple[int, ...]
    lanes: int
    #: How many rows one vector holds. If more than one, it holds them whole.
    pack: int
    #: The loads that run down the rows, and are transposed a tile at a time.
    turned: tuple[kernel.Load, ...]
    #: Loop peeling: whole vectors have an unmasked loop, and a row's last few elements follow it.
    peeled: bool
    #: The address that the unmasked loop writes with non-temporal stores, which must be aligned.
    streamed: kernel.Affine | None

    @property
    def ragged(self) -> bool:
        """Whether a row may have a few elements before its first aligned vector."""
        return self.streamed is not None and not _is_aligned(self.streamed, self.lanes)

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


def choose(program: Kernel, lanes: int, aligned: bool, trips: int) -> KernelTiling:
    """The tiling of a kernel, for vectors of at most this many lanes.

    Args:
        aligned: its large outputs start on a cache line.
        trips: how often the loops around it run it.
    """
    shape = (*(program.rows or (1,)), program.length)
    rows, length = shape[-2:]
    if rows * length <= _FEWEST_LANES:
        lanes = _FEWEST_LANES
    pack = lanes // length if rows > 1 and 2 * length <= lanes else 1

    elements = min(max(_TILE_WORK // max(program.cost, 1), _FEWEST_ELEMENTS), _MOST_ELEMENTS)
    elements = 1 << elements.bit_length() - 1
    columns, least_rows = min(length, elements), 1
    for s in program.body:
        if isinstance(s, kernel.Reduce) and s.at.strides[-1] and not (0, *s.at.strides)[-2]:
            columns, least_rows = min(columns, MOST_COLUMNS), _FEWEST_ROWS
    tile = min(rows, max(elements // columns, least_rows)), columns
    turned = _across(program)[:_MOST_TRANSPOSED] if min(rows, length) >= lanes else ()
    if turned:
        tile = min(rows, TRANSPOSED_SIDE), min(length, TRANSPOSED_SIDE)
    large = trips * math.prod(shape) >= _WORTH_PEELING and tile[1] >= 4 * lanes
    peeled = large and program.cost <= _COSTLIEST_PEELED
    streamed = _streamed(program, lanes) if peeled and aligned and not turned else None
    extents = (*(1 for _ in shape[:-2]), *tile)
    return KernelTiling(shape, extents, lanes, pack, turned, peeled, streamed)


def _streamed(program: Kernel, lanes: int) -> kernel.Affine | None:
    shape = (*program.rows, program.length)
    accesses = [s for s in kernel.walk(program.body) if isinstance(s, (kernel.Load, kernel.Store))]
    touched = {
        s.buffer: math.prod(n for n, stride in zip(shape, s.at.strides) if stride) for s in accesses
    }
    sizes = [n * program.buffers[buffer].dtype.itemsize for buffer, n in touched.items()]
    if sum(sizes) < _STREAMED_BYTES:
        return None
    stores = [s.at for s in accesses if isinstance(s, kernel.Store) and s.at.strides[-1] == 1]
    if not stores:
        return None
    # Totals that are kept by the column need every row's vectors to start in the same places.
    by_column = any(isinstance(s, kernel.Reduce) and s.at.strides[-1] for s in program.body)
    may_be_ragged = not by_column and program.length >= _SHORTEST_RAGGED
    return stores[0] if may_be_ragged or _is_aligned(stores[0], lanes) else None


def _is_aligned(at: kernel.Affine, lanes: int) -> bool:
    return not any(n % lanes for n in (at.offset, *at.strides[:-1]))


def _across(program: Kernel) -> tuple[kernel.Load, ...]:
    loads = [s for s in kernel.walk(program.body) if isinstance(s, kernel.Load)]
    return tuple(s for s in loads if not s.subscripts and s.at.strides[-2] == 1 < s.at.strides[-1])
