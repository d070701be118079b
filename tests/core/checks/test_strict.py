"""``strict``: each NaN and convention trips it at its own line on every path, and nothing else."""

import cmath
import contextlib
import inspect
import math
import threading
import warnings

import numpy as np
import pytest

import dualcast as dc
import dualcast.numpy as dnp
import dualcast_layers as nn
from core.numpy.oracle import total
from core.numpy.row import all_rows

A = np.array


def shortcut(a, b):
    if a == 0:  # here
        return b
    return b + a * b


def truth(a, b):
    return a * b if a else b  # here


def close(a, b):
    return b if math.isclose(a, b) else a  # here


def threshold(a, b):
    return a * a if a > b else a  # here


def built_in_max(a, b):
    return max(a, b)  # here


def absolute(a, b):
    return abs(a) * b  # here


def from_math(a, b):
    return math.fabs(a) * b  # here


def length(a, b):
    return math.hypot(a, b, a)  # here


def radius(a, b):
    return cmath.polar(complex(a, b))[0]  # here


def maximum(a, b):
    return np.maximum(a, b)  # here


def power(a, b):
    return a**b  # here


def zeroth_power(a, b):
    return a**0 + b  # here


def relu(a, b):
    return nn.relu(a) * b  # here


def nan(a, b):
    c = a - b
    c = np.log(c)  # here
    return np.sqrt(c * c + 1)


def nan_slope(a, b):
    root = math.sqrt(a)
    return root * root + b  # here


def newton(a, b):
    while abs(b * b - a) > 1e-12:  # here
        b = (b + a / b) / 2
    return b


def first_of_two(a, b):
    c = abs(a)  # here
    return max(c, b)


#: Each function, with a point at which it trips, a point at which it does not, and its words.
SCALAR = [
    (shortcut, (0, 3), (1, 3), r"equal is at a tie \(0.0 against 0.0\)"),
    (truth, (0, 3), (1, 3), "tie"),
    (threshold, (2, 2), (2, 1), "tie"),
    (built_in_max, (2, 2), (2, 1), "tie"),
    (absolute, (0, 3), (1, 0), "absolute has no derivative at 0"),
    (from_math, (0, 3), (1, 0), "fabs has no derivative at 0"),
    (length, (0, 0), (0, 1), "hypot has no derivative at 0"),
    (maximum, (2, 2), (2, 1), "maximum has a tie"),
    (power, (0, 2), (2, 0), "base of 0"),
    (zeroth_power, (0, 2), (1, 0), "base of 0"),
    (relu, (0, 2), (-1, 0), "tie"),
    (nan, (1, 2), (3, 1), "log makes a NaN"),
    (nan_slope, (0, 2), (1, 0), "derivative of multiply is NaN"),
    (newton, (4, 2), (4, 3), "starts converged"),
    (newton, (2, math.sqrt(2)), (2, 1), "starts converged"),
    (close, (2, 2), (2, 1), "tie"),
    (first_of_two, (0, 0), (1, 0), "absolute"),
    (radius, (0, 0), (0, 1), "polar has no derivative at 0"),
]


def on_rows(f, strategy="auto"):
    return lambda x: dc.broadcast(f, x[:, 0], x[:, 1], strategy=strategy).sum()


def scanned(f):
    step = lambda total, row: (total + dc.broadcast(f, row[0], row[1]), None)
    return lambda x: dc.scan(step, 0.0, x)[0]


def looped(f):
    def total(x):
        step = lambda c: (c[0] + 1, c[1] + dc.broadcast(f, x[c[0], 0], x[c[0], 1]))
        return dc.while_loop(lambda c: c[0] < len(x), step, (0, 0.0))[1]

    return total


def inside_a_kernel(f):
    slope = lambda a, b: dc.grad(f, (0, 1))(a, b)[0]
    return lambda x: dc.broadcast(slope, x[:, 0], x[:, 1], strategy="fused")


