"""The checks of test_distributed.py, run on every rank: ``mpiexec -n 2 python ranks.py FOLDER``.

Each rank works out what one process gets on the whole batch, and compares its own part.
"""

import contextlib
import copy
import io
import itertools
import json
import sys
import traceback
import warnings
from pathlib import Path

import numpy as np
import pytest

import dualcast as dc
import dualcast_layers as nn

CHECKS = {}
ROWS = 8
SHARDS = {
    "even": {1: [8], 2: [4, 4], 4: [2, 2, 2, 2]},
    "uneven": {1: [8], 2: [7, 1], 4: [1, 4, 1, 2]},
    "empty": {1: [8], 2: [0, 8], 4: [3, 0, 5, 0]},
}
RNG = np.random.default_rng(0)
X, Y = RNG.normal(size=(ROWS, 3)), RNG.normal(size=(ROWS, 2))


def check(**options):
    """Register a check for each combination of options."""

    def register(function):
        for values in itertools.product(*options.values()):
            name = "-".join([function.__name__, *map(str, values)])
            CHECKS[name] = lambda values=values: function(*values)

    return register


def rows(shards):
    ends = np.cumsum([0, *SHARDS[shards][SIZE]])
    return slice(ends[RANK], ends[RANK + 1])


def close(found, expected, tolerance=1e-10):
    def compare(a, b):
        assert (np.shape(a), np.asarray(a).dtype) == (np.shape(b), np.asarray(b).dtype)
        np.testing.assert_allclose(a, b, rtol=tolerance, atol=tolerance)

    dc.tree_map(compare, found, expected)


def with_twin(model):
    model.to(dtype=np.float64)
    return dist.convert_sync_batchnorm(copy.deepcopy(model)), model


def dense(**options):
    first, second = nn.BatchNorm1d(4, **options), nn.BatchNorm1d(2, **options)
    return with_twin(nn.Sequential(nn.Linear(3, 4), first, np.tanh, nn.Linear(4, 2), second))


def shard_loss(model, x, y):
    return dist.batch_mean((model(x) - y) ** 2)


def whole_loss(model):
    return np.mean((model(X) - Y) ** 2)


@check(mode=["reverse", "forward"])
def a_head_steps_if_any_rank_used_it(mode):
    heads = nn.ModuleList([nn.Linear(3, 1) for _ in range(3)])
    optimizer = nn.AdamW(heads)
    loss = lambda m: dist.batch_mean(m[0](X)) + 0 * np.sum(m[min(RANK, 1)](X))
    optimizer.step(dist.average(dc.grad(loss, mode=mode)(heads)))
    assert [optimizer.state[f"{i}.bias"]["step"].value for i in range(3)] == [1, SIZE > 1, 0]


@check(shards=SHARDS, mode=["reverse", "forward", "jit"])
def gradients(shards, mode):
    (model, alone), mine = dense(), rows(shards)

    def step(x, y):
        options = {"mode": "forward", "chunk": 16} if mode == "forward" else {}
        loss, grads = dc.value_and_grad(shard_loss, **options)(model, x, y)
        return loss, dist.average(grads)

    found = (dc.jit(step) if mode == "jit" else step)(X[mine], Y[mine])
    close(found, dc.value_and_grad(whole_loss)(alone))
    close(model.state_dict(), alone.state_dict())


@check(shards=SHARDS)
def outputs_and_input_derivatives(shards):
    (model, alone), mine = dense(momentum=None), rows(shards)
    for _ in range(2):
        close(model(X[mine]), alone(X)[mine])
    found, expected = dc.jvp(model, (X[mine],), (X[mine] ** 2,)), dc.jvp(alone, (X,), (X**2,))
    close(found, tuple(part[mine] for part in expected))
    close(dc.vjp(model, X[mine])[1](Y[mine])[0], dc.vjp(alone, X)[1](Y)[0][mine])
    close(model.state_dict(), alone.state_dict())
    if RANK == 0:  # alone
        close(model.eval()(X), alone.eval()(X))


@check(outer=["forward", "reverse"], inner=["forward", "reverse"])
def second_order(outer, inner):
    (model, alone), mine = dense(), rows("empty")
    direction = {key: np.sin(p.value + 1) for key, p in model.parameters().items()}

    def curvature(loss, model, finish):
        def slope(m):
            if inner == "forward":
                return dc.jvp(loss, (m,), (direction,))[1]
            return sum(np.sum(g * direction[k]) for k, g in finish(dc.grad(loss)(m)).items())

        return finish(dc.grad(slope, mode=outer)(model))

    found = curvature(lambda m: shard_loss(m, X[mine], Y[mine]), model, dist.average)
    close(found, curvature(whole_loss, alone, lambda grads: grads))
    close(model.state_dict(), alone.state_dict())


