"""Cells and labelled arrays in expressions, and ``dualcast.numpy`` as a drop-in."""

import copy
import importlib
import pickle

import numpy as np
import pytest

import dualcast as dc
import dualcast.numpy as dnp
from core.numpy.oracle import TRANSFORMS, assert_same, reverse, total
from core.numpy.row import all_rows


@pytest.mark.parametrize("row", all_rows(), ids=str)
def test_a_parameter_acts_as_its_array(row):
    f, args = row.function(), row.arguments()
    cells, expected = [dc.Parameter(np.array(x)) for x in args], row.reference()(*args)
    assert_same(f(*cells), expected, "outside", row.tolerance)
    assert_same(reverse(lambda _: f(*cells))(1.0), expected, "as constants", row.tolerance)
    if row.order:
        gradient = dc.grad(total(f), tuple(range(len(args))))
        assert_same(gradient(*cells), gradient(*args), "differentiated")


@pytest.mark.parametrize("transform", ["plain", "vjp", "jvp", "jit"])
def test_a_cell_is_updated_in_place(transform):
    def update(array, x):
        array += x
        array[0] = x[1]
        array[1:] *= 2
        np.multiply(array, x, out=array)
        np.add.at(array, [0, 0], 1)
        array.T[-1] -= 1
        return array * 1

    x, cell, expected = np.array([1.0, 2, 3]), dc.State(np.ones(3)), np.ones(3)
    run = TRANSFORMS.get(transform, lambda f: f)(lambda x: update(cell, x))
    for _ in range(2):
        assert_same(run(x), update(expected, x))
        assert type(cell.value) is np.ndarray
        assert_same(cell.value, expected)


class Series:
    """Not pandas, but like it, it yields to operands of a higher priority."""

    __pandas_priority__ = 3000
    mask = None

    def __init__(self, values):
        self.values = np.array(values)

    def to_numpy(self):
        return self.values

    def __array__(self, dtype=None, copy=None):
        return np.array(self.values, dtype, copy=copy)

    def __mul__(self, other):
        if getattr(other, "__pandas_priority__", 0) > self.__pandas_priority__:
            return NotImplemented
        return Series(self.values * other)


@pytest.mark.parametrize("transform", TRANSFORMS)
def test_another_librarys_series_is_a_constant_taken_by_position(transform):
    def f(x, wrap):
        c = wrap([1.0, 2, 3])
        return c * x, x - c, x @ c, np.where(wrap([True, False, True]), x, c), x[wrap([2, 0])]

    x = np.array([4.0, 5, 6])
    assert_same(TRANSFORMS[transform](lambda x: f(x, Series))(x), f(x, np.array))


def test_a_labelled_array_is_refused_as_a_traced_argument():
    with pytest.raises(dc.DTypeError, match=r"to_numpy\(\)"):
        dc.grad(np.sum)(Series([1.0, 2]))


def test_every_name_is_numpys_own_or_wraps_it():
    names = {}
    exec("from dualcast.numpy import *", names)
    assert names.keys() >= {name for name in np.__all__ if not name.startswith("__")}
    for name in set(dnp.__all__) - {"linalg", "fft", "polynomial", "vectorize"}:
        ours = names[name]
        assert ours is getattr(np, name) or ours.__wrapped__ is getattr(np, name), name
    assert (dnp.__version__, dnp.ndarray, dnp.sin) == (np.__version__, np.ndarray, np.sin)
    assert set(dir(dnp)) >= set(np.__all__)
    assert not hasattr(dnp, "no_such_function")


@pytest.mark.parametrize("name", ["random", "lib.stride_tricks", "polynomial.polyutils"])
def test_submodules_are_numpys(name):
    ours = importlib.import_module(f"dualcast.numpy.{name}")
    assert ours is importlib.import_module(f"numpy.{name}")
    assert ours.__spec__.name == f"numpy.{name}"


def test_linalg_and_missing_submodules():
    from dualcast.numpy.linalg import LinAlgError, inv, norm

    assert (inv, LinAlgError, norm) == (dnp.linalg.inv, np.linalg.LinAlgError, dnp.linalg.norm)
    with pytest.raises(ModuleNotFoundError):
        importlib.import_module("dualcast.numpy.no_such_module")


def test_functions_can_be_pickled():
    for f in (dnp.zeros, dnp.sum, dnp.concat, dnp.concatenate, dnp.linalg.norm, dnp.sin):
        assert pickle.loads(pickle.dumps(f)) is f


