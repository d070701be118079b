"""BatchNorm: its statistics, and how often they move."""

import numpy as np
import pytest

import dualcast as dc
import dualcast_layers as nn
from dualcast.testing import check_grads
from layers.support import assert_close, both_modes, eager_and_jit, normal, randomized, refused


def column(*values, dtype=np.float32):
    return np.array(values, dtype)[:, None]


@eager_and_jit
def test_the_batch_has_the_biased_variance_and_the_running_one_is_unbiased(run):
    norm, x = nn.BatchNorm1d(1), column(1, 3, 8)
    call = run(norm)
    assert_close(call(x), (x - 4) / np.sqrt(26 / 3 + 1e-5), 1e-6)
    assert_close((norm.running_mean, norm.running_var), (np.array([0.4]), np.array([2.2])), 1e-6)
    norm.eval()
    assert_close(call(x), (x - 0.4) / np.sqrt(2.2 + 1e-5), 1e-6)
    assert norm.num_batches_tracked.value == 1


@eager_and_jit
def test_the_variance_does_not_cancel(run):
    y = run(nn.BatchNorm1d(1))(column(9999, 10000, 10001))
    assert y.dtype == np.float32
    assert_close(y, column(-1.224735686, 0, 1.224735686), 1e-6)


@eager_and_jit
def test_the_mean_of_a_long_batch_does_not_drift(run):
    norm, x = nn.BatchNorm1d(2, momentum=1), 1000.1 + normal(200_000, 2, dtype=np.float32)
    run(norm)(x)
    assert_close(norm.running_mean, x.mean(0, np.float64), 1e-6)
    assert_close(norm.running_var, x.var(0, np.float64), 1e-4)


@eager_and_jit
def test_half_precision_does_not_overflow(run):
    y = run(nn.BatchNorm1d(1))(column(-500, 500, dtype=np.float16))
    assert (y.dtype, y.tolist()) == (np.float16, [[-1], [1]])


@eager_and_jit
@pytest.mark.parametrize("shape", [(1, 2), (1, 2, 1), (0, 2)])
def test_one_value_a_channel_is_refused_in_training_only(run, shape):
    norm, x = nn.BatchNorm1d(2, eps=0), normal(*shape)
    with refused(dc.ShapeError, "BatchNorm1d needs more than one value a channel", norm):
        run(lambda x: norm(x))(x)
    assert_close(run(norm.eval())(x), x)


@eager_and_jit
def test_without_momentum_all_batches_count_the_same(run):
    norm, batches = nn.BatchNorm2d(3, momentum=None), normal(4, 2, 3, 2, 2)
    run(lambda xs: dc.scan(lambda _, x: (None, norm(x)), None, xs))(batches)
    assert_close(norm.running_mean, batches.mean((0, 1, 3, 4)), 1e-6)
    assert_close(norm.running_var, batches.var((1, 3, 4), ddof=1).mean(0), 1e-6)
    assert (norm.running_var.dtype, norm.num_batches_tracked.value) == (np.float32, 4)
    norm.reset_running_stats()
    assert_close(norm.state_dict(), nn.BatchNorm2d(3).state_dict(), tolerance=0)


def test_without_running_statistics_evaluation_uses_the_batch():
    norm = nn.BatchNorm1d(1, eps=0, affine=False, track_running_stats=False).eval()
    assert norm.state_dict() == {}
    assert norm(column(2, 6)).tolist() == [[-1], [1]]


@eager_and_jit
@pytest.mark.parametrize(
    "transform",
    [
        lambda f: dc.grad(dc.checkpoint(f)),
        lambda f: dc.grad(f, mode="forward", chunk=1),
        lambda f: dc.jacobian(f, mode="reverse"),
        dc.hessian,
    ],
    ids=["checkpoint", "chunks", "jacobian", "hessian"],
)
def test_the_statistics_move_once_however_often_the_function_runs(run, transform):
    norm = nn.BatchNorm1d(1)
    run(transform(lambda x: np.sum(norm(x) ** 3)))(column(2, 6))
    assert_close(norm.running_mean, np.array([0.4]), 1e-6)
    assert norm.num_batches_tracked.value == 1


@eager_and_jit
@both_modes
def test_an_error_further_on_leaves_the_statistics_as_they_were(run, mode):
    model = nn.Sequential(nn.BatchNorm1d(2), nn.Linear(3, 1))
    with refused(dc.ShapeError, "Linear", model):
        run(dc.grad(lambda m, x: np.sum(m(x)), mode=mode))(model, normal(4, 2))


@pytest.mark.parametrize("modes", [[True], [False], [True, False]])
def test_derivatives_to_second_order_also_through_the_running_statistics(modes):
    norm = randomized(nn.BatchNorm2d(2, dtype=np.float64))
    check_grads(lambda m, x: [m.train(mode)(x) for mode in modes], (norm, normal(2, 2, 3, 2)))
