"""Programs that run short of memory. ``python -m robustness.shortages NAME...`` runs some."""

import ctypes
import mmap
import os
import resource
import signal
import sys
import threading

import numpy as np

import dualcast as dc

# What the checks need is loaded while there is room.
np.testing.assert_allclose(dc.grad(np.sin)(0.0), 1)
X = np.linspace(0, 1, 1 << 19)


def wave(x):
    return np.sum(np.sin(x) * np.exp(x))


def check(function):
    np.testing.assert_allclose(function(X)[::999], (np.exp(X) * (np.sin(X) + np.cos(X)))[::999])


def with_room(megabytes, function):
    """How a call ends with this much memory to spare. Given more, it must then succeed."""
    used = int(open("/proc/self/statm").read().split()[0]) * mmap.PAGESIZE  # noqa: SIM115
    soft, hard = resource.getrlimit(resource.RLIMIT_AS)
    resource.setrlimit(resource.RLIMIT_AS, (used + int(megabytes * 2**20), hard))
    try:
        check(function)
        ending = "done"
    except MemoryError:
        ending = "MemoryError"
    finally:
        resource.setrlimit(resource.RLIMIT_AS, (soft, hard))
    check(function)
    return ending


def each_room(rooms, function):
    for megabytes in rooms:
        if (child := os.fork()) == 0:
            signal.alarm(60)
            try:
                print(with_room(megabytes, function), flush=True)
                os._exit(0)
            finally:
                sys.excepthook(*sys.exc_info())
                os._exit(1)
        if status := os.waitpid(child, 0)[1]:
            print(f"status-{status}-with-{megabytes}-MB", flush=True)


def on_one_thread(function, x):
    """Another thread's heap would be a reserve for all that this process does afterwards."""
    os.environ["DUALCAST_NUM_THREADS"] = "1"
    result = function(x)
    del os.environ["DUALCAST_NUM_THREADS"]
    return result


def eager(rooms=(1, 30, 600)):
    each_room(rooms, dc.grad(wave))


def compiled(rooms=(1, 9, 13, 40)):
    """The result must be allocated, and the helper threads started."""
    function = dc.jit(dc.grad(wave))
    # These use up what the allocators have ready.
    held = [on_one_thread(function, X) for _ in range(4)]
    each_room(rooms, function)
    del held


def compiling(rooms=(0.5, 70)):
    on_one_thread(dc.jit(np.negative), X[:2])
    os.environ["DUALCAST_CACHE_DIR"] = os.devnull
    each_room(rooms, dc.jit(dc.grad(wave)))


def loading_llvm(rooms=(60, 600)):
    each_room(rooms, dc.jit(dc.grad(wave)))


def scattered():
    """Compile where the only small gaps in the address space are gigabytes apart."""
    dc.jit(np.negative)(X[:2])
    libc, page, apart, gaps = ctypes.CDLL(None), mmap.PAGESIZE, 5 << 30, 32
    libc.mmap.restype, libc.munmap.argtypes = ctypes.c_size_t, [ctypes.c_size_t] * 2
    libc.mmap.argtypes = [*[ctypes.c_size_t] * 2, *[ctypes.c_int] * 3, ctypes.c_long]

    def reserve(size):
        return libc.mmap(0, size, 0, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS, -1, 0)

    start = reserve(gaps * apart)
    if start != 2**64 - 1:  # unless a limit forbids it
        for _ in range(1 << 15):  # fills the gaps that there were
            reserve(page)
        for gap in range(gaps):
            libc.munmap(start + gap * apart + page, page)
    check(dc.jit(dc.grad(wave)))
    print("done")


def without_threads():
    """The system starts no more threads, for kernels or for LLVM."""
    threading.stack_size(1 << 50)
    check(dc.jit(dc.grad(wave)))
    print("done" if threading.active_count() == 1 else "a-thread-started")


def small_stacks():
    """A product, transposed operands and many sums of columns, each with large work arrays."""

    def f(a, b, c, d):
        columns = [(a * b + i).sum(0) for i in range(16)]
        return a.T @ b.T, a.T + b.T * c.T + d.T + a + b + c + d, *columns

    def work():
        args = np.random.default_rng(0).integers(5, size=(4, 300, 300)).astype(float)
        pairs = zip(dc.jit(f)(*args), f(*args))
        print("done" if all(np.array_equal(*pair) for pair in pairs) else "wrong")

    threading.stack_size(128 << 10)
    thread = threading.Thread(target=work)
    thread.start()
    thread.join()
    assert threading.stack_size() == 128 << 10


if __name__ == "__main__":
    for name in sys.argv[1:]:
        globals()[name]()
        print(flush=True)
