"""The native side of the thread pool, and the calling convention of kernels.

A kernel is ``status tile(table, buffers, thread, index)``, where ``buffers`` is an array of
pointers. All sizes and strides are in its *table* of int64 words, so that its code serves other
shapes too. A launch may use a *crew*: some of the pool's helper threads.

A helper never returns from native code, and watches its *mailbox*. A caller posts its job to the
helpers that are free, works on it too, and at the end withdraws the posts that were not picked up.
So it never waits for a helper to wake, and callers on several threads never wait for each other.

The tiles are cut into one *share* for each thread, which runs its own and then steals work from
the others. A core thus meets the same memory on every call, and may still have it in its cache.
"""

from __future__ import annotations

import contextlib
import enum
from collections.abc import Iterator

from dualcast_numpy._native.builder import (
    I1,
    I32,
    I64,
    PTR,
    VOID,
    Builder,
    IRFunction,
    Type,
    Value,
    constant,
    int64,
)

#: The functions of the interpreter that native code calls. Its locks work on every system.
PYTHON_API = (
    "PyEval_SaveThread",
    "PyEval_RestoreThread",
    "PyGILState_Ensure",
    "PyGILState_Release",
    "PyErr_CheckSignals",
    "PyLong_FromVoidPtr",
    "PyObject_CallOneArg",
    "Py_DecRef",
    "PyThread_acquire_lock_timed",
    "PyThread_release_lock",
)

#: A thread that waits spins this often, a few hundred microseconds, before it sleeps. That
#: bridges the gap between two kernels of a program, and between two calls in a loop.
_SPINS = 8192
#: A caller that sleeps until a helper wakes it checks for signals this often.
_POLL_MICROSECONDS = 10_000

#: The most shares in a launch. Any further threads start on the same shares as others.
_MOST_SHARES, _WORDS_IN_A_LINE = 64, 8

#: The memory that each thread has for a tile's large arrays, since its stack may be small.
SCRATCH_BYTES = 384 << 10

#: What a mailbox holds, if not the address of a job.
_AWAKE, _ASLEEP = 0, 1
#: What is added to that address while the helper works on it, and once its caller sleeps as well.
_WORKING, _AWAITED = 1, 2


class Status(enum.IntEnum):
    DONE = 0
    FAILED = 1
    CANCELLED = 2


class TableWord(enum.IntEnum):
    """The first words of a kernel's table. The rest are its own."""

    CODE = 0
    TILES = 1
    #: How many threads its work pays for.
    THREADS = 2


class CrewWord(enum.IntEnum):
    """The first words of a crew. The addresses of its mailboxes follow."""

    SIZE = 0


class MailboxWord(enum.IntEnum):
    STATE = 0
    #: The lock that its helper sleeps on.
    BELL = 1
    #: The share that its helper starts on. The caller has share 0.
    SHARE = 2
    SCRATCH = 3
    #: The lock that a caller sleeps on until its helper has left the job.
    DONE = 4


class JobWord(enum.IntEnum):
    """The words that the threads of one launch share."""

    TABLE = 0
    BUFFERS = 1
    SHARES = 2
    #: For each share, on a cache line of its own, how many of its tiles have been claimed.
    CLAIMED = 3
    STOP = 4


class ThreadWord(enum.IntEnum):
    """The words that each thread has for itself."""

    JOB = 0
    #: The function ``status poll(job)``, which loops call now and then.
    POLL = 1
    TRIPS = 2
    #: No other thread of the launch has this number.
    SHARE = 3
    #: Its ``SCRATCH_BYTES``, which start on a cache line.
    SCRATCH = 4


def number(b: Builder, table: Value, index: int) -> Value:
    """One of a kernel's own words in its table."""
    return b.load_word(table, len(TableWord) + index)


def data(b: Builder, buffers: Value, index: int) -> Value:
    return b.load(PTR, b.offset(buffers, "ptr", index))


def scratch(b: Builder, thread: Value, kind: Type, count: int) -> Value:
    """Memory for an array until the tile ends: in the thread's scratch, or else on the stack."""
    size = count * kind.bytes
    if b.scratch + size > SCRATCH_BYTES:
        return b.stack(kind, count)
    start, b.scratch = b.scratch, b.scratch + size
    return b.offset(b.load_pointer(thread, ThreadWord.SCRATCH), "i8", start)


def _read(b: Builder, address: Value) -> Value:
    return b.emit(I64, f"load atomic i64, {address} acquire, align 8")


def _update(b: Builder, op: str, address: Value, value: Value) -> Value:
    return b.emit(I64, f"atomicrmw {op} {address}, {value} acq_rel")


