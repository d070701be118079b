import collections
import copy
import math
import os
import tracemalloc

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

import dualcast as dc
import dualcast_layers as nn
from core.backend.placement.mock_devices import device_of, registered
from core.modules.files.trees import Config, Holder, Point, assert_same

A = np.arange(24.0).reshape(2, 3, 4)
DTYPES = ["?", "u1", "u2", "u4", "u8", "i1", "i2", "i4", "i8", "f2", "f4", "f8", "c8", "c16"]
TREES = {
    "lone array": A,
    "lone number": 3,
    "nothing": None,
    "blanks": [{}, [], (), None, ""],
    "dtypes": [A.astype(dtype) for dtype in DTYPES],
    "scalars": [np.dtype(dtype).type(1) for dtype in DTYPES],
    "no axes": [np.ones((), dtype) for dtype in DTYPES],
    "empty arrays": [np.zeros((0, 3), dtype) for dtype in DTYPES],
    "strides": [A.T, A[::-1, :, 1::2], np.broadcast_to(A[0, 0], (5, 4)), (A + 1j).T],
    "numbers": [0, -(2**63), 2**64, 7**900, 5e-324, -0.0, math.nan, -math.inf, False, 1e22, 2j],
    "text": ['\x00"\\', "\ud800", "日本語"],
    "dots": {"a.b": A, "a": {"b": A + 1}, "a.b~2": A + 2},
    "keys that print alike": {1: A, "1": A + 1, None: A + 2, "None": A + 3, (1, "x"): A + 4},
    "awkward keys": {"": A, "value": A + 1, "__metadata__": A + 2, "\ud800": A + 3},
    "order": {"z": A, "a": 1, "m": A.astype("u1")},
    "namedtuples": Point(Point(A, None), [Point(1, 2)]),
    "generator": np.random.default_rng(1).bit_generator.state,
}


def blanked(leaf):
    return np.zeros_like(leaf) if isinstance(leaf, np.ndarray) else type(leaf)()


@pytest.mark.parametrize("name", TREES)
def test_plain_trees_come_back_exactly(path, name):
    dc.save(path, TREES[name])
    assert_same(dc.load(path), TREES[name])
    assert_same(dc.load(path, into=dc.tree_map(blanked, TREES[name])), TREES[name])


def test_keys_that_share_a_name_are_matched_whatever_their_order(path):
    dc.save(path, {1: A, "1": A + 1})
    assert_same(dc.load(path, into={"1": 0 * A, 1: 0 * A}), {"1": A + 1, 1: A})


def test_byte_order_does_not_matter(path):
    dc.save(path, [A.astype(">f4").T, A.astype(">c16")])
    assert_same(dc.load(path), [A.astype("f4").T, A.astype("c16")])
    assert np.array_equal(dc.load(path, into=[np.zeros((4, 3, 2), ">f4"), None])[0], A.T)


@pytest.mark.parametrize("kind", [str, os.fsencode, lambda path: path])
def test_any_kind_of_path(tmp_path, monkeypatch, kind):
    monkeypatch.chdir(tmp_path)
    for name in (tmp_path.joinpath("a").relative_to(tmp_path), tmp_path / ("é" * 120)):
        dc.save(kind(name), A)
        assert_same(dc.load(kind(name)), A)


def test_loaded_arrays_are_writable_and_share_nothing(path):
    dc.save(path, [A, A])
    first, second = dc.load(path)
    first += 1
    assert_same([second, *dc.load(path)], [A, A, A])


def test_classes_come_from_into(path):
    dc.save(path, [Config(0.5, (1, 2)), Point(1, 2), {"a": [1]}, {"b": 2}, (3,)])
    assert_same(dc.load(path)[0], {"rate": 0.5, "sizes": (1, 2)})
    swapped = collections.namedtuple("Swapped", "y x")
    into = [Config(0, ()), swapped(0, 0), collections.defaultdict(list)]
    found = dc.load(path, into=[*into, collections.OrderedDict(b=0), [0]])
    assert found == [Config(0.5, (1, 2)), swapped(y=2, x=1), {"a": [1]}, {"b": 2}, [3]]
    assert (found[2]["new"], type(found[3])) == ([], collections.OrderedDict)
    assert into[2] == {}


def network(dtype=np.float32):
    return nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4), nn.Linear(4, 1)).to(dtype=dtype)


