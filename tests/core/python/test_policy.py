"""``broadcast``, ``elementwise`` and ``explain``: arguments, results, dtypes and state."""

import copy
import functools
import math
import pickle
import threading
from math import tanh

import numpy as np
import pytest

import dualcast as dc
from core.python.programs import impure

X = np.array([0.5, 0.75, 1, 1.25, 1.5])
strategies = pytest.mark.parametrize("strategy", ["auto", "fused", "sequential"])
f2, f4, f8, i1, i8 = np.float16, np.float32, np.float64, np.int8, np.int64


@dc.elementwise
def huber(p, y, delta=1.0):
    """Quadratic near zero."""
    if math.isnan(y):
        return 0
    r = abs(p - y)
    return r * r / 2 if r < delta else delta * (r - delta / 2)


@strategies
@pytest.mark.parametrize(
    ("f", "given", "expected"),
    [
        (lambda x: 0 if x < 9 else x, f4, f4),
        (lambda x: 0 if x < 9 else 0.5, f4, f4),
        (lambda x: math.sin(x), f4, f4),
        (lambda x: math.sin(x), f2, f2),
        (lambda x: math.sin(x), i1, f8),
        (lambda x: x * 0.1 + math.pi, f4, f4),
        (lambda x: x if x < 9 else np.float64(1), f4, f8),
        (lambda x: 1 if x < 9 else 2, f4, i8),
        (lambda x: x if x < 9 else 0, i1, i1),
        (lambda x: x if x < 9 else 0.5, i1, f8),
        (lambda x: x * 100, i1, i1),
        (lambda x: x > 1 or False, f4, np.bool_),
        (lambda x: True if x < 9 else 2, f4, i8),
        (lambda x: x > 1 if x < 9 else 0.5, f4, f4),
    ],
)
def test_the_dtype_does_not_depend_on_the_data(f, given, expected, strategy):
    x = np.array([0, 1, 2], given)
    with np.errstate(over="ignore"):
        got, wanted = dc.broadcast(f, x, strategy=strategy), [f(v) for v in x]
    assert got.dtype == dc.broadcast(f, x[:0], strategy=strategy).dtype == expected
    np.testing.assert_allclose(got, np.array(wanted, expected), 1e-3)


def test_a_function_that_cannot_be_lifted_is_judged_by_its_results():
    f, x = impure(lambda x: 0 if x < 1 else 0.5), X.astype(f4)
    assert [dc.broadcast(f, part).dtype for part in (x, x[:1], x[:0])] == [f4, i8, f4]
    assert dc.broadcast(abs, np.array([3 + 4j])) == 5


@strategies
def test_shapes_tuples_and_arguments_that_pass_whole(strategy):
    def f(a, b, scale, count, how, missing):
        return (a * scale if how == "scale" else a), (b**count, missing is None)

    a, b = X[:3, None].astype(f4), [1, 2]
    scaled, (powers, flags) = dc.broadcast(f, a, b, 2.0, 3, "scale", None, strategy=strategy)
    np.testing.assert_array_equal(scaled, np.repeat(2 * a, 2, 1), strict=True)
    np.testing.assert_array_equal(powers, [[1, 8]] * 3, strict=True)
    assert flags.all()


@strategies
def test_single_numbers_give_a_numpy_scalar(strategy):
    assert type(dc.broadcast(huber, 3.0, 1.0, strategy=strategy)) is f8
    assert type(dc.broadcast(huber, f4(3), 1.0, strategy=strategy)) is f4
    assert dc.grad(lambda p: dc.broadcast(huber, p, 1.0, strategy=strategy))(1.5) == 0.5


@strategies
def test_any_layout_gives_the_same_fresh_result(strategy):
    x = np.arange(12.0).reshape(3, 4)
    for view in (x.T, x[::-1, ::2], x.astype(">f8"), np.broadcast_to(x[0], (2, 4))):
        result = dc.broadcast(lambda v: v, view, strategy=strategy)
        np.testing.assert_array_equal(result, view)
        assert result.flags.writeable
        assert not np.shares_memory(result, view)


