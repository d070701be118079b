"""Values and two derivatives against mpmath, and edge cases against SciPy, on every backend."""

import mpmath as mp
import numpy as np
import pytest
import scipy.special
from numpy import inf, nan
from numpy.testing import assert_allclose, assert_array_equal

import dualcast as dc
from backend_cupy.support import real_or_simulated
from core.numpy.scipy.exact import (
    FUNCTIONS,
    SECTIONS,
    function_named,
    jet_of,
    polygammas,
    slope_of,
    table,
    ulps,
)

in_both_dtypes = pytest.mark.parametrize("dtype", [np.float32, np.float64])
#: In ULP, for the value, the slope and the second derivative.
BOUNDS = (8, 16, 64)
#: These have derivatives with zeros, next to which only the absolute error is small.
LOOSER = {"i1e": (8, 64, 512), "betaln": (64, 64, 256)}
POINTS = 12


def assert_accurate(name, dtype, found):
    x, exact = table(name, dtype, POINTS)
    for order, (values, bound) in enumerate(zip(found, LOOSER.get(name, BOUNDS))):
        for point, value, right in zip(x, values, exact[order]):
            error = ulps(value, right)
            assert error <= bound, f"derivative {order} of {name} at {point}: {error} ULP"


@in_both_dtypes
@pytest.mark.parametrize("name", FUNCTIONS)
@pytest.mark.parametrize("modes", [("forward", "reverse"), ("reverse", "forward")], ids="-".join)
def test_eagerly(name, dtype, modes):
    with np.errstate(all="ignore"):
        found = jet_of(function_named(name), *modes)(table(name, dtype, POINTS)[0])
        assert_accurate(name, dtype, found)


@pytest.fixture(params=["numpy", "opencl", "cupy", "strict"])
def device(request):
    if request.param == "cupy":
        with real_or_simulated():
            yield "cupy"
    elif request.param in dc.backends():
        yield request.param
    else:
        pytest.skip(f"the {request.param} backend is not usable")


@in_both_dtypes
def test_in_kernels(device, dtype):
    names = list(FUNCTIONS)
    if device == "opencl":  # it builds slowly, so the dtypes take turns
        names = names[dtype is np.float32 :: 4]
    functions = [function_named(name) for name in names]
    points = [table(name, dtype, POINTS)[0] for name in names]
    longest = max(map(len, points))  # with one shape, one kernel holds many functions

    def jets(xs):
        fused = [dc.elementwise(f, strategy="fused") for f in functions]
        return [jet_of(f)(x) for f, x in zip(fused, xs)]

    with np.errstate(all="ignore"):
        found = dc.to_numpy(
            dc.jit(jets)(dc.to_device([np.resize(x, longest) for x in points], device))
        )
        for name, jet in zip(names, found):
            assert_accurate(name, dtype, jet)


@in_both_dtypes
@pytest.mark.parametrize("how", [lambda f: f, dc.jit], ids=["eager", "jit"])
def test_gamma_functions_between_their_poles(dtype, how):
    """They have a zero between each two poles, so the error is measured against 1 at least."""
    near = np.arange(-3, 1)[:, None] - 10.0 ** np.arange(-5, 0, 2)
    x = np.append(np.random.default_rng(0).uniform(-40, 0, 30), [*near.flat, -1e5 - 0.25])
    x = x.astype(dtype)
    found = how(lambda x: [dc.special.gammaln(x), *jet_of(dc.special.digamma)(x)])(x)
    with mp.workdps(40):
        exact = [[float(y) for y in polygammas(mp.mpf(point), -1)] for point in x.tolist()]
    bound = 16 * np.finfo(dtype).eps
    assert_allclose(np.transpose(found[:3]), exact, bound, bound)


def edges(dtype):
    info = np.finfo(dtype)
    sizes = [0, info.smallest_subnormal, info.smallest_normal, 0.5, 1, 2, 2.5, 1000, info.max, inf]
    return np.array([*sizes, *(-size for size in sizes), nan], dtype)


