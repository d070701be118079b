"""Five faults from the trackers of Flux.jl, CuArrays.jl and Zygote.jl, which must not be ours."""

import copy
import math

import numpy as np
import pytest
import scipy.special

import dualcast as dc
import dualcast_layers as nn
from dualcast.extend import portable
from layers.support import (
    assert_close,
    both_modes,
    finite_differences,
    normal,
    randomized,
)

pytestmark = pytest.mark.filterwarnings("ignore:.*runs on the host:dualcast.PerformanceWarning")
both_strategies = pytest.mark.parametrize("strategy", ["fused", "sequential"])


@pytest.fixture(params=dc.backends())
def device(request):
    return request.param


def is_on(array, device):
    return type(array) is type(dc.to_device(np.ones(1, np.float32), device))


@pytest.fixture(params=[lambda f: f, dc.jit], ids=["eager", "jit"])
def run(request, device):
    """Wraps a function to run on the device, eagerly or compiled, from and to host arrays."""

    def moved(leaf):
        if isinstance(leaf, list):
            return [*map(moved, leaf)]
        if isinstance(leaf, dc.Module):
            return leaf.to(device)
        return dc.to_device(leaf, device) if device != "numpy" and is_on(leaf, "numpy") else leaf

    def fetched(leaf):
        assert is_on(leaf, device) or not getattr(leaf, "shape", ())
        return dc.to_numpy(leaf)

    def wrap(f):
        f = request.param(f)
        return lambda *args: dc.tree_map(fetched, f(*map(moved, args)))

    return wrap


# 1. Broadcast and map disagree on an LSTM (Flux.jl 1324).


def by_loop(rnn, xs):
    ys = []
    for x in xs:
        ys.append(rnn(x))
    return ys


WAYS_THROUGH_TIME = {
    "broadcast": dc.broadcast,
    "map": lambda rnn, xs: list(map(rnn, xs)),
    "loop": by_loop,
    "scan": lambda rnn, xs: dc.scan(lambda _, x: (None, rnn(x)), None, np.stack(xs))[1],
    "Recurrent": lambda rnn, xs: nn.Recurrent(rnn.cell)(xs, rnn.initial)[0],
}


SEQUENCE = list(normal(3, 4)), list(normal(3, 4, seed=1))


def sequence_loss(way):
    def loss(rnn, xs, targets):
        rnn.reset()
        return sum(map(nn.mse_loss, WAYS_THROUGH_TIME[way](rnn, xs), targets))

    return loss


def new_lstm():
    return randomized(nn.Stateful(nn.LSTMCell(4, 4), learn_initial=True).to(dtype=np.float64))


@pytest.fixture(scope="module")
def lstm_slopes():
    return finite_differences(lambda rnn: sequence_loss("loop")(rnn, *SEQUENCE), new_lstm())


@both_modes
@pytest.mark.parametrize("way", WAYS_THROUGH_TIME)
def test_every_way_through_time_gives_one_gradient(run, mode, way, lstm_slopes):
    rnn, gradient = new_lstm(), run(dc.grad(sequence_loss(way), mode=mode))
    assert {"initial.0", "initial.1"} < set(lstm_slopes)
    assert all(np.all(slopes != 0) for slopes in lstm_slopes.values())
    for _ in range(2):  # the second call begins with the state that the first left behind
        assert_close(gradient(rnn, *SEQUENCE), lstm_slopes, 1e-7)


@both_modes
@pytest.mark.parametrize("strategy", ["auto", "sequential"])
def test_a_closure_with_state_is_broadcast_in_order(run, mode, strategy):
    def total(x):
        h = 0.0

        def step(v):
            nonlocal h
            h = 0.5 * h + v
            return h

        return np.sum(dc.broadcast(step, x, strategy=strategy))

    value, gradient = run(dc.value_and_grad(total, mode=mode))(np.array([1.0, 2.0, 3.0]))
    assert value == 7.75
    assert gradient.tolist() == [1.75, 1.5, 1]


def test_a_stateful_layer_is_never_fused(run):
    with pytest.raises(dc.TracingError, match="cannot be fused"):
        run(lambda xs: dc.broadcast(new_lstm(), xs, strategy="fused"))(list(normal(3, 4)))


# 2. The hidden state's gradient has the wrong shape after a reset (CuArrays.jl 706, Flux.jl 1114).


