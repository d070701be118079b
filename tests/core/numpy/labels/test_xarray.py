"""Results from xarray objects and traced values mean what xarray's own do."""

import numpy as np
import pytest

import dualcast as dc
from core.numpy.labels.support import A, V, check, check_slopes, check_values, names, program, xr

STATIC = """
a * da, da * a, a - da, da / a, a ** da, v * da.T, da.T - v, v[:3] + da, -(a * da), abs(a * da)
a * da + offset, offset - a * da
(a * da) * (a * holes), a * da.sel(site="x") * da.isel(t=0, drop=True)
a * da > 0, da < a, a >= da, (a * da > 0) & (holes < 0.5)
np.exp(a * da), np.maximum(a, da), np.maximum(da, a), np.hypot(a * da, offset), np.add(v, da.T)
r = a * da; q = r; r += holes; r *= a; q
x = v * 1; y = x; x += da[:, 0]; x, y
(a * holes).sum(), (a * holes).mean("t"), (a * holes).std(), (a * holes).var("site", ddof=1)
(a * da).where(da > 0.8).std("t")
(a * holes).max("t"), (a * holes).min(), (a * holes).prod("site"), (a * holes).median("t")
((holes - a * da) ** 2).mean(), (a * holes).sum("t", skipna=False)
(a * holes).count(), (a * holes).cumsum("t")
np.sum(a * holes), np.mean(a * holes, axis=0)
np.std(a * holes), np.max(a * holes), np.round(a * da, 1)
(a * da).where(da > 0), (a * da).where(a * holes > 0, a)
da.where(da > 0, a), xr.where(holes > 0, a, a * da)
(a * da).clip(0, a / 2), da.clip(max=a / 2)
np.clip(da, -a / 2, 0.3), np.clip(a * da, 0, 1), np.clip(v, da[:, 0], 1)
(a * da).sel(t=20), (a * da).sel(t=[40, 10], site="y")
(a * da).isel(site=slice(1, None)), (a * da)[1, 2]
(a * da).loc[30], (a * offset).sortby("t").sel(t=33, method="nearest")
(a * da).T, (a * holes).fillna(a)
(a * da).values, (da * a).values
(da - a * holes).to_numpy(), (a * da).sum().values, np.sin(da * a).data
np.where(a * da > 0, a * da, 0), np.linalg.norm(a * da)
np.dot(v, a * da), np.stack([a * offset, offset]), v @ (a * da).values
r = a * da; r[0] = v[:3]; r.loc[{"site": "y"}] = a * da[:, 0]; r
r = a * da; q = r.copy(); r.values[0] = 0; q, r
(a * da).weighted(abs(holes).fillna(0)).mean("t"), (a * da).diff("t")
(a * da).shift(t=1), xr.dot(a * da, offset)
ds = xr.Dataset({"p": da, "q": offset}); a * ds, (ds * a).mean(), (a * ds).q.values
ds = xr.Dataset({"p": da}); ds["q"] = a * offset; ds
a * da.variable, (da.variable * a).mean("t") + holes.variable
xr.DataArray(v, {"t": [20, 50, 10, 0]}, "t") * offset, xr.DataArray(v, dims="k").values
""".strip().split("\n")
BY_VALUE = ["r = a * offset; r[r > 1], r.where(r > 1, drop=True), offset[r > 1], bool(r.sum() > 0)"]


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("source", [*STATIC, *BY_VALUE])
def test_values_and_slopes(source):
    check(source, static=source in STATIC)


def test_compiled():
    f = program("(holes - a * da).std('t'), (offset * a + da).sel(t=20).values, da * a > 0")
    check_values(f, dc.jit)
    check_slopes(f, dc.jit, modes=["reverse"])


@pytest.mark.parametrize(
    "source",
    [
        *(
            "np.asarray(a * da)",
            "(a * da).to_pandas()",
            "float((a * da).sum())",
        ),
        *("(a * da.variable).values", "np.linalg.solve(a * np.eye(4), da)", "np.split(a * da, 2)"),
        "(a * da).to_masked_array()",
        "da += a; da",
    ],
)
def test_all_else_raises_and_names_to_numpy(source):
    with pytest.raises(dc.DualcastError, match=r"\.to_numpy\("):
        dc.vjp(lambda a, v: (program(source)(a, v), a)[1], A, V)


def test_a_reduction_is_a_loss():
    holes = names()["holes"]
    value, slope = dc.value_and_grad(lambda a: ((a * holes) ** 2).mean())(A)
    assert type(value) is np.float64
    assert slope == pytest.approx(2 * A * np.nanmean(holes**2))
    assert dc.grad(lambda a: holes.sum())(A) == 0


def test_arrays_without_traced_values_are_untouched():
    da = names()["da"]
    mask = dc.grad(lambda a: (a, a * da > 0), has_aux=True)(A)[1]
    for x in (mask, da + 1, xr.DataArray([1])):
        assert type(x) is xr.DataArray and type(x.values) is np.ndarray
