"""``root`` against closed forms, and against differentiating a solver's own steps."""

import math
import tracemalloc

import numpy as np
import pytest
import scipy.optimize
import scipy.special

import dualcast as dc
from core.numpy.scipy.exact import slope_of
from dualcast.extend import sum_over_processes
from gradients import assert_close, both_modes, eager_and_jit, every_way, finite_differences

A = np.array([0.5, 2.0, 3.5])
M = np.array([[0.0, 2.0, 1.0], [1.0, 0.5, -1.0], [3.0, 0.0, 4.0]])


def cube_root(a):
    return dc.root(lambda x, a: x**3 - a, np.cbrt(dc.stop_gradient(a)), a)


def assert_same_derivatives(f, exact, x, rtol=1e-9):
    """To second order, in all four pairings of the modes."""
    assert_close(f(x), exact(x), rtol)
    first, second = dc.jacobian(exact)(x), dc.hessian(exact)(x)
    for inner in ("forward", "reverse"):
        slope = dc.jacobian(f, mode=inner)
        assert_close(slope(x), first, rtol)
        for outer in ("forward", "reverse"):
            assert_close(dc.jacobian(slope, mode=outer)(x), second, rtol, 1e-10)


@every_way
def test_elementwise(grad):
    assert_close(grad(lambda a: cube_root(a).sum())(A), A ** (-2 / 3) / 3)


@every_way
def test_coupled(grad):
    def f(b):
        return dc.root(lambda x: M @ x - b, np.linalg.solve(M, b)) @ A

    assert_close(grad(f)(A), np.linalg.solve(M.T, A))


@pytest.mark.parametrize("modes", ["ffff", "rrrr", "frrf", "rffr"])
def test_higher_orders(modes):
    f, factor = cube_root, 1
    for order, mode in enumerate(modes):
        f, factor = slope_of(f, {"f": "forward", "r": "reverse"}[mode]), factor * (1 / 3 - order)
        assert_close(f(A), factor * A ** (-2 / 3 - order))


@both_modes
def test_how_x_was_found_plays_no_part(mode):
    def f(a):
        wrong_slope = np.cbrt(2.0) + np.sqrt(a - 2)
        return dc.root(lambda x: x**3 - a, wrong_slope)

    assert_close(dc.grad(f, mode=mode)(2.0), 2 ** (-2 / 3) / 3)


@both_modes
def test_scipys_solver_and_a_residual_in_plain_python(mode):
    def residual(x, a, kind):
        return x * math.exp(x) - a if kind == "lambert" and x > 0 else x

    def f(a):
        x = scipy.optimize.brentq(residual, -1, 9, (dc.stop_gradient(a), "lambert"), 1e-15)
        return dc.root(residual, x, a, "lambert")

    w = scipy.special.lambertw(3).real
    assert type(f(3.0)) is float
    assert_close(dc.grad(f, mode=mode)(3.0), w / (3 * (1 + w)))
    second = dc.grad(dc.grad(f), mode=mode)(3.0)
    assert_close(second, -(w**2) * (w + 2) / (9 * (1 + w) ** 3))


def test_math_works_in_a_function_that_is_an_argument():
    f = lambda a: dc.root(lambda x, g: g(x) - a, math.log(2), lambda x: math.exp(x))
    assert_close(dc.grad(f)(2.0), 0.5)
    with pytest.raises(dc.TracingError, match=r"(?s)math\.exp.*elementwise"):
        dc.jacobian(lambda a: dc.root(lambda x: math.exp(x) - a, np.log(a)))(A)


def test_without_a_transform_the_residual_may_be_opaque_and_x_is_copied():
    found = dc.root(lambda x: np.asarray(x) - A, A)
    assert_close(found, A)
    assert not np.shares_memory(found, A)


def test_dual_numbers_and_parameters():
    assert_close(cube_root(dc.Dual(8.0, 1.0)).tangent, 1 / 12)
    a = dc.Dual(8.0, 1.0)
    assert_close(dc.root(lambda x: x**3 - a, 2).tangent, 1 / 12)
    p = dc.Parameter(np.array(8.0))
    assert_close(dc.grad(lambda _: dc.root(lambda x: x**3 - p, 2.0))(p), 1 / 12)


