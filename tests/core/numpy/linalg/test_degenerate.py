"""At singular matrices and repeated values: the right derivative or NaN, never a wrong number."""

import itertools

import numpy as np
import pytest
from numpy.linalg import cholesky, cond, det, eigh, eigvalsh, lstsq, norm, pinv, qr, slogdet, svd
from numpy.linalg import svdvals as sigma

import dualcast as dc
from core.numpy.linalg.support import (
    gradients,
    hessians,
    normal,
    orthogonal,
    with_eigenvalues,
    with_singular_values,
)
from gradients import finite_differences

TIED = with_eigenvalues(1, 1, 1, 4)
RANK_2 = with_singular_values(4, 3, 3, 1, 0)
PLANAR = with_singular_values(3, 3, 3, 1, 0)
TALL, B = normal(5, 3), normal(4, 2, seed=5)
SINGULAR = {
    "rank 2": np.array([[1.0, 2, 3], [2, 4, 6], [1, 0, 1]]),
    "rank 2 but for rounding": np.arange(1.0, 10).reshape(3, 3) / 10,
    "rank 1": np.outer([1.0, 2, 3], [2, 1, 4]),
    "zero": np.zeros((3, 3)),
    "identity": np.eye(3),
    "one element": np.zeros((1, 1)),
    "two dependent columns first": np.array([[1, 1 + 1e-15, 0], [3, 3, 1], [0.7, 0.7, 5]]),
}


def mixed(x):
    """A scalar that depends on every element differently."""
    return np.sum(x * normal(*x.shape, seed=9))


def rotation(a):
    """Kabsch's: the nearest proper rotation."""
    u, _, vh = svd(a)
    return u[:, :2] @ vh[:2] + np.sign(det(u @ vh)) * np.outer(u[:, 2], vh[2])


def leibniz(a):
    orders = map(list, itertools.permutations(range(len(a))))
    return sum(round(det(np.eye(len(a))[p])) * np.prod(a[range(len(a)), p]) for p in orders)


@pytest.mark.parametrize("name", SINGULAR)
def test_det_has_the_derivatives_of_its_polynomial(name):
    a = SINGULAR[name]
    for path, found in gradients(det, a):
        np.testing.assert_allclose(found, dc.grad(leibniz)(a), atol=1e-13, err_msg=path)
    for path, found in hessians(det, a):
        np.testing.assert_allclose(found, dc.hessian(leibniz)(a), atol=1e-13, err_msg=path)


def test_det_keeps_small_cofactors_and_the_other_matrices_of_a_stack():
    graded = normal(3, 3) * [1e10, 1, 1e-10]
    stack = np.stack([graded, SINGULAR["rank 2"], np.full((3, 3), np.nan), 1e-120 * np.eye(3)])
    with np.errstate(invalid="ignore"):
        found = dc.grad(lambda a: det(a).sum())(stack)
        expected = [dc.grad(leibniz)(a) for a in stack]
    np.testing.assert_allclose(found[[0, 2, 3]], np.array(expected)[[0, 2, 3]], rtol=1e-12)
    np.testing.assert_allclose(found[1], expected[1], atol=1e-13)


#: Functions that are smooth where their parts are not.
SMOOTH = {
    "a function of equal eigenvalues": (lambda a: np.sum(np.log(eigvalsh(a))), np.eye(3)),
    "the same, equal but for rounding": (lambda a: np.sum(eigh(a).eigenvalues ** 3), TIED),
    "the vector of the one value apart": (lambda a: mixed(eigh(a)[1][:, -1] ** 2), TIED),
    "a function of equal singular values": (lambda a: norm(a, "nuc"), orthogonal(4)[:3]),
    "a function of a zero singular value": (lambda a: np.sum(sigma(a) ** 2), RANK_2),
    "the first vectors of a low rank": (lambda a: mixed(svd(a).U[:, :2] ** 2), RANK_2),
    "the null vector of a low rank": (lambda a: mixed(svd(a).Vh[-1] ** 2), RANK_2),
    "the rotation for points in a plane": (lambda a: mixed(rotation(a)), PLANAR),
    "such a matrix put together again": (lambda a: mixed(svd(a).U * svd(a).S @ svd(a).Vh), PLANAR),
    "the first columns of a full u": (lambda a: mixed(svd(a).U[:, :3] ** 2), TALL),
    "the one further row of vh": (lambda a: mixed(svd(a).Vh[-1] ** 2), normal(3, 4)),
    "the first columns of a full q": (lambda a: mixed(qr(a, "complete").Q[:, :3]), TALL),
    "a full r": (lambda a: mixed(qr(a, "complete").R), TALL),
    "the one further column of q": (lambda a: mixed(qr(a, "complete").Q), normal(4, 3)),
    "pinv with equal singular values": (lambda a: mixed(pinv(a)), orthogonal(4)[:, :3]),
    "pinv of a low rank": (lambda a: mixed(pinv(a, 1e-3)), with_singular_values(4, 5, 2, 2)),
    "pinv that drops a large value": (
        lambda a: mixed(pinv(a, 0.5)),
        with_singular_values(5, 4, 3, 3, 1, 1),
    ),
    "lstsq of a low rank": (lambda a: mixed(lstsq(a, B, 1e-3)[0]), RANK_2),
    "slogdet beside a singular matrix": (
        lambda a: slogdet(a).logabsdet[1],
        np.stack([np.zeros((2, 2)), normal(2, 2)]),
    ),
}
#: Those whose second derivative needs no vector of a tied value.
TWICE = ["pinv with equal singular values", "the one further column of q", "a full r"]


