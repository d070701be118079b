"""Cells and modules are found wherever a module holds them. Draws that a trace freezes raise."""

import collections
import functools
import os
import random
import types
import weakref

import numpy as np
import pytest
from numpy.random import default_rng as make_generator

import dualcast as dc

pytestmark = pytest.mark.filterwarnings("error")


class Scale(dc.Module):
    def __init__(self):
        self.weight = dc.Parameter(np.ones(2))

    def forward(self, x):
        return self.weight * x


class Box:
    def __init__(self, item):
        self.item = item


class SlottedBox:
    __slots__ = ("item",)
    __init__ = Box.__init__


HIDERS = {
    "partial": functools.partial,
    "keyword": lambda layer: functools.partial(print, end=layer),
    "method": lambda layer: layer.forward,
    "closure": lambda layer: lambda x: layer(x),
    "default": lambda layer: lambda x, layer=layer: layer(x),
    "object": Box,
    "slots": SlottedBox,
    "namespace": lambda layer: types.SimpleNamespace(layer=layer),
    "set": lambda layer: {layer},
    "grid": lambda layer: np.array([[None] * 20] * 19 + [[None] * 19 + [layer]]),
    "long": lambda layer: Box([*range(1000), collections.UserDict({"last": layer})]),
    "global": lambda layer: eval("lambda x: layer(x)", {"layer": layer, "__name__": "script"}),
    "chain": lambda layer: functools.reduce(lambda box, _: Box(box), range(300), layer),
    "nested": lambda layer: [{"f": dc.checkpoint(functools.partial(Box(layer.forward).item))}],
}


def gradient(tree):
    return dc.grad(lambda _: 0.0)(tree)


def holding(hide):
    model, layer = Scale(), Scale()
    model.inner = Scale()
    model.inner.extra = hide(layer)
    return model, layer


each_holder = pytest.mark.parametrize("hide", HIDERS.values(), ids=HIDERS)


@each_holder
def test_a_layer_in_any_holder_is_trained_saved_and_switched(hide, tmp_path):
    (model, layer), (other, loaded) = holding(hide), holding(hide)
    grads = dc.grad(lambda _: np.sum(layer(np.array([3.0, 4.0]))))(model)
    assert [g.tolist() for g in grads.values()] == [[0, 0], [0, 0], [3, 4]]
    layer.weight = np.array([5.0, 6.0])
    dc.save(tmp_path / "model", model)
    dc.load(tmp_path / "model", into=other)
    assert loaded.weight.tolist() == [5, 6]
    model.eval().to(np.float32)
    assert (layer.training, layer.weight.dtype) == (False, np.float32)
    visited = []
    model.train().apply(visited.append)
    assert (layer.training, visited) == (True, [layer, model.inner, model])


@each_holder
def test_a_layer_that_also_has_an_attribute_has_only_that_name(hide):
    model, layer = holding(hide)
    model.layer = layer
    assert list(model.state_dict()) == ["weight", "inner.weight", "layer.weight"]


def test_the_names_of_what_holders_hold():
    model, block = Scale(), Scale()
    model.grid, model.bound = np.array([[Scale()], [Scale()]]), functools.partial(Scale())
    model.residual, model.box = lambda x: x + block(x), Box(dc.State(0.0))
    names = ["grid.0.0", "grid.1.0", "bound", "residual.block"]
    assert set(model.state_dict()) == {"weight", "box.item", *(f"{n}.weight" for n in names)}


def test_layers_in_a_set_cannot_be_told_apart():
    model = Scale()
    model.layers = {Scale(), Scale()}
    with pytest.raises(dc.ArgumentError, match="in place of a set"):
        model.state_dict()


def test_a_module_that_overrides_train_rules_over_what_it_holds():
    class Frozen(Scale):
        def train(self, mode=True):
            super().train(mode)
            self.box.item.eval()

    model = Scale()
    model.frozen = Frozen()
    model.frozen.box = Box(Scale())
    assert not model.train().frozen.box.item.training


def test_a_copy_has_its_own_parameters_in_any_holder():
    class Shared(Scale):
        layer = Scale()

    model = Shared()
    model.grid, model.box = np.array([Scale()]), Box([Box(Scale())])
    doubled = dc.tree_map(lambda p: 2 * p, model)
    assert dc.destructure(doubled)[0].tolist() == [2] * 8
    assert dc.destructure(model)[0].tolist() == [1] * 8


def test_owners_and_weak_references_are_no_part_of_a_module():
    parent, other = Scale(), Scale()
    parent.child = child = Scale()
    child.callback, child.other = parent.forward, weakref.ref(other)
    child.trainer = types.SimpleNamespace(models=[parent], average=other)
    child.gone = weakref.proxy(Scale())
    assert list(child.state_dict()) == list(gradient(child)) == ["weight"]
    assert list(dc.jit(gradient)(child.eval())) == ["weight"]
    assert (parent.training, other.training) == (True, True)


