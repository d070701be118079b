"""Whatever is wrong, the error names it, and the model and the old file stay as they were."""

import json
import pickle

import numpy as np
import pytest
from safetensors.numpy import save_file

import dualcast as dc
import dualcast_layers as nn
from core.modules.files.trees import Holder, assert_same, raw_file

X = np.ones(2, np.float32)


def new_run():
    model = nn.Sequential(nn.Linear(2, 3), nn.BatchNorm1d(3))
    return Holder(model=model, optimizer=nn.Adam(model))


def assert_refused(path, error, match):
    run = new_run()
    before = run.state_dict()
    with pytest.raises(error, match=match):
        dc.load(path, into={"model": run.model, "optimizer": run.optimizer})
    assert_same(run.state_dict(), before)


def test_a_file_cut_anywhere_is_refused(path):
    dc.save(path, {"a": X, "b": 1})
    whole = path.read_bytes()
    for length in range(len(whole)):
        path.write_bytes(whole[:length])
        with pytest.raises(dc.ArgumentError, match=r"saved\.safetensors.*truncated"):
            dc.load(path)


def test_a_damaged_header_never_gives_a_stray_error(path):
    dc.save(path, {"m": Holder(w=dc.Parameter(X), n=dc.State(1)), "t": (2**70, X[0], {1: 1j})})
    whole, rng, refused = path.read_bytes(), np.random.default_rng(0), 0
    for position in range(len(whole)):
        damaged = bytearray(whole)
        damaged[position] = rng.choice(list(b'0129aI"[]{},-\xff'))
        path.write_bytes(damaged)
        try:
            dc.load(path)
        except dc.DualcastError:
            refused += 1
    assert refused > len(whole) / 2


def entry(shape, end, dtype="F32"):
    return {"dtype": dtype, "shape": shape, "data_offsets": [0, end]}


def ours(tree, version="1"):
    text = tree if isinstance(tree, str) else json.dumps(tree)
    metadata = {"dualcast_format_version": version, "dualcast_tree": text}
    return raw_file({"__metadata__": metadata, "x": entry([2], 8)}, X.tobytes())


ARRAY = {"type": "array", "key": "x"}
BAD_FILES = {
    "text": (b"epoch,loss\n1,0.5\n", "not a safetensors file"),
    "pickle": (pickle.dumps({"w": X}), "pickle"),
    "pointer": (b"version https://git-lfs.github.com/spec/v1\noid sha256:0\n", "git lfs pull"),
    "huge header": (b"\xff" * 8 + b"{}", "damaged"),
    "huge tensor": (raw_file({"x": entry([2**40], 2**42)}), "damaged"),
    "huge empty tensor": (raw_file({"x": entry([0, 2**63], 0)}), "'x'"),
    "too many axes": (raw_file({"x": entry([1] * 100, 4)}, bytes(4)), "'x'"),
    "overlap": (raw_file({"x": entry([1], 4), "y": entry([1], 4)}, bytes(4)), "damaged"),
    "bytes after the end": (ours(ARRAY) + b"\n", "damaged"),
    "deep header": (raw_file(b'{"x":' + b"[" * 100_000), "damaged"),
    "newer": (ours("of another kind", "3"), "version 3.*upgrade"),
    "no checksum": (ours(ARRAY, "2"), "checksum"),
    "tied to nothing": (ours({"type": "tied", "key": "x"}), "metadata"),
    "no version": (raw_file({"__metadata__": {"dualcast_tree": "1"}}), "metadata"),
    "tree is not JSON": (ours("{"), "metadata"),
    "deep tree": (ours("[" * 100_000), "metadata"),
    "deep valid tree": (ours('{"type":"list","items":[' * 100 + "]}" * 100), "deep"),
    "unknown type": (ours({"type": "os.system", "items": []}), "os.system"),
    "tensor removed": (ours({"type": "array", "key": "y"}), "'y' is missing"),
    "tensor added": (ours(None), r"\['x'\] are unexpected"),
    "tensor used twice": (ours({"type": "list", "items": [ARRAY, ARRAY]}), "'x'"),
    "tensor reshaped": (ours({"type": "number", "key": "x"}), r"'x' has shape \(2,\)"),
    "keys without items": (
        ours({"type": "dict", "keys": ["a", "b"], "items": [ARRAY]}),
        "metadata",
    ),
    "repeated key": (ours({"type": "dict", "keys": [1, 1], "items": [ARRAY, 2]}), "repeated"),
}


@pytest.mark.parametrize("name", BAD_FILES)
def test_bad_files(path, name):
    contents, match = BAD_FILES[name]
    path.write_bytes(contents)
    assert_refused(path, dc.ArgumentError, f"(?s){match}")


LAST = "optimizer.state.1.bias.exp_avg_sq"
BAD_ENTRIES = {
    "missing": ({LAST: None}, dc.ArgumentError, rf"missing keys \['{LAST}'\]"),
    "extra": ({"model.2.bias": X}, dc.ArgumentError, r"unexpected keys \['model.2.bias'\]"),
    "misshapen": ({LAST: X}, dc.ShapeError, rf"'{LAST}' has shape \(2,\).*\(3,\)"),
    "would broadcast": ({LAST: X[:1]}, dc.ShapeError, LAST),
    "float count": ({"model.1.num_batches_tracked": np.array(1.5)}, dc.DTypeError, "tracked"),
    "float step": ({"optimizer.steps": np.array(1.5)}, dc.DTypeError, "optimizer.steps"),
    "overflow": ({LAST: np.full(3, 1e300)}, dc.DTypeError, LAST),
    "complex": ({LAST: np.full(3, 1j)}, dc.DTypeError, LAST),
    "text": ({LAST: "1.0"}, dc.DTypeError, LAST),
    "container": ({LAST: [1.0, 2.0, 3.0]}, dc.ArgumentError, LAST),
}


