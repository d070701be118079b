"""Parameters that a loss does not use, and those that two modules share, against PyTorch."""

import copy
import pickle

import numpy as np
import pytest

import dualcast as dc
import dualcast_layers as nn
from layers.support import assert_close, both_modes, eager_and_jit, normal, randomized

X = normal(3, 2)
OPTIMIZERS = {
    "SGD": {"momentum": 0.9, "dampening": 0.5, "weight_decay": 0.1},
    "Adam": {"weight_decay": 0.1, "amsgrad": True},
    "AdamW": {"maximize": True},
    "RMSprop": {"momentum": 0.5, "centered": True, "weight_decay": 0.1},
}


def new_heads():
    return randomized(nn.ModuleDict({k: nn.Linear(2, 1, dtype=np.float64) for k in "ab"}))


def loss(heads, task, x=X):
    """Both heads run. The task "zero" uses one, but gives it a gradient of zero."""
    ys = {name: (head(x) ** 2).sum() for name, head in heads.items()}
    return -0.0 * ys["a"] if task == "zero" else ys[task]


@eager_and_jit
@both_modes
@pytest.mark.parametrize("kind", OPTIMIZERS)
def test_an_unused_parameter_sits_out_and_one_with_a_zero_gradient_steps(run, mode, kind):
    torch = pytest.importorskip("torch")
    heads = new_heads()
    theirs = torch.nn.ModuleDict({k: torch.nn.Linear(2, 1).double() for k in "ab"})
    theirs.load_state_dict(dc.tree_map(torch.tensor, heads.state_dict()))
    optimizer = getattr(nn, kind)(heads, 0.1, **OPTIMIZERS[kind])
    oracle = getattr(torch.optim, kind)(theirs.parameters(), 0.1, **OPTIMIZERS[kind])
    gradient, step = run(dc.grad(loss, mode=mode)), run(optimizer.step)
    for task in ("a", "b", "b", "zero", "a"):
        step(gradient(heads, task))
        oracle.zero_grad()
        loss(theirs, task, torch.tensor(X)).backward()
        oracle.step()
    assert_close(heads.state_dict(), {k: v.numpy() for k, v in theirs.state_dict().items()})
    assert [optimizer.state[f"{k}.bias"]["step"].value for k in "ab"] == [3, 2]


@both_modes
@pytest.mark.parametrize(
    "compiled", [lambda g, f: g(f), lambda g, f: dc.jit(g(f)), lambda g, f: g(dc.jit(f))]
)
def test_a_head_on_the_side_of_a_cond_that_was_not_taken_is_unused(mode, compiled):
    def chosen(heads, task):
        others = lambda: dc.cond(task == 1, lambda: loss(heads, "b"), lambda: loss(heads, "zero"))
        return dc.cond(task == 0, lambda: loss(heads, "a"), others)

    heads = new_heads()
    optimizer, gradient = nn.AdamW(heads), compiled(lambda f: dc.grad(f, mode=mode), chosen)
    for task in np.array([0, 1, 1, 2, 0]):
        optimizer.step(gradient(heads, task))
    assert [memory["step"].value for memory in optimizer.state.values()] == [3, 3, 2, 2]


TREATMENTS = {
    "norm": lambda g: nn.clip_grad_norm(g, 0.0)[0],
    "value": lambda g: nn.clip_grad_value(g, 0.1),
    "negated": lambda g: dc.tree_map(lambda x: -x, g),
    "mean": lambda g: dc.tree_map(lambda *xs: sum(xs) / 2, g, g),
    "accumulated": lambda g: dc.tree_map(np.add, dc.tree_map(np.zeros_like, g), g),
    "by hand": lambda g: {name: (x + x) / 2 for name, x in g.items()},
    "flat": lambda g: (lambda v, rebuild: rebuild(v / 2))(*dc.destructure(g)),
}


@eager_and_jit
@pytest.mark.parametrize("treat", TREATMENTS.values(), ids=TREATMENTS)
def test_what_is_done_to_gradients_keeps_unused_apart_from_zero(run, treat):
    heads = new_heads()
    optimizer, expected = nn.AdamW(heads, 0.5, weight_decay=1), heads.state_dict()
    run(lambda: optimizer.step(treat(dc.grad(loss)(heads, "zero"))))()
    expected |= {key: expected[key] / 2 for key in ("a.weight", "a.bias")}
    assert_close(heads.state_dict(), expected)


