"""Every ufunc that NumPy has for complex numbers, compiled, against NumPy."""

import itertools

import numpy as np
import pytest

import dualcast as dc
from core.engine.complexes.support import both_precisions, grid, sample
from dualcast.testing import check_grads
from gradients import assert_close

UFUNCS = {f for f in vars(np).values() if isinstance(f, np.ufunc) and f.signature is None}
UNARY, BINARY = (
    sorted(f.__name__ for f in UFUNCS if any(t.startswith(start) for t in f.types))
    for start in ("D->", "DD->")
)
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def extremes(dtype):
    limits = np.finfo(dtype)
    small = [0, limits.smallest_subnormal * 3, limits.tiny, 1e-20, 1e-5]
    large = [30, np.log(limits.max) + 0.3, 1e18, limits.max / 3, limits.max * 0.9]
    return grid([*small, 0.3, 0.6, 0.8, 1, 1 + limits.eps, 2, *large, np.inf, np.nan], dtype)


def assert_as_numpy(found, expected, judged, floor=0.0):
    """Each part to rounding in the whole number's size, and with the sign of its zero."""
    assert found.dtype == expected.dtype
    if expected.dtype == bool:
        return np.testing.assert_array_equal(found, expected)
    found, expected, limits = found[judged], expected[judged], np.finfo(found.dtype)
    size = np.maximum(*[np.nan_to_num(abs(x), posinf=0) for x in (expected.real, expected.imag)])
    for a, b in ((found.real, expected.real), (found.imag, expected.imag)):
        near = np.isclose(a, b, 0, 16 * limits.eps * (size + floor) + limits.tiny, equal_nan=True)
        assert near.all(), (found[~near], expected[~near])
        zeros = (a == 0) & (b == 0)
        assert floor or (np.signbit(a) == np.signbit(b))[zeros].all()


@pytest.mark.parametrize("dtype", both_precisions)
@pytest.mark.parametrize("name", UNARY)
def test_cuts_zeros_and_the_ends_of_the_range(name, dtype):
    f, z = getattr(np, name), extremes(dtype)
    expected, judged = f(z), np.isfinite(z)
    if name in ("expm1", "log1p", "square", "reciprocal", "sign"):  # NumPy's overflow on the way
        judged &= np.isfinite(expected) & (abs(z) < np.finfo(dtype).max / 2)
    found = dc.jit(lambda z: f(z))(z)
    assert_as_numpy(found, expected, judged, floor=name == "log1p")  # NumPy rounds 1 + z


@pytest.mark.parametrize("name", ["sqrt", "exp", "log", "tanh", "arccos", "arctanh", "absolute"])
def test_infinities_and_nan(name):
    f, z = getattr(np, name), grid([0, 2, np.inf, np.nan], complex)
    if name == "arccos" and np.lib.NumpyVersion(np.__version__) < "2.4.0":
        z = z[~(np.isinf(z.real) & np.isnan(z.imag))]  # C leaves a sign open, and NumPy's changed
    assert_as_numpy(dc.jit(lambda z: f(z))(z), f(z), ..., floor=1)


@pytest.mark.parametrize("dtype", both_precisions)
@pytest.mark.parametrize("name", BINARY)
def test_pairs_of_numbers(name, dtype):
    f, points = getattr(np, name), grid([0, 0.5, 1, 2], dtype)
    if not name.endswith(("multiply", "divide", "power")):
        points = np.append(points, grid([1, np.inf, np.nan], dtype))
    a, b = np.broadcast_arrays(points[:, None], points)
    ties_or_roots = name.endswith(("power", "max", "min", "imum"))
    assert_as_numpy(dc.jit(lambda a, b: f(a, b))(a, b), f(a, b), ..., floor=ties_or_roots)


@pytest.mark.parametrize("dtype", both_precisions)
def test_no_needless_overflow(dtype):
    huge, tiny = (
        np.array([1 + 1j], dtype) * x for x in (np.finfo(dtype).max, np.finfo(dtype).tiny)
    )
    f = lambda h, t: [h / h, t / t, t / 64 / (t / 64), np.sign(h) ** 2, h**0.25 / np.sqrt(h**0.5)]
    assert_close(np.ravel(dc.jit(f)(huge, tiny)), [1, 1, 1, 1j, 1], rtol=1e-5)


