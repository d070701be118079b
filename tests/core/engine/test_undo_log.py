"""A call of a module that raises leaves every cell as it was."""

import contextlib
import threading
import tracemalloc

import numpy as np
import pytest

import dualcast as dc


class Does(dc.Module):
    def __init__(self, action=None):
        self.action = action
        self.gain, self.total = dc.Parameter(np.ones(2)), dc.State(np.zeros(2))
        self.large, self.later = dc.State(np.zeros(10_000)), dc.State(None)
        self.rows, self.pair = dc.Parameter(np.zeros((2, 1500))), dc.State((np.zeros(2), 0))

    def forward(self, x, fail=False):
        self.action(self, x)
        if fail:
            raise KeyError("late")
        return self.total * self.gain


def assign(m, x):
    m.total, m.gain, m.later.value = m.total + x, 2 * m.gain, (x, x)


def through_the_cell(m, x):
    m.total += x
    m.large[:2] = x
    m.gain[0] = 5


def through_the_contents(m, x):
    m.total.value += x
    m.total.value[0] = 7


def in_a_row(m, x):
    m.rows[0] += 1


def in_a_pair(m, x):
    m.pair[0][0] = 1


ACTIONS = [
    in_a_row,
    in_a_pair,
    lambda m, x: m.large.value.__setitem__(0, m.large[0] + x[0]),
    lambda m, x: m.gain.value.__setitem__(0, 3),
    lambda m, x: m.gain.T.fill(2),
    lambda m, x: m.rows.fill(2),
    lambda m, x: m.rows.swapaxes(0, 1).fill(2),
    lambda m, x: np.transpose(m.rows).fill(2),
    lambda m, x: np.add(m.rows, 1, out=m.rows),
    lambda m, x: np.clip(m.rows, 1, 2, m.rows),
    lambda m, x: np.add.at(m.large, 0, 1),
    lambda m, x: np.copyto(m.large, 1),
    assign,
    through_the_cell,
    through_the_contents,
    lambda m, x: dc.random.normal(3),
    lambda m, x: dc.jit(assign)(m, x),
    lambda m, x: dc.grad(lambda x: (assign(m, x), np.sum(x))[1])(x),
    lambda m, x: [Does(lambda _, x: assign(m, x))(x) for _ in range(2)],
]
X = np.array([1.0, 2.0])


def contents(model):
    cells = model.state_dict() | {"random": dc.random.state.value}
    return {name: array.tolist() for name, array in cells.items()}


@pytest.mark.parametrize("action", ACTIONS)
def test_a_plain_call_is_undone_if_it_raises_and_kept_if_not(action):
    model = Does(action)
    before = contents(model)
    with pytest.raises(KeyError, match="late"):
        model(X, fail=True)
    assert contents(model) == before
    model(X)
    assert contents(model) != before


@pytest.mark.parametrize("action", ACTIONS)
@pytest.mark.parametrize(
    "run",
    [dc.jit, dc.grad, lambda f: dc.grad(f, mode="forward"), lambda f: Does(lambda _, x: f(x))],
    ids=["jit", "reverse", "forward", "module"],
)
def test_a_failure_that_is_caught_is_undone_wherever_it_happens(run, action):
    def after(failures):
        dc.seed(0)
        model = Does(action)

        def f(x):
            first = model(x)
            for _ in range(failures):
                with contextlib.suppress(KeyError):
                    model(x, fail=True)
            return np.sum(first * model(x))

        return run(f)(X).tolist(), contents(model)

    assert after(failures=1) == after(failures=0)


@pytest.mark.parametrize("writes_again", [False, True])
def test_the_commit_of_another_thread_is_not_undone(writes_again):
    def action(m, x):
        m.total, m.gain = x, x
        worker = threading.Thread(target=setattr, args=(m, "total", 10 * x))
        worker.start(), worker.join()
        if writes_again:
            Does(lambda *_: setattr(m, "total", -x))(x)

    model = Does(action)
    with pytest.raises(KeyError):
        model(X, fail=True)
    assert (model.total.tolist(), model.gain.tolist()) == ([10, 20], [1, 1])


def test_a_change_in_place_on_a_device_is_undone():
    if "opencl" not in dc.backends():
        pytest.skip("needs a device")
    model = Does(lambda m, _: (in_a_row(m, X), m.large.value.fill(1))).to("opencl", np.float32)
    with pytest.raises(KeyError):
        model(dc.to_device(X, "opencl"), fail=True)
    assert not any(dc.to_numpy(cell.value).any() for cell in (model.rows, model.large))


def test_arithmetic_keeps_no_copy_of_a_weight():
    weight = dc.Parameter(np.ones((500, 500)))
    model = Does(lambda *_: (weight.T @ weight[:, [0]], np.take(weight, [0]), weight.shape))
    tracemalloc.start()
    model(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < weight.nbytes / 4


def test_a_module_still_fuses():
    class Ramp(dc.Module):
        def forward(self, x):
            return 2 * x if x > 1 else x

    assert dc.broadcast(Ramp(), X, strategy="fused").tolist() == [1, 4]
