"""Vector loads and stores: contiguous, shuffled or gathered, whichever the strides allow."""

from __future__ import annotations

from typing import NamedTuple

from dualcast_numpy._native.builder import UNALIGNED, VOID, Type, Value, constant, vector, zero
from dualcast_numpy._native.operations import DType
from dualcast_numpy._native.tile import LaneSpan, Stride, Tile, TileAffine, stored

#: Up to this many vectors, loading all and shuffling is quicker than a gather.
_WIDEST_WINDOW = 4


class LaneWindow(NamedTuple):
    """A run of memory that holds all lanes, ``start`` elements from the first lane."""

    start: int
    #: For each element, the first lane that has it, or the number of lanes if none does.
    lanes: list[int]
    #: For each lane, its element.
    places: list[int]
    is_full: bool


def _is_contiguous(tile: Tile, place: TileAffine) -> bool:
    follows = not tile.packed or place.down.number == tile.tiling.shape[-1]
    return place.along.number == 1 and follows


def _window(tile: Tile, place: TileAffine) -> LaneWindow | None:
    """The lanes' places in a short run of memory, if they are that close together."""
    used = tile.tiling.pack * tile.tiling.shape[-1] if tile.packed else tile.lanes
    positions = list(zip(tile.lane_rows, tile.lane_columns))[:used]
    offsets = [row * place.down.number + column * place.along.number for row, column in positions]
    start, stop = min(offsets), max(offsets) + 1
    if stop - start > _WIDEST_WINDOW * tile.lanes:
        return None
    lanes = [offsets.index(o) if o in offsets else tile.lanes for o in range(start, stop)]
    places = [offset - start for offset in offsets] + [0] * (tile.lanes - used)
    return LaneWindow(start, lanes, places, tile.lanes not in lanes)


def read(
    tile: Tile, address: Value, dtype: DType, place: TileAffine, shifts: Value | None = None
) -> Value:
    """The tile's current vector. ``shifts`` moves each lane by some more elements."""
    b, kind = tile.b, Type(stored(dtype), tile.lanes)
    strides = place.down.number if tile.packed else 0, place.along.number
    if shifts is not None:
        value = _gather(tile, address, kind, b.add(shifts, tile.spread(place)))
    elif strides == (0, 0):
        value = b.splat(b.load(Type(kind.element), address), tile.lanes)
    elif _is_contiguous(tile, place):
        value = read_run(tile, address, kind, tile.span)
    elif strides == (1, 0):
        value = b.shuffle(read_run(tile, address, kind, tile.rows_left()), tile.lane_rows)
    elif strides == (0, 1):
        row = read_run(tile, address, kind, LaneSpan(tile.first_lanes(tile.tiling.shape[-1])))
        value = b.shuffle(row, tile.lane_columns)
    elif window := _window(tile, place):
        start, wide = b.offset(address, kind.element, window.start), len(window.lanes)
        span = LaneSpan(b.shuffle(tile.span.mask, window.lanes), tile.span.roomy)
        value = b.shuffle(read_run(tile, start, Type(kind.element, wide), span), window.places)
    else:
        value = _gather(tile, address, kind, tile.spread(place))
    return b.compare("ne", value, 0) if dtype.kind == "b" else value


def write(tile: Tile, address: Value, value: Value, place: TileAffine) -> None:
    if _is_contiguous(tile, place):
        write_run(tile, address, value, tile.span)
    elif (window := _window(tile, place)) and (tile.has_masks or window.is_full):
        value = _storable(tile, value)
        start = tile.b.offset(address, value.type.element, window.start)
        mask, spaced = (tile.b.shuffle(v, window.lanes) for v in (tile.span.mask, value))
        write_run(tile, start, spaced, LaneSpan(mask, tile.span.roomy))
    else:
        _scatter(tile, address, value, tile.spread(place), tile.span.mask)


def write_line(tile: Tile, address: Value, value: Value, stride: Stride, span: LaneSpan) -> None:
    """Store the first lanes, ``stride`` apart."""
    if stride.number == 1:
        write_run(tile, address, value, span)
        return
    strides = tile.b.splat(stride.value, tile.lanes)
    offsets = tile.b.mul(vector("i64", range(tile.lanes)), strides)
    _scatter(tile, address, value, offsets, span.mask)


def write_first(tile: Tile, address: Value, value: Value) -> None:
    tile.b.store(_storable(tile, tile.b.first(value)), address)


def read_run(tile: Tile, address: Value, kind: Type, span: LaneSpan) -> Value:
    b = tile.b
    if tile.has_masks or span.roomy is None:
        return b.load(kind, address, span.mask)
    result = b.variable(zero(kind))
    b.either(
        span.roomy,
        lambda: b.set(result, b.load(kind, address)),
        lambda: b.set(result, b.load(kind, address, span.mask)),
    )
    return b.get(result)


def write_run(tile: Tile, address: Value, value: Value, span: LaneSpan) -> None:
    b, value = tile.b, _storable(tile, value)
    if tile.has_masks or span.roomy is None:
        b.store(value, address, span.mask)
    else:
        b.either(
            span.roomy, lambda: b.store(value, address), lambda: b.store(value, address, span.mask)
        )


def _gather(tile: Tile, address: Value, kind: Type, offsets: Value) -> Value:
    # Lanes past the end read the first lane's element instead, so that no mask is needed.
    b = tile.b
    offsets = b.select(tile.span.mask, offsets, b.shuffle(offsets, [0] * tile.lanes))
    pointers = b.offset(address, kind.element, offsets)
    name = f"llvm.masked.gather.{kind.suffix}.{pointers.type.suffix}"
    return b.call(name, kind, pointers, UNALIGNED, constant(kind.of("i1"), 1), zero(kind))


def _scatter(tile: Tile, address: Value, value: Value, offsets: Value, mask: Value) -> None:
    value = _storable(tile, value)
    pointers = tile.b.offset(address, value.type.element, offsets)
    name = f"llvm.masked.scatter.{value.type.suffix}.{pointers.type.suffix}"
    tile.b.call(name, VOID, value, pointers, UNALIGNED, mask)


def _storable(tile: Tile, value: Value) -> Value:
    return tile.b.cast("zext", value, value.type.of("i8")) if value.type.element == "i1" else value
