"""What the lifter does not model goes sequential, with a reason, and is still right."""

import math
import random
import warnings
from decimal import Decimal
from fractions import Fraction

import numpy as np
import pytest

import dualcast as dc
from dualcast._python.interpreter import machine

X = np.array([0.5, 1.5, 2.5])
GRID = np.arange(6.0).reshape(3, 2)
seen = 0


class Box:
    total = 0.0


class Strict:
    def __getattr__(self, name):
        raise AttributeError(name)


STRICT = Strict()


def assigns_a_global(x):
    global seen
    seen = x
    return x


def assigns_an_attribute(x):
    Box.total = x
    return x


def assigns_an_item(x):
    GRID[0, 0] = 0
    return x


def adds_to_an_array(x, zero=np.zeros(())):  # noqa: B008
    zero += 0 * x
    return x


def catches(x):
    try:
        return math.log(x - 1)
    except ValueError:
        return 0.0


def iterates_twice(x):
    pairs = zip((1, 2), (x, x))
    return sum(a * b for a, b in pairs) + sum(a for a, _ in pairs)


def resumes_an_iterator(x):
    items, total = enumerate([x] * 1 if x < 0 else (x, x, x)), 0
    while total < 2:
        for i, _ in items:
            total += i
            break
        total += 0.25
    return total


def changes_what_a_generator_reads(x):
    for v in (x * k for k in range(3)):
        x += v
    return x


def stops_before_a_generator_raises(x):
    for v in (math.log(x - k) for k in range(5)):
        return v


def aliases_a_list(x):
    a = b = [x]
    a += [1]
    return sum(b)


def aliases_an_array(x):
    a = b = np.where(x > 1, x, 0)
    a += 1
    return b


def grows_a_tuple(x):
    items = ()
    while len(items) < x:
        items += (x,)
    return sum(items)


def recurses_on_data(x):
    return x if x < 1 else recurses_on_data(x - 1)


REFUSED = {
    "assigns to a global": assigns_a_global,
    "assigns to an attribute": assigns_an_attribute,
    "assigns to an item": assigns_an_item,
    "in place": adds_to_an_array,
    "list in place": aliases_a_list,
    "an array, a cell": aliases_an_array,
    "keys depend": lambda x: ({0: x, 1: 2} if x > 1 else {1: x, 0: 3})[0] + sum(GRID[0]) + abs(x),
    "try or with": catches,
    "iterator twice": iterates_twice,
    "iterator|a list": resumes_an_iterator,
    "running generator": changes_what_a_generator_reads,
    "generator that may raise": stops_before_a_generator_raises,
    "changes its type": grows_a_tuple,
    "recurses": recurses_on_data,
    "calls print": lambda x: print(end="") or x,
    "random": lambda x: x + 0 * random.random(),
    "numpy.sum": lambda x: np.sum(GRID[0]) * x,
    "to an array": lambda x: sum(GRID[0] + GRID[1]) * x,
    "with `is`": lambda x: 1.0 if (x if x > 1 else 2.0) is x else 0.0,
    "type depends": lambda x: isinstance(x if x > 1 else 0, int) * x,
    "Python's bool or NumPy's": lambda x: (b := x > 2 or x < 1 or False) + b,
    "complex number as a real": lambda x: np.interp(x, [0, 1], [1j, 2j]).imag,
    "too large": lambda x: (int(x) + 2**70) % 3,
    "Python itself may catch": lambda x: getattr(STRICT, "gain", 1) * x,
    "sorted": lambda x: sorted([x, 1])[0],
}


@pytest.mark.parametrize("reason", REFUSED)
def test_refused(reason):
    f = REFUSED[reason]
    plan = dc.explain(f, X)
    assert (plan.strategy, plan.source) == ("sequential", "")
    assert "test_refusals.py" in plan.reason
    with pytest.raises(dc.TracingError, match=reason):
        dc.broadcast(f, X, strategy="fused")
    np.testing.assert_array_equal(dc.broadcast(f, X), [f(v) for v in X])


def test_no_user_code_runs_during_a_lift():
    calls = []

    class Watched:
        @property
        def gain(self):
            calls.append("property")
            return 2.0

        def __getattr__(self, name):
            calls.append(name)
            return 1.0

        def __bool__(self):
            calls.append("bool")
            return True

    watched = Watched()
    for f in (lambda x: watched.gain * x, lambda x: watched.other, lambda x: x if watched else 0):
        assert dc.explain(f, X).strategy == "sequential"
    assert not calls


def test_a_large_array_warns_once_with_the_reason_and_the_line():
    def f(x):
        Box.total = x + 1
        return x

    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        dc.broadcast(f, X)
        dc.broadcast(f, np.ones(5000), strategy="sequential")
        assert not caught
        dc.broadcast(f, np.ones(5000))
        dc.broadcast(f, np.ones(5000))
    (warning,) = caught
    assert warning.category is dc.PerformanceWarning
    assert warning.filename == __file__
    assert "assigns to an attribute" in str(warning.message)
    assert "Box.total = x + 1" in str(warning.message)


def test_an_untested_python_goes_sequential(monkeypatch):
    monkeypatch.setattr(machine, "SUPPORTED", False)
    f = lambda x: x * x if x > 1 else -x
    assert "has not been tested" in dc.explain(f, X).reason
    np.testing.assert_array_equal(dc.grad(lambda x: dc.broadcast(f, x).sum())(X), [-1, 3, 5])


def test_a_branch_under_jit_says_why_it_did_not_fuse():
    def f(x):
        print(end="")
        return x if x > 1 else 0

    with pytest.raises(dc.TracingError, match="because it calls print"):
        dc.jit(dc.elementwise(f))(X)


def test_code_that_takes_only_plain_numbers_is_blamed_on_tracing():
    def gradient(f):
        return dc.grad(lambda x: dc.broadcast(f, x).sum())(X)

    with pytest.raises(dc.TracingError, match="a traced element was refused"):
        gradient(lambda x: x * float(Decimal(x)))
    with pytest.raises(TypeError, match="because the elements are traced"):
        gradient(lambda x: x * float(Fraction(x)))