@strategies
@pytest.mark.parametrize("mode", ["reverse", "forward"])
@pytest.mark.parametrize("transform", [lambda f: f, dc.jit])
@pytest.mark.parametrize("f", [lambda x: 1.0 if x > 1 else x**2, lambda x: x**2 if x <= 1 else 1])
def test_a_constant_branch_keeps_the_gradient(f, transform, mode, strategy):
    def loss(x):
        r = np.repeat(x, 2)
        return np.sum(r * dc.broadcast(f, r, strategy=strategy))

    value, gradient = transform(dc.value_and_grad(loss, mode=mode))(X)
    assert (type(value), value) == (f8, 8.59375)
    np.testing.assert_array_equal(gradient, [1.5, 3.375, 6, 2, 2])


@strategies
def test_under_vmap_and_to_second_order(strategy):
    f = dc.elementwise(lambda x, k: k * math.sin(x) if x > 1 else x**3, strategy=strategy)
    np.testing.assert_allclose(dc.vmap(lambda k: f(X, k))(X), f(X, X[:, None]))
    curvature = np.diag(dc.hessian(lambda x: f(x, 2.0).sum())(X))
    np.testing.assert_allclose(curvature, np.where(X > 1, -2 * np.sin(X), 6 * X))


@pytest.mark.parametrize("transform", [lambda f: f, dc.jit])
def test_state_in_a_closure_runs_in_order(transform):
    def loss(x):
        h = 0.0

        def step(v):
            nonlocal h
            h = 0.5 * h + v
            return h

        return dc.broadcast(step, x).sum()

    np.testing.assert_array_equal(transform(dc.grad(loss))(np.arange(1.0, 4)), [1.75, 1.5, 1])


def test_calls_come_in_c_order_on_numpy_scalars():
    seen, x = [], np.arange(6, dtype=f4).reshape(2, 3).T
    assert dc.broadcast(seen.append, x) is None
    assert seen == list(x.ravel())
    assert set(map(type, seen)) == {f4}


class Leaky(dc.Module):
    def __init__(self):
        self.decay, self.h = dc.Parameter(0.5), dc.State(np.zeros(2))

    def forward(self, x):
        self.h.value = self.decay * self.h.value + x
        return self.h.value


def test_lists_of_arrays_give_a_list():
    xs = [np.ones(2), np.full(2, 2.0), np.full(2, 3.0)]
    ys = dc.broadcast(Leaky(), xs)
    assert type(ys) is list
    np.testing.assert_array_equal(ys, [[1, 1], [2.5, 2.5], [4.25, 4.25]])
    gradient = dc.grad(lambda m: sum(y.sum() for y in dc.broadcast(m, xs)))(Leaky())
    assert gradient == {"decay": 2 * (1 + 3)}
    assert dc.broadcast(lambda a, k, s: a.sum() * k * s, xs, [1, 2, 3], 0.5) == [1, 4, 9]


def test_a_list_of_traced_numbers_is_an_array():
    gradient = dc.grad(lambda t: dc.broadcast(math.exp, [t, 2 * t, 1]).sum())(0.0)
    assert gradient == 3


def test_math_is_differentiable_in_python_and_is_put_back():
    f = impure(lambda x: math.log(x) * tanh(x) + math.fsum([x, x]) * math.floor(x))
    names = math, tanh
    value, gradient = dc.value_and_grad(lambda x: dc.broadcast(f, x).sum())(X.astype(f4))
    expected = np.tanh(X) / X + np.log(X) / np.cosh(X) ** 2 + 2 * np.floor(X)
    assert value.dtype == f4
    np.testing.assert_allclose(gradient, expected, 1e-5, 1e-6)
    np.testing.assert_allclose(dc.jit(dc.grad(lambda x: dc.broadcast(f, x).sum()))(X), expected)
    with pytest.raises(ValueError, match="at index 0"):
        dc.grad(lambda x: dc.broadcast(f, x).sum())(-X)
    assert (math, tanh) == names


def test_math_stays_differentiable_until_the_last_thread_is_done():
    inside, finished, gradients = threading.Event(), threading.Event(), []

    def slow(x):
        inside.set()
        finished.wait(30)
        return math.sin(x)

    def differentiate(f):
        gradients.append(dc.grad(lambda x: dc.broadcast(f, x).sum())(X))

    original, worker = math, threading.Thread(target=differentiate, args=[slow])
    worker.start()
    inside.wait(30)
    differentiate(impure(lambda x: math.sin(x)))
    assert dc.explain(lambda x: math.sin(x), X).strategy == "fused"
    finished.set()
    worker.join()
    np.testing.assert_allclose(gradients, [np.cos(X)] * 2)
    assert math is original


