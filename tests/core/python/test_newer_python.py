"""What Python 3.15 adds: frozendict, lazy imports, and some of ``math``."""

import builtins
import math
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from safetensors import safe_open

import dualcast as dc
import dualcast_layers as nn

pytestmark = pytest.mark.skipif(sys.version_info < (3, 15), reason="needs Python 3.15")
frozendict = getattr(builtins, "frozendict", None)
in_both_strategies = pytest.mark.parametrize("strategy", ["fused", "sequential"])
X = np.array([0.5, 1.5])


def slopes(f, strategy):
    return dc.grad(lambda x: np.sum(dc.broadcast(f, x, strategy=strategy)))(X)


def test_a_frozendict_is_a_tree():
    gradient = dc.jit(dc.grad(lambda p: p["w"] ** 2))(frozendict(w=3.0))
    assert type(gradient) is frozendict and gradient == {"w": 6}


def test_jit_and_kernels_see_changes_inside_a_frozendict():
    held = frozendict(scale=np.ones(2), shift=[0.0])
    f = dc.jit(lambda x: x * held["scale"])
    g = lambda x: dc.broadcast(lambda v: v + held["shift"][0], x, strategy="fused")
    assert_array_equal(f(X), g(X))
    held["scale"][:], held["shift"][0] = 5, 1.0
    assert_array_equal([f(X), g(X)], [5 * X, X + 1])


def test_layers_in_a_frozendict_are_found_trained_and_saved(tmp_path):
    class Model(dc.Module):
        def __init__(self):
            self.parts = frozendict(head=nn.Linear(2, 1, bias=False))

    trained, other = Model(), Model()
    before = trained.state_dict()["parts.head.weight"]
    loss = lambda tree: np.sum(tree["model"].parts["head"](X))
    tree = frozendict(model=trained)
    nn.SGD(tree, lr=1).step(dc.grad(loss)(tree))
    dc.save(tmp_path / "file", frozendict(model=trained, steps=1))
    loaded = dc.load(tmp_path / "file", into=frozendict(model=other, steps=0))
    assert loaded == frozendict(model=other, steps=1)
    assert_allclose(other.state_dict()["parts.head.weight"], before - X, 1e-6)


def test_a_frozendict_is_saved_as_a_dict(tmp_path):
    items = {1: 2.0, "a": 3}
    dc.save(tmp_path / "frozen", frozendict(items))
    dc.save(tmp_path / "plain", items)
    frozen, plain = (safe_open(tmp_path / name, "np").metadata() for name in ("frozen", "plain"))
    assert frozen == plain and dc.load(tmp_path / "frozen") == items


@in_both_strategies
@pytest.mark.parametrize(
    "source",
    [
        "lazy import math\nf = lambda v: math.sin(v)",
        "lazy from math import sin as s\nf = lambda v: s(v)",
        "lazy import its_helper\nf = lambda v: its_helper.wave(v)",
        "lazy from its_helper import wave\nf = lambda v: wave(v)",
    ],
)
def test_lazy_imports(source, strategy, tmp_path, monkeypatch):
    (tmp_path / "its_helper.py").write_text("lazy import math\nwave = lambda v: math.sin(v)")
    monkeypatch.syspath_prepend(tmp_path)
    sys.modules.pop("its_helper", None)
    exec(source, names := {"__name__": "model"})
    assert_allclose(slopes(names["f"], strategy), np.cos(X))


def test_a_lazy_import_in_a_function_with_effects():
    exec("lazy from math import sin\nlog = []\nf = lambda v: log.append(0) or sin(v)", names := {})
    assert_allclose(slopes(names["f"], "auto"), np.cos(X))


def test_a_lazy_import_that_fails_matters_only_where_it_is_used():
    exec("lazy import no_such\nf = lambda v: no_such.g(v) if v > 9 else v", names := {})
    assert_array_equal(slopes(names["f"], "auto"), [1, 1])
    with pytest.raises(ModuleNotFoundError):
        dc.broadcast(names["f"], 10 * X)


@in_both_strategies
def test_the_new_functions_of_math(strategy):
    def f(v):
        return math.fmax(v, 1) + 2 * math.fmin(math.nan, v) + 4 * v * math.signbit(1 - v)

    assert_array_equal(dc.broadcast(f, X, strategy=strategy), [f(v) for v in X])
    assert_array_equal(slopes(f, strategy), [2, 7])


@in_both_strategies
def test_math_integer(strategy):
    f = dc.jit(lambda n: dc.broadcast(lambda k: math.gcd(k, 12), n, strategy=strategy))
    assert f(np.array([8, 9])).tolist() == [4, 3]