def through_root(exact, equations):
    """``exact``, with its derivatives from the equations alone."""
    return lambda a: dc.root(lambda x: equations(x, a), dc.stop_gradient(exact(a)))


def running_total(x):
    return dc.scan(lambda total, row: (total + row, total + row), 0.0, x)[1]


def doubled_twice(x):
    return dc.while_loop(lambda s: s[0] < 2, lambda s: (s[0] + 1, 2 * s[1]), (0, x))[1]


#: Invertible maps of a square array that mix its elements in different ways.
MIXINGS = {
    "transposed": lambda x: x.T,
    "rows": lambda x: x @ M,
    "columns": lambda x: M @ x,
    "stacked rows": lambda x: np.stack([x[1] * x[0], x[0], x[2] + x[0]]),
    "with its transpose": lambda x: 2 * x + x.T,
    "with itself": lambda x: 99 * x + x @ x,
    "mean": lambda x: x + x.mean(),
    "row sums on columns": lambda x: 9 * x + x.sum(1),
    "row sums on rows": lambda x: x + x.sum(1, keepdims=True),
    "reversed": lambda x: 2 * x + x[::-1],
    "gathered": lambda x: 2 * x + x[[1, 2, 0]],
    "flat": lambda x: x.ravel() ** 3,
    "cumulative": lambda x: np.cumsum(x, 1),
    "scan": running_total,
    "while": doubled_twice,
    "cond": lambda x: dc.cond(x.sum() > 0, lambda x: 2 * x + x.T, lambda x: x, x),
    "jit": dc.jit(lambda x: x + x[0]),
    "kernel": lambda x: dc.broadcast(lambda u, v: 3 * u + v if u > 0 else u, x, x[0]),
    "table": lambda x: dc.broadcast(lambda u: u + x[0, 1], x),
}


@pytest.mark.parametrize("mixing", MIXINGS.values(), ids=MIXINGS)
@both_modes
def test_no_coupling_is_overlooked(mixing, mode):
    x = np.arange(1.0, 10).reshape(3, 3)
    y = mixing(x)
    found = dc.jacobian(lambda y: dc.root(lambda x: mixing(x) - y, x), mode=mode)(y)
    expected = np.linalg.inv(finite_differences(mixing, x).reshape(9, 9))
    assert_close(found.reshape(9, 9), expected, 1e-6, 1e-7)


@pytest.mark.parametrize(
    ("mixing", "shape"),
    [
        (np.sinh, (30_000,)),
        (dc.elementwise(lambda x: 2 * x if x > 0 else x), (150, 200)),
        (doubled_twice, (30_000,)),
        (lambda x: x @ M, (10_000, 3)),
        (running_total, (3, 10_000)),
        (MIXINGS["stacked rows"], (3, 10_000)),
    ],
)
def test_separate_problems_need_no_large_matrix(mixing, shape):
    x = np.random.default_rng(0).uniform(1, 2, shape)
    tracemalloc.start()
    try:
        identity = lambda a: dc.root(lambda x: mixing(x) - mixing(a), x)
        assert_close(dc.jvp(identity, (x,), (x,))[1], x)
        assert tracemalloc.get_traced_memory()[1] < 100 * x.nbytes
    finally:
        tracemalloc.stop()


@eager_and_jit
def test_a_nonlinear_system_to_second_order(run):
    exact = lambda a: np.arcsinh(np.linalg.solve(M + np.diag(a), a**2))
    f = through_root(exact, lambda x, a: (M + np.diag(a)) @ np.sinh(x) - a**2)
    assert_same_derivatives(run(f), exact, A)


def test_trees():
    def exact(a):
        return {"norm": np.sqrt(a @ a), "parts": (a[:1] / np.sqrt(a @ a), a[1:] / np.sqrt(a @ a))}

    def equations(x, a):
        unit = np.concatenate(x["parts"])
        return [unit * x["norm"] - a, unit @ unit - 1]

    flat = lambda f: lambda a: dc.destructure(f(a))[0]
    assert_same_derivatives(flat(through_root(exact, equations)), flat(exact), A)