def test_outside_transforms_results_are_numpys():
    x = dnp.zeros((2, 3), order="F")
    assert type(x) is np.ndarray and x.flags.f_contiguous and dnp.asarray(x) is x
    assert dnp.array(["a", "b"]).dtype.kind == "U"
    assert dnp.linspace(0, 1, 3, retstep=True)[1] == 0.5
    assert dnp.sum(x, 0, None, None, True).shape == (1, 3)


CREATORS = [
    *("zeros(3)", "ones(3)", "full(3, 2.0)", "eye(3)[1]", "identity(3)[0]", "linspace(0, 1, 3)"),
    *("arange(3.0)", "array([1.0, 2, 3])", "asarray([1.0, 2, 3])", "array(c)", "copy(c)"),
    *("zeros_like(c)", "ones_like(c)", "full_like(c, 4)", "zeros((1, 3), float).reshape(3)"),
    *("ones(3) * c", "sin(ones(3))", "concatenate([ones(1), c[1:]])"),
]


@pytest.mark.parametrize("transform", TRANSFORMS)
def test_new_arrays_take_traced_values(transform):
    c = np.arange(3.0)

    def f(x):
        names = {name: getattr(dnp, name) for source in CREATORS for name in used(source)}
        arrays = [eval(source, {**names, "c": c}) for source in CREATORS]
        for array in arrays:
            array[1] = x[0]
            array += x
        return arrays

    used = lambda source: set(compile(source, "", "eval").co_names) & set(dnp.__all__)
    x = np.array([4.0, 5, 6])
    assert_same(TRANSFORMS[transform](f)(x), f(x))
    assert c.tolist() == [0, 1, 2]


@pytest.mark.parametrize("transform", TRANSFORMS)
def test_constants_may_use_what_cannot_be_traced(transform):
    def f(x):
        c = dnp.arange(3.0)
        waves = np.exp(1j * c).real + np.multiply(c, 2j).imag + c.astype(complex).real
        return x * waves * np.pad(c, 1, "mean")[0] * np.subtract.reduce(c) * np.einsum("i->", c)

    assert_same(TRANSFORMS[transform](f)(np.ones(3)), f(np.ones(3)))


def test_untraced_arrays_in_a_transform_serve_other_code():
    def f(x):
        c, order = np.ones(2), dnp.array([1, 0])
        assert dnp.asarray(c) is c and type(dnp.array(c, copy=None, ndmin=2)) is np.ndarray
        inverse = np.linalg.inv(2 * dnp.eye(2))
        return float(inverse[0, 0]) * np.sum(np.array([3.0, 5])[order] * copy.deepcopy(x))

    for gradient in (dc.grad(f), dc.jit(dc.grad(f))):
        assert gradient(np.ones(2)).tolist() == [2.5, 1.5]


def test_like_takes_a_traced_array_before_any_device_is_used(monkeypatch):
    monkeypatch.setattr("dualcast._backend.places.Place.in_use", False)
    f = lambda x: np.sum(x * dc.numpy.asarray(np.arange(2), like=x) + dc.numpy.ones(2, like=x))
    assert dc.grad(f)(np.ones(2)).tolist() == [0, 1]


@pytest.mark.parametrize(
    ("f", "x"),
    [(len, ["a", "bb"]), (str.upper, ["a"]), (lambda a: "big" if a > 1 else "small", [1.0, 2.0])],
)
def test_vectorize_takes_and_gives_text_outside_transforms(f, x):
    np.testing.assert_array_equal(dnp.vectorize(f)(x), np.vectorize(f)(x), strict=True)


def test_vectorize_fuses_and_its_dtype_does_not_follow_the_first_element():
    f = dnp.vectorize(lambda a: 0 if a < 1 else a / 4)
    assert dc.explain(f, np.arange(3.0)).strategy == "fused"
    assert f(np.arange(3.0)).tolist() == [0, 0.25, 0.5]


def test_the_copy_mode_that_scipy_passes():
    f = lambda x: dnp.array(x, copy=np._CopyMode.IF_NEEDED).sum()
    assert dc.grad(f)(np.ones(2)).tolist() == [1, 1]


@pytest.mark.parametrize(
    ("name", "value", "slope"), [("nanmean", 4, 2), ("nanvar", 4, 4), ("nanstd", 2, 1)]
)
def test_nan_statistics_take_a_list_of_traced_numbers(name, value, slope):
    found = dc.value_and_grad(lambda t: getattr(dnp, name)([t, np.nan, 3 * t]))(2.0)
    np.testing.assert_allclose(found, (value, slope))