@both_modes
@pytest.mark.parametrize("cell", [nn.RNNCell, nn.GRUCell, nn.LSTMCell])
def test_a_learnt_state_has_its_own_shape_and_the_sum_over_the_batch(run, mode, device, cell):
    rnn = randomized(nn.Stateful(cell(3, 8, dtype=np.float64), learn_initial=True))

    def loss(rnn, xs):
        rnn.reset()
        return sum(np.sum(rnn(x) ** 2) for x in xs)

    transposed = [normal(3, 10, seed=step).T for step in range(2)]
    rows = [dc.grad(loss)(rnn, [x[row] for x in transposed]) for row in range(10)]
    expected = dc.tree_map(lambda *slopes: sum(slopes), *rows)
    assert np.all(expected["initial.0"] != 0)

    gradient = run(dc.grad(loss, mode=mode))
    in_place = portable(lambda columns: [x.T for x in columns])  # views, made on the device
    views = in_place(dc.to_device([x.T for x in transposed], device))
    for xs in ([x.copy() for x in transposed], views, views):
        found = gradient(rnn, xs)
        assert {found[name].shape for name in found if name.startswith("initial")} == {(8,)}
        assert_close(found, expected)


@both_modes
def test_a_rule_that_returns_the_batch_shape_is_named(run, mode):
    @dc.custom_vjp
    def add_state(h, x):
        return h + x

    add_state.defvjp(lambda h, x: (h + x, None), lambda _, g: (g, g))
    gradient = run(dc.grad(lambda h, x: np.sum(add_state(h, x)), mode=mode))
    with pytest.raises(dc.ShapeError) as caught:
        gradient(np.ones(8), np.ones((10, 8)))
    assert all(part in caught.value.cause for part in ("add_state", "(8,)", "(10, 8)"))


# 3. Forward and reverse mode differ on BatchNorm (Flux.jl 2122).


def convbn(dtype):
    dc.seed(0)
    first, last = nn.Conv2d(3, 5, 3, padding=1, bias=False), nn.Conv2d(5, 3, 3, stride=16)
    return nn.Sequential(first, nn.BatchNorm2d(5), nn.ReLU(), last).to(dtype=dtype)


def assert_one_gradient_and_one_update(run, device, image, tolerance, **how):
    model = convbn(image.dtype)
    reference, called_once = copy.deepcopy(model), copy.deepcopy(model)
    expected = dc.destructure(dc.grad(lambda m: np.sum(m(image)))(reference))[0]
    value = np.sum(called_once(image))

    flat, rebuild = dc.destructure(model.to(device))
    found = run(dc.value_and_grad(lambda v, x: np.sum(rebuild(v)(x)), **how))(flat, image)
    assert (found[1].shape, found[1].dtype) == ((283,), image.dtype)
    assert_close(found[0], value, tolerance)
    assert_close(found[1] / abs(expected).max(), expected / abs(expected).max(), tolerance)

    norm = model[1]
    assert dc.to_numpy(norm.num_batches_tracked.value) == 1
    assert is_on(norm.running_mean.value, device) and is_on(norm.running_var.value, device)
    assert_close(dc.to_numpy(model.state_dict()), called_once.state_dict(), tolerance)


@pytest.mark.parametrize("chunk", [1, 7, 12, 128, 1000, None])
def test_forward_mode_matches_reverse_on_batchnorm_at_any_chunk_size(run, device, chunk):
    image = normal(1, 3, 20, 20)
    assert_one_gradient_and_one_update(run, device, image, 1e-9, mode="forward", chunk=chunk)


@both_modes
def test_the_modes_match_on_a_full_image(run, device, mode):
    image = normal(1, 3, 224, 224, dtype=np.float32)
    assert_one_gradient_and_one_update(run, device, image, 1e-3, mode=mode)


@both_modes
def test_adam_takes_the_same_step_on_the_flat_vector_and_on_the_model(run, device, mode):
    image, model = dc.to_device(normal(1, 3, 20, 20), device), convbn(np.float64).to(device)
    flat, rebuild = dc.destructure(copy.deepcopy(model))

    def losses_around_a_step(target, loss):
        optimizer = nn.Adam(target, lr=0.01)

        def step():
            before, gradient = dc.value_and_grad(loss, mode=mode)(target)
            optimizer.step(gradient)
            return before

        return run(step)(), run(lambda: loss(target))()

    before, after = losses_around_a_step(model, lambda m: dc.numpy.sum(m(image)))
    on_vector = losses_around_a_step(dc.Parameter(flat), lambda v: dc.numpy.sum(rebuild(v)(image)))
    assert after < before - 0.1
    assert_close(on_vector, (before, after))


# 4. A constant branch loses the gradient (Zygote.jl 1439).

