"""The cells, Recurrent and Stateful, against plain loops."""

import copy

import numpy as np
import pytest
from scipy.special import expit

import dualcast as dc
import dualcast_layers as nn
from dualcast.testing import check_grads
from layers.support import (
    assert_close,
    both_modes,
    crossed,
    eager_and_jit,
    normal,
    randomized,
    refused,
)


class OwnCell(nn.Module):
    """A cell that does not start from zeros, and whose state has parts of two shapes."""

    input_size = 3

    def __init__(self, input_size, hidden_size, dtype):
        self.linear = nn.Linear(input_size, hidden_size, dtype=dtype)

    def forward(self, x, state=None):
        h, total = (1.0, np.float64(2)) if state is None else state
        return np.tanh(self.linear(x) * h), total + np.sum(x, axis=-1)


each_cell = pytest.mark.parametrize("kind", [nn.RNNCell, nn.GRUCell, nn.LSTMCell, OwnCell])


def new(kind):
    return randomized(kind(3, 4, dtype=np.float64))


def looped(cell, xs, state=None):
    ys = []
    for x in xs:
        state = cell(x, state)
        ys.append(state[0] if isinstance(state, tuple) else state)
    return np.stack(ys), state


def projections(cell, x, h):
    w = cell.state_dict()
    return x @ w["weight_ih"].T + w["bias_ih"], h @ w["weight_hh"].T + w["bias_hh"]


@eager_and_jit
def test_the_cells_follow_their_equations(run):
    x, h, c = normal(2, 3), normal(2, 4), normal(2, 4, seed=1)
    rnn, gru, lstm = new(nn.RNNCell), new(nn.GRUCell), new(nn.LSTMCell)
    assert_close(run(rnn)(x, h), np.tanh(sum(projections(rnn, x, h))))

    (xr, xz, xn), (hr, hz, hn) = (np.split(p, 3, 1) for p in projections(gru, x, h))
    z = expit(xz + hz)
    assert_close(run(gru)(x, h), (1 - z) * np.tanh(xn + expit(xr + hr) * hn) + z * h)

    i, f, g, o = np.split(sum(projections(lstm, x, h)), 4, 1)
    memory = expit(f) * c + expit(i) * np.tanh(g)
    assert_close(run(lstm)(x, (h, c)), (expit(o) * np.tanh(memory), memory))
    assert_close(lstm(x), lstm(x, (0 * h, 0 * c)))


@pytest.mark.parametrize("kind", [nn.RNNCell, nn.GRUCell, nn.LSTMCell, nn.LayerNormLSTMCell])
def test_a_cell_takes_its_state_by_either_name(kind):
    cell, x = new(kind), normal(2, 3)
    assert_close(cell(x, hx=cell(x)), cell(x, state=cell(x)), tolerance=0)
    with refused(dc.ArgumentError, "both state and hx"):
        cell(x, cell(x), hx=cell(x))


@eager_and_jit
@each_cell
@pytest.mark.parametrize("shape", [(5, 2, 3), (1, 3)])
def test_recurrent_is_a_loop_that_can_be_continued(run, kind, shape):
    cell, xs = new(kind), normal(*shape)
    layer = run(nn.Recurrent(cell))
    ys, state = layer(xs)
    assert_close((ys, state), looped(cell, xs))
    assert_close(layer(xs, state), looped(cell, xs, state))


@pytest.mark.parametrize("kind", [nn.RNNCell, nn.GRUCell, nn.LSTMCell])
def test_float32_stays_float32_even_for_no_steps(kind):
    for steps in (0, 2):
        ys, state = nn.Recurrent(kind(3, 4))(np.ones((steps, 2, 3), np.float32))
        assert (ys.shape, ys.dtype, state[0].dtype) == ((steps, 2, 4), np.float32, np.float32)


@pytest.mark.parametrize("kind", [*each_cell.args[1], nn.LayerNormLSTMCell, nn.HMLSTMCell])
def test_derivatives_to_second_order(kind):
    check_grads(looped, (new(kind), normal(2, 2, 3)))


def test_derivatives_to_second_order_through_padding():
    layer = nn.Recurrent(new(nn.RNNCell))
    check_grads(lambda m, xs: m(xs, lengths=[3, 1]), (layer, normal(3, 2, 3)))


@crossed
@each_cell
def test_nan_in_padding_reaches_nothing(run, mode, kind):
    layer, xs, lengths = nn.Recurrent(new(kind)), normal(4, 3, 3), np.array([2, 4, 1])
    padding = np.arange(4)[:, None] >= lengths
    xs[padding] = np.nan
    score = lambda ys, state: np.sum(np.cos(ys) - 1) + np.sum(dc.destructure(state)[0] ** 2)

    def together(layer, xs, lengths):
        ys, state = layer(xs, lengths=lengths)
        return score(ys, state), ys

    def apart(layer, xs):
        return sum(score(*looped(layer.cell, xs[:n, row])) for row, n in enumerate(lengths))

    gradient = run(dc.value_and_grad(together, (0, 1), has_aux=True, mode=mode))
    (value, ys), found = gradient(layer, xs, lengths)
    assert_close((value, found), dc.value_and_grad(apart, (0, 1))(layer, xs))
    assert not ys[padding].any()


