"""Results from pandas objects and traced values mean what pandas' own do."""

import numpy as np
import pytest

import dualcast as dc
from core.numpy.labels.support import A, V, check, check_slopes, check_values, names, pd, program

ARITHMETIC = """
a * s, s * a, a - s, s - a, a / s, s / a, abs(s) ** a, a ** s, s // a, s % a, divmod(a * s, 2)[1]
v * s, s - v, v + df.T, df.T / v, a * s + [1, 2, 3, 4], a * s + [a, a, 1, a], np.arange(4) - a * s
a * s + late, late - a * s, (a * s) * (a * late), (a * s) ** (0 * late), 1 ** (a * s + late)
a * s + twice, twice * (a * s), a * twice - twice[::-1], a * twice + twice
a * df * weights, weights - a * df, df * (a * weights), a * df + weights[:2], a * df + late[:0]
a * df - other, other / (a * df), a * df + df[::-1], a * df + np.ones((4, 1))
a * nested + nested[::-1], a * nested * s.rename_axis("i"), (a * nested).mul(s, level=0)
a * s.index, s.index - v, a * s.index + s, s * (a * s.index), np.sin(a * s.index)[1:]
-(a * s), +(a * df), abs(a * s), (a * s).abs(), round(a * s / 7, 1), np.round(a * df / 7, 1)
a * s > 0, s < a, a >= df, a * s == s, (a * s > 0) & (s < 4), ~(a * gappy > 0) | (v > 0)
(a * s).add(late, fill_value=0), (a * gappy).rsub(late, fill_value=a), (a * s).lt(late)
(a * df).mul(late, axis=0), (a * df).div(v, "index"), (a * df).rpow(other.abs(), fill_value=2)
s.mul(a), s.rsub(a), (a * gappy).add(1, fill_value=3)
np.exp(a * s), np.sin(a * df), np.hypot(a * s, late), np.arctan2(late, a * s), np.modf(a * s)[0]
np.maximum(s, a), np.minimum(a, df), np.fmax(a * gappy, late), np.multiply(s, v), np.add(v, s)
np.logaddexp(a * df, other), np.isnan(a * gappy), np.subtract(a * df, weights)
v @ s, (a * s) @ s[::-1], (a * df) @ weights, v @ df[["x", "k"]], (a * s).dot(v)
(a * df[["x", "k"]]).T @ df[["k"]][::-1], (a * df) @ v[:3], np.matmul(v, s)
(a * s).astype(np.float32).dtype == np.float32, (s.astype("f") * v[0]).dtype == np.float32
a * s.astype("Float64").astype(float), (a * s.astype("Float64")).sum(), a * (s > 0)
r = a * s; q = r; r += late; r *= v; r /= 2; q
r = a * df; r -= weights; r **= 2; r
r = a * s; q = r.copy(); x = r.values; r += 1; q, r, x
x = v * 1; y = x; x += s; x, y
x = a * 1; x *= s; x
x = v * 0; np.add(a * s, s[::-1].sort_index(), out=x); x
r = a * s; r.name = "r"; r.index = [*"abcd"]; r + pd.Series({"c": 1.0}), r.c, len(r), "b" in r
"""
REDUCTIONS = """
(a * gappy).sum(), (a * gappy).mean(), (a * gappy).std(), (a * gappy).var(), (a * gappy).sem()
(a * gappy).min(), (a * gappy).max(), (a * gappy).prod(), (a * gappy).median(), (a * gappy).count()
((gappy - a * s) ** 2).mean(), np.sqrt(np.log(1 + (a * s - late) ** 2)).sum(), (v / gappy).std()
(a * gappy).sum(skipna=False), (a * gappy).std(skipna=False), (v * s).var(ddof=0, skipna=False)
(a * gappy).sum(min_count=4), (a * gappy).prod(min_count=3), (a * s[:1]).std(), (a * s).std(ddof=4)
(a * df).sum(), (a * df).mean(axis=1), (a * df).std(), (a * df).var(axis="columns"), (a * df).max()
(a * df).sum(axis=None), (a * df).mean(axis=None), (a * df).median(axis=1), (a * df).count(1)
(a * df + other).mean().mean(), (a * df + other).std(axis=1).sum(), (a * df + other).min().sum()
np.sum(a * gappy), np.mean(a * gappy)
np.std(v * gappy), np.var(v * gappy, ddof=1), np.max(a * gappy)
np.sum(a * df), np.sum(a * df, axis=0), np.mean(a * df), np.std(a * df, axis=1), np.min(a * df)
np.sum(a=a * gappy), np.prod(a * gappy)
np.ptp(a * s), np.median(a * s), np.nanmean(a * gappy), sum(a * s)
(v * gappy).quantile(), (v * gappy).quantile([0.2, 0.9]), (a * df).quantile([0.3, 0.4], axis=1)
(a * gappy).cumsum(), np.cumprod(a * gappy)
(a * df).cummax(), (a * df).cumsum(axis=1, skipna=False)
(a * gappy).argmax(), np.argmin(a * gappy)
(a * gappy > 0).sum(), (a * df > 0).mean(), (a * s).cummin()
(0 * a * gappy).any(), (0 * a * gappy).any(skipna=False), (a * df).all(), np.any(a * s > 9)
(a * s[:0]).sum(), (a * s[:0]).max(), (a * df[:0]).mean(), (a * s.index).max(), np.sum(a * s.index)
"""
CHOICES = """
(a * s).where(s > 0), (a * s).where(a * s > 0, a), (a * s).where(v > 0, v), (a * s).mask(s > 2, 0)
(a * s).where(late > 1, -a), (a * s).mask(a * late > 1, -a), (a * s).where(s > 2, a * late)
(a * df).where(df > 2, other), (a * df).where(s > 0), (a * df).where(df > 2, a * late, axis=0)
(a * df).clip(df * 1.2), (a * df).mask(a * other > 0, 1)
(a * s).where(lambda r: r > 2, lambda r: r * r)
np.log(a * s).where(s > 0, 0), (a * gappy).fillna(a), (a * gappy).fillna(s), (a * gappy).isna()
a * s.where(s > 0, a), np.exp(a - gappy.fillna(a))
np.where(a * s > 0, a * s, v), np.where(s > 0, a, s[::-1])
(a * gappy).clip(0, 3), (a * s).clip(upper=a), (a * s).clip(3, -a), (a * s).clip(np.nan, 2)
(a * s).clip(gappy), (a * s).clip(upper=late)
(a * s).clip(v, v + 1), (a * df).clip(upper=s, axis=0)
np.clip(s, -a, a), np.clip(a * df, 0, 4)
np.clip(v, s, None), v.clip(0, s), np.clip(s, a_min=v, a_max=9)
np.clip(a=v, a_min=s, a_max=None)
np.fix(a * s), np.flip(a * s), np.isposinf(a * s), np.squeeze(a * df[["x"]]), np.transpose(a * df)
"""
INDEXING = """
(a * s)[20], (a * s)[[40, 10]], (a * s)[1:3]
(a * s)[s > 0], (a * s)[(s > 0)[::-1]], (a * s[1:])[30]
(a * s).loc[30:20], (a * s).iloc[-1], (a * s).iloc[[2, 0]]
(a * s).at[20], (a * s).iat[1], (a * twice)[20]
(a * df)["y"], (a * df).x, (a * df)[["k", "x"]], (a * df)[1:], (a * df)[df.k > 1], (a * df)[df > 2]
(a * df).loc[20], (a * df).loc[20, "y"]
(a * df).loc[:, "x"], (a * df).iloc[1:, [1, 0]], (a * df).iloc[2, 0]
(a * nested)[20], (a * nested).loc[10, "q"], (a * nested).xs("p", level="j"), (a * df).T
(a * s).head(2), (a * df).tail(1)
(a * s).take([3, 0]), np.take(a * s, [1], 0), (a * df).loc[lambda d: d.index > 10]
(a * s).values, (a * df).to_numpy(), (a * gappy).to_numpy(na_value=0), (a * gappy).values.std()
x = (a * s).to_numpy(copy=True); x[0] = a; x, [*(a * df)].index("k")
r = a * s; r[20] = a; r.iloc[0] = 0; r.loc[[40, 30]] = v[:2]; r[99] = v[3]; r
r = a * s; r[r < 0] = a; r.loc[s > 4] = a * late; r
r = a * df; r["z"] = a * late; r["x"] = r.y * r.k; r.loc[20] = v; r.iloc[0, 1:3] = a; r
r = a * df; r[r > 3] = 0; r[r.k < 2] = a; r
r = a * s; q = r[:2]; q.iloc[0] = 0; r.iloc[1] = 1; q, r
np.dot(a * s, s[::-1]), np.linalg.norm(a * s), np.concatenate([a * s, late, v]), np.diff(a * s)
np.subtract.outer(v, s.index), np.interp(a * s, [0, 9], v[:2])
np.zeros_like(a * s), dc.numpy.asarray(a * s), v[s > 0]
dc.numpy.sum(a * gappy), dc.numpy.clip(s, 0, a), dc.numpy.polynomial.chebyshev.chebval(s, v)
"""
STATIC = (ARITHMETIC + REDUCTIONS + CHOICES + INDEXING).replace("\n\n", "\n").strip().split("\n")
BY_VALUE = [
    "r = a * s; r[r > 0], r.loc[r > 0].std(), df[r > 0], s[v * s > 0], (a * df)[v > 0]",
    "(v * s).idxmax(), (a * df).idxmin(), (a * s).loc[(v * s).idxmin()]",
    "r = a * df; r.loc[r.x > 2, 'y'] = a; r",
    "(a * s > 0) | (a * late > 1), (a * s).iloc[np.argsort(v)]",
]


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("source", [*STATIC, *BY_VALUE])
def test_values_and_slopes(source):
    check(source, static=source in STATIC)