@pytest.mark.parametrize("count", [2, 5, 9])
def test_tuples_of_numbers_and_of_arrays(count):
    matrix = np.random.default_rng(count).normal(size=(count, count)) * (1 - np.eye(count))

    def f(b):
        equations = lambda x: [sum(m * v for m, v in zip(row, x)) - c for row, c in zip(matrix, b)]
        return np.stack(dc.root(equations, tuple(np.linalg.solve(matrix, dc.stop_gradient(b)))))

    for b in (np.ones(count), np.ones((count, 2))):
        assert_close(dc.jvp(f, (b,), (b,))[1], np.linalg.solve(matrix, b))
        assert_close(dc.vjp(f, b)[1](b)[0], np.linalg.solve(matrix.T, b))


@eager_and_jit
def test_a_system_with_more_columns_than_one_pass_takes(run):
    n = 131
    matrix = np.eye(n) + np.random.default_rng(0).normal(size=(n, n)) / n
    f = lambda b: dc.root(lambda x: matrix @ x - b, np.linalg.solve(matrix, b)).sum()
    assert_close(run(dc.grad(f))(np.ones(n)), np.linalg.solve(matrix.T, np.ones(n)))


def test_complex_unknowns():
    f = through_root(lambda a: np.sqrt(a + 1j), lambda z, a: z * z - a - 1j)
    assert_same_derivatives(lambda a: f(a).imag, lambda a: np.sqrt(a + 1j).imag, A)


@both_modes
def test_dtypes_are_those_of_x_and_of_the_arguments(mode):
    x = np.cbrt(A).astype(np.float32)
    f = lambda a: dc.root(lambda x: x**3 - a, x)
    assert {y.dtype for y in dc.jvp(f, (A,), (A,))} == {x.dtype}
    for a in (A, A.astype(np.float32)):
        found = dc.grad(lambda a: f(a).sum(), mode=mode)(a)
        assert found.dtype == a.dtype
        assert_close(found, A ** (-2 / 3) / 3, 1e-6)


@both_modes
def test_empty(mode):
    assert dc.grad(lambda a: cube_root(a).sum(), mode=mode)(np.ones((0, 2))).shape == (0, 2)


@both_modes
def test_in_a_scan_and_under_vmap(mode):
    def f(root):
        step = lambda x, a: (root(x + a),) * 2
        return lambda a: dc.vmap(lambda row: dc.scan(step, 1.0, row)[1])(np.outer(a, a)).sum()

    assert_close(dc.hessian(f(cube_root), mode=mode)(A), dc.hessian(f(np.cbrt))(A))


# Inside kernels.


def kepler(anomaly, mean, e):
    return anomaly - e * math.sin(anomaly) - mean


def newton(mean, e, anomaly):
    while abs(miss := kepler(anomaly, mean, e)) > 1e-14:
        anomaly -= miss / (1 - e * math.cos(anomaly))
    return anomaly


strategies = pytest.mark.parametrize("strategy", ["fused", "sequential"])


@strategies
def test_a_warm_start_has_the_slope_of_a_cold_one(strategy):
    def unrolled(mean):
        anomaly = mean
        for _ in range(9):
            anomaly = anomaly - (anomaly - 0.3 * np.sin(anomaly) - mean) / (
                1 - 0.3 * np.cos(anomaly)
            )
        return anomaly

    def cured(mean, e, start):
        return dc.root(kepler, newton(mean, e, start), mean, e)

    start = unrolled(A)
    with pytest.raises(dc.StrictError, match="starts converged"):
        dc.jacobian(lambda m: dc.broadcast(newton, m, 0.3, start, strategy=strategy))(A)
    assert_same_derivatives(
        lambda m: dc.broadcast(cured, m, 0.3, start, strategy=strategy), unrolled, A
    )


