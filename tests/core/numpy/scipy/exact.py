"""The special functions and their first two derivatives in mpmath, and where to try them.

For a denser sweep than the tests make, run ``python tests/core/numpy/scipy/exact.py [name ...]``.
"""

import functools
import sys

import mpmath as mp
import numpy as np

import dualcast as dc


def inverse_of(function):
    """Newton's method from the value under test, which therefore only speeds it up."""

    def solve(y):
        z = mp.mpf(float(getattr(dc.special, function)(float(y))))
        for _ in range(5):
            value, slope, _ = FUNCTIONS[INVERSES[function]][0](z)
            z -= (value - y) / slope
        _, slope, bend = FUNCTIONS[INVERSES[function]][0](z)
        return z, 1 / slope, -bend / slope**3

    return solve


def erf(x):
    slope = 2 / mp.sqrt(mp.pi) * mp.exp(-x * x)
    return mp.erf(x), slope, -2 * x * slope


def erfc(x):
    return mp.erfc(x), *(-d for d in erf(x)[1:])


def erfcx(x):
    y = mp.exp(x * x) * mp.erfc(x)
    slope = 2 * x * y - 2 / mp.sqrt(mp.pi)
    return y, slope, 2 * y + 2 * x * slope


def ndtr(x):
    return mp.ncdf(x), mp.npdf(x), -x * mp.npdf(x)


def log_ndtr(x):
    hazard = mp.npdf(x) / mp.ncdf(x)
    return mp.log(mp.ncdf(x)) if x < 0 else mp.log1p(-mp.ncdf(-x)), hazard, -hazard * (x + hazard)


def expit(x):
    y, rest = mp.sigmoid(x), mp.sigmoid(-x)
    return y, y * rest, -y * rest * mp.tanh(x / 2)


def log_expit(x):
    return -mp.log1p(mp.exp(-x)), mp.sigmoid(-x), -expit(x)[1]


def logit(p):
    return mp.log(p / (1 - p)), 1 / (p * (1 - p)), (2 * p - 1) / (p * (1 - p)) ** 2


def exprel(x):
    return [mp.hyp1f1(1 + k, 2 + k, x) / (1 + k) for k in range(3)]


def polygammas(x, first):
    return [mp.psi(n, x) if n >= 0 else mp.loggamma(x).real for n in range(first, first + 3)]


def betaln(x):
    _, slope, bend = (a - b for a, b in zip(polygammas(x, -1), polygammas(x + 2.5, -1)))
    return mp.log(mp.beta(x, 2.5)), slope, bend


def bessel(order, scaled):
    def jet(x):
        i = [mp.besseli(abs(n), x).real for n in range(order - 2, order + 3)]
        y, slope, bend = i[2], (i[1] + i[3]) / 2, (i[0] + 2 * i[2] + i[4]) / 4
        sign, size = scaled * mp.sign(x), mp.exp(-scaled * abs(x))
        return size * y, size * (slope - sign * y), size * (bend - 2 * sign * slope + scaled * y)

    return jet


def powers(low, high, sign=1, around=0):
    return lambda rng, n: around + sign * 10 ** rng.uniform(low, high, n)


def even(low, high):
    return lambda rng, n: rng.uniform(low, high, n)


INVERSES = {"ndtri": "ndtr", "erfinv": "erf", "erfcinv": "erfc"}
TINY = powers(-30, 0, -1)
ENDS = [
    even(0, 1),
    powers(-320, -40),
    powers(-45, 0),
    powers(-16, 0, -1, 1),
    powers(-9, -1, 1, 0.5),
]
FAR = [even(-11, 11), even(8, 25), even(-95, 95), TINY]