@pytest.mark.parametrize(
    "source",
    [
        "(gappy - a * s).std(), (v * s + late).mean(), (a * df * weights).sum(), a * s.index",
        "r = a * df; r[r > 3] = 0; r.clip(-a, 2).where(r.x > 0, a).loc[[20, 10]], r.x > 0",
        "(a * s).iloc[np.argmax(v)], (a * df).iat[np.argmin(v), 0], (v * gappy).cumsum()",
    ],
)
def test_compiled(source):
    check_values(program(source), dc.jit)
    check_slopes(program(source), dc.jit, modes=["reverse"])


@pytest.mark.parametrize(
    "source",
    [
        *("(a * s).rolling(2)", "(a * s).shift()", "(a * df).groupby('k')", "(a * s).tolist()"),
        *("np.asarray(a * s)", "np.argsort(a * s)", "np.add.accumulate(a * s)", "a * s + da[:, 0]"),
        *("da[:, 0] * (a * s)", "(a * s).clip(0, inplace=True)", "(a * df).fillna(weights)"),
        *("s += a; s", "df *= a * df; df", "df['z'] = a * s; df", "pd.Series(a * s)"),
        *("pd.DataFrame({'z': a * s})", "df.mul(a * s, axis=0)", "s.add(a * late, fill_value=0)"),
        *("s.clip(upper=a)", "s.where(s > 0, a * s)", "s @ (a * s)"),
        *("df @ v[:3]", "s.dot(a * s)", "a * gappy.astype('Float64')"),
        *(
            "(a * df).clip(other)",
            "df.apply(lambda c: a * c)",
            "df.mul(a)",
            "df.groupby('k').apply(lambda g: a * g).sum()",
            "dc.State(a * s)",
            "r = a * df; r['flag'] = r.x > 0; r",
            "s.loc[:] = a * s; s",
        ),
    ],
)
def test_all_else_raises_and_names_to_numpy(source):
    with pytest.raises(dc.DualcastError, match=r"\.to_numpy\("):
        dc.vjp(lambda a, v: (program(source)(a, v), a)[1], A, V)


