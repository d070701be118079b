"""Threads, pooled memory, the disk cache, fork and Ctrl-C."""

import gc
import math
import os
import signal
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from core.compiler.graphs import run
from dualcast._backend import disk_cache
from dualcast._base.errors import ArgumentError
from dualcast._engine.ops import scalar as s
from dualcast._engine.ops import structure as st
from dualcast_numpy import _pool, _threads
from dualcast_numpy._native import jit, runtime

X = np.random.default_rng(0).standard_normal((700, 1500)).astype(np.float32)
posix = pytest.mark.skipif(os.name != "posix", reason="needs fork and POSIX signals")


def sums(x):
    y = s.tanh(x)
    return [y, *(st.sum_(y, axes=axes) for axes in [(0,), (1,), (0, 1)])]


def as_bytes(outs):
    return [out.tobytes() for out in outs]


def python(script, **options):
    header = "import numpy as np\nfrom core.compiler.graphs import each, loop, run, s\n"
    command = [sys.executable, "-c", header + textwrap.dedent(script)]
    folder = Path(__file__).parent.parent
    return subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, text=True, **options)


def test_the_thread_count_changes_no_bit(monkeypatch):
    results = []
    for count in (1, 2, 5):
        monkeypatch.setattr(_threads, "count", lambda count=count: count)
        results.append(as_bytes(run(sums, X)))
    assert results[0] == results[1] == results[2]


def test_concurrent_callers():
    inputs = [X * k for k in range(4)]
    expected = [as_bytes(run(sums, x)) for x in inputs]
    with ThreadPoolExecutor(4) as executor:
        assert list(executor.map(lambda x: as_bytes(run(sums, x)), inputs * 5)) == expected * 5


@pytest.mark.parametrize("setting", ["0", "-1", "two", "1.5"])
def test_a_bad_thread_count_is_named(monkeypatch, setting):
    monkeypatch.setenv("DUALCAST_NUM_THREADS", setting)
    with pytest.raises(ArgumentError, match="DUALCAST_NUM_THREADS"):
        run(sums, X)


def test_the_thread_count_is_a_cap(monkeypatch):
    monkeypatch.setenv("DUALCAST_NUM_THREADS", "1")
    assert _threads.count() == 1
    monkeypatch.setenv("DUALCAST_NUM_THREADS", "100000")
    assert _threads.count() <= os.cpu_count()


def test_a_view_keeps_its_pooled_memory():
    view = run(lambda x: [x + 1], X)[0][5:].T[::2]
    gc.collect()
    later = [run(lambda x: [x + 2], X)[0] for _ in range(3)]
    np.testing.assert_array_equal(view, (X + 1)[5:].T[::2])
    assert not any(np.shares_memory(view, out) for out in later)


def test_a_pooled_array_can_be_frozen_and_thawed():
    (out,) = run(lambda x: [x + 1], X)
    out.flags.writeable = False
    out.flags.writeable = True


def test_the_pool_recycles_up_to_its_cap():
    pool, dtype = _pool.ArrayPool(most_bytes=3 << 20), np.dtype(np.uint8)
    address = pool.empty((1 << 20,), dtype).ctypes.data
    assert pool.empty((1000, 1040), dtype).ctypes.data == address
    arrays = [pool.empty((size << 18,), dtype) for size in (1, 2, 3, 4, 5, 6, 40)]
    assert all(array.flags.writeable and array.ctypes.data % 64 == 0 for array in arrays)
    del arrays
    assert 0 < pool.kept_bytes <= 3 << 20


@pytest.fixture
def builds(monkeypatch, tmp_path):
    """Gives a function that links a module, and tells whether LLVM had to compile it."""
    monkeypatch.setenv("DUALCAST_CACHE_DIR", str(tmp_path / "cache"))
    calls, object_code = [], jit.object_code
    monkeypatch.setattr(jit, "object_code", lambda *args: calls.append(1) or object_code(*args))

    def build(target=None):
        calls.clear()
        functions = {"poll": runtime.functions(jit.TRIPLE)["poll_job"]}
        (code,) = jit.link([jit.IRModule(functions, target or jit.host(), effort=2)])
        assert code["poll"].address
        return bool(calls)

    return build


def test_the_cache_is_keyed_on_the_processor(builds):
    assert [builds(), builds()] == [True, False]
    assert builds(jit.host()._replace(features=""))


@pytest.mark.parametrize(
    "damage", [lambda b: b"", lambda b: b[:-9], lambda b: b[:99] + b[99:][::-1]]
)
def test_a_damaged_entry_is_a_miss_and_is_replaced(builds, tmp_path, damage):
    builds()
    (entry,) = (tmp_path / "cache").iterdir()
    entry.write_bytes(damage(entry.read_bytes()))
    assert [builds(), builds()] == [True, False]


def test_an_unwritable_cache_is_a_miss(builds, tmp_path):
    (tmp_path / "cache").write_text("a file, where the folder should be")
    assert [builds(), builds()] == [True, True]