@pytest.mark.parametrize("hide", [*HIDERS.values(), dc.jit], ids=[*HIDERS, "jit"])
def test_stop_gradient_refuses_what_it_cannot_stop(hide):
    with pytest.raises(dc.TracingError, match="stop_gradient cannot reach"):
        dc.grad(lambda m: dc.stop_gradient([hide(m)]))(Scale())


def test_stop_gradient_passes_only_objects_without_traced_floats():
    with pytest.raises(dc.TracingError, match="in a Box"):
        dc.grad(lambda x: dc.stop_gradient(Box(x)).item * x)(3.0)
    assert dc.grad(lambda x: dc.stop_gradient((x, Box(x > 0), np.tanh, "a"))[0] * x)(3.0) == 3


def test_two_cells_of_one_name_are_not_saved_as_one():
    model = Scale()
    model.levels = {1: dc.State(1.0), "1": dc.State(2.0)}
    with pytest.raises(dc.ArgumentError, match=r"both named 'levels\.1'"):
        model.state_dict()


def test_assigning_another_librarys_array_keeps_the_cell():
    class Tensor:
        def __array__(self, dtype=None, copy=None):
            return np.array([2.0, 3.0])

    model = Scale()
    model.weight = Tensor()
    assert model.parameters()["weight"].value.tolist() == [2, 3]


TRACERS = {
    "jit": lambda f: dc.jit(f)(np.ones(3)),
    "jit of grad": lambda f: dc.jit(dc.grad(lambda x: np.sum(f(x) ** 2)))(np.ones(3)),
    "scan": lambda f: dc.scan(lambda c, _: (f(c), None), np.ones(3), length=2)[0],
    "grad of scan": lambda f: dc.grad(
        lambda w: dc.scan(lambda c, _: (c * np.sum(f(w)), None), 1.0, length=2)[0]
    )(np.ones(3)),
}
DRAWS = {
    "array": lambda x, seed: x * np.random.default_rng(seed).normal(size=3),
    "scalar": lambda x, seed: x * make_generator(seed).normal(),
    "legacy": lambda x, seed: x * np.random.RandomState(seed).rand(),
    "python": lambda x, seed: x * random.Random(seed).random(),
    "device": lambda x, seed, source=random.SystemRandom(): x * (seed or source.random()),  # noqa: B008
    "system": lambda x, seed: x * float(seed or int.from_bytes(os.urandom(6))),
}


@pytest.mark.parametrize("run", TRACERS.values(), ids=TRACERS)
@pytest.mark.parametrize("draw", DRAWS.values(), ids=DRAWS)
def test_a_generator_made_inside_is_refused_unless_it_is_seeded(run, draw):
    with pytest.raises(dc.TracingError, match="a second time"):
        run(lambda x: draw(x, None))
    factor = draw(np.ones(3), 7)
    np.testing.assert_allclose(run(lambda x: draw(x, 7)), run(lambda x: x * factor))


@pytest.mark.parametrize("in_a_scan", [False, True])
def test_seeded_numbers_are_the_same_wherever_they_lie_in_memory(in_a_scan, tmp_path):
    traced = str(tmp_path / "traced")

    def f(x):
        a = np.random.default_rng(0).normal(size=3)
        b = a.copy() if os.path.exists(traced) else a  # as the allocator may decide
        os.makedirs(traced, exist_ok=True)
        step = lambda x, _: (x * a + b, None)
        return (dc.scan(step, x, length=1) if in_a_scan else step(x, None))[0]

    np.testing.assert_allclose(dc.jit(f)(np.ones(3)), f(np.ones(3)))


def test_an_unseeded_generator_may_go_unused_or_fill_a_cache():
    @functools.cache
    def table():
        return np.random.default_rng().normal(size=3)

    def f(x):
        np.random.default_rng()
        return x * table() + dc.random.uniform(3, 0.0, 1e-12)

    np.testing.assert_allclose(dc.jit(f)(np.ones(3)), table(), atol=1e-11)


def test_draws_from_pytorch_are_refused():
    torch = pytest.importorskip("torch")
    randn, own, dropout = torch.randn, torch.Generator(), torch.nn.Dropout()
    ones = torch.ones(3)
    for f in (
        lambda x: x * torch.randn(3).numpy(),
        lambda x: x * randn(3).numpy(),
        lambda x: x * torch.randn(3, generator=own).numpy(),
        lambda x: x * dropout(ones).numpy(),
    ):
        for run in (*TRACERS.values(), lambda f: dc.vmap(f)(np.ones((2, 3)))):
            with pytest.raises(dc.TracingError, match="host random generator"):
                run(f)
    assert dc.jit(lambda x: x * torch.ones(3).numpy())(np.ones(3)).tolist() == [1, 1, 1]