PATHS = {
    "python": lambda f: dc.grad(lambda x: sum(dc.adapt(f)(*row) for row in x)),
    "fused": lambda f: dc.grad(on_rows(f, "fused")),
    "sequential": lambda f: dc.grad(on_rows(f, "sequential")),
    "forward": lambda f: dc.grad(on_rows(f), mode="forward"),
    "jit_of_grad": lambda f: dc.jit(dc.grad(on_rows(f))),
    "grad_of_jit": lambda f: dc.grad(dc.jit(on_rows(f))),
    "vmap_of_grad": lambda f: dc.vmap(dc.grad(lambda row: dc.broadcast(f, row[0], row[1]))),
    "grad_of_vmap": lambda f: dc.jacobian(dc.vmap(lambda row: dc.broadcast(f, row[0], row[1]))),
    "scan": lambda f: dc.grad(scanned(f)),
    "while": lambda f: dc.jit(dc.grad(looped(f), mode="forward")),
    "checkpoint": lambda f: dc.grad(dc.checkpoint(on_rows(f))),
    "hessian": lambda f: dc.hessian(on_rows(f)),
    "inside_a_kernel": inside_a_kernel,
}
#: The slower paths get one fault of each kind.
KINDS = (shortcut, absolute, nan, nan_slope, newton)


def marked_line(f):
    lines, first = inspect.getsourcelines(f)
    return first + next(i for i, line in enumerate(lines) if "# here" in line)


@contextlib.contextmanager
def trips(words, f=None):
    with pytest.raises(dc.StrictError, match=words) as caught, dc.strict():
        yield
    assert f is None or caught.value.where.startswith(f"{__file__}:{marked_line(f)}:")


@pytest.mark.parametrize(
    ("path", "f", "bad", "good", "words"),
    [
        pytest.param(path, *row, id=f"{path}-{row[0].__name__}")
        for i, path in enumerate(PATHS)
        for row in SCALAR
        if i < 3 or (row[0] in KINDS and row[1] != (4, 2))
    ],
)
def test_on_every_path(path, f, bad, good, words):
    derivative = PATHS[path](f)
    expected = derivative(A([good, good], float))  # which compiles it before strict is on
    with trips(words, f):
        derivative(A([good, bad], float))
    with dc.strict():
        np.testing.assert_allclose(derivative(A([good, good], float)), expected, atol=1e-14)
    with np.errstate(all="ignore"), dc.strict(False):
        derivative(A([good, bad], float))


@pytest.mark.parametrize("device", [name for name in dc.backends() if name != "numpy"])
@pytest.mark.parametrize(("f", "bad", "good", "words"), [SCALAR[0], SCALAR[4], SCALAR[11]])
def test_on_a_device(device, f, bad, good, words):
    gradient = dc.jit(dc.grad(on_rows(f)))
    with trips(words, f):
        gradient(dc.to_device(A([good, bad], np.float32), device))
    with dc.strict():
        found = dc.to_numpy(gradient(dc.to_device(A([good, good], np.float32), device)))
    np.testing.assert_allclose(found, gradient(A([good, good], float)), rtol=1e-5)


def test_the_equality_shortcut_has_the_slope_of_its_branch():
    f, x = lambda x: shortcut(x[0], x[1]), A([0.0, 3.0])
    for mode in ("forward", "reverse"):
        with dc.strict(False):
            np.testing.assert_array_equal(dc.grad(f, mode=mode)(x), [0, 1])
        with trips("tie", shortcut):
            dc.grad(f, mode=mode)(x)
    with trips("tie", shortcut):
        shortcut(dc.Dual(0.0, 1.0), 3.0)
    with trips("absolute", absolute):
        absolute(dc.Dual(0.0, 1.0), 3.0)
    with dc.strict():
        assert f(x) == 3 and shortcut(0.0, dc.Dual(3.0, 1.0)).tangent == 1