def _swapped(b: Builder, address: Value, old: Value, new: Value) -> Value:
    """Compare-and-swap: whether the word held ``old``, and so was set to ``new``."""
    pair = b.emit(VOID, f"cmpxchg {address}, {old}, {new} acq_rel acquire")
    return b.emit(I1, f"extractvalue {{i64, i1}} {pair.name}, 1")


def _sleep(b: Builder, mailbox: Value, lock: MailboxWord, microseconds: int = -1) -> Value:
    """Wait for :func:`_wake`, by default for ever. Gives 0 if the time ran out."""
    handle = b.load_pointer(mailbox, lock)
    return b.call("PyThread_acquire_lock_timed", I32, handle, int64(microseconds), constant(I32, 0))


def _wake(b: Builder, mailbox: Value, lock: MailboxWord) -> None:
    """Call this once for each sleep, since to release a lock that is not held is an error."""
    b.call("PyThread_release_lock", VOID, b.load_pointer(mailbox, lock))


def _spin_while(b: Builder, address: Value, value: Value, triple: str) -> None:
    """Wait for a word to change, but only for a moment."""
    left = b.variable(int64(_SPINS))
    with b.forever() as end:
        b.leave_unless(b.compare("eq", _read(b, address), value), end)
        if triple.startswith("x86"):
            b.call("llvm.x86.sse2.pause", VOID)
        elif triple.startswith(("aarch64", "arm64")):
            b.call("llvm.aarch64.isb", VOID, constant(I32, 15))
        b.set(left, b.sub(b.get(left), 1))
        b.leave_unless(b.compare("ne", b.get(left), 0), end)


def _poll_job() -> IRFunction:
    b = Builder(I64, PTR)
    b.ret(_read(b, b.word(b.parameters[0], JobWord.STOP)))
    return b.finish()


def _poll_signals() -> IRFunction:
    b = Builder(I64, PTR)
    stop = b.word(b.parameters[0], JobWord.STOP)
    with b.when(b.compare("eq", _read(b, stop), 0)):
        # Python's handlers run here. An exception stays set, and is raised when we return.
        state = b.call("PyGILState_Ensure", I32)
        raised = b.call("PyErr_CheckSignals", I32)
        b.call("PyGILState_Release", VOID, state)
        with b.when(b.compare("ne", raised, 0)):
            _update(b, "max", stop, int64(Status.CANCELLED))
    b.ret(_read(b, stop))
    return b.finish()


def _claimed(b: Builder, counts: Value, share: Value) -> Value:
    return b.offset(counts, "i64", b.mul(share, _WORDS_IN_A_LINE))


def new_thread(b: Builder, job: Value, share: Value, poll: str, memory: Value) -> Value:
    return b.stack_words([job, Value(PTR, f"@{poll}"), int64(0), share, memory])


def stop_unless_done(b: Builder, status: Value) -> None:
    b.return_if(b.compare("ne", status, 0), status)


def stop_if_cancelled(b: Builder, thread: Value) -> None:
    poll, job = (b.load_pointer(thread, index) for index in (ThreadWord.POLL, ThreadWord.JOB))
    stop_unless_done(b, b.call_pointer(poll, I64, job, attributes="cold"))


@contextlib.contextmanager
def polling_loop(b: Builder, thread: Value, trips: Value, mask: Value) -> Iterator[Value]:
    """A loop that checks for a cancellation after each trip whose number has the mask's bits."""
    with b.count(0, trips) as trip:
        yield trip
        with b.when(b.compare("eq", b.binary("and", trip, mask), mask)):
            stop_if_cancelled(b, thread)


def _work(b: Builder, job: Value, own_share: Value, poll: str, memory: Value) -> None:
    """Claim tiles and run them, until none is left or one has stopped the launch."""
    thread, stop = new_thread(b, job, own_share, poll, memory), b.word(job, JobWord.STOP)
    table, buffers = (b.load_pointer(job, i) for i in (JobWord.TABLE, JobWord.BUFFERS))
    code = b.load_pointer(table, TableWord.CODE)
    tiles = b.load_word(table, TableWord.TILES)
    shares = b.load_word(job, JobWord.SHARES)
    counts = b.load_pointer(job, JobWord.CLAIMED)
    with b.count(0, shares) as turn:
        share = b.binary("urem", b.add(own_share, turn), shares)
        first, last = (b.binary("udiv", b.mul(b.add(share, k), tiles), shares) for k in (0, 1))
        with b.forever() as end:
            b.leave_unless(b.compare("eq", _read(b, stop), 0), end)
            taken = _update(b, "add", _claimed(b, counts, share), int64(1))
            index = b.add(first, taken)
            b.leave_unless(b.compare("slt", index, last), end)
            status = b.call_pointer(code, I64, table, buffers, thread, index)
            with b.when(b.compare("ne", status, 0)):
                _update(b, "max", stop, status)


