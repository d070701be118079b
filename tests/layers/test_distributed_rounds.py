"""``sum_over_processes`` in one process, whose two imagined partners have the same data."""

import math

import numpy as np
import pytest

import dualcast as dc
from dualcast.extend import sum_over_processes

X = np.array([0.5, 1.0, 2.0])


class Triplets:
    """An exchange that notes the order and the shapes of each round."""

    def __init__(self):
        self.rounds = []
        # Inside a ufunc, so that jit does not retrace as the notes grow.
        self.note = np.frompyfunc(self.rounds.append, 1, 0)

    def __call__(self, arrays, order):
        self.note(f"{order} {[a.shape for a in arrays]}")
        return [np.asarray(3 * a) for a in arrays]


@pytest.fixture
def group():
    return Triplets()


@pytest.mark.parametrize("wrap", [lambda f: f, dc.jit, dc.checkpoint, dc.vmap])
def test_derivatives(group, wrap):
    def f(x):
        first, count, second = sum_over_processes([np.sin(x), np.int64(2), 2 * x], group)
        return first * second / count

    np.testing.assert_allclose(wrap(f)(X), 3 * np.sin(X) * X)
    dc.testing.check_grads(wrap(f), (X,))


def test_each_round_runs_once_and_in_order_even_if_it_is_unused(group):
    @dc.jit
    def f(x):
        sum_over_processes([np.sum(np.exp(x - np.max(x)))], group)
        sum_over_processes([np.ones(2)], group)
        return sum_over_processes([x], group)[0] + sum_over_processes([x], group)[0]

    for _ in range(2):
        assert np.array_equal(f(X), 6 * X)
    assert group.rounds == ["0 [()]", "0 [(2,)]", "0 [(3,)]", "0 [(3,)]"] * 2


@pytest.mark.parametrize("hidden", [False, True])
@pytest.mark.filterwarnings("ignore:invalid value")
def test_a_nan_in_one_process_does_not_repeat_the_backward_rounds(group, hidden):
    total = lambda x: sum_over_processes([x], group)[0]
    if hidden:  # in a rule, where the tape cannot see it beforehand
        total, inner = dc.custom_vjp(lambda x: 3 * x), total
        total.defvjp(lambda x: (3 * x, None), lambda _, g: (inner(g),))

    def f(x):
        y = total(x)
        return np.sum(np.where(y > 0, np.sqrt(y), 0))

    assert dc.grad(f)(np.array([3.0, -1.0])).tolist() == [0.5, 0]
    assert group.rounds == (["0 [(2,)]"] if hidden else ["0 [(2,)]", "1 [(2,)]"])


@pytest.mark.parametrize("looped", [False, True])
def test_a_failed_check_does_not_repeat_the_rounds_before_it(group, looped):
    def step(x, _=None):
        return sum_over_processes([x], group)[0], None

    @dc.jit
    def f(x):
        x = step(x)[0]
        x = dc.scan(step, x, np.zeros(2))[0] if looped else x
        return step(dc.broadcast(math.log, x))[0]

    with pytest.raises(ValueError, match=r"domain|positive"):
        f(-X)
    assert len(group.rounds) == 1 + 2 * looped
    np.testing.assert_allclose(f(X), 3 * np.log((27 if looped else 3) * X))


@pytest.mark.parametrize("wrap", [lambda f: f, dc.jit, dc.checkpoint])
def test_forward_mode_refuses_a_gradient_in_a_shard(group, wrap):
    f = wrap(lambda x: sum_over_processes([np.sum(x * x)], group)[0])
    with pytest.raises(dc.StateError, match="mode='reverse'"):
        dc.grad(f, mode="forward")(X)
    np.testing.assert_allclose(dc.grad(f, mode="forward")(dc.Parameter(X)), 6 * X)
