"""The OpenCL backend as users meet it: caches, memory, threads, and what can go wrong."""

import math
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest

import dualcast as dc
import dualcast.numpy as dnp
from core.compiler.workgroup.support import fresh, in_both_geometries, opencl, put
from dualcast._compiler.fusion.lower import copy_kernel
from dualcast._compiler.workgroup.printer.writer import CWriter
from robustness.programs import python

X = np.random.default_rng(0).standard_normal((6, 40)).astype(np.float32)


def test_a_numpy_program_loads_no_driver_and_no_printer():
    script = """
        import sys
        dc.jit(dc.grad(lambda x: np.sum(np.sin(x))))(np.ones(3))
        print([name for name in sys.modules if "pyopencl" in name or name.endswith(".writer")])
    """
    assert python(script) == "[]\n"


def test_sizes_and_offsets_need_no_build():
    backend = opencl()
    x = dc.to_device(X, backend.name)
    double = lambda row: np.testing.assert_array_equal(
        dc.to_numpy(x[row] + x[row]), X[row] + X[row]
    )
    double(1)
    builds = len(backend.sources)
    for key in [0, 5, np.s_[2, 3:30], np.s_[4, :17]]:
        double(key)
    assert len(backend.sources) == builds


def test_only_checks_and_loops_wait_for_the_device():
    backend = opencl()
    x = dc.to_device(X, backend.name)
    downloads = backend.downloads
    dc.jit(dc.grad(lambda x: np.sum(np.tanh(x) @ x.T)))(x)
    assert backend.downloads == downloads


def root(x):
    if x < -5:
        raise ValueError("too low")
    return math.sqrt(x + 5)


@in_both_geometries
def test_a_failed_check_raises_the_users_exception_in_its_own_thread(geometry):
    name = opencl(geometry).name
    good, bad = dc.to_device((X, np.where(X > 2, -9, X)), name)

    def attempt(x):
        try:
            return dc.to_numpy(dc.broadcast(root, x))
        except ValueError as error:
            return str(error).partition(" (")[0]

    attempt(good), attempt(bad)
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(attempt, [good, good, bad] * 6))
    assert results[2::3] == ["too low"] * 6
    for result in results[0::3] + results[1::3]:
        np.testing.assert_array_equal(result, np.sqrt(X + 5))


def test_an_endless_loop_is_an_error_however_many_elements_are_in_it(monkeypatch):
    def halve(x):
        while x != 0.75:
            x = x * 0.5 + 1
        return x

    monkeypatch.setenv("DUALCAST_MAX_ITERATIONS", "1000000")
    for geometry in ("cpu", "gpu"):
        x = dc.to_device(np.ones(200_000, np.float32), opencl(geometry).name)
        with pytest.raises(dc.BackendError, match="1,000,000 iterations"):
            dc.broadcast(halve, x)


def test_explain_shows_c_without_the_users_names():
    def secret(hidden):
        return hidden if hidden > 0 else 0.1 * hidden

    source = dc.explain(secret, dc.to_device(X, opencl().name)).source
    assert "__kernel" in source and "0.1f" in source
    assert "secret" not in source and "hidden" not in source


def leaky(x, slope):
    return np.tanh(x) if x > 0 else slope * np.exp(x) - 0.3


def float32_loss(x):
    y = (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + 1e-5)
    y = dc.broadcast(leaky, y, 0.1) * dnp.arange(40, dtype=np.float32)
    return np.mean(np.sin(y) ** 2) + np.max(y)


def test_float32_needs_no_float64():
    backend, function = opencl(float64=False), dc.jit(dc.value_and_grad(float32_loss))
    for ours, wanted in zip(dc.to_numpy(function(dc.to_device(X, backend.name))), function(X)):
        np.testing.assert_allclose(ours, wanted, rtol=1e-4, atol=1e-4)
    assert not any("double" in source for source in backend.sources)


@pytest.mark.parametrize(
    "use",
    [
        lambda x: dc.to_device(np.ones(3), x.device),
        lambda x: x.astype(np.float64),
        lambda x: dc.jit(lambda x: (x.astype(np.float64) / 3).astype(np.float32))(x),
        lambda x: dc.to_device(np.ones(3, np.float16), x.device),
    ],
)
def test_a_dtype_that_the_device_lacks(use):
    with pytest.raises(dc.DTypeError, match=r"float(64|16)(.|\n)*float32"):
        use(dc.to_device(X, opencl(float64=False).name))


