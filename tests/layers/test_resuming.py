"""A saved run goes on as if it had not stopped, and other programs' weights load."""

import numpy as np
import pytest

import dualcast as dc
import dualcast_layers as nn
from layers.support import assert_close, eager_and_jit, normal, refused

S = nn.schedules
X = normal(4, 3, dtype=np.float32)
RUNS = [
    (nn.SGD, {"lr": 0.1, "momentum": 0.9, "nesterov": True, "maximize": True}, {}),
    (nn.SGD, {"lr": 0.1}, {"lr": S.linear(1, 9), "momentum": 0.5}),
    (nn.Adam, {"lr": S.multi_step(0.1, [1, 3]), "amsgrad": True, "eps": 0.1}, {}),
    (nn.Adam, {"lr": S.multi_step(0.1, [])}, {"lr": S.exponential(1, 0.5), "amsgrad": True}),
    (nn.AdamW, {"lr": S.warmup(S.cosine(0.1, 5), 3), "betas": (0.5, 0.9), "weight_decay": 0.3}, {}),
    (nn.RMSprop, {"lr": S.step_decay(0.1, 3), "alpha": 0.5, "centered": True}, {"momentum": 0.1}),
]


def trainer(kind, options):
    run = nn.Module()
    run.model = nn.Linear(3, 2)
    run.optimizer = kind(run.model, **options)
    return run


def step(run):
    run.optimizer.step(dc.grad(lambda m: np.sum(m(X) ** 2))(run.model))


@eager_and_jit
@pytest.mark.parametrize("by_file", [False, True])
@pytest.mark.parametrize(("kind", "options", "others"), RUNS)
def test_options_and_schedule_come_from_what_was_saved(
    run, by_file, kind, options, others, tmp_path
):
    first, second, take = trainer(kind, options), trainer(kind, others), run(step)
    step(first), step(first), take(second)
    if by_file:
        dc.save(tmp_path / "run", {"run": first})
        dc.load(tmp_path / "run", into={"run": second})
    else:
        second.load_state_dict(first.state_dict())
    for _ in range(2):
        step(first), take(second)
    assert repr(second.optimizer) == repr(first.optimizer)
    assert_close(second.state_dict(), first.state_dict(), 1e-5)


def test_a_state_without_options_leaves_them_as_they_are(tmp_path):
    first, second = trainer(nn.Adam, {}), trainer(nn.Adam, {"eps": 0.5})
    step(first)
    state = {key: x for key, x in first.state_dict().items() if "_options" not in key}
    dc.save(tmp_path / "run", state)
    dc.load(tmp_path / "run", into=second)
    assert second.load_state_dict(state) == ([], [])
    assert (second.optimizer.eps, second.optimizer.steps.value) == (0.5, 1)


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"model.bias": np.zeros(9)}, dc.ShapeError, "model.bias"),
        ({"optimizer._options.betas.1": 1.5}, dc.ArgumentError, "betas=1.5"),
        ({"optimizer._options.eps": np.zeros(2)}, dc.ShapeError, "give one number"),
        ({"optimizer._options.momentum": 0.5}, dc.ArgumentError, "unexpected keys.*momentum"),
        ({"optimizer._options.schedule.sine.lr": 1}, dc.ArgumentError, "saved schedule"),
    ],
)
def test_a_load_that_fails_leaves_the_options_too(change, error, message, tmp_path):
    state, run = trainer(*RUNS[2][:2]).state_dict() | change, trainer(nn.Adam, {})
    dc.save(tmp_path / "run", state)
    with refused(error, message, run):
        run.load_state_dict(state)
    with refused(error, message, run):
        dc.load(tmp_path / "run", into=run)


def test_batch_norm_weights_without_a_count(tmp_path):
    saved, by_dict, by_file = (nn.Sequential(nn.BatchNorm1d(3)) for _ in range(3))
    saved(X)
    state = saved.state_dict()
    del state["0.num_batches_tracked"]
    dc.save(tmp_path / "old", state)
    assert by_dict.load_state_dict(state) == ([], [])
    for model in (by_dict, dc.load(tmp_path / "old", into=by_file)):
        assert_close(model.state_dict(), state | {"0.num_batches_tracked": 0})


@pytest.mark.parametrize("dtype", ["bfloat16", "float16", "float8_e4m3fn"])
def test_pytorchs_tensors_of_any_precision(dtype):
    torch = pytest.importorskip("torch")
    theirs, ours = torch.nn.Linear(2, 2).to(getattr(torch, dtype)), nn.Linear(2, 2)
    for state in (theirs.state_dict(), dict(theirs.named_parameters())):
        ours.load_state_dict(state)
        assert ours.weight.tolist() == theirs.weight.float().tolist()


def test_bfloat16_as_a_numpy_dtype():
    ours = nn.PReLU()
    ours.load_state_dict({"weight": np.array([1.5], pytest.importorskip("ml_dtypes").bfloat16)})
    assert ours.weight.tolist() == [1.5]
