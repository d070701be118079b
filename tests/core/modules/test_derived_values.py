"""Views, caches and other arrays that a module keeps, and that come from a parameter."""

import copy
import dataclasses
import functools
import math
import pickle

import numpy as np
import pytest

import dualcast as dc
import dualcast_layers as nn

W = np.arange(1.0, 13).reshape(3, 4) / 10
close = np.testing.assert_allclose
each_way = pytest.mark.parametrize(
    "grad",
    [dc.grad, lambda f: dc.grad(f, mode="forward"), lambda f: dc.jit(dc.grad(f))],
    ids=["reverse", "forward", "jit"],
)
VIEWS = {
    "transpose": lambda w: w.T,
    "of the contents": lambda w: w.value.T if isinstance(w, dc.State) else w.T,
    "row": lambda w: w[1],
    "columns": lambda w: w[:, ::-2],
    "reshape": lambda w: w.reshape(2, 3, 2).transpose(2, 0, 1),
    "function": lambda w: np.swapaxes(w, 0, 1)[None],
    "split": lambda w: np.split(w, 2, 1)[1],
    "diagonal": np.diagonal,
    "broadcast": lambda w: np.broadcast_to(w[0], (2, 4)),
}


def score(w, part):
    return np.sum(w * w) * np.sum(np.sin(part * np.arange(part.size).reshape(part.shape)))


class Tied(dc.Module):
    def __init__(self, derive, w=W):
        self.w = dc.Parameter(w)
        self.part = derive(self.w)

    def forward(self):
        return score(self.w, self.part)


def call(model):
    return model()


def assert_follows(model, derive, grad):
    """Through two steps, the value and gradient are those of deriving the part on the spot."""
    plain, gradient = lambda w: score(w, derive(w)), grad(call)
    for _ in range(2):
        close(model(), plain(model.w.value))
        found = gradient(model)
        assert list(found) == list(model.state_dict()) == ["w"]
        close(found["w"], dc.grad(plain)(model.w.value))
        model.w.value = model.w - 0.01 * found["w"]


@each_way
@pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
def test_a_view_follows_its_parameter(grad, view):
    assert_follows(Tied(view), view, grad)


@pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
@pytest.mark.parametrize(
    "twin",
    [copy.deepcopy, lambda m: pickle.loads(pickle.dumps(m)), dc.to_numpy],
    ids=["deepcopy", "pickle", "to_numpy"],
)
def test_a_copys_view_is_of_the_copys_parameter(twin, view):
    model = Tied(view)
    assert_follows(twin(model), view, dc.grad)
    close(model.part, view(W))
    assert b"dualcast._" not in pickle.dumps(model)


@pytest.mark.parametrize("name", ["transpose", "columns", "row"])
@pytest.mark.parametrize("moved", ["before", "after"])
def test_a_view_on_a_device(name, moved):
    if "opencl" not in dc.backends():
        pytest.skip("needs a device")
    view, w = VIEWS[name], W.astype(np.float32)
    model = (
        Tied(view, dc.to_device(w, "opencl")) if moved == "before" else Tied(view, w).to("opencl")
    )
    found = dc.grad(lambda m: np.sum(m.part**2))(model)["w"]
    close(dc.to_numpy(found), dc.grad(lambda w: np.sum(view(w) ** 2))(w), 1e-5)


def test_a_view_of_a_rebuilt_module_and_as_an_argument():
    model = Tied(np.transpose)
    flat, rebuild = dc.destructure(model)
    close(dc.grad(lambda v: rebuild(v)())(flat), dc.grad(call)(model)["w"].ravel())
    close(dc.grad(lambda part: np.sum(part**2))(model.part), 2 * W.T)


@pytest.mark.parametrize("run", [lambda f: f, dc.jit], ids=["eager", "jit"])
def test_a_view_in_a_module_that_is_made_inside_a_transform(run):
    def f(factor):
        model = Tied(np.transpose)
        model.w = factor * model.w
        return np.sum(model.part)

    close(run(dc.value_and_grad(f))(2.0), (2 * W.sum(), W.sum()))


def test_a_part_of_a_complex_parameter_is_not_followed():
    with pytest.raises(dc.StateError, match="'part'"):
        dc.grad(lambda m: np.sum(m.part))(Tied(lambda z: z.real, W + 1j))


def test_outside_a_constructor_a_view_of_the_contents_is_a_snapshot():
    model = Tied(np.transpose)
    model.row = model.w[0]
    model.earlier = model.w.value[0]
    model.w = 2 * W
    close([model.row, model.earlier], [2 * W[0], W[0]])


def test_a_write_to_a_view_changes_the_parameter():
    model = Tied(VIEWS["columns"])
    model.part[0] = 0
    model.part += 1
    expected = W.copy()
    expected[0, ::-2] = 0
    expected[:, ::-2] += 1
    close(model.w.value, expected)


