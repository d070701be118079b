"""What a function reads from outside gets its gradient, is never stale, and seldom costs a lift."""

import gc
import math
import weakref

import numpy as np
import pytest
import scipy.special

import dualcast as dc
from dualcast._python import kernel

X = np.array([-1.5, 0.5, 2.5])
GAIN = 2.0


def fused(f, *args):
    return dc.broadcast(f, *args, strategy="fused")


@pytest.fixture
def lifts(monkeypatch):
    calls, lift = [], kernel._lift
    monkeypatch.setattr(kernel, "_lift", lambda *args: calls.append(None) or lift(*args))
    return calls


def test_floats_and_arrays_change_without_a_new_lift(lifts, monkeypatch):
    class Settings:
        def __init__(self, k):
            self.k, self.table, self.items = k, np.full(3, k), [k] * 20

    for k in (1.0, 2.0, -0.0):
        monkeypatch.setitem(globals(), "GAIN", k)
        s, options = Settings(k), {"k": k}

        def f(x, given, default=k, s=s, options=options):
            return x * (
                GAIN + given + default + s.k + options["k"] + s.table[int(x)] + s.items[int(x)]
            )

        np.testing.assert_array_equal(fused(f, X, k), 7 * k * X)
    assert len(lifts) == 1


def test_everything_else_that_changes_is_noticed(monkeypatch):
    class Model:
        power, extra = 2, None

        def act(self, x):
            return x

    model, parts, table = Model(), [1.0], np.ones(2)

    def helper(x, by=1):
        return x * by

    def f(x):
        return helper(model.act(x) ** model.power) + sum(parts) + table[-1] + (model.extra or 0)

    changes = [
        lambda: setattr(model, "power", 3),
        lambda: setattr(Model, "act", lambda self, x: 2 * x),
        lambda: setattr(model, "act", abs),
        lambda: setattr(model, "extra", np.float32(4)),
        lambda: setattr(helper, "__defaults__", (5,)),
        lambda: setattr(helper, "__code__", (lambda x, by: x - by).__code__),
        lambda: parts.append(7),
        lambda: table.fill(9),
        lambda: monkeypatch.setitem(globals(), "sum", len),
    ]
    for change in [lambda: None, *changes]:
        change()
        np.testing.assert_allclose(fused(f, X), [f(v) for v in X])


def test_a_refusal_is_cached_only_while_its_cause_lasts(lifts):
    options = {"verbose": True}
    f = lambda x: (print(end="") if options["verbose"] else None) or x
    assert [dc.explain(f, X).strategy for _ in range(2)] == ["sequential"] * 2
    assert len(lifts) == 1
    options["verbose"] = False
    assert dc.explain(f, X).strategy == "fused"


def test_the_cache_keeps_no_captured_array_alive():
    def use(table):
        fused(lambda x: table[int(x)], X)
        return weakref.ref(table)

    reference = use(np.ones(3))
    gc.collect()
    assert reference() is None


@pytest.mark.parametrize("strategy", ["fused", "sequential"])
@pytest.mark.parametrize("mode", ["reverse", "forward"])
@pytest.mark.parametrize("transform", [lambda f: f, dc.jit])
def test_captured_values_get_gradients(transform, mode, strategy):
    def loss(w, k):
        def f(v):
            total = w[0] * v * v + w[1]
            for i in range(int(v)):
                total += math.sin(k) * w[i]
            return total

        return dc.broadcast(f, [1.0, 2.0, 3.0], strategy=strategy).sum()

    dw, dk = transform(dc.grad(loss, (0, 1), mode=mode))(np.array([0.5, 4.0, 1.0]), 0.3)
    np.testing.assert_allclose(dw, [14, 3, 0] + math.sin(0.3) * np.array([3, 2, 1]))
    np.testing.assert_allclose(dk, math.cos(0.3) * 10.5)


class Activation(dc.Module):
    def __init__(self):
        self.slope, self.knots = dc.Parameter(0.25), dc.Parameter([1.0, 2.0, 3.0])
        self.shift = dc.State(0.0)

    def forward(self, x):
        gain = self.slope if x < 0 else self.knots[int(x)]
        return gain * x + (self.shift.value if self.training else 0)


@pytest.mark.parametrize("transform", [lambda f: f, dc.jit])
def test_reading_cells_fuses(transform):
    model, step = Activation(), transform(dc.value_and_grad(lambda m: fused(m, X).sum()))
    value, gradient = step(model)
    assert (value, gradient["slope"], list(gradient["knots"])) == (7.625, -1.5, [0.5, 0, 2.5])
    model.shift.value, model.slope.value = 1.0, 1.25
    assert step(model)[0] == 9.125
    assert step(model.eval())[0] == 6.125


@pytest.mark.parametrize("write", ["cell.value = x", "cell += x", "v = cell.value; v += x"])
def test_writing_a_cell_is_an_effect(write):
    names = {"state": dc.State(np.zeros(()))}
    exec(f"def f(x):\n cell = state; {write}; return x", names)
    assert dc.explain(names["f"], X).strategy == "sequential"


def square_with_slope_one(kind):
    square = lambda x: x * x if x > 0 else math.pow(x, 2)
    if kind == "scalar_rule":
        return dc.scalar_rule(lambda y, x: 1.0)(square)
    if kind == "custom_jvp":
        f = dc.custom_jvp(square)
        f.defjvp(lambda primals, tangents: (f(*primals), tangents[0]))
        return f
    f = dc.custom_vjp(square)
    f.defvjp(lambda x: (f(x), None), lambda _, g: (g,))
    return f


