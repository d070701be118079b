"""Every supported function and method, against plain NumPy and finite differences."""

import inspect
import re
from pathlib import Path

import numpy as np
import pytest

import dualcast as dc
from dualcast._numpy.dispatch import FUNCTIONS, name_of
from dualcast._numpy.ufuncs import _FORMULAS
from numpy_surface.calls import ARGUMENTS, SOURCES, function
from numpy_surface.oracle import (
    EAGER,
    assert_same,
    check_compiled,
    check_eager,
    groups,
    reverse,
    total,
)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("source", SOURCES)
def test_values_and_two_orders_of_derivatives(source):
    check_eager(function(source), *ARGUMENTS)


@pytest.mark.parametrize("group", groups({s: function(s) for s in SOURCES}, 6))
def test_under_jit(group):
    check_compiled(group, *ARGUMENTS)


@pytest.mark.parametrize("source", SOURCES)
def test_float32(source):
    f, args = function(source), [x.astype(np.float32) for x in ARGUMENTS]
    for found, expected in zip(dc.tree_map(np.asarray, [reverse(f)(*args)]), [f(*args)]):
        assert dc.tree_map(lambda x: x.dtype.name, found) == dc.tree_map(
            lambda x: np.asarray(x).dtype.name, expected
        )
    gradient = dc.grad(total(f), (0, 1, 2, 3))
    for low, high in zip(gradient(*args), gradient(*ARGUMENTS)):
        assert low.dtype == np.float32
        np.testing.assert_allclose(low, high, rtol=1e-3, atol=1e-3)


def with_last(x, value):
    return np.append(x.flat[:-1], value).reshape(x.shape) if x.ndim else x


UNUSUAL = {
    "int64": lambda x: (3 * x).astype(np.int64),
    "uint8": lambda x: abs(30 * x).astype(np.uint8),
    "float16": lambda x: x.astype(np.float16),
    "ties": np.round,
    "nan": lambda x: with_last(x, np.nan),
    "inf": lambda x: with_last(x, np.inf),
    "empty": lambda x: x[..., :0] if x.ndim else x,
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", UNUSUAL)
def test_unusual_arguments(kind):
    args, compared = [UNUSUAL[kind](x) for x in ARGUMENTS], 0
    for source in SOURCES:
        f = function(source)
        try:
            expected = f(*args)
        except (ArithmeticError, IndexError, TypeError, ValueError):
            continue
        if kind == "empty" and "median" in source:
            continue  # NumPy warns and gives NaN; we raise
        assert_same(EAGER["vmap"](f)(*args), expected, source)
        compared += 1
    assert compared > len(SOURCES) / 4


def read_only(x):
    x = x.copy()
    x.flags.writeable = False
    return x


LAYOUTS = {
    "fortran": np.asfortranarray,
    "negative strides": lambda x: np.flip(np.flip(x).copy()),
    "gaps": lambda x: np.repeat(x, 2, -1)[..., ::2],
    "byte-swapped": lambda x: x.astype(x.dtype.newbyteorder()),
    "read-only": read_only,
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_layout_makes_no_difference(layout):
    args = [LAYOUTS[layout](x) if x.ndim else x for x in ARGUMENTS]
    f = function("x @ v, x.T.reshape(-1), t.sum(0) * x, t[1, ::-1, [0, 2]], np.cumsum(t, 1)")
    for name, transform in {**EAGER, "jit": dc.jit}.items():
        assert_same(transform(f)(*args), f(*ARGUMENTS), name)
    gradient = dc.grad(total(f), (0, 1, 2))
    assert_same(gradient(*args), gradient(*ARGUMENTS))
    as_constant = lambda x, t: dc.grad(lambda v: np.sum(np.sin(x @ v) + t[..., 0] * v[0]))
    assert_same(as_constant(*args[::2])(args[1]), as_constant(*ARGUMENTS[::2])(ARGUMENTS[1]))


def test_the_table_calls_every_function(monkeypatch):
    called = set()

    def noting(key, implementation):
        return lambda *args, **kwargs: called.add(key) or implementation(*args, **kwargs)

    for key, implementation in FUNCTIONS.items():
        monkeypatch.setitem(FUNCTIONS, key, noting(key, implementation))
    for source in SOURCES:
        reverse(function(source))(*ARGUMENTS)
    assert not {name_of(key) for key in FUNCTIONS.keys() - called}


@pytest.mark.parametrize("key", FUNCTIONS, ids=name_of)
def test_positional_arguments_mean_what_they_do_in_numpy(key):
    def positional(f):
        parameters = inspect.signature(f).parameters.values()
        return [p for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]

    try:
        theirs = positional(key)
    except ValueError:
        pytest.skip("this NumPy gives no signature for functions written in C")
    ours = positional(FUNCTIONS[key])
    assert len(ours) <= len(theirs)
    for mine, original in zip(ours, theirs):
        assert original.kind == original.POSITIONAL_ONLY or mine.name == original.name


def test_the_manual_lists_exactly_the_supported_functions():
    page = (Path(__file__).parents[2] / "docs" / "numpy.md").read_text()
    table = page.split("## Functions")[1].split("\n\n")[1]
    listed = set()
    for name in re.findall(r"`([\w.]+)`", table):
        found = np
        for part in name.split("."):
            found = getattr(found, part)
        listed.add(found)
    assert not {name_of(f) for f in listed ^ {*FUNCTIONS, *_FORMULAS}}
