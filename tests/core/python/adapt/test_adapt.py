"""``adapt`` against plain runs of the same code, and finite differences of them."""

import dis
import functools
import math
import pickle
import threading
import traceback
import types

import numpy as np
import pytest

import dualcast as dc
from core.python.adapt import legacy

X = np.array([0.7, 1.3, 2.1])
BRANCHING = {"callbacks", "exceptions", "printing"}
models = pytest.mark.parametrize("f", legacy.MODELS, ids=lambda f: f.__name__)


def differences(f, x, step=1e-6):
    return np.array([(f(x + h) - f(x - h)) / (2 * step) for h in step * np.eye(len(x))])


@models
def test_values_and_gradients(f):
    plain = dc.adapt(f)(X)
    assert type(plain) is type(f(X)) and plain == f(X)
    for mode in ("reverse", "forward"):
        value, gradient = dc.value_and_grad(dc.adapt(f), mode=mode)(X)
        np.testing.assert_allclose(value, f(X), rtol=1e-13)
        np.testing.assert_allclose(gradient, differences(f, X), rtol=1e-6, atol=1e-8)


@pytest.mark.parametrize(
    "f", [f for f in legacy.MODELS if f.__name__ not in BRANCHING], ids=lambda f: f.__name__
)
def test_under_jit_and_vmap(f):
    rows = np.stack([X, X[::-1]])
    gradients = dc.jit(dc.vmap(dc.grad(dc.adapt(f))))(rows)
    np.testing.assert_allclose(gradients, [differences(f, x) for x in rows], rtol=1e-6, atol=1e-8)


def test_second_order():
    dc.testing.check_grads(dc.adapt(legacy.objects), (X,))


def test_the_original_is_unchanged_even_during_a_call():
    before, code, seen = dict(vars(legacy)), legacy.filled.__code__, []

    def look():
        seen.append(vars(legacy) == before and legacy.filled.__code__ is code)
        seen.append(type(legacy.filled(X)))

    def f(x):
        out = legacy.filled(x)
        worker = threading.Thread(target=look)
        worker.start()
        worker.join()
        return out.sum()

    dc.grad(dc.adapt(f))(X)
    assert seen == [True, np.ndarray]
    with pytest.raises(dc.TracingError):
        dc.grad(legacy.helper)(X)


