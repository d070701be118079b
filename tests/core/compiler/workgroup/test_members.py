"""On a GPU, a scan of elementwise steps has a work-item for each member. Oclgrind runs this too."""

import math
import os
import random

import numpy as np
import pytest

import dualcast as dc
from benchmarks import catchments
from core.compiler.graphs import in_some_layout
from core.compiler.workgroup.support import fresh, opencl
from dualcast._compiler.workgroup import programs
from dualcast.extend import register_backend

SEEDS = range(*map(int, os.environ.get("DUALCAST_TEST_SEEDS", "0:12").split(":")))


@pytest.fixture
def accepted(monkeypatch):
    """For each scan that was offered to the members' kernel, whether it took it."""
    found, by_members = [], programs.by_members

    def noting(*args):
        recipe = by_members(*args)
        found.append(recipe is not None)
        return recipe

    monkeypatch.setattr(programs, "by_members", noting)
    return found


def plain_scan(step, carry, xs, reverse):
    order, ys = -1 if reverse else 1, []
    for x in zip(*[x[::order] for x in xs]):
        carry, y = step(carry, x)
        ys.append(y)
    return carry, tuple(np.stack(column[::order]) for column in zip(*ys))


#: The last few read other members' elements, so their scans must be run another way.
UPDATES = [
    lambda a, b, t, x, s: (a + x) % 7,
    lambda a, b, t, x, s: b,
    lambda a, b, t, x, s: np.where(x > s, a * 2 % 5, b - t),
    lambda a, b, t, x, s: (np.floor(np.exp(a % 3)) + x * t) % 11,
    lambda a, b, t, x, s: x + s,
    lambda a, b, t, x, s: a,
    lambda a, b, t, x, s: (a[::-1] + x[::-1]) % 7,
    lambda a, b, t, x, s: np.concatenate([b[1:], a[:1]]),
]


def random_ensemble(seed):
    rng, numbers = random.Random(seed), np.random.default_rng(seed)
    shape, steps = rng.choice([(1,), (70,), (3, 23), (2, 3, 5)]), rng.choice([1, 2, 3, 6])
    first, second, output = rng.choices(UPDATES, [3] * 6 + [1] * 2, k=3)
    reverse = rng.random() < 0.5

    def function(scan, a, b, t, xs, scalars):
        def step(carry, x):
            a = first(*carry, *x)
            b = second(carry[0], a, carry[2], *x)
            return (b, a, carry[2] + x[1]), (output(a, b, carry[2], *x), a > 2, carry[2] * 2)

        return scan(step, (a, b, t), (xs, scalars), reverse=reverse)

    shapes = [shape, shape, (), (steps, *shape), (steps,)]
    return function, [in_some_layout(numbers.integers(-3, 4, s).astype("f"), rng) for s in shapes]


def test_random_scans_equal_a_python_loop(accepted):
    device = opencl("gpu", compute_units=2).name
    for seed in SEEDS:
        function, args = random_ensemble(seed)
        found = dc.jit(lambda *xs: function(dc.scan, *xs))(*dc.to_device(args, device))  # noqa: B023
        for ours, theirs in zip(dc.to_numpy(found), function(plain_scan, *args), strict=True):
            for x, y in zip(ours, theirs, strict=True):
                np.testing.assert_array_equal(x, y, err_msg=f"seed {seed}")
    assert len(SEEDS) / 3 <= sum(accepted) < len(accepted)


def test_an_ensembles_gradient_needs_no_barrier(accepted):
    register_backend(backend := fresh("gpu", name="opencl-members"))
    parameters, weather = catchments.inputs(np.random.default_rng(0), 37, 21)
    there = dc.to_device([*parameters, *weather], backend.name)
    slopes = dc.to_numpy(dc.jit(dc.grad(catchments.ours(), (0, 1, 2)))(*there))
    loss = catchments.peer(np)
    for i, slope in enumerate(slopes):
        moved = [[*parameters[:i], parameters[i] * h, *parameters[i + 1 :]] for h in (1 + 1e-6, 1)]
        change = (loss(*moved[0], *weather) - loss(*moved[1], *weather)) / 1e-6
        np.testing.assert_allclose(slope @ parameters[i], change, rtol=1e-4, atol=1e-9)
    assert accepted == [True, True]
    assert not any("barrier" in source for source in backend.sources if "trip_count" in source)


def test_a_members_own_loop_runs_and_its_check_raises(accepted):
    def halvings(count, x):
        while x > 1:
            x, count = x / 2, count + 1
        return count + math.sqrt(x * x * x) * 0

    total = dc.jit(lambda c, xs: dc.scan(lambda c, x: (dc.broadcast(halvings, c, x), ()), c, xs)[0])
    device, xs = opencl("gpu").name, 2.0 ** (np.arange(5 * 70).reshape(5, 70) % 9)
    for _ in range(3):
        found = total(*dc.to_device((np.zeros(70), xs), device))
        np.testing.assert_array_equal(dc.to_numpy(found), np.log2(xs).sum(0))
    xs[3, 69] = -1
    with pytest.raises(ValueError, match=r"math domain error|nonnegative"):
        total(*dc.to_device((np.zeros(70), xs), device))
    assert accepted[0]
