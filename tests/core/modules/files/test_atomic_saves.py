import errno
import os
import signal
import stat
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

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


def drafts(path):
    return sorted(path.parent.glob(".dualcast-saving-*"))


def test_a_save_removes_what_killed_saves_left(path):
    code = """
for step in range(3):
    if not os.fork():
        os.fsync = lambda _: os.kill(os.getpid(), signal.SIGKILL)
        dc.save(f"{sys.argv[1]}.{step}", np.ones(3))
    os.wait()
"""
    assert python(code, path).wait(120) == 0
    assert len(drafts(path)) == 1
    dc.save(path, OLD)
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.parametrize("age", [0, 86_400])
def test_a_save_leaves_alone_one_that_is_under_way(path, monkeypatch, age):
    other, sync = path.with_name("other"), os.fsync

    def save_in_the_middle(descriptor):
        monkeypatch.setattr(os, "fsync", sync)
        for entry in [*drafts(path)[0].iterdir(), *drafts(path)]:
            os.utime(entry, (time.time() - age,) * 2)
        dc.save(other, 2 * OLD)

    monkeypatch.setattr(os, "fsync", save_in_the_middle)
    dc.save(path, OLD)
    assert np.array_equal([dc.load(path), dc.load(other)], [OLD, 2 * OLD])


def test_threads_save_to_one_folder_at_once(path):
    def work(k):
        for step in range(30):
            dc.save(path.with_name(str(k % 2)), step)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))
    assert [dc.load(file) for file in path.parent.iterdir()] == [29, 29]


@pytest.mark.parametrize("names", [["draft", "lock"], ["draft"]], ids=["another host", "no lock"])
def test_a_draft_whose_lock_says_nothing_is_removed_once_it_is_old(path, names):
    folder = path.with_name(".dualcast-saving-elsewhere")
    folder.mkdir()
    for name in names:
        (folder / name).touch()
    os.utime(folder, (0, 0))
    dc.save(path, OLD)
    assert drafts(path) == [folder]
    for name in names:
        os.utime(folder / name, (0, 0))
    dc.save(path, OLD)
    assert drafts(path) == []
