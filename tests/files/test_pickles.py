"""Pickles made by a release must load in later ones. Never rewrite or remove a sample.

A pickle records classes by module and name, and objects by their attributes. So to move or rename
a private one that a sample holds, leave an alias or a ``__setstate__`` behind. To add a sample,
run this file with its path.
"""

import copy
import io
import math
import pickle
import sys
from pathlib import Path

import numpy as np
import pytest

import dualcast as dc
import dualcast_layers as nn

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
    ]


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


def test_each_private_name_in_a_pickle_is_held_by_a_sample():
    held = set().union(*(private_names(path.read_bytes()) for path in SAMPLES))
    assert private_names(pickle.dumps(things())) <= held


def test_public_classes_and_functions_are_pickled_by_their_public_names():
    model = nn.Sequential(nn.Linear(2, 2), nn.relu, dc.special.expit)
    others = dc.State(1), dc.grad, dc.ShapeError("cause", "fix"), nn.schedules.cosine(1, 2)
    assert private_names(pickle.dumps((model, others))) == set()


if __name__ == "__main__":
    made = things()
    expected = behaviour(*copy.deepcopy(made))
    Path(sys.argv[1]).write_bytes(pickle.dumps((made, expected)))
