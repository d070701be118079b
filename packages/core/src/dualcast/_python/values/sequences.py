"""Lengths and items of tuples, lists, ranges and tables, at positions that may vary by element."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from dualcast._base.types import INDEX, NUMERIC, PYTHON_NUMBERS, Value
from dualcast._engine.ops import scalar as s
from dualcast._engine.ops.chain import add, select
from dualcast._engine.ops.structure import gather
from dualcast._engine.state.cells import State
from dualcast._python.values.context import LiftContext
from dualcast._python.values.kinds import (
    can_merge,
    chosen,
    identical,
    is_python,
    letter,
    number,
    value_in,
)
from dualcast._python.values.models import (
    MISSING,
    CannotLift,
    Item,
    List,
    LoopCursor,
    Number,
    Outside,
    Range,
    Record,
    Row,
    Sliced,
    Zipped,
    describe,
    is_number,
    numbers_in,
    skeleton,
    with_numbers,
)
from dualcast._python.values.reads import NUMPY_SCALARS, cell_contents

#: Longer sequences of numbers are looked up in a table, not by a chain of selects.
_LONGEST_CHAIN = 8
_LONGEST_UNPACKED = 1024
#: A subclass with one of these of its own does not act as a list or a tuple.
SEQUENCE_METHODS = "__getitem__", "__iter__", "__len__", "__contains__", "__reversed__", "__bool__"


class MixedItems(CannotLift):
    """The items of a sequence are too different for one variable to hold any of them."""


def unboxed(cx: LiftContext, item: Item) -> Item:
    """A cell's contents, since a cell acts as them in expressions. Anything else as it is."""
    if isinstance(item, Outside) and isinstance(item.object, State):
        return cx.reads.read(item, cell_contents)
    return item


def is_outside_sequence(item: Item) -> bool:
    if not isinstance(item, Outside):
        return False
    kind = type(item.object)
    base = list if issubclass(kind, list) else tuple
    return issubclass(kind, base) and all(
        getattr(kind, name, None) is getattr(base, name, None) for name in SEQUENCE_METHODS
    )


def is_sequence(item: Item) -> bool:
    return isinstance(item, (tuple, List, Range, Row, Sliced, Zipped)) or is_outside_sequence(item)


def _length(sequence: Any, _: None) -> int:
    return len(sequence)


def _item(sequence: Any, position: Any) -> Any:
    try:
        return sequence[position]
    except IndexError:
        return MISSING