@pytest.mark.parametrize(
    ("source", "error"),
    [
        ("(a * s)[0]", KeyError),
        ("a * s < late", ValueError),
        ("v[:3] * s", ValueError),
        ("bool(a * s)", ValueError),
        ("(a * df).z", AttributeError),
        ("(a * s) @ late", ValueError),
    ],
)
def test_what_pandas_refuses_is_refused(source, error):
    for f in (program(source), dc.jit(program(source))):
        with pytest.raises(error):
            f(A, V)


def test_values_cannot_be_written_through():
    with pytest.raises(dc.TracingError, match="read-only"):
        dc.jit(program("(a * s).values[0] = 1; a"))(A, V)


def test_integers_are_not_divided_by_zero_in_silence():
    counts = pd.Series([3, 4])
    f = dc.jit(lambda k: counts // k)
    assert f(np.array([2, 3])).tolist() == [1, 1]
    with pytest.raises(dc.DTypeError, match="astype"):
        f(np.array([2, 0]))


def test_adapt_lets_the_methods_of_plain_objects_take_traced_values():
    s, df, late = (names()[key] for key in ("s", "df", "late"))

    @dc.adapt
    def f(a, v):
        chosen = s.clip(upper=a), s.where(s > 0, a), df.mul(a * late, axis=0), df.fillna(a)
        return *chosen, df @ v[:3], s.dot(a * s[::-1]), np.array(a * s), np.std(a * df.y), s.clip(0)

    check_values(f, dc.jit)
    check_slopes(f)