@pytest.mark.parametrize("name", BAD_ENTRIES)
def test_entries_that_do_not_fit(path, name):
    changes, error, match = BAD_ENTRIES[name]
    state = new_run().state_dict() | changes
    dc.save(path, {key: value for key, value in state.items() if value is not None})
    assert_refused(path, error, match)


@pytest.mark.parametrize(
    ("value", "dtype", "fits"),
    [
        (np.int64(127), "i1", True),
        (np.int64(128), "i1", False),
        (np.int64(-1), "u8", False),
        (np.uint64(2**63), "i8", False),
        (np.uint8(1), "?", True),
        (np.uint8(2), "?", False),
        (np.int64(2**24), "f4", True),
        (np.int64(2**53 + 1), "f8", False),
        (np.int64(70000), "f2", False),
        (np.float64(np.inf), "f2", True),
        (np.float64(1), "i8", False),
        (2**70, "i8", False),
    ],
)
def test_casts(path, value, dtype, fits):
    dc.save(path, {"n": value})
    if fits:
        assert_same(dc.load(path, into={"n": np.zeros((), dtype)}), {"n": np.array(value, dtype)})
    else:
        with pytest.raises(dc.DTypeError, match="'n'"):
            dc.load(path, into={"n": np.zeros((), dtype)})


@pytest.mark.parametrize(
    ("saved", "into", "error"),
    [
        ({}, {"a": X}, dc.ArgumentError),
        ({"a": [1, 2]}, {"a": [0]}, dc.ArgumentError),
        ({"a": None}, {"a": X}, dc.DTypeError),
        ({"a": None}, {"a": dc.Parameter(X)}, dc.DTypeError),
        ({"a": None}, {"a": Holder(w=dc.Parameter(X))}, dc.ArgumentError),
        ({"a": X}, {"a": 0.0}, dc.ShapeError),
        ({"a": X}, {"a": []}, dc.DTypeError),
        ({"a": 1}, {"a": "text"}, dc.DTypeError),
        ({"a": "text"}, {"a": dc.State(None)}, dc.DTypeError),
        ({"a": X}, {"a": Holder}, dc.DTypeError),
    ],
)
def test_trees_that_do_not_fit(path, saved, into, error):
    dc.save(path, saved)
    with pytest.raises(error, match="'a"):
        dc.load(path, into=into)


def test_tied_parameters_must_agree(path):
    tied = dc.Parameter(0 * X)
    save_file({"a": X, "b": 2 * X}, path)
    with pytest.raises(dc.ArgumentError, match="'a' and 'b' are one cell"):
        dc.load(path, into=Holder(a=tied, b=tied))
    assert not tied.value.any()
    save_file({"b": X}, path)
    assert dc.load(path, into=Holder(a=tied, b=tied)).a.value.all()


def cycle():
    items = []
    items.append(items)
    return items


@pytest.mark.parametrize(
    ("part", "error"),
    [
        (np.random.default_rng(0), dc.DTypeError),
        ({1, 2}, dc.DTypeError),
        (np.array(["x"]), dc.DTypeError),
        (np.array([None]), dc.DTypeError),
        (np.datetime64("2020"), dc.DTypeError),
        (np.ma.array([1.0], mask=True), dc.DTypeError),
        ({frozenset(): 1}, dc.DTypeError),
        (cycle(), dc.ArgumentError),
        (Holder(bad={1: dc.State(X), "1": dc.State(X)}), dc.ArgumentError),
        (Holder(bad=dc.State({1: X, "1": X})), dc.ArgumentError),
    ],
)
def test_what_cannot_be_saved(path, part, error):
    dc.save(path, X)
    with pytest.raises(error, match="'bad"):
        dc.save(path, {"good": X, "bad": part})
    assert_same(dc.load(path), X)


@pytest.mark.parametrize("transform", [dc.jit, dc.grad, dc.vmap])
def test_not_inside_a_transform(path, transform):
    dc.save(path, X)
    for action in (lambda x: dc.save(path, x), lambda x: dc.save(path, 1), lambda x: dc.load(path)):
        with pytest.raises(dc.TracingError, match="outside"):
            transform(action)(2 * X)
    assert_same(dc.load(path), X)


def test_bad_paths(path):
    with pytest.raises(dc.DTypeError, match=r"dc\.save\(path, tree\)"):
        dc.save(new_run(), path)
    with pytest.raises(FileNotFoundError, match="no such folder"):
        dc.save(path / "deeper", X)
    assert_refused(path, FileNotFoundError, path.name)
    assert_refused(path.parent, IsADirectoryError, "folder")
    for folder in (path.parent, f"{path}/"):
        with pytest.raises(IsADirectoryError):
            dc.save(folder, X)
    assert list(path.parent.iterdir()) == []
