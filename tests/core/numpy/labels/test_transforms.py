"""Labelled results pass into and out of transforms, loops and broadcasts."""

import math
import subprocess
import sys

import numpy as np
import pytest

import dualcast as dc
from core.numpy.labels.support import (
    RETURNING,
    A,
    V,
    assert_alike,
    check,
    check_values,
    names,
    pd,
    program,
    xr,
)

#: For each library: data with a gap, and other data whose labels are offset.
PAIRS = {"pandas": ("gappy", "late"), "xarray": ("holes", "offset")}


@pytest.fixture(params=PAIRS)
def pair(request):
    return [names()[key] for key in PAIRS[request.param]]


@pytest.mark.parametrize("transform", RETURNING.values(), ids=RETURNING)
def test_a_result_is_the_librarys_own_object(transform):
    source = "a * s, a * df, a * s.index, a * da, (a * da).sum(), a * da.to_dataset()"
    check_values(program(source), transform)


@pytest.mark.parametrize("transform", RETURNING.values(), ids=RETURNING)
def test_so_is_a_result_that_is_constant(transform):
    check_values(program("s, a * s > 0, np.floor(a * df), da, a * da > 0, s.index"), transform)


def test_derivatives_of_a_labelled_result_are_plain_arrays(pair):
    f = lambda a: a * a * pair[1]
    slope = 2 * A * pair[1].values
    assert_alike(dc.jvp(f, (A,), (1.0,))[1], slope)
    assert_alike(dc.vjp(f, A)[1](np.ones(3))[0], slope.sum())
    for mode in ("forward", "reverse"):
        assert_alike(dc.jacobian(f, mode=mode)(A), slope)
    assert_alike(dc.hessian(lambda a: (a * a * pair[0]).mean())(A), 2 * np.nanmean(pair[0]))


def test_each_jitted_call_gives_an_object_of_its_own():
    s = names()["s"]
    f = dc.jit(lambda a: a * s)
    first = f(1.0)
    first.name, first.index.name, first.iloc[0] = "changed", "changed", 0
    assert_alike(f(2.0), 2 * s)


def test_stacks_are_plain_arrays(pair):
    f = lambda a: a * pair[0] + pair[1]
    expected = np.stack([f(a) for a in V])
    assert_alike(dc.vmap(f)(V), expected)
    assert_alike(dc.scan(lambda c, a: (c, f(a)), 0.0, V)[1], expected)


def test_labels_pass_through_inner_transforms(pair):
    x, y = pair
    spread = lambda r: (r + y).std() * 1.0

    def f(a, calls):
        jit, checkpoint, scan, cond = calls
        r = a * x
        carried = scan(lambda c, k: (np.sin(c) * k + spread(c), None), r, V)[0]
        chosen = cond(a > 1, lambda: r * r, lambda: r + 1)
        shared = jit(lambda r: r + y)(r), jit(spread)(r[::-1]), checkpoint(lambda r: r * y)(r)
        return carried.mean() + chosen.std() + sum(part.sum() for part in shared)

    def loop(step, carry, xs):
        for k in xs:
            carry = step(carry, k)[0]
        return carry, None

    plain = lambda g: g, lambda g: g, loop, lambda p, yes, no: yes() if p else no()
    expected = float(f(A, plain)), float(f(A + 1e-6, plain) - f(A - 1e-6, plain)) / 2e-6
    both = dc.value_and_grad(lambda a: f(a, (dc.jit, dc.checkpoint, dc.scan, dc.cond)))
    assert both(A) == pytest.approx(expected) == dc.jit(both)(A)


def test_an_inner_jit_tells_labels_apart():
    s, first = names()["s"], dc.jit(lambda r: r[10])
    assert dc.grad(lambda a: first(a * s) + first(a * s[::-1]))(A) == 2 * s[10]


def test_a_carry_may_gain_labels_but_not_keep_changing_them(pair):
    y = pair[1]
    step = lambda c, k: (np.sin(c) * k + y, (c * y).std())
    carry, spreads = np.zeros(3), []
    for k in V:
        carry, spread = step(carry, k)
        spreads.append(float(spread))
    run = lambda v: dc.scan(step, np.zeros(3), v)
    for found in (run(V), dc.vjp(run, V)[0], dc.jit(run)(V)):
        assert_alike(found, (carry, np.array(spreads)))
    flipping = lambda a: dc.scan(lambda c, _: (c[::-1], None), a * y, length=5)[0]
    assert_alike(dc.vjp(flipping, A)[0], (A * y)[::-1])
    with pytest.raises(dc.ShapeError, match="labels"):
        dc.jit(flipping)(A)


