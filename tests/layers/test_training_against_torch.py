"""Optimisers, schedules and clipping, with PyTorch as the oracle."""

import math

import numpy as np
import pytest

import dualcast as dc
import dualcast_layers as nn
from layers.oracle import as_numpy, torch, twins
from layers.support import Draw, assert_close, eager_and_jit, normal, seeds


def random_options(draw, kind):
    options = {"lr": draw.one_of(0.01, 0.2), "maximize": draw.flag()}
    options |= draw.one_of({}, {"weight_decay": 0.3})
    if kind == "SGD":
        plain = {"momentum": 0.7}
        return options | draw.one_of({}, plain, plain | {"dampening": 0.4}, plain | {"nesterov": 1})
    options["eps"] = draw.one_of(1e-8, 0.01)
    if kind == "RMSprop":
        options |= {"alpha": draw.one_of(0.99, 0.5), "momentum": draw.one_of(0, 0.7)}
        return options | {"centered": draw.flag()}
    options |= {"betas": draw.one_of((0.9, 0.999), (0.0, 0.5)), "amsgrad": draw.flag()}
    return options | ({"decoupled_weight_decay": draw.flag()} if kind == "Adam" else {})


@seeds(56)
def test_steps_with_a_new_rate_and_a_parameter_that_is_frozen_at_times(seed):
    kind = ["SGD", "Adam", "AdamW", "RMSprop"][seed % 4]
    options, (ours, theirs) = random_options(Draw(seed), kind), twins(lambda nn: nn.Linear(3, 2))
    optimizer = getattr(nn, kind)(ours, **options)
    oracle = getattr(torch.optim, kind)(theirs.parameters(), **options)
    step = lambda x: optimizer.step(dc.grad(lambda m: np.sum(np.sin(m(x))))(ours))
    step = dc.jit(step) if seed % 5 == 0 else step
    for count in range(8):
        ours.bias.requires_grad = theirs.bias.requires_grad = count not in (0, 1, 5)
        if count == 4:
            optimizer.lr = oracle.param_groups[0]["lr"] = 0.05
        x = normal(4, 3, seed=count)
        step(x)
        oracle.zero_grad()
        theirs(torch.tensor(x)).sin().sum().backward()
        oracle.step()
        assert_close(ours.state_dict(), as_numpy(theirs.state_dict()))
    for key, expected in oracle.state[theirs.bias].items():
        assert_close(optimizer.state["bias"][key].value, as_numpy(expected))


def warm_cosine(lib, optimizer):
    parts = [lib.LinearLR(optimizer, 1 / 4, total_iters=3), lib.CosineAnnealingLR(optimizer, 8)]
    return lib.SequentialLR(optimizer, parts, [4])


@eager_and_jit
@pytest.mark.parametrize(
    ("schedule", "scheduler"),
    [
        (nn.schedules.exponential(0.5, 0.8), lambda lib, o: lib.ExponentialLR(o, 0.8)),
        (nn.schedules.step_decay(0.5, 3), lambda lib, o: lib.StepLR(o, 3)),
        (nn.schedules.multi_step(0.5, [7, 2, 2]), lambda lib, o: lib.MultiStepLR(o, [2, 2, 7])),
        (nn.schedules.linear(0.5, 6, 0.1), lambda lib, o: lib.LinearLR(o, 1, 0.2, 6)),
        (nn.schedules.cosine(0.5, 11, 0.1), lambda lib, o: lib.CosineAnnealingLR(o, 11, 0.1)),
        (nn.schedules.warmup(0.5, 4), lambda lib, o: lib.LinearLR(o, 1 / 4, total_iters=3)),
        (nn.schedules.warmup(nn.schedules.cosine(0.5, 8), 4), warm_cosine),
    ],
)
def test_schedules(run, schedule, scheduler):
    parameter, oracle = dc.Parameter(0.0), torch.optim.SGD([torch.zeros(())], 0.5)
    step, scheduler = (
        run(nn.SGD(parameter, schedule).step),
        scheduler(torch.optim.lr_scheduler, oracle),
    )
    for count in range(12):
        parameter.value = 0.0
        step(-1.0)
        assert_close([parameter.value, schedule(count)], 2 * scheduler.get_last_lr())
        oracle.step()
        scheduler.step()


@eager_and_jit
@pytest.mark.parametrize("order", [2, 1, 3.5, math.inf])
@pytest.mark.parametrize("bound", [0.5, 100.0])
def test_clipping(run, order, bound):
    grads = {"a": normal(3, 2), "b": [normal(4), normal()]}
    tensors = dc.tree_map(lambda g: torch.zeros(g.shape, dtype=torch.float64), grads)
    flat = [tensors["a"], *tensors["b"]]

    def clipped(clip, *options):
        dc.tree_map(lambda t, g: setattr(t, "grad", torch.tensor(g)), tensors, grads)
        norm = clip(flat, bound, *options)
        return as_numpy((dc.tree_map(lambda t: t.grad, tensors), norm))

    by_norm = run(lambda grads, bound: nn.clip_grad_norm(grads, bound, order))
    assert_close(by_norm(grads, bound), clipped(torch.nn.utils.clip_grad_norm_, order))
    assert_close(run(nn.clip_grad_value)(grads, bound), clipped(torch.nn.utils.clip_grad_value_)[0])
