"""Ctrl-C at every point of a call is raised, commits all or nothing, and leaves nothing behind."""

import math

import numpy as np
import pytest

import dualcast as dc
from dualcast._backend import registry
from dualcast._base.scopes import fork_lock
from dualcast._engine.state.cells import commit_lock
from dualcast._python import standins
from dualcast._transforms.jit import jit
from robustness.interrupts import interrupt, points
from robustness.training import Training, X, context, loss

#: Files with no state of their own. A sample of their points is enough.
STATELESS = ("_numpy", "/ops/", "_compiler", "_ir", "trees.py", "reach.py", "boundary.py")
LARGE = np.ones(20_000)


def held_locks():
    """One that is left held stops every other thread."""
    locks = fork_lock, commit_lock, registry.registry.lock, standins._lock, jit._cache_lock
    return [lock for lock in locks if lock._is_owned()]


def branch(a):
    return math.sin(a) if a > 0 else a * a


def bound(function, *args):
    return lambda: function(*args)


def total(t):
    note = t.note
    return lambda x: np.sum(note(x) ** 2)


def each(strategy):
    return lambda t: bound(dc.grad(lambda x: dc.broadcast(branch, x, strategy=strategy)), 0.5)


def another_state(t):
    """With other options too, which must still be valid."""
    state = t.state_dict()
    return state | {k: x + 1 for k, x in state.items() if "_options" not in k or "eps" in k}


ACTIONS = {
    "a model's gradient": lambda t: bound(dc.grad(lambda m: np.sum(m.weight * m.bias)), t.model[1]),
    "forward mode": lambda t: bound(dc.grad(total(t), mode="forward"), X),
    "a pullback": lambda t: lambda: dc.vjp(dc.checkpoint(np.sin), X)[1](X),
    "a module": lambda t: bound(t.model, X),
    "an optimiser": lambda t: bound(t.optimizer.step, dc.grad(loss)(t.model)),
    "a compiled step": lambda t: dc.jit(t),
    "tracing": lambda t: lambda: dc.jit(t.note)(X),
    "vmap": lambda t: bound(dc.vmap(t.note), X),
    "scan": lambda t: bound(dc.scan, lambda c, x, f=t.note: (f(c) * x, c), X[0], X),
    "fused": each("fused"),
    "sequential": each("sequential"),
    "loading": lambda t: bound(t.load_state_dict, another_state(t)),
    "train": lambda t: t.train,
    "pooled arrays": lambda t: lambda f=dc.jit(np.negative): f(LARGE).sum(),  # noqa: B008
}


@pytest.mark.parametrize("name", ACTIONS)
def test_at_every_point(name):
    training = Training()
    action, start = ACTIONS[name](training), training.state_dict()
    before, outside, library = training.contents(), context(), math
    action()
    after = training.contents()
    training.load_state_dict(start)
    errors = 0
    for i, (point, times) in enumerate(points(action)):
        if i % 16 and any(part in point[0].rpartition("dualcast")[2] for part in STATELESS):
            continue
        if training.contents() != before:
            training.load_state_dict(start)
        error = interrupt(action, point, times)  # its traceback lives on, as it does at a prompt
        assert context() == outside and math is library, point
        assert training.contents() in (before, after), point
        errors += error is not None
        del error
        assert context() == outside and not held_locks(), point
    training.load_state_dict(start)
    action()
    assert errors > 20 and training.contents() == after


@pytest.mark.parametrize("block", [dc.strict, dc.no_commit])
def test_a_block_ends_at_the_latest_when_the_interrupt_is_dropped(block):
    def action():
        with block():
            pass

    outside = context()
    for point, times in points(action):
        interrupt(action, point, times)
        assert context() == outside and not held_locks(), point
