"""What cannot be followed is loud: cells that an object hides, and draws that a trace freezes."""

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
    "nested": lambda layer: [{"f": dc.checkpoint(functools.partial(Box(layer.forward).item))}],
}


def gradient(tree):
    return dc.grad(lambda _: 0.0)(tree)


@pytest.mark.parametrize("hide", HIDERS.values(), ids=HIDERS)
def test_a_hidden_layer_is_named_until_it_has_an_attribute(hide, tmp_path):
    model, layer = Scale(), Scale()
    model.inner = Scale()
    model.inner.extra = hide(layer)
    with pytest.warns(UserWarning, match=r"'inner\.extra'.* no gradient") as caught:
        gradient(model)
    assert caught[0].filename == __file__
    for save in (model.state_dict, lambda: dc.save(tmp_path / "model", model)):
        with pytest.warns(UserWarning, match=r"'inner\.extra'.* not saved"):
            save()
    gradient((model, layer))
    model.layer = layer
    assert list(gradient(model)) == list(model.state_dict())


def test_a_layer_in_a_class_attribute_is_named():
    class Shared(Scale):
        layer = Scale()

    with pytest.warns(UserWarning, match="'layer'"):
        gradient(Shared())


def test_owners_weak_references_and_frozen_layers_are_quiet():
    parent, other = Scale(), Scale()
    parent.child = child = Scale()
    child.callback, child.other = parent.forward, weakref.ref(other)
    child.trainer = types.SimpleNamespace(model=child, average=other)
    assert list(child.state_dict()) == ["weight"]
    child.teacher = functools.partial(Scale().requires_grad_(False))
    assert list(gradient(child)) == ["weight"]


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
