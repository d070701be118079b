"""What cannot be done raises an error with the cause, the user's line and the fix."""

import math
import pickle
import sys

import numpy as np
import pytest
import scipy

import dualcast as dc
from core.numpy.oracle import TRANSFORMS

X = np.array([[0.5, 1.5, 2.5], [3.0, 4.0, 5.0]])


def assign(array, index, value):
    array[index] = value


def add_in_place(array, value):
    array += value


def refusal(f, kind, transform=TRANSFORMS["vjp"]):
    with pytest.raises(kind) as caught:
        transform(f)(X)
    assert __file__ in caught.value.where
    return caught.value


FORMAT = "loss %.3f"
DROPS = [
    (lambda x: float(x[0, 0]), "stop_gradient"),
    (lambda x: math.sin(x[0, 0]), "np.sin"),
    (lambda x: np.float32(x[0, 0]), "astype"),
    (lambda x: x[0, 0].item(), "stop_gradient"),
    (lambda x: x.tolist(), "stop_gradient"),
    (lambda x: pickle.dumps(x), "stop_gradient"),
    (lambda x: np.asarray(x), "dualcast.numpy"),
    (lambda x: np.array([x[0, 0], x[0, 1]]), "dualcast.numpy"),
    (lambda x: np.array(x.flat), "dualcast.numpy"),
    (lambda x: np.full(3, x[0, 0]), "dualcast.numpy"),
    (lambda x: np.sum([x[0], x[1]]), "dualcast.numpy"),
    (lambda x: np.vectorize(abs)(x), "stop_gradient"),
    (lambda x: assign(np.zeros(3), 0, x[0, 0]), "dualcast.numpy"),
    (lambda x: assign(np.zeros(3), slice(None), x[0]), "dualcast.numpy"),
    (lambda x: assign(np.zeros(3), [0, 1], x[0, :2]), "dualcast.numpy"),
    (lambda x: assign(np.sin(X), 0, x[0]), "np.array(a)"),
    (lambda x: np.log([x[0, 0], x[0, 1]]), "a list needs"),
    (lambda x: FORMAT % x[0, 0], "to print it"),
    (lambda x: np.zeros(3).fill(x[0, 0]), "dualcast.numpy"),
    (lambda x: np.ma.array(X, mask=X > 1) * x, "a.filled"),
    (lambda x: np.zeros(3).dot(x[0]), "np.dot"),
    (lambda x: np.fill_diagonal(np.eye(2), x[0, 0]), "dualcast.numpy"),
    (lambda x: add_in_place(np.zeros(3), x[0]), "a = a + t"),
    (lambda x: np.sum(x, 0, out=np.zeros(3)), "a = a + t"),
    (lambda x: np.add.at(np.zeros(3), [0, 0], x[0, :2]), "dualcast.numpy"),
    (lambda x: np.copyto(np.zeros(3), x[0]), "dualcast.numpy"),
]


@pytest.mark.parametrize("transform", TRANSFORMS)
@pytest.mark.parametrize(("f", "fix"), DROPS)
def test_whatever_would_drop_a_derivative(f, fix, transform):
    error = refusal(f, dc.TracingError, TRANSFORMS[transform])
    # Without a value, stop_gradient would not help.
    assert (fix in error.fix) != (fix == "stop_gradient" and transform in ("vmap", "jit"))