@pytest.mark.parametrize("kind", ["scalar_rule", "custom_jvp", "custom_vjp"])
@pytest.mark.parametrize("mode", ["reverse", "forward"])
def test_custom_rules_fuse_and_are_used(kind, mode):
    square = square_with_slope_one(kind)

    def f(x):
        for _ in range(int(x) + 1):
            x = x + square(x)
        return GAIN * square(x) if x < 1 else x

    value, gradient = dc.value_and_grad(lambda x: fused(f, x).sum(), mode=mode)(X)
    np.testing.assert_allclose(value, 4.5 + 1.125 + 7363.53515625)
    np.testing.assert_array_equal(gradient, [2, 4, 8])


@pytest.mark.parametrize("declare", [dc.custom_jvp, dc.scalar_rule(lambda y, x: 1.0)])
def test_a_cell_that_a_custom_function_reads_is_never_stale(declare):
    gain = dc.State(2.0)
    scaled = declare(lambda x: gain.value * x)
    if declare is dc.custom_jvp:
        scaled.defjvp(lambda primals, tangents: (scaled(*primals), tangents[0]))
    for gain.value in (2.0, 3.0):
        np.testing.assert_array_equal(fused(lambda x: scaled(x), X), gain.value * X)


def test_a_custom_function_that_writes_a_cell_is_not_fused():
    total = dc.State(0.0)

    @dc.custom_jvp
    def running(x):
        total.value = total.value + x
        return total.value

    running.defjvp(lambda primals, tangents: (running(*primals), tangents[0]))
    np.testing.assert_array_equal(dc.broadcast(running, X), np.cumsum(X))


def test_an_opaque_body_sees_only_the_elements_that_reach_it():
    seen = []

    @dc.scalar_rule(lambda y, x: 3.0)
    def opaque(x):
        seen.extend(np.ravel(np.asarray(x)))
        return x

    f = lambda x: opaque(x) if x > 0 else -x
    np.testing.assert_array_equal(dc.grad(lambda x: fused(f, x).sum())(X), [-1, 3, 3])
    assert set(seen) == {0.5, 2.5}


def test_a_rule_given_later_to_a_ufunc_is_used():
    gradient = dc.grad(lambda x: fused(lambda v: scipy.special.dawsn(v), x).sum())
    with pytest.raises(dc.NoRuleError, match="scalar_rule"):
        gradient(X)
    dc.scalar_rule(lambda y, x: 1 - 2 * x * y)(scipy.special.dawsn)
    np.testing.assert_allclose(gradient(X), 1 - 2 * X * scipy.special.dawsn(X))


def cube(y):
    return y**3 if y > 0 else math.sin(y)


SLOPE = dc.grad(cube)
INNER_TRANSFORMS = {
    "made before": lambda x: SLOPE(x),
    "made inside": lambda x: dc.grad(cube)(x),
    "of a closure": lambda x: x * dc.grad(lambda y: x + cube(y) / x)(x),
    "value_and_grad": lambda x: dc.value_and_grad(cube)(x)[1],
    "jvp": lambda x: dc.jvp(cube, (x,), (1.0,))[1],
    "twice": lambda x: dc.grad(dc.grad(lambda y: y**4 / 4 if y > 0 else -math.cos(y)))(x),
    "jit": lambda x: dc.jit(SLOPE)(x) + dc.stop_gradient(x) - dc.stop_gradient(x),
}


@pytest.mark.parametrize("name", INNER_TRANSFORMS)
def test_transforms_inside_a_kernel(name):
    f = INNER_TRANSFORMS[name]
    assert "[1]" not in dc.explain(f, X).graph
    np.testing.assert_allclose(fused(f, X), np.where(X > 0, 3 * X * X, np.cos(X)))
    gradient = dc.grad(lambda x: fused(f, x).sum())(X)
    np.testing.assert_allclose(gradient, np.where(X > 0, 6 * X, -np.sin(X)))


def test_newtons_method_with_an_inner_gradient():
    def solve(a):
        residual = lambda y: math.log(y) + y - a
        if a < 0:
            return 0.0
        y = 1.0
        while abs(residual(y)) > 1e-14:
            y -= residual(y) / dc.grad(residual)(y)
        return y

    y = fused(solve, X)[1:]
    np.testing.assert_allclose(np.log(y) + y, X[1:])
    np.testing.assert_allclose(dc.grad(lambda a: fused(solve, a).sum())(X), [0, *y / (1 + y)])


def test_an_error_under_an_inner_gradient_keeps_to_its_branch():
    slope = dc.grad(lambda y: math.log(y))
    np.testing.assert_array_equal(fused(lambda x: slope(x) if x > 0 else 0, X), [0, 2, 0.4])
    with pytest.raises(ValueError, match="at index 0"):
        fused(slope, X)


@pytest.mark.parametrize("run", [lambda f: f, dc.jit])
def test_an_empty_index_takes_the_number_from_an_array_without_axes(run):
    def f(gain):
        return np.sum(fused(lambda x: x * gain[()] if x > 0 else x, X))

    assert run(f)(np.array(2.0)) == 4.5
    assert run(dc.grad(f))(np.array(2.0)) == 3.0
    with pytest.raises(TypeError, match="subscriptable"):
        dc.broadcast(lambda x: float(x)[()], X)