def test_views_in_containers_functions_and_other_modules():
    class Model(dc.Module):
        def __init__(self):
            self.w, self.rows = dc.Parameter(W), []
            self.rows.append({"first": self.w[0]})
            second = self.w[1]
            self.closure = lambda: second
            self.partial = functools.partial(np.multiply, self.w[2])

    model, other = Model(), dc.Module()
    other.halves = tuple(np.split(model.w, 2, 1))
    model.w = 2 * W
    parts = lambda m: (m.rows[0]["first"], m.closure(), m.partial(1), other.halves[0])
    loss = lambda m: sum(np.sum(part**2) for part in parts(m))
    close(dc.grad(loss)(model)["w"], 4 * W * [2, 2, 1, 1])


def test_a_layers_weight_is_tied_or_copied_but_not_by_guess():
    model = nn.Sequential(nn.Linear(3, 2, bias=False), nn.Linear(2, 3, bias=False))
    with pytest.raises(dc.ArgumentError, match=r"del layer\.weight"):
        model[1].weight = model[0].weight.T
    model[1].weight.value = model[0].weight.T
    apart = dc.grad(lambda m: np.sum(m(np.ones(3)) ** 2))(model)
    del model[1].weight
    model[1].weight = model[0].weight.T
    (tied,) = dc.grad(lambda m: np.sum(m(np.ones(3)) ** 2))(model).values()
    close(tied, apart["0.weight"] + apart["1.weight"].T, 1e-5)


@each_way
@pytest.mark.parametrize(
    "derive",
    [
        *(lambda w: 2 * np.exp(w) + 1, lambda w: w.T @ w, lambda w: w[0, 0] * 2, np.linalg.norm),
        *(nn.softplus, lambda w: np.concatenate([W, 2 * w]), lambda w: w[[0]].dot(W.T)),
    ],
)
def test_what_a_constructor_computes_raises_where_it_would_be_wrong(grad, derive):
    model = Tied(derive)
    close(model(), score(W, derive(W)))
    close(grad(lambda m: np.sum(m.w))(model)["w"], 1)
    with pytest.raises(dc.StateError, match="'part' was computed from a parameter"):
        grad(call)(model)
    close(copy.deepcopy(model).to(np.float32)(), model(), 1e-5)
    model.w = 2 * W
    close(model.part, derive(W))
    with pytest.raises(dc.StateError, match="does not follow"):
        model()


def test_a_constructor_may_initialise_through_views_and_from_statistics():
    class Model(dc.Module):
        def __init__(self):
            self.w, self.v = dc.Parameter(W), dc.Parameter(np.zeros(2))
            self.w[0].fill(1)
            nn.init.constant_(self.v, self.w.max())

    model = Model()
    assert (model.w[0].tolist(), model.v.tolist()) == ([1] * 4, [1.2] * 2)


@pytest.mark.parametrize(
    "constant",
    [
        *(lambda w: w.value, lambda w: 2 * w.value, lambda w: w.copy(), lambda w: w.T.copy()),
        *(np.array, np.copy, np.ones_like, lambda w: np.ones_like(w.T), np.sign),
        *(lambda w: (w > 0.5) * 1.0, lambda w: 2 * dc.stop_gradient(w)),
    ],
)
def test_a_copy_or_a_mask_is_a_plain_constant(constant):
    model = Tied(constant)
    part = np.array(model.part)
    model.w = 2 * W
    assert type(model.part) is np.ndarray
    close(dc.grad(call)(model)["w"], dc.grad(score)(2 * W, part))


class Gain:
    @functools.cached_property
    def squared(self):
        return self.w * self.w


@dataclasses.dataclass(eq=False)
class Cached(Gain, dc.Module):
    def __post_init__(self):
        self.w, self.calls = dc.Parameter(W), []

    @functools.cached_property
    def part(self):
        return self.scaled(2) + self.squared

    @functools.cache  # noqa: B019
    def scaled(self, factor):
        return factor * self.w.value

    @functools.cached_property
    def table(self):
        self.calls.append(1)
        return np.zeros_like(self.w) + np.random.default_rng().normal(size=self.w.shape)

    @functools.cached_property
    def noisy(self):
        return self.w * dc.random.normal(())

    @functools.cached_property
    def head(self):
        return Tied(np.copy, self.w.value)

    forward = Tied.forward


@each_way
def test_a_cache_of_a_parameter_follows_it(grad):
    assert_follows(Cached(), lambda w: 2 * w + w * w, grad)


def test_other_cached_properties_are_computed_once():
    model = Cached()
    first = model.table, model.head, np.array(model.noisy)
    model.w = 2 * W
    assert (model.table is first[0], model.head is first[1], model.calls) == (True, True, [1])
    close(model.noisy, first[2])
    with pytest.raises(dc.StateError, match="'noisy'"):
        dc.grad(lambda m: np.sum(m.noisy))(model)


def test_adapt_reaches_constructors_and_cached_properties():
    class Model(dc.Module):
        def __init__(self, x):
            self.root = dc.Parameter(math.sqrt(x))

        @functools.cached_property
        def gain(self):
            return math.exp(self.root.value)

    close(dc.grad(dc.adapt(lambda x: Model(x).gain))(4.0), math.exp(2) / 4)
