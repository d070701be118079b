"""The Python that a nest calls. It gets the address of some words, the first a number."""

from __future__ import annotations

import contextlib
import ctypes
import enum
import itertools
import math
from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from dualcast.extend import ArrayType, Var, nest
from dualcast_numpy import _pool, _threads

#: The argument that a routine with a nest takes after its own.
PYTHON = Var(ArrayType((2,), np.dtype(np.int64)))
#: A tape starts with this much, and up to the second size it is kept for the next call.
_FIRST_BYTES, _MOST_SPARE_BYTES = 1 << 16, 1 << 20
#: A tape may take this share of the memory. While it grows, it is held twice.
_MOST_SHARE = 0.5


class PythonWord(enum.IntEnum):
    #: The object to call.
    FUNCTION = 0
    #: While a loop checks for a cancellation, the number of its line.
    LINE = 1


class _Tape(NamedTuple):
    memory: Any
    #: Its capacity in rows, and where each of its arrays starts.
    words: list[int]


class Escapes:
    """What the nests of one routine may ask of Python."""

    def __init__(self) -> None:
        self.statements: list[nest.Escape | nest.Reserve] = []
        self._lines = {"": 0}
        #: An estimate of the largest frame among the nests.
        self.stack_bytes = 0
        #: Small tapes that no call is using, by their first arrays.
        self.spare: dict[Var, _Tape] = {}
        #: The rows that each tape had in the last call, by its first array. The next starts there.
        self.capacities: dict[Var, int] = {}

    def add(self, statement: nest.Escape | nest.Reserve) -> int:
        self.statements.append(statement)
        return len(self.statements) - 1

    def line_number(self, where: str) -> int:
        return self._lines.setdefault(where, len(self._lines))

    def around(self, run: Callable[[Sequence[Any]], bool], arguments: Sequence[Any]) -> bool:
        """One call of the routine."""
        call = _Call(self)
        words = np.array([id(call), 0], np.int64)
        try:
            failed = _threads.with_stack(self.stack_bytes, run, (*arguments, words))
        except BaseException as error:
            call.tapes.clear()  # the traceback holds this frame
            if where := list(self._lines)[words[PythonWord.LINE]]:
                error.add_note(f"It came in the while_loop at {where}")
            raise
        for key, tape in call.tapes.items():
            if tape.memory.nbytes <= _MOST_SPARE_BYTES:
                self.spare[key] = tape
        return failed


class _Call:
    def __init__(self, escapes: Escapes) -> None:
        self._escapes = escapes
        #: By their first arrays.
        self.tapes: dict[Var, _Tape] = {}

    def __call__(self, address: int) -> None:
        statement = self._escapes.statements[ctypes.c_int64.from_address(address).value]
        if isinstance(statement, nest.Reserve):
            self._grow(statement, _words(address, 2 + len(statement.arrays)))
            return
        windows, count = statement.operands + statement.results, len(statement.operands)
        arrays = [*map(_array, _words(address, len(windows)), windows)]
        with np.errstate(all="ignore"):
            results = statement.function([x.copy() if x.ndim else x[()] for x in arrays[:count]])
        for target, result in zip(arrays[count:], results, strict=True):
            target[...] = result

    def _grow(self, tape: nest.Reserve, words: Any) -> None:
        """The words are the rows needed, and the capacity and addresses, which this replaces."""
        key, (needed, rows, *addresses) = tape.arrays[0], words
        if not rows and (spare := self._escapes.spare.pop(key, None)) and spare.words[0] >= needed:
            self.tapes[key], words[1:] = spare, spare.words
            return
        sizes = [math.prod(array.shape) * array.dtype.itemsize for array in tape.arrays]
        row_size = max(sum(sizes), 1)
        most = min(int(_pool.MEMORY * _MOST_SHARE) // row_size, (1 << nest.TAPE_BITS) - 1)
        first = self._escapes.capacities.get(key, 1 + _FIRST_BYTES // row_size)
        capacity = min(max(2 * rows or first, needed), most)
        lengths = [-(-capacity * size // _pool.LINE) * _pool.LINE + _pool.STAGGER for size in sizes]
        memory = None
        if capacity >= needed:
            with contextlib.suppress(MemoryError):
                # The pool would keep every size that the tape has outgrown.
                memory = np.empty(sum(lengths), np.uint8) if rows else _pool.aligned(sum(lengths))
        if memory is None:
            self._escapes.capacities.pop(key, None)
            raise MemoryError(
                f"the tape of a while_loop has no room for {needed} trips of {row_size} bytes\n"
                f"  at {tape.where}\n  Fix: check that the loop ends; or differentiate it with "
                'mode="forward", which needs no tape'
            )
        starts = [*itertools.accumulate(lengths[:-1], initial=memory.ctypes.data)]
        for start, old, size in zip(starts, addresses, sizes if rows else ()):
            ctypes.memmove(start, old, rows * size)
        words[1:] = capacity, *starts
        self.tapes[key], self._escapes.capacities[key] = _Tape(memory, words[1:]), capacity


def _words(address: int, count: int) -> Any:
    """Those after the number."""
    return (ctypes.c_int64 * count).from_address(address + 8)


def _array(address: int, window: nest.Window) -> Any:
    dtype = window.start.array.dtype
    strides = tuple([stride * dtype.itemsize for stride in window.strides])
    interface = {"version": 3, "shape": window.shape, "typestr": dtype.str, "strides": strides}
    return np.asarray(SimpleNamespace(__array_interface__={**interface, "data": (address, False)}))