@in_both_dtypes
@pytest.mark.parametrize("how", [lambda f: f, dc.jit], ids=["eager", "jit"])
def test_edges_are_as_in_scipy(dtype, how):
    names = [name for name in [*FUNCTIONS, "gamma"] if name != "betaln"]
    x = edges(dtype)
    arguments = lambda name, x: (x[:, None], x) if name in SECTIONS else (x,)
    found = how(lambda x: [getattr(dc.special, name)(*arguments(name, x)) for name in names])(x)
    info = np.finfo(dtype)
    for name, ours in zip(names, found):
        theirs = getattr(scipy.special, name)(*arguments(name, x))
        if name in ("erfcinv", "gammaln"):  # at the least number, SciPy's overflow
            ours, theirs = (y[abs(x) != info.smallest_subnormal] for y in (ours, theirs))
        assert_allclose(
            ours, theirs, 64 * info.eps, info.smallest_normal, err_msg=name, strict=True
        )


def test_betaln_at_its_edges():
    x = np.array([-5, -2.5, -0.5, 0, 1e-300, 0.25, 3, 1e5, nan])
    assert_allclose(dc.special.betaln(x, x[:, None]), scipy.special.betaln(x, x[:, None]), 1e-9)
    assert_array_equal(
        dc.special.betaln([1, -2.5, inf, -2], [inf, inf, inf, 5]), [-inf, inf, nan, inf]
    )
    assert np.isnan(dc.grad(dc.special.betaln, (0, 1))(-5.0, 3.0)).all()


@pytest.mark.parametrize(
    ("name", "x", "slopes"),
    [
        ("erf", [-inf, inf], [0, 0]),
        ("erfcx", [-inf, inf], [-inf, 0]),
        ("ndtr", [-inf, inf], [0, 0]),
        ("log_ndtr", [-inf, -1e300, inf], [inf, 1e300, 0]),
        ("ndtri", [0, 1], [inf, inf]),
        ("erfinv", [-1, 1], [inf, inf]),
        ("expit", [-inf, 0, inf], [0, 0.25, 0]),
        ("log_expit", [-inf, inf], [1, 0]),
        ("logit", [0, 1], [inf, inf]),
        ("entr", [0], [inf]),
        ("exprel", [-inf, 0, inf], [0, 0.5, inf]),
        ("digamma", [-1, 0, inf], [inf, inf, 0]),
        ("i0", [0], [0]),
        ("i1", [0], [0.5]),
        ("i0e", [-inf, 0, inf], [0, 0, 0]),
        ("i1e", [0, inf], [0.5, 0]),
    ],
)
@pytest.mark.parametrize("mode", ["forward", "reverse"])
def test_slopes_at_the_ends(name, x, slopes, mode):
    found = slope_of(function_named(name), mode)(np.array([*x, nan]))
    assert_allclose(found, [*slopes, nan], 1e-15)


@pytest.mark.parametrize(
    ("name", "exact", "points"),
    [
        ("erfcx", lambda x: mp.exp(x * x) * mp.erfc(x), [-3, 0, 1, 2.6, 300]),
        ("log_ndtr", lambda x: mp.log(mp.ncdf(x)), [-4, 0, 9]),
        ("erfinv", mp.erfinv, [-0.3, 0.999]),
        ("expit", mp.sigmoid, [-50, 0.5, 50]),
        ("gammaln", lambda x: mp.loggamma(x).real, [-7.3, -0.5, -1e-3, 0.1, 4, 1e4]),
        ("i0", lambda x: mp.besseli(0, x).real, [-30, -1, 15]),
        ("i1e", lambda x: mp.besseli(1, x).real / mp.exp(abs(x)), [-0.5, 12, 500]),
    ],
)
def test_higher_derivatives(name, exact, points):
    function = function_named(name)
    for order in range(1, 5):
        function = slope_of(function, "forward")
        with mp.workdps(40):
            expected = [float(mp.diff(exact, x, order)) for x in points]
        assert_allclose(function(np.array(points, float)), expected, 1e-11)


def test_exact_values():
    special = dc.special
    assert (special.ndtr(0), special.erfcx(0), special.i0(0), special.exprel(0)) == (0.5, 1, 1, 1)
    assert (special.ndtri(0.5), special.gammaln(1), special.gammaln(2)) == (0, 0, 0)
