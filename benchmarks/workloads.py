"""What is measured.

To add one, write its inputs, our loss as a user would, and the peers' loss in array operations,
then add an entry to ``WORKLOADS``. Import dualcast inside the function that builds our loss:
the peers' processes import this module too.
"""

import math
from dataclasses import replace

import numpy as np

from . import catchments, loops, mixture, models, sequential, volatility
from .operations import sigmoid_of
from .workload import Workload, broadcast_workload

# The cell update of a hierarchical multiscale LSTM, as in Revels et al. 2018, "Dynamic Automatic
# Differentiation of GPU Broadcast Kernels".


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def hmlstm_cell(c, f, i, g, z, zb):
    if z == 1:
        return sigmoid(i) * np.tanh(g)
    if zb == 0:
        return c
    return sigmoid(f) * c + sigmoid(i) * np.tanh(g)


def hmlstm_terms(xp):
    logistic = sigmoid_of(xp)

    def terms(c, f, i, g, z, zb):
        fresh = logistic(i) * xp.tanh(g)
        return xp.where(z == 1, fresh, xp.where(zb == 0, c, logistic(f) * c + fresh))

    return terms


def hmlstm_inputs(flags_by_row):
    def inputs(rng, rows, columns):
        gates = [rng.standard_normal((rows, columns), np.float32) for _ in range(4)]
        shape = (rows, 1) if flags_by_row else (1, columns)
        return gates, [rng.integers(0, 2, shape).astype(np.float32) for _ in range(2)]

    return inputs


def piecewise(x):
    return 1.0 if x > 1 else x * x


def piecewise_terms(xp):
    return lambda x: xp.where(x > 1, 1.0, x * x)


def normal_vector(rng, length):
    return [rng.standard_normal(length, np.float32)], []


# Kepler's equation, E - e sin E = M, by Newton's method.


def eccentric_anomaly(mean, e):
    anomaly = mean + e * math.sin(mean)
    while abs(residual := anomaly - e * math.sin(anomaly) - mean) > 1e-12:
        anomaly -= residual / (1 - e * math.cos(anomaly))
    return anomaly


def kepler_terms(xp):
    def terms(mean, e):
        anomaly = mean + e * xp.sin(mean)
        for _ in range(5):  # the fewest steps that bring every element within 1e-12
            anomaly = anomaly - (anomaly - e * xp.sin(anomaly) - mean) / (1 - e * xp.cos(anomaly))
        return anomaly

    return terms


def kepler_inputs(rng, length):
    return [rng.uniform(0, 2 * math.pi, length), rng.uniform(0, 0.8, length)], []


def layernorm(x, gain, bias):
    mean, variance = x.mean(axis=-1, keepdims=True), x.var(axis=-1, keepdims=True)
    return np.mean(((x - mean) / np.sqrt(variance + 1e-5) * gain + bias) ** 2)


def layernorm_peer(xp):
    """Each library's own layer, where it has one."""

    def normalised(x, gain, bias):
        if xp.__name__ == "torch":
            return xp.nn.functional.layer_norm(x, gain.shape, gain, bias, 1e-5)
        if xp.__name__ == "Tensor":
            return x.layernorm(eps=1e-5) * gain + bias
        centred = x - x.mean(-1, keepdims=True)
        return centred * ((centred * centred).mean(-1, keepdims=True) + 1e-5) ** -0.5 * gain + bias

    return lambda *arrays: xp.square(normalised(*arrays)).mean()


def layernorm_inputs(rng, rows, columns):
    return [rng.standard_normal(s, np.float32) for s in [(rows, columns), columns, columns]], []


def small_steps(xp=np):
    """A thousand operations on a tiny array: all that counts is the cost of recording each."""

    def loss(x):
        for _ in range(250):
            x = x + xp.tanh(x * 0.5) * 0.01
        return x.sum()

    return loss


def sum_of_squares(xp=np):
    """So little work that all that counts is the cost of a call."""
    return lambda x: (x * x).sum()


