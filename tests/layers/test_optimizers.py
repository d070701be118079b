"""Optimisers: their steps, their learning rate, the trees that they take, and what they refuse."""

import copy
import dataclasses
import math
import pickle

import numpy as np
import pytest

import dualcast as dc
import dualcast_layers as nn
from layers.support import assert_close, both_modes, eager_and_jit, normal, refused


@eager_and_jit
@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 1e-5), (np.float64, 1e-12)])
def test_the_steps_are_those_of_the_paper(run, dtype, tolerance):
    x, mean, square = normal(5), 0, 0
    parameter = dc.Parameter(x.astype(dtype))
    optimizer = nn.Adam(parameter, lr=np.float64(0.1))
    step = run(optimizer.step)
    for t in range(1, 6):
        g = normal(5, seed=t)
        step(g)
        mean, square = 0.9 * mean + 0.1 * g, 0.999 * square + 0.001 * g**2
        x = x - 0.1 * mean / (1 - 0.9**t) / (np.sqrt(square / (1 - 0.999**t)) + 1e-8)
    assert_close(parameter, x, tolerance)
    assert parameter.dtype == optimizer.state["0"]["exp_avg"].dtype == dtype


def distances_moved(parameter, step, count):
    """Under a constant gradient, each step of Adam is as long as its learning rate."""
    positions = [parameter.value.item()]
    for _ in range(count):
        step()
        positions.append(parameter.value.item())
    return (-np.diff(positions)).tolist()


def test_a_new_rate_takes_effect_without_another_trace():
    parameter, traces = dc.Parameter(0.0), []
    optimizer = nn.Adam(parameter, eps=0)
    step = dc.jit(lambda: (traces.append(1), optimizer.step(1.0)))
    for rate in (0.5, 2, np.float32(0.25), np.array(0.125), 0):
        optimizer.lr = rate
        assert_close(distances_moved(parameter, step, 1), [float(rate)])
    assert len(traces) == 1


def test_the_rate_can_be_set_inside_jit():
    parameter = dc.Parameter(0.0)
    optimizer = nn.Adam(parameter, eps=0)

    @dc.jit
    def step(rate):
        optimizer.lr = rate
        optimizer.step(1.0)

    step(0.5), step(0.25)
    with refused(dc.ArgumentError, "learning rate is -1", optimizer):
        step(-1.0)
    assert_close((parameter, optimizer.lr), (-0.75, 0.25))


@pytest.mark.parametrize(("run", "expected_traces"), [(lambda f: f, 4), (dc.jit, 1)])
def test_a_schedule_may_branch(run, expected_traces):
    parameter, traces = dc.Parameter(0.0), []
    schedule = lambda step: (step + 1) / 2 if step < 2 else math.exp(-step)
    optimizer = nn.Adam(parameter, schedule, eps=0)
    step = run(lambda: (traces.append(1), optimizer.step(1.0)))
    assert_close(distances_moved(parameter, step, 4), [0.5, 1, math.exp(-2), math.exp(-3)])
    assert len(traces) == expected_traces
    assert_close(optimizer.lr, math.exp(-4))
    optimizer.lr = 3
    assert_close(distances_moved(parameter, step, 1), [3])


def test_a_log_beside_the_model_causes_no_retracing():
    class Trainer:
        def __init__(self):
            self.model = nn.Sequential(nn.Conv2d(1, 2, 1), nn.BatchNorm2d(2), nn.Linear(3, 1))
            self.rnn = nn.Stateful(nn.GRUCell(2, 1)), nn.Recurrent(nn.LSTMCell(1, 1))
            self.optimizer, self.history = nn.Adam(self.model), []

        def step(self, x):
            traces.append(1)
            self.optimizer.step(
                dc.grad(lambda m: nn.mse_loss(m(x), x[..., :1].repeat(2, 1)))(self.model)
            )

    trainer, traces = Trainer(), []
    step = dc.jit(trainer.step)
    for _ in range(3):
        trainer.history.append(step(normal(2, 1, 3, 3)))
    assert len(traces) == 1


@dataclasses.dataclass
class Parts:
    layers: list
    extra: dict


@eager_and_jit
def test_in_any_tree_a_shared_parameter_moves_once_and_a_frozen_one_never(run):
    first, second = nn.Linear(2, 2), nn.Linear(2, 2)
    second.weight, second.bias.requires_grad = first.weight, False
    tree = Parts([first, second], {"gain": dc.Parameter(1.0), "fixed": dc.Parameter(1.0, False)})
    optimizer, before = nn.Adam(tree, lr=0.5), copy.deepcopy(tree)

    def loss(tree):
        cells = [p for layer in tree.layers for p in layer.parameters().values()]
        return sum(np.sum(p) for p in [*cells, *tree.extra.values()])

    run(lambda: optimizer.step(dc.grad(loss)(tree)))()
    assert_close(dc.destructure(tree)[0], dc.destructure(before)[0] - 0.5, 1e-6)
    assert np.array_equal(second.bias.value, before.layers[1].bias.value)
    assert tree.extra["fixed"].value == 1