@check()
def equal_shards_need_only_their_own_mean():
    (model, alone), mine = dense(affine=False, track_running_stats=False), rows("even")
    grads = dc.grad(lambda m: nn.mse_loss(m(X[mine]), Y[mine]))(model)
    close(dist.average(grads), dc.grad(whole_loss)(alone))


@check()
def images():
    layers = nn.Conv2d(2, 3, 3), nn.BatchNorm2d(3), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten()
    (model, alone), mine = with_twin(nn.Sequential(*layers)), rows("empty")
    x, labels = np.random.default_rng(1).normal(size=(ROWS, 2, 6, 4)), np.arange(ROWS) % 6

    def loss(m):
        return dist.batch_mean(nn.cross_entropy(m(x[mine]), labels[mine], reduction="none"))

    expected = dc.grad(lambda m: nn.cross_entropy(m(x), labels))(alone)
    close(dist.average(dc.grad(loss)(model)), expected)
    close(model.state_dict(), alone.state_dict())


@check(wrapper=["jit", "checkpoint", "scan"])
def gradients_from_outside(wrapper):
    (model, alone), mine = dense(), rows("uneven")

    def loss(m):
        if wrapper == "scan":
            return dc.scan(lambda _, x: (0, shard_loss(m, x, Y[mine])), 0, X[None, mine])[1][0]
        return getattr(dc, wrapper)(shard_loss)(m, X[mine], Y[mine])

    close(dist.average(dc.grad(loss)(model)), dc.grad(whole_loss)(alone))
    close(model.state_dict(), alone.state_dict())


@check()
def variances_do_not_cancel():
    x = np.float32(10000 + np.arange(ROWS)).reshape(ROWS, 1)
    layer, mine = dist.SyncBatchNorm(1, momentum=1.0), rows("uneven")
    wide = np.float64(x)
    close(layer(x[mine]), np.float32((wide - wide.mean()) / np.sqrt(wide.var() + 1e-5))[mine], 1e-6)
    close(layer.running_var.value, np.float32([wide.var(ddof=1)]), 1e-6)


@check()
def training_while_ranks_retrace_at_different_times():
    model, alone = with_twin(nn.Sequential(nn.BatchNorm1d(3), nn.Linear(3, 2)))
    optimizer, reference = nn.Adam(model, 0.1), nn.Adam(alone, 0.1)

    @dc.jit
    def step(x, y):
        print("traced")
        optimizer.step(dist.average(dc.grad(shard_loss)(model, x, y)))

    splits = ("even", "uneven", "even")  # of four ranks, the last keeps its size
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        for shards in splits:
            step(X[rows(shards)], Y[rows(shards)])
            reference.step(dc.grad(whole_loss)(alone))
    close(model.state_dict(), alone.state_dict())
    assert printed.getvalue().count("traced") == len(
        {SHARDS[shards][SIZE][RANK] for shards in splits}
    )


@check()
def conversion_reaches_compiled_functions():
    model, mine = nn.Sequential(nn.BatchNorm1d(3, dtype=np.float64)), rows("even")
    compiled = dc.jit(lambda x: model(x))
    expected = model(X)[mine]
    compiled(X[mine])
    dist.SyncBatchNorm.convert_sync_batchnorm(model)
    close(compiled(X[mine]), expected)


@check()
def conversion_finds_every_layer():
    class Slotted(dc.Module):
        __slots__ = ("norm",)

    class Special(nn.BatchNorm1d):
        pass

    model, layer = Slotted(), nn.BatchNorm3d(2).eval()
    model.norm, model.more, weight = nn.BatchNorm1d(2), {"a": [(layer, model)]}, layer.weight
    model.special = Special(2)
    with pytest.raises(dc.DTypeError, match="Special"):
        dist.convert_sync_batchnorm(model)
    assert type(layer) is nn.BatchNorm3d
    del model.special
    assert dist.convert_sync_batchnorm(model) is model
    assert type(model.norm) is type(layer) is dist.SyncBatchNorm
    assert (layer.weight is weight, layer.training) == (True, False)


