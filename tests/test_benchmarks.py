"""The benchmarks measure the right thing, and the comparison notices when results differ."""

import importlib.util
from dataclasses import replace
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest

import dualcast as dc
from benchmarks import compare, indexing_scaling, loops, suite
from benchmarks.contenders import OURS, dualcast_forms, jax_forms, our_arrays, torch_forms
from benchmarks.indexing_programs import LOOPS, TRANSFORMS, UNROLLED, compiled_loop, loop_inputs
from benchmarks.measure import WHOLE_LOOPS, Outcome, difference, environments, measure
from benchmarks.workloads import WORKLOADS

#: Where the usual limits would give too many trips, or too few to go round a buffer.
TINY = {
    "heat": (9, 12),
    "thomas": (6,),
    "seidel": (5,),
    "softdtw": (7, 5),
    "beam_search": (9, 3, 17, 8),
    "ring_buffer": (21, 8, 5),
    "adaptive_ode": (4,),
}


def small(name):
    workload = WORKLOADS[name]
    limits = (3, 2, 5, 7) if len(workload.size) == 4 else (21, 21, 21)
    limits = TINY.get(name, limits)
    return replace(workload, size=tuple(map(min, workload.size, limits)))


def widened(x):
    return x.astype(np.float64) if x.dtype.kind == "f" else x


@pytest.mark.parametrize("name", [n for n, w in WORKLOADS.items() if not (w.cold or w.trains)])
def test_workload_agrees_with_numpy_and_finite_differences(name):
    workload = small(name)
    if workload.backend not in dc.backends():
        pytest.skip(f"{workload.backend} is not usable here")
    (call,) = dualcast_forms(workload)
    value, *gradients = our_arrays(call())
    args, argnums = workload.arguments()
    loss, wide = workload.plain or workload.peer(np), [*map(widened, args)]
    np.testing.assert_allclose(value, loss(*wide), rtol=1e-4)

    rng, step = np.random.default_rng(1), 1e-6
    for i, gradient in zip(argnums, gradients, strict=True):
        assert (gradient.shape, gradient.dtype) == (args[i].shape, args[i].dtype)
        direction = rng.standard_normal(gradient.shape)
        up, down = (loss(*wide[:i], wide[i] + h * direction, *wide[i + 1 :]) for h in (step, -step))
        np.testing.assert_allclose(np.vdot(gradient, direction), (up - down) / (2 * step), 1e-4)


@pytest.mark.parametrize("name", [n for n, w in WORKLOADS.items() if w.plain])
def test_each_of_jaxs_loops_agrees_with_ours(name):
    pytest.importorskip("jax")
    (ours,) = dualcast_forms(small(name))
    for call in jax_forms(small(name)):
        value, gradients = call()
        assert difference(our_arrays(ours()), [*map(np.asarray, (value, *gradients))]) is None


@pytest.mark.parametrize("name", [n for n, w in WORKLOADS.items() if w.mode == "value"])
def test_a_decoder_takes_every_step_and_is_compared_token_by_token(name):
    workload = WORKLOADS[name]
    tokens = workload.plain(*workload.arguments()[0])
    assert len(tokens) == workload.size[0] and len(set(tokens[-20:])) > 4
    assert difference([tokens], [tokens.astype(np.int32)]) is None
    assert "differs in 1 of" in difference([tokens], [np.r_[tokens[:-1], tokens[-1] + 1]])


@pytest.mark.parametrize("name", [n for n, w in WORKLOADS.items() if "drjit" in w.peers])
def test_drjit_agrees_with_ours(name):
    if not importlib.util.find_spec("drjit"):  # its own LLVM stays out of this process
        pytest.skip("drjit is not installed")
    workload = WORKLOADS[name]
    outcome = measure(replace(workload, size=(21, 13)[: len(workload.size)]), ["drjit"], rounds=0)
    assert outcome.differences == outcome.failures == {}


def test_jax_is_told_the_sweeps_that_seidel_takes():
    workload = WORKLOADS["seidel"]
    assert workload.hints(*workload.arguments()[0]) == {"sweeps": 62}