def test_whole_powers_are_exact():
    assert dc.jit(lambda z, p: z**p)(np.array(1j), np.arange(-2, 5)).tolist() == [
        *(-1, -1j, 1, 1j, -1, -1j, 1)
    ]
    slopes = dc.jvp(lambda z: z ** np.arange(4), (0j,), (1,))[1]
    assert slopes.tolist() == [0, 1, 0, 0]


SMOOTH = [n for n in UNARY + BINARY if getattr(np, n).types[-1][-1] != "?" and "logical" not in n]


@pytest.mark.parametrize("name", [n for n in SMOOTH if not n.startswith(("is", "less", "greater"))])
def test_two_orders_of_derivatives_on_and_off_the_axes(name):
    f = getattr(np, name)
    if f(*[1j] * f.nin).dtype == bool:
        return
    on_axes = [0.4j, -0.7j] if name == "arccosh" else [0.4, 0.7j]
    z = np.append(sample(3), on_axes)
    check_grads(f, (z, sample(2, 1, seed=1))[: f.nin])


@pytest.mark.parametrize(
    "name", ["sqrt", "log", "arcsin", "arccos", "arccosh", "arctanh", "arcsinh", "arctan"]
)
def test_the_slope_on_a_cut_is_that_of_the_zeros_side(name):
    f = getattr(np, name)
    z = np.array([complex(x, y) for x in (-2, 2) for y in (0.0, -0.0)])
    along = 1
    if name in ("arcsinh", "arctan"):
        z, along = np.array([complex(w.imag, w.real) for w in z]), 1j
    moved = lambda step: z + complex(*[step * p if p else -0.0 for p in (along.real, along.imag)])
    expected = (f(moved(1e-6)) - f(moved(-1e-6))) / 2e-6
    slope = lambda z: dc.jvp(f, (z,), (np.full(4, along),))[1]
    assert_close(slope(z), expected, rtol=1e-6)
    assert_close(dc.jit(slope)(z), expected, rtol=1e-6)


def test_dtypes_promote_as_in_numpy():
    dtypes = ["bool", "int8", "int64", "float32", "float64", *both_precisions]
    operands = [*[np.ones(2, dtype) for dtype in dtypes], 2.0, 2j, np.complex64(1j)]
    pairs = [p for p in itertools.product(operands, repeat=2) if any(map(np.iscomplexobj, p))]

    def dtypes_of(pairs):
        results = [(a * b, np.where(True, a, b), abs(a / b)) for a, b in pairs]
        return [[np.result_type(x) for x in row] for row in results]

    found = []
    dc.jit(lambda pairs: found.extend(dtypes_of(pairs)))(pairs)
    assert found == dtypes_of(pairs)


@pytest.mark.parametrize(
    "f",
    [
        lambda z: np.sort(z, 0),
        lambda z: np.argsort(z, 1, kind="stable"),
        lambda z: np.argmax(z, 1) + 10 * np.argmin(z, 1),
        lambda z: np.max(z[:2], 0) + np.min(z[:2]),
        lambda z: np.searchsorted(np.sort(z, None), z),
        lambda z: np.searchsorted(np.sort(z, None), z, "right"),
        lambda z: np.piecewise(z[:2], [z[:2].imag > 0], [np.sin, lambda w: w.imag * 2j]),
        lambda z: np.round(z / 3, 1),
        lambda z: np.nan_to_num(z, nan=5),
        lambda z: np.isclose(z, z[0] + 1e-9j),
        lambda z: np.clip(z[:2], 1j, 1 + 1j),
        lambda z: np.sinc(z[:2] / 3),
        lambda z: np.angle(z, deg=True) + np.angle(z.real),
        lambda z: z.astype(bool) + z.astype(np.complex64),
    ],
)
def test_functions_that_order_or_take_parts(f):
    z = np.random.default_rng(0).integers(-1, 2, (4, 6, 2)) @ np.array([1, 1j])
    z[2, 1], z[3, 1], z[3, 4] = complex(-1, np.nan), complex(np.nan, 0), complex(0, np.nan)
    found, expected = dc.jit(f)(z), f(z)
    assert found.dtype == expected.dtype
    assert_close(found, expected)


def test_a_piece_may_not_mix_imaginary_parts_under_jit():
    f = lambda z: np.piecewise(z, [z.real > 0], [lambda w: w - w.imag.mean()])
    with pytest.raises(dc.TracingError, match="element by element"):
        dc.jit(f)(sample(4))