#: Each function's (value, slope, second derivative), and the ranges that points are drawn from.
FUNCTIONS = {
    "erf": (erf, [even(-3, 3), even(2, 11), even(-28, -10), TINY]),
    "erfc": (erfc, [even(-3, 3), even(2, 11), even(10, 28), TINY]),
    "erfcx": (erfcx, [even(-1, 4), even(-10, 0), even(-27, 30), powers(1, 18), TINY]),
    "ndtr": (ndtr, [even(-3, 3), even(-15, 15), even(-39, -14), TINY]),
    "log_ndtr": (log_ndtr, [even(-4, 2), even(-15, 15), even(14, 39), powers(1, 18, -1)]),
    "ndtri": (inverse_of("ndtri"), ENDS),
    "erfinv": (inverse_of("erfinv"), [even(-1, 1), powers(-16, 0, -1, 1), TINY]),
    "erfcinv": (inverse_of("erfcinv"), [*ENDS, powers(-15, 0, -1, 2)]),
    "expit": (expit, [even(-3, 3), even(-105, 105), even(-750, 750), TINY]),
    "log_expit": (log_expit, [even(-3, 3), even(-105, 105), even(-750, 750)]),
    "logit": (logit, ENDS),
    "exprel": (exprel, [even(-3, 3), even(-80, 80), powers(1, 9, -1), TINY]),
    "entr": (lambda x: (-x * mp.log(x), -1 - mp.log(x), -1 / x), [even(0.5, 3), powers(-45, 30)]),
    "gammaln": (lambda x: polygammas(x, -1), [even(0, 3), even(2, 12), powers(-30, 30)]),
    "digamma": (
        lambda x: polygammas(x, 0),
        [even(0, 3), even(2, 12), powers(-30, 30), powers(-15, -1, 1, 1.4616321449683622)],
    ),
    "xlogy": (
        lambda x: (x * mp.log(x / 4), 1 + mp.log(x / 4), 1 / x),
        [even(2, 9), powers(-15, 15)],
    ),
    "xlog1py": (
        lambda x: (x * mp.log1p(x), mp.log1p(x) + x / (1 + x), (2 + x) / (1 + x) ** 2),
        [even(-1, 3), powers(-15, 15)],
    ),
    "rel_entr": (
        lambda x: (3 * mp.log(3 / x), -3 / x, 3 / x**2),
        [powers(-15, 15), powers(-6, 0, 1, 3)],
    ),
    "betaln": (betaln, [even(2, 30), powers(-9, -1), powers(1, 9)]),
    "i0": (bessel(0, False), [*FAR, even(700, 720)]),
    "i1": (bessel(1, False), [*FAR, even(-720, -700)]),
    "i0e": (bessel(0, True), [*FAR, powers(1, 18)]),
    "i1e": (bessel(1, True), [*FAR, powers(1, 18, -1)]),
}

#: Functions of two arguments, along a line.
SECTIONS = {
    "xlogy": lambda x: dc.special.xlogy(x, x / 4),
    "xlog1py": lambda x: dc.special.xlog1py(x, x),
    "rel_entr": lambda x: dc.special.rel_entr(3, x),
    "betaln": lambda x: dc.special.betaln(x, 2.5),
}


def function_named(name):
    return SECTIONS.get(name) or getattr(dc.special, name)


@functools.cache
def table(name, dtype, count):
    """Points, and the exact value and derivatives at each."""
    exact, ranges = FUNCTIONS[name]
    rng = np.random.default_rng(0)
    x = np.concatenate([draw(rng, count) for draw in ranges]).astype(dtype)
    x = x[(x != 0) & (x != 1) & (x != 2)]
    with mp.workdps(140):
        return x, [*zip(*(exact(mp.mpf(point)) for point in x.tolist()))]


def slope_of(function, mode):
    if mode == "forward":
        return lambda x: dc.jvp(function, (x,), (np.ones_like(x),))[1]
    return lambda x: dc.vjp(function, x)[1](np.ones_like(x))[0]


def jet_of(function, inner="forward", outer="reverse"):
    first = slope_of(function, inner)
    return lambda x: (function(x), first(x), slope_of(first, outer)(x))


def ulps(found, exact):
    """The error in units of the last place. Infinite where one overflows and the other does not."""
    info = np.finfo(found.dtype)
    if abs(exact) > float(info.max) or not np.isfinite(found):
        return 0 if abs(exact) > float(info.max) and found == mp.sign(exact) * mp.inf else np.inf
    size = max(abs(exact), float(info.smallest_normal))
    return float(abs(float(found) - exact) / size / float(info.eps))


if __name__ == "__main__":
    for name in sys.argv[1:] or FUNCTIONS:
        for dtype in (np.float32, np.float64):
            x, exact = table(name, dtype, 150)
            for how in (lambda f: f, dc.jit):
                with np.errstate(all="ignore"):
                    found = how(jet_of(function_named(name)))(x)
                errors = [np.array([*map(ulps, *pair)]) for pair in zip(found, exact)]
                worst = [f"{e.max():8.3g} at {x[e.argmax()]:<11.5g}" for e in errors]
                print(f"{name:10}", dtype.__name__, *worst)