def test_math_needs_float64_and_the_error_names_numpys_function():
    x, low, high = dc.to_device(X, opencl(float64=False).name), -0.5, 0.5
    with pytest.raises(dc.DTypeError, match=r"float64(.|\n)*np\.exp"):
        dc.broadcast(math.exp, x)
    f = lambda x: np.exp(max(low, min(x, high)) * 0.3 + 1)
    expected = np.exp(np.clip(X, low, high) * 0.3 + 1)
    np.testing.assert_allclose(dc.to_numpy(dc.broadcast(f, x)), expected, rtol=1e-6)
    slopes = dc.jit(dc.grad(lambda x: dc.broadcast(f, x).sum()))(x)
    np.testing.assert_allclose(dc.to_numpy(slopes), 0.3 * expected * (abs(X) < high), rtol=1e-6)


def transposed(backend):
    return backend.to_numpy(put(backend, X.T))


@pytest.mark.parametrize("keeps_own_code", [False, True])
def test_the_program_cache(keeps_own_code, tmp_path, monkeypatch):
    def builds(**masks):
        backend = fresh(**masks)
        backend.devices()[0].keeps_own_code &= keeps_own_code
        np.testing.assert_array_equal(transposed(backend), X.T)
        return len(backend.sources)

    monkeypatch.setenv("DUALCAST_CACHE_DIR", str(tmp_path / "cache"))
    assert [builds(), builds()] == [1, 0]
    (entry,) = (tmp_path / "cache").iterdir()
    entry.write_bytes(entry.read_bytes()[:-9])
    assert [builds(), builds(), builds(identity="a newer driver")] == [1, 0, 1]
    monkeypatch.setenv("DUALCAST_CACHE_DIR", str(entry))  # a file, where the folder should be
    assert builds() == 1


def test_a_failed_build_shows_the_log(monkeypatch):
    backend = fresh()
    with monkeypatch.context() as patch:
        patch.setattr(CWriter, "least", lambda self, a, b: "no_such_thing")
        with pytest.raises(dc.BackendError, match=r"failed to build(.|\n)*no_such_thing"):
            transposed(backend)
    np.testing.assert_array_equal(transposed(backend), X.T)


def test_wide_indices_where_sizes_need_them():
    backend, device = opencl("gpu"), opencl("gpu").devices()[0]
    narrow, wide = (copy_kernel((3, 5), X.dtype, (step, 1), 0) for step in (9, 1 << 30))
    assert "typedef i32 idx" in backend.source(narrow, device)
    assert "typedef i64 idx" in backend.source(wide, device)


def test_an_array_that_is_too_large():
    x = dc.to_device(X, opencl().name)
    with pytest.raises(dc.BackendError, match=r"out of memory for an array of 4,194,304\.0 MiB"):
        np.broadcast_to(x[0, 0], (1 << 20, 1 << 20)) + 1
    np.testing.assert_array_equal(dc.to_numpy(x), X)


def test_the_pool_recycles_and_is_capped():
    backend = fresh()
    device = backend.devices()[0]
    device._most_idle, pool = 1 << 20, device._open().pool
    first = backend.allocate(1000, device).int_ptr
    assert backend.allocate(1000, device).int_ptr == first
    for size in range(1, 40):
        backend.allocate(size * 20_000, device)
        assert pool.managed_bytes <= (1 << 20) + size * 22_000


def test_memory_is_freed_before_it_is_called_exhausted():
    backend = fresh()
    device = backend.devices()[0]
    device._capacity = 3 << 20
    host, held = np.ones(2 << 20, np.uint8), [backend.allocate(3 << 19, device)]
    with pytest.raises(dc.BackendError, match=r"out of memory for an array of 2\.0 MiB: it has 3"):
        backend.from_numpy(host, device)
    held.append(held)
    del held  # only the garbage collector can find it now
    np.testing.assert_array_equal(backend.to_numpy(backend.from_numpy(host, device)), host)
    assert device._open().pool.managed_bytes <= 3 << 20


