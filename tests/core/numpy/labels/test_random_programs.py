"""Random chains of operations on labelled data, against the library and finite differences."""

import os
import random

import numpy as np
import pytest

from core.numpy.labels.support import A, V, as_aux, check_slopes, check_values, pd, xr

#: ``r`` is the last result, ``q`` an earlier one, and ``x`` plain data.
SHARED = """
{r} + {x}; {x} - {r}; {r} * {x}; {x} / (2 + {r} ** 2); {r} * {q}; {r} - v[1]; np.sin({r})
np.hypot({x}, {r}); np.maximum({r}, {x}); np.fmin({x}, {r}); {r}.where({x} > 0); {r}.T
{r}.where({q} > 0.1, a); {r}.clip(-0.4, a / 2); {r}.fillna(v[0]); {r}[::-1]; {r}[1:]
{r} - {r}.mean(); {r} * {q}.var(); {r} + np.sum({q}); {r} * np.var({q}); {r} - {q}.max()
{r} + {q}.median(); {r} * ({q} > 0.1)
"""
PANDAS = """\
{r}.mask({x} > 0, {q}); {r}.where({q} > 0.1, {x}, axis=0); {r}.cumsum(); {r}.cummax()
{r}.clip({x}.T.sum() if {x}.ndim > 1 else {x}, axis=0); {r}.sub({x}, fill_value=a)
{r}.rmul({x}, axis=0); {r}.var(axis=1); {r}.sum(min_count=1); {r}.min(axis=0); {r}.quantile(0.3)
{r}.loc[{r}.index[::2]]; {r}[{r} > 0.1]; {r}.iloc[:, 0]; {r}.__iadd__({x})
"""
XARRAY = """\
{r}.mean("i"); {r}.var("j", ddof=1); {r}.sum("i", min_count=1); {r}.cumsum("j"); {r}.min("j")
{r}.isel(i=0, drop=True); {r}.sel(j={r}.j[::2]); xr.where({r} > 0.1, {q}, a); {r}.clip(max={x})
"""
STEPS = {"pandas": SHARED + PANDAS, "xarray": SHARED + XARRAY}


def labelled(library, rng):
    """Data with gaps, and with labels that are shuffled, offset and for pandas repeated."""
    draw = rng.choices if library == "pandas" and rng.random() < 0.15 else rng.sample
    axes = {
        name: draw(range(5), k=rng.randint(3, 5)) for name in rng.choice(["i", "j", "ij", "ji"])
    }
    shape = [*map(len, axes.values())]
    cells = [rng.gauss(0, 1) if rng.random() < 0.9 else np.nan for _ in range(np.prod(shape))]
    values = np.reshape(cells, shape)
    if library == "xarray":
        return xr.DataArray(values, axes, [*axes])
    return (pd.Series if len(axes) == 1 else pd.DataFrame)(values, *axes.values())


def random_program(library, seed):
    rng = random.Random(seed)
    data = {f"x{i}": labelled(library, rng) for i in range(4)}
    steps, choices = ["a * x0", "x1 + v[2]"], STEPS[library].strip().replace("\n", "; ").split("; ")

    def f(a, v):
        scope = {"np": np, "xr": xr, "a": a, "v": v, **data}
        for i, step in enumerate(steps):
            scope[f"r{i}"] = result = eval(step, scope)
        return result

    while len(steps) < 7:
        names = {"r": f"r{len(steps) - 1}", "q": f"r{rng.randrange(len(steps))}"}
        steps.append(rng.choice(choices).format(x=rng.choice([*data]), **names))
        try:
            usable = np.ndim(result := f(A, V)) and np.isfinite(result.to_numpy()).sum() > 1
        except Exception:  # the library refuses this step
            usable = False
        if not usable:
            steps.pop()
            if rng.random() < 0.05:
                steps.append(f"a * {rng.choice([*data])}")
    print(*steps, sep="\n")
    return f


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("library", STEPS)
@pytest.mark.parametrize("seed", range(int(os.environ.get("DUALCAST_PROGRAMS", "10"))))
def test_random_program(library, seed):
    f = random_program(library, seed)
    check_values(f, as_aux)
    check_slopes(f)
