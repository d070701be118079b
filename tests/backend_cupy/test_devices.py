"""Cards, streams and threads, and what happens when something is missing or runs out."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import dualcast as dc
from backend_cupy.support import require_tools
from dualcast.extend import workgroup

require_tools()

import cupy
from cupy.cuda import nvrtc, runtime

from backend_cupy import machine
from backend_cupy.stand_in import on_gpu, real_nvrtc, registered
from dualcast_cupy import _nvrtc
from dualcast_cupy._backend import CuPyBackend

X = np.arange(6.0).reshape(2, 3)


def loss(x):
    return np.sum(x @ x.T)


def assert_right(gradient):
    assert np.array_equal(dc.to_numpy(gradient), 2 * np.ones((2, 2)) @ X)


def raising(error):
    def fail(*args):
        raise error

    return fail


@pytest.mark.parametrize("current", [0, 1])
@pytest.mark.parametrize(("device", "card"), [("cupy", 0), ("cupy:1", 1)])
def test_work_runs_on_the_card_of_its_arrays(gpu, current, device, card):
    with gpu.using(card=current):
        gpu.log.clear()
        gradient = dc.synchronize(dc.jit(dc.grad(loss))(dc.to_device(X, device)))
        assert gradient.device.id == card
        assert_right(gradient)
        assert {where for _, where, _ in gpu.log} == {card}
        assert runtime.getDevice() == current


def test_arrays_on_two_cards_do_not_meet(gpu):
    first = dc.to_device(X, "cupy")
    second = dc.to_device(first, "cupy:1")
    assert (second.device.id, second.get().tolist()) == (1, X.tolist())
    for add in (dc.jit(np.add), lambda a, b: dc.grad(lambda a: np.sum(a + b))(a)):
        with pytest.raises(dc.BackendError, match=r"different devices, cupy(:1)? and cupy"):
            add(first, second)
    with pytest.raises(dc.BackendError, match="cupy has 2"):
        dc.to_device(X, "cupy:2")


def test_work_goes_to_the_current_stream_and_stays_in_order(gpu):
    slope = dc.jit(dc.grad(loss))  # its constants are made on the first stream
    for stream in (10, 11, 0):
        with gpu.using(stream=stream):
            gpu.log.clear()
            gradient = slope(dc.to_device(X, "cupy"))
            assert {on for *_, on in gpu.log} == {stream}
    with gpu.using(stream=10):
        assert_right(gradient)


def test_a_step_on_one_stream_never_waits(gpu):
    step = dc.jit(lambda x, rate: x - rate * dc.grad(loss)(x))
    with gpu.using(stream=12) as stream:
        x = step(dc.to_device(X, "cupy"), 0.5)
        waits = stream.waits
        step(step(x, 0.25), 0.125)
        assert stream.waits == waits


def test_each_threads_default_stream_is_another(gpu):
    def work(x):
        with gpu.using(stream=runtime.streamPerThread):
            return dc.jit(lambda x: x + x)(x)

    doubled = work(on_gpu(X))
    with ThreadPoolExecutor(1) as pool:
        assert np.array_equal(dc.to_numpy(pool.submit(work, doubled).result()), 4 * X)


def test_a_large_upload_is_over_before_the_caller_can_change_it(gpu):
    with gpu.using(stream=13) as stream:
        dc.to_device(X, "cupy")
        waits = stream.waits
        dc.to_device(np.arange(100_000.0), "cupy")
        assert stream.waits == waits + 1


def test_a_copy_is_not_captured_in_a_graph(gpu):
    with gpu.using(stream=14) as stream:
        stream.capturing = True
        with pytest.raises(dc.BackendError, match="capturing"):
            dc.to_device(X, "cupy")


def test_running_out_of_memory_loses_nothing(gpu, monkeypatch):
    x = dc.to_device(X, "cupy:1")
    monkeypatch.setattr(gpu, "room", max(gpu.used) + (1 << 20))
    with pytest.raises(dc.BackendError, match=r"(?s)GPU 1.*out of memory.*48,000,000 bytes.*batch"):
        dc.jit(lambda x: np.broadcast_to(x, (10**6, 2, 3)) + 1)(x)
    with pytest.raises(dc.BackendError, match="out of memory"):
        dc.to_device(np.arange(1e6), "cupy")
    assert runtime.getDevice() == 0
    assert_right(dc.jit(dc.grad(loss))(x))


@pytest.mark.parametrize(
    ("error", "complaint"),
    [
        (runtime.CUDARuntimeError(2), "out of memory"),
        (runtime.CUDARuntimeError(3), "forked"),
        (machine.driver_error(700, "an illegal memory access"), "run a kernel: an illegal"),
    ],
)
@pytest.mark.filterwarnings("ignore:.*launched one by one")
def test_an_error_of_cuda_is_explained(gpu, monkeypatch, error, complaint):
    monkeypatch.setattr(machine.Function, "run", raising(error))
    with pytest.raises(dc.BackendError, match=complaint):
        dc.jit(np.negative)(dc.to_device(X, "cupy:1"))
    assert runtime.getDevice() == 0


@pytest.mark.parametrize(
    ("module", "name", "value", "complaint"),
    [
        (runtime, "getDeviceCount", raising(runtime.CUDARuntimeError(35)), "driver is missing"),
        (runtime, "getDeviceCount", raising(runtime.CUDARuntimeError(100)), "CUDA_VISIBLE_DEVICES"),
        (runtime, "getDeviceCount", raising(runtime.CUDARuntimeError(999)), "failed to start"),
        (runtime, "is_hip", True, "ROCm"),
        (nvrtc, "getVersion", raising(RuntimeError("no libnvrtc")), r"(?s)no libnvrtc.*\[ctk\]"),
    ],
)
def test_a_machine_that_cannot_work_says_why(module, name, value, complaint):
    with registered(CuPyBackend()), pytest.MonkeyPatch.context() as patch:
        patch.setattr(module, name, value)
        assert "cupy" not in dc.backends()
        with pytest.raises(dc.BackendError, match=complaint):
            dc.to_device(X, "cupy")
        assert_right(dc.grad(loss)(X))


def test_a_failed_build_shows_the_compilers_log():
    class Broken(CuPyBackend):
        dialect = workgroup.CUDA._replace(local_id="no_such_name")

    log = r'(?s)sm_90.*kernels.cu\(\d+\): error: identifier "no_such_name" is undefined'
    with registered(Broken()), real_nvrtc(), pytest.raises(dc.BackendError, match=log):
        dc.jit(np.negative)(on_gpu(X))


def test_the_target_is_the_best_that_the_compiler_knows():
    newest = max(nvrtc.getSupportedArchs())
    assert _nvrtc.architecture(90) == "sm_90"
    assert _nvrtc.architecture(newest + 100) == f"compute_{newest}"
    with pytest.raises(dc.BackendError, match=r"compute capability 3\.0"):
        _nvrtc.architecture(30)


@pytest.mark.parametrize("damage", [None, b"from another driver"])
def test_kernels_are_kept_on_disk(gpu, monkeypatch, tmp_path, damage):
    from dualcast.extend import disk_cache

    monkeypatch.setenv("DUALCAST_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(gpu, "built", [])
    for _ in range(2):
        with registered(CuPyBackend()):
            assert np.array_equal(dc.jit(lambda x: -x)(on_gpu(X)).get(), -X)
        for entry in tmp_path.iterdir() if damage else ():
            disk_cache.write(entry.stem, damage)
    assert len(gpu.built) == (2 if damage else 1)


def in_a_new_process(script):
    paths = [str(Path(__file__).parents[1]), os.environ.get("PYTHONPATH", "")]
    start = """
