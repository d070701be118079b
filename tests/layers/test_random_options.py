"""Layers and losses with random weights and options, against PyTorch."""

import numpy as np
import pytest

import dualcast as dc
import dualcast_layers as nn
from layers.oracle import compare_one_call, output_and_gradient, torch, twins
from layers.support import Draw, normal, seeds

pytestmark = pytest.mark.filterwarnings("ignore:Using padding='same'", "ignore:LSTM with proj")


def gradient_for(draw, **call):
    """A few of the seeds compile, or go in forward mode."""
    gradient = output_and_gradient("forward" if draw.seed % 7 == 3 else "reverse", **call)
    return dc.jit(gradient) if draw.seed % 11 == 3 else gradient


@seeds(40)
def test_convolutions(seed):
    draw, rank = Draw(seed), 1 if seed % 3 == 1 else 2
    groups = draw.int(1, 3)
    padding = draw.one_of(draw.ints(rank, 0, 3), draw.int(0, 1), "same", "valid")
    options = {
        "kernel_size": draw.ints(rank, 1, 3),
        "stride": 1 if padding == "same" else draw.ints(rank, 1, 5),
        "padding": padding,
        "dilation": draw.ints(rank, 1, 3),
        "groups": groups,
        "bias": draw.flag(),
        "padding_mode": draw.one_of("zeros", "reflect", "replicate", "circular"),
    }
    pair = twins(lambda nn: getattr(nn, f"Conv{rank}d")(2 * groups, 3 * groups, **options))
    x = normal(*draw.batch(), 2 * groups, *draw.ints(rank, 7, 11))
    compare_one_call(gradient_for(draw), *pair, x)


