"""On a GPU, passes over the same rows are one kernel. Oclgrind runs this file too."""

import os

import numpy as np
import pytest

import dualcast as dc
import dualcast.numpy as dnp
from core.compiler.graphs import random_case
from core.compiler.test_multipass import Normalising, softmax, standardised
from core.compiler.workgroup.support import assert_same, opencl
from dualcast._engine.ops import structure as st
from dualcast._engine.ops.reductions import max_

SEEDS = range(*map(int, os.environ.get("DUALCAST_TEST_SEEDS", "0:10").split(":")))


class ByRows(Normalising):
    def make_centred_row(self, x):
        last = tuple(range(len(x.shape)))[-1:]
        total = self.rng.choice([st.sum_, max_])(x, axes=last)
        return self.small(x - st.reshape_to(total, st.kept(x.shape, last)))

    make_centred_again = make_centred_once_more = make_another_row = make_centred_row


def is_fused(source):
    return "kept0" in source


def test_random_graphs():
    backend = opencl("gpu", compute_units=2)
    for seed in SEEDS:
        _, args = random_case(seed, lengths=(2, 3, 7, 17, 70))
        assert_same(backend, lambda *xs, seed=seed: ByRows(seed, xs).outputs(14), *args)
    assert sum(map(is_fused, backend.sources)) >= len(SEEDS) / 8


def layer_norm(x, gain):
    return np.mean((standardised(x, -1) * gain + gain) ** 2)


def masked_attention(x, gain):
    allowed = dnp.arange(x.shape[-1]) <= dnp.arange(x.shape[-2])[:, None]
    return np.sum(softmax(np.where(allowed, x, -np.inf) * 2) * gain)


def cross_entropy(x, gain):
    logits = x * gain
    return -np.mean(np.log(softmax(logits))[..., 1])


def neighbouring_rows(x, gain):
    """Each row needs another's total, so these passes must stay apart."""
    centred = x - np.roll(x.mean(-1, keepdims=True), 1, axis=-2)
    return np.sum(np.sin(centred / centred.max(-1, keepdims=True)[..., ::-1, :]) * gain)


@pytest.mark.parametrize("shape", [(37, 5), (2, 3, 9, 70), (3, 600)])
@pytest.mark.parametrize("f", [layer_norm, masked_attention, cross_entropy, neighbouring_rows])
def test_gradients_match_the_hosts(f, shape):
    rng, backend = np.random.default_rng(0), opencl("gpu")
    args = rng.standard_normal(shape), rng.standard_normal(shape[-1])
    both = dc.value_and_grad(f, (0, 1))
    value, slopes = dc.to_numpy(dc.jit(both)(*dc.to_device(args, backend.name)))
    np.testing.assert_allclose(value, f(*args), rtol=1e-12)
    for ours, theirs in zip(slopes, both(*args)[1]):
        np.testing.assert_allclose(ours, theirs, rtol=1e-9, atol=1e-12)


def test_selection_zeros_nan_and_infinities_stay_in_their_rows():
    x = np.full((21, 19), -0.0, np.float32)
    x[0, 0], x[5, 18], x[7, 7], x[20, 3] = 0.0, np.inf, np.nan, 2

    def function(x):
        scaled = x * x.max(1, keepdims=True) * x + x.sum(1, keepdims=True)
        return scaled, scaled.sum(0), x.sum(1)

    backend = opencl("gpu", compute_units=3)
    with np.errstate(invalid="ignore"):
        expected = function(x)
    for ours, theirs in zip(dc.jit(function)(dc.to_device(x, backend.name)), expected):
        np.testing.assert_array_equal(dc.to_numpy(ours), theirs)
    assert np.signbit(dc.to_numpy(ours)[[1, 2, 19]]).all()
    assert is_fused(backend.sources[-1])