def test_a_write_that_a_transform_cannot_pass_on_is_refused(pair):
    def double(r):
        r *= 2
        return 0.0

    def in_a_loop(a):
        r = a * pair[1]
        dc.scan(lambda c, _: (double(r), None), 0.0, length=2)
        return r.sum()

    for f in (in_a_loop, lambda a: dc.jit(double)(a * pair[1])):
        with pytest.raises(dc.DualcastError):
            dc.grad(f)(A)


def test_stop_gradient_and_tree_map_keep_labels(pair):
    x = pair[0]

    def f(a):
        assert float(dc.stop_gradient(a * x).mean()) == pytest.approx(A * np.nanmean(x))
        return dc.tree_map(lambda r: r.std(), {"r": a * x})["r"]

    assert dc.grad(f)(A) == pytest.approx(float(x.std()))


def test_cells(pair):
    (x, y), p = pair, dc.Parameter(A)
    f = lambda p: (p * x - y * p + np.maximum(p, y) + np.minimum(x, p)).std()
    assert_alike(f(p), f(A))
    slope = float(f(A + 1e-6) - f(A - 1e-6)) / 2e-6
    assert dc.grad(f)(p) == pytest.approx(slope) == dc.jit(dc.grad(f))(p)


def test_duals(pair):
    x, y = pair
    result = dc.Dual(A, 1.0) * x + y
    assert_alike(result.values.value, (A * x + y).values)
    s = names()["s"]
    assert_alike((s * dc.Dual(A, 1.0)).tangent, s)


def gap(x, y, floor=0.0):
    return math.exp(x - y) if x > y else floor + x * y


@pytest.mark.parametrize("strategy", ["fused", "sequential"])
def test_a_broadcast_aligns_by_label(pair, strategy):
    x, y = pair
    ours = lambda a: dc.broadcast(gap, a * x, y, a, strategy=strategy)
    theirs = lambda a: np.exp(a * x - y).where(a * x - y > 0, a + a * x * y)
    for found in (ours(A), dc.vjp(ours, A)[0]):
        assert_alike(found.rename(None), theirs(A).rename(None))
    slopes = [dc.grad(lambda a, f=f: f(a).mean())(A) for f in (ours, theirs)]
    assert slopes[0] == pytest.approx(slopes[1])


def test_a_broadcast_keeps_labels_where_they_fit_its_result():
    s, late = names()["s"], names()["late"]
    both = dc.elementwise(lambda x, y: (x + y, x - y))
    assert_alike(both(s, y=late), (s + late, s - late))
    assert_alike(dc.broadcast(len, pd.Series(["ab", "c"], [5, 7])), pd.Series([2, 1], [5, 7]))
    assert_alike(both(s, V[:, None])[0], s.values + V[:, None])
    check("dc.numpy.vectorize(lambda x, y: x * y)(a * s, s[::-1])")  # by position, as NumPy's


def test_adapted_vectorize_goes_by_position():
    s, product = names()["s"], np.vectorize(lambda x, y: x * y)
    f = lambda a, v: product(a * s, s[::-1])
    check_values(f, lambda f: RETURNING["vjp"](dc.adapt(f)))


def test_strict_accepts_gaps(pair):
    with dc.strict():
        assert np.isfinite(dc.grad(lambda a: ((a * pair[0] - pair[1]) ** 2).mean())(A))


def test_neither_library_is_imported():
    code = "import sys, dualcast; print({'pandas', 'xarray'} & {*sys.modules})"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


@pytest.mark.parametrize(
    "change",
    ["da['t'] = [3, 2, 1]", "ds['t'] = [3, 2, 1]", "ds.p[0] = 7", "ds['p'] = -da", "s.index += 1"],
)
def test_jit_sees_new_labels_and_values(change):
    da = xr.DataArray([1.0, 2, 4], {"t": [1, 2, 3]}, "t")
    ds, fixed, s = xr.Dataset({"p": da + 1}), da + 2, da.to_series()
    f = lambda a: ((a * da + ds.p) * fixed).sum().values + (a * s).loc[2]
    jitted = dc.jit(f)
    before = jitted(A)
    exec(change, {"da": da, "ds": ds, "s": s})
    assert before != jitted(A) == pytest.approx(f(A))