@seeds(96)
def test_pooling_with_many_ties(seed):
    draw, rank = Draw(seed), 1 + seed // 4 % 2
    kind = ["MaxPool", "AvgPool", "AdaptiveMaxPool", "AdaptiveAvgPool"][seed % 4]
    long = draw.one_of(0, 0, 8)  # long windows take another path
    kernel = draw.ints(rank, 1 + long, 4 + long)
    options = {
        "kernel_size": kernel,
        "stride": draw.one_of(None, draw.ints(rank, 1, 5)),
        "padding": tuple(draw.int(0, size // 2) for size in kernel),
        "ceil_mode": draw.flag(),
    }
    if kind == "MaxPool":
        options["dilation"] = draw.ints(rank, 1, 2)
    elif kind == "AvgPool":
        options["count_include_pad"] = draw.flag()
        options |= {"divisor_override": draw.one_of(None, None, 5)} if rank == 2 else {}
    else:
        some = (draw.int(1, 14), None)[:rank]
        options = {"output_size": draw.one_of(1, draw.ints(rank, 1, 3 if long else 6), some)}
    options |= {"return_indices": draw.flag()} if "Max" in kind else {}
    pair = twins(lambda nn: getattr(nn, f"{kind}{rank}d")(**options))
    x = np.round(normal(*draw.batch(), 2, *draw.ints(rank, 7 + 2 * long, 12 + 2 * long), seed=seed))
    compare_one_call(gradient_for(draw), *pair, x)


def packed_call(layer, xs, hx, lengths):
    """What ``lengths=`` means, in PyTorch's terms."""
    if lengths is None:
        return layer(xs, hx)
    if xs.ndim == 2:
        ys, last = layer(xs[:lengths], hx)
        return torch.nn.functional.pad(ys, (0, 0, 0, len(xs) - lengths)), last
    rnn, first = torch.nn.utils.rnn, layer.batch_first
    ys, last = layer(rnn.pack_padded_sequence(xs, lengths, first, enforce_sorted=False), hx)
    return rnn.pad_packed_sequence(ys, first, total_length=xs.shape[first])[0], last


@seeds(27)
def test_recurrent_stacks(seed):
    draw, kind = Draw(seed), ["LSTM", "GRU", "RNN"][seed % 3]
    layers, both = draw.int(1, 2), draw.flag()
    options = {"num_layers": layers, "bias": draw.flag(), "batch_first": draw.flag()}
    options["dropout"] = draw.one_of(0, 0, 1) if layers > 1 else 0  # 1 is as sure as 0
    if kind == "LSTM":
        options["proj_size"] = draw.one_of(0, 2)
    if kind == "RNN":
        options["nonlinearity"] = draw.one_of("tanh", "relu")
    pair = twins(lambda nn: getattr(nn, kind)(3, 4, bidirectional=both, **options))
    batch = draw.one_of((), (3,), (3,))
    xs = normal(*batch, 5, 3) if options["batch_first"] else normal(5, *batch, 3)
    h, c = (normal(layers * (1 + both), *batch, n) for n in (options.get("proj_size") or 4, 4))
    hx = draw.one_of(None, (h, -c) if kind == "LSTM" else h)
    some = list(draw.ints(3, 1, 5)) if batch else draw.int(1, 5)
    lengths = draw.one_of(None, some, some)
    gradient = gradient_for(draw, call=lambda layer, x: layer(*x, lengths=lengths))
    compare_one_call(gradient, *pair, (xs, hx), lambda layer, x: packed_call(layer, *x, lengths))


@seeds(36)
def test_channel_norms_in_training_and_then_evaluation(seed):
    draw, rank = Draw(seed), 1 + seed % 3
    kind = ["BatchNorm", "InstanceNorm"][seed % 2]
    options = {
        "eps": draw.one_of(1e-5, 0.1),
        "momentum": draw.one_of(0.1, 0.6, None if kind == "BatchNorm" else 1.0),
        "affine": draw.flag(),
        "track_running_stats": draw.one_of(True, True, False),
        "bias": draw.flag(),
    }
    ours, theirs = twins(lambda nn: getattr(nn, f"{kind}{rank}d")(3, **options))
    batch = (draw.int(1, 3),) if kind == "BatchNorm" else draw.batch()
    shape, gradient = (*batch, 3, *draw.ints(rank, 2, 3)), gradient_for(draw)
    for step, training in enumerate([True, True, False]):
        x = 1 + normal(*shape, seed=step)
        compare_one_call(gradient, ours.train(training), theirs.train(training), x)


@seeds(24)
def test_norms_within_each_example(seed):
    draw, kind = Draw(seed), ["LayerNorm", "RMSNorm", "GroupNorm"][seed % 3]
    options = draw.one_of({}, {"eps": 0.1}) | ({} if kind == "RMSNorm" else {"bias": draw.flag()})
    if kind == "GroupNorm":
        options |= {"num_groups": draw.one_of(1, 2, 3), "num_channels": 6, "affine": draw.flag()}
        shape = (draw.int(1, 3), 6, *draw.ints(draw.int(0, 2), 1, 3))
    else:
        last = draw.ints(draw.int(1, 2), 2, 4)
        options["normalized_shape"] = last if len(last) > 1 else last[0]
        options["elementwise_affine"], shape = draw.flag(), (*draw.batch(), *last)
    pair = twins(lambda nn: getattr(nn, kind)(**options))
    compare_one_call(gradient_for(draw), *pair, 2 + normal(*shape, seed=seed))


@seeds(8)
def test_embeddings(seed):
    draw = Draw(seed)
    padding, indices = draw.one_of(None, 0, -2), draw.rng.integers(0, 4, (*draw.batch(), 7))
    pair = twins(lambda nn: nn.Embedding(4, 3, padding))
    gradient = gradient_for(draw, call=lambda layer, x: x * layer(indices))
    compare_one_call(gradient, *pair, normal(3), lambda layer, x: x * layer(torch.tensor(indices)))


def compare_losses(draw, name, x, target, **options):
    """Options that are arrays go to each library in its own type."""
    options["reduction"] = draw.one_of("mean", "mean", "sum", "none")
    native = lambda lib, v: torch.tensor(v) if lib is not nn and isinstance(v, np.ndarray) else v
    given = lambda lib: {key: native(lib, value) for key, value in options.items()}
    if name[0].isupper():
        pair = twins(lambda lib: getattr(lib, name)(**given(lib)))
        losses = lambda lib, layer: layer
    else:
        pair = twins(lambda lib: lib.Identity())
        function = lambda lib: getattr(nn if lib is nn else lib.functional, name)
        losses = lambda lib, layer: lambda *args: function(lib)(*args, **given(lib))
    if target.dtype.kind == "f":
        x, call = (x, target), lambda lib: lambda layer, x: losses(lib, layer)(*x)
    else:
        call = lambda lib: lambda layer, x: losses(lib, layer)(x, native(lib, target))
    compare_one_call(gradient_for(draw, call=call(nn)), *pair, x, call(torch.nn))


@seeds(48)
def test_losses_over_classes(seed):
    draw = Draw(seed)
    name = ["CrossEntropyLoss", "cross_entropy", "CrossEntropyLoss", "NLLLoss"][seed % 4]
    shape = draw.one_of((4,), (6, 4), (6, 4), (3, 4, 5), (2, 4, 2, 3))
    options = {"weight": draw.one_of(None, draw.rng.uniform(0.5, 2, 4))}
    if name != "NLLLoss":
        options["label_smoothing"] = draw.one_of(0.0, 0.2, 1.0)
    if seed % 4 == 2:
        target = draw.rng.uniform(0, 0.5, shape)
    else:
        options["ignore_index"] = draw.one_of(-100, 0)
        target = draw.rng.integers(0, 4, shape[:1] + shape[2:] if len(shape) > 1 else ())
        target = np.where(draw.rng.random(target.shape) < 0.3, options["ignore_index"], target)
        target.flat[0] = 2
    compare_losses(draw, name, 3 * normal(*shape, seed=seed), target, **options)


@seeds(40)
def test_losses_on_each_element(seed):
    draw = Draw(seed)
    shape = draw.one_of((3,), (4, 3), (2, 2, 3))
    weights = lambda *shape: draw.one_of(None, draw.rng.uniform(0.5, 2, shape))
    logistic = {"weight": weights(*shape[:-1], 1), "pos_weight": weights(3)}
    name, options = [
        ("MSELoss", {}),
        ("L1Loss", {}),
        ("HuberLoss", {"delta": draw.one_of(1.0, 2.5)}),
        ("SmoothL1Loss", {"beta": draw.one_of(0.0, 0.5, 2.5)}),
        ("BCEWithLogitsLoss", logistic),
        ("mse_loss", {"weight": weights(*shape)}),
        ("l1_loss", {"weight": weights(*shape)}),
        ("huber_loss", {"weight": weights(*shape), "delta": 1.5}),
        ("smooth_l1_loss", {}),
        ("binary_cross_entropy_with_logits", logistic),
    ][seed % 10]
    compare_losses(draw, name, 2 * normal(*shape, seed=seed), draw.rng.random(shape), **options)
