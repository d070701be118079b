"""A saved file that has changed in any way is refused."""

import json
import zlib

import numpy as np
import pytest
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

import dualcast as dc
import dualcast_layers as nn
from core.modules.files.trees import Holder, assert_same
from dualcast._modules.files import storage


def small_tree():
    tied = dc.Parameter(np.float32([1, 2]))
    return {"m": Holder(a=tied, b=tied), "é": np.array([True]), "no": np.zeros((0, 2)), "n": 0.25}


def metadata_of(path):
    with safe_open(path, "np") as file:
        return file.metadata()


def test_every_flipped_bit_is_refused(path):
    dc.save(path, small_tree())
    whole = path.read_bytes()
    with path.open("rb+", buffering=0) as file:
        for position, byte in enumerate(whole):
            for bit in range(8):
                file.seek(position)
                file.write(bytes([byte ^ 1 << bit]))
                with pytest.raises(dc.DualcastError):
                    dc.load(path)
            file.seek(position)
            file.write(bytes([byte]))
    assert dc.load(path)["n"] == 0.25


@pytest.mark.parametrize("length", [4, 8192, 360_000, 361_300])
def test_a_tail_of_zeros_is_refused_and_fills_nothing(path, length):
    dc.save(path, nn.Linear(300, 300))
    path.write_bytes(path.read_bytes()[:-length] + bytes(length))
    model = nn.Linear(300, 300)
    before = model.state_dict()
    with pytest.raises(dc.ArgumentError, match="damaged"):
        dc.load(path, into=model)
    assert_same(model.state_dict(), before)


@pytest.mark.parametrize(
    "change",
    [
        lambda a, b: {"a": b, "b": a},
        lambda a, b: {"a": a.reshape(3, 2), "b": b},
        lambda a, b: {"a": a.view(np.int64), "b": b},
    ],
    ids=["names", "shape", "dtype"],
)
def test_the_same_bytes_under_another_description_are_refused(path, change):
    a, b = np.arange(12.0).reshape(2, 2, 3)
    dc.save(path, {"a": a, "b": b})
    save_file(change(a, b), path, metadata_of(path))
    with pytest.raises(dc.ArgumentError, match="checksum"):
        dc.load(path)


def test_another_program_may_add_metadata_or_drop_ours(path):
    dc.save(path, small_tree())
    tree, tensors, metadata = dc.load(path), load_file(path), metadata_of(path)
    save_file(tensors, path, metadata | {"author": "a colleague"})
    assert_same(dc.load(path), tree)
    del metadata["dualcast_tree"], metadata["dualcast_format_version"]
    save_file({"x": np.ones(2)}, path, metadata)
    assert_same(dc.load(path), {"x": np.ones(2)})


def test_the_checksum_is_as_the_manual_specifies(path):
    dc.save(path, {"é": np.int8([1]), "b": np.ones((1, 2))})
    metadata = metadata_of(path)
    types = [["b", "F64", [1, 2]], ["é", "I8", [1]]]
    text = json.dumps(["2", metadata["dualcast_tree"], "pt", types], separators=(",", ":"))
    data = text.encode("ascii") + np.ones(2, "<f8").tobytes() + b"\1"
    assert metadata["dualcast_checksum"] == f"{zlib.crc32(data):08x}"


def test_text_that_looks_like_the_checksum_is_kept(path):
    text = '"dualcast_checksum":"00000000"'
    tree = {text: np.ones(1), "dualcast_checksum": np.ones(1), "note": text}
    dc.save(path, tree)
    assert_same(dc.load(path), tree)


def test_an_array_that_changes_during_the_save_does_not_spoil_the_file(path, monkeypatch):
    array, header = np.zeros(3), storage._header
    monkeypatch.setattr(storage, "_header", lambda file: array.fill(1) or header(file))
    dc.save(path, array)
    assert_same(dc.load(path), np.zeros(3))
