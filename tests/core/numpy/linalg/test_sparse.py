"""A constant ``scipy.sparse`` matrix times a traced array, against the same matrix made dense."""

import subprocess
import sys
import warnings

import numpy as np
import pytest
import scipy.sparse as sp

import dualcast as dc
import dualcast.numpy as dnp
from core.backend.placement.mock_devices import registered
from core.numpy.linalg.support import normal
from gradients import assert_close, eager_and_jit, every_way

DENSE = np.array([[2.0, 0, 0, -1], [0, 0, 0, 0], [0.5, 3, 0, 4]])
FORMATS = ["csr", "csc", "coo", "bsr", "dia", "lil", "dok"]
KINDS = [getattr(sp, f"{name}_{kind}") for name in FORMATS for kind in ("array", "matrix")]
X = normal(4, 3)


def products(a, x):
    """Each spelling, on each side, with a vector and with a matrix."""
    v, u = x[:, 0], x[0]
    dot = a.dot if sp.issparse(a) else lambda y: a @ y  # an ndarray's dot takes no traced array
    return a @ v, a @ x, dot(v), dot(x), u @ a, x @ a, a.T @ u, a @ x[:, :1]


def loss(a, x):
    return sum(np.sum(np.sin(y)) for y in products(a, x))


def slope(a, x=X):
    return dc.grad(loss, 1)(a, x)


@pytest.mark.parametrize("kind", KINDS)
def test_every_format(kind):
    a = kind(DENSE)
    for found, expected in zip(dc.vjp(lambda x: products(a, x), X)[0], products(DENSE, X)):
        assert type(found) is np.ndarray
        assert_close(found, expected)
    for mode in ("reverse", "forward"):
        assert_close(dc.grad(lambda x: loss(a, x), mode=mode)(X), slope(DENSE))


@every_way
def test_every_way(grad):
    a = sp.csr_array(DENSE)
    assert_close(grad(lambda x: loss(a, x))(X), slope(DENSE))


@pytest.mark.parametrize("entries", [DENSE, DENSE + 1j * DENSE[::-1]], ids=["real", "complex"])
def test_second_derivatives_of_real_and_complex_operands(entries):
    a = sp.coo_array(entries)
    for x in (X, X + 1j * X[::-1]):
        dc.testing.check_grads(lambda x: (np.sin(a @ x), (x[0] @ a) ** 2), [x], order=2)


@eager_and_jit
def test_inside_a_scan(run):
    def last(a, x):
        return np.sum(dc.scan(lambda h, u: (np.tanh(a.T @ (a @ h + u)), ()), x[:, 0], x)[0])

    a = sp.csr_array(DENSE)
    assert_close(run(dc.grad(lambda x: last(a, x)))(X), dc.grad(last, 1)(DENSE, X))


def test_stacks_vectors_stars_and_cells():
    a, row, old = sp.csr_array(DENSE), sp.coo_array(DENSE[2]), sp.csr_matrix(DENSE)
    stack, cell = normal(2, 4, 3), dc.State(X)

    def sparse(t):
        cell.value = t[1]
        return a @ t, t @ a, row @ t, t[0, :, 0] @ row, old * t[0], t[0] * old, a @ cell, cell @ a

    expected = DENSE @ stack, stack @ DENSE, DENSE[2] @ stack, stack[0, :, 0] @ DENSE[2]
    expected += DENSE @ stack[0], stack[0] @ DENSE, DENSE @ stack[1], stack[1] @ DENSE
    for found, wanted in zip(dc.vjp(sparse, stack)[0], expected, strict=True):
        assert_close(found, wanted)
    assert_close(a @ cell, DENSE @ stack[1])


@pytest.mark.parametrize("entries", ["?", "i1", "i8", "f4", "f8", "c8"])
@pytest.mark.parametrize("elements", ["?", "i4", "f2", "f4", "c16"])
def test_dtypes_are_scipys(entries, elements):
    a, x = sp.csr_array(DENSE.astype(entries)), (3 * X.T).astype(elements)
    found, expected = dc.vmap(lambda v: a @ v)(x), (a @ x.T).T
    assert found.dtype == expected.dtype
    np.testing.assert_allclose(found, expected, rtol=1e-6)


def test_repeated_entries_add_up_and_the_matrix_is_left_as_it_was():
    a = sp.csr_array((np.array([1, 2, 4]), [1, 0, 1], [0, 3, 3]), (2, 2))
    assert_close(dc.jacobian(lambda x: a @ x)(np.ones(2)), np.array([[2.0, 5], [0, 0]]))
    assert a.indices.tolist() == [1, 0, 1]