@strategies
@both_modes
def test_a_pair_of_unknowns_in_a_branch(strategy, mode):
    def f(a):
        if a < 1:
            return a
        r, angle = dc.root(
            lambda p: (p[0] * math.sin(p[1]) - math.log(a - 1), p[0] * math.cos(p[1]) - 1),
            (math.hypot(math.log(a - 1), 1), math.atan(math.log(a - 1))),
        )
        return r + angle

    def exact(a):
        return np.where(a < 1, a, np.hypot(np.log(abs(a - 1)), 1) + np.arctan(np.log(abs(a - 1))))

    ours = slope_of(dc.elementwise(f, strategy=strategy), mode)
    assert_close(ours(A), slope_of(exact, mode)(A))
    assert_close(slope_of(ours, mode)(A), slope_of(slope_of(exact, mode), mode)(A))


@strategies
@both_modes
def test_captured_values_tables_and_other_arguments(strategy, mode):
    options = {"power": 3}

    def total(w):
        residual = lambda x, a, table, options: x ** options["power"] - a * table[1] * w[0]
        f = lambda a: dc.root(residual, np.cbrt(a * w[1] * w[0]), a, w, options)
        return dc.broadcast(f, A, strategy=strategy).sum()

    expected = dc.grad(lambda w: np.cbrt(A * w[1] * w[0]).sum())(A)
    assert_close(dc.grad(total, mode=mode)(A), expected)


@pytest.mark.parametrize("device", ["numpy", "opencl", "strict"])
def test_gradients_inside_a_kernel_on_every_device(device):
    if device not in dc.backends():
        pytest.skip(f"the {device} backend is not usable")
    f = dc.elementwise(lambda a: dc.grad(dc.grad(cube_root))(a), strategy="fused")
    assert_close(dc.to_numpy(f(dc.to_device(A, device))), -2 / 9 * A ** (-5 / 3))
    elementwise = dc.grad(lambda a: cube_root(a).sum())(dc.to_device(A, device))
    assert_close(dc.to_numpy(elementwise), A ** (-2 / 3) / 3)


@strategies
def test_what_the_residual_raises_is_raised(strategy):
    f = dc.elementwise(lambda a: dc.root(lambda x: x - math.log(a), 0.0), strategy=strategy)
    with pytest.raises(ValueError, match=r"math domain|positive input"):
        f(np.array([1.0, -1.0]))


@strategies
def test_a_bad_shape_is_named_in_a_kernel(strategy):
    with pytest.raises(dc.DualcastError, match="2 real equations for 1 real unknowns"):
        dc.broadcast(lambda a: dc.root(lambda x: (x, a), a), A, strategy=strategy)


# Singular Jacobians, and bad input.

SINGULAR = {
    "double root": (lambda x, a: x * x - (a - 1), 0.0),
    "no x": (lambda x, a: a - 1, 0.0),
    "repeated": (lambda x, a: (x[0] + x[1] - a,) * 2, (0.5, 0.5)),
    "repeated, as arrays": (lambda x, a: np.ones((2, 2)) @ x - a, np.full(2, 0.5)),
    "up to rounding": (
        lambda x, a: (0.1 * x[0] + 0.7 * x[1] - 0.8 * a, 0.3 * x[0] + 2.1 * x[1] - 2.4 * a),
        (1.0, 1.0),
    ),
    "up to rounding, as arrays": (
        lambda x, a: np.arange(0.1, 1, 0.1).reshape(3, 3) @ (x - a),
        np.ones(3),
    ),
}


@pytest.mark.parametrize(("residual", "x"), SINGULAR.values(), ids=SINGULAR)
@both_modes
@eager_and_jit
def test_a_singular_jacobian_gives_no_number(residual, x, mode, run):
    slope = dc.grad(lambda a: dc.destructure(dc.root(residual, x, a * a))[0][0], mode=mode)
    assert not np.isfinite(run(lambda a: (slope(a), dc.grad(slope, mode=mode)(a)))(1.0)).any()


