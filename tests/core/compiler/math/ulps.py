"""Measuring the compiled math in units in the last place, against wider arithmetic.

For a denser sweep than the tests make, run ``python tests/core/compiler/math/ulps.py [name ...]``.
"""

import functools
import sys

import mpmath
import numpy as np
import scipy.special

from dualcast._backend.registry import backend_of
from dualcast._base.types import ArrayType
from dualcast._compiler.program import compile_graph
from dualcast._engine.ops import scalar
from dualcast._engine.stage import trace_closed

DTYPES = [np.dtype(np.float32), np.dtype(np.float64)]
TRIGONOMETRIC = ["sin", "cos", "tan"]
UNARY = [
    *("exp", "exp2", "expm1", "logistic", "sinh", "cosh", "tanh", "cbrt", "erf", "erfc"),
    *("log", "log2", "log10", "log1p", "arcsinh", "arccosh", "arctanh"),
    *(*TRIGONOMETRIC, "arcsin", "arccos", "arctan"),
]
BINARY = ["power", "hypot", "arctan2", "logaddexp"]
DIVISIONS = ["fmod", "remainder", "floor_divide"]
#: Every call is cut into blocks of one size, so that each function compiles once.
BLOCK = 1 << 14


@functools.cache
def _program(name, dtype):
    row = getattr(scalar, name)
    graph = trace_closed(lambda *xs: [row(*xs)], [ArrayType((BLOCK,), dtype)] * len(row.slopes))
    return compile_graph(graph, backend_of([np.zeros(1)]))


def compiled(name, *args):
    size, program = args[0].size, _program(name, args[0].dtype)
    blocks = zip(*(np.pad(x, (0, -size % BLOCK), "edge").reshape(-1, BLOCK) for x in args))
    return np.concatenate([program(block)[0] for block in blocks])[:size]


def _by_mpmath(name, x):
    def one(value):
        with mpmath.workprec(80):
            return np.longdouble(mpmath.nstr(getattr(mpmath, name)(value), 24))

    result = getattr(scipy.special, name)(x).astype(np.longdouble)
    hard = (abs(x) > 0) & (abs(x) < 30)
    result[hard] = [one(value) for value in x[hard].tolist()]
    return result


def reference(name, *args):
    """The function in float64 for float32 arguments, and in long double for float64."""
    single = args[0].dtype == np.float32
    wide = [x.astype(np.float64 if single else np.longdouble) for x in args]
    with np.errstate(all="ignore"):
        if name in ("erf", "erfc"):
            return getattr(scipy.special, name)(*wide) if single else _by_mpmath(name, *args)
        if name == "logistic":
            return 1 / (1 + np.exp(-wide[0]))
        return getattr(np, name)(*wide)


def errors(name, *args):
    """Each result's error in ULP; infinite where a NaN, an infinity or a zero's sign is wrong."""
    got, exact = compiled(name, *args), reference(name, *args)
    info = np.finfo(got.dtype)
    with np.errstate(all="ignore"):
        rounded, size = exact.astype(got.dtype), abs(exact)
        if name == "logaddexp":  # its last addition can cancel, as NumPy's does
            larger = np.maximum(*args)
            size = np.fmax.reduce([size, abs(larger), abs(exact - larger)])
        exponent = np.frexp(np.clip(size, info.smallest_normal, info.max))[1]
        error = abs(got - exact) / np.ldexp(exact.dtype.type(1), exponent - 1 - info.nmant)
    error = np.where(np.isfinite(error) & np.isfinite(rounded), error, np.inf)
    error[~np.isfinite(got) & ((got == rounded) | (np.isnan(got) & np.isnan(exact)))] = 0
    error[(exact == 0) & ((got != 0) | (np.signbit(got) != np.signbit(exact)))] = np.inf
    return error


def special_values(dtype):
    info = np.finfo(dtype)
    ends = [info.smallest_subnormal, info.smallest_normal, info.max, np.inf, np.nan]
    near_one = [1 - info.epsneg, 1, 1 + info.eps]
    integers = [2, 3, 1 / info.eps + 1, 2 / info.eps]
    values = np.array([0, 0.5, 2.5, *near_one, *integers, *ends], dtype)
    return np.concatenate([values, -values])


def _spread(rng, dtype, count):
    """Every exponent, ordinary magnitudes, the neighbourhood of 1, and the edges of overflow."""
    info, n = np.finfo(dtype), count // 6
    top = np.log(info.max)
    magnitudes = [
        rng.integers(0, dtype.type(np.inf).view(f"u{dtype.itemsize}"), n, f"u{dtype.itemsize}"),
        2 ** rng.uniform(-30, 45, n),
        rng.uniform(0, 2, n),
        rng.uniform(0, 30, n),
        1 + rng.uniform(-1, 1, n) * 2 ** rng.uniform(-info.nmant, 0, n),
        rng.uniform(0, 1.8 * top, n),
    ]
    magnitudes[0] = magnitudes[0].view(dtype)
    return (np.concatenate(magnitudes) * rng.choice([-1, 1], 6 * n)).astype(dtype)


def samples(name, dtype, count, seed=0):
    rng = np.random.default_rng(seed)
    x = _spread(rng, dtype, count)
    if name in TRIGONOMETRIC:  # where the reduction cancels most
        turns = np.rint(2 ** rng.uniform(0, 42, count // 4))
        return [np.concatenate([x, (turns * np.pi / 2).astype(dtype)])]
    if name in UNARY:
        return [x]
    with np.errstate(all="ignore"):
        if name == "power":  # exponents that spread the results over the whole range
            related = rng.uniform(-1.2, 1.05, x.size) * np.log(np.finfo(dtype).max) / np.log(abs(x))
            related = np.where(x < 0, np.rint(related), related)
        else:
            related = x * rng.uniform(-3, 3, x.size)
        return [np.tile(x, 2), np.concatenate([related.astype(dtype), rng.permutation(x)])]


def worst(name, args):
    """The largest error, and the arguments that give it."""
    error = errors(name, *args)
    index = error.argmax()
    return float(error[index]), [x[index] for x in args]


if __name__ == "__main__":
    for name in sys.argv[1:] or UNARY + BINARY:
        for dtype in DTYPES:
            slow = name.startswith("erf") and dtype == np.float64
            error, where = worst(name, samples(name, dtype, 30_000 if slow else 3_000_000))
            print(f"{name:10} {dtype}  {error:5.2f} ULP at", *where)
