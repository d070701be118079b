"""Ways of writing solvers, tables and gradients that must fuse, and give what Python gives."""

import bisect
import collections
import itertools
import math
import types
import typing

import numpy as np
import pytest

import dualcast as dc
import dualcast_layers as nn
from core.python.programs import impure
from dualcast._python import kernel

X = np.array([0.13, 0.56, 0.99, 1.42, 1.85, 2.28, 2.71])
KNOTS = [0, 0.5, 1.1, 2, 3.0]
COEFFICIENTS = np.array([1.0, -2.0, 0.5, 0.1])
SERIES = np.cos(np.arange(50.0))
Step = collections.namedtuple("Step", "store flow", defaults=[0.25])


class Point(typing.NamedTuple):
    x: float
    y: float

    @property
    def radius(self):
        return math.hypot(*self)

    def scaled(self, k):
        return Point(y=self.y * k, x=self[0] * k)


def lambert(z, trips=50):
    w = math.log1p(z)
    for _ in range(trips):
        step = (w * math.exp(w) - z) / (math.exp(w) * (w + 1))
        w -= step
        if abs(step) < 1e-14:
            return w


def no_else(x):
    if x < 1:
        return x, 1
    elif x >= 1:
        return x * x, 2


def unpacks(x):
    a, b = no_else(x)
    return a * b + no_else(x)[0]


def counts(x):
    for n in itertools.count(1):
        if x**n / math.gamma(n + 1) < 1e-3:
            return n * x


def spirals(x):
    point = Point(x, 1)
    while point.radius < 50:
        point = point.scaled(1.1 + x)
    return sum(point[:1] + (point.y,))  # noqa: RUF005


CASES = {
    "return inside a loop": lambert,
    "a helper that can fall off its end": lambda x: (
        2 * lambert(x) + math.sin(lambert(x)) + np.exp(lambert(x)) + max(lambert(x), 0.5)
    ),
    "elif with no else": unpacks,
    "an inner broadcast that can fall off its end": lambda x: dc.broadcast(lambert, x) + 1,
    "count": counts,
    "bisect": lambda x: x * bisect.bisect(KNOTS, x) + bisect.bisect_left(KNOTS, round(x)),
    "bisect with options": lambda x: x * bisect.bisect(KNOTS, 2 * x, 1, 4, key=lambda k: k * k),
    "polyval": lambda x: np.polyval(COEFFICIENTS, x) + np.polyval([2, x, 1], math.sin(x)),
    "long polyval": lambda x: np.polyval(SERIES, x / 3),
    "named tuple": lambda x: Step(x).flow * Step(x, 2).store,
    "named tuple in a loop": spirals,
    "string methods": lambda x, kind=" Call": x if kind.strip().lower().startswith("c") else -x,
}


def fused(f, *args):
    return dc.broadcast(f, *args, strategy="fused")


def in_python(f, x):
    return np.array([f(element) for element in x])


@pytest.mark.parametrize("name", CASES)
def test_values_and_gradients(name):
    f = CASES[name]
    slopes = (in_python(f, X + 1e-6) - in_python(f, X - 1e-6)) / 2e-6
    np.testing.assert_allclose(fused(f, X), in_python(f, X), 1e-12)
    for strategy in ("fused", "sequential"):
        loss = lambda x, strategy=strategy: dc.broadcast(f, x, strategy=strategy).sum()
        np.testing.assert_allclose(dc.grad(loss)(X), slopes, 1e-5, 1e-7)


@pytest.mark.parametrize("wrap", [lambda f: f, dc.jit])
def test_an_element_that_falls_off_the_end_raises(wrap):
    x = np.array([0.0, 2.0])
    with pytest.raises(dc.ShapeError, match=r"(?s)returned None.*every path.*index 1"):
        wrap(lambda x: fused(lambda z: lambert(z, 2), x))(x)
    with pytest.raises(TypeError, match=r"None.*index 1"):
        wrap(lambda x: fused(lambda z: lambert(z, 2) + 1, x))(x)


def test_the_gradient_of_a_function_that_can_fall_off_its_end():
    w = in_python(lambert, X)
    np.testing.assert_allclose(fused(dc.grad(lambert), X), w / (X * (1 + w)))


def test_a_named_tuple_result_gives_a_named_tuple_of_arrays():
    f = lambda x: Step(min(x, 1), x - 1) if x > 1 else Step(x)
    for strategy in ("fused", "sequential"):
        result = dc.broadcast(f, X, strategy=strategy)
        assert type(result) is Step
        np.testing.assert_array_equal(result, in_python(f, X).T)


def test_polyval_promotes_as_numpy_does():
    x = X.astype(np.float32)
    for p in ([1.0, 2], COEFFICIENTS, COEFFICIENTS.astype(np.float32)):
        assert fused(lambda v, p=p: np.polyval(p, v), x).dtype == np.polyval(p, x).dtype