@pytest.mark.parametrize("name", SMOOTH)
def test_a_true_gradient_is_found(name):
    f, a = SMOOTH[name]
    for path, found in gradients(f, a):
        np.testing.assert_allclose(found, finite_differences(f, a), atol=1e-6, err_msg=path)


@pytest.mark.parametrize("name", SMOOTH)
def test_a_second_derivative_is_right_or_nan(name):
    f, a = SMOOTH[name]
    expected = finite_differences(dc.grad(f), a, 1e-5)
    for path, found in hessians(f, a):
        given = ~np.isnan(found) | (name in TWICE)
        np.testing.assert_allclose(found[given], expected[given], atol=1e-4, err_msg=path)


def rebuilt(a):
    w, v = eigh(a)
    return mixed(v * w @ v.T)


NO_GRADIENT = {
    "a vector of a repeated eigenvalue": (lambda a: mixed(eigh(a)[1][:, 0] ** 2), np.eye(3)),
    "the same, but for rounding": (lambda a: mixed(eigh(a)[1][:, 0] ** 2), TIED),
    "such vectors times zero": (rebuilt, np.diag([0.0, 0, 1])),
    "vectors of a repeated singular value": (lambda a: mixed(svd(a).Vh ** 2), orthogonal(3)),
    "the left vector of a zero value": (lambda a: mixed(svd(a, False).U ** 2), RANK_2),
    "further columns of u": (lambda a: mixed(svd(a).U ** 2), TALL),
    "further columns of q": (lambda a: mixed(qr(a, "complete").Q), TALL),
    "qr of a low rank": (lambda a: mixed(qr(a).Q), RANK_2),
    "qr of zeros": (lambda a: mixed(qr(a).R), np.zeros((2, 2))),
    "slogdet of a singular matrix": (lambda a: slogdet(a).logabsdet, SINGULAR["rank 2"]),
    "cond of a singular matrix": (lambda a: cond(a, 1), SINGULAR["rank 2"]),
    "pinv that cuts through a tie": (lambda a: mixed(pinv(a, 1 - 2e-14)), np.diag([1, 1 - 4e-14])),
}


@pytest.mark.parametrize("name", NO_GRADIENT)
def test_what_has_no_derivative_gets_no_number(name):
    f, a = NO_GRADIENT[name]
    for path, found in gradients(f, a):
        assert not np.isfinite(found[np.tril_indices_from(a)]).any(), path


CONVENTIONS = {
    "ties share equally": (lambda a: eigvalsh(a)[0], np.eye(2), np.eye(2) / 2),
    "also in the spectral norm": (lambda a: norm(a, 2), orthogonal(3), orthogonal(3) / 3),
    "a norm is flat at 0": (lambda a: norm(a, 2) + norm(a, "nuc"), np.zeros((2, 3)), 0),
    "as is a singular value": (lambda a: norm(a, "nuc"), RANK_2, with_singular_values(4, 3, 1, 1)),
    "a negative order too": (lambda a: norm(a, -2), np.array([0.0, 2]), 0),
    "small eigenvalues are not tied": (
        lambda a: 1e-20 * np.log(eigvalsh(a)[0]),
        np.diag([1e-20, 1e-18, 1]),
        np.diag([1.0, 0, 0]),
    ),
    "small singular values are not 0": (
        lambda a: sigma(a)[1],
        np.diag([1, 1e-20]),
        np.diag([0, 1]),
    ),
}


@pytest.mark.filterwarnings("ignore:divide by zero")
@pytest.mark.parametrize("name", CONVENTIONS)
def test_conventions(name):
    f, a, expected = CONVENTIONS[name]
    for path, found in gradients(f, a):
        np.testing.assert_allclose(found, expected, atol=1e-12, err_msg=path)


def test_ties_that_rounding_to_float32_has_split_count_as_ties():
    f, _ = NO_GRADIENT["the same, but for rounding"]
    assert np.isnan(dc.grad(f)(TIED.astype(np.float32))[np.tril_indices(4)]).all()


@pytest.mark.parametrize("upper", [False, True])
def test_the_other_triangle_is_never_read(upper):
    def f(a):
        return mixed(cholesky(a, upper=upper)) + mixed(eigh(a, "LU"[upper]).eigenvectors)

    a = with_eigenvalues(1, 2, 3)
    unread = np.tri(3, k=-1, dtype=bool)
    spoilt = np.where(unread if upper else unread.T, np.nan, a)
    assert dc.jit(f)(spoilt) == pytest.approx(f(a))
    for path, found in gradients(f, spoilt):
        np.testing.assert_allclose(found, finite_differences(f, a), atol=1e-7, err_msg=path)


def test_lstsq_has_no_residuals_for_a_deficient_rank():
    def residuals(a):
        return lstsq(a, B)[1]

    assert dc.vjp(residuals, RANK_2)[0].shape == residuals(RANK_2).shape == (0,)
    assert np.isnan(dc.jit(residuals)(RANK_2)).all()
