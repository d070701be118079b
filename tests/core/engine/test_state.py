import collections
import contextvars
import copy
import pickle
import sys
import threading
import types
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import dualcast as dc
from gradients import WAYS, assert_close, both_modes, eager_and_jit

X = np.array([1.0, 2.0, 3.0])


class Leaky(dc.Module):
    def __init__(self):
        self.w = dc.Parameter(np.array([0.5, 1.0, 2.0]))
        self.h = dc.State(np.zeros(3))
        self.calls = dc.State(0)

    def forward(self, x):
        self.calls.value += 1
        self.h.value = 0.5 * self.h + self.w * x
        return self.h.value.sum()


class Net(dc.Module):
    def __init__(self):
        self.blocks = [Leaky(), {"inner": Leaky()}]
        self.tied = self.blocks[0].w
        self.frozen = dc.Parameter(np.float32(2), requires_grad=False)

    def forward(self, x):
        return self.frozen * self.blocks[0](x) + self.blocks[1]["inner"](x) + self.tied.sum()


def in_thread(f):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(f).result()


MULTI_PASS = {name: way for name, way in WAYS.items() if name != "vmap"} | {
    "jacobian": lambda f: dc.jacobian(f, mode="forward", chunk=1),
    "jit-checkpoint": lambda f: dc.jit(dc.grad(dc.checkpoint(f))),
}


@pytest.mark.parametrize("grad", MULTI_PASS.values(), ids=MULTI_PASS)
def test_one_call_one_commit(grad):
    model = Leaky()
    slope = grad(lambda x: model(x) + model(x))
    for calls, level in ((2, 1.5), (4, 1.875)):
        assert_close(slope(X), 2.5 * model.w.value)
        assert (type(model.calls.value), model.calls.value) == (int, calls)
        assert type(model.h.value) is np.ndarray
        assert_close(model.h.value, level * model.w.value * X)


@pytest.mark.parametrize("grad", MULTI_PASS.values(), ids=MULTI_PASS)
def test_every_pass_sees_the_same_draws(grad):
    dc.seed(1)
    expected = [dc.random.normal(3), dc.random.normal(3)]
    dc.seed(1)
    slope = grad(lambda x: np.sum(x * dc.random.normal(3)))
    assert_close([slope(X), slope(X)], expected)


@pytest.mark.parametrize("grad", MULTI_PASS.values(), ids=MULTI_PASS)
@pytest.mark.parametrize(
    "failure", [lambda x: 1 / 0, lambda x: x, lambda x: x[(x[2] * 5).astype(int)]]
)
def test_nothing_is_committed_if_the_call_fails(grad, failure):
    model, draws = Leaky(), dc.random.state.value.copy()

    def f(x):
        model(x + dc.random.normal(3))
        model.h.value[0] += 1
        return failure(x)

    with pytest.raises((ZeroDivisionError, dc.ShapeError, IndexError)):
        dc.grad(grad(f))(X) if grad is MULTI_PASS["jacobian"] else grad(f)(X)
    assert (model.calls.value, model.h.value.tolist()) == (0, [0, 0, 0])
    assert dc.random.state.value.tolist() == draws.tolist()


def test_passes_that_differ_all_the_same_raise():
    rng = np.random.default_rng(0)
    with pytest.raises(dc.StateError, match="different values"):
        dc.grad(lambda x: x.sum() * rng.normal(), mode="forward", chunk=1)(X)
    with pytest.raises(dc.StateError, match=r"generator \(rng\)"):
        dc.grad(lambda x: x.sum() * rng.normal(), mode="forward", chunk=1)(0 * X)


def test_a_generator_that_each_pass_seeds_gives_them_the_same_draws():
    rng = np.random.RandomState()

    def f(x):
        rng.seed(0)
        return x @ rng.normal(size=3)

    expected = np.random.RandomState(0).normal(size=3)
    assert dc.grad(f, mode="forward", chunk=1)(X).tolist() == expected.tolist()


@eager_and_jit
@both_modes
def test_derivatives_flow_through_an_inner_transforms_writes(run, mode):
    cell = dc.State(0.0)

    def inner(y, x):
        cell.value = x * y
        return y

    def f(x):
        dc.grad(inner, mode=mode)(x, x)
        return cell * 3

    assert run(dc.grad(f))(2.0) == 12
    assert cell.value == 4


