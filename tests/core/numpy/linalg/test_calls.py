"""Library calls inside control flow, on devices, and on bad input."""

import inspect
import warnings

import numpy as np
import pytest
from numpy.linalg import LinAlgError, cholesky, eigh, inv, lstsq, norm, slogdet, solve

import dualcast as dc
import dualcast.numpy as dnp
from core.backend.placement import mock_devices
from core.backend.support import first_failure, registered
from core.numpy.linalg.support import gradients, hessians, normal, with_eigenvalues
from dualcast.extend import ArrayAPIBackend
from dualcast.testing import conformance_cases
from gradients import assert_close, both_modes, eager_and_jit, finite_differences

DEFINITE, INDEFINITE = with_eigenvalues(1, 2, 4), with_eigenvalues(-1, 2, 4)
SINGULAR = np.array([[1.0, 2, 3], [2, 4, 6], [1, 0, 1]])


def plain_scan(f, carry, xs):
    for x in xs:
        carry, _ = f(carry, x)
    return carry, ()


def filtered(scan, noise):
    """A Kalman filter's loss, with a low-pass filter on its mean."""

    def step(carry, y):
        mean, covariance, loss = carry
        total = covariance + noise @ noise.T
        gain, miss = solve(total, covariance).T, inv(cholesky(total)) @ (y - mean)
        mean = np.fft.irfft(np.fft.rfft(mean + gain @ (y - mean)) * [1, 0.5], 3)
        return (mean, covariance - gain @ covariance, loss + miss @ miss + slogdet(total)[1]), ()

    return scan(step, (np.zeros(3), np.eye(3), 0.0), normal(4, 3))[0][2]


@both_modes
def test_inside_a_scan(mode):
    found = dc.jit(dc.grad(lambda a: filtered(dc.scan, a), mode=mode))(DEFINITE)
    assert_close(found, finite_differences(lambda a: filtered(plain_scan, a), DEFINITE), 1e-6, 1e-7)


@eager_and_jit
def test_a_branch_that_is_not_taken_does_not_raise(run):
    def f(a):
        factored = lambda: np.sum(cholesky(a)) + np.sum(inv(a))
        return dc.cond(np.linalg.eigvalsh(a)[0] > 0.1, factored, lambda: np.sum(a))

    found = run(dc.vmap(dc.grad(f)))(np.stack([DEFINITE, INDEFINITE, 0 * SINGULAR]))
    assert_close(found[0], finite_differences(f, DEFINITE), 1e-6, 1e-8)
    assert_close(found[1:], np.ones((2, 3, 3)))


def test_a_linear_rule_with_library_calls_serves_reverse_mode():
    def plain(b):
        return np.fft.irfft(np.fft.rfft(solve(DEFINITE, b)) * 1j, 3)

    f = dc.custom_jvp(plain)
    f.defjvp(lambda primals, tangents: (f(*primals), plain(*tangents)))
    assert_close(dc.jacobian(f, mode="reverse")(np.ones(3)), finite_differences(plain, np.ones(3)),
                 1e-6, 1e-9)  # fmt: skip


@pytest.mark.parametrize(
    "linear", [lambda x: solve(-np.eye(2), x), lambda x: np.fft.ifft(x).conj(), np.fft.ihfft]
)
def test_a_zero_from_a_library_hides_no_infinite_slope(linear):
    """The function's slope is 1 or less in size, but not 0, and the chain rule cannot find it."""
    f = lambda x: np.sum(np.real(linear(np.sqrt(x))) ** 2)
    assert np.isnan(dc.grad(f)(np.zeros(2))).all()


def test_the_zeros_of_a_triangle_are_constants():
    f = lambda a: np.sum(np.sqrt(cholesky(a) ** 2) + np.sqrt(np.linalg.qr(a, "r") ** 2))
    for path, found in gradients(f, DEFINITE, compiled=False):
        np.testing.assert_allclose(found, finite_differences(f, DEFINITE), atol=1e-7, err_msg=path)