with_a_constant_branch = pytest.mark.parametrize(
    "f",
    [
        lambda x: 1.0 if x > 1.0 else x**2,
        lambda x: x**2 if x <= 1.0 else 1.0,
        lambda x: 1 if x > 1.0 else x**2,
    ],
    ids=["constant first", "constant last", "int"],
)
POINTS = np.array([0.5, 0.75, 1, 1.25, 1.5])


@both_modes
@both_strategies
@with_a_constant_branch
@pytest.mark.parametrize("order", [1, -1], ids=["ascending", "constant elements first"])
def test_a_constant_branch_keeps_the_other_gradients(run, mode, strategy, f, order):
    gradient = dc.grad(lambda x: np.sum(dc.broadcast(f, x, strategy=strategy)), mode=mode)
    assert run(gradient)(POINTS[::order]).tolist() == [1, 1.5, 2, 0, 0][::order]


@both_modes
@both_strategies
@with_a_constant_branch
def test_no_dual_leaks_out_of_a_constant_branch(run, mode, strategy, f):
    def total(x):
        r = np.repeat(x, 2)
        return sum(r * dc.broadcast(f, r, strategy=strategy))

    value, gradient = run(dc.value_and_grad(total, mode=mode))(POINTS)
    assert (type(value), value) == (np.float64, 8.59375)
    assert (type(gradient), gradient.dtype) == (np.ndarray, np.float64)
    assert gradient.tolist() == [1.5, 3.375, 6, 2, 2]


# 5. Broadcast ignores a custom rule (Zygote.jl 1132).

by_scalar_rule = dc.scalar_rule(lambda y, x: 1.0)(lambda x: x**2)
by_jvp = dc.custom_jvp(lambda x: x**2)
by_jvp.defjvp(lambda primals, tangents: (primals[0] ** 2, tangents[0]))
by_vjp = dc.custom_vjp(lambda x: x**2)
by_vjp.defvjp(lambda x: (x**2, None), lambda _, g: (g,))
with_a_slope_of_one = pytest.mark.parametrize(
    "square", [by_scalar_rule, by_jvp, by_vjp], ids=["scalar_rule", "custom_jvp", "custom_vjp"]
)


@both_modes
@with_a_slope_of_one
def test_a_declared_slope_holds_in_a_direct_call(run, mode, square):
    assert run(dc.value_and_grad(square, mode=mode))(3.0) == (9, 1)
    assert run(dc.grad(lambda x: np.sum(square(x)), mode=mode))(POINTS).tolist() == [1] * 5


@both_modes
@both_strategies
@with_a_slope_of_one
@pytest.mark.parametrize("nested", [False, True], ids=["itself", "in a branch"])
def test_a_declared_slope_holds_in_a_broadcast(run, mode, strategy, square, nested):
    f = (lambda x: square(x) if x > 0 else 0) if nested else square
    total = lambda x: np.sum(dc.broadcast(f, x, strategy=strategy))
    value, gradient = run(dc.value_and_grad(total, mode=mode))(POINTS)
    assert value == np.sum(POINTS**2)
    assert gradient.tolist() == [1] * 5


def opaque_logerfcx(x):
    return np.log(scipy.special.erfcx(x))


logerfcx = dc.scalar_rule(lambda y, x: 2 * (x - math.exp(-y) / math.sqrt(math.pi)))(opaque_logerfcx)


def applied(f, how):
    return lambda x: np.sum(f(x) if how == "direct" else dc.broadcast(f, x, strategy=how))


@both_modes
@pytest.mark.parametrize("how", ["direct", "fused", "sequential"])
def test_an_opaque_body_works_through_its_rule(run, mode, how):
    x = np.array([-2.0, 0.0, 0.5, 30.0])
    slopes = (opaque_logerfcx(x + 1e-6) - opaque_logerfcx(x - 1e-6)) / 2e-6
    found = run(dc.value_and_grad(applied(logerfcx, how), mode=mode))(x)
    assert_close(found, (np.sum(opaque_logerfcx(x)), slopes), 1e-7)


def opaque_dawson(x):
    return 2 * scipy.special.dawsn(x)


@both_modes
@pytest.mark.parametrize("how", ["direct", "auto", "fused", "sequential"])
def test_an_opaque_function_without_a_rule_shows_how_to_add_one(run, mode, how):
    with pytest.raises(dc.NoRuleError) as caught:
        run(dc.grad(applied(opaque_dawson, how), mode=mode))(POINTS)
    assert "dawsn" in caught.value.cause
    assert "dc.scalar_rule(" in caught.value.fix
    assert "test_founding_faults.py" in caught.value.where
