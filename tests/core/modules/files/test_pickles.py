"""Pickles made by a release must load in later ones. Never rewrite or remove a sample.

A pickle names public classes and functions only, but it records a module or a cell by its
attributes. So to rename or add a private one, leave a ``__setstate__`` or a default in the class.
To add a sample, run this file with its path.
"""

import copy
import functools
import inspect
import io
import math
import operator
import pickle
import sys
from pathlib import Path

import numpy as np
import pytest

import dualcast as dc
import dualcast_layers as nn
from dualcast._numpy.ufuncs.table import UFUNC_RULES

SAMPLES = sorted((Path(__file__).parent / "samples").glob("*.pickle"))
X = np.linspace(-1, 1, 24, dtype=np.float32).reshape(3, 2, 4)


def functions():
    """Things to call with X."""
    return [
        *(nn.LSTM(4, 2, 2), nn.GRU(4, 2, bidirectional=True), nn.RNN(4, 2)),
        nn.Recurrent(nn.LayerNormLSTMCell(4, 2)),
        nn.Stateful(nn.Recurrent(nn.LSTMCell(4, 2)), learn_initial=True),
        nn.Sequential(nn.Conv1d(2, 2, 2), nn.BatchNorm1d(2), nn.MaxPool1d(2), nn.Flatten()),
        nn.Sequential(nn.LayerNorm(4), nn.GroupNorm(1, 2), nn.PReLU(), nn.Dropout(), nn.gelu),
        nn.Sequential(nn.AvgPool1d(2), nn.AdaptiveMaxPool1d(1), nn.Softmax(0), dc.special.erf),
        *(transform(np.sin) for transform in (dc.jit, dc.checkpoint, dc.vmap, dc.adapt)),
        *(dc.grad(np.linalg.norm), dc.jacobian(np.sum), dc.elementwise(math.atan)),
        *(dc.value_and_grad(np.std, (0,), mode="forward", chunk=5), dc.hessian(np.var)),
        *(dc.vmap(np.cumsum, 1, -1), dc.jit(np.cumsum, static_argnames="axis")),
        *(dc.numpy.vectorize(math.atan), dc.numpy.zeros_like),
        *map(dc.jacobian, with_rules()),
    ]


def with_rules():
    """Each rule is wrong, so that its loss would show. None names a function of this file."""
    by_jvp = dc.custom_jvp(np.sin)
    by_jvp.defjvp(operator.concat)
    return [by_jvp, dc.scalar_rule(operator.add)(math.sin)]


def trainers():
    """Models with their optimisers, one step into training."""
    s = nn.schedules
    rates = [s.warmup(s.cosine(0.1, 9), 2), s.exponential(0.1, 0.5), s.multi_step(0.1, [1]), 0.1]
    models = [nn.Linear(4, 2) for _ in rates]
    kinds = [nn.Adam, nn.AdamW, nn.RMSprop, lambda model, lr: nn.SGD(model, lr, momentum=0.9)]
    pairs = [(model, kind(model, lr)) for kind, model, lr in zip(kinds, models, rates)]
    for pair in pairs:
        trained(*pair)
    return pairs


def trained(model, optimizer):
    optimizer.step(dc.grad(lambda m: np.sum(m(X) ** 2))(model))
    return model.state_dict()


def things():
    return functions(), trainers(), [dc.State({"a": X, "n": 1}), dc.Parameter(X, False)]


def behaviour(functions, trainers, cells):
    dc.seed(0)
    settings = [getattr(cell, "requires_grad", True) for cell in cells]
    results = [f(X) for f in functions], [trained(*pair) for pair in trainers]
    return dc.tree_map(np.array, (results, [cell.value for cell in cells], settings))


def private_names(pickled):
    names = set()

    class Noting(pickle.Unpickler):
        def find_class(self, module, name):
            names.add(f"{module}.{name}")
            return super().find_class(module, name)

    Noting(io.BytesIO(pickled)).load()
    return {name for name in names if name.startswith("dualcast") and "._" in name}


@pytest.mark.parametrize("path", SAMPLES, ids=lambda path: path.stem)
def test_a_sample_behaves_as_it_did(path):
    loaded, expected = pickle.loads(path.read_bytes())
    close = lambda a, b: np.testing.assert_allclose(a, b, rtol=1e-4, atol=1e-5, strict=True)
    dc.tree_map(close, behaviour(*loaded), expected)


def one_of_each_layer():
    given = {"params": nn.Linear(2, 2), "cell": nn.GRUCell(2, 2), "dim": 0}
    for _, kind in inspect.getmembers(nn, inspect.isclass):
        if issubclass(kind, dc.Module) and kind is not dc.Module:
            takes = inspect.signature(kind).parameters.values()
            named = [p for p in takes if p.kind is p.POSITIONAL_OR_KEYWORD]
            yield kind(
                *[given.get(p.name, 2) for p in named if p.default is p.empty or p.name == "dim"]
            )


def test_a_pickle_names_nothing_private():
    with pytest.raises(dc.TracingError) as raised:
        dc.jit(bool)(1.0)
    others = raised.value, dc.ShapeError("cause", "fix"), dc.grad, dc.numpy.finfo
    assert private_names(pickle.dumps((things(), [*one_of_each_layer()], others))) == set()
    assert not any(private_names(path.read_bytes()) for path in SAMPLES)


def saving(x):
    return np.sin(x), None


def doubling(residuals, cotangent):
    return (2 * cotangent,)


class Model(dc.Module):
    def __init__(self):
        self.scale = dc.Parameter(np.float32(3))
        self.mapped, self.ruled = dc.vmap(self.scaled), dc.custom_vjp(np.sin)
        self.ruled.defvjp(saving, doubling)

    @dc.elementwise
    def scaled(self, x):
        return self.scale.value * x


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_duplicate_acts_as_the_original(duplicate):
    close = functools.partial(np.testing.assert_allclose, rtol=1e-5, atol=1e-6, strict=True)
    made = things()
    dc.tree_map(close, behaviour(*duplicate(made)), behaviour(*made))
    model = duplicate(Model())
    model.scale.value = np.float32(5)
    close(model.mapped(X), 5 * X)
    assert dc.grad(model.ruled)(1.0) == 2
    assert duplicate(Model.scaled) is Model.scaled
    assert duplicate(dc.numpy.vectorize(abs))([[-1], [2]]).tolist() == [[1], [2]]


def test_loading_a_ufuncs_rule_leaves_direct_calls_alone(monkeypatch):
    monkeypatch.setitem(UFUNC_RULES, np.cbrt, None)
    pickled = pickle.dumps(dc.scalar_rule(operator.add)(np.cbrt))
    dc.scalar_rule(operator.mul)(np.cbrt)
    assert private_names(pickled) == set()
    assert (dc.grad(pickle.loads(pickled))(8.0), dc.grad(np.cbrt)(8.0)) == (10, 16)


def test_a_given_sparsity_is_kept():
    pytest.importorskip("scipy")
    pickled = pickle.dumps(dc.sparse_jacobian(np.cumsum, sparsity=np.eye(3)))
    assert private_names(pickled) == set()
    with pytest.raises(dc.DualcastError, match="sparsity"):
        pickle.loads(pickled)(np.ones(3))


if __name__ == "__main__":
    made = things()
    expected = behaviour(*copy.deepcopy(made))
    Path(sys.argv[1]).write_bytes(pickle.dumps((made, expected)))