import sys, numpy as np, dualcast as dc, dualcast_cupy
import dualcast_numpy
from dualcast._backend import plugins
only = dualcast_numpy, dualcast_cupy
plugins.installed = lambda: [(plugin.__name__, plugin.dualcast_backend()) for plugin in only]
assert dc.jit(dc.grad(lambda x: np.sum(x["a"])))({"a": np.ones(2)})["a"].tolist() == [1, 1]
assert not {"cupy", "cupy_backends"} & set(sys.modules)
"""
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(paths)}
    done = subprocess.run(
        [sys.executable, "-c", start + script], env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_without_cupy_the_error_says_what_to_install():
    printed = in_a_new_process("""
sys.modules["cupy"] = None
assert "cupy" not in dc.backends()
try:
    dc.to_device(np.ones(2), "cupy")
except dc.BackendError as error:
    print(error)
""")
    assert "CuPy cannot be loaded" in printed
    assert "pip install 'cupy-cuda13x[ctk]'" in printed


def test_the_first_use_may_be_on_an_array_of_a_cupy_that_was_imported_late():
    printed = in_a_new_process("""
import os, dualcast.numpy as dnp, dualcast_layers as nn
from backend_cupy.stand_in import on_gpu, simulated
with simulated():
    x = on_gpu([1.0, 1.0, 1.0])
    for first_use in [
        dc.grad(lambda x: np.sum(x * dnp.arange(3.0))),
        lambda x: dnp.arange(3.0, like=x),
        lambda x: nn.Dropout(1e-12)(x).astype(int),
    ]:
        if not os.fork():
            print(first_use(x).get(), flush=True)
            os._exit(0)
        os.wait()
""")
    assert printed == "[0. 1. 2.]\n[0. 1. 2.]\n[1 1 1]\n"


def test_the_real_machine_is_usable_or_says_why():
    backend = CuPyBackend()
    if cupy.cuda.is_available():
        assert "compute capability" in backend.describe(backend.devices()[0])
    else:
        with pytest.raises(dc.BackendError, match="nvidia-smi"):
            backend.devices()