class Scaled:
    def __init__(self, gain):
        self.gain = gain

    @dc.elementwise(strategy="fused")
    def ramp(self, x):
        return self.gain * x if x > 1 else 0


def test_the_decorator():
    assert (huber.__name__, huber.__doc__) == ("huber", "Quadratic near zero.")
    np.testing.assert_array_equal(huber(X, y=0.5, delta=X / 4), huber(X, 0.5, X / 4))
    np.testing.assert_array_equal(Scaled(2.0).ramp(X), [0, 0, 0, 2.5, 3])
    np.testing.assert_array_equal(Scaled.ramp(Scaled(4.0), X), [0, 0, 0, 5, 6])
    assert pickle.loads(pickle.dumps(huber)) is huber is copy.deepcopy(huber)
    assert pickle.loads(pickle.dumps(dc.elementwise(math.sqrt)))([4.0]) == 2


def test_explain():
    plan = dc.explain(huber, X, X)
    assert plan.strategy == "fused"
    assert "select" in plan.graph
    assert "isnan" in plan.source
    assert plan.reason in str(plan)
    assert plan.source in str(plan)
    assert "lists of arrays" in dc.explain(huber, [X], [X]).reason
    assert dc.explain(dc.elementwise(abs, strategy="sequential"), X).strategy == "sequential"


@pytest.mark.parametrize(
    ("call", "kind", "message"),
    [
        (lambda: dc.broadcast(abs, X, strategy="fast"), dc.ArgumentError, "no strategy 'fast'"),
        (lambda: dc.broadcast(X, abs), dc.DTypeError, "needs a function"),
        (lambda: huber(X, X[:2]), dc.ShapeError, r"\(5,\) and \(2,\)"),
        (lambda: huber([X], [X, X]), dc.ShapeError, "length 1 and 2"),
        (lambda: dc.broadcast(abs, [X], strategy="fused"), dc.TracingError, "lists of arrays"),
        (lambda: dc.broadcast(lambda x: x if x > 1 else None, X), dc.ShapeError, "every path"),
        (lambda: dc.broadcast(lambda x: (x, x) if x > 1 else x, X), dc.ShapeError, "every path"),
        (lambda: dc.broadcast(str, X), dc.DTypeError, "returned a str"),
        (lambda: huber(np.ma.masked_less(X, 1), X), dc.DTypeError, "MaskedArray"),
        (lambda: huber(X), TypeError, "missing 1 required"),
    ],
)
def test_bad_input(call, kind, message):
    with pytest.raises(kind, match=message):
        call()


@strategies
@pytest.mark.parametrize("wrap", [lambda f: f, impure])
def test_isinstance_sees_the_type_of_a_traced_element(strategy, wrap):
    def f(x):
        weak = isinstance(math.sin(x), np.floating)
        return 2 * x if isinstance(x, float) and not weak else x

    strategy = "auto" if wrap is impure else strategy
    loss = lambda x: dc.broadcast(wrap(f), x, strategy=strategy).sum()
    assert dc.grad(loss)(X).tolist() == [2] * len(X)
    assert dc.grad(loss)(X.astype(f4)).tolist() == [1] * len(X)
    assert "isinstance" not in globals()


def matched(x):
    match x:
        case float():
            return True


@functools.singledispatch
def dispatched(x):
    return False


dispatched.register(float, lambda x: True)


@pytest.mark.parametrize(
    "is_float", [lambda x: type(x) is np.float64, lambda x: np.isscalar(x), matched, dispatched]
)
@pytest.mark.parametrize("mode", ["forward", "reverse"])
def test_an_impure_function_is_told_the_type_of_a_traced_element(is_float, mode):
    seen = []

    def f(x):
        seen.append(1)
        return math.sin(x) if is_float(x) else x

    slopes = dc.grad(lambda x: dc.broadcast(f, x).sum(), mode=mode)(X)
    np.testing.assert_allclose(slopes, np.cos(X))
    assert len(seen) == len(X)
