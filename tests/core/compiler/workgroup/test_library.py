"""The library kernels against NumPy, in both geometries and odd shapes and strides."""

import numpy as np
import pytest

from core.compiler.workgroup.support import in_both_geometries, opencl, put
from dualcast._engine.ops import reductions, structure

pytestmark = in_both_geometries


def call(geometry, primitive, *arrays, **params):
    backend = opencl(geometry)
    result = backend.op(primitive)(*(put(backend, x) for x in arrays), **params)
    assert result.strides is None
    return backend.to_numpy(result)


def whole(shape, dtype=np.float32, most=4):
    """Small whole numbers, whose sums are exact in any order."""
    rng = np.random.default_rng(shape)
    return rng.integers(-most, most + 1, shape).astype(dtype)


def assert_identical(actual, expected):
    np.testing.assert_array_equal(actual, expected, strict=True)
    np.testing.assert_array_equal(np.signbit(actual), np.signbit(expected))


PRODUCTS = {
    "one tile": (whole((5, 7)), whole((7, 3))),
    "edge tiles": (whole((37, 19)), whole((19, 45))),
    "large tiles": (whole((200, 9)), whole((9, 70))),
    "split depth": (whole((4, 600)), whole((600, 5))),
    "transposed": (whole((19, 37)).T, whole((45, 19)).T),
    "batched, stepped": (whole((2, 1, 6, 10))[..., ::-2], whole((3, 5, 4), np.float32)[::-1]),
    "float64": (whole((9, 300), float), whole((300, 17), float)),
    "matrix by vector": (whole((40, 70)), whole((70, 1))),
    "no depth": (whole((3, 0)), whole((0, 4))),
    "no rows": (whole((0, 3)), whole((3, 4))),
    "integers": (whole((5, 9), np.int8, 100), whole((9, 4), np.int8, 100)),
    "booleans": (whole((5, 3)) > 0, whole((3, 4)) > 0),
    "negative zeros": (-np.ones((1, 3), np.float32), np.zeros((3, 4), np.float32)),
}


@pytest.mark.parametrize("name", PRODUCTS)
def test_matmul(geometry, name):
    a, b = PRODUCTS[name]
    assert_identical(call(geometry, reductions.matmul, a, b), a @ b)


def test_infinities_do_not_leak_into_a_products_padding(geometry):
    a, b = whole((5, 7)), np.abs(whole((7, 3))) + 1
    a[4, 6] = np.inf
    assert_identical(call(geometry, reductions.matmul, a, b), (a[..., None] * b).sum(1))


def with_specials(x):
    x = x.copy()
    x.flat[::7], x.flat[3::11], x.flat[5::13], x.flat[1::17] = np.nan, -0.0, -np.inf, -np.nan
    return x


LINES = {
    "one": (whole((1,)), 0),
    "short": (with_specials(whole((3, 13))), 1),
    "a run and one": (with_specials(whole((3, 17))), 1),
    "long": (with_specials(whole((2500,), most=50)), 0),
    "middle axis, reversed": (whole((2, 70, 3))[:, ::-1], 1),
    "float64": (with_specials(whole((2, 40), float)), 1),
    "int8": (whole((2, 40), np.int8, 127), 1),
    "uint64": (whole((2, 40), np.uint64), 1),
    "booleans": (whole((2, 40)) > 1, 1),
    "no lines": (whole((0, 4)), 1),
}


@pytest.mark.parametrize("name", LINES)
def test_argsort(geometry, name):
    x, axis = LINES[name]
    expected = np.argsort(x, axis, kind="stable")
    assert_identical(call(geometry, reductions.argsort, x, axis=axis), expected)


@pytest.mark.parametrize("name", ["one", "short", "long", "middle axis, reversed", "booleans"])
def test_argmax_and_argmin(geometry, name):
    x, axis = LINES[name]
    assert_identical(call(geometry, reductions.argmax, x, axis=axis), np.argmax(x, axis))
    if x.ndim > 1:
        assert_identical(call(geometry, reductions.argmin, x, axis=axis), np.argmin(x, axis))


@pytest.mark.parametrize(
    ("x", "axis"),
    [
        (whole((3, 5)), 1),
        (whole((2, 1100, 2))[::-1], 1),
        (np.full(40, -0.0, np.float32), 0),
        (whole((70,), np.int8, 127), 0),
        (whole((70,)) > 3, 0),
    ],
)
def test_cumsum(geometry, x, axis):
    assert_identical(call(geometry, structure.cumsum, x, axis=axis), np.cumsum(x, axis, x.dtype))


SCATTERS = {
    "repeats": (whole((40, 3)), [whole((40,), int, 9)], (7, 3), "add"),
    "two indices": (whole((5, 4)), [whole((5, 1), int), whole((4,), int)], (3, 6), "add"),
    "one entry": (whole((3,)), [np.array(2)], (4, 3), "add"),
    "no entries": (whole((0, 3)), [whole((0,), int)], (2, 3), "add"),
    "popular targets": (whole((1500, 2)), [whole((1500,), int, 2)], (3, 2), "add"),
    "max": (whole((700,), int, 99), [whole((700,), int, 9) * 2], (30,), "max"),
}


@pytest.mark.parametrize("name", SCATTERS)
def test_scatter(geometry, name):
    x, indices, shape, combine = SCATTERS[name]
    expected = np.full(shape, -0.0 if combine == "add" else -1, x.dtype)
    clamped = tuple(np.clip(index, 0, n - 1) for index, n in zip(indices, shape))
    (np.add if combine == "add" else np.maximum).at(expected, clamped, x)
    actual = call(geometry, structure.scatter, x, *indices, shape=shape, combine=combine)
    assert_identical(actual, expected)


def test_a_long_scatter_does_not_drift(geometry):
    x, index = np.full(200_000, 0.1, np.float32), np.arange(200_000) % 2
    sums = call(geometry, structure.scatter, x, index, shape=(2,), combine="add")
    np.testing.assert_allclose(sums, 100_000 * float(x[0]), rtol=2e-7)
