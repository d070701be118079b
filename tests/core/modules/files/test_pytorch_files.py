import numpy as np
import pytest

import dualcast as dc
import dualcast_layers as nn

torch = pytest.importorskip("torch")
files = pytest.importorskip("safetensors.torch")


def network(lib, tied=False):
    net = lib.Sequential(lib.Linear(4, 4), lib.BatchNorm1d(4), lib.ReLU(), lib.Linear(4, 4))
    if tied:
        net[3].weight = net[0].weight
    return net


def assert_agree(ours, theirs):
    state = ours.state_dict()
    assert sorted(state) == sorted(theirs.state_dict())
    for key, tensor in theirs.state_dict().items():
        np.testing.assert_array_equal(state[key], tensor.double().numpy())


@pytest.mark.parametrize("tied", [False, True])
@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
def test_their_files_load(path, dtype, tied):
    theirs = network(torch.nn, tied)
    theirs(torch.randn(5, 4))
    files.save_model(theirs.to(getattr(torch, dtype)), str(path))
    assert ("3.weight" in dc.load(path)) != tied
    ours = dc.load(path, into=network(nn, tied))
    assert_agree(ours, theirs)
    assert ours[1].num_batches_tracked.value == 1
    assert ours[0].weight.dtype == np.float32


@pytest.mark.parametrize("tied", [False, True])
def test_our_files_load_there(path, tied):
    ours, theirs = network(nn, tied), network(torch.nn, tied)
    ours(dc.random.normal((5, 4), dtype=np.float32))
    dc.save(path, ours)
    files.load_model(theirs, path)
    assert_agree(ours, theirs)


@pytest.mark.parametrize("tied", [False, True])
def test_a_saved_state_dict_has_every_name(path, tied):
    ours, theirs = network(nn, tied), network(torch.nn, tied)
    dc.save(path, ours.state_dict())
    theirs.load_state_dict(files.load_file(path))
    assert_agree(ours, theirs)


def test_a_layer_that_is_used_twice_loads_there_and_into_separate_layers(path):
    ours, theirs = (lib.Sequential(*[lib.Linear(2, 2)] * 2) for lib in (nn, torch.nn))
    dc.save(path, ours)
    files.load_model(theirs, path)
    assert_agree(ours, theirs)
    apart = dc.load(path, into=nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2)))
    assert_agree(apart, theirs)
    assert not np.shares_memory(apart[0].bias.value, apart[1].bias.value)


def test_every_bfloat16_is_exact(path):
    every = torch.arange(-(2**15), 2**15, dtype=torch.int16).view(torch.bfloat16)
    files.save_file({"x": every, "no axes": every[5].clone()}, path)
    found = dc.load(path)
    assert found["x"].tobytes() == every.float().numpy().tobytes()
    assert (type(found["no axes"]), found["no axes"]) == (np.ndarray, every[5].item())


def test_what_numpy_cannot_hold_is_refused(path):
    files.save_file({"w": torch.zeros(2, dtype=torch.float8_e4m3fn)}, path)
    with pytest.raises(dc.DTypeError, match=r"'w'.*F8_E4M3"):
        dc.load(path)
    torch.save(network(torch.nn).state_dict(), path)
    with pytest.raises(dc.ArgumentError, match=r"torch\.save"):
        dc.load(path)
