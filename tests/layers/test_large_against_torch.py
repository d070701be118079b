"""Layers at odd sizes that are large enough for the compiler to cut their work into blocks."""

import numpy as np
import pytest

import dualcast as dc
import dualcast_layers as nn
from layers.support import assert_close, normal

torch = pytest.importorskip("torch")

STACKED = {"num_layers": 2, "bidirectional": True, "proj_size": 31, "batch_first": True}
STRIDED = {"stride": (2, 1), "padding": 2, "dilation": (1, 2), "groups": 2}
CASES = {
    "LSTM": ((23, 67), STACKED, (37, 41, 23)),
    "BatchNorm2d": ((37,), {}, (11, 37, 29, 31)),
    "GroupNorm": ((6, 42), {}, (13, 42, 33, 35)),
    "LayerNorm": (((7, 33),), {}, (31, 29, 7, 33)),
    "Conv2d": ((14, 22, (3, 5)), STRIDED, (7, 14, 51, 47)),
}


def output(layer, x):
    result = layer(x)
    return result[0] if isinstance(result, tuple) else result


@pytest.mark.parametrize("name", CASES)
def test_gradients_and_state(name):
    args, options, shape = CASES[name]
    torch.manual_seed(0)
    theirs = getattr(torch.nn, name)(*args, **options).double()
    ours = getattr(nn, name)(*args, **options).to(dtype=np.float64)
    ours.load_state_dict(theirs.state_dict())
    x = torch.tensor(normal(*shape), requires_grad=True)
    output(theirs, x).sin().sum().backward()

    loss = lambda layer, x: np.sum(np.sin(output(layer, x)))
    found = dc.jit(dc.grad(loss, (0, 1)))(ours, normal(*shape))
    expected = {key: p.grad.numpy() for key, p in theirs.named_parameters()}, x.grad.numpy()
    assert_close(found, expected)
    assert_close(ours.state_dict(), {key: a.numpy() for key, a in theirs.state_dict().items()})
