"""Each error names the cause, the user's line and the fix, and leaves all state as it was."""

import contextlib
import math
import operator
import pickle
import subprocess
import sys

import numpy as np
import pytest
import scipy.special

import dualcast as dc
from gradients import both_modes, eager_and_jit

X = np.array([1.0, 2.0, 3.0])


def escaped():
    kept = []
    dc.grad(lambda x: kept.append(x) or x)(1.0)
    return kept[0]


MISTAKES = {
    "shapes": (lambda x: np.sum(x + np.ones(4)), dc.ShapeError, r"\(3,\) and \(4,\)"),
    "matmul": (lambda x: np.sum(x @ np.ones((2, 3))), dc.ShapeError, r"\(3,\) and \(2, 3\)"),
    "broadcast": (lambda x: dc.broadcast(max, x, np.ones(4)), dc.ShapeError, r"\(3,\) and \(4,\)"),
    "vector loss": (lambda x: x, dc.ShapeError, r"scalar loss.*\(3,\)[\s\S]*jacobian"),
    "tuple loss": (lambda x: (x[0], x[1]), dc.ShapeError, r"scalar loss[\s\S]*has_aux"),
    "no loss": (lambda x: None, dc.ShapeError, "scalar loss.*None"),
    "counted loss": (lambda x: np.sum(x > 0), dc.DTypeError, "floating-point loss"),
    "function": (lambda x: np.emath.log(x).sum(), dc.NoRuleError, r"log[\s\S]*custom_jvp"),
    "ufunc": (lambda x: scipy.special.zeta(x + 1, 1).sum(), dc.NoRuleError, r"[\s\S]*scalar_rule"),
    "escaped": (lambda x: x[0] * escaped(), dc.EscapedTracerError, r"escaped[\s\S]*dc\.State"),
    "escaped result": (lambda x: escaped(), dc.EscapedTracerError, "escaped"),
    "float": (lambda x: float(x[0]), dc.TracingError, ""),
}


@eager_and_jit
@both_modes
@pytest.mark.parametrize(("mistake", "kind", "message"), MISTAKES.values(), ids=MISTAKES)
def test_mistakes_in_the_function(run, mode, mistake, kind, message):
    cell = dc.State(X)

    def f(x):
        cell.value = x * dc.random.normal(3)
        return mistake(x)

    with pytest.raises(kind, match=message or None) as raised:
        run(dc.grad(f, mode=mode))(X)
    assert f"at {__file__}:" in str(raised.value)
    assert "Fix: " in str(raised.value)
    assert cell.value.tolist() == X.tolist()
    assert dc.random.state.value.tolist() == [0, 0]
    assert dc.grad(lambda x: x * x)(3.0) == 6


CALLS = {
    "integer": (lambda: dc.grad(np.sum)(3), r"integer.*int64[\s\S]*astype"),
    "integer leaf": (lambda: dc.grad(len)({"a": [X, np.arange(2)]}), r"\['a'\]\[1\] is int64"),
    "integer under jit": (lambda: dc.jit(dc.grad(np.sum))(np.arange(2)), "integer"),
    "integer dual": (lambda: dc.Dual(1, 1), "integer"),
    "integer parameter": (lambda: dc.Parameter(np.arange(2)), "floats"),
    "string": (lambda: dc.grad(len)("text"), "is a str"),
    "not a function": (lambda: dc.grad(3.0), "needs a function"),
    "mode": (lambda: dc.grad(np.sum, mode="backward"), "no mode 'backward'"),
    "chunk": (lambda: dc.grad(np.sum, chunk=0), "chunk is 0"),
    "argnums": (lambda: dc.grad(np.sum, 1)(X), "argnums"),
    "aux": (lambda: dc.grad(np.sum, has_aux=True)(X), "pair"),
    "bare primal": (lambda: dc.jvp(np.sin, X, X), r"jvp\(f, \(x,\), \(v,\)\)"),
    "tangent": (lambda: dc.jvp(np.sin, (X,), (X[:2],)), r"\(2,\).*\(3,\)"),
    "cotangent": (lambda: dc.vjp(np.sin, X)[1](1.0), r"\(\).*\(3,\)"),
    "lanes": (lambda: dc.vmap(np.add)(X, X[:2]), r"\[3, 2\]"),
    "in_axes": (lambda: dc.vmap(np.add, (0,))(X, X), "in_axes"),
    "if under jit": (lambda: dc.jit(lambda x: x if x > 0 else 0)(1.0), "elementwise.*cond.*where"),
    "if under vmap": (lambda: dc.vmap(lambda x: x if x > 0 else 0)(X), "elementwise.*cond.*where"),
    "huge integer": (lambda: dc.scan(max, 10**30, X), "64 bits"),
    "text from scan": (lambda: dc.scan(lambda c, x: (c, "a"), 0.0, X), "is a str"),
    "length": (lambda: dc.scan(max, 0.0, length=2.5), "length of scan is 2.5"),
    "device": (lambda: dc.to_device(X, "abacus"), "'abacus'.*usable backends are numpy"),
    "device index": (lambda: dc.to_device(X, "numpy:1"), "no device 'numpy:1'"),
}


