"""The methods that act on a module and on all those in it."""

import dataclasses
import types

import numpy as np
import pytest

import dualcast as dc


class Holder(dc.Module):
    def __init__(self, *parts):
        self.weight, self.parts = dc.Parameter(np.ones(2)), {"inner": list(parts)}


class AlwaysEvaluated(Holder):
    def train(self, mode=True):
        return super().train(False)


def test_a_module_inside_may_override_train():
    fixed = AlwaysEvaluated(Holder())
    model = Holder(fixed, Holder())
    fixed.owner = model
    assert [m.training for m in model.train().modules()] == [True, False, False, True]
    assert not any(m.training for m in model.eval().modules())
    with pytest.raises(dc.ArgumentError, match="mode='eval'"):
        model.train("eval")


def test_a_module_that_is_used_twice_or_holds_its_owner_is_visited_once():
    shared, visited = Holder(), []
    shared.owner = model = Holder(shared, shared)
    model.apply(visited.append)
    assert (model.modules(), visited) == ([model, shared], [shared, model])


def test_a_state_dict_has_every_attribute_of_a_dataclass_in_a_cell():
    @dataclasses.dataclass
    class Record:
        given: float

        def __post_init__(self):
            self.doubled = 2 * self.given

    source, target = dc.Module(), dc.Module()
    source.cell = dc.State({"record": Record(1.0), "last": 7.0})
    target.cell = dc.State({"record": Record(0.0), "last": 0.0})
    expected = {"cell.record.given": 1, "cell.record.doubled": 2, "cell.last": 7}
    assert source.state_dict() == expected
    target.load_state_dict(expected)
    assert vars(target.cell.value["record"]) == {"given": 1, "doubled": 2}
    assert target.cell.value["last"] == 7


def test_a_partial_load_reports_what_it_passed_over():
    result = Holder(Holder()).load_state_dict({"weight": np.ones(2), "gain": 1}, strict=False)
    assert (result.missing_keys, result.unexpected_keys) == (["parts.inner.0.weight"], ["gain"])


@pytest.mark.parametrize("given", ["weights.safetensors", Holder(), None])
def test_only_a_dict_is_loaded(given):
    with pytest.raises(dc.DTypeError, match="needs a dict of arrays"):
        Holder().load_state_dict(given, strict=False)


def test_a_plain_object_in_a_copied_module_holds_the_copied_cells():
    model = Holder()
    model.helper = types.SimpleNamespace(watched=[model.weight])
    twin = dc.to_numpy(model)
    assert twin.helper.watched[0] is twin.weight is not model.weight


def test_a_parameter_is_frozen_and_assigned_without_a_silent_miss():
    model = Holder(Holder())
    assert model.weight.requires_grad_(False) is model.weight
    assert list(dc.grad(lambda m: np.sum(m.weight))(model)) == ["parts.inner.0.weight"]
    with pytest.raises(AttributeError, match=r"assign \.value"):
        model.weight.data = np.zeros(2)


class Scale(dc.Module):
    def __init__(self, inner=np.positive):
        self.weight, self.inner = dc.Parameter(np.float64(2)), [inner]

    def forward(self, x):
        return self.inner[0](self.weight * x)


@pytest.mark.parametrize(
    "wrap", [dc.jit, dc.vmap, dc.adapt, dc.elementwise, lambda m: dc.jit(dc.checkpoint(m))]
)
def test_a_transformed_module_counts_as_the_module(wrap):
    inner, x = Scale(), np.ones(3)
    model = Scale(wrap(inner))
    assert dc.grad(lambda m: m(x).sum())(model) == {"weight": 6, "inner.0.weight": 6}
    assert model.state_dict() == Scale(Scale()).state_dict()
    assert model.eval().modules() == [model, inner] and not inner.training
    _, rebuild = dc.destructure(model)
    assert dc.grad(lambda v: rebuild(v)(x).sum())(np.array([5.0, 7.0])).tolist() == [21, 15]


def test_jit_sees_that_a_transformed_module_which_is_never_called_was_frozen():
    model, spare = Scale(), Scale()
    model.unused = dc.checkpoint(spare)
    gradient = dc.jit(dc.grad(lambda m: m(1.0)))
    assert list(gradient(model)) == ["weight", "unused.weight"]
    spare.requires_grad_(False)
    assert list(gradient(model)) == ["weight"]