def test_threads_share_one_adapted_function():
    gradient, results = dc.grad(dc.adapt(legacy.objects)), {}
    points = [X * (1 + i / 10) for i in range(4)]
    work = lambda i: results.update({i: [gradient(points[i]) for _ in range(5)]})
    threads = [threading.Thread(target=work, args=(i,)) for i in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    for i, x in enumerate(points):
        np.testing.assert_allclose(results[i], [differences(legacy.objects, x)] * 5, rtol=1e-6)


@pytest.mark.parametrize("wrap", [lambda f: f, dc.jit], ids=["eager", "jit"])
@pytest.mark.parametrize(
    ("holder", "name", "value", "f"),
    [
        (legacy, "RATE", 5.0, legacy.helper),
        (legacy, "filled", lambda x: np.array([math.exp(x[1])]), legacy.helper),
        (legacy, "exp", math.cosh, legacy.comprehensions),
        (legacy.Arrhenius, "factor", 7.0, legacy.objects),
        (legacy.defaults, "__kwdefaults__", {"shape": math.exp}, legacy.defaults),
    ],
)
def test_later_changes_are_seen(monkeypatch, wrap, holder, name, value, f):
    gradient = wrap(dc.grad(dc.adapt(f)))
    before = gradient(X)
    monkeypatch.setattr(holder, name, value)
    np.testing.assert_allclose(gradient(X), differences(f, X), rtol=1e-6, atol=1e-8)
    assert not np.allclose(gradient(X), before)


def test_writes_to_globals_reach_the_module(monkeypatch):
    monkeypatch.setattr(legacy, "calls", 0)
    slopes = [dc.grad(dc.adapt(legacy.counted))(0.0) for _ in range(3)]
    assert (slopes, legacy.calls) == ([1, 2, 3], 3)


def test_a_traced_value_left_in_a_global_is_loud(monkeypatch):
    monkeypatch.setattr(legacy, "last", None)
    gradient = dc.grad(dc.adapt(legacy.remembering))
    assert gradient(0.0) == 1
    with pytest.raises(dc.EscapedTracerError):
        gradient(0.0)


def test_a_buffer_from_outside_is_loud():
    buffer = np.zeros(1)

    def f(x):
        buffer[0] = x
        return buffer[0]

    with pytest.raises(dc.TracingError, match=r"buffer\[0\] = x"):
        dc.grad(dc.adapt(f))(1.0)


def test_errors_point_at_the_original_line():
    with pytest.raises(ValueError, match=r"math domain|positive") as caught:
        dc.jacobian(dc.adapt(legacy.failing))(1.0)
    lines = [frame.line for frame in traceback.extract_tb(caught.tb)]
    assert "out[0] = math.log(x - 5)" in lines
    with pytest.raises(dc.ArgumentError, match="adapt needs a function"):
        dc.adapt(np.ones(2))


@pytest.mark.parametrize(
    "f",
    [
        legacy.REACTIONS[0],
        legacy.REACTIONS[0].rate,
        legacy.Arrhenius.scaled,
        functools.partial(legacy.power, n=2),
        math.exp,
        lambda v: legacy.filled([v, 2 * v]).sum(),
    ],
)
@pytest.mark.parametrize("strategy", ["auto", "sequential"])
def test_any_callable_alone_and_under_broadcast(f, strategy):
    expected = [(f(v + 1e-6) - f(v - 1e-6)) / 2e-6 for v in X]
    np.testing.assert_allclose([dc.grad(dc.adapt(f))(v) for v in X], expected, rtol=1e-6)
    total = lambda x: dc.broadcast(dc.adapt(f), x, strategy=strategy).sum()
    np.testing.assert_allclose(dc.grad(total)(X), expected, rtol=1e-6)


def test_what_would_fuse_still_does():
    assert dc.explain(dc.adapt(functools.partial(legacy.power, n=2)), X).strategy == "fused"


def test_functions_given_to_transforms_are_adapted():
    def f(x):
        step = lambda total, v: (total + legacy.filled([v, total]).sum(), None)
        return dc.scan(step, 1.0, x)[0] + dc.grad(lambda v: math.sin(v * x[0]))(1.0)

    def plain(x):
        total = functools.reduce(lambda t, v: t + legacy.filled([v, t]).sum(), x, 1.0)
        return total + x[0] * math.cos(x[0])

    np.testing.assert_allclose(dc.grad(dc.adapt(f))(X), differences(plain, X), rtol=1e-6)


def test_as_a_method_and_pickled():
    class Model:
        @dc.adapt
        def rate(self, v):
            return math.exp(2 * v)

    assert dc.grad(Model().rate)(0.0) == 2
    assert pickle.loads(pickle.dumps(dc.adapt(legacy.helper)))(X) == legacy.helper(X)


def test_code_without_source_that_needs_long_jumps_and_many_constants():
    lines = "".join(f"            total += math.sin({k}.5 * v)\n" for k in range(300))
    module = types.ModuleType("generated")
    exec(
        "import math\ndef f(x):\n    total = 0\n    for v in x:\n        try:\n"
        f"{lines}            1 / 0\n        except ZeroDivisionError:\n"
        "            total *= 0.5\n    return total",
        vars(module),
    )
    assert any(row.opname == "EXTENDED_ARG" for row in dis.get_instructions(module.f))
    np.testing.assert_allclose(dc.grad(dc.adapt(module.f))(X), differences(module.f, X), rtol=1e-5)


def test_a_dual_number_needs_no_transform():
    def filled(t):
        out, constant = np.zeros(2), np.ones(2)
        out[0] = math.sin(t)
        return out, constant

    out, constant = dc.adapt(filled)(dc.Dual(1.0, 1.0))
    np.testing.assert_allclose((2 * out).tangent, [2 * math.cos(1), 0])
    assert type(constant) is np.ndarray


def test_a_matrix_of_integers_takes_a_traced_vector():
    def observed(x):
        return np.array([[1, 0, 2]]).dot(x)[0]

    assert dc.grad(dc.adapt(observed))(X).tolist() == [1, 0, 2]


@pytest.mark.parametrize("lower", [False, True])
@pytest.mark.parametrize("unit", [1, 1 + 0.5j])
def test_scipys_triangular_and_cholesky_solvers(lower, unit):
    linalg = pytest.importorskip("scipy.linalg")
    spread = np.random.default_rng(0).normal(size=(3, 3)) * unit

    def solutions(x):
        a = spread * x + 3 * np.eye(3)  # neither symmetric nor triangular: one half is unread
        kernel = a @ a.conj().T + (np.triu(a, 1) if lower else np.tril(a, -1))
        parts = [
            linalg.cholesky(kernel, lower=lower),
            linalg.cho_solve(linalg.cho_factor(kernel, lower), x, check_finite=False),
            linalg.solve_triangular(a, a, lower=lower, unit_diagonal=True),
            *[linalg.solve_triangular(a, x, trans, lower) for trans in (0, "T", 2)],
        ]
        return np.concatenate([np.ravel(part) for part in parts])

    def loss(x):
        return np.sum(np.abs(solutions(x) + 1) ** 2)

    np.testing.assert_allclose(dc.jit(dc.adapt(solutions))(X), solutions(X), atol=1e-12)
    np.testing.assert_allclose(dc.grad(dc.adapt(loss))(X), differences(loss, X), rtol=1e-6)


def test_functions_of_scipy():
    pytest.importorskip("scipy")
    from scipy import integrate, linalg, optimize, spatial, special, stats

    for f in (
        lambda x: special.logsumexp([x[0], 2 * x[1]]) + special.softmax(x)[2],
        lambda x: integrate.trapezoid(x**2, x),
        optimize.rosen,
        lambda x: stats.norm(x[0], scale=x[1] ** 2).cdf(np.arange(3.0)).sum(),
        lambda x: spatial.distance.cosine(x, x**2) + spatial.distance.euclidean(x, x**2),
        lambda x: linalg.norm(linalg.solve(np.diag(x) + 1, x)) * linalg.det(linalg.inv(np.diag(x))),
    ):
        np.testing.assert_allclose(dc.grad(dc.adapt(f))(X), differences(f, X), rtol=1e-6)
    with pytest.raises(dc.NoRuleError, match="solve with options"):
        dc.grad(dc.adapt(lambda x: linalg.solve(np.diag(x), x, assume_a="pos")[0]))(X)
    # Which of the two depends on where this version of SciPy turns to compiled code.
    with pytest.raises((dc.TracingError, dc.NoRuleError), match=r"(scipy\.linalg\.|SciPy's )expm"):
        dc.grad(dc.adapt(lambda x: linalg.expm(np.diag(x))[0, 0]))(X)
    with pytest.raises(dc.TracingError):
        dc.grad(dc.adapt(lambda x: integrate.quad(lambda t: math.exp(t * x), 0, 1)[0]))(1.0)
