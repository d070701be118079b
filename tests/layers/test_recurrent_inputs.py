"""Tuples as inputs, and padding under cells of the user's own, against each sequence alone."""

import collections

import numpy as np
import pytest

import dualcast as dc
import dualcast_layers as nn
from layers.support import assert_close, crossed, eager_and_jit, normal, randomized, refused

Pair = collections.namedtuple("Pair", "h c")
X = normal(2, 4)


@eager_and_jit
@pytest.mark.parametrize("given", [(X, X), Pair(X, X), (X, (X, X)), (X,), (X, None)])
def test_no_layer_takes_several_arrays_for_a_batch(run, given):
    layers = [nn.Linear(4, 1), nn.LayerNorm(4), nn.BatchNorm1d(2), nn.Conv1d(2, 1, 1), nn.ReLU()]
    layers += [nn.Tanh(), nn.Sigmoid(), nn.GELU(), nn.PReLU(), nn.Softmax(-1), nn.LogSoftmax(-1)]
    layers += [nn.Dropout(), nn.Flatten(), nn.MaxPool1d(1), nn.GRU(4, 1), nn.GRUCell(4, 1)]
    layers += [nn.Recurrent(nn.GRUCell(4, 1)), lambda x: nn.mse_loss(x, np.stack([X, X]))]
    for layer in layers:
        with refused(dc.ShapeError, "where one array belongs"):
            run(layer)(given)


def test_a_list_of_rows_and_a_tuple_of_numbers_are_one_array():
    layer = nn.Linear(4, 1)
    for rows in (list(X), tuple(map(tuple, X)), tuple(X.tolist())):
        assert_close(layer(rows), layer(X))


@eager_and_jit
@pytest.mark.parametrize("lengths", [None, [4, 2]])
def test_each_input_of_a_tree_is_scanned(run, lengths):
    cell, xs, gates = nn.GRUCell(3, 4), normal(4, 2, 3), normal(4, 2)

    def gated(step, h=None):
        return cell(step[0] * step[1]["gate"][:, None], h)

    found = run(nn.Recurrent(gated))((xs, {"gate": gates}), lengths=lengths)
    assert_close(found, nn.Recurrent(cell)(xs * gates[..., None], lengths=lengths))
    with refused(dc.ShapeError, r"\(4, \.\.\.\).*\(3, 2\)"):
        nn.Recurrent(gated)((xs, {"gate": gates[:3]}))


def test_stateful_passes_a_tuple_on():
    layer = nn.Stateful(lambda pair, h: pair[0] * pair[1] + (0 if h is None else h))
    layer((X, X))
    assert_close(layer((X, 2 * X)), 3 * X**2)


@crossed
@pytest.mark.parametrize(("given", "lengths"), [(False, [4, 2, 1]), (True, [0, 2, 4])])
def test_padding_takes_the_cell_nowhere_outside_its_domain(run, mode, given, lengths):
    """The log needs an input above 0, and the root a store that one more step would overdraw."""
    linear, draws = randomized(nn.Linear(1, 2, dtype=np.float64)), np.full((4, 3, 1), np.nan)
    for row, count in enumerate(lengths):
        draws[:count, row] = 0.9 / max(count, 1)

    def cell(x, state=None):
        y, store = state or (0, 1)
        return 0.5 * y + linear(np.log(x) * np.sqrt(store - x)), store - x

    def together(_, draws, lengths):
        start = (np.zeros((3, 2)), np.ones((3, 1))) if given else None
        return np.sum(nn.Recurrent(cell)(draws, start, lengths)[0] ** 2)

    def apart(_, draws):
        total = 0
        for row, count in enumerate(lengths):
            state = None
            for x in draws[:count, row]:
                state = cell(x, state)
                total += np.sum(state[0] ** 2)
        return total

    found = run(dc.value_and_grad(together, (0, 1), mode=mode))(linear, draws, np.array(lengths))
    assert_close(found, dc.value_and_grad(apart, (0, 1))(linear, draws))


@eager_and_jit
@pytest.mark.parametrize("lengths", [[5, 2], [5, 2, 1], [1, 4, 2, 5]])
def test_the_batch_axis_of_a_state_is_found_among_equal_lengths(run, lengths):
    gru, xs = nn.GRU(3, 4, num_layers=2, dtype=np.float64), normal(5, len(lengths), 3)

    def cell(x, state=None):
        y, h = gru(x[None], state and state[1])
        return y[0], h

    ys, (_, h) = run(nn.Recurrent(cell))(xs, lengths=lengths)
    assert_close((ys, h), gru(xs, lengths=lengths))


def test_lengths_may_be_mapped():
    layer = nn.Recurrent(lambda x, total: x if total is None else total + x)
    found = dc.vmap(lambda n: layer(np.ones((3, 2, 1)), lengths=n)[1])(np.array([[3, 1], [2, 2]]))
    assert found[..., 0].tolist() == [[3, 1], [2, 2]]


def test_a_cell_that_holds_data_for_one_batch_size():
    lstm, context, xs = nn.LSTMCell(2, 2), normal(2, 2), normal(3, 2, 2)
    found = nn.Recurrent(lambda x, state: lstm(x + context, state))(xs, lengths=[3, 1])
    assert_close(found, nn.Recurrent(lstm)(xs + context, lengths=[3, 1]))
    with refused(dc.ShapeError, "several axes could be the batch"):
        nn.Recurrent(lambda x, _: (x + context, np.stack([x, x])))(xs, lengths=[3, 1])


def test_a_part_that_the_whole_batch_shares_cannot_stop_for_one_sequence():
    with refused(dc.ShapeError, "no axis is the batch"):
        nn.Recurrent(lambda x, _: (x, x.sum(0)))(normal(3, 2, 2), lengths=[3, 1])
