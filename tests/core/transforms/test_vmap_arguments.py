"""``vmap`` maps or refuses data that it is told to map, and shares settings and models."""

import array
import collections
import enum
import io
import types

import numpy as np
import pytest
import scipy.sparse

import dualcast as dc

EYE = np.eye(3)


class Batch(dict):
    pass


class Rows(list):
    pass


class DataSet:
    def __len__(self):
        return 3

    def __getitem__(self, i):
        return EYE[i]


class Wrapped:
    def __array__(self, dtype=None, copy=None):
        return EYE


REFUSED = {
    "dict subclass": (lambda: Batch(y=EYE), r"dict\(x\)"),
    "nested": (lambda: collections.UserDict(a={"y": [1.0, 2.0, 3.0]}), r"dict\(x\)"),
    "list subclass": (lambda: Rows(EYE), "list"),
    "deque": (lambda: collections.deque([1.0, 2.0, 3.0]), "list"),
    "array.array": (lambda: array.array("d", [1, 2, 3]), "list"),
    "generator": (lambda: (row for row in EYE), "list"),
    "data set": (DataSet, "list"),
    "__array__": (Wrapped, "asarray"),
    "sparse": (lambda: scipy.sparse.csr_array(EYE), "toarray"),
    "sparse by keys": (lambda: scipy.sparse.dok_array(EYE), "toarray"),
    "torch": (lambda: pytest.importorskip("torch").eye(3), "asarray"),
    "pandas": (lambda: pytest.importorskip("pandas").DataFrame(EYE), "to_numpy"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_array_likes_are_refused_unless_they_are_shared(name):
    make, fix = REFUSED[name]
    f = lambda x, y: x
    for call in (
        lambda: dc.vmap(f)(EYE, make()),
        lambda: dc.vmap(f, (0, 0))(EYE, {"inside": make()}),
        lambda: dc.vmap(f)(EYE, y=make()),
    ):
        with pytest.raises(dc.DTypeError, match=fix):
            call()
    assert np.array_equal(dc.vmap(f, (0, None))(EYE, make()), EYE)


def test_a_result_that_cannot_be_stacked():
    f = lambda x: (x, Batch(y=EYE))
    with pytest.raises(dc.DTypeError, match="None in out_axes"):
        dc.vmap(f)(EYE)
    assert dc.vmap(f, out_axes=(0, None))(EYE)[1]["y"] is EYE


@pytest.mark.parametrize("wrap", [lambda f: f, dc.jit])
def test_a_range_is_mapped_as_pythons_ints(wrap):
    f, rows = lambda x, i: x * i + x[i - 1], EYE.astype(np.float32)
    found = wrap(dc.vmap(f))(rows, range(3, 0, -1))
    assert found.dtype == np.float32
    assert np.array_equal(found, [*map(f, rows, range(3, 0, -1))])
    with pytest.raises(dc.ShapeError, match="one length"):
        dc.vmap(f)(rows, range(2))


def test_an_object_with_arrays_is_refused_if_it_has_an_axis_of_its_own():
    f, record = lambda x, r: x @ r.y, types.SimpleNamespace(y=EYE)
    assert np.array_equal(dc.vmap(f)(EYE, record), EYE)
    with pytest.raises(dc.DTypeError, match="dataclass"):
        dc.vmap(f, (0, 0))(EYE, record)


@pytest.mark.parametrize(
    "setting",
    [
        *("text", b"bytes", {1, 2}, Batch(rate=0.1), Rows(["a"]), np.poly1d([1, 2]), np.dtype(int)),
        *(np.float32, np.sin, np, io.StringIO(), enum.IntFlag("Flag", "a b")(3), slice(2)),
    ],
    ids=lambda x: type(x).__name__,
)
def test_settings_are_shared(setting):
    assert dc.vmap(lambda x, s: x * (s is setting), (0, 0))(EYE, setting).trace() == 3