def _as_table(sequence: Sequence[Any], _: None) -> Any:
    """A list of numbers of one type as an array, and None for any other."""
    kinds = set(map(type, sequence))
    if len(kinds) == 1 and kinds <= {*PYTHON_NUMBERS, *NUMPY_SCALARS}:
        table = np.array(sequence)
        fits = int not in kinds or (table.dtype == INDEX and abs(table // 4).max() < 2**60)
        return table if fits and table.dtype.kind in NUMERIC else None
    return None


def _as_columns(rows: Sequence[Any], _: None) -> Any:
    """A list of tuples as its columns, if each of them can be a table. None for any other."""
    if set(map(type, rows)) != {tuple} or len(set(map(len, rows))) != 1:
        return None
    columns = tuple(zip(*rows))
    return columns if all(_as_table(column, None) is not None for column in columns) else None


def _first_type(sequence: Sequence[Any], _: None) -> type:
    return type(sequence[0])


def index_value(item: Item) -> Value:
    return value_in(item, INDEX)


def _position(value: Value) -> Item:
    return number(value, python=True)


def length(cx: LiftContext, sequence: Item) -> Item:
    match sequence:
        case tuple():
            return len(sequence)
        case List():
            return len(sequence.items)
        case Row():
            return sequence.shape[0]
        case Range():
            return _range_length(sequence)
        case Sliced():
            return _range_length(sequence.positions)
        case Zipped():
            lengths = [index_value(length(cx, part)) for part in sequence.parts] or [INDEX.type(0)]
            return _position(functools.reduce(s.minimum, lengths))
    return cx.reads.read(sequence, _length)


def _range_length(span: Range) -> Item:
    if type(span.start) is type(span.stop) is type(span.step) is int:
        return max(-((span.start - span.stop) // span.step), 0)
    if isinstance(span.step, Number):
        start, stop, step = map(index_value, (span.start, span.stop, span.step))
        return _position(s.maximum(s.negative(s.floor_divide(s.subtract(start, stop), step)), 0))
    first, last = (span.start, span.stop) if span.step > 0 else (span.stop, span.start)
    distance = index_value(last)
    if not identical(first, 0):
        distance = s.subtract(distance, index_value(first))
    if abs(span.step) != 1:
        distance = s.floor_divide(add(distance, abs(span.step) - 1), abs(span.step))
    return _position(s.maximum(distance, 0))


def _range_item(span: Range, position: Item) -> Item:
    value = index_value(position)
    if not identical(span.step, 1):
        value = s.multiply(value, index_value(span.step))
    return _position(value if identical(span.start, 0) else add(value, index_value(span.start)))


def item_at(cx: LiftContext, sequence: Item, position: Item) -> Item:
    """The item at a position that is in range and not negative."""
    match sequence:
        case Range():
            return _range_item(sequence, position)
        case Sliced():
            return item_at(cx, sequence.sequence, _range_item(sequence.positions, position))
        case Zipped():
            return tuple([item_at(cx, part, position) for part in sequence.parts])
        case Row():
            return _row_item(cx, Row(sequence.table, (*sequence.indices, position)))
        case List():
            return item_at(cx, sequence.items, position)
    if isinstance(position, Number):
        return _looked_up(cx, sequence, position.value)
    if isinstance(sequence, tuple):
        return sequence[position]
    return cx.reads.read(sequence, _item, int(position))


def _row_item(cx: LiftContext, row: Row) -> Item:
    if row.shape:
        return row
    if any(isinstance(index, Number) for index in row.indices):
        return Number(gather(row.table.value, *map(index_value, row.indices)))
    # Read outside the kernel, it is one number for all elements, and its gradient is a plain sum.
    element = cx.reads.read(row.table.source, _item, tuple(map(int, row.indices)))
    return Number(element.value)


def _from_table(cx: LiftContext, sequence: Item, position: Value) -> Item | None:
    if isinstance(sequence, tuple):
        if _as_table(sequence, None) is None and _as_columns(sequence, None) is None:
            return None
        sequence = cx.reads.pinned(sequence)
    if (table := cx.reads.read(sequence, _as_table)) is not None:
        python = not issubclass(cx.reads.read(sequence, _first_type), np.generic)
        return Number(gather(table.table.value, position), python)
    if (columns := cx.reads.read(sequence, _as_columns)) is not None:
        return tuple([_from_table(cx, column, position) for column in items_of(cx, columns)])
    return None


def _looked_up(cx: LiftContext, sequence: Item, position: Value) -> Item:
    count = length(cx, sequence)
    if count > _LONGEST_CHAIN and (item := _from_table(cx, sequence, position)) is not None:
        return item
    items = items_of(cx, sequence)
    if len({skeleton(item) for item in items}) != 1:
        raise MixedItems("it picks among items of different types by a computed position")
    numbers = numbers_in(items[-1])
    for index in reversed(range(count - 1)):
        pairs = list(zip(numbers_in(items[index]), numbers))
        if not all(can_merge(cx, a, b) for a, b in pairs):
            raise MixedItems("it picks among numbers of different types by a computed position")
        numbers = [chosen(cx, s.equal(position, index), a, b) for a, b in pairs]
    return with_numbers(items[0], iter(numbers))


def known_length(cx: LiftContext, sequence: Item) -> int:
    count = length(cx, sequence)
    if isinstance(count, Number):
        raise CannotLift("it needs all of a sequence whose length depends on the element")
    return count


def items_of(cx: LiftContext, sequence: Item) -> tuple[Item, ...]:
    if not is_sequence(sequence):
        raise CannotLift(f"it needs the items of {describe(sequence)}")
    count = known_length(cx, sequence)
    if count > _LONGEST_UNPACKED:
        raise CannotLift(f"it needs each of {count} items separately")
    return tuple([item_at(cx, sequence, position) for position in range(count)])


def require_integer(item: Item, use: str) -> Item:
    if not is_number(item) or letter(item) not in "iu":
        what = "a float" if is_number(item) and letter(item) == "f" else describe(item)
        raise CannotLift(f"it uses {what} as {use}")
    return item


def is_array(sequence: Item) -> bool:
    return isinstance(sequence, Row) or (
        isinstance(sequence, Sliced) and is_array(sequence.sequence)
    )


def checked_position(cx: LiftContext, sequence: Item, index: Item) -> Item:
    """An index as Python takes it: from the end if it is negative, and an error out of range."""
    if is_python(index) and letter(index) == "b" and not is_array(sequence):
        index = _position(index_value(index))
    require_integer(index, "an index")
    value, count = index_value(index), index_value(length(cx, sequence))
    if letter(index) == "u" and index.dtype.itemsize == 8:
        value = select(s.less(value, 0), count, value)
    outside = s.less(value, s.negative(count)) | s.less_equal(count, value)
    message = "index out of range"
    if outside is np.True_ or identical(count, INDEX.type(0)):
        cx.throw(IndexError, message)
    cx.fail(outside, IndexError, message)
    negative = s.less(value, 0)
    return _position(select(negative, add(value, count), value) if cx.possible(negative) else value)


def sliced(cx: LiftContext, sequence: Item, bounds: Sequence[Item]) -> Item:
    if any(isinstance(bound, Number) for bound in bounds):
        raise CannotLift("it takes a slice whose ends depend on the element")
    count = known_length(cx, sequence)
    positions = cx.folded(range(count).__getitem__, slice(*bounds))
    if isinstance(sequence, tuple):
        return sequence[slice(*bounds)]
    if isinstance(sequence, Record):
        return sequence.items[slice(*bounds)]
    if isinstance(sequence, List):
        return List(sequence.items[slice(*bounds)])
    return Sliced(sequence, Range(positions.start, positions.stop, positions.step))


def reversed_view(cx: LiftContext, sequence: Item) -> Sliced:
    last = _position(s.subtract(index_value(length(cx, sequence)), 1))
    return Sliced(sequence, Range(last, -1, -1))


def has_more(cx: LiftContext, cursor: LoopCursor) -> Value:
    return s.less(index_value(cursor.position), index_value(length(cx, cursor.sequence)))


def advanced(cursor: LoopCursor) -> LoopCursor:
    return LoopCursor(cursor.sequence, _position(add(index_value(cursor.position), 1)))
