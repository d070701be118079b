"""The native entry points, which hand out a kernel's tiles, and the calling convention.

Python passes one tuple of arrays: the kernel's *table*, the launch's *control* words, and the
buffers. Native code reads the data pointers out of the array objects itself, because asking for
them from Python would cost more than a small kernel.

A kernel is ``status tile(table, buffers, thread, index)``. All sizes and strides are in its table,
so that its code serves other shapes too.
"""

from __future__ import annotations

import enum

from dualcast_numpy._native.builder import (
    I32,
    I64,
    PTR,
    VOID,
    Builder,
    Function,
    Value,
    constant,
)

#: NumPy's C interface fixes ``data`` as the first field after the object header.
DATA_OFFSET = object.__basicsize__
_ITEMS_OFFSET = tuple.__basicsize__

#: The functions of the interpreter that native code calls.
PYTHON_API = (
    "PyEval_SaveThread",
    "PyEval_RestoreThread",
    "PyGILState_Ensure",
    "PyGILState_Release",
    "PyErr_CheckSignals",
)

#: How long the caller waits for its helpers' last tiles before it goes to sleep.
_SPINS = 1 << 17


class Status(enum.IntEnum):
    DONE = 0
    FAILED = 1
    CANCELLED = 2
    #: Other threads are still at work.
    PENDING = 3


class Table(enum.IntEnum):
    """The first words of a kernel's table. The rest are its own."""

    CODE = 0
    TILES = 1
    RELEASES_GIL = 2


class Control(enum.IntEnum):
    """The words that the threads of one launch share."""

    CLAIMED = 0
    FINISHED = 1
    STOP = 2


class Thread(enum.IntEnum):
    """The words that each thread has for itself."""

    CONTROL = 0
    #: The function ``status poll(thread)``, which loops call now and then.
    POLL = 1
    TRIPS = 2


def word(b: Builder, words: Value, index: int) -> Value:
    return b.offset(words, "i64", int(index))


def data(b: Builder, arrays: Value, index: int) -> Value:
    """The data pointer of one of a run of array objects."""
    array = b.load(PTR, b.offset(arrays, "ptr", index))
    return b.load(PTR, b.offset(array, "i8", DATA_OFFSET))


def _read(b: Builder, control: Value, index: Control) -> Value:
    return b.emit(I64, f"load atomic i64, {word(b, control, index)} acquire, align 8")


def _update(b: Builder, op: str, control: Value, index: Control, value: Value) -> Value:
    return b.emit(I64, f"atomicrmw {op} {word(b, control, index)}, {value} acq_rel")


def _poll(signals: bool) -> Function:
    b = Builder(I64, PTR)
    if signals:
        # Python's handlers run here. An exception stays set, and is raised when we return.
        state = b.call("PyGILState_Ensure", I32)
        raised = b.call("PyErr_CheckSignals", I32)
        b.call("PyGILState_Release", VOID, state)
        b.return_if(b.compare("ne", raised, 0), int(Status.CANCELLED))
    b.ret(_read(b, b.load(PTR, word(b, b.parameters[0], Thread.CONTROL)), Control.STOP))
    return b.finish()


def _entry(poll: str, *, shared: bool, waits: bool) -> Function:
    b = Builder(I64, PTR)
    arrays = b.offset(b.parameters[0], "i8", _ITEMS_OFFSET)
    table = data(b, arrays, 0)
    control = data(b, arrays, 1) if shared else b.stack(I64, len(Control))
    for index in () if shared else Control:
        b.store(constant(I64, 0), word(b, control, index))
    thread = b.stack(I64, len(Thread))
    b.store(control, word(b, thread, Thread.CONTROL))
    b.store(Value(PTR, f"@{poll}"), word(b, thread, Thread.POLL))
    b.store(constant(I64, 0), word(b, thread, Thread.TRIPS))

    releases = b.compare("ne", b.load(I64, word(b, table, Table.RELEASES_GIL)), 0)
    python = b.variable(Value(PTR, "null"))
    with b.when(releases):
        b.set(python, b.call("PyEval_SaveThread", PTR))
    tiles = b.load(I64, word(b, table, Table.TILES))
    _work(b, table, b.offset(arrays, "ptr", 2), thread, control, tiles)
    if waits:
        _spin(b, control, tiles)
    over = _is_over(b, control, tiles)
    status = b.select(over, _read(b, control, Control.STOP), int(Status.PENDING))
    with b.when(releases):
        b.call("PyEval_RestoreThread", VOID, b.get(python))
    b.ret(status)
    return b.finish()


def _work(
    b: Builder, table: Value, buffers: Value, thread: Value, control: Value, tiles: Value
) -> None:
    """Claim tiles and run them, until none is left or one has stopped the launch."""
    code, one = b.load(PTR, word(b, table, Table.CODE)), constant(I64, 1)
    with b.forever() as end:
        b.leave_unless(b.compare("eq", _read(b, control, Control.STOP), 0), end)
        index = _update(b, "add", control, Control.CLAIMED, one)
        b.leave_unless(b.compare("slt", index, tiles), end)
        status = b.call_pointer(code, I64, table, buffers, thread, index)
        with b.when(b.compare("ne", status, 0)):
            _update(b, "max", control, Control.STOP, status)
        _update(b, "add", control, Control.FINISHED, one)


def _spin(b: Builder, control: Value, tiles: Value) -> None:
    left = b.variable(constant(I64, _SPINS))
    with b.forever() as end:
        b.leave_unless(b.compare("eq", _is_over(b, control, tiles), 0), end)
        b.set(left, b.binary("sub", b.get(left), 1))
        b.leave_unless(b.compare("ne", b.get(left), 0), end)


def _is_over(b: Builder, control: Value, tiles: Value) -> Value:
    finished = b.compare("eq", _read(b, control, Control.FINISHED), tiles)
    return b.binary("or", finished, b.compare("ne", _read(b, control, Control.STOP), 0))


def functions() -> dict[str, Function]:
    """The entry points for a thread that works alone, one that has helpers, and a helper."""
    return {
        "poll_signals": _poll(signals=True),
        "poll_others": _poll(signals=False),
        "run_alone": _entry("poll_signals", shared=False, waits=False),
        "run_leading": _entry("poll_signals", shared=True, waits=True),
        "run_helping": _entry("poll_others", shared=True, waits=False),
    }
