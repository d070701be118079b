"""A native interpreter of *scripts*: routines that are encoded as arrays of int64 words.

One driver serves all routines, so a loop needs no compilation. A script works on *registers*,
which hold pointers. The first are the arguments of the routine.

Python passes one tuple of arrays: the script, the crew, the caller's scratch, and the arguments.
Native code reads the data pointers out of the array objects itself, because asking for them from
Python would cost more than a small kernel.
"""

from __future__ import annotations

import enum

from dualcast_numpy._native.builder import I32, I64, PTR, VOID, Builder, IRFunction, Value, int64
from dualcast_numpy._native.runtime import (
    JobWord,
    Status,
    TableWord,
    ThreadWord,
    new_thread,
    polling_loop,
    stop_unless_done,
)

#: NumPy's C interface fixes ``data`` as the first field after the object header.
DATA_OFFSET = object.__basicsize__
_ITEMS_OFFSET = tuple.__basicsize__


class HeaderWord(enum.IntEnum):
    """The first words of a script. Its instructions follow."""

    ARGUMENTS = 0
    REGISTERS = 1
    RELEASES_GIL = 2


class Opcode(enum.IntEnum):
    """An instruction is its length in words, one of these, and its operands. Offsets are bytes."""

    END = 0
    #: target, source, offset, step, mask: ``target = source + offset + (trip & mask) * step``.
    POINT = 1
    #: first, count, ``count`` times (register, offset), a table: launches a kernel. Its buffers
    #: are put in the registers from ``first`` on.
    CALL = 2
    #: trips, a mask of the trips that check for a cancellation, a body.
    LOOP = 3
    #: A table for the function ``block``, which runs each trip of a parallel loop as one tile.
    PARALLEL = 4
    #: As ``CALL``, for a nest's function, which gets the registers and the crew too.
    NEST = 5


class NestWord(enum.IntEnum):
    """The first words of a nest's table.

    Then come the distance from the table to each body, the nest's sizes, and the bodies.
    """

    CODE = 0
    #: The functions ``follow`` and ``escape``.
    FOLLOW = 1
    ESCAPE = 2
    #: The register of its first cursor.
    CURSORS = 3


class ParallelWord(enum.IntEnum):
    """The words of a parallel loop's table, after the runtime's. Its bodies follow."""

    REGISTERS = len(TableWord)
    #: Each thread has its own ``SIZE`` bytes of temporaries, from ``source + offset`` on.
    TARGET = enum.auto()
    SOURCE = enum.auto()
    OFFSET = enum.auto()
    SIZE = enum.auto()
    #: Where the body of the last trip starts, in words after the usual one.
    LAST = enum.auto()


def _register(b: Builder, registers: Value, number: Value) -> Value:
    return b.offset(registers, "ptr", number)


def _pointer(b: Builder, registers: Value, number: Value, offset: Value) -> Value:
    return b.offset(b.load(PTR, _register(b, registers, number)), "i8", offset)


def _words(b: Builder, start: Value, count: int) -> list[Value]:
    return [b.load_word(start, i) for i in range(count)]


def _follow() -> IRFunction:
    """``status follow(instructions, registers, thread, crew, trip)``: the interpreter's loop."""
    b = Builder(I64, PTR, PTR, PTR, PTR, I64)
    start, registers, thread, crew, trip = b.parameters
    position = b.variable(start)
    with b.forever() as end:
        instruction = b.get(position)
        (length, op), operands = _words(b, instruction, 2), b.word(instruction, 2)
        b.leave_unless(b.compare("ne", op, Opcode.END), end)
        b.set(position, b.offset(instruction, "i64", length))
        with b.when(b.compare("eq", op, Opcode.POINT)):
            target, source, offset, step, mask = _words(b, operands, 5)
            offset = b.add(offset, b.mul(b.binary("and", trip, mask), step))
            b.store(_pointer(b, registers, source, offset), _register(b, registers, target))
        with b.when(b.compare("eq", op, Opcode.CALL)):
            table, buffers = _gathered(b, operands, registers)
            stop_unless_done(b, b.call_own("launch", I64, table, buffers, thread, crew))
        with b.when(b.compare("eq", op, Opcode.NEST)):
            table, buffers = _gathered(b, operands, registers)
            code = b.load_pointer(table, NestWord.CODE)
            stop_unless_done(b, b.call_pointer(code, I64, table, buffers, thread, registers, crew))
        with b.when(b.compare("eq", op, Opcode.LOOP)):
            (trips, mask), body = _words(b, operands, 2), b.word(operands, 2)
            with polling_loop(b, thread, trips, mask) as inner:
                stop_unless_done(b, b.call_own("follow", I64, body, registers, thread, crew, inner))
        with b.when(b.compare("eq", op, Opcode.PARALLEL)):
            stop_unless_done(b, b.call_own("launch", I64, operands, registers, thread, crew))
    b.ret(Status.DONE)
    return b.finish()