@check(device=["mock-library", "mock-single"], compiled=[False, True])
def devices(device, compiled):
    if SIZE != 2:  # each rank builds its own kernels
        return
    from core.backend.placement.mock_devices import device_of, registered

    def step(x, y):
        return dist.average(dc.grad(shard_loss)(model, x, y))

    (model, alone), mine = (
        with_twin(nn.Sequential(nn.Linear(3, 2), nn.BatchNorm1d(2))),
        rows("empty"),
    )
    with registered():
        x, y = dc.to_device((np.float32(X[mine]), np.float32(Y[mine])), device)
        dist.broadcast_parameters(model.to(device, np.float32))
        grads = (dc.jit(step) if compiled else step)(x, y)
        assert {device_of(x) for x in [*grads.values(), *model.state_dict().values()]} == {device}
        close(dc.to_numpy(grads), dc.tree_map(np.float32, dc.grad(whole_loss)(alone)), 1e-4)


@check()
def averages():
    def tree(r):
        return {
            "a": [np.full((2, 3), r, np.float32).T, None, np.zeros((0, 2))],
            "b": (np.float16(60000), np.arange(10_000.0) * r, np.float64(r)),
            "c": np.float64(-r),
        }

    mine = tree(RANK) if RANK % 2 else dict(reversed(tree(RANK).items()))
    found = dist.average(mine)
    assert list(found) == list(mine)
    close(found, tree((SIZE - 1) / 2))
    close(mine, tree(RANK))
    assert (dist.average(RANK), dist.average({})) == ((SIZE - 1) / 2, {})


@check()
def broadcasts():
    def trained(rank):
        dc.seed(rank)
        model = nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4)).to(dtype=np.float16)
        model.flag = dc.State(rank % 2 == 1)
        for _ in range(rank):
            model(np.float16(X))
        return model

    for root in (0, SIZE - 1):
        model = trained(RANK)
        dist.broadcast_parameters(model, root)
        close(model.state_dict(), trained(root).state_dict(), 0)


@contextlib.contextmanager
def refused(kind, match):
    """With several ranks, all raise. Afterwards they are in step."""
    with pytest.raises(kind, match=match) if SIZE > 1 else contextlib.nullcontext():
        yield
    assert dist.average(1.0) == 1


@check()
def ranks_that_differ():
    last = RANK == SIZE - 1
    with refused(dc.ShapeError, rf"'w' is float64\[2, 3\] on rank 0.*\[3, 2\] on rank {SIZE - 1}"):
        dist.average({"w": np.ones((3, 2) if last else (2, 3))})
    with refused(dc.ShapeError, "'w' is float64.*float32"):
        dc.jit(dist.average)({"w": np.ones(2, np.float32 if last else np.float64)})
    with refused(dc.ShapeError, "'w' is float64.*missing"):
        dist.average({} if last else {"w": 1.0})
    with refused(dc.StateError, r"rank 0 is averaging.*SyncBatchNorm\(3\)"):
        dist.SyncBatchNorm(3)(X) if last else dist.average(X)
    dc.seed(RANK)
    model = nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2 + last))
    before = model.state_dict()
    with refused(dc.ShapeError, r"'1\.bias'"):
        dist.broadcast_parameters(model)
    close(model.state_dict(), before, 0)


@check()
def bad_input():
    layer = dist.SyncBatchNorm(3)
    before = layer.state_dict()
    for run in (layer, dc.jit(layer)):
        with pytest.raises(dc.ShapeError, match=r"SyncBatchNorm\(3\) needs at least 2.*have 1"):
            run(X[: int(RANK == 0)])
    close(layer.state_dict(), before, 0)
    for action, kind, match in [
        (lambda: layer(Y), dc.ShapeError, r"\(N, 3, \.\.\.\)"),
        (lambda: dist.SyncBatchNorm(3, process_group=1), dc.ArgumentError, "process_group"),
        (lambda: dist.average(layer), dc.DTypeError, "gradients"),
        (lambda: dist.average({"name": "text"}), dc.DTypeError, "'name'"),
        (lambda: dist.batch_mean(X[:0]), dc.ShapeError, "batch_mean"),
        (lambda: dist.broadcast_parameters(layer, SIZE), dc.ArgumentError, "root"),
        (lambda: dist.broadcast_parameters(before), dc.DTypeError, "module"),
    ]:
        with pytest.raises(kind, match=match):
            action()


if __name__ == "__main__":
    sys.path.append(str(Path(__file__).parents[1]))
    dist = nn.distributed
    RANK, SIZE = dist.rank(), dist.world_size()
    warnings.simplefilter("error", RuntimeWarning)
    failures = {}
    for name, run in CHECKS.items():
        dc.seed(0)
        try:
            run()
            failures[name] = ""
        except (Exception, pytest.fail.Exception):
            failures[name] = traceback.format_exc()
    Path(sys.argv[1], f"{RANK}.json").write_text(json.dumps(failures))
