"""Each basic operation on every dtype's edge cases equals NumPy, and sums do not drift."""

import numpy as np
import pytest

from core.compiler.test_operations import BITWISE, COMPARISONS, FLOATS, INTEGERS, edges, pairs
from core.compiler.workgroup.support import assert_same, in_both_geometries, opencl, run
from dualcast._engine.ops import scalar as s
from dualcast._engine.ops import structure as st
from dualcast._engine.ops.chain import add, convert, scale, select


@in_both_geometries
@pytest.mark.parametrize("dtype", FLOATS)
def test_floats(geometry, dtype):
    unary = [s.negative, s.square, s.absolute, s.sign, s.sqrt, s.floor, s.ceil, s.trunc, s.rint]
    unary += [s.isnan, s.isinf, s.isfinite, s.signbit]
    binary = [add, s.subtract, s.multiply, s.divide, s.copysign, scale, *COMPARISONS]

    def rows(a, b):
        extremes = [s.absolute(f(a, b)) for f in (s.maximum, s.minimum)]  # either zero may win
        return [*(f(a) for f in unary), *(f(a, b) for f in binary), *extremes, scale(a, b + 0.0)]

    assert_same(opencl(geometry), rows, *pairs(dtype), zeros_too=True)


@pytest.mark.parametrize(
    ("geometry", "dtype"), [*(("gpu", dtype) for dtype in INTEGERS), ("cpu", "int8")]
)
def test_integers(geometry, dtype):
    unary = [s.negative, s.square, s.absolute, s.sign, s.invert]
    binary = [add, s.subtract, s.multiply, s.maximum, s.minimum, *COMPARISONS, *BITWISE]
    binary += [s.floor_divide, s.remainder, s.fmod, s.left_shift, s.right_shift]
    info = np.iinfo(dtype)

    def rows(a, b):
        by_literals = [s.floor_divide(a, 3), s.less(a, info.max), s.maximum(a, info.min) ^ info.min]
        return [*(f(a) for f in unary), *(f(a, b) for f in binary), *by_literals]

    assert_same(opencl(geometry), rows, *pairs(dtype))


@in_both_geometries
def test_booleans(geometry):
    binary = [add, s.multiply, s.maximum, s.minimum, *COMPARISONS, *BITWISE]
    rows = lambda a, b: [s.invert(a), select(a, b, ~b), *(f(a, b) for f in binary)]
    assert_same(opencl(geometry), rows, *np.tile(pairs("bool"), 5))


def test_conversions():
    def to(x, *targets):
        return [convert(x, dtype=np.dtype(target)) for target in targets]

    def function(small, negative, huge, special, signed, unsigned):
        outs = [*to(small, *INTEGERS), *to(negative, *INTEGERS[:4]), *to(huge, "uint64")]
        everything = "bool", "int8", "uint32", "int64", *FLOATS
        return [
            *outs,
            *to(special, "bool", "float32"),
            *to(signed, *everything),
            *to(unsigned, *everything),
        ]

    small, negative = np.float32([0, 0.9, 1.5, 100.7, 127]), np.array([-0.9, -1.5, -128])
    args = small, negative, np.array([2.0**63 * 1.5]), *map(edges, ["float64", "int32", "uint64"])
    assert_same(opencl("gpu"), function, *(np.resize(x, 24) for x in args))


@in_both_geometries
def test_products_are_not_contracted_and_constants_are_exact(geometry):
    def function(*xs):
        constants = [1 / 7, 1e-42, 3e38, -np.inf]
        return [y for a in xs for y in [a * a + a, a / 3, *(a * c for c in constants)]]

    x = np.random.default_rng(0).standard_normal(1000)
    assert_same(opencl(geometry), function, x, x.astype(np.float32))


@in_both_geometries
@pytest.mark.parametrize("shape", [(1 << 22,), (1 << 18, 20)])
def test_long_float32_sums_do_not_drift_without_float64(geometry, shape):
    x = np.full(shape, 0.1, np.float32)
    (total,) = run(opencl(geometry, float64=False), lambda x: [st.sum_(x, axes=(0,))], x)
    np.testing.assert_allclose(total, x.sum(0, np.float64), rtol=2e-7)


def test_the_math_library_without_float64():
    rows = [s.sin, s.tan, s.exp, s.log, s.erf, s.lgamma, s.gamma, lambda x: s.fmod(x * 1e9, 7)]
    x = np.float32([0.1, 0.7, 3.5, 20, 3e5, 1e20])
    backend = opencl("cpu", float64=False)
    with np.errstate(over="ignore"):
        for row, out in zip(rows, run(backend, lambda x: [f(x) for f in rows], x)):
            np.testing.assert_allclose(out, row(x), rtol=3e-6)
    assert not any("double" in source for source in backend.sources)