@eager_and_jit
@both_modes
def test_the_last_state_is_at_the_true_end_although_a_bias_acts_on_padding(run, mode):
    layer = nn.Recurrent(lambda x, h: 0.5 * h + x + 1)
    backwards = lambda x: layer(x[np.array([1, 0, 2, 3])], 0.0, lengths=2)[1]
    value, gradient = run(dc.value_and_grad(backwards, mode=mode))(np.array([2.0, 4.0, 0.0, 0.0]))
    assert (value, gradient.tolist()) == (5.5, [1, 0.5, 0, 0])


def test_a_length_of_zero_keeps_the_given_state():
    start = normal(2, 4)
    ys, state = nn.Recurrent(new(nn.GRUCell))(normal(3, 2, 3), start, [0, 3])
    assert not ys[:, 0].any()
    assert np.array_equal(state[0], start[0])


@eager_and_jit
@pytest.mark.parametrize(
    ("kind", "arguments", "error", "message"),
    [
        (nn.GRUCell, {"lengths": np.array([1, 6])}, dc.ArgumentError, "length of 6 .* 5 steps"),
        (nn.GRUCell, {"lengths": np.array([-1, 2])}, dc.ArgumentError, "length of -1"),
        (OwnCell, {"lengths": np.array([0, 2])}, dc.ArgumentError, "from 1 to 5"),
        (nn.GRUCell, {"lengths": np.array([1])}, dc.ShapeError, r"\(1,\) .*\(5, 2, 3\)"),
        (nn.GRUCell, {"lengths": np.array([1.0, 2.0])}, dc.DTypeError, "give integers"),
        (nn.GRUCell, {"state": np.ones((1, 4))}, dc.ShapeError, r"GRUCell.*\(2, 4\).*\(1, 4\)"),
        (nn.GRUCell, {"state": (np.ones(4), np.ones(4))}, dc.ShapeError, "has a tuple"),
        (nn.LSTMCell, {"state": np.ones((2, 4))}, dc.ShapeError, r"not a tuple \(h, c\)"),
    ],
)
def test_bad_lengths_and_states_are_refused(run, kind, arguments, error, message):
    layer = nn.Recurrent(new(kind))
    with refused(error, message, layer):
        run(lambda xs, arguments: layer(xs, **arguments))(normal(5, 2, 3), arguments)


@each_cell
def test_stateful_keeps_one_state_in_and_out_of_jit_and_scan(kind):
    layer, xs = nn.Stateful(new(kind)), normal(6, 2, 3)
    expected, last = looped(layer.cell, xs)
    compiled, scanned = (
        dc.jit(layer),
        lambda xs: dc.scan(lambda _, x: (None, layer(x)), None, xs)[1],
    )
    assert_close(
        np.stack([compiled(xs[0]), layer(xs[1]), compiled(xs[2]), *scanned(xs[3:])]), expected
    )
    assert_close(layer.state.value, last)
    assert_close(copy.deepcopy(layer)(xs[0]), layer(xs[0]))
    assert all(key.startswith("cell.") for key in layer.state_dict())
    dc.jit(layer.reset)()
    assert layer.state.value is None
    assert_close(dc.jit(scanned)(xs), expected)


@eager_and_jit
@both_modes
def test_a_gradient_stops_at_the_state_that_the_call_began_with(run, mode):
    layer, xs, state = nn.Stateful(new(nn.LSTMCell)), normal(3, 2, 2, 3), None
    gradient = run(dc.grad(lambda m, xs: sum(np.sum(m(x)) for x in xs), mode=mode))
    for part in xs:
        truncated = lambda m, part, state: np.sum(looped(m.cell, part, state)[0])
        assert_close(gradient(layer, part), dc.grad(truncated)(layer, part, state))
        state = looped(layer.cell, part, state)[1]


@eager_and_jit
@each_cell
@pytest.mark.parametrize(("first", "second"), [((3, 3), (1, 3)), ((1, 3), (3, 3)), ((3,), (3, 3))])
def test_a_new_batch_size_needs_a_reset(run, kind, first, second):
    layer = nn.Stateful(new(kind))
    step = run(lambda x: layer(x))
    step(normal(*first))
    state = layer.state.value
    with refused(dc.ShapeError, r"reset\(\)", layer):
        step(normal(*second))
    assert_close(layer.state.value, state, tolerance=0)
    layer.reset()
    assert step(normal(*second)).shape == (*second[:-1], 4)