def _gathered(b: Builder, operands: Value, registers: Value) -> tuple[Value, Value]:
    """The table of a ``CALL``, and its buffers."""
    (first, count), pairs = _words(b, operands, 2), b.word(operands, 2)
    buffers = _register(b, registers, first)
    with b.when(b.compare("ne", count, 0)), b.count(0, count) as i:
        pointer = _pointer(b, registers, *_words(b, b.offset(pairs, "[2 x i64]", i), 2))
        b.store(pointer, _register(b, buffers, i))
    return b.offset(pairs, "[2 x i64]", count), buffers


def _escape() -> IRFunction:
    """``status escape(function, words)``: calls Python. An exception is raised when we return."""
    b = Builder(I64, PTR, PTR)
    function, words = b.parameters
    state = b.call("PyGILState_Ensure", I32)
    address = b.call("PyLong_FromVoidPtr", PTR, words)
    result = b.call("PyObject_CallOneArg", PTR, function, address)
    for reference in (address, result):
        b.call("Py_DecRef", VOID, reference)
    b.call("PyGILState_Release", VOID, state)
    has_raised = b.compare("eq", result, Value(PTR, "null"))
    b.ret(b.select(has_raised, int64(Status.CANCELLED), int(Status.DONE)))
    return b.finish()


def _block() -> IRFunction:
    """One trip of a parallel loop, as a kernel whose buffers are the caller's registers."""
    b = Builder(I64, PTR, PTR, PTR, I64)
    table, outer, thread, trip = b.parameters
    field = dict(zip(ParallelWord, _words(b, b.word(table, len(TableWord)), len(ParallelWord))))
    registers = b.stack_of(PTR, field[ParallelWord.REGISTERS])
    with b.count(0, field[ParallelWord.TARGET]) as i:
        b.store(b.load(PTR, _register(b, outer, i)), _register(b, registers, i))
    own = b.mul(b.load_word(thread, ThreadWord.SHARE), field[ParallelWord.SIZE])
    offset = b.add(field[ParallelWord.OFFSET], own)
    scratch = _pointer(b, registers, field[ParallelWord.SOURCE], offset)
    b.store(scratch, _register(b, registers, field[ParallelWord.TARGET]))
    alone = b.stack_words([int64(0)])  # a crew of no helpers
    following = b.add(trip, 1)
    is_last = b.compare("eq", following, b.load_word(table, TableWord.TILES))
    bodies = b.word(table, len(TableWord) + len(ParallelWord))
    body = b.offset(bodies, "i64", b.select(is_last, field[ParallelWord.LAST], 0))
    b.ret(b.call_own("follow", I64, body, registers, thread, alone, trip))
    return b.finish()


def _run() -> IRFunction:
    """``status run(arrays)``: a whole script. It is called with the GIL."""
    b = Builder(I64, PTR)
    arrays = b.offset(b.parameters[0], "i8", _ITEMS_OFFSET)

    def data(index: Value) -> Value:
        return b.load(PTR, b.offset(b.load(PTR, b.offset(arrays, "ptr", index)), "i8", DATA_OFFSET))

    script, crew, zero = data(int64(0)), data(int64(1)), int64(0)
    arguments, count, releases_gil = _words(b, script, len(HeaderWord))
    registers = b.stack_of(PTR, count)
    with b.count(0, arguments) as i:
        b.store(data(b.add(i, 3)), _register(b, registers, i))
    job = b.stack(I64, len(JobWord))
    b.store(zero, b.word(job, JobWord.STOP))
    thread = new_thread(b, job, zero, "poll_signals", data(int64(2)))
    releases = b.compare("ne", releases_gil, 0)
    python = b.variable(Value(PTR, "null"))
    with b.when(releases):
        b.set(python, b.call("PyEval_SaveThread", PTR))
    first = b.word(script, len(HeaderWord))
    status = b.call_own("follow", I64, first, registers, thread, crew, zero)
    with b.when(releases):
        b.call("PyEval_RestoreThread", VOID, b.get(python))
    b.ret(status)
    return b.finish()


def functions() -> dict[str, IRFunction]:
    """They are linked with the runtime's. Python calls ``run``."""
    return {"follow": _follow(), "block": _block(), "escape": _escape(), "run": _run()}
