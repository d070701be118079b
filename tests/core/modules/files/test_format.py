"""Files of every released version must open for ever. Never rewrite or remove a sample."""

import hashlib
import json
import math
from pathlib import Path

import numpy as np
import pytest
from safetensors import safe_open

import dualcast as dc
from core.modules.files.trees import Config, Holder, Point, assert_same

VERSION_1 = Path(__file__).parent / "samples" / "version-1.safetensors"
VERSION_2 = VERSION_1.with_name("version-2.safetensors")
each_version = pytest.mark.parametrize("sample", [VERSION_1, VERSION_2], ids=["1", "2"])
WEIGHT = np.array([[1.5, -2.0, 0.25], [0.0, 3.0, -0.125]], np.float32)
PLAIN = {
    "literals": [None, True, 7, -0.0, 0.1, 1e300, "né"],
    "beyond json": (-(2**100) - 1, math.inf, -math.inf, math.nan, 1 - 2j),
    "arrays": {
        "half": np.array([0.5, 65504], np.float16),
        "flags": np.array([True, False]),
        "empty": np.zeros((0, 3), np.int8),
        "no axes": np.array(-5, np.int64),
        "scalar": np.float32(2.5),
        "complex": np.array([1 + 2j, -3j]),
    },
    "keys": {1: np.array([1], np.uint8), "1": np.array([2], np.uint8), (2, None): 3, 0.5: 4},
    "point": Point(np.array([1.0]), 2),
}


def sample_tree(scale=1):
    """The tree in the sample, or with ``scale=0`` one to load it into."""
    weight = dc.Parameter(WEIGHT * scale)
    model = Holder(
        layers=[Holder(weight=weight), Holder(weight=weight)],
        steps=dc.State(12 * scale),
        pair=dc.State((np.array([1.0, 2.0]) * scale, {"n": 0.5 * scale})),
        lazy=dc.State(np.array([4, 5], np.int32) if scale else None),
        unused=dc.State(None),
    )
    cell = dc.State(np.array([2**64 - 1, 3], np.uint64) * scale)
    return {"model": model, "cell": cell, "config": Config(0.01 * scale, (8 * scale,)), **PLAIN}


STATE_DICT = {
    "layers.0.weight": WEIGHT,
    "layers.1.weight": WEIGHT,
    "steps": np.array(12),
    "pair.0": np.array([1.0, 2.0]),
    "pair.1.n": np.array(0.5),
    "lazy": np.array([4, 5], np.int32),
}
CELL = np.array([2**64 - 1, 3], np.uint64)


def test_the_samples_are_those_that_were_released():
    assert hashlib.sha256(VERSION_1.read_bytes()).hexdigest()[:16] == "03d0b842de33d900"
    assert hashlib.sha256(VERSION_2.read_bytes()).hexdigest()[:16] == "0e07b94092433ce4"


@each_version
def test_a_sample_opens(sample):
    expected = {"model": STATE_DICT, "cell": CELL, "config": {"rate": 0.01, "sizes": (8,)}}
    assert_same(dc.load(sample), expected | PLAIN)


@each_version
def test_a_sample_fills_a_tree(sample):
    tree = dc.load(sample, into=sample_tree(0))
    assert_same(tree["model"].state_dict(), STATE_DICT)
    assert_same((tree["model"].steps.value, tree["cell"].value), (12, CELL))
    assert tree["config"] == Config(0.01, (8,))
    assert_same({key: tree[key] for key in PLAIN}, PLAIN)


def test_what_is_written_today_is_version_2(path):
    def contents(file):
        with safe_open(file, "np") as opened:
            return opened.metadata(), {key: opened.get_tensor(key) for key in sorted(opened.keys())}

    dc.save(path, sample_tree())
    (metadata, tensors), (old_metadata, old_tensors) = contents(path), contents(VERSION_2)
    assert metadata == old_metadata
    assert metadata["dualcast_format_version"] == "2"
    assert_same(tensors, old_tensors)
    constants = []  # NaN and Infinity, which only Python's JSON has
    json.loads(metadata["dualcast_tree"], parse_constant=constants.append)
    assert constants == []