@pytest.mark.parametrize("shape", [(0, 3), (3, 0), (3, 3)])
def test_a_matrix_without_entries(shape):
    a, x = sp.csr_array(shape), np.ones(shape[1])
    value, gradient = dc.value_and_grad(lambda x: np.sum(np.cos(a @ x)))(x)
    assert value == shape[0]
    assert_close(gradient, 0 * x)


def test_an_entry_that_is_not_stored_meets_no_nan():
    a, x = sp.csr_array(DENSE), np.array([1, 2, np.nan, 3])
    assert_close(dc.grad(lambda x: np.sum((a @ x) ** 2))(x), 2 * a.T @ (a @ x))


def doubled(a):
    a *= 2


def with_a_new_entry(a):
    with warnings.catch_warnings(action="ignore", category=sp.SparseEfficiencyWarning):
        a[1, 2] = 7


CHANGES = [(name, doubled) for name in FORMATS]
CHANGES += [(name, with_a_new_entry) for name in ("csr", "csc", "lil", "dok")]


@pytest.mark.parametrize(("name", "change"), CHANGES)
def test_a_later_change_alters_no_gradient_and_leaves_nothing_stale(name, change):
    a, v = sp.csr_array(DENSE).asformat(name), X[:, 0]
    captured, passed = dc.jit(lambda v: a @ v), dc.jit(lambda a, v: a @ v)
    pullbacks = [dc.vjp(f, v)[1] for f in (lambda v: a @ v, captured)]
    assert_close(passed(a, v), DENSE @ v)
    change(a)
    assert not np.array_equal(a.toarray(), DENSE)
    for pullback in pullbacks:
        assert_close(pullback(X[0])[0], X[0] @ DENSE)
    assert_close(captured(v), a.toarray() @ v)
    assert_close(passed(a, v), a.toarray() @ v)


@pytest.mark.parametrize("kind", KINDS[::2])
def test_an_unchanged_matrix_is_traced_once(kind):
    a, traces = kind(DENSE), []
    f = dc.jit(lambda v: (traces.append(1), a @ v)[1])
    for v in X.T:
        f(v)
    assert len(traces) == 1


def test_a_large_matrix_is_never_made_dense_and_needs_no_warning():
    n = 300_000
    a, x = sp.diags_array([1.0, -2.0], offsets=[1, 0], shape=(n, n)).tocsr(), normal(n)
    with warnings.catch_warnings(action="error"):
        assert_close(dc.jit(dc.grad(lambda x: np.sum((a @ x) ** 2)))(x), 2 * (a.T @ (a @ x)))


@eager_and_jit
def test_on_a_device(run):
    a = sp.csc_array(DENSE)
    with registered(), warnings.catch_warnings(action="error"):
        found = run(dc.grad(lambda x: loss(a, x)))(dc.to_device(X, "mock-library"))
        assert_close(dc.to_numpy(found), slope(DENSE))


def test_arrays_that_are_only_made_inside_a_transform_act_as_plain_ones():
    a = sp.csr_array(DENSE)

    def f(v):
        return np.sum(((dnp.array(2.0) * a) @ v) + (dnp.ones((3, 4)) + a) @ v)

    assert_close(dc.grad(f)(X[:, 0]), np.sum(3 * DENSE + 1, 0))


@pytest.mark.parametrize(
    ("call", "error", "text"),
    [
        (lambda a, x: a @ x.T, dc.ShapeError, r"\(3, 4\)"),
        (lambda a, x: x.T @ a, dc.ShapeError, r"\(3, 4\)"),
        (lambda a, x: x[0, 0] * a, dc.NoRuleError, r"s \* \(A @ x\)"),
        (lambda a, x: a + x.T, dc.NoRuleError, "toarray"),
        (lambda a, x: x.T * a, dc.NoRuleError, "toarray"),
        (lambda a, x: a * x.T, dc.NoRuleError, "toarray"),
        (lambda a, x: a * x[0, 0], dc.NoRuleError, r"s \* \(A @ x\)"),
        (lambda a, x: sp.coo_array((x[0], ([0, 1, 2],) * 2)), dc.NoRuleError, "constant matrix"),
        (lambda a, x: x.dot(a), dc.DTypeError, "A @ x"),
        (lambda a, x: np.dot(a, x), dc.DTypeError, "A @ x"),
        (lambda a, x: np.linalg.solve(a[:, :3], x[0]), dc.DTypeError, "toarray"),
    ],
)
def test_anything_else_is_refused(call, error, text):
    with pytest.raises(error, match=text):
        dc.vjp(lambda x: call(sp.csr_array(DENSE), x), X)


def test_scipy_is_not_imported():
    code = "import sys, numpy as np, dualcast as dc\n"
    code += "dc.grad(lambda a: np.linalg.det(a @ a) + abs(np.fft.fft(a)).sum())(np.eye(2))\n"
    code += "assert 'scipy' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True, timeout=120)