@pytest.mark.parametrize(("call", "message"), CALLS.values(), ids=CALLS)
def test_mistakes_in_the_call(call, message):
    with pytest.raises(dc.DualcastError, match=message) as raised:
        call()
    assert f"at {__file__}:" in str(raised.value)
    assert str(pickle.loads(pickle.dumps(raised.value))) == str(raised.value)


def test_with_no_backend_installed(tmp_path):
    script = tmp_path / "script.py"
    script.write_text(
        "import importlib.metadata\n"
        "importlib.metadata.entry_points = lambda **selection: []\n"
        "import dualcast as dc\n"
        "print(dc.backends())\n"
        "dc.grad(lambda x: x * x)(1.0)\n"
    )
    done = subprocess.run([sys.executable, script], capture_output=True, text=True)
    assert done.stdout == "[]\n"
    for part in ("BackendError", "no backend is installed", f"at {script}:5", "dualcast-numpy"):
        assert part in done.stderr


def forgiving(x):
    try:
        return np.sum(x) * math.log(x[0])
    except Exception:
        return np.sum(x)


def forgiving_an_assignment(x):
    y = np.zeros(3)
    with contextlib.suppress(ValueError):
        y[0] = x[0]
    return np.sum(x * y)


@pytest.mark.parametrize("f", [forgiving, forgiving_an_assignment])
@pytest.mark.parametrize(
    "transform",
    [
        dc.grad,
        dc.jit,
        lambda f: dc.grad(f, mode="forward"),
        lambda f: lambda x: dc.vmap(f)(x[None]),
        lambda f: dc.grad(lambda x: dc.scan(lambda c, row: (f(row), c), 0.0, x[None])[0]),
    ],
)
def test_a_handler_cannot_hide_a_lost_derivative(f, transform):
    with pytest.raises(dc.TracingError):
        transform(f)(X)


REFUSALS = (KeyError, dc.TracingError)


def by_an_alias(x):
    try:
        try:
            return math.log(x)
        except KeyError:
            return 0.0
    except OSError:
        return 1.0
    except REFUSALS:
        return np.log(x)


def by_suppressing(x):
    with contextlib.suppress(dc.TracingError):
        return math.log(x)
    return np.log(x)


def by_an_earlier_clause(x):
    try:
        return math.log(x)
    except (KeyError, TypeError):
        return 0.0
    except dc.TracingError:
        raise


def by_a_bare_clause(x):
    try:
        return math.log(x)
    except dc.NoRuleError:
        raise
    except:  # noqa: E722
        return 0.0


def test_the_clause_that_catches_a_refusal_says_whether_that_is_meant():
    assert dc.grad(by_an_alias)(2.0) == dc.grad(by_suppressing)(2.0) == 0.5
    for f in by_an_earlier_clause, by_a_bare_clause:
        with pytest.raises(dc.TracingError, match="Python float"):
            dc.grad(f)(2.0)


@pytest.mark.filterwarnings("ignore:you are shuffling")
@pytest.mark.parametrize("transform", [lambda f: f, dc.adapt])
@pytest.mark.parametrize("generator", [np.random.default_rng, np.random.RandomState])
def test_a_shuffle_is_right_or_refused(generator, transform):
    def shuffled(x):
        y = x.copy()
        y[0] = y[1]
        operator.setitem(y, 2, y[3])
        return mixed(y)

    def mixed(y):
        generator(0).shuffle(y)
        return y

    x = np.arange(12.0)
    assert dc.vjp(transform(shuffled), x)[0].tolist() == shuffled(x).tolist()
    with pytest.raises(dc.TracingError, match="permutation") as raised:
        dc.vjp(transform(shuffled), x.reshape(6, 2))
    assert ".shuffle(y)" in raised.value.where


def test_a_refusal_may_be_caught_by_name_and_any_other_error_as_usual():
    def f(x):
        try:
            return math.log(x)
        except dc.TracingError:
            return np.log(x)

    def g(x):
        try:
            return x[5]
        except Exception:
            return x[0]

    assert dc.grad(f)(2.0) == 0.5
    assert dc.grad(g)(X).tolist() == [1, 0, 0]


class Settings(dict):
    __getattr__ = dict.__getitem__


def test_an_object_that_answers_any_attribute_gets_our_errors(tmp_path):
    settings = Settings(k=2.0)
    assert dc.vmap(lambda x, s: x * s.k)(X, settings).tolist() == (2 * X).tolist()
    for call in dc.grad(lambda s: s.k), lambda s: dc.save(tmp_path / "file", s):
        with pytest.raises(dc.DTypeError, match="Settings"):
            call(settings)
    with pytest.raises(dc.ShapeError, match="destructure"):
        dc.vmap(lambda s: s.k)(settings)
