"""SciPy's own code on traced arrays. ``test_array_api.py`` runs this with ``SCIPY_ARRAY_API=1``."""

import numpy as np
import pytest
import scipy
from scipy import cluster, constants, fft, integrate, linalg, optimize, signal, special, stats
from scipy.optimize import elementwise
from scipy.spatial.transform import RigidTransform, Rotation

import dualcast as dc
from core.backend.placement.mock_devices import registered
from core.numpy.oracle import assert_same, batched, reverse
from core.numpy.row import Case, rows

pytestmark = pytest.mark.filterwarnings("ignore")
CASE = Case(n=9)
MODULES = (cluster, constants, fft, integrate, linalg, optimize, signal, special, stats)
NAMES = {module.__name__.removeprefix("scipy."): module for module in MODULES}
NAMES |= {"Rotation": Rotation, "RigidTransform": RigidTransform, "elementwise": elementwise}

_STATS = """
stats.moment(x, 3, axis=1), stats.skew(x, 1), stats.kurtosis(x, 1, bias=False), stats.sem(x)
stats.zscore(x, 1), stats.variation(v), stats.gmean(x * x), stats.describe(v)[1:]
stats.kstat(v, 3), stats.tmean(v, (-1, 1)), stats.trim_mean(v, 0.2), stats.circmean(v)
stats.entropy(v * v, w * w), stats.boxcox_llf(0.3, v * v), stats.chisquare(v * v)[:]
stats.ttest_1samp(x, 0.1, 1)[:], stats.ttest_ind(v, w)[:], stats.ttest_rel(v, C[0])[:]
stats.pearsonr(C[0], v)[:], stats.f_oneway(v, w)[:], stats.jarque_bera(v)[:]
"""
_ANYWHERE = """
special.logsumexp(x, 1), special.logsumexp(v, b=w * w), special.softmax(x, 0), special.ndtr(x)
special.gammainc(2.5, v * v), special.gammaincc(0.5, v * v), special.chdtr(3, v * v)
special.betainc(2, 0.5, special.expit(v)), special.fdtr(3, 4, v * v)
integrate.trapezoid(x, v), integrate.trapezoid(v, np.sort(C[0])), integrate.romb(v)
integrate.cumulative_trapezoid(x, v, initial=0), integrate.cumulative_simpson(v, dx=0.5)
fft.irfft(fft.rfft(x) * 1j), fft.fftshift(fft.fft2(x)), signal.fftconvolve(v, w), signal.hilbert(v)
Rotation.from_rotvec(x[:, :3]).apply(v[:3]), Rotation.from_quat(v[:4]).as_euler("ZXZ")
RigidTransform.from_exp_coords(v[:6]).inv().apply(w[:3])
optimize.rosen(v), linalg.block_diag(x, q), cluster.vq.whiten(x)
constants.convert_temperature(v, "C", "F"), signal.resample(v, 5)
"""
#: SciPy's code for these branches on values.
_EAGER = """
stats.hmean(v * v), stats.iqr(v), stats.yeojohnson_llf(0.3, v), stats.rankdata(v)
elementwise.find_root(lambda z, a: z**3 - a, (0 * v, 3.0), args=(v * v,)).x
integrate.tanhsinh(lambda z, a: np.exp(a * z), 0.0, w, args=(v,)).integral
"""
#: From 1.18 on, so does ``stats``, to look for NaN.
STATS_BRANCH = np.lib.NumpyVersion(scipy.__version__) >= "1.18.0"
ROWS = [
    *rows(_STATS, names=NAMES, static=not STATS_BRANCH),
    *rows(_ANYWHERE, names=NAMES),
    *rows(_EAGER, names=NAMES, static=False),
]


@pytest.mark.parametrize("row", ROWS, ids=str)
def test_values_and_derivatives(row):
    f, args = row.function(CASE), row.arguments(CASE)
    for transform in (reverse, batched) if row.static else (reverse,):
        assert_same(transform(f)(*args), f(*args), transform, 1e4)
    dc.testing.check_grads(f, args, 1)


def test_second_derivatives_of_a_p_value():
    dc.testing.check_grads(lambda v: stats.ttest_1samp(v, 0.1).pvalue, [CASE.arrays["v"]], 2)


def likelihood(x):
    return special.logsumexp(stats.zscore(x, 1)) + stats.ttest_1samp(x[0], 0.1).pvalue


def test_under_jit():
    x = CASE.arrays["x"]
    f = (lambda x: special.logsumexp(stats.zscore(x, 1))) if STATS_BRANCH else likelihood
    assert_same(dc.jit(dc.grad(f))(x), dc.grad(f)(x), tolerance=1e4)


def test_on_device_arrays():
    x = CASE.arrays["x"]
    with registered():
        there = dc.to_device(x, "mock-kernels")
        assert stats.skew(there).device == there.device
        assert_same(dc.to_numpy(stats.skew(there)), stats.skew(x), tolerance=1e4)
        assert_same(dc.to_numpy(dc.grad(likelihood)(there)), dc.grad(likelihood)(x), tolerance=1e4)


def test_what_has_no_slope_is_named():
    v, w = CASE.arrays["v"], CASE.arrays["w"]
    with pytest.raises(dc.NoRuleError, match="j0"):
        dc.vjp(special.j0, v)
    with pytest.raises(dc.NoRuleError, match=r"argument 0 of scipy\.special\.stdtr"):
        dc.grad(lambda v: stats.ttest_ind(v, w, equal_var=False).pvalue)(v)
    welch = lambda v: stats.ttest_ind(v, w, equal_var=False).statistic
    dc.testing.check_grads(welch, [v], 1, modes=["reverse"])