SPLINE = scipy.interpolate.CubicSpline([0, 1, 2, 3], [0.0, 1.0, 4.0, 2.0])
#: By the name of the call that the error must give.
IN_LIBRARIES = {
    "scipy.linalg.cho_factor": (lambda x: scipy.linalg.cho_factor(x @ x.T), "dc.adapt"),
    "scipy.stats.norm.logpdf": (lambda x: scipy.stats.norm.logpdf(1.0, x), "dc.adapt"),
    "scipy.fft.rfft": (lambda x: scipy.fft.rfft(x), "np.fft"),
    "scipy.integrate.quad": (lambda x: scipy.integrate.quad(lambda t: x[0, 0], 0, 1), "nodes"),
    "scipy.integrate.odeint": (
        lambda x: scipy.integrate.odeint(lambda y, t: x[0] * y, X[0], [0, 1]),
        "dc.scan",
    ),
    "scipy.integrate.simpson": (lambda x: scipy.integrate.simpson(x), "dc.adapt"),
    "scipy.interpolate.CubicSpline": (lambda x: SPLINE(x), "scalar_rule"),
    "scipy.spatial.distance.pdist": (lambda x: scipy.spatial.distance.pdist(x), "np.linalg.norm"),
    "scipy.ndimage.laplace": (lambda x: scipy.ndimage.laplace(x), "custom_jvp"),
    "numpy.polynomial.Polynomial": (lambda x: np.polynomial.Polynomial([1, 2])(x), "polyval"),
}


@pytest.mark.parametrize("transform", ["vjp", "jit"])
@pytest.mark.parametrize("name", IN_LIBRARIES)
def test_a_library_that_needs_plain_arrays_is_named(name, transform):
    f, fix = IN_LIBRARIES[name]
    error = refusal(f, dc.TracingError, TRANSFORMS[transform])
    assert error.cause.startswith(f"{name} takes plain arrays") and fix in error.fix


def test_the_ways_round_a_library_work():
    spline = dc.scalar_rule(lambda y, x: SPLINE(x, 1))(lambda x: SPLINE(x))
    matrix = scipy.sparse.csc_array(np.diag([1.0, 2.0, 4.0]))

    def solved(b):
        x = scipy.sparse.linalg.spsolve(matrix, dc.stop_gradient(b))
        return dc.root(lambda x, b: matrix @ x - b, x, b).sum()

    for transform in (dc.grad, lambda f: dc.jit(dc.grad(f))):
        np.testing.assert_allclose(transform(lambda x: spline(x).sum())(X), SPLINE(X, 1))
    np.testing.assert_allclose(dc.grad(solved)(X[0]), [1, 0.5, 0.25])


def test_a_solver_is_named_only_when_it_is_inside_the_transform():
    error = refusal(lambda x: scipy.optimize.brentq(lambda t: t - x[0, 0], 0, 1), dc.TracingError)
    assert "scipy.optimize.brentq" in error.cause and "dc.root" in error.fix
    with pytest.raises(dc.TracingError, match="conversion to a Python float"):
        scipy.optimize.brentq(dc.grad(math.sin), 0, 2)


@pytest.mark.parametrize("solver", ["brentq", "brenth", "bisect", "ridder"])
@pytest.mark.parametrize("traced_from", [0.0, 0.99], ids=["every call", "one call"])
def test_a_refusal_that_a_compiled_solver_drops_is_still_raised(solver, traced_from):
    def root(x):
        def residual(t):
            if t < traced_from:
                return 0.5 - t
            y = x[0, 0] - t
            forget_types()  # the next lookup of an attribute then drops a pending error
            return y

        return getattr(scipy.optimize, solver)(residual, 0, 1) * x.sum()

    forget_types = getattr(sys, "_clear_internal_caches", None) or sys._clear_type_cache
    assert f"scipy.optimize.{solver}" in refusal(root, dc.TracingError).cause


WITHOUT_RULE = [
    (lambda x: np.emath.sqrt(x), "sqrt"),
    (lambda x: np.shares_memory(x, X), "numpy.shares_memory"),
    (lambda x: scipy.special.j0(x), "j0"),
    (lambda x: scipy.special.hyp0f1.reduce(x), "hyp0f1"),
    (lambda x: x.view(np.int64), "ndarray.view"),
    (lambda x: np.sin(x, where=x > 1, out=None), "where="),
    (lambda x: np.add(x, 1, signature="dd->d"), "signature"),
    (lambda x: np.matmul(x, x, axes=[(0, 1), (1, 0), (0, 1)]), "axes"),
    (lambda x: np.sort(x, order="field"), "order"),
    (lambda x: np.pad(x, 1, "edge", constant_values=1), "constant_values"),
    (lambda x: x.reshape(-1, order="A"), "order"),
    (lambda x: np.mean(x, dtype=int), "dtype"),
]