def test_the_squared_norm_at_zero_has_slope_0_and_no_wrong_curvature():
    f = lambda x: norm(x - [1.0, 2.0]) ** 2
    for path, found in gradients(f, np.array([1.0, 2.0])):
        assert found.tolist() == [0, 0], path
    for path, found in hessians(f, np.array([1.0, 2.0])):
        assert (np.isnan(found) | (found == 2 * np.eye(2))).all(), path


@pytest.mark.parametrize(("dtype", "columns"), [("f8", 16), ("f4", 8)])
def test_lstsq_fits_as_well_as_numpy_however_bad_the_condition(dtype, columns):
    t = np.linspace(0, 1, 50)
    a, b = np.vander(t, columns).astype(dtype), (t**3).astype(dtype)
    x = dc.vjp(lambda a: lstsq(a, b)[0], a)[0]
    assert abs(a @ x - b).max() < 30 * np.finfo(dtype).eps


@pytest.mark.parametrize("shape", [(0, 3), (3, 0), (0, 2, 2), (0, 0)])
def test_empty_matrices(shape):
    def f(a):
        outs = [*np.linalg.svd(a, False), *np.linalg.qr(a), np.linalg.pinv(a)]
        return outs + ([inv(a), *slogdet(a), *eigh(a)] if shape[-1] == shape[-2] else [])

    a = np.zeros(shape, complex)
    for found, slope, expected in zip(*dc.jvp(f, (a,), (a,)), f(a), strict=True):
        assert found.dtype == slope.dtype == expected.dtype
        assert_close(found, expected)
        assert_close(slope, 0 * expected)


@eager_and_jit
@pytest.mark.parametrize(
    ("function", "matrix", "text"),
    [(inv, SINGULAR, "Singular matrix.*lstsq"), (cholesky, INDEFINITE, "not positive definite")],
)
def test_a_failure_is_numpys_error_with_a_line_and_a_fix(run, function, matrix, text):
    f = run(dc.grad(lambda a: np.sum(function(a))))
    with pytest.raises(LinAlgError, match=f"(?s){text}") as caught:
        f(matrix)
    assert "test_calls.py" in caught.value.where
    assert np.isfinite(f(DEFINITE)).all()


def test_jit_keeps_a_cholesky_that_is_there_only_to_raise():
    def is_definite(a):
        try:
            cholesky(a)
        except LinAlgError:
            return 0.0
        return 1.0

    assert dc.vjp(is_definite, INDEFINITE)[0] == 0
    with pytest.raises(LinAlgError):
        dc.jit(is_definite)(INDEFINITE)


REFUSED = [
    (lambda a: inv(a[:2]), LinAlgError, r"square.*\(2, 3\)"),
    (lambda a: np.linalg.det(a[0]), LinAlgError, "1-dimensional"),
    (lambda a: solve(a, a[:2]), dc.ShapeError, r"\(2, 3\)"),
    (lambda a: solve(np.stack([a] * 2), np.stack([a] * 3)), dc.ShapeError, "leading axes"),
    (lambda a: lstsq(a, a[:2]), LinAlgError, "Incompatible"),
    (lambda a: inv(a.astype(np.float16)), dc.DTypeError, "float16"),
    (lambda a: eigh(a, "X"), dc.ArgumentError, "UPLO='X'"),
    (lambda a: np.linalg.qr(a, "raw"), dc.NoRuleError, "(?s)qr.*mode='raw'.*custom_jvp"),
    (lambda a: np.linalg.qr(a, "thin"), dc.ArgumentError, "mode='thin'"),
    (lambda a: np.linalg.pinv(a, 0.1, rtol=0.1), dc.ArgumentError, "rcond and rtol"),
    (lambda a: norm(a, 3), dc.ArgumentError, "ord=3"),
    (lambda a: norm(a[0], "fro"), dc.ArgumentError, "'fro'"),
    (lambda a: np.linalg.matrix_power(a, 0.5), dc.DTypeError, "integer"),
    (lambda a: np.fft.fft(a, 0), dc.ArgumentError, "data points"),
    (lambda a: np.fft.fft(a, norm="unit"), dc.ArgumentError, "norm='unit'"),
    (lambda a: np.fft.fft(a, axis=2), IndexError, "axis"),
    (lambda a: np.fft.rfft(a * 1j), dc.DTypeError, "complex"),
    (lambda a: np.fft.fftn(a, (2,), (0, 1)), dc.ShapeError, "differ in length"),
    (lambda a: np.fft.fft(a, out=np.empty((3, 3), complex)), dc.TracingError, "out="),
    (lambda a: dnp.fft.fftfreq(3, dtype=int), dc.DTypeError, "int"),
]