@eager_and_jit
@both_modes
def test_a_modules_gradient_is_a_dict_of_its_trainable_parameters(run, mode):
    net = Net()
    found = run(dc.grad(lambda m: m(X) + np.sum(net.tied**2), mode=mode, chunk=4))(net)
    assert list(found) == ["blocks.0.w", "blocks.1.inner.w"]
    assert_close(found["blocks.0.w"], 2 * X + 1 + 2 * net.tied.value)
    assert_close(found["blocks.1.inner.w"], X)


def test_a_modules_tangent_is_a_dict_too():
    assert dc.jvp(lambda m: m(X), (Leaky(),), ({"w": np.ones(3)},))[1] == 6
    assert_close(dc.hvp(lambda m: m(X) ** 2, Leaky(), {"w": np.ones(3)})["w"], 12 * X)
    dc.testing.check_grads(lambda m, x: m(x) ** 2, (Leaky(), X))


def test_freezing_retraces():
    model = Leaky()
    slope = dc.jit(dc.grad(lambda m: m(X)))
    assert list(slope(model)) == ["w"]
    assert slope(model.requires_grad_(False)) == {}


@eager_and_jit
def test_no_commit(run):
    model = Leaky()

    def f(x):
        with dc.no_commit():
            model.h.value[:] = 2
            return model(x) + model(x)

    assert run(f)(X) == 3 + 8.5 + 1.5 + 12.75
    assert (model.calls.value, model.h.value.tolist()) == (0, [0, 0, 0])


@eager_and_jit
def test_in_place_writes_reach_the_cell(run):
    cell = dc.State(np.zeros(3))

    def f(x):
        cell.value[0] += x
        cell[1] = 2 * x
        return dc.cond(x > 0, lambda: cell.value.__setitem__(2, 7.0) or x, lambda: x)

    run(f)(1.0)
    run(dc.grad(f))(1.0)
    assert cell.value.tolist() == [2, 2, 7]


def test_a_cell_made_inside_a_call_starts_afresh_each_time():
    @dc.jit
    def f(x):
        total = dc.State(1.0)
        dc.scan(lambda _, v: (None, setattr(total, "value", total + v)), None, x)
        return total.value

    assert [f(X), f(X)] == [7, 7]


def test_a_cell_made_lazily_under_jit_lives_on():
    class Lazy(dc.Module):
        total = None

        def forward(self, x):
            if self.total is None:
                self.total = dc.State(np.zeros(x.shape))
            self.total += x
            return self.total.value

    step = dc.jit(Lazy())
    assert [step(X)[0] for _ in range(4)] == [1, 2, 3, 4]


LOOPS = {
    "scan": lambda f: dc.scan(lambda c, _: (c + f(), None), 0.0, None, length=2)[0],
    "while": lambda f: dc.while_loop(lambda c: c[0] < 2, lambda c: (c[0] + 1, c[1] + f()), (0, 0))[
        1
    ],
}


@eager_and_jit
@both_modes
@pytest.mark.parametrize("loop", LOOPS.values(), ids=LOOPS)
def test_cells_written_in_a_loop_are_carried(run, mode, loop):
    model = Leaky()
    assert_close(run(dc.grad(lambda m: loop(lambda: m(X)), mode=mode))(model)["w"], 2.5 * X)
    assert model.calls.value == 2
    assert_close(model.h.value, 1.5 * model.w.value * X)


@eager_and_jit
def test_a_cell_may_take_its_structure_in_the_first_step_of_a_scan(run):
    last = dc.State(None)

    def step(_, x):
        last.value = x if last.value is None else last.value * 10 + x
        return None, last.value

    assert run(lambda xs: dc.scan(step, None, xs, reverse=True)[1])(X).tolist() == [321, 32, 3]


@eager_and_jit
def test_only_the_taken_branch_writes(run):
    left, right = Leaky(), Leaky()
    f = run(lambda x: dc.cond(x[0] > 0, left, right, x))
    for x in (X, X, -X):
        f(x)
    assert (left.calls.value, right.calls.value) == (2, 1)


@eager_and_jit
def test_a_batched_write_raises(run):
    model = Leaky()
    with pytest.raises(dc.StateError, match="vmap"):
        run(dc.vmap(model))(np.ones((2, 3)))
    assert model.calls.value == 0


def test_a_thread_that_cannot_see_the_transform_cannot_read_its_parameters():
    model = Leaky()
    read, compiled = lambda: model.w.sum(), dc.jit(lambda: model.w.sum())
    assert compiled() == 3.5
    for reader in (read, compiled, dc.jit(read)):
        with pytest.raises(dc.StateError, match="another thread"):
            dc.grad(lambda m, reader=reader: in_thread(reader))(model)

    def with_context(m):
        context = contextvars.copy_context()
        return in_thread(lambda: context.run(read))

    assert dc.grad(with_context)(model)["w"].tolist() == [1, 1, 1]
    assert in_thread(read) == 3.5


