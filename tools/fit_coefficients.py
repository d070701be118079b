"""Fit the polynomials of the vector math and the special functions, and write their tables.

Run ``python tools/fit_coefficients.py [folder]`` after changing a row; it needs mpmath.
Each polynomial is a weighted minimax fit, by Remez's exchange on a grid. The leading
coefficients are rounded one at a time, and the rest fitted again to make up for it.
"""

from __future__ import annotations

import functools
import itertools
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import mpmath as mp

mp.mp.dps = 80
CORE = Path(__file__).parents[1] / "packages/core/src/dualcast"
PRECISIONS = {"float32": 24, "float64": 53}
GRID = 400
ROUNDED_IN_TURN = 4

Function = Callable[[mp.mpf], mp.mpf]


class Fit(NamedTuple):
    """``p`` approximates ``target``; ``weight`` turns its error into the result's relative one."""

    name: str
    formula: str
    target: Function
    weight: Function
    interval: tuple[float, float]
    terms: tuple[int, int]  # in float32 and float64
    #: Where float32 needs less of the interval.
    single_interval: tuple[float, float] | None = None


def odd(name: str, f: Function, limit: float, terms: tuple[int, int], known: int = 1) -> Fit:
    """An odd function whose first ``known`` Taylor terms are kept as they are."""
    series = mp.taylor(f, 0, 2 * known)[1::2]
    head = " + ".join(["x", "x^3 / 3"][:known])

    def target(z: mp.mpf) -> mp.mpf:
        return (f(mp.sqrt(z)) / mp.sqrt(z) - horner(series, z)) / z**known

    return Fit(
        name,
        f"{f.__name__.removeprefix('_')}(x) = {head} + x^{2 * known + 1} p(x^2)",
        target,
        lambda z: z**known * mp.sqrt(z) / f(mp.sqrt(z)),
        (0, limit**2),
        terms,
    )


def named(name: str) -> Function:
    def function(x: mp.mpf) -> mp.mpf:
        return getattr(mp, name)(x)

    function.__name__ = name
    return function


def horner(coefficients: list[mp.mpf], x: mp.mpf) -> mp.mpf:
    total = mp.mpf(0)
    for coefficient in reversed(coefficients):
        total = total * x + coefficient
    return total


def stretched(q: mp.mpf, middle: int = 3) -> mp.mpf:
    """The x for which q is ``(x - middle) / (x + middle)``."""
    return middle * (1 + q) / (1 - q)


def erfcx(x: mp.mpf) -> mp.mpf:
    return mp.exp(x * x) * mp.erfc(x)


def scaled_erfc(q: mp.mpf) -> mp.mpf:
    return (1 + 2 * stretched(q)) * erfcx(stretched(q))


def scaled_erfcx_slope(q: mp.mpf) -> mp.mpf:
    x = stretched(q)
    return (1 + x) ** 2 * (1 / mp.sqrt(mp.pi) - x * erfcx(x))


@functools.cache
def inverse_erf_ratio(w: mp.mpf) -> mp.mpf:
    """``erfinv(x) / x``, for ``w = -log(1 - x^2)``."""
    x = mp.sqrt(-mp.expm1(-w))
    return mp.findroot(lambda z: mp.log(mp.erfc(z) * (1 + x)) + w, mp.sqrt(w)) / x


DIGAMMA_ZERO = mp.findroot(mp.digamma, 1.46)


def digamma_excess(q: mp.mpf) -> mp.mpf:
    x = stretched(q, 2)
    return (mp.digamma(x) - mp.log((1 + x) / (1 + DIGAMMA_ZERO))) * x / (x - DIGAMMA_ZERO)


def log_gamma_excess(t: mp.mpf) -> mp.mpf:
    d = stretched(2 * t)
    return (mp.loggamma(2 + d) - (d + 1.5) * mp.log1p(d / 2)) / d


def relative(name: str, formula: str, target: Function, *rest: Any) -> Fit:
    return Fit(name, formula, target, lambda x: 1 / target(x), *rest)


# A little wider than the exact reductions give, since the quotient is itself rounded.
HALF_LN2, QUARTER_PI, LOG_RATIO = 0.3467, 0.7925, 0.1716