X = A([0.0, 2.0, 2.0, 1.0])
FAULTY = {
    "max": lambda x: x.max(),
    "min_by_axis": lambda x: np.min(np.stack([x, x[::-1]]), axis=0).sum(),
    "nanmax": np.nanmax,
    "reduce": np.maximum.reduce,
    "fmin": lambda x: np.fmin(x, 1).sum(),
    "clip": lambda x: np.clip(x, -1, 1).sum(),
    "sort": lambda x: np.sort(x)[-1],
    "median": lambda x: np.median(x[1:]),
    "argmax": lambda x: x[np.argmax(x)],
    "where": lambda x: np.where(x > 1, x, 0).sum(),
    "count": lambda x: x.sum() / (x >= 2).sum(),
    "norm": lambda x: np.linalg.norm(x - X) ** 2,
    "norm_by_axis": lambda x: np.linalg.norm(x[:, None], 3, axis=1).sum(),
    "complex_abs": lambda x: abs(x * 1j).sum(),
    "complex_equal": lambda x: np.where(x * 1j == 1j, 0, x).sum(),
    "leaky_relu": lambda x: nn.leaky_relu(x).sum(),
    "cond": lambda x: dc.cond(x[0] < 0, np.sum, np.prod, x),
    "while_test": lambda x: dc.while_loop(lambda v: v < 4, lambda v: 2 * v, x[3]),
    "zero_over_zero": lambda x: (x / x).sum(),
    "in_a_sum": lambda x: np.sum((x - 0.5) * np.inf),
    "in_a_product": lambda x: x @ A([np.inf, 1, 1, 1]),
    "in_softmax": lambda x: dc.special.softmax(x + np.inf)[0],
    "in_a_special_function": lambda x: dc.special.ndtri(x / 1.5 + 0.1)[0],
    "in_place": lambda x: np.log(x - 1.5, out=dnp.zeros(4))[1],
    "in_a_constant": lambda x: x.sum() * np.sqrt(np.float64(-1)),
    "unused_side_of_where": lambda x: np.where(x > 0.5, np.sqrt(x - 0.5), 0).sum(),
    "outer_derivative_only": lambda x: dc.grad(lambda y: y * abs(x[0]))(1.0),
    "opposite_infinities": lambda x: np.sqrt(2 * x[0] - x[0]),
}


@pytest.mark.parametrize("wrap", [lambda f: f, dc.jit], ids=["eager", "jit"])
@pytest.mark.parametrize("name", FAULTY)
def test_faults_of_arrays(name, wrap):
    with pytest.raises(dc.StrictError, match=r"test_strict\.py"), dc.strict():
        wrap(dc.grad(FAULTY[name]))(X)


def guarded(a):
    if a > 1.5:
        return np.log(a - 1.5) + abs(a - 1) + (1 if a == 1 else 0)
    return a


def clamped(a):
    b = a if a > 0.5 else 0.0
    return abs(b) + (b if b > 0 else 0)