def test_conflicting_commits_raise():
    model = Leaky()

    def f(x):
        loss = model(x)
        in_thread(lambda: model(10 * X))
        return loss

    with pytest.raises(dc.StateError, match="another thread wrote"):
        dc.grad(f)(X)
    assert model.calls.value == 1


def test_threads_may_each_differentiate_one_model():
    weights, barrier = dc.Parameter(X), threading.Barrier(4)

    def work(k):
        return dc.grad(lambda w: (barrier.wait() * 0 + k) * np.sum(w**2))(weights)

    with ThreadPoolExecutor(4) as pool:
        assert_close(list(pool.map(work, range(4))), [2 * k * X for k in range(4)])


def test_state_dict_round_trip():
    net, other = Net(), Net()
    net(X)
    saved = net.state_dict()
    assert {"tied", "frozen", "blocks.0.h", "blocks.1.inner.calls"} <= set(saved)
    assert all(type(array) is np.ndarray for array in saved.values())
    other.load_state_dict(saved)
    saved["tied"][:] = 0
    assert other(X) == net(X)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda d: d.pop("calls"), r"missing keys \['calls'\]"),
        (lambda d: d.update(extra=X), r"unexpected keys \['extra'\]"),
        (lambda d: d.update(h=X[:2]), r"'h' has shape \(2,\).*\(3,\)"),
    ],
)
def test_a_state_dict_that_does_not_fit_changes_nothing(change, message):
    model = Leaky()
    state = model.state_dict() | {"w": X}
    change(state)
    with pytest.raises(ValueError, match=message):
        model.load_state_dict(state)
    assert model.w.value.tolist() == [0.5, 1, 2]


@pytest.mark.parametrize(
    "clone", [copy.deepcopy, lambda m: pickle.loads(pickle.dumps(m)), dc.to_numpy]
)
def test_copies_are_independent_and_keep_ties(clone):
    net = Net()
    other = clone(net)
    other(X)
    assert other.tied is other.blocks[0].w
    assert other.tied is not net.tied
    assert (net.blocks[0].calls.value, other.blocks[0].calls.value) == (0, 1)


def test_modes_and_dtypes_apply_to_the_whole_tree():
    net = Net()
    assert net.blocks[0].training
    assert net.eval().to("numpy", np.float32) is net
    assert not net.blocks[1]["inner"].training
    assert {str(a.dtype) for a in net.state_dict().values()} == {"float32", "int64"}


@eager_and_jit
@both_modes
def test_destructure(run, mode):
    net = Net()
    flat, rebuild = dc.destructure(net)
    assert flat.tolist() == [0.5, 1, 2] * 2
    found = run(dc.grad(lambda v: rebuild(v)(X), mode=mode, chunk=2))(flat)
    assert net.blocks[0].calls.value == 1
    assert_close(found, dc.destructure(dc.grad(lambda m: m(X))(Net()))[0])
    rebuilt = rebuild(2 * flat)
    assert rebuilt.tied is rebuilt.blocks[0].w
    assert rebuilt.blocks[0].h is net.blocks[0].h
    assert (rebuilt.tied[0], net.tied[0]) == (1, 0.5)


def test_rebuilding_keeps_the_vectors_precision():
    flat, rebuild = dc.destructure({"p": dc.Parameter(np.ones(1, np.float32))})
    assert flat.dtype == np.float32
    assert rebuild(np.array([1 + 1e-9]))["p"].value.tolist() == [1 + 1e-9]
    with pytest.raises(dc.ShapeError, match=r"\(1,\).*\(2,\)"):
        rebuild(np.ones(2))


@eager_and_jit
def test_tree_map_gives_a_new_module(run):
    model = Leaky()
    step = run(lambda m: dc.tree_map(lambda p, g: p - g, m, dc.grad(lambda m: m(X))(m)))
    assert_close(step(step(model)).w.value, model.w.value - 2 * X)
    assert model.w.value.tolist() == [0.5, 1, 2]


@eager_and_jit
def test_assigning_an_array_to_a_cells_attribute_writes_to_the_cell(run):
    model = Leaky()
    cell = model.h
    run(lambda x: setattr(model, "h", model.h + x))(X)
    assert model.h is cell
    assert cell.value.tolist() == X.tolist()