VECTOR_MATH = [
    Fit(
        "EXP",
        "exp(x) = 1 + x p(x)",
        lambda x: mp.expm1(x) / x,
        lambda x: x / mp.exp(x),
        (-HALF_LN2, HALF_LN2),
        (5, 11),
    ),
    Fit(
        "EXP2",
        "2^x = 1 + x p(x)",
        lambda x: (2**x - 1) / x,
        lambda x: x / 2**x,
        (-0.5, 0.5),
        (5, 11),
    ),
    Fit(
        "EXPM1",
        "expm1(x) = x + x^2 p(x)",
        lambda x: (mp.expm1(x) - x) / x**2,
        lambda x: x**2 / mp.expm1(x),
        (-HALF_LN2, HALF_LN2),
        (5, 11),
    ),
    odd("TANH", named("tanh"), HALF_LN2 / 2, (2, 6)),
    odd("SINH", named("sinh"), 1, (3, 7)),
    odd("ATANH", named("atanh"), LOG_RATIO, (3, 7)),
    odd("ATANH_TAIL", named("atanh"), LOG_RATIO, (3, 8), known=2),
    odd("SIN", named("sin"), QUARTER_PI, (3, 6)),
    Fit(
        "COS",
        "cos(x) = 1 + x^2 p(x^2)",
        lambda z: (mp.cos(mp.sqrt(z)) - 1) / z,
        lambda z: z / mp.cos(mp.sqrt(z)),
        (0, QUARTER_PI**2),
        (3, 6),
    ),
    odd("TAN", named("tan"), QUARTER_PI, (7, 15)),
    odd("ASIN", named("asin"), 0.5, (5, 12)),
    odd("ATAN", named("atan"), 1, (10, 22)),
    Fit(
        "CBRT",
        "cbrt(1 + x) = p(x), to half the precision",
        lambda x: mp.cbrt(1 + x),
        lambda x: 1 / mp.cbrt(1 + x),
        (-0.293, 0.4143),
        (5, 11),
    ),
    Fit(
        "ERF",
        "erf(x) = x + x p(x^2)",
        lambda z: mp.erf(mp.sqrt(z)) / mp.sqrt(z) - 1,
        lambda z: mp.sqrt(z) / mp.erf(mp.sqrt(z)),
        (0, 1),
        (6, 12),
    ),
    Fit(
        "ERF_TAIL",
        "erf(1 + x) = 1 - exp(p(x))",
        lambda x: mp.log(mp.erfc(1 + x)),
        lambda x: mp.erfc(1 + x),
        (0, 5),
        (7, 18),
        single_interval=(0, 3),
    ),
    Fit(
        "ERFC",
        "erfc(x) = exp(-x^2) (1 + p((x - 3) / (x + 3))) / (1 + 2 x)",
        lambda q: scaled_erfc(q) - 1,
        lambda q: 1 / scaled_erfc(q),
        (-1, 0.807),
        (10, 23),
        single_interval=(-1, 0.56),
    ),
]
SPECIAL = [
    Fit(
        "ERFCX",
        "erfcx(x) = (1/2 + s p(2 s - 1)) / (1/2 + x), with s = x / (x + 3)",
        lambda q: (scaled_erfc(q) - 1) / (1 + q),
        lambda q: (1 + q) / scaled_erfc(q),
        (-1, 1),
        (11, 23),
    ),
    relative(
        "ERFCX_SLOPE",
        "erfcx'(x) = -2 p((x - 3) / (x + 3)) / (1 + x)^2",
        scaled_erfcx_slope,
        (-1, 1),
        (13, 26),
    ),
    relative(
        "ERFINV",
        "erfinv(x) = x p(w - 5/2), with w = -log(1 - x^2) below 5",
        lambda t: inverse_erf_ratio(t + 2.5),
        (-2.5, 2.5),
        (10, 22),
    ),
    relative(
        "ERFINV_TAIL",
        "erfinv(x) = x p(sqrt(w) - 7/2), for w from 5 to 25",
        lambda t: inverse_erf_ratio((t + 3.5) ** 2),
        (-1.264, 1.5),
        (11, 26),
    ),
    relative(
        "ERFINV_END",
        "erfinv(x) = x sqrt(w) p(w^(-1/4) - 5/16), for w from 25 on",
        lambda t: inverse_erf_ratio((t + 0.3125) ** -4) * (t + 0.3125) ** 2,
        (-0.1212, 0.1348),
        (5, 21),
        (0, 0.1348),
    ),
    relative(
        "LGAMMA",
        "lgamma(2 + d) = (d + 3/2) log(1 + d / 2) + d p(d / (d + 3) - 1/2), for d from -1/2 on",
        log_gamma_excess,
        (-0.7, 0.5),
        (8, 18),
    ),
    relative(
        "DIGAMMA",
        "digamma(x) = log((1 + x) / (1 + z)) + (1 - z / x) p((x - 2) / (x + 2)), z being its zero",
        digamma_excess,
        (-1, 1),
        (10, 22),
    ),
]
FITS = {"_compiler/math": VECTOR_MATH, "_engine/ops/special": SPECIAL}