@pytest.mark.parametrize("pack", [tuple, np.array])
def test_units_do_not_make_a_system_singular(pack):
    rows, columns = np.array([1e-20, 1, 1e20]), np.array([1e15, 1e-15, 1])

    def f(b):
        residual = lambda x: tuple(rows * (M @ (np.stack(x) * columns) - b))
        return np.stack(dc.root(residual, pack(np.linalg.solve(M, A) / columns))) * columns

    assert_close(dc.jacobian(f)(A), np.linalg.inv(M))


@both_modes
def test_a_singular_element_that_is_not_used_does_no_harm(mode):
    f = lambda a: np.where(a > 0, cube_root(a), 0).sum()
    assert_close(dc.grad(f, mode=mode)(np.array([0.0, 8.0])), [0, 1 / 12])


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda a: dc.root(lambda x: x - a, 1.0), dc.ShapeError, "3 real equations for 1 real"),
        (lambda a: dc.root(lambda x: np.sum(x - a), a), dc.ShapeError, "without summing"),
        (lambda a: dc.root(lambda x: None, a), dc.ShapeError, "returned nothing"),
        (lambda a: dc.root(lambda x: x == a, a), dc.DTypeError, "a == b as a - b"),
        (lambda a: dc.root(lambda x: x - a, np.arange(3)), dc.DTypeError, "x holds int64"),
        (lambda a: dc.root(lambda x: a, dc.Module()), dc.DTypeError, "is a Module"),
        (lambda a: dc.root(a, a), dc.ArgumentError, "root needs a function"),
        (lambda a: dc.root(lambda x: x - dc.random.normal(3), a), dc.StateError, "draws random"),
    ],
)
@pytest.mark.parametrize("how", [lambda f: f, dc.jacobian, dc.jit], ids=["plain", "grad", "jit"])
def test_bad_input(call, error, message, how):
    with pytest.raises(error, match=message) as caught:
        how(call)(A)
    assert "test_root.py" in str(caught.value)


@both_modes
def test_strict_objects_to_a_singular_system_only(mode):
    slope = dc.grad(lambda b, m: dc.root(lambda x: m @ (x - b), A).sum(), mode=mode)
    with dc.strict():
        assert_close(slope(A, M), np.ones(3))
        with pytest.raises(dc.StrictError, match="NaN"):
            slope(A, np.ones((3, 3)))


def test_a_large_dense_system_warns(monkeypatch):
    monkeypatch.setattr("dualcast._transforms.root.implicit._SIZE_TO_WARN", 3)
    with pytest.warns(dc.PerformanceWarning, match="dense Jacobian for 3 unknowns"):
        dc.jacobian(lambda b: dc.root(lambda x: M @ (x - b), A))(A)


@pytest.mark.filterwarnings("error::dualcast.PerformanceWarning")
@pytest.mark.parametrize(
    "mix",
    [
        lambda x, axis: np.cumsum(x, axis),
        lambda x, axis: np.fft.fft(x, axis=axis).real + 5 * x,
        lambda x, axis: np.linalg.solve([M, 2 * M, M.T], np.moveaxis(x, axis, 1)[..., None])[
            ..., 0
        ],
    ],
    ids=["cumsum", "fft", "solve"],
)
@pytest.mark.parametrize("axis", [0, 1])
def test_systems_that_are_coupled_along_one_axis_are_solved_apart(mix, axis, monkeypatch):
    monkeypatch.setattr("dualcast._transforms.root.implicit._SIZE_TO_WARN", M.size)
    matrix = np.stack([mix(unit, axis).ravel() for unit in np.eye(9).reshape(9, 3, 3)], 1)
    solution = np.linalg.solve(matrix, M.ravel()).reshape(3, 3)
    found = dc.jacobian(lambda b: dc.root(lambda x: mix(x, axis) - b, solution))(M)
    assert_close(found.reshape(9, 9), np.linalg.inv(matrix))


def test_a_sum_over_processes_is_refused():
    total = lambda x: sum_over_processes([x], lambda arrays, order: [a + a for a in arrays])[0]
    with pytest.raises(dc.NoRuleError, match="sum over processes"):
        dc.grad(lambda a: dc.root(lambda x: total(x - a), 1.0))(1.0)