smooth_abs = dc.scalar_rule(lambda y, x: np.tanh(x))(lambda x: abs(x))
DATA = A([1.0, np.nan, 3.0, 4.0])
SOUND = {
    "untaken_if": lambda x: dc.broadcast(guarded, x).sum(),
    "untaken_if_sequential": lambda x: dc.broadcast(guarded, x, strategy="sequential").sum(),
    "untaken_cond": lambda x: dc.vmap(
        lambda a: dc.cond(a > 1.5, lambda: np.log(a - 1.5) + abs(a - 1), lambda: a)
    )(x).sum(),
    "untaken_gradient": lambda x: dc.vmap(
        lambda a: dc.cond(a > 0.5, dc.grad(abs), lambda v: v, a) * a
    )(x).sum(),
    "constant_on_this_branch": lambda x: dc.broadcast(clamped, x).sum(),
    "constant_elements": lambda x: abs(np.concatenate([x + 1, np.zeros(2)])).sum(),
    "pooling_after_relu": lambda x: nn.relu(x - 3).max() + x.sum(),
    "unselected_kink": lambda x: np.where(x > 0.5, abs(x), x).sum() + abs(x)[1],
    "unselected_nan_slope": lambda x: (np.sqrt(x) ** 2)[1:].sum(),
    "tie_below_the_maximum": lambda x: (-x).max(),
    "compared_with_its_maximum": lambda x: np.where(-x == (-x).max(), x, 0).sum(),
    "stopped": lambda x: (x * abs(dc.stop_gradient(x)) * (dc.stop_gradient(x) > 0)).sum(),
    "declared": lambda x: smooth_abs(x).sum(),
    "infinite_slope": lambda x: 5 * x[1] + np.sqrt(x[0]),
    "missing_data": lambda x: np.nansum((x * DATA) ** 2),
    "nan_on_purpose": lambda x: np.nanmean(np.where(x > 1.5, np.nan, x)),
    "where_keyword": lambda x: np.divide(x, X, out=dnp.zeros(4), where=X != 0).sum(),
    "smooth_compositions": lambda x: np.sinc(x).sum() + dc.special.logsumexp(x) + x.std(),
    "square": lambda x: (x**2).sum() + (x**3).sum() + np.linalg.norm(x),
    "complex": lambda x: abs(1 / (x + 1j * x[::-1])).sum() + (x * 1j + 1 == 0).sum(),
    "smooth_activations": lambda x: (nn.sigmoid(x) + nn.softplus(x) + nn.silu(-x)).sum(),
    "logistic_loss": lambda x: nn.binary_cross_entropy_with_logits(x, X / 2),
    "cross_entropy": lambda x: nn.cross_entropy(x[None], A([1])),
    "linalg": lambda x: np.linalg.solve(np.eye(4) + np.outer(x, x), x).sum(),
}


@pytest.mark.parametrize("wrap", [lambda f: f, dc.jit], ids=["eager", "jit"])
@pytest.mark.parametrize("name", SOUND)
def test_what_has_a_derivative_passes_unchanged(name, wrap):
    gradient = dc.value_and_grad(SOUND[name])
    with np.errstate(divide="ignore"):
        expected = gradient(X)
        with dc.strict():
            found = wrap(gradient)(X)
    np.testing.assert_allclose(np.hstack(found), np.hstack(expected), rtol=1e-12, atol=1e-14)


#: A differentiated ``initial`` fills the places that ``where`` leaves out, and ties with itself.
ORDINARY = [row for row in all_rows() if row.order and "initial=s, where" not in str(row)]


@pytest.mark.parametrize("row", ORDINARY, ids=str)
def test_no_function_trips_at_an_ordinary_point(row):
    gradient = dc.grad(total(row.function()), tuple(range(len(row.variables))))
    with dc.strict():
        gradient(*row.arguments())


@pytest.mark.parametrize("path", ["python", "fused", "sequential", "jit_of_grad"])
def test_root_is_the_cure_for_a_warm_start(path):
    cured = lambda a, b: dc.root(lambda x, a: x * x - a, newton(a, b), a)
    with dc.strict():
        np.testing.assert_allclose(PATHS[path](cured)(A([[4.0, 2.0]])), [[0.25, 0]])


def test_a_training_step():
    dc.seed(0)
    model = nn.Sequential(
        *(nn.Conv2d(1, 3, 3, padding=1), nn.BatchNorm2d(3), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Flatten(2), nn.Dropout(), nn.LayerNorm(4), nn.GELU(), nn.LSTM(4, 2)),
    )
    images, optimiser = np.random.default_rng(0).normal(size=(2, 1, 4, 4)), nn.Adam(model)
    loss = lambda m, x: nn.cross_entropy(m(x.astype(np.float32))[0][:, 0], A([0, 1]))
    step = dc.jit(lambda x: optimiser.step(dc.grad(loss)(model, x)))
    with dc.strict():
        step(images)
    with trips("makes a NaN"):
        step(images * np.inf)