_HMLSTM = broadcast_workload(
    "hmlstm", 2, (1024, 1024), hmlstm_inputs(True), hmlstm_cell, hmlstm_terms
)
_PIECEWISE = broadcast_workload(
    "piecewise", 1.3, (1 << 22,), normal_vector, piecewise, piecewise_terms
)
_BROADCASTS = [
    _HMLSTM,
    replace(_HMLSTM, name="hmlstm_cols", target=1.3, inputs=hmlstm_inputs(False)),
    _PIECEWISE,
    broadcast_workload("kepler", 2, (1 << 20,), kepler_inputs, eccentric_anomaly, kepler_terms),
]
_LAYERNORM = Workload(
    "layernorm", 1.3, (4096, 512), layernorm_inputs, lambda: layernorm, layernorm_peer
)
_SMALL, _MEDIUM = (50, 8, 8, 32), (100, 32, 64, 128)  # steps, batch, features, hidden
_LSTM = Workload(
    "lstm_small",
    3,
    _SMALL,
    models.recurrent_inputs(4),
    lambda: models.mean_square_of_outputs,
    models.lstm_peer,
    ("jax", "torch"),  # torch.compile would unroll the steps, and take minutes
    model=models.recurrent_layer("LSTM"),
    peer_loops=True,
)
_LNLSTM = replace(
    _LSTM,
    name="lnlstm_small",
    inputs=models.recurrent_inputs(4, biases=1),
    ours=models.lnlstm,
    peer=models.lnlstm_peer,
    model=None,
)
_REPORTED = replace(_LSTM, target=None, size=_MEDIUM)
_CONVBN = Workload(
    "convbn",
    1.3,
    (1, 224, 224),
    models.convbn_inputs,
    lambda: models.total,
    models.convbn_peer,
    model=models.convbn_model,
)
_MODELS = [
    Workload(
        "batchnorm",
        1.3,
        (32, 64, 32, 32),
        models.batchnorm_inputs,
        lambda: models.mean_square,
        models.batchnorm_peer,
        model=models.batchnorm_model,
    ),
    _LSTM,
    replace(_LSTM, name="lstm_medium", target=1, size=_MEDIUM),
    replace(_LSTM, name="lstm_large", target=0.9, size=(64, 64, 256, 512)),
    _LNLSTM,
    replace(_LNLSTM, name="lnlstm_medium", target=2, size=_MEDIUM),
    _CONVBN,
    replace(_CONVBN, name="convbn_forward", target=3, peers=("jax",), mode="forward"),
    replace(
        _REPORTED,
        name="gru",
        inputs=models.recurrent_inputs(3),
        peer=models.gru_peer,
        model=models.recurrent_layer("GRU"),
    ),
    replace(_REPORTED, name="lstm_odd", size=(67, 13, 27, 75)),
    replace(_REPORTED, name="lstm_float64", inputs=models.recurrent_inputs(4, dtype=np.float64)),
    Workload(
        "resnet18_step",
        None,
        (4, 112, 112),
        models.resnet_inputs,
        models.classification_loss,
        models.resnet_peer,
        ("jax", "torch"),
        model=models.resnet_model,
        trains="SGD",
    ),
    Workload(
        "mlp_step",
        None,
        (256, 8, 32),
        models.mlp_inputs,
        models.huber_loss,
        models.mlp_peer,
        model=models.mlp_model,
        trains="Adam",
    ),
]
_ALL = [
    *_BROADCASTS,
    _LAYERNORM,
    *_MODELS,
    *catchments.WORKLOADS,
    *mixture.WORKLOADS,
    *volatility.WORKLOADS,
    *loops.WORKLOADS,
    *sequential.WORKLOADS,
    Workload("jit_call", 0.5, (8,), normal_vector, sum_of_squares, sum_of_squares, ("jax",)),
    Workload("eager", 1.5, (16,), normal_vector, small_steps, small_steps, ("jax", "torch"), False),
    replace(_PIECEWISE, name="cold_start", target=3, peers=("jax",), cold=True),
    *(
        replace(w, name=f"{w.name}_nojit", target=1, peers=("torch",), jit=False)
        for w in _BROADCASTS
    ),
    *(replace(w.on("opencl"), name=f"{w.name}_opencl") for w in (_HMLSTM, _LAYERNORM)),
    replace(_LSTM.on("opencl"), name="lstm_small_opencl"),
]
WORKLOADS = {workload.name: workload for workload in _ALL}
