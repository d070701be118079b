"""Matrix products go to cuBLAS, in whatever layout they have."""

import numpy as np
import pytest

import dualcast as dc
from backend_cupy.support import require_tools

require_tools()

import cupy

from backend_cupy.stand_in import BACKEND, BLAS, on_gpu, registered
from dualcast._engine.ops.reductions import matmul
from dualcast_cupy import _cublas_api
from dualcast_cupy._backend import CuPyBackend


def product(a, b, backend=BACKEND):
    return backend.to_numpy(backend.op(matmul)(backend.unwrap(a), backend.unwrap(b)))


def whole_numbers(rng, shape, dtype):
    return on_gpu(rng.integers(-9, 9, shape).astype(dtype))


def any_view(rng, shape, dtype):
    order, steps = rng.permutation(len(shape)), rng.choice([1, 1, 1, 1, 2, -1], len(shape))
    kept = [1 if rng.random() < 0.1 else n for n in shape]
    room = [n * abs(step) + rng.choice([0, 0, 2]) for n, step in zip(kept, steps)]
    x = whole_numbers(rng, [room[axis] for axis in order], dtype).transpose(*np.argsort(order))
    x = x[tuple(slice(None, None, step) for step in steps)][tuple(map(slice, kept))]
    return cupy.broadcast_to(x, shape)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_any_shapes_and_strides(gpu, dtype):
    rng = np.random.default_rng(0)
    for _ in range(150):
        rows, inner, columns, *lead = rng.integers(1, 5, rng.choice([3, 4, 4, 5])).tolist()
        leads = [[n if rng.random() < 0.7 else 1 for n in lead][rng.integers(2) :] for _ in "ab"]
        a = any_view(rng, (*leads[0], rows, inner), dtype)
        b = any_view(rng, (*leads[1], inner, columns), dtype)
        found = product(a, b)
        assert found.dtype == dtype
        assert np.array_equal(found, a.get() @ b.get()), (a.shape, a.strides, b.shape, b.strides)
        assert gpu.log[-2][0] == "gemm"


@pytest.mark.parametrize(
    "operands",
    [
        lambda x: (x[0], x[1].T),
        lambda x: (x[0].T, x[1]),
        lambda x: (x[0, 1:, 2:5], x[1, 1:4, :2]),
        lambda x: (x[:, 1], x[0, 0, :, None]),
        lambda x: (x, x[0].T),
        lambda x: (x.transpose(1, 0, 2), x.transpose(1, 2, 0)),
        lambda x: (x[0], x.transpose(0, 2, 1)),
    ],
)
def test_what_cublas_can_read_is_not_copied(gpu, operands):
    a, b = operands(whole_numbers(np.random.default_rng(0), (3, 4, 5), np.float32))
    gpu.log.clear()
    assert np.array_equal(product(a, b), a.get() @ b.get())
    assert [name for name, *_ in gpu.log] == ["gemm", "kernel"]  # which clears -0.0


@pytest.mark.parametrize("run", [lambda f: f, dc.jit], ids=["eager", "jit"])
def test_a_zero_from_cublas_hides_no_nan(gpu, run):
    """A -0.0 would pass for a derivative that was not selected, and wipe out the infinity."""
    zeros = on_gpu(np.zeros((3, 3)))
    assert not np.signbit(product(zeros, zeros)).any()
    assert np.isnan(run(dc.grad(lambda x, w: np.sum(np.sqrt(x) @ w)))(zeros, zeros).get()).all()


@pytest.mark.parametrize(
    ("a", "b", "dtype"),
    [((3, 4), (4, 5), np.int32), ((3, 0), (0, 5), np.float32), ((0, 3, 4), (4, 5), np.float32)],
)
def test_the_rest_is_left_to_kernels(gpu, a, b, dtype):
    a, b = (whole_numbers(np.random.default_rng(0), shape, dtype) for shape in (a, b))
    gpu.log.clear()
    assert np.array_equal(product(a, b), a.get() @ b.get())
    assert "gemm" not in [name for name, *_ in gpu.log]


@pytest.mark.parametrize(
    ("rows", "inner", "columns", "dtype"),
    [(70, 600, 45, np.float32), (33, 20, 9, np.float64), (1537, 3, 1409, np.float32)],
)
def test_without_cublas_a_kernel_does_it_and_warns(gpu, monkeypatch, rows, inner, columns, dtype):
    def absent():
        raise ImportError("no libcublas")

    rng, backend = np.random.default_rng(0), CuPyBackend()
    a, b = whole_numbers(rng, (rows, inner), dtype), whole_numbers(rng, (columns, inner), dtype).T
    with monkeypatch.context() as patch:
        patch.setattr(_cublas_api, "library", absent)
        with pytest.warns(dc.PerformanceWarning, match=r"no libcublas.*\[ctk\]"):
            assert np.array_equal(product(a, b, backend), a.get() @ b.get())


@pytest.mark.parametrize(
    ("status", "complaint"), [(3, "out of memory"), (13, "failed to multiply")]
)
def test_a_failure_of_cublas_is_explained(gpu, monkeypatch, status, complaint):
    monkeypatch.setattr(BLAS, "cublasCreate_v2", lambda handle: status)
    with registered(CuPyBackend()), pytest.raises(dc.BackendError, match=complaint):
        dc.jit(np.matmul)(*[on_gpu(np.ones((3, 3)))] * 2)
