"""Linear algebra and FFTs go to CuPy's functions, or to the host if their libraries are missing."""

import warnings
from operator import attrgetter
from unittest import mock

import numpy as np
import pytest

import dualcast as dc
from backend_cupy.support import require_tools

require_tools()

import cupy
from cupy_backends.cuda.libs.cublas import CUBLASError
from cupy_backends.cuda.libs.cusolver import CUSOLVERError

from backend_cupy.stand_in import on_gpu

A = np.array([[4.0, 1.0], [2.0, 3.0]])


def test_a_gradient_stays_on_its_card(gpu):
    with gpu.using(card=1):
        a = on_gpu(A)
    with warnings.catch_warnings(action="error"):
        found = dc.jit(dc.grad(lambda a: np.linalg.slogdet(a).logabsdet))(a)
    assert {("slogdet", 1, 0), ("inv", 1, 0)} <= set(gpu.log)
    np.testing.assert_allclose(found.get(), np.linalg.inv(A).T)


def test_complex_vectors_are_turned_to_the_phases_that_their_derivative_keeps(gpu):
    z = A + 1j * A.T
    vectors = dc.jit(lambda z: np.linalg.eigh(z).eigenvectors)(on_gpu(z))
    assert type(vectors) is cupy.ndarray
    np.testing.assert_allclose(vectors.get()[0].imag, 0, atol=1e-15)
    np.testing.assert_allclose(abs(vectors.get()), abs(np.linalg.eigh(z).eigenvectors))


def test_a_missing_library_leaves_the_work_to_the_host(gpu):
    missing = mock.patch.object(cupy.linalg, "inv", side_effect=ImportError("libcusolver.so"))
    with missing, pytest.warns(dc.PerformanceWarning, match="linalg.inv"):
        np.testing.assert_allclose(dc.jit(np.linalg.inv)(on_gpu(A)).get(), np.linalg.inv(A))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_transform_of_a_view_at_an_odd_offset(gpu, dtype):
    signal = np.sin(np.arange(9, dtype=dtype))
    spectrum, _ = dc.vjp(lambda s: np.fft.rfft(s[1:]), on_gpu(signal))
    for found in (spectrum, dc.jit(np.fft.rfft)(on_gpu(signal)[1:])):
        np.testing.assert_allclose(found.get(), np.fft.rfft(signal[1:]), rtol=1e-5)


def fft_error(status):
    """Its class cannot be imported without cuFFT."""
    return type("CuFFTError", (RuntimeError,), {})(status)


@pytest.mark.parametrize(
    ("function", "error", "complaint"),
    [
        ("fft.rfft", fft_error("CUFFT_ALLOC_FAILED"), "out of memory"),
        ("fft.rfft", fft_error("CUFFT_EXEC_FAILED"), "failed to run fft.rfft: CUFFT_EXEC"),
        ("linalg.inv", CUSOLVERError(2), "out of memory"),
        ("linalg.inv", CUSOLVERError(7), "failed to run linalg.inv"),
        ("linalg.inv", CUBLASError(3), "out of memory"),
        ("linalg.inv", CUBLASError(13), "failed to run linalg.inv"),
    ],
)
def test_a_failure_of_a_library_is_explained(gpu, function, error, complaint):
    failing = mock.patch(f"cupy.{function}", side_effect=error)
    with failing, pytest.raises(dc.BackendError, match=complaint):
        dc.jit(attrgetter(function)(np))(on_gpu(A))