def alternating_peaks(errors: list[mp.mpf], level: mp.mpf, count: int) -> list[int]:
    # Peaks under the last level are passed over, so the level rises and the exchange ends.
    high = [i for i, error in enumerate(errors) if abs(error) > 0.9999 * abs(level)]
    runs = itertools.groupby(high, key=lambda i: errors[i] > 0)
    peaks = [max(run, key=lambda i: abs(errors[i])) for _, run in runs]
    while len(peaks) > count:
        peaks.pop(0 if abs(errors[peaks[0]]) < abs(errors[peaks[-1]]) else -1)
    return peaks


def remez(xs: list[mp.mpf], ys: list[mp.mpf], weights: list[mp.mpf], terms: int) -> list[mp.mpf]:
    peaks = [(2 * i + 1) * len(xs) // (2 * terms + 2) for i in range(terms + 1)]
    while True:
        rows = [
            [*(xs[i] ** j for j in range(terms)), (-1) ** n / weights[i]]
            for n, i in enumerate(peaks)
        ]
        *coefficients, level = mp.lu_solve(mp.matrix(rows), mp.matrix([ys[i] for i in peaks]))
        errors = [(horner(coefficients, x) - y) * w for x, y, w in zip(xs, ys, weights)]
        if max(map(abs, errors)) < 1.001 * abs(level):
            return coefficients
        peaks = alternating_peaks(errors, level, terms + 1)


def rounded(value: mp.mpf, bits: int) -> mp.mpf:
    with mp.workprec(bits):
        return +value


def fit(row: Fit, terms: int, bits: int) -> tuple[list[mp.mpf], mp.mpf]:
    """The coefficients, lowest first, and the worst relative error in units of 2^-bits."""
    low, high = row.single_interval if bits == 24 and row.single_interval else row.interval
    xs = [low + (high - low) * mp.sin(mp.pi * (i + 0.5) / (2 * GRID)) ** 2 for i in range(GRID)]
    targets, weights = [row.target(x) for x in xs], [abs(row.weight(x)) for x in xs]
    found: list[mp.mpf] = []
    while len(found) < terms:
        done = len(found)
        rest = [(y - horner(found, x)) / x**done for x, y in zip(xs, targets)]
        best = remez(xs, rest, [w * abs(x) ** done for x, w in zip(xs, weights)], terms - done)
        found += [rounded(c, bits) for c in (best[:1] if done < ROUNDED_IN_TURN else best)]
    error = max(abs(horner(found, x) - y) * w for x, y, w in zip(xs, targets, weights))
    return found, error * 2**bits


def table(row: Fit) -> list[str]:
    lines = ["", f"#: {row.formula}", f"{row.name} = {{"]
    for (dtype, bits), terms in zip(PRECISIONS.items(), row.terms):
        coefficients, error = fit(row, terms, bits)
        print(f"{row.name:12} {dtype} {terms:3} terms, error {mp.nstr(error, 2)}")
        lines.append(f'    "{dtype}": (  # error {mp.nstr(error, 2)}')
        lines += [f"        {float(c)!r}," for c in coefficients]
        lines.append("    ),")
    return [*lines, "}"]


HEADER = '''"""Minimax polynomials, lowest power first. Written by tools/fit_coefficients.py.

Each error is the worst relative one before any rounding of arithmetic, in units of 2^-24 for
float32 and 2^-53 for float64.
"""'''

if __name__ == "__main__":
    for folder in sys.argv[1:] or FITS:
        lines = [HEADER, *(line for row in FITS[folder] for line in table(row)), ""]
        (CORE / folder / "coefficients.py").write_text("\n".join(lines))
