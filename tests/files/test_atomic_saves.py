import errno
import os
import signal
import stat
import subprocess
import sys
import threading

import numpy as np
import pytest

import dualcast as dc

pytestmark = pytest.mark.skipif(os.name != "posix", reason="signals, limits and modes")
OLD = np.arange(5.0)


def python(code, *args):
    prelude = "import os, resource, signal, sys, numpy as np, dualcast as dc\n"
    return subprocess.Popen([sys.executable, "-c", prelude + code, *map(str, args)])


def test_a_full_disk_leaves_the_old_file(path):
    dc.save(path, OLD)
    code = """
resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))
try:
    dc.save(sys.argv[1], np.ones(100_000))
except OSError as error:
    sys.exit(error.errno if error.filename == sys.argv[1] else 1)
"""
    assert python(code, path).wait(120) == errno.EFBIG
    assert np.array_equal(dc.load(path), OLD)
    assert list(path.parent.iterdir()) == [path]


def test_a_save_that_is_killed_halfway_leaves_the_old_file(path):
    dc.save(path, OLD)
    # The kernel ends the process at the very write that passes the limit.
    code = """
import safetensors.numpy
signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))
dc.save(sys.argv[1], np.ones(100_000))
"""
    assert python(code, path).wait(120) == -signal.SIGXFSZ
    assert np.array_equal(dc.load(path), OLD)
    assert len(list(path.parent.glob(".dualcast-saving-*"))) == 1
    dc.save(path, 2 * OLD)
    assert np.array_equal(dc.load(path), 2 * OLD)


def test_the_file_is_whole_while_another_process_saves_and_after_it_is_killed(path):
    def step_in_file():
        step, array = dc.load(path)
        assert array.shape == (100_000 + step % 7,)
        assert (array == step).all()
        return step

    dc.save(path, (0, np.zeros(100_000)))
    code = """
for step in range(1, 100_000):
    dc.save(sys.argv[1], (step, np.full(100_000 + step % 7, step)))
"""
    with python(code, path) as writer:
        try:
            while step_in_file() < 30:
                assert writer.poll() is None
        finally:
            writer.kill()
    assert step_in_file() >= 30


def test_a_save_sees_no_half_of_another_threads_step(path):
    cells, stop = [dc.State(np.zeros(1)) for _ in range(200)], threading.Event()

    def count(x):
        for cell in cells:
            cell.value = cell.value + 1
        return x

    def steps():
        while not stop.is_set():
            dc.grad(count)(1.0)

    worker = threading.Thread(target=steps)
    worker.start()
    try:
        for _ in range(10):
            dc.save(path, cells)
            assert np.ptp(dc.load(path)) == 0
    finally:
        stop.set()
        worker.join()


def test_permissions_are_those_of_the_old_file_or_of_any_new_one(path):
    other = path.with_name("other")
    other.touch()
    dc.save(path, OLD)
    assert path.stat().st_mode == other.stat().st_mode
    path.chmod(0o640)
    dc.save(path, OLD)
    assert stat.S_IMODE(path.stat().st_mode) == 0o640


def test_a_read_only_file_is_not_replaced(path, monkeypatch):
    dc.save(path, OLD)
    path.chmod(0o444)
    if os.access(path, os.W_OK):  # root may write anything
        monkeypatch.setattr(os, "access", lambda *_: False)
    with pytest.raises(PermissionError):
        dc.save(path, 2 * OLD)
    assert np.array_equal(dc.load(path), OLD)


def test_a_link_is_followed(path):
    link = path.with_name("latest")
    link.symlink_to(path.name)
    for array in (OLD, 2 * OLD):  # at first it leads nowhere
        dc.save(link, array)
        assert link.is_symlink()
        assert np.array_equal(dc.load(path), array)


def test_a_pipe_is_neither_replaced_nor_waited_for(path):
    os.mkfifo(path)
    for action in (lambda: dc.save(path, OLD), lambda: dc.load(path)):
        with pytest.raises(dc.ArgumentError, match="pipe"):
            action()
    assert path.is_fifo()
