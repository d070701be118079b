"""Complex arrays that are kept: in modules, flat vectors, files, optimisers and devices."""

import pickle

import numpy as np
import pytest

import dualcast as dc
import dualcast_layers as nn
from core.backend.placement import mock_devices
from core.engine.complexes.support import both_precisions, numeric_gradient, sample
from gradients import assert_close, both_modes, eager_and_jit


class Filter(dc.Module):
    def __init__(self, dtype=complex, seed=0):
        self.taps = self.tied = dc.Parameter(sample(3, dtype=dtype, seed=seed))
        self.gain = dc.Parameter(self.taps.value.real[:2])

    def forward(self):
        return abs(np.sum(self.taps * self.tied[::-1]) * self.gain + 1j).sum()


@eager_and_jit
@both_modes
def test_a_model_its_gradient_and_its_flat_vector_agree(run, mode):
    model = Filter()
    flat, rebuild = dc.destructure(model)
    assert_close(flat, np.concatenate([model.taps.value, model.gain.value]))
    grads = run(dc.grad(lambda m: m(), mode=mode))(model)
    assert [g.dtype.kind for g in grads.values()] == ["c", "f"]
    taps = numeric_gradient(lambda z: rebuild(np.append(z, flat[3:]))(), flat[:3])
    assert_close(grads["taps"], taps, rtol=1e-6)
    through = run(dc.grad(lambda v: rebuild(v)(), mode=mode))(flat)
    assert_close(through, dc.destructure(grads)[0])


def test_rebuilding_loses_no_imaginary_part():
    _, rebuild = dc.destructure({"w": np.ones(1, np.float32)})
    found = rebuild(np.array([1 + 1e-9j]))["w"]
    assert (found.dtype, found[0]) == (np.complex128, 1 + 1e-9j)
    flat, rebuild = dc.destructure(Filter(np.complex64))
    assert flat.dtype == rebuild(flat.real).taps.dtype == np.complex64
    with pytest.raises(dc.DTypeError, match="imaginary part"):
        rebuild(flat + 1j)


def test_conversions_keep_complex_cells_complex():
    model = Filter().to(np.float32)
    assert (model.taps.dtype, model.gain.dtype) == (np.complex64, np.float32)
    with pytest.raises(dc.DTypeError, match="gain"):
        model.load_state_dict(model.state_dict() | {"gain": sample(2)})


@pytest.mark.parametrize("dtype", both_precisions)
def test_saving_and_loading(dtype, tmp_path):
    model, cell = Filter(dtype), dc.State(complex(-0.0, np.inf))
    dc.save(tmp_path / "file", (model, cell))
    other, into = dc.load(tmp_path / "file", into=(Filter(dtype, seed=1), dc.State(0j)))
    assert other.taps.value.tobytes() == model.taps.value.tobytes()
    assert repr(into.value) == repr(cell.value)


@eager_and_jit
@pytest.mark.parametrize(
    "make",
    [
        lambda p: nn.SGD(p, 0.1, momentum=0.9, weight_decay=0.1),
        lambda p: nn.AdamW(p, 0.1, amsgrad=True),
        lambda p: nn.RMSprop(p, 0.1, centered=True),
    ],
)
def test_a_complex_parameter_is_trained_as_its_two_parts(make, run):
    start = sample(3, dtype=np.complex64)
    whole, parts = dc.Parameter(start), [dc.Parameter(start.real), dc.Parameter(start.imag)]
    step, step_parts = run(make(whole).step), make(parts).step
    for seed in range(3):
        g = sample(3, seed=seed + 1)
        step(g)
        step_parts([g.real, g.imag])
    assert whole.dtype == np.complex64
    assert_close(whole.value, parts[0].value + 1j * parts[1].value, rtol=1e-5)


def test_a_real_parameter_takes_no_complex_gradient():
    with pytest.raises(dc.DTypeError, match="needs real numbers"):
        nn.SGD(dc.Parameter(np.ones(3))).step(sample(3))


@pytest.mark.parametrize("order", [1, 2, np.inf])
def test_clipping_measures_lengths(order):
    g = sample(4)
    (clipped,), norm = nn.clip_grad_norm([g], 0.5, order)
    assert_close(norm, np.linalg.norm(g, order))
    assert_close(clipped, g * 0.5 / norm, rtol=1e-5)
    with pytest.raises(dc.DTypeError, match="needs real numbers"):
        nn.clip_grad_value([g], 0.5)


def test_a_device_array_acts_as_numpys():
    with mock_devices.registered():
        z = sample(3)
        y = pickle.loads(pickle.dumps(dc.to_device(z, "mock-kernels")))
        for x in (y, z):
            x.imag[1:] = abs(np.exp(x[:2] * 1j))
        assert (y.device, y.dtype, complex(y[0])) == ("mock-kernels", z.dtype, z[0])
        assert_close(dc.to_numpy(y), z)
        with pytest.raises(dc.DTypeError, match="complex128"):
            dc.to_device(z, "mock-single")
        with pytest.raises(dc.BackendError, match="different devices"):
            y + z


@eager_and_jit
@both_modes
@pytest.mark.parametrize("loop", ["scan", "while_loop"])
def test_a_real_cell_becomes_complex_in_a_loop(run, mode, loop):
    total, x = dc.State(0.0), np.array([0.3, 0.7, 1.2])

    def f(x):
        def step(i):
            total.value = total.value + np.exp(1j * x[i])
            return i + 1

        total.value = x[0]
        if loop == "scan":
            dc.scan(lambda i, _: (step(i), None), 0, x)
        else:
            dc.while_loop(lambda i: i < 3, step, 0)
        return abs(total.value)

    expected = dc.grad(lambda x: abs(x[0] + np.exp(1j * x).sum()))(x)
    assert_close(run(dc.grad(f, mode=mode))(x), expected)
    assert_close(total.value, x[0] + np.exp(1j * x).sum())