@pytest.mark.parametrize(
    "gradient",
    [
        lambda m: dc.grad(dc.jit(loss))(m, "a"),
        lambda m: dc.grad(dc.checkpoint(lambda m: loss(m, "a")))(m),
        lambda m: dc.vjp(lambda m: loss(m, "a"), m)[1](1.0)[0],
        lambda m: dc.grad(lambda m: loss(m, "a") * dc.stop_gradient(loss(m, "b")))(m),
        lambda m: dc.grad(lambda m: dc.jit(lambda: (loss(m, "a"), loss(m, "b")))()[0])(m),
        lambda m: dc.grad(
            lambda m: dc.scan(lambda c, x: (c + loss(m, "a", x), loss(m, "b", x)), 0.0, X)[0]
        )(m),
        lambda m: pickle.loads(pickle.dumps(dc.grad(loss)(m, "a"))),
    ],
    ids=["jit", "checkpoint", "vjp", "stop_gradient", "other result", "scan", "pickle"],
)
def test_every_route_to_a_gradient_tells_what_was_unused(gradient):
    heads = new_heads()
    optimizer = nn.AdamW(heads)
    optimizer.step(gradient(heads))
    assert [memory["step"].value for memory in optimizer.state.values()] == [1, 1, 0, 0]


@eager_and_jit
@pytest.mark.parametrize(
    ("device", "dtype"), [("numpy", np.float16), ("numpy", np.complex128), ("opencl", np.float32)]
)
def test_an_unused_parameter_of_any_dtype_on_any_device(run, dtype, device):
    if device not in dc.backends():
        pytest.skip("needs that device")
    pair = dc.to_device([dc.Parameter(np.ones(2, dtype)) for _ in range(2)], device)
    optimizer, traces = nn.SGD(pair, 0.25, momentum=0.5, weight_decay=1), []

    @run
    def step():
        traces.append(1)
        grads = dc.grad(lambda pair: 0 * abs(pair[0]).sum())(pair)
        optimizer.step(nn.clip_grad_norm(grads, 1.0)[0])

    step(), step()
    assert [dc.to_numpy(p.value).tolist() for p in pair] == [[0.4375] * 2, [1] * 2]
    step()
    assert len(traces) == (3 if run is not dc.jit else 1 if device == "numpy" else 2)


def test_a_compiled_step_on_a_device_learns_that_a_head_can_go_unused():
    if "opencl" not in dc.backends():
        pytest.skip("needs a device")
    heads, x = new_heads().to("opencl", np.float32), dc.to_device(X.astype(np.float32), "opencl")
    optimizer = nn.SGD(heads, weight_decay=1)
    step = dc.jit(optimizer.step)
    step(dc.grad(lambda m: loss(m, "a", x) + loss(m, "b", x))(heads))
    step(dc.grad(loss)(heads, "a", x))
    assert [memory["step"].value for memory in optimizer.state.values()] == [2, 2, 1, 1]


def tied_pair():
    first, second = nn.Linear(2, 2, dtype=np.float64), nn.Linear(2, 2, dtype=np.float64)
    second.weight = first.weight
    return randomized(first), second


def through(pair):
    return np.sum(pair[1](pair[0](X)) ** 2)


@eager_and_jit
@both_modes
def test_a_parameter_of_two_modules_counts_once_in_a_norm(run, mode):
    pair = tied_pair()
    whole = dc.grad(through)(nn.ModuleList(pair))
    grads = run(dc.grad(through, mode=mode))(pair)
    assert_close(grads[1]["weight"], whole["0.weight"])
    halved = copy.deepcopy(dc.tree_map(lambda g: g / 2, grads))
    norm = np.sqrt(sum(np.sum(g**2) for g in whole.values()))
    clipped, found = run(nn.clip_grad_norm)(halved, 0.1)
    assert_close((found, clipped[1]["weight"]), (norm / 2, whole["0.weight"] * 0.1 / norm), 1e-5)
    alone = np.sqrt(sum(np.sum(g**2) for g in grads[1].values()))
    assert_close(nn.clip_grad_norm(grads[1], 1)[1], alone)


def test_it_counts_once_in_a_flat_vector_and_as_a_direction():
    pair = tied_pair()
    grads = dc.grad(through)(pair)
    (flat, rebuild), (gradient, unflatten) = dc.destructure(pair), dc.destructure(grads)
    assert_close(gradient, dc.grad(lambda v: through(rebuild(v)))(flat))
    assert_close(unflatten(gradient), grads)
    assert_close(dc.jvp(through, (pair,), (grads,))[1], gradient @ gradient)