def test_training_continues_exactly_from_state_dicts_or_a_deep_copy():
    def train(model, optimizer):
        for seed in range(3):
            optimizer.step(dc.grad(lambda m, x: np.sum(m(x) ** 2))(model, normal(4, 3, seed=seed)))
        return model.state_dict()

    model, loaded = nn.Linear(3, 2), nn.Linear(3, 2)
    optimizer, loaded_optimizer = nn.Adam(model, 0.1, amsgrad=True), nn.Adam(loaded, amsgrad=True)
    loaded.load_state_dict(train(model, optimizer))
    loaded_optimizer.load_state_dict(optimizer.state_dict())
    assert optimizer.parameters() == {}
    copies, expected = copy.deepcopy((model, optimizer)), train(model, optimizer)
    assert_close(train(loaded, loaded_optimizer), expected, tolerance=0)
    assert_close(train(*copies), expected, tolerance=0)


@eager_and_jit
def test_steps_inside_scan_are_carried(run):
    parameter = dc.Parameter(np.zeros(2, np.float32))
    optimizer = nn.Adam(parameter, lr=lambda step: 0.5**step)
    run(lambda gs: dc.scan(lambda _, g: (None, optimizer.step(g)), None, gs))(np.ones((3, 2)))
    assert_close((parameter, optimizer.steps), (np.full(2, -1.75), 3), 1e-6)


WEIGHT, BIAS = np.ones((2, 3)), np.ones(2)


@eager_and_jit
@pytest.mark.parametrize(
    ("grads", "error", "message"),
    [
        ({"weight": WEIGHT}, dc.ShapeError, r"missing \['bias'\]"),
        ({"weight": WEIGHT, "bias": None}, dc.ShapeError, r"missing \['bias'\]"),
        ({"weight": WEIGHT, "bias": BIAS, "gain": BIAS}, dc.ShapeError, r"unexpected \['gain'\]"),
        ({"weight": WEIGHT, "bias": BIAS[:1]}, dc.ShapeError, r"\(1,\) .*'bias' of shape \(2,\)"),
        ({"weight": WEIGHT, "bias": "ones"}, dc.DTypeError, "gradient 'bias'"),
        ((1.0, {"weight": WEIGHT, "bias": BIAS}), dc.ShapeError, "do not fit"),
    ],
)
def test_bad_gradients_change_nothing(run, grads, error, message):
    model = nn.Linear(3, 2)
    optimizer = nn.Adam(model)
    with refused(error, message, model, optimizer):
        run(lambda: optimizer.step(grads))()


@eager_and_jit
def test_a_schedule_that_goes_negative_changes_nothing(run):
    model = nn.Linear(3, 2)
    optimizer = nn.Adam(model, lr=lambda step: 0.5 - step)
    step = run(lambda: optimizer.step({"weight": WEIGHT, "bias": BIAS}))
    step()
    with refused(dc.ArgumentError, "learning rate is -0.5", model, optimizer):
        step()


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda m: nn.Adam(m, lr=-1), dc.ArgumentError, "Adam got lr=-1"),
        (lambda m: nn.Adam(m, lr=math.nan), dc.ArgumentError, "lr=nan"),
        (lambda m: nn.Adam(m, lr=np.ones(2)), dc.ShapeError, r"lr of shape \(2,\)"),
        (lambda m: nn.Adam(m, betas=(0.9, 1)), dc.ArgumentError, "less than 1"),
        (lambda m: nn.Adam(m, betas=0.9), dc.ArgumentError, "give a pair"),
        (lambda m: nn.Adam(m.weight.value), dc.DTypeError, r"dc.Parameter\(array\)"),
        (lambda m: nn.Adam(m.parameters().values()), dc.DTypeError, "pass the model itself"),
        (lambda m: nn.Adam(nn.ReLU()), dc.ArgumentError, "no parameters"),
        (lambda m: nn.Adam({"a": m, "a.bias": m.weight}), dc.ArgumentError, "two items named"),
        (lambda m: nn.Adam(m).step(m), dc.DTypeError, "in place of their gradients"),
    ],
)
def test_a_bad_argument_is_named(call, error, message):
    model = nn.Linear(3, 2)
    with refused(error, message, model):
        call(model)


