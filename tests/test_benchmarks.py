"""The benchmarks measure the right thing, and the comparison notices when results differ."""

from dataclasses import replace

import numpy as np
import pytest

import dualcast as dc
from benchmarks import compare, suite
from benchmarks.contenders import OURS, dualcast_forms, our_arrays, torch_forms
from benchmarks.measure import Outcome, difference, measure
from benchmarks.workloads import WORKLOADS


def small(name):
    workload = WORKLOADS[name]
    limits = (3, 2, 5, 7) if len(workload.size) == 4 else (21, 21, 21)
    return replace(workload, size=tuple(map(min, workload.size, limits)))


@pytest.mark.parametrize("name", [n for n, w in WORKLOADS.items() if not (w.cold or w.trains)])
def test_workload_agrees_with_numpy_and_finite_differences(name):
    workload = small(name)
    if workload.backend not in dc.backends():
        pytest.skip(f"{workload.backend} is not usable here")
    (call,) = dualcast_forms(workload)
    value, *gradients = our_arrays(call())
    args, argnums = workload.arguments()
    loss, wide = workload.peer(np), [x.astype(np.float64) for x in args]
    np.testing.assert_allclose(value, loss(*wide), rtol=1e-4)

    rng, step = np.random.default_rng(1), 1e-6
    for i, gradient in zip(argnums, gradients, strict=True):
        assert (gradient.shape, gradient.dtype) == (args[i].shape, args[i].dtype)
        direction = rng.standard_normal(gradient.shape)
        up, down = (loss(*wide[:i], wide[i] + h * direction, *wide[i + 1 :]) for h in (step, -step))
        np.testing.assert_allclose(np.vdot(gradient, direction), (up - down) / (2 * step), 1e-4)


@pytest.mark.parametrize(
    ("name", "size", "gain"), [("resnet18_step", (4, 33, 33), 0.98), ("mlp_step", (40, 3, 5), 1)]
)
def test_a_training_step_learns_as_pytorch_does(name, size, gain):
    pytest.importorskip("torch")
    # Compiling the whole network would take most of this file's time.
    workload = replace(WORKLOADS[name], size=size, jit=False)
    (ours,), (theirs,) = dualcast_forms(workload), torch_forms(workload)
    first, second = ours()[0], ours()[0]
    np.testing.assert_allclose([first, second], [theirs()[0], theirs()[0]], rtol=1e-3)
    assert second < gain * first


def test_first_calls_are_set_beside_those_of_jax():
    times = [{OURS: 1, "jax": 3}, {OURS: 2, "jax": 1}, {OURS: 5}]
    outcomes = [Outcome(WORKLOADS["gru"], first_calls=seconds) for seconds in times]
    rows = [row.split()[1:] for row in compare.first_call_rows(outcomes)][2:]
    assert rows == [
        ["1.000", "3.000", "3.00x", "met"],
        ["2.000", "1.000", "0.50x", "missed"],
        ["5.000", "-"],
    ]
    assert 0 < measure(small("jit_call"), [], rounds=1).first_calls[OURS] < 60


@pytest.mark.parametrize(
    ("theirs", "complaint"),
    [
        ([2.1, [1, 2]], "the value differs"),
        ([2, [1, 2.01]], "gradient 0 differs"),
        ([2, [1, np.inf]], "gradient 0 is not finite"),
        ([2, [[1, 2]]], "float32[2] against float32[1, 2]"),
        ([2], "1 gradients against 0"),
    ],
)
def test_differences_are_reported(theirs, complaint):
    ours = [np.float32(2), np.float32([1, 2])]
    assert difference(ours, ours) is None
    outcome = Outcome(WORKLOADS["piecewise"], {OURS: 1, "jax": 9})
    outcome.check(OURS, [ours])
    outcome.check("jax", [[np.float32(x) for x in theirs]])
    assert complaint in outcome.differences["jax"]
    assert "RESULTS DIFFER" in compare.row(outcome)


def test_a_missing_peer_is_reported(tmp_path, monkeypatch):
    (tmp_path / "jax.py").write_text("raise ModuleNotFoundError(name='jax')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    outcome = measure(small("cold_start"), ["jax"], rounds=1)
    assert list(outcome.times) == [OURS]
    assert outcome.failures == {"jax": "jax is not installed"}
    assert "absent" in compare.row(outcome)


def test_a_device_changes_the_peers():
    options = compare.parse_options(["--device", "opencl:1", "kepler:9", "hmlstm_opencl"])
    kepler, hmlstm = compare.chosen_workloads(options)
    assert (kepler.device, kepler.size, kepler.peers) == ("opencl:1", (9,), ("tinygrad",))
    assert (hmlstm.device, hmlstm.target) == ("opencl:1", 1.5)
    assert WORKLOADS["eager"].on("cupy").peers == ("jax", "torch")


def test_a_missing_device_is_reported_and_skipped():
    assert compare.trouble_with("numpy") is None
    assert "no backend for the device 'abacus'" in compare.trouble_with("abacus")
    assert set(dc.backends()) & {"numpy", "opencl", "cupy"} <= set(suite.Gradients.params[1])
    with pytest.raises(NotImplementedError):
        suite.Gradients().setup("piecewise", "abacus")
