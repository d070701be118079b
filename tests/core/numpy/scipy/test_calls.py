"""How the special functions are called: by either name, in kernels, with rules, without SciPy."""

import pickle

import numpy as np
import pytest
import scipy.special
from numpy import inf
from numpy.testing import assert_allclose

import dualcast as dc
from core.backend.support import python

X = np.array([-1.5, 0.25, 3.0])


@pytest.mark.parametrize("module", [scipy.special, dc.special], ids=["scipy", "dualcast"])
@pytest.mark.parametrize("strategy", ["fused", "sequential"])
def test_under_broadcast(module, strategy):
    def f(x):
        return module.log_ndtr(x) if x < 0 else module.xlogy(2, x) + module.i1(x) + np.i0(x)

    assert "call" not in dc.explain(f, X).source  # nothing is left to the host
    assert_allclose(dc.broadcast(f, X, strategy=strategy), [f(x) for x in X], 1e-14)
    dc.testing.check_grads(lambda x: dc.broadcast(f, x, strategy=strategy), (X,))


def test_logsumexp_of_numbers_in_a_kernel():
    f = dc.elementwise(lambda x: dc.special.logsumexp([x, 2 * x, 0.5]), strategy="fused")
    assert_allclose(f(X), np.log(np.exp(X) + np.exp(2 * X) + np.exp(0.5)), 1e-14)
    dc.testing.check_grads(f, (X,))


def test_a_large_array_runs_as_one_kernel_and_gives_the_same():
    x = np.linspace(-30, 8, 1 << 15)
    assert_allclose(dc.special.ndtr(x)[::99], dc.special.ndtr(x[::99]), 2e-15)


@pytest.mark.parametrize("call", [lambda f, x: f(x), dc.broadcast], ids=["direct", "broadcast"])
def test_a_users_rule_wins(call):
    slope = dc.grad(lambda x: call(lambda v: scipy.special.ndtr(v), x).sum())
    assert_allclose(slope(X), np.exp(-X * X / 2) / np.sqrt(2 * np.pi))
    dc.scalar_rule(lambda y, x: 7.0)(scipy.special.ndtr)
    assert_allclose(slope(X), 7)


@pytest.mark.parametrize("mode", ["forward", "reverse"])
def test_a_factor_of_zero_hides_the_logarithm(mode):
    """As in a likelihood with a count of 0 and a probability of 0."""
    counts, p = np.array([0.0, 0.0, 2.0]), np.array([0.0, 0.25, 0.25])
    in_p = dc.grad(lambda p: dc.special.xlogy(counts, np.sqrt(p)).sum(), mode=mode)
    assert_allclose(in_p(p), [0, 0, 4])
    in_counts = dc.grad(lambda n: dc.special.xlogy(n, p).sum(), mode=mode)
    assert_allclose(in_counts(counts), [-inf, np.log(0.25), np.log(0.25)])
    mixed = dc.grad(lambda n: dc.grad(dc.special.xlogy, 1, mode=mode)(n, 0.25))
    assert mixed(0.0) == 4


@pytest.mark.parametrize(
    ("x", "dtype"),
    [(1, "f8"), (1.0, "f8"), ([True], "f8"), (np.int8(1), "f8"), (np.float16(1), "f2")],
)
def test_dtypes(x, dtype):
    y = dc.special.erfcx(x)
    assert y.dtype == dtype
    assert_allclose(y, scipy.special.erfcx(1.0), 2 * np.finfo(dtype).eps)


def test_bad_input():
    with pytest.raises(dc.DTypeError, match="ndtr got complex128"):
        dc.special.ndtr(1j)
    with pytest.raises(dc.ShapeError):
        dc.special.xlogy(np.ones(2), np.ones(3))
    with pytest.raises(TypeError, match="out"):
        dc.special.ndtr(X, out=X)


@pytest.mark.parametrize(
    ("f", "message"),
    [
        (scipy.special.j0, "(?s)j0 has no derivative rule.*scalar_rule"),
        (lambda x: scipy.special.erf(x * 1j), "erf of complex values has no derivative rule"),
        (lambda x: scipy.special.polygamma(1, x), "(?s)scipy.special.polygamma.*scalar_rule"),
        (scipy.special.logsumexp, "use dualcast.special.logsumexp"),
        (scipy.special.softmax, "use dualcast.special.softmax"),
    ],
)
@pytest.mark.parametrize("how", [lambda f: f, dc.jit], ids=["eager", "jit"])
def test_scipys_other_functions_are_refused_by_name(f, message, how):
    with pytest.raises(dc.DualcastError, match=message):
        how(dc.jacobian(f))(X)


def test_pickling():
    for name in dc.special.__all__:
        assert pickle.loads(pickle.dumps(getattr(dc.special, name))) is getattr(dc.special, name)


def test_scipy_is_not_needed():
    script = """
import sys
sys.modules["scipy"] = None
import dualcast as dc
assert dc.grad(dc.special.expit)(0.0) == 0.25 and dc.special.ndtr(0.0) == 0.5
"""
    run = python("-c", script)
    assert run.returncode == 0, run.stderr