@pytest.mark.parametrize(
    ("settings", "folder"),
    [
        ({"HOME": "{}"}, ".cache/dualcast"),
        ({"HOME": "{}", "XDG_CACHE_HOME": "{}/caches"}, "caches/dualcast"),
        ({"HOME": "{}", "XDG_CACHE_HOME": "relative"}, ".cache/dualcast"),
        ({"HOME": "{}", "DUALCAST_CACHE_DIR": "~/kernels"}, "kernels"),
        ({"DUALCAST_CACHE_DIR": "{}/kernels"}, "kernels"),
        ({"DUALCAST_CACHE_DIR": "~/kernels"}, None),
        ({}, None),
    ],
)
@pytest.mark.skipif(sys.platform != "linux", reason="the folders are those of Linux")
def test_the_cache_never_falls_into_the_working_folder(settings, folder, monkeypatch, tmp_path):
    for name in ("HOME", "XDG_CACHE_HOME", "LOCALAPPDATA", "DUALCAST_CACHE_DIR"):
        monkeypatch.delenv(name, raising=False)
    for name, value in settings.items():
        monkeypatch.setenv(name, value.format(tmp_path / "home"))
    monkeypatch.setattr("pwd.getpwuid", {}.__getitem__)  # as for a container's arbitrary user
    monkeypatch.chdir(tmp_path)
    disk_cache.write("ab", b"code")
    assert disk_cache.read("ab") == (b"code" if folder else None)
    expected = [tmp_path / "home" / folder / "ab.kernel"] if folder else []
    assert list(tmp_path.rglob("*.kernel")) == expected


@pytest.mark.parametrize("key", ["", "my kernel", "0123abcd/other", b"ab"])
def test_a_key_must_be_a_digest(key):
    for use in (lambda: disk_cache.read(key), lambda: disk_cache.write(key, b"code")):
        with pytest.raises(ArgumentError, match="hexadecimal"):
            use()


def test_a_sweep_removes_the_oldest_entries_and_nothing_else(tmp_path):
    for age, name in enumerate(["new.kernel", "old.kernel", "notes.txt"]):
        (tmp_path / name).write_bytes(bytes(100))
        os.utime(tmp_path / name, (0, 1000 - age))
    disk_cache.sweep(str(tmp_path), 150)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["new.kernel", "notes.txt"]


def test_importing_loads_no_compiler():
    with python("import sys; s.add(np.ones(3), 1.0); print('llvmlite' in sys.modules)") as child:
        assert child.communicate(timeout=60)[0] == "False\n"


@posix
def test_a_forked_child_compiles_and_runs_kernels():
    script = """
        import os, threading, warnings
        from dualcast_numpy import _threads
        _threads.count = lambda: 2
        warnings.simplefilter("ignore", DeprecationWarning)
        x = np.ones(1 << 21)
        run(lambda x: [x + 1], x)
        if os.fork() == 0:
            outs = [run(lambda x: [x + k], x)[0] for k in (1, 2)]
            print([int(out.sum()) >> 21 for out in outs], threading.active_count(), flush=True)
            os._exit(0)
        os.wait()
    """
    with python(script) as child:
        assert child.communicate(timeout=60)[0] == "[2, 3] 2\n"


@posix
@pytest.mark.parametrize("endless", ["np.zeros(3)", "np.zeros(10**6)", "np.r_[np.ones(10**6), 0]"])
def test_ctrl_c_stops_an_endless_kernel(endless):
    script = f"""
        import os, signal, threading, time
        signal.signal(signal.SIGINT, signal.default_int_handler)
        double = lambda x: each(lambda v: loop(lambda v: s.less(v, 4), lambda v: [v * 2], v), x)
        x = {endless}
        run(double, x + 1)
        try:
            threading.Timer(0.1, os.kill, (os.getpid(), {signal.SIGINT:d})).start()
            run(double, x)
        except KeyboardInterrupt:
            print(run(double, x + 1)[0].max())
        time.sleep(0.1)
        start = time.process_time()
        time.sleep(0.2)
        print("still busy" if time.process_time() - start > 0.15 else "idle")
    """
    with python(script) as child:
        try:
            assert child.communicate(timeout=60)[0] == "4.0\nidle\n"
        finally:
            child.kill()


@pytest.mark.parametrize("rows", [1, 64])
def test_ctrl_c_stops_a_long_scan(rows):
    script = f"""
        import os, signal, threading
        import dualcast as dc
        signal.signal(signal.SIGINT, signal.default_int_handler)
        step = lambda h, _: (np.sin(h), None)
        dc.scan(step, np.ones({rows}), length=10**6)
        try:
            threading.Timer(1, os.kill, (os.getpid(), {signal.SIGINT:d})).start()
            dc.scan(step, np.ones({rows}), length=10**13)
        except KeyboardInterrupt:
            print(dc.scan(step, np.zeros({rows}), length=3)[0].max())
    """
    with python(script) as child:
        try:
            assert child.communicate(timeout=60)[0] == "0.0\n"
        finally:
            child.kill()


@pytest.mark.parametrize("name", ["erf", "erfc", "lgamma", "gamma"])
@pytest.mark.parametrize("size", [5, 5000])
def test_eager_functions_that_numpy_lacks(name, size):
    x = np.linspace(0.1, 9, 2 * size).reshape(2, size).T
    expected = np.vectorize(getattr(math, name))(x)
    np.testing.assert_allclose(getattr(s, name)(x), expected, rtol=1e-14, atol=1e-15)