def test_a_learnt_state_for_a_cell_of_ones_own():
    layer = nn.Stateful(new(OwnCell), learn_initial=True)
    assert [part.value.tolist() for part in layer.initial] == [[0, 0, 0, 0], 0]
    x, start = normal(2, 3), [part.value for part in randomized(layer).initial]
    assert_close(layer(x), layer.cell(x, start)[0])
    with refused(dc.ArgumentError, "input_size"):
        nn.Stateful(lambda x, h: x, learn_initial=True)


def test_a_model_can_change_precision_in_the_middle_of_a_sequence():
    layer, x = nn.Stateful(nn.LSTMCell(3, 4), learn_initial=True), normal(2, 3, dtype=np.float32)
    assert layer(x).dtype == np.float32
    assert layer.to(dtype=np.float64)(x).dtype == np.float64


@both_modes
def test_detach_truncates_inside_one_call(mode):
    layer, xs = nn.Stateful(new(nn.GRUCell)), normal(2, 2, 3)

    def last_output(xs):
        layer(xs[0])
        layer.detach()
        return np.sum(layer(xs[1]))

    expected = dc.grad(lambda x: np.sum(layer.cell(x, layer.cell(xs[0]))))(xs[1])
    assert_close(dc.grad(last_output, mode=mode)(xs), np.stack([0 * xs[0], expected]))


@eager_and_jit
@pytest.mark.parametrize("learn", [False, True])
@pytest.mark.parametrize(
    ("build", "time"),
    [
        (lambda: nn.LSTM(3, 4, 2, batch_first=True, proj_size=2), 1),
        (lambda: nn.Recurrent(nn.HMLSTMCell(3, 4)), 0),
    ],
)
def test_a_stateful_sequence_layer_continues_one_stretch_after_another(run, learn, build, time):
    layer, xs = nn.Stateful(build().to(dtype=np.float64), learn), normal(5, 5, 3)
    step = run(lambda xs: layer(xs))
    ys = [step(stretch) for stretch in np.split(xs, [2], time)]
    assert_close(np.concatenate(ys, time), layer.cell(xs)[0])
    with refused(dc.ShapeError, r"reset\(\)", layer):
        step(xs[:2, :2])


def test_a_learnt_state_of_a_stack_has_a_row_for_each_layer():
    layer, xs = randomized(nn.Stateful(nn.GRU(3, 4, 2, dtype=np.float64), True)), normal(3, 2, 3)
    start = np.stack([layer.initial[0].value] * 2, 1)
    expected = dc.grad(lambda h: np.sum(layer.cell(xs, h)[0]))(start)
    assert_close(dc.grad(lambda m: np.sum(m(xs)))(layer)["initial.0"], expected.sum(1))


@eager_and_jit
def test_the_multiscale_cell_copies_updates_or_flushes(run):
    cell, x, h, c = new(nn.HMLSTMCell), normal(3, 3), normal(3, 4), normal(3, 4, seed=1)
    lstm = nn.LSTMCell(3, 4, dtype=np.float64)
    rows = {key: weight[:-1] for key, weight in cell.state_dict().items()}
    lstm.load_state_dict(rows | {"bias_hh": np.zeros(16)})
    c[2], x[0] = np.nan, np.nan  # neither is read
    z, below = np.array([[0.0], [0], [1]]), np.array([[False], [True], [True]])
    found = run(cell)(x, (h, c, z), below)
    cases = (h[0], c[0]), lstm(x[1], (h[1], c[1])), lstm(x[2], (h[2], np.zeros(4)))
    assert_close(found[:2], tuple(map(np.stack, zip(*cases))))


@pytest.mark.parametrize(
    "make",
    [
        lambda wrap: wrap(nn.GRUCell(2, 3)),
        lambda wrap: wrap(nn.LSTM(2, 3, batch_first=True)),
        lambda wrap: wrap(nn.Recurrent(wrap(nn.RNNCell(2, 3)))),
    ],
)
def test_a_checkpointed_cell_acts_as_the_cell(make):
    def gradient(wrap):
        dc.seed(0)
        model = nn.Stateful(make(wrap), learn_initial=True)
        x = dc.random.normal((4, 2), dtype=np.float32)
        return dc.grad(lambda m: np.sum(m(x) * m(x)))(model)

    found, expected = gradient(dc.checkpoint), gradient(lambda cell: cell)
    dc.tree_map(lambda a, b: np.testing.assert_allclose(a, b, 1e-4, 1e-6), found, expected)


@pytest.mark.parametrize(("lengths", "last"), [(None, [4, 4]), ([4, 2], [4, 2])])
def test_a_state_that_is_a_dict_may_start_from_none(lengths, last):
    cell = lambda x, state: {"total": x if state is None else state["total"] + x}
    ys, state = nn.Recurrent(cell)(np.ones((4, 2)), lengths=lengths)
    assert ys["total"][:, 0].tolist() == [1, 2, 3, 4]
    assert state["total"].tolist() == last
