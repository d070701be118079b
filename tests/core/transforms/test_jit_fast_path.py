"""A jitted function that has been called often takes short cuts, which must change nothing."""

import collections
import contextvars
import dataclasses
import sys
import types

import numpy as np
import pytest

import dualcast as dc
from dualcast._base.trees import flatten
from dualcast._engine.guards import guard

X = np.arange(1.0, 4.0)
Pair = collections.namedtuple("Pair", "a b")


@dataclasses.dataclass
class Record:
    a: object
    b: object


def warmed(function, *args):
    jitted = dc.jit(function)
    for _ in range(guard._CHECKS_TO_COMPILE + 2):
        jitted(*args)
    return jitted


def assert_identical(found, expected):
    (leaves, structure), (wanted, wanted_structure) = flatten(found), flatten(expected)
    assert structure == wanted_structure
    assert [*map(type, leaves)] == [*map(type, wanted)]
    for leaf, other in zip(leaves, wanted):
        np.testing.assert_array_equal(leaf, other, strict=True)


SOURCE = """
scale, items, table, members, row = 2, [1, 2], {"a": 1, 'q"]\\n': 2}, {1}, np.ones(3)
ordered, empty, variable = collections.OrderedDict(a=1), [], contextvars.ContextVar("v", default=1)

class Base(dc.Module):
    shared = 2
    def forward(self, x):
        return x * self.shared * self.own * getattr(self, "later", 1)

class Other(Base):
    shared = 7

class Plain:
    shared = 3

class Slotted:
    __slots__ = ("size",)

def helper(x, factor=2, *, shift=1):
    return x * factor + shift

def enclosing(factor):
    return lambda x: x * factor

model, plain, slotted, closure = Base(), Plain(), Slotted(), enclosing(3)
model.own = slotted.size = 5

def f(x):
    sums = [sum(group) for group in (items, table.values(), members, ordered.values(), empty)]
    numbers = [*sums, items[0], scale, plain.shared, slotted.size, variable.get(), abs(-2)]
    return model(x), helper(x), closure(x), x * row, [x * n for n in numbers]
"""


@pytest.mark.parametrize(
    "change",
    [
        "scale = 3",
        "abs = lambda n: n",
        "items.append(4)",
        "items.reverse()",
        "items.pop(); empty.append(2)",
        "table['q\"]\\n'] = 5",
        "table['b'] = 5",
        "del table['a']; table['b'] = 5",
        "members.clear(); members.add(8)",
        "ordered['a'] = 4",
        "row[1] = 9",
        "variable.set(6)",
        "model.own = 6",
        "model.shared = 9",
        "model.later = 4",
        "model.__class__ = Other",
        "Base.shared = 4",
        "Base.forward = lambda self, x: -x",
        "plain.shared = 8",
        "slotted.size = 1",
        "helper.__defaults__ = (5,)",
        "helper.__kwdefaults__['shift'] = 4",
        "helper.__code__ = (lambda x, factor, *, shift: x - factor).__code__",
        "closure.__closure__[0].cell_contents = 4",
        "del scale",
        "del model.own",
        "del closure.__closure__[0].cell_contents",
    ],
)
def test_a_change_is_noticed_after_many_calls(change, monkeypatch):
    module = types.ModuleType("a_users_module")
    monkeypatch.setitem(sys.modules, module.__name__, module)
    namespace = vars(module)
    namespace.update(np=np, dc=dc, collections=collections, contextvars=contextvars)
    exec(SOURCE, namespace)
    jitted = warmed(module.f, X)
    ((trace,),) = jitted._traces.values()
    assert trace.guard._untouched()
    exec(change, namespace)
    if change.startswith("del") and ";" not in change:
        with pytest.raises((NameError, AttributeError)):
            jitted(X)
    else:
        assert_identical(jitted(X), module.f(X))


def test_an_equal_number_does_not_retrace(capsys):
    settings = {"scale": 2.5}
    jitted = warmed(lambda x: print("traced") or x * settings["scale"], X)
    settings["scale"] = float("2.5")
    assert_identical(jitted(X), X * 2.5)
    assert capsys.readouterr().out == "traced\n"


def test_arguments_that_look_alike_are_told_apart():
    trees = [
        *(X, X[:2], X.astype("f4"), X.astype("i8"), np.float64(2), np.float32(2), 2.0),
        *(1, True, "1", b"1", None, (), [], {}, (X,), [X], ((X,), X), ((X, X),), (X, (X,))),
        *({1: X}, {True: X}, {"a": X, "b": 1}, {"b": 1, "a": X}, collections.OrderedDict({1: X})),
        *(Pair(X, 1), Record(X, 1), Record(X, 2), (X, 1), {"a": [X, 2.0, "text", None]}),
    ]
    calls = [((tree,), {}) for tree in trees]
    calls += [((X, 1), {}), ((X,), {"a": 1}), ((X,), {"b": 1}), ((), {"a": X, "b": 1})]
    jitted = dc.jit(lambda *args, **kwargs: (args, kwargs))
    jitted._warned.add("retraces")
    for args, kwargs in calls * 2:
        assert_identical(jitted(*args, **kwargs), (args, kwargs))
    assert len(jitted._traces) == len(calls)
    assert_identical(jitted(X.astype(">f8")), ((X,), {}))
    assert len(jitted._traces) == len(calls)


@pytest.mark.parametrize("first", [1, 1.5, X, np.array(2.0), (X, 2), {"a": X}], ids=repr)
def test_a_cell_may_change_its_type_after_many_calls(first):
    cell, copy = dc.State(first), dc.State(None)

    def f():
        copy.value = dc.tree_map(lambda x: x * 2, cell.value)

    jitted = warmed(f)
    for contents in [first, 3, 0.25, X[:2], X.astype("f4"), np.array(5.0), (X,), first]:
        cell.value = contents
        f()
        expected, copy.value = copy.value, None
        for _ in range(2):
            jitted()
            assert_identical(copy.value, expected)