def _serve(triple: str) -> IRFunction:
    """``serve(mailbox)``: the endless main loop of a helper."""
    b = Builder(I64, PTR)
    (mailbox,) = b.parameters
    state, awake = b.word(mailbox, MailboxWord.STATE), int64(_AWAKE)
    with b.forever():
        _spin_while(b, state, awake, triple)
        with b.when(_swapped(b, state, awake, int64(_ASLEEP))):
            _sleep(b, mailbox, MailboxWord.BELL)
        post = _read(b, state)
        working, awaited = (b.add(post, mark) for mark in (_WORKING, _AWAITED))
        with b.when(b.compare("ugt", post, _ASLEEP)), b.when(_swapped(b, state, post, working)):
            share = b.load_word(mailbox, MailboxWord.SHARE)
            memory = b.load_pointer(mailbox, MailboxWord.SCRATCH)
            _work(b, b.cast("inttoptr", post, PTR), share, "poll_job", memory)
            with b.when(b.compare("eq", _swapped(b, state, working, awake), 0)):
                # The caller frees the mailbox when it wakes, so no other caller takes this wake-up.
                _wake(b, mailbox, MailboxWord.DONE)
                _spin_while(b, state, awaited, triple)
                _sleep(b, mailbox, MailboxWord.BELL)
    b.ret(0)
    return b.finish()


def _post(b: Builder, mailbox: Value, post: Value) -> None:
    state = b.word(mailbox, MailboxWord.STATE)
    _swapped(b, state, int64(_AWAKE), post)
    with b.when(_swapped(b, state, int64(_ASLEEP), post)):
        _wake(b, mailbox, MailboxWord.BELL)


def _collect(b: Builder, mailbox: Value, job: Value, triple: str) -> None:
    """Withdraw a post or, if it was picked up, wait until the helper has left the job.

    The helper wakes the caller, since Windows rounds a short nap up to as much as 16 ms.
    """
    state, post = b.word(mailbox, MailboxWord.STATE), b.cast("ptrtoint", job, I64)
    _swapped(b, state, post, int64(_AWAKE))
    working, awaited = (b.add(post, mark) for mark in (_WORKING, _AWAITED))
    _spin_while(b, state, working, triple)
    with b.when(_swapped(b, state, working, awaited)):
        with b.forever() as end:
            woken = _sleep(b, mailbox, MailboxWord.DONE, _POLL_MICROSECONDS)
            b.leave_unless(b.compare("eq", woken, 0), end)
            b.call_own("poll_signals", I64, job)
        _update(b, "xchg", state, int64(_AWAKE))
        _wake(b, mailbox, MailboxWord.BELL)


def _launch(triple: str) -> IRFunction:
    """``status launch(table, buffers, thread, crew)``: all tiles of a kernel."""
    b = Builder(I64, PTR, PTR, PTR, PTR)
    table, buffers, thread, crew = b.parameters
    wanted = b.sub(b.load_word(table, TableWord.THREADS), 1)
    size = b.least(b.load_word(crew, CrewWord.SIZE), wanted)
    with b.when(b.compare("eq", size, 0)):
        code = b.load_pointer(table, TableWord.CODE)
        with b.count(0, b.load_word(table, TableWord.TILES)) as index:
            stop_unless_done(b, b.call_pointer(code, I64, table, buffers, thread, index))
        b.return_if(constant(I1, 1), Status.DONE)

    job, mailboxes = b.stack(I64, len(JobWord)), b.word(crew, len(CrewWord))
    shares = b.least(b.add(size, 1), _MOST_SHARES)
    counts = b.stack(I64, _MOST_SHARES * _WORDS_IN_A_LINE)
    with b.count(0, shares) as share:
        b.store(int64(0), _claimed(b, counts, share))
    b.store_words(job, [table, buffers, shares, counts, int64(0)])
    with b.count(0, size) as i:
        _post(b, b.load(PTR, b.offset(mailboxes, "i64", i)), b.cast("ptrtoint", job, I64))
    _work(b, job, int64(0), "poll_signals", b.load_pointer(thread, ThreadWord.SCRATCH))
    with b.count(0, size) as i:
        _collect(b, b.load(PTR, b.offset(mailboxes, "i64", i)), job, triple)
    b.ret(_read(b, b.word(job, JobWord.STOP)))
    return b.finish()


def functions(triple: str) -> dict[str, IRFunction]:
    """The threads' code for a kind of processor. Python calls ``serve``."""
    polls = {"poll_job": _poll_job(), "poll_signals": _poll_signals()}
    return {**polls, "launch": _launch(triple), "serve": _serve(triple)}