def test_a_gradient_made_afresh_finds_its_kernel(monkeypatch):
    def slopes(k):
        return fused(dc.grad(lambda x: k * math.sin(x)), X)

    slopes(1.0)
    with monkeypatch.context() as patch:
        patch.delattr(kernel, "_lift")
        np.testing.assert_allclose(slopes(2.5), 2.5 * np.cos(X))
    np.testing.assert_allclose(dc.grad(lambda k: slopes(k).sum())(2.5), np.cos(X).sum())


def test_gradients_with_other_options_get_their_own_kernels():
    f = lambda x, y: x * x * y
    np.testing.assert_allclose(fused(dc.grad(f), X, X), 2 * X * X)
    np.testing.assert_allclose(fused(dc.grad(f, 1), X, X), X * X)
    np.testing.assert_allclose(fused(dc.grad(f, (1,)), X, X), [X * X])
    np.testing.assert_allclose(fused(dc.value_and_grad(f), X, X), [X**3, 2 * X * X])


@pytest.mark.parametrize("inside", [False, True])
def test_a_gradient_passes_on_objects_dicts_and_tables(inside):
    def energy(x, space, settings, *, table):
        return space.k * settings["gain"] * table[int(x)] * math.sin(x)

    outer = dc.grad(energy)

    def force(k, table):
        space, settings = types.SimpleNamespace(k=k), {"gain": 2.0}
        f = lambda x: (dc.grad(energy) if inside else outer)(x, space, settings, table=table)
        return fused(f, X)

    expected = 3 * COEFFICIENTS[X.astype(int)] * np.cos(X)
    np.testing.assert_allclose(force(1.5, COEFFICIENTS), expected)
    dc.testing.check_grads(force, (1.5, COEFFICIENTS))


def test_a_gradient_in_a_captured_dict_or_table_is_right():
    settings = {"gain": 2.0}
    f = lambda x: dc.grad(lambda s: x * s["gain"] ** 2)(settings)["gain"]
    np.testing.assert_allclose(dc.broadcast(f, X), 4 * X)
    slope = dc.grad(lambda table, x: x * table[0] ** 2)
    np.testing.assert_allclose(dc.broadcast(lambda x: slope(COEFFICIENTS, x)[0], X), 2 * X)
    np.testing.assert_allclose(dc.broadcast(slope, settings | {0: 1.0}, X)[0], 2 * X)


def test_math_is_differentiable_for_a_gradient_inside_an_impure_function():
    wave = impure(lambda x: math.sin(x))
    for f in (dc.grad(wave), lambda x: dc.grad(wave)(x)):
        np.testing.assert_allclose(dc.broadcast(f, X), np.cos(X))
    assert isinstance(math, types.ModuleType)


def test_a_small_loop_over_a_table_is_unrolled():
    f = lambda x, table: np.polyval(table, x)
    assert "while" not in dc.explain(lambda x: f(x, SERIES), X).graph
    got = dc.grad(lambda table: fused(lambda x: f(x, table), X / 3).sum())(SERIES)
    np.testing.assert_allclose(got, np.vander(X / 3, len(SERIES)).sum(0))


def refines(x):
    low, high = 1.0 if x > 1 else 0.25, 3.0
    for count in range(100):
        if high - low < 1e-12:
            return count
        middle = (low + high) / 2
        low, high = (low, middle) if middle * middle > x else (middle, high)
    return -1


@pytest.mark.parametrize(
    "f",
    [
        lambda x: (math.sqrt(1 + float(x) * 1e-9) - 1) * 1e9,
        lambda x: math.log(1 + math.exp(x.item() * (100.0 if x > 1 else 50.0))),
        refines,
    ],
)
def test_pythons_own_floats_keep_their_digits_among_float32(f):
    x = X.astype(np.float32)
    assert fused(f, x).dtype != np.float64
    np.testing.assert_allclose(fused(f, x), in_python(f, x), 1e-5)


def test_a_choice_of_constants_leaves_a_float32_kernel_narrow():
    f = lambda x: x * (1.0 if x > 2 else 0.5 if x > 1 else 0.1)
    x = X.astype(np.float32)
    assert "convert" not in dc.explain(f, x).source
    np.testing.assert_array_equal(fused(f, x), in_python(f, x))


def by_pattern(x):
    match x, x > 1:
        case float(u), np.bool_():
            return 2 * u
        case _:
            return 0


@pytest.mark.parametrize(
    "f",
    [
        by_pattern,
        lambda x: x * np.isscalar(x) + (type(x) is np.float64),
        lambda x: getattr(x, "units", 2) * x + hasattr(x, "__len__") + hasattr(x, "dtype"),
        lambda x: 1 if isinstance(0.5 if x > 1 else x, (list, tuple, str)) else x,
        lambda x: x * np.size(x) + np.ndim(x) + len(np.shape(x)),
        lambda x: x * (int(x) in range(1, 10**12, 2)),
        lambda x: nn.relu(0.5 if x > 1 else x),
        lambda x: nn.relu(nn.relu(x) - 1),
    ],
)
def test_questions_with_one_answer_for_every_element_fuse(f):
    x = np.array([-1.5, 0.25, 1.5, 2.5])
    np.testing.assert_array_equal(dc.broadcast(f, x, strategy="fused"), [f(v) for v in x])
