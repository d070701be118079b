import json

import numpy as np
import pytest
from safetensors.numpy import save_file

import dualcast as dc
import dualcast_layers as nn
from core.modules.files.trees import assert_same

INDEX = "model.safetensors.index.json"
X = np.ones(2)


def network():
    return nn.Sequential(nn.Linear(2, 3), nn.Linear(3, 1))


def write_index(folder, homes):
    (folder / INDEX).write_text(json.dumps({"metadata": {"total_size": 0}, "weight_map": homes}))
    return folder / INDEX


def write_shards(folder, state, save=lambda path, part: save_file(part, path)):
    homes = {key: f"model-0000{int(key[0]) + 1}-of-00002.safetensors" for key in state}
    for shard in set(homes.values()):
        save(folder / shard, {key: state[key] for key in state if homes[key] == shard})
    return write_index(folder, homes)


def test_shards_load_by_their_index_or_their_folder(tmp_path):
    state = network().state_dict()
    for path in (write_shards(tmp_path, state), tmp_path, f"{tmp_path}/"):
        assert_same(dc.load(path, into=network()).state_dict(), state)
        assert_same(sorted(dc.load(path).items()), sorted(state.items()))


def test_shards_from_save_are_verified(tmp_path):
    state = network().state_dict()
    write_shards(tmp_path, state, dc.save)
    assert_same(dc.load(tmp_path, into=network()).state_dict(), state)
    shard = tmp_path / "model-00002-of-00002.safetensors"
    shard.write_bytes(shard.read_bytes()[:-4] + bytes(4))
    with pytest.raises(dc.ArgumentError, match=r"00002-of.*damaged"):
        dc.load(tmp_path)


def test_the_index_decides_between_shards_and_hides_no_array(tmp_path):
    save_file({"a": X, "b": 0 * X, "unlisted": 3 * X}, tmp_path / "one")
    save_file({"b": 2 * X}, tmp_path / "two")
    found = dc.load(write_index(tmp_path, {"b": "two", "a": "one"}))
    assert {key: x[0] for key, x in found.items()} == {"a": 1, "b": 2, "unlisted": 3}
    save_file({"b": X, "unlisted": X}, tmp_path / "two")
    with pytest.raises(dc.ArgumentError, match="'unlisted' is in"):
        dc.load(tmp_path)


@pytest.mark.parametrize(
    ("homes", "error", "match"),
    [
        ({"a": "one", "b": "one"}, dc.ArgumentError, "'b' in 'one', which lacks it"),
        ({"a": "one", "b": "two"}, FileNotFoundError, "two"),
        ({"a": "../one"}, dc.ArgumentError, "not in its folder"),
        ({"a": "/one"}, dc.ArgumentError, "not in its folder"),
        ({"a": 1}, dc.ArgumentError, "weight_map"),
        (None, dc.ArgumentError, "weight_map"),
    ],
)
def test_an_index_that_does_not_fit(tmp_path, homes, error, match):
    save_file({"a": X}, tmp_path / "one")
    with pytest.raises(error, match=match):
        dc.load(write_index(tmp_path, homes))


def test_an_index_that_was_cut_short(tmp_path):
    (tmp_path / INDEX).write_text('{"weight_map": {"a": ')
    with pytest.raises(dc.ArgumentError, match="not JSON"):
        dc.load(tmp_path)


def test_a_folder_must_hold_one_set_of_weights(tmp_path):
    index = write_shards(tmp_path, network().state_dict())
    dc.save(tmp_path / "model.safetensors", X)
    with pytest.raises(dc.ArgumentError, match="one set of weights"):
        dc.load(tmp_path)
    index.unlink()
    with pytest.raises(dc.ArgumentError, match="one set of weights"):
        dc.load(tmp_path)
    for shard in tmp_path.glob("*-of-*"):
        shard.unlink()
    assert_same(dc.load(tmp_path), X)


def test_a_saved_file_may_have_any_name(tmp_path):
    dc.save(tmp_path / "run.json", X)
    assert_same(dc.load(tmp_path / "run.json"), X)