@pytest.mark.parametrize(("call", "error", "text"), REFUSED)
def test_bad_input(call, error, text):
    with pytest.raises(error, match=text):
        dc.vjp(call, DEFINITE)


def test_out_is_written():
    def f(a):
        spectrum, square = dnp.zeros((3, 2), complex), dnp.zeros((3, 3))
        np.fft.rfft(a, None, -1, None, spectrum)
        np.linalg.multi_dot([a, a, a], out=square)
        return np.sum(abs(spectrum) ** 2) + np.sum(square)

    assert_close(dc.grad(f)(DEFINITE), finite_differences(f, DEFINITE), 1e-6, 1e-7)


@pytest.mark.parametrize("extension", ["linalg", "fft"])
def test_the_array_api_extensions_are_whole(extension):
    standard = getattr(pytest.importorskip("array_api_strict"), extension)
    for name in standard.__all__:
        theirs = inspect.signature(getattr(standard, name)).parameters.values()
        ours = inspect.signature(getattr(getattr(dnp, extension), name)).parameters
        assert {p.name for p in theirs if p.kind is p.KEYWORD_ONLY} <= set(ours), name


def test_frequencies_take_a_dtype():
    found = dnp.fft.rfftfreq(4, d=0.5, dtype=np.float32)
    assert (found.dtype, found.tolist()) == (np.float32, [0, 0.5, 1])


def spectral(a):
    return np.sum(abs(np.fft.fft(np.linalg.svd(a + 1j * a.T).U[:, 0]))) + np.linalg.det(a)


def test_a_device_without_a_library_uses_the_host_and_says_so():
    with mock_devices.registered(), pytest.warns(dc.PerformanceWarning) as caught:
        found = dc.to_numpy(dc.grad(spectral)(dc.to_device(SINGULAR, "mock-library")))
    assert any("no linalg.svd" in str(w.message) and w.filename == __file__ for w in caught)
    assert_close(found, finite_differences(spectral, SINGULAR), 1e-6, 1e-7)


def test_a_device_with_a_library_uses_it():
    backend = ArrayAPIBackend("", pytest.importorskip("array_api_strict"))
    with registered(backend) as name, warnings.catch_warnings(action="error"):
        found = dc.to_numpy(dc.grad(spectral)(dc.to_device(SINGULAR, name)))
    assert_close(found, finite_differences(spectral, SINGULAR), 1e-6, 1e-7)


WRONG = {
    "linalg.inv": np.linalg.pinv,  # which does not raise
    "linalg.cholesky": lambda a: np.linalg.cholesky(a, upper=True),
    "linalg.eigh": lambda a: (eigh(a)[0], eigh(a)[1].mT),
    "fft.irfft": lambda x, n, axis, norm: np.fft.irfft(x, n, axis),
}


@pytest.mark.parametrize("name", WRONG)
def test_the_conformance_suite_notices_a_wrong_library_call(name):
    class Planted(ArrayAPIBackend):
        def library(self, asked):
            return WRONG[name] if asked == name else super().library(asked)

    cases = [case for case in conformance_cases(quick=True) if case.name.startswith("library/")]
    assert first_failure(cases, ArrayAPIBackend("", np)) is None
    assert name.partition(".")[2] in first_failure(cases, Planted("", np))
