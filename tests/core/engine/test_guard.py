"""jit sees a change through each kind of object that can stand between a function and a number."""

import ctypes
import functools
import operator
import types
import weakref

import numpy as np
import pytest

import dualcast as dc


def through_array(wrap, read):
    array = np.ones(2)
    held = wrap(array)
    return lambda: read(held), lambda: array.fill(2)


def through_attribute(owner, read):
    owner.k = 1.0
    return lambda: read(owner), lambda: setattr(owner, "k", 2.0)


def through_function(wrap):
    box = [1.0]
    held = wrap(lambda _=None: box[0])
    return lambda: held(0), lambda: box.__setitem__(0, 2.0)


def through_key():
    key = type("Key", (), {})()
    key.k, table = 1.0, {key: None}
    return lambda: sum(each.k for each in table), lambda: setattr(key, "k", 2.0)


def through_metaclass():
    meta = type("Meta", (type,), {"k": 1.0})
    kind = meta("Kind", (), {})
    return lambda: kind.k, lambda: setattr(meta, "k", 2.0)


def through_partialmethod():
    box = [1.0]
    owner = type("Owner", (), {"get": functools.partialmethod(lambda _, i: box[i], 0)})()
    return lambda: owner.get(), lambda: box.__setitem__(0, 2.0)


def through_ctypes():
    number = ctypes.c_double(1)
    return lambda: number.value, lambda: setattr(number, "value", 2)


def through_mask():
    array = np.ma.array([1.0, 2.0])
    return lambda: array.sum(), lambda: array.__setitem__(0, np.ma.masked)


def through_labels(key):
    frame = pytest.importorskip("pandas").DataFrame([[1.0, 2], [3, 4]], [*"ab"], [*"ab"])
    return lambda: frame.loc["a", "a"], lambda: setattr(frame, key, [*"ba"])


def through_torch():
    torch = pytest.importorskip("torch")
    layer = torch.nn.LayerNorm(1)
    return lambda: layer.bias.item(), lambda: torch.nn.init.ones_(layer.bias)


ROUTES = {
    "memoryview": lambda: through_array(memoryview, lambda view: view[0]),
    "flat": lambda: through_array(lambda a: a.flat, lambda flat: flat[0]),
    "slot wrapper": lambda: through_array(lambda a: (a,).__getitem__, lambda get: get(0)[0]),
    "slice": lambda: through_array(slice, lambda span: span.stop[0]),
    "weak dict": lambda: through_array(
        lambda a: weakref.WeakValueDictionary(a=a), lambda table: table["a"][0]
    ),
    "attrgetter": lambda: through_attribute(types.SimpleNamespace(), operator.attrgetter("k.real")),
    "array subclass": lambda: through_attribute(
        np.ones(1).view(type("Tagged", (np.ndarray,), {})), lambda owner: owner.k
    ),
    "float subclass": lambda: through_attribute(type("Tagged", (float,), {})(), lambda x: x.k),
    "frompyfunc": lambda: through_function(lambda f: np.frompyfunc(f, 1, 1)),
    "key": through_key,
    "metaclass": through_metaclass,
    "partialmethod": through_partialmethod,
    "ctypes": through_ctypes,
    "mask": through_mask,
    "index": lambda: through_labels("index"),
    "columns": lambda: through_labels("columns"),
    "torch": through_torch,
}


@pytest.mark.parametrize("route", ROUTES.values(), ids=ROUTES)
def test_a_change_is_seen_and_nothing_else_retraces(route):
    (read, change), traces = route(), []

    @dc.jit
    def f(x):
        traces.append(None)
        return x + read()

    before = read()
    assert [f(0.0) for _ in range(10)] == [before] * 10
    assert len(traces) == 1
    change()
    assert f(0.0) == read() != before


@pytest.mark.parametrize("methods", [{}, {"__call__": print}], ids=["object", "callable"])
def test_a_dead_weak_proxy_that_nothing_reads(methods):
    class Model:
        gain = 2.0

    model = Model()
    model.parent = Model.owner = dead = weakref.proxy(type("Gone", (), methods)())
    f = lambda x, _=None: model.gain * x
    assert dc.jit(f)(3.0) == dc.jit(f)(3.0, dead) == dc.jit(f)(3.0, {"a": [dead]}) == 6
    assert dc.grad(f)(3.0, dead) == 2
    assert dc.vmap(f)(np.ones(1), dead) == 2
    assert dc.scan(lambda c, _: (f(c), None), 1.0, length=2)[0] == 4