def test_a_rebuilt_module_never_uses_the_originals_parameters():
    model = Leaky()
    model.compiled = dc.jit(model.forward)
    flat, rebuild = dc.destructure(model)
    assert_close(dc.grad(lambda v: rebuild(v).compiled(X))(flat), X)
    model.closure = lambda x: model.w * x
    with pytest.raises(dc.TracingError, match="closes over"):
        rebuild(flat)


@eager_and_jit
def test_a_copy_made_inside_a_transform_keeps_derivatives_and_its_own_state(run):
    model = Leaky()
    assert_close(run(dc.grad(lambda m: copy.deepcopy(m)(X)))(model)["w"], X)
    assert model.calls.value == 0


class Squares(dc.Module):
    def __init__(self):
        self.w = dc.Parameter(np.array([1.0, 2.0]))

    def forward(self):
        return np.sum(self.w**2)


@eager_and_jit
def test_a_module_may_be_rebuilt_on_each_lane(run):
    rebuild, vectors = dc.destructure(Squares())[1], np.array([[1.0, 2.0], [3.0, 4.0]])
    assert run(dc.vmap(lambda v: rebuild(v)()))(vectors).tolist() == [5, 25]
    assert run(dc.vmap(dc.grad(lambda v: rebuild(v)())))(vectors).tolist() == [[2, 4], [6, 8]]
    with pytest.raises(dc.StateError, match="differs between lanes"):
        dc.vmap(rebuild)(vectors)


@eager_and_jit
@both_modes
def test_a_change_to_a_cells_container_is_a_write(run, mode):
    table, history = dc.State({"a": np.zeros(2), "n": 0}), dc.State([np.zeros(2)])

    def f(x):
        table.value["a"] = 2 * x
        table.value["n"] += 1
        history.value.append(x)
        return np.sum(x)

    run(dc.grad(f, mode=mode, chunk=1))(np.array([1.0, 2.0]))
    assert (table.value["a"].tolist(), table.value["n"]) == ([2, 4], 1)
    assert [x.tolist() for x in history.value] == [[0, 0], [1, 2]]


def test_assigning_a_tuple_to_a_cells_attribute_writes_to_the_cell():
    model = Squares()
    model.pair = cell = dc.State((0.0, 0.0))
    model.pair = (1.0, 2.0)
    assert model.pair is cell
    assert cell.value == (1, 2)


def test_parameters_in_slots_and_deques_are_found():
    class Slotted(dc.Module):
        __slots__ = ("w",)

    model = Slotted()
    model.w, model.queue = dc.Parameter(2.0), collections.deque([dc.Parameter(3.0)])
    loss = lambda m: m.w * m.queue[0]
    assert dc.grad(loss)(model) == {"queue.0": 2, "w": 3}
    assert (loss(dc.destructure(model)[1](np.array([4.0, 5.0]))), loss(model)) == (20, 6)


def test_two_parameters_may_not_share_a_name():
    model = Squares()
    model.table = {1: dc.Parameter(1.0), "1": dc.Parameter(2.0)}
    with pytest.raises(dc.ArgumentError, match=r"both named 'table\.1'"):
        model.parameters()


@pytest.mark.parametrize("transform", [dc.jit, dc.custom_jvp, dc.checkpoint])
def test_a_module_may_be_pickled_with_a_decorated_function(transform, monkeypatch):
    module = types.ModuleType("activations_for_this_test")
    monkeypatch.setitem(sys.modules, module.__name__, module)
    exec("def double(x): return 2 * x", vars(module))
    model = Squares()
    model.activation = module.double = transform(module.double)
    assert pickle.loads(pickle.dumps(model)).activation(3.0) == 6


def test_loading_floats_into_a_count_is_refused():
    module = dc.Module()
    module.count = dc.State(np.int64(1))
    with pytest.raises(dc.DTypeError, match="'count' holds float64"):
        module.load_state_dict({"count": np.float64(2.5)})
    assert module.count.value == 1


def test_a_repr_lists_the_modules_and_counts_a_shared_parameter_once():
    outer, inner = dc.Module(), dc.Module()
    inner.weight, inner.parent = dc.Parameter(np.ones((50, 40))), outer
    outer.parts, outer.gain = [inner], dc.Parameter(1.0, requires_grad=False)
    outer.tied = inner.weight
    assert repr(outer).splitlines()[0] == "Module()  # 2,001 parameters, 1 frozen"
    del inner.parent
    assert repr(outer).splitlines()[1:] == ["  parts.0: Module()  # 2,000 parameters"]