@pytest.mark.parametrize("tolerance", [1e-4, 1e-8, 1e-12])
def test_a_solver_that_converges_passes(tolerance):
    def solve(a, x):
        while np.linalg.norm(x**3 - a) > tolerance:
            x = x - (x**3 - a) / (3 * x * x)
        return x.sum()

    a = A([8.0, 2.0, 27.0])
    with dc.strict():
        found = dc.grad(solve)(a, a)
    np.testing.assert_allclose(found, 1 / (3 * np.cbrt(a) ** 2), rtol=1e-2)
    with trips("starts converged"):
        dc.grad(solve)(a, np.cbrt(a))


@pytest.mark.parametrize(
    "run",
    [
        lambda x: nan(*x.T),
        dc.jit(lambda x: nan(*x.T)),
        dc.vmap(lambda row: nan(*row)),
        on_rows(nan, "fused"),
        on_rows(nan, "sequential"),
        scanned(nan),
    ],
)
def test_a_nan_trips_without_any_derivative(run):
    with trips("makes a NaN", nan):
        run(A([[3.0, 1.0], [1.0, 2.0]]))


def test_a_kink_needs_a_derivative_to_trip():
    with dc.strict():
        assert dc.jit(on_rows(absolute))(np.zeros((2, 2))) == 0
        assert dc.grad(absolute, 1)(0.0, 1.0) == 0
        assert dc.grad(lambda x: (x, abs(x)), has_aux=True)(0.0) == (1, 0)


def test_a_nan_is_reported_ahead_of_an_earlier_tie():
    with trips("derivative of multiply is NaN", nan_slope):
        dc.grad(dc.adapt(lambda a: threshold(a, 0.0) + nan_slope(a, 1.0)))(0.0)


def test_a_rule_that_gives_nan():
    f = dc.custom_vjp(lambda x: x)
    f.defvjp(lambda x: (x, None), lambda _, g: (g * np.nan,))
    with trips("the derivative has a NaN"):
        dc.grad(f)(1.0)


def test_a_sparse_jacobian():
    pytest.importorskip("scipy")
    jacobian = dc.sparse_jacobian(dc.jit(lambda x: absolute(x, 2.0)))
    with trips("absolute", absolute):
        jacobian(X)
    with dc.strict():
        np.testing.assert_array_equal(jacobian(X + 1).toarray(), 2 * np.eye(4))


def test_a_trip_commits_nothing():
    steps = dc.State(0)

    def f(x):
        steps.value = steps.value + 1
        return abs(x)

    for gradient in (dc.grad(f), dc.jit(dc.grad(f))):
        with trips("absolute"):
            gradient(0.0)
    assert steps.value == 0


def test_it_ends_with_its_block_and_keeps_to_its_thread():
    slopes, settings = [], np.geterr()
    worker = threading.Thread(target=lambda: slopes.append(dc.grad(abs)(0.0)))
    with dc.strict():
        worker.start()
        worker.join()
        with dc.strict():
            pass
        with pytest.raises(dc.StrictError):
            dc.grad(abs)(0.0)
    assert slopes == [dc.grad(abs)(0.0)] == [0] and np.geterr() == settings


def test_other_floating_point_errors_are_left_as_they_were():
    seen = []
    with np.errstate(over="call", call=lambda kind, _: seen.append(kind)), dc.strict():
        np.exp(A([1e4]))
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            np.log(A([0.0]))
    assert seen == ["overflow"] and len(caught) == 1


def test_a_kernel_has_no_trace_of_it_when_it_is_off():
    before = dc.explain(newton, X, X).graph
    with dc.strict():
        assert "kink" in dc.explain(newton, X, X).graph
    assert dc.explain(newton, X, X).graph == before and "kink" not in before