@pytest.mark.parametrize("transform", ["vjp", "jvp"])
@pytest.mark.parametrize(("f", "name"), WITHOUT_RULE)
def test_a_function_or_keyword_without_a_rule_is_named(f, name, transform):
    error = refusal(f, dc.NoRuleError, TRANSFORMS[transform])
    assert name in error.cause
    assert "custom_jvp" in error.fix


MISTAKES = [
    (lambda x: x + x.T, dc.ShapeError, "(2, 3) and (3, 2)"),
    (lambda x: x @ x, dc.ShapeError, "(2, 3) and (2, 3)"),
    (lambda x: x.reshape(4, -1), dc.ShapeError, "(2, 3)"),
    (lambda x: np.where(x.T > 0, x, 0), dc.ShapeError, "(3, 2)"),
    (lambda x: np.concatenate([x, x.T]), dc.ShapeError, "(3, 2)"),
    (lambda x: np.concatenate([x, x[0]]), dc.ShapeError, "(3,)"),
    (lambda x: np.concatenate([x[0], x[0, 0]]), dc.ShapeError, "()"),
    (lambda x: np.stack([x, x[0]]), dc.ShapeError, "(3,)"),
    (lambda x: x + [x[0, 0], x[0]], dc.ShapeError, "(), (3,)"),  # noqa: RUF005
    (lambda x: np.broadcast_to(x, (3,)), dc.ShapeError, "(2, 3)"),
    (lambda x: np.tile(x, -1), dc.ShapeError, "negative"),
    (lambda x: np.zeros_like(x, shape=-2), dc.ShapeError, "negative"),
    (lambda x: np.sum(x, where=x.T > 0), dc.ShapeError, "(3, 2)"),
    (lambda x: np.sum(x, 0, out=x.copy()), dc.ShapeError, "(3,)"),
    (lambda x: np.average(x, weights=[1, 2, 3]), dc.ShapeError, "(3,)"),
    (lambda x: np.average(x, weights=x - x), dc.ArgumentError, "weights"),
    (lambda x: np.einsum("ij,ij", x, x.T), dc.ShapeError, "(2, 3), (3, 2)"),
    (lambda x: np.einsum("ij->k", x), dc.ArgumentError, "'k'"),
    (lambda x: np.interp(x, x[0], x[:, 0]), dc.ShapeError, "3 positions and 2 values"),
    (lambda x: np.convolve(x, x[0]), dc.ShapeError, "(2, 3)"),
    (lambda x: np.quantile(x, 50), dc.ArgumentError, "50"),
    (lambda x: np.partition(x, 3), dc.ArgumentError, "kth=3"),
    (lambda x: np.roots(x[0] - x[0]), dc.ArgumentError, "coefficient"),
    (lambda x: np.piecewise(x, [x > 0], [1, 2, 3]), dc.ArgumentError, "3 functions"),
    (lambda x: x[:0].max(), dc.ShapeError, "empty"),
    (lambda x: x[:0].argmax(), dc.ShapeError, "empty"),
    (lambda x: assign(x.copy(), 0, x), dc.ShapeError, "(2, 3)"),
    (lambda x: add_in_place(x[0].copy(), x), dc.ShapeError, "(2, 3)"),
    (lambda x: add_in_place(np.zeros_like(x, int), x), dc.DTypeError, "int64"),
    (lambda x: x.sum(2), dc.IndexingError, "axis 2"),
    (lambda x: x[2], dc.IndexingError, "index 2"),
    (lambda x: x[0, 0, 0], dc.IndexingError, "too many"),
    (lambda x: x[0.5], dc.IndexingError, "float64"),
    (lambda x: x[[0, 1], [0, 1, 2]], dc.IndexingError, "(2,) and (3,)"),
    (lambda x: x[np.ones(3, bool)], dc.IndexingError, "(3,)"),
    (lambda x: x.take(0, mode="nearest"), dc.ArgumentError, "nearest"),
    (lambda x: np.sort(x, kind="fast"), dc.ArgumentError, "fast"),
    (lambda x: np.copy(x, "Z"), dc.ArgumentError, "Z"),
    (lambda x: x.max(where=x > 0), dc.ArgumentError, "mask"),
    (lambda x: x.reshape(x.size / 2, 2), dc.DTypeError, "a length must be an integer"),
    (lambda x: x.sum("rows"), dc.DTypeError, "an axis must be an integer"),
    (lambda x: np.fft.rfft(x, 4.0), dc.DTypeError, "n must be an integer"),
    (lambda x: x.astype("real"), dc.DTypeError, "real"),
    (lambda x: np.repeat(x, [1, -1], 0), dc.ShapeError, "negative"),
    (lambda x: ~x, dc.DTypeError, "invert"),
    (lambda x: x * np.ma.array(X, mask=X > 1), dc.DTypeError, "MaskedArray"),
    (lambda x: np.dot(X.T.view(np.matrix), x), dc.DTypeError, "matrix"),
    (lambda x: X.T.view(np.matrix) * x, dc.DTypeError, "matrix"),
    (lambda x: assign(np.diagonal(x.copy())[:1], 0, 1), dc.TracingError, "read-only"),
]