def test_jax_also_runs_with_whole_loops_compiled_on_the_cpu():
    for name in ("lstm_small", "gru", "catchments", "volatility", "garch"):
        assert WHOLE_LOOPS in environments("jax", WORKLOADS[name])
        assert WHOLE_LOOPS not in environments("torch", WORKLOADS[name])
        assert WHOLE_LOOPS not in environments("jax", WORKLOADS[name].on("cupy"))
    assert WHOLE_LOOPS not in environments("jax", WORKLOADS["piecewise"])


@pytest.mark.parametrize(
    ("ratios", "ending"),
    [
        ([512] + [1] * 8, "(9 of 9) is 2.00x, target 1.5x: met"),
        ([1] * 9, "(9 of 9) is 1.00x, target 1.5x: missed"),
        ([2, 8], "(2 of 9) is 4.00x, target 1.5x: incomplete"),
    ],
)
def test_a_group_is_judged_by_its_geometric_mean(ratios, ending):
    outcomes = [Outcome(w, {OURS: 1, "jax": r}) for w, r in zip(loops.WORKLOADS, ratios)]
    others = [Outcome(WORKLOADS["gru"], {OURS: 1, "jax": 99}), Outcome(WORKLOADS["rk4"])]
    (row,) = compare.group_rows(outcomes + others)
    assert row.endswith(ending)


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
    assert WORKLOADS["garch"].on("opencl").peers == ()
    everything = compare.chosen_workloads(compare.parse_options(["--device", "opencl"]))
    assert "garch" not in [workload.name for workload in everything]


def test_a_missing_device_is_reported_and_skipped():
    assert compare.trouble_with("numpy") is None
    assert "no backend for the device 'abacus'" in compare.trouble_with("abacus")
    assert set(dc.backends()) & {"numpy", "opencl", "cupy"} <= set(suite.Gradients.params[1])
    with pytest.raises(NotImplementedError):
        suite.Gradients().setup("piecewise", "abacus")


def python_scan(step, carry, xs):
    for row in zip(*xs):
        carry, _ = step(carry, row)
    return carry, None


def python_while(test, body, carry):
    while test(carry):
        carry = body(carry)
    return carry


PYTHON = SimpleNamespace(
    scan=python_scan, while_loop=python_while, cond=lambda p, f, g, *args: (f if p else g)(*args)
)


def slope_along(f, x, direction, step=1e-4):
    return (f(x + step * direction) - f(x - step * direction)) / (2 * step)


def slopes(f, x):
    return np.array([slope_along(f, x, direction) for direction in np.eye(len(x))])


@pytest.mark.parametrize("transform", TRANSFORMS)
@pytest.mark.parametrize("loop", LOOPS)
def test_a_scaled_loop_agrees_with_python_and_finite_differences(loop, transform):
    u, xs = loop_inputs(transform, 7, 12, np.float64)
    xs[..., :-1] *= 300  # so that every trip shows in the result
    plain = lambda xs: partial(LOOPS[loop], PYTHON, xs=xs)
    expected = {
        "value": lambda: plain(xs)(u),
        "gradient": lambda: slopes(plain(xs), u),
        "forward": lambda: slope_along(plain(xs), u, u),
        "hvp": lambda: slope_along(partial(slopes, plain(xs)), u, u),
        "vmap": lambda: [slopes(plain(row), start) for start, row in zip(u, xs)],
    }[transform]()
    np.testing.assert_allclose(compiled_loop(loop, transform)(u, xs), expected, atol=1e-6)


@pytest.mark.parametrize("name", UNROLLED)
def test_an_unrolled_loop_has_the_right_gradient(name):
    m = np.random.default_rng(0).random((4, 4))
    expected = slopes(lambda flat: UNROLLED[name](flat.reshape(4, 4), 3), m.ravel())
    for gradient in dc.grad(UNROLLED[name]), dc.jit(dc.grad(UNROLLED[name])):
        np.testing.assert_allclose(gradient(m, 3).ravel(), expected, atol=1e-7)


@pytest.mark.parametrize(("once", "trip"), [(1e-5, 1e-8), (0.3, 1e-9), (0.3, 0.1)])
def test_a_trips_time_leaves_out_what_is_paid_once_and_is_found_quickly(once, trip):
    spent = []

    def seconds_of(trips):
        spent.append(once + trip * trips)
        return spent[-1]

    assert indexing_scaling.slope(seconds_of) == pytest.approx(trip)
    assert len(spent) <= 5 and sum(spent) < 5
