"""Compares a function of traced values with the same function on pandas and xarray themselves."""

import functools
import re

import numpy as np
import pytest

import dualcast as dc
from core.numpy.oracle import forward, reverse

pd, xr = pytest.importorskip("pandas"), pytest.importorskip("xarray")

A, V = 1.3, np.array([0.7, -1.1, 2.3, 0.4])


@functools.cache
def names():
    """Data for expressions to use, beside the traced number ``a`` and the vector ``v``."""
    s = pd.Series([1.0, 2.5, -3.0, 4.5], [10, 30, 20, 40], name="s")
    gappy = pd.Series([2.0, np.nan, 7.0, -1.0], s.index, name="gappy")
    grid = np.cos(np.arange(12.0) * 1.7).reshape(4, 3)
    da = xr.DataArray(grid, {"t": [10, 30, 20, 40], "site": [*"xyz"]}, ("t", "site"), "da")
    pairs = pd.MultiIndex.from_product([[10, 20], [*"pq"]], names=[*"ij"])
    return {
        **{"s": s, "gappy": gappy, "da": da},
        "late": pd.Series([0.5, 1.5, 2.25], [40, 20, 50]),
        "twice": pd.Series([0.5, 1.5, 2.25], [20, 10, 20]),
        "df": pd.DataFrame({"x": s, "y": gappy, "k": [3, 1, 2, 5]}),
        "other": pd.DataFrame(grid[:3], [20, 10, 60], ["y", "z", "x"]),
        "weights": pd.Series({"y": 0.5, "k": 2.0, "x": -1.25}),
        "nested": pd.Series(grid[:, 0], pairs),
        "holes": da.where(abs(da) > 0.3).T,
        "offset": xr.DataArray([0.5, 1.5, 2.25], {"t": [40, 20, 50]}, "t"),
    }


def program(source):
    """The function of ``a`` and ``v`` that runs some statements, and gives the last one's value."""
    *steps, last = source.split("; ")
    used = names().keys() & re.findall(r"\w+", source)

    def f(a, v):
        scope = {name: names()[name].copy() for name in used}
        scope |= {"np": np, "pd": pd, "xr": xr, "dc": dc, "a": a, "v": v}
        exec("\n".join(steps), scope)
        return eval(last, scope)

    return f


def assert_alike(found, expected):
    """The same class, labels, dtype and values."""
    if isinstance(expected, (tuple, list)):
        assert len(found) == len(expected)
        for pair in zip(found, expected):
            assert_alike(*pair)
    elif isinstance(expected, pd.DataFrame):  # a traced frame has one dtype for all its columns
        pd.testing.assert_frame_equal(found, expected, check_dtype=expected.dtypes.nunique() == 1)
    elif isinstance(expected, pd.Series):
        pd.testing.assert_series_equal(found, expected)
    elif isinstance(expected, pd.Index):
        pd.testing.assert_index_equal(found, expected, exact="equiv", check_exact=False)
    elif isinstance(expected, (xr.DataArray, xr.Dataset, xr.Variable)):
        assert type(found) is type(expected)
        xr.testing.assert_allclose(found, expected)
        assert getattr(found, "name", None) == getattr(expected, "name", None)
    else:
        assert isinstance(found, (np.ndarray, np.generic, float, int))
        assert np.shape(found) == np.shape(expected)
        np.testing.assert_allclose(found, expected, rtol=1e-6, atol=1e-12)


def loss_of(f):
    """A number that depends on each element of the result that is not NaN."""

    def loss(a, v):
        result, total = f(a, v), 0.0
        for part in result if isinstance(result, tuple) else [result]:
            part = part.to_dataarray() if isinstance(part, xr.Dataset) else part
            part = part.data if isinstance(part, (xr.Variable, xr.DataArray)) else part
            flat = np.ravel(part.to_numpy() if hasattr(part, "to_numpy") else part) * 1.0
            total = total + np.nansum(np.sin(flat + np.arange(len(flat))))
        return total

    return loss


def check_values(f, *transforms):
    expected = f(A, V.copy())
    for transform in transforms:
        assert_alike(transform(f)(A, V), expected)


def as_aux(f, mode="reverse"):
    both = lambda a, v: (a, f(a, v))
    return lambda a, v: dc.grad(both, (0, 1), has_aux=True, mode=mode)(a, v)[1]


def check_slopes(f, wrap=lambda gradient: gradient, modes=("reverse", "forward")):
    loss, point = loss_of(f), np.array([A, *V])
    flat = lambda p: loss(p[0], p[1:].copy())
    direction = np.array([1.0, 0.37, -0.81, 0.59, 0.23])
    expected = (flat(point + 1e-6 * direction) - flat(point - 1e-6 * direction)) / 2e-6
    for mode in modes:
        found = wrap(dc.grad(flat, mode=mode))(point) @ direction
        np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-6)


def check(source, *, static=True):
    """Values and slopes in both modes. If its shapes are ``static``, under ``vmap`` too."""
    f = program(source)
    check_values(f, as_aux)
    check_slopes(f)
    if static:
        found = dc.vmap(loss_of(f))(np.array([0.9, A]), np.stack([V + 1, V]))
        np.testing.assert_allclose(found[1], loss_of(f)(A, V.copy()), rtol=1e-6)


RETURNING = {"vjp": reverse, "jvp": forward, "jit": dc.jit}
RETURNING["forward aux"] = functools.partial(as_aux, mode="forward")
RETURNING["compiled aux"] = lambda f: dc.jit(as_aux(f))