@pytest.mark.parametrize(
    "build",
    [
        lambda model, lr: nn.SGD(model, lr, momentum=0.9, dampening=0.5),
        lambda model, lr: nn.AdamW(model, lr, amsgrad=True),
        lambda model, lr: nn.RMSprop(model, lr, momentum=0.5, centered=True),
    ],
    ids=["SGD", "AdamW", "RMSprop"],
)
def test_each_optimiser_compiles_once_and_resumes_in_the_middle_of_a_schedule(build):
    def train(model, optimizer):
        traces = []

        @dc.jit
        def step(x):
            traces.append(1)
            optimizer.step(dc.grad(lambda m: np.sum(m(x) ** 2))(model))

        for seed in range(3):
            step(normal(4, 3, seed=seed, dtype=np.float32))
        assert len(traces) == 1
        assert {x.dtype.name for x in optimizer.state_dict().values() if x.ndim} == {"float32"}
        return model.state_dict()

    schedule = nn.schedules.warmup(nn.schedules.cosine(0.1, 5), 2)
    model, loaded = nn.Linear(3, 2), nn.Linear(3, 2)
    optimizer, loaded_optimizer = build(model, schedule), build(loaded, schedule)
    loaded.load_state_dict(train(model, optimizer))
    loaded_optimizer.load_state_dict(optimizer.state_dict())
    pickled, expected = pickle.loads(pickle.dumps((model, optimizer))), train(model, optimizer)
    assert_close(train(loaded, loaded_optimizer), expected, tolerance=0)
    assert_close(train(*pickled), expected, tolerance=0)


def test_an_option_that_needs_more_state_cannot_be_turned_on_later():
    parameter = dc.Parameter(0.0)
    optimizer = nn.SGD(parameter)
    optimizer.momentum = 0.9
    with refused(dc.StateError, "SGD .* no momentum_buffer", optimizer):
        optimizer.step(1.0)


@both_modes
def test_training_is_differentiable_in_the_learning_rate(mode):
    def final(lr):
        parameter = dc.Parameter(1.0)
        optimizer = nn.SGD(parameter, lr)
        for _ in range(3):
            optimizer.step(parameter.value)
        return parameter.value

    assert_close(dc.grad(final, mode=mode)(0.25), -3 * 0.75**2)


def ones_step(model, optimizer):
    optimizer.step({name: np.ones(p.shape) for name, p in model.parameters().items()})


class Trainer(nn.Module):
    def __init__(self, model):
        self.model, self.optimizer = model, nn.SGD(model, 1, momentum=0.5)


def test_a_copy_on_a_device_updates_the_copied_parameters_and_the_others():
    trainer = Trainer(nn.Sequential(nn.PReLU(init=0), nn.PReLU(init=0)))
    weights = lambda model: dc.destructure(model)[0].tolist()
    twin = dc.to_numpy(trainer)
    ones_step(twin.model, twin.optimizer)
    assert (weights(trainer), weights(twin)) == ([0, 0], [-1, -1])
    first, optimizer = dc.to_numpy((trainer.model[0], trainer.optimizer))
    ones_step(trainer.model, optimizer)
    assert (weights(trainer), weights(first)) == ([0, -1], [-1])


@pytest.mark.parametrize(("dtype", "kept"), [("f2", "f4"), ("f4", "f4"), ("f8", "f8")])
@pytest.mark.parametrize("at_first", ["f2", "f8"])
def test_the_averages_follow_the_model_and_never_underflow(at_first, dtype, kept):
    model = nn.PReLU(init=1, dtype=at_first)
    optimizer = nn.Adam(model, 0.25, eps=1e-12)
    for _ in range(2):
        optimizer.step({"weight": np.float16([1e-4])})
        model.to(np.dtype(dtype))
    assert_close(model.weight.value, [0.5], 1e-3)
    assert (model.weight.dtype, optimizer.state["weight"]["exp_avg_sq"].dtype) == (dtype, kept)


def test_a_run_with_a_schedule_does_not_resume_at_a_rate_of_zero(tmp_path):
    model = nn.PReLU(init=0)
    scheduled, plain = nn.SGD(model, lambda step: 1 - step / 4), nn.SGD(model)
    ones_step(model, scheduled)
    with refused(dc.ArgumentError, r"missing keys \['rate'\]", plain):
        plain.load_state_dict(scheduled.state_dict())
    dc.save(tmp_path / "run", scheduled)
    dc.load(tmp_path / "run", into=plain)
    with refused(dc.StateError, "saved with a schedule", model, plain):
        ones_step(model, plain)
    plain.lr = nn.schedules.linear(1, 4)
    ones_step(model, plain)
    assert model.weight.item() == -1.75


@pytest.mark.parametrize("run", [lambda f: f, dc.jit], ids=["eager", "jit"])
def test_a_layer_that_was_replaced_is_not_trained_in_vain(run):
    model = nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 1))
    step = run(nn.SGD(model, lr=0.1).step)
    grads = dc.grad(lambda m: np.sum(m(np.ones(2, np.float32))))(model)
    step(grads)
    model[1] = nn.Linear(2, 1)
    with pytest.raises(dc.StateError, match=r"\['1.weight', '1.bias'\] were replaced"):
        step(grads)


def test_loading_the_same_options_does_not_make_a_step_retrace():
    model, traces = nn.Linear(2, 1), []
    optimizer = nn.AdamW(model, lr=nn.schedules.cosine(0.1, 10))

    @dc.jit
    def step():
        traces.append(None)
        optimizer.step(dc.grad(lambda m: m(np.ones(2, np.float32)).sum())(model))

    for _ in range(3):
        step()
        optimizer.load_state_dict(optimizer.state_dict())
    assert len(traces) == 1
