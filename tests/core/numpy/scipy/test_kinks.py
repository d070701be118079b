"""Smooth functions that pass through a kink: ``abs``, ``hypot`` and norms at 0."""

import math

import numpy as np
import pytest

import dualcast as dc

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

GRADIENTS = {
    "reverse": dc.grad,
    "forward": lambda f: dc.grad(f, mode="forward"),
    "jit": lambda f: dc.jit(dc.grad(f)),
    "of jit": lambda f: dc.grad(dc.jit(f)),
    "vmap": lambda f: lambda x: dc.vmap(dc.grad(f))(np.array([x, x]))[1],
}
HESSIANS = {
    "plain": dc.hessian,
    "reverse twice": lambda f: dc.jacobian(dc.grad(f), mode="reverse"),
    "forward twice": lambda f: dc.jacobian(dc.grad(f, mode="forward"), mode="forward"),
    "jit": lambda f: dc.jit(dc.hessian(f)),
    "of jit": lambda f: dc.hessian(dc.jit(f)),
    "of a jitted gradient": lambda f: dc.jacobian(dc.jit(dc.grad(f))),
}
gradients = pytest.mark.parametrize("gradient", GRADIENTS.values(), ids=GRADIENTS)
hessians = pytest.mark.parametrize("hessian", HESSIANS.values(), ids=HESSIANS)
norm = np.linalg.norm

LENGTHS = {
    "abs": abs,
    "complex": lambda x: abs(x + 2j * x),
    "hypot": lambda x: np.hypot(x, 2 * x),
    "kernel": dc.elementwise(lambda x: math.hypot(x, x, x) + math.fabs(x), strategy="fused"),
    **{f"norm {p}": lambda x, p=p: norm(x * np.ones(3), p) for p in (1, 2, 3, np.inf)},
}


@gradients
@pytest.mark.parametrize("length", LENGTHS.values(), ids=LENGTHS)
def test_the_zero_slope_at_the_origin_wipes_out_an_infinity(length, gradient):
    def stored(size):  # the store is exactly full, whatever its size
        return size * (1 - length(1 - 1.25 * (size / 1.25) / size) ** 0.8)

    assert gradient(stored)(np.float64(160)) == 1


@gradients
def test_a_zero_that_was_computed_still_hides_nothing(gradient):
    assert np.isnan(gradient(lambda x: np.sqrt(x * x))(np.float64(0)))
    assert gradient(lambda x: np.sqrt(abs(x) + x))(np.float64(0)) == np.inf
    assert np.isnan(gradient(abs)(np.float64("nan")))


def runoff(p, rain):
    """The soil store of HyMod, which overflows in a storm."""
    capacity, shape, held, flows = p[0], p[1], 0.0, 0.0
    for today in rain:
        level = capacity * (1 - abs(1 - (shape + 1) * held / capacity) ** (1 / (shape + 1)))
        spilt = max(today - capacity + level, 0.0)
        wetness = min((level + today - spilt) / capacity, 1.0)
        now = capacity / (shape + 1) * (1 - abs(1 - wetness) ** (shape + 1))
        flows = flows + (today - (now - held)) ** 2
        held = now if today else now * 0.9
    return flows


@pytest.mark.parametrize("fused", [False, True])
def test_a_runoff_model_whose_store_fills(fused):
    rain, rng = (5.0, 0.0, 400.0, 30.0, 12.0, 0.0, 3.0), np.random.default_rng(0)
    sets = rng.uniform([20, 0.1], [300, 1.5], (300 if fused else 30, 2))
    if fused:
        model = dc.elementwise(lambda a, b: runoff((a, b), rain), strategy="fused")
        found = dc.grad(lambda sets: model(*sets.T).sum())(sets)
    else:
        found = [dc.grad(runoff)(p, rain) for p in sets]
    steps = np.diag([1e-3, 1e-5])
    expected = [
        [(runoff(p + h, rain) - runoff(p - h, rain)) / (2 * h.sum()) for h in steps] for p in sets
    ]
    np.testing.assert_allclose(found, expected, rtol=1e-4)


def huber(r):
    inner = np.minimum(abs(r), 1.5)
    return np.sum(inner**2 + 2 * 1.5 * (abs(r) - inner))


def twice(f):
    return lambda r: f(abs(r))


#: Each is the sum of the squares of ``r``, near 0.
SQUARES = {
    "power": lambda r: np.sum(abs(r) ** 2),
    "square": lambda r: np.sum(np.square(np.abs(r))),
    "array of powers": lambda r: np.sum(np.fabs(r) ** np.full(4, 2.0)),
    "product": lambda r: np.sum(abs(r) * abs(r)),
    "scaled factor": twice(lambda m: 2 * np.sum(0.5 * m * m)),
    "quotient": lambda r: 9 * np.sum((abs(r) / 3) ** 2),
    "views": lambda r: np.sum(abs(r).reshape(2, 2).T[[1, 0]][:, ::-1] ** 2),
    "dot": twice(lambda m: m @ m),
    "huber": huber,
    "where": lambda r: np.sum(np.where(np.arange(4) < 2, abs(r), r) ** 2),
    "complex": lambda r: np.sum(abs(r[:2] + 1j * r[2:]) ** 2),
    "spectrum": lambda r: np.mean(abs(np.fft.fft(r)) ** 2),
    "hypot": lambda r: np.sum(np.hypot(r[:2], r[2:]) ** 2),
    "nested hypot": lambda r: np.hypot(np.hypot(r[0], r[1]), np.hypot(r[2], r[3])) ** 2,
    "norm": lambda r: norm(r) ** 2,
    "norms": lambda r: np.sum(norm(r.reshape(2, 2), axis=1, keepdims=True)[::-1] ** 2),
    "norm times norm": lambda r: 2 * (0.5 * norm(r) * norm(r)),
    "norm of norms": lambda r: norm(norm(abs(r).reshape(2, 2), axis=0)) ** 2,
    "complex norm": lambda r: norm(r[:2] + 1j * r[2:]) ** 2,
    "kernel": lambda r: np.sum(dc.broadcast(lambda v: abs(v) ** 2 if v < 1 else v, r)),
    "kernel with math": lambda r: np.sum(
        dc.broadcast(lambda a, b: math.pow(math.hypot(a, b, 0), 2), r[:2], r[2:])
    ),
    "scan": lambda r: dc.scan(lambda total, v: (total + abs(v) ** 2, None), 0.0, r)[0],
}
DESIGN = np.array([[1.0, 2], [0, 1], [3, -1], [2, 2]])


@hessians
@pytest.mark.parametrize("square", SQUARES.values(), ids=SQUARES)
def test_a_squared_magnitude_has_the_hessian_of_a_square(square, hessian):
    found = hessian(lambda p: square(DESIGN @ p))
    for point in ([0.0, 0.0], [0.125, 0.0]):  # all residuals are 0, and then only one
        np.testing.assert_allclose(found(np.array(point)), 2 * DESIGN.T @ DESIGN, rtol=1e-12)


def test_other_powers_of_a_magnitude():
    fourth = lambda x: abs(x) ** 4
    for expected in (0, 0, 0, 24):
        fourth = dc.grad(fourth)
        assert fourth(0.0) == expected
    assert not dc.hessian(lambda x: norm(x) ** 3)(np.zeros(2)).any()
    assert np.isnan(dc.hessian(norm)(np.zeros(2))).all()  # the tip of a cone


def test_the_terms_for_the_hessian_cost_a_compiled_gradient_nothing():
    source = dc.explain(dc.grad(lambda x: abs(x) ** 2), np.zeros(3)).source
    assert source.count(" * ") <= 2
