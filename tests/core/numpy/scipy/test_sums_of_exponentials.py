"""``logsumexp``, ``softmax`` and ``log_softmax``, against SciPy and finite differences."""

import numpy as np
import pytest
from numpy import inf, nan
from numpy.testing import assert_allclose, assert_array_equal

import dualcast as dc
from dualcast.special import log_softmax, logsumexp, softmax

scipy_special = pytest.importorskip("scipy.special")

FUNCTIONS = [logsumexp, softmax, log_softmax]
RNG = np.random.default_rng(0)
CUBE, WEIGHTS = RNG.normal(size=(2, 3, 4)), RNG.normal(size=(3, 4))
EXTREMES = np.array(
    [
        [0, -40, -50],
        [1000, 1000, 999],
        [-1000, -1001, -inf],
        [-inf, -inf, -inf],
        [inf, 0, -inf],
        [nan, 0, 1],
    ]
)


def assert_as_scipy(function, *args, compiled=False, **options):
    with np.errstate(all="ignore"):
        expected = getattr(scipy_special, function.__name__)(*args, **options)
    call = lambda *args: function(*args, **options)
    found = (dc.jit(call) if compiled else call)(*args)
    pairs = zip(found, expected) if options.get("return_sign") else [(found, expected)]
    for ours, theirs in pairs:
        eps = np.finfo(theirs.dtype).eps
        near_zero = eps if function is log_softmax else 0  # where SciPy's loses its digits
        assert_allclose(ours, theirs, rtol=50 * eps, atol=2 * near_zero, strict=True)


@pytest.mark.parametrize("function", FUNCTIONS)
@pytest.mark.parametrize("axis", [None, 0, -1, (2, 0), ()])
def test_axes_and_dtypes(function, axis):
    for x in (CUBE, CUBE.astype(np.float32), (3 * CUBE).astype(int), CUBE.T, CUBE.tolist()):
        assert_as_scipy(function, x, axis=axis)


@pytest.mark.parametrize("function", FUNCTIONS)
@pytest.mark.parametrize("compiled", [False, True])
def test_extremes(function, compiled):
    assert_as_scipy(function, EXTREMES, axis=1, compiled=compiled)


@pytest.mark.parametrize("keepdims", [False, True])
@pytest.mark.parametrize("return_sign", [False, True])
def test_weights(keepdims, return_sign):
    options = {"keepdims": keepdims, "return_sign": return_sign}
    assert_as_scipy(logsumexp, CUBE, axis=1, b=WEIGHTS, **options)
    assert_as_scipy(logsumexp, CUBE.astype(np.float32), b=2.0, **options)
    assert_as_scipy(logsumexp, 1.5, **options)
    for b in (None, [1, 1, 1], [1, -0.5, 2], [-1, 3, 0]):
        assert_as_scipy(logsumexp, EXTREMES, axis=1, b=b, **options)


def test_small_terms_count_beside_a_large_one():
    assert_allclose(log_softmax([0, -40])[0], -np.exp(-40), rtol=1e-15)
    assert_allclose(logsumexp([1000, 1000, 999], b=[1, -1, 1]), 999, rtol=1e-15)


def test_a_weight_of_zero_hides_its_element_and_has_a_slope():
    assert logsumexp([inf, nan, 1000.0, 2.0], b=[0, 0, 0, 1]) == 2
    x, b = np.array([1.0, 2.0, inf]), np.array([1.0, 0.0, 0.0])
    for mode in ("reverse", "forward"):
        in_x, in_b = dc.grad(lambda x, b: logsumexp(x, b=b), (0, 1), mode=mode)(x, b)
        assert_allclose(in_x, [1, 0, 0])
        assert_allclose(in_b, [1, np.e, inf])


@pytest.mark.parametrize(
    "function",
    [
        lambda x, b: logsumexp(x, 1),
        lambda x, b: logsumexp(np.round(CUBE) + (x - CUBE), 2),  # with ties
        lambda x, b: logsumexp(x, 1, b, return_sign=True)[0],
        lambda x, b: softmax(x, 1),
        lambda x, b: log_softmax(x, (0, 2)),
    ],
)
def test_derivatives(function):
    dc.testing.check_grads(function, (CUBE, WEIGHTS), order=2)


@pytest.mark.parametrize("mode", ["reverse", "forward"])
@pytest.mark.parametrize("b", [None, 1.0])
def test_impossible_states_spoil_no_gradient(mode, b):
    x = np.array([[0, np.log(3), -inf], [-inf, -inf, -inf]])
    gradient = dc.grad(lambda x: logsumexp(logsumexp(x, 1, b)), mode=mode)(x)
    assert_allclose(gradient, [[0.25, 0.75, 0], [0, 0, 0]])


def test_a_negative_sum_has_no_gradient_either():
    assert np.isnan(dc.grad(lambda x: logsumexp(x, b=[1, -2]))(np.zeros(2))).all()


def test_empty_axes():
    empty = np.zeros((2, 0))
    assert_array_equal(logsumexp(empty, 1, return_sign=True), [[-inf, -inf], [0, 0]])
    assert_array_equal(logsumexp(empty, 1, 2.0), [-inf, -inf])
    assert logsumexp(empty, 0).shape == (0,)
    assert softmax(empty, 1).shape == log_softmax(empty, 1).shape == (2, 0)
    assert dc.grad(logsumexp)(empty).shape == (2, 0)


def test_under_vmap():
    assert_allclose(dc.vmap(dc.grad(logsumexp))(CUBE), scipy_special.softmax(CUBE, (1, 2)))


@pytest.mark.parametrize(
    ("call", "error"),
    [
        (lambda: logsumexp(CUBE, 3), dc.IndexingError),
        (lambda: logsumexp(CUBE, b=np.ones(5)), dc.ShapeError),
        (lambda: softmax(CUBE, (1, 1)), dc.ShapeError),
        (lambda: log_softmax(CUBE * 1j), dc.DTypeError),
    ],
)
def test_bad_input(call, error):
    with pytest.raises(error):
        call()