@pytest.mark.skipif(sys.platform != "linux", reason="needs a limit on the address space")
def test_the_driver_runs_out_of_memory_and_has_no_cache(tmp_path):
    if not fresh().devices()[0].keeps_own_code:
        pytest.skip("this exhausts the host's memory, which only PoCL uses")
    script = """
        import resource
        ones = np.broadcast_to(dc.to_device(np.ones(1, np.float32), "opencl"), (1 << 26,))
        kept = [dc.synchronize(ones + 1)]
        used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (used + (200 << 20),) * 2)
        try:
            ones + 1
        except dc.BackendError as error:
            print("out of memory for an array of 256.0 MiB" in error.cause)
        print(dc.to_numpy(kept.pop()[:2]), dc.to_numpy((ones + 2)[:2]))
    """
    (tmp_path / "file").touch()
    caches = ["POCL_CACHE_DIR", "XDG_CACHE_HOME", "DUALCAST_CACHE_DIR"]
    output = python(script, **dict.fromkeys(caches, str(tmp_path / "file" / "folder")))
    assert output == "True\n[2. 2.] [3. 3.]\n"


def test_recycled_memory_is_safe_with_queued_work():
    y = x = dc.to_device(np.ones(1 << 16, np.float32), opencl().name)
    for _ in range(200):
        y = y + x
    np.testing.assert_array_equal(dc.to_numpy(y), 201)


TRY_OPENCL = """
    try:
        dc.to_device(np.ones(3), "opencl")
    except dc.BackendError as error:
        print(error)
    print("opencl" in dc.backends(), dc.grad(np.sin)(0.0))
"""


def test_a_missing_linker(tmp_path):
    if not all(device.keeps_own_code for device in fresh().devices()):
        pytest.skip("only PoCL needs a linker")
    output = python(TRY_OPENCL, PATH=str(tmp_path))
    assert "needs the linker ld" in output and output.endswith("False 1.0\n")


def test_a_missing_pyopencl():
    output = python("    import sys; sys.modules['pyopencl'] = None" + TRY_OPENCL)
    assert "pip install pyopencl" in output and output.endswith("False 1.0\n")


def found(monkeypatch, *devices):
    """The usable devices among imitations of these kinds and versions."""
    cl = pytest.importorskip("pyopencl")
    from dualcast_opencl._search import usable_devices

    def imitation(name, kind, version="OpenCL 3.0", unified=False, platform="Some"):
        device = SimpleNamespace(name=name, type=getattr(cl.device_type, kind), version=version)
        device.available, device.compiler_available, device.profile = True, True, "FULL_PROFILE"
        device.host_unified_memory, device.global_mem_size = unified, 1 << 30
        device.platform, device.driver_version = SimpleNamespace(name=platform), "3.0"
        return device

    platforms = [SimpleNamespace(get_devices=lambda d=d: [imitation(*d)]) for d in devices]
    monkeypatch.setattr(cl, "get_platforms", lambda: platforms)
    return [device.name for device in usable_devices()]


def test_gpus_come_first(monkeypatch):
    devices = [("cpu", "CPU"), ("built-in", "GPU", "OpenCL 1.2", True), ("card", "GPU")]
    assert found(monkeypatch, *devices, ("old", "GPU", "OpenCL 1.1")) == ["card", "built-in", "cpu"]


def test_a_missing_driver(monkeypatch):
    with pytest.raises(dc.BackendError, match=r"no OpenCL driver(.|\n)*pocl"):
        found(monkeypatch)
    too_new = "cpu", "CPU", "OpenCL 3.0 x86_64-generic", True, "Portable Computing Language"
    with pytest.raises(dc.BackendError, match=r"newer than the compiler(.|\n)*apt install pocl"):
        found(monkeypatch, too_new)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_is_refused_and_the_parent_goes_on():
    fresh()
    script = """
        import os, signal, sys
        x = dc.to_device(np.ones(3, np.float32), "opencl")
        y = x + x
        if os.fork() == 0:
            signal.alarm(30)
            try:
                x + x
            except dc.BackendError as error:
                print("spawn" in error.fix)
            sys.exit()
        print(os.wait()[1], dc.to_numpy(y + x))
    """
    assert python(script) == "True\n0 [3. 3. 3.]\n"


@pytest.mark.parametrize("p", [1.5, -1.5])
def test_control_flow_on_a_host_scalar_and_a_device_array(p):
    def f(p, x):
        x = dc.cond(p > 0, np.sin, np.cos, x)
        return dc.while_loop(lambda c: c[0] < 2, lambda c: (c[0] + 1, 2 * c[1]), (p, x))[1]

    x = np.arange(3, dtype=np.float32)
    found = dc.jit(f)(p, dc.to_device(x, opencl().name))
    assert found.device.startswith("opencl")
    assert np.allclose(dc.to_numpy(found), 2 * np.sin(x) if p > 0 else 16 * np.cos(x))
