"""OpenCL drivers that compute wrongly, cannot load their binaries, or have tighter limits."""

import math
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import dualcast as dc
from core.compiler.workgroup.support import fresh, opencl, put
from dualcast.extend import register_backend
from dualcast_opencl import _self_test
from dualcast_opencl._backend import OpenCLBackend

cl = pytest.importorskip("pyopencl")

from dualcast_opencl import _search  # noqa: E402
from dualcast_opencl._device import Device  # noqa: E402

X = np.random.default_rng(0).standard_normal((40, 70)).astype(np.float32)


@pytest.fixture
def new_machine(tmp_path, monkeypatch):
    """Nothing is known about its drivers. Gives a way to edit the source that they are to build."""
    fresh()
    monkeypatch.setenv("DUALCAST_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(_self_test, "_passed", set())
    build = Device.build
    return lambda edit: monkeypatch.setattr(Device, "build", lambda d, text: build(d, edit(text)))


@pytest.mark.parametrize(
    ("right", "wrong", "complaint"),
    [
        ("pow(minus_two", "pow(-minus_two", r"\(-2\)\*\*3 is not -8"),
        ("minus_zero + (T)0", "minus_zero", r"-0\.0 \+ 0\.0 is not 0\.0"),
        ("left > 0", "left > trips - 65535", "a long loop stops early"),
    ],
)
def test_a_driver_that_miscompiles_is_refused(new_machine, right, wrong, complaint):
    new_machine(lambda source: source.replace(right, wrong))
    with pytest.raises(dc.BackendError, match=f"computes wrongly: {complaint}\n(.|\n)*pocl"):
        OpenCLBackend().devices()


def test_a_driver_with_fast_math_is_refused(new_machine, monkeypatch):
    if not all(device.keeps_own_code for device in fresh().devices()):
        pytest.skip("only PoCL is known to use this freedom")
    monkeypatch.setattr(_self_test, "_passed", set())
    device = Device(_search.usable_devices()[0], {"identity": "fast math"})
    device._options.append("-cl-fast-relaxed-math")
    assert {"NaN equals itself", "sums are reordered"} <= set(_self_test.wrong_results(device))


def test_a_pass_is_remembered_on_disk(new_machine):
    sources = []
    new_machine(lambda source: sources.append(source) or source)
    count = len(OpenCLBackend().devices())
    _self_test._passed.clear()
    assert len(OpenCLBackend().devices()) == count and 0 < len(sources) <= count


def test_the_next_device_stands_in_for_a_wrong_one_and_says_so():
    device = fresh().devices()[0]._device
    first, second = (cl.Device.from_int_ptr(device.int_ptr) for _ in range(2))
    with pytest.warns(dc.PerformanceWarning, match="computes wrongly: 1 is 2"):
        passed = _search.those_that_pass([first, second], lambda d: ["1 is 2"] * (d is first))
    assert len(passed) == 1 and passed[0] is second


def test_a_driver_that_cannot_load_binaries(new_machine, monkeypatch):
    built = Device._built

    def from_source_only(device, *code):
        if len(code) > 1:
            raise dc.BackendError("invalid binary", "none")
        return built(device, *code)

    def transposed(rows):
        return backend.to_numpy(put(backend, X[:rows].T))

    monkeypatch.setattr(Device, "_built", from_source_only)
    for _ in ("an empty cache", "binaries on disk"):
        backend = fresh()
        backend.devices()[0].keeps_own_code = False
        with ThreadPoolExecutor(2) as pool:
            for rows, found in zip((2, 40), pool.map(transposed, (2, 40))):
                np.testing.assert_array_equal(found, X[:rows].T)


def test_a_build_logs_without_a_warning_and_leaves_the_filters_alone(monkeypatch):
    device = fresh().devices()[0]
    device._options.remove("-w")
    with warnings.catch_warnings(action="error"), monkeypatch.context() as patch:
        patch.delattr(warnings, "catch_warnings")
        binary = device.build("#warning always\n__kernel void quiet() {}")
    assert device.load(binary, ["quiet"])[0].function_name == "quiet"


def limit_groups(monkeypatch, most):
    """Every kernel runs only in groups up to this size. Gives the sizes that were launched."""
    fact, launch, sizes = Device._group_fact, Device.launch, set()

    def limited(device, kernel, name):
        is_limit = name == cl.kernel_work_group_info.WORK_GROUP_SIZE
        return most if is_limit else fact(device, kernel, name)

    def noted(device, kernel, geometry, values):
        sizes.add(geometry.group_size)
        launch(device, kernel, geometry, values)

    monkeypatch.setattr(Device, "_group_fact", limited)
    monkeypatch.setattr(Device, "launch", noted)
    return sizes


def recurrence(x):
    last, _ = dc.scan(lambda h, row: (np.tanh(h + row), None), x[0], x)
    return last, x @ x.T, dc.broadcast(math.atan, x).sum(0), np.sort(x[0])


def test_kernels_are_written_again_for_the_groups_that_they_fit(monkeypatch):
    backend, wanted = fresh("gpu", "opencl-small-groups"), recurrence(X)
    register_backend(backend)
    sizes = limit_groups(monkeypatch, 24)
    found = dc.to_numpy(dc.jit(recurrence)(dc.to_device(X, backend.name)))
    for ours, expected in zip(found, wanted):
        np.testing.assert_allclose(ours, expected, rtol=1e-4, atol=1e-4)
    assert sizes == {16}


def test_a_kernel_that_fits_no_group(monkeypatch):
    backend = fresh("gpu")
    limit_groups(monkeypatch, 0)
    with pytest.raises(dc.BackendError, match="groups of up to 0"):
        backend.to_numpy(put(backend, X.T))


@pytest.mark.parametrize(
    ("status", "complaint"),
    [
        ("OUT_OF_RESOURCES", "failed to run a kernel.*time limit.*registers"),
        ("MEM_OBJECT_ALLOCATION_FAILURE", "out of memory for a kernel's arrays"),
    ],
)
def test_a_failed_launch_is_called_a_lack_of_memory_only_if_it_is(monkeypatch, status, complaint):
    def fail(*args):
        code = getattr(cl.status_code, status)
        raise cl.RuntimeError(cl._cl._ErrorRecord(msg="", code=code, routine="clEnqueue"))

    backend = opencl()
    monkeypatch.setattr(cl, "enqueue_nd_range_kernel", fail)
    with pytest.raises(dc.BackendError, match=complaint):
        backend.to_numpy(put(backend, X.T))
