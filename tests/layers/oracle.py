"""PyTorch as the oracle. Importing this module skips the importing one where torch is missing."""

import numpy as np
import pytest

import dualcast as dc
import dualcast_layers as nn
from layers.support import assert_close, randomized

torch = pytest.importorskip("torch")


def as_numpy(tree):
    return dc.tree_map(lambda tensor: tensor.detach().numpy().copy(), tree)


def as_torch(tree):
    """Arrays become tensors, which track gradients if they hold floats. Other leaves stay."""

    def tensor(x):
        is_array = isinstance(x, np.ndarray)
        return torch.tensor(x, requires_grad=x.dtype.kind == "f") if is_array else x

    return dc.tree_map(tensor, tree)


def leaves(tree):
    found = []
    dc.tree_map(found.append, tree)
    return found


def twins(build):
    """Ours and PyTorch's in float64, with the same weights, which go there and back."""
    ours, theirs = randomized(build(nn).to(dtype=np.float64)), build(torch.nn).double()
    theirs.load_state_dict(dc.tree_map(torch.from_numpy, ours.state_dict()))
    ours.load_state_dict(as_numpy(theirs.state_dict()))
    return ours, theirs


def output_and_gradient(mode="reverse", call=lambda layer, x: layer(x)):
    """``(layer, x) -> ((score, outputs), (the layer's gradient, that of x))``."""

    def score(layer, x):
        ys = call(layer, x)
        return sum(np.sum(np.sin(y)) for y in leaves(ys)), ys

    return dc.value_and_grad(score, (0, 1), has_aux=True, mode=mode)


def compare_one_call(gradient, ours, theirs, x, call=lambda layer, x: layer(x)):
    """The outputs, the gradients in the parameters and in the tree ``x``, and the state after."""
    tensors = as_torch(x)
    expected = call(theirs, tensors)
    (_, ys), found = gradient(ours, x)
    assert_close(ys, as_numpy(expected))
    theirs.zero_grad()
    sum(y.sin().sum() for y in leaves(expected)).backward()
    slopes = dc.tree_map(lambda t: t.grad, (dict(theirs.named_parameters()), tensors))
    assert_close(found, as_numpy(slopes))
    assert_close(ours.state_dict(), as_numpy(theirs.state_dict()))
