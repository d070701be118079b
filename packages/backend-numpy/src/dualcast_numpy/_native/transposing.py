"""Transposes operands that are contiguous down the rows, in registers, a square at a time.

Gathering them instead takes a cache line for each lane, and with a stride that is a power of two,
those lines evict each other before the next row can use them.
"""

from __future__ import annotations

from dualcast.extend import kernel
from dualcast_numpy._native import vector_access
from dualcast_numpy._native.builder import Builder, Type, Value, int64
from dualcast_numpy._native.tile import Stride, Tile, TileAffine, stored
from dualcast_numpy._native.tiling import TRANSPOSED_SIDE


def transposed_copy(tile: Tile, load: kernel.Load) -> tuple[Value, TileAffine]:
    """Copy the tile's part of an operand to the scratch, by rows. Gives its origin and place."""
    b, lanes, dtype = tile.b, tile.lanes, load.out.dtype
    kind, source = Type(stored(dtype), lanes), tile.place(load.at)
    origin = tile.origin(load.buffer, dtype, source)
    copy = tile.scratch(kind, TRANSPOSED_SIDE**2 // lanes)
    last = b.sub(tile.columns, 1)
    with b.count(0, tile.columns, lanes) as column, b.count(0, tile.rows, lanes) as row:
        span, vectors = tile.up_to(b.sub(tile.rows, row), lanes), []
        for lane in range(lanes):
            within = b.least(b.add(column, lane), last)
            offset = b.add(b.mul(within, source.along.value), row)
            address = b.offset(origin, kind.element, offset)
            vectors.append(vector_access.read_run(tile, address, kind, span))
        corner = b.add(b.mul(row, TRANSPOSED_SIDE), column)
        for lane, line in enumerate(transposed(b, vectors)):
            b.store(line, b.offset(copy, kind.element, b.add(corner, lane * TRANSPOSED_SIDE)))
    down, along = (Stride(number, int64(number)) for number in (TRANSPOSED_SIDE, 1))
    return copy, TileAffine(int64(0), down, along)


def transposed(b: Builder, vectors: list[Value]) -> list[Value]:
    """Interleaving the two halves of the list, once for each bit of an index, transposes it."""
    count, half = len(vectors), len(vectors) // 2
    picks = [[start + i // 2 + i % 2 * count for i in range(count)] for start in (0, half)]
    for _ in range(count.bit_length() - 1):
        pairs = zip(vectors[:half], vectors[half:])
        vectors = [b.shuffle(first, pick, second) for first, second in pairs for pick in picks]
    return vectors