@pytest.mark.parametrize("transform", TRANSFORMS)
@pytest.mark.parametrize(("f", "kind", "detail"), MISTAKES)
def test_mistakes(f, kind, detail, transform):
    assert detail in refusal(f, kind, TRANSFORMS[transform]).cause


@pytest.mark.parametrize("transform", TRANSFORMS)
@pytest.mark.parametrize("x", [np.ma.array(X, mask=X > 1), X.view(np.matrix)])
def test_arrays_with_their_own_arithmetic_are_refused_as_arguments(x, transform):
    run = dc.vmap if transform == "vmap" else TRANSFORMS[transform]
    with pytest.raises(dc.DTypeError, match="own arithmetic"):
        run(np.sin)(x)


@pytest.mark.parametrize("transform", ["vmap", "jit"])
def test_python_control_flow_needs_a_value(transform):
    for f in (
        lambda x: 1 if x[0, 0] > 0 else x,
        lambda x: range(x.argmax()),
        lambda x: x.nonzero(),
    ):
        assert "dc.cond" in refusal(f, dc.TracingError, TRANSFORMS[transform]).fix


def test_steps_without_a_derivative_may_look_at_values():
    def f(x):
        count = int(x[0, 1]) + math.floor(x[0, 2]) + round(x[1, 0]) + (4.0 in x)
        assert f"{x[0, 0]:.2f}" == "0.50" and np.array_equal(x, X)
        return count * x[0, 0] if x[0, 0] else x.sum()

    assert dc.grad(f)(X)[0].tolist() == [7, 0, 0]


@pytest.mark.parametrize("axis", [0, -1, 1, (0,)])
@pytest.mark.parametrize(
    "f",
    [
        *[np.sum, np.prod, np.max, np.any, np.ptp, np.argmin, np.cumsum, np.cumprod, np.argsort],
        *[np.nansum, np.nanmean, np.nanvar, np.squeeze, np.add.reduce],
        *[np.mean, np.var, np.sort, np.flip, np.median],
        lambda x, axis: np.take(x, [0], axis),
        lambda x, axis: np.repeat(x, 2, axis),
        lambda x, axis: np.argmax(x, axis, keepdims=True),
    ],
)
def test_a_scalar_takes_an_axis_just_where_it_does_in_numpy(f, axis):
    x = np.float64(0.5)
    try:
        expected = f(x, axis=axis)
    except (TypeError, IndexError):
        with pytest.raises((TypeError, IndexError)):
            dc.vjp(lambda x: f(x, axis=axis), x)
    else:
        found, _ = dc.vjp(lambda x: f(x, axis=axis), x)
        np.testing.assert_array_equal(found, expected, strict=True)