def test_a_lone_module_is_its_state_dict(path):
    model = Holder(
        net=network(), pair=dc.State(Point(A, {"n": 1})), skip=dc.State(A, persistent=False)
    )
    dc.save(path, model)
    assert_same(dc.load(path), model.state_dict())
    assert_same(dict(sorted(load_file(path).items())), dict(sorted(model.state_dict().items())))


@pytest.mark.parametrize(
    "write",
    [
        lambda path, model: dc.save(path, {"model": model}),
        lambda path, model: dc.save(path, {"model": model.state_dict()}),
        lambda path, model: dc.save(path, Holder(model=model)),
        lambda path, model: save_file(Holder(model=model).state_dict(), path),
    ],
    ids=["module", "state dict", "enclosing module", "another program"],
)
def test_parts_are_matched_by_dotted_name(path, write):
    model, other = network(), network()
    write(path, model)
    assert dc.load(path, into={"model": other})["model"] is other
    assert_same(other.state_dict(), model.state_dict())
    plain = dc.load(path, into={"model": network().state_dict()})
    assert_same(plain["model"], model.state_dict())


def test_cells_keep_their_dtype_and_identity(path):
    model, wide = network(), network(np.float64)
    cell = wide[0].weight
    dc.save(path, model)
    dc.load(path, into=wide)
    assert wide[0].weight is cell
    assert_same(wide.state_dict(), model.to(dtype=np.float64).state_dict())


@pytest.mark.parametrize("device", [*dc.backends(), "mock-library:1", "mock-single"])
@registered()
def test_cells_and_arrays_keep_their_device(path, device):
    def tree(lazy):
        return dc.to_device([Holder(net=network(), lazy=dc.State(lazy)), A.astype("f4")], device)

    saved = tree(np.ones(2, np.float32))
    dc.save(path, saved)
    model, array = dc.load(path, into=tree(None))
    arrays = array, model.lazy.value, model.net[0].bias.value
    assert {(type(x), device_of(x)) for x in arrays} == {(type(saved[1]), device_of(saved[1]))}
    assert_same(dc.tree_map(np.asarray, dc.to_numpy([model.state_dict(), array])), dc.load(path))


def test_a_number_outside_a_cell_has_no_type_to_keep(path):
    dc.save(path, {"best": 0.93, "loss": np.float32(0.5), "stop": None})
    found = dc.load(path, into={"best": 0, "loss": 0.0, "stop": 10})
    assert_same(found, {"best": 0.93, "loss": 0.5, "stop": None})


@pytest.mark.parametrize("contents", [A, 3, (A, {"n": 2.5, "later": None}), {"k": A}])
@pytest.mark.parametrize("blank", [None, {}])
def test_state_that_is_made_lazily(path, contents, blank):
    made, fresh = Holder(h=dc.State(contents)), Holder(h=dc.State(blank))
    empty = copy.deepcopy(fresh)
    dc.save(path, made)
    assert_same(dc.load(path, into=fresh).h.value, contents)
    dc.save(path, empty)
    assert_same(dc.load(path, into=made).h.value, blank)


def test_none_takes_a_part_as_it_is(path):
    model = Holder(pair=dc.State((A, 1)))
    dc.save(path, {"model": model, "epoch": 3})
    found = dc.load(path, into={"model": None, "epoch": 0})
    assert_same(found, {"model": model.state_dict(), "epoch": 3})


@pytest.mark.parametrize("compiled", [False, True])
def test_training_resumes_bit_for_bit(path, compiled):
    def start():
        model = network()
        optimizer = nn.Adam(model, lr=0.1)

        def step():
            x = dc.random.normal((5, 3), dtype=np.float32)
            optimizer.step(dc.grad(lambda m: np.sum(m(x) ** 2))(model))

        return (model, optimizer, dc.random.state), dc.jit(step) if compiled else step

    run, step = start()
    step()
    dc.save(path, run)
    step()
    expected = [part.state_dict() for part in run[:2]]
    for resumed, next_step in (start(), (run, step)):
        dc.load(path, into=resumed)
        next_step()
        assert_same([part.state_dict() for part in resumed[:2]], expected)


def test_no_array_is_copied_needlessly(path):
    model = Holder(w=dc.Parameter(np.ones(1 << 20)))
    dc.save(path, model)  # imports
    tracemalloc.start()
    try:
        dc.save(path, model)
        saving = tracemalloc.get_traced_memory()[1]
        dc.load(path, into=model)
        loading = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert saving < model.w.value.nbytes / 8
    assert loading < model.w.value.nbytes * 9 / 8
