"""CuPy's arrays go in and come out, in any layout, and meet traced arrays."""

import gc
import re
from pathlib import Path

import numpy as np
import pytest

import dualcast as dc
import dualcast_layers as nn
from backend_cupy.support import require_tools

require_tools()

import cupy

from backend_cupy.stand_in import BACKEND, memory_of, on_gpu

pytestmark = pytest.mark.usefixtures("gpu")
eager_and_jit = pytest.mark.parametrize("run", [lambda f: f, dc.jit], ids=["eager", "jit"])


def numbers(*shape, dtype=np.float32):
    return np.random.default_rng(shape).standard_normal(shape).astype(dtype)


def in_bytes(x, first, strides):
    """Twelve of the array's numbers again, at any bytes of its memory."""
    array = cupy.ndarray((3, 4), x.dtype, x.data + first, strides)
    memory_of(array)[...] = numbers(3, 4)
    return array


LAYOUTS = {
    "dense": lambda x: x,
    "transposed": lambda x: x.T,
    "reversed": lambda x: x[::-1, ::-1],
    "stepped": lambda x: x[1::2, 5:0:-2],
    "offset": lambda x: x[2:],
    "repeated": lambda x: cupy.broadcast_to(x[:, 1:2], (6, 4)),
    "new axis": lambda x: x[None, 3],
    "no axes": lambda x: x[2, 3],
    "empty view": lambda x: x[3:3],
    "null pointer": lambda x: cupy.ndarray((0, 3), x.dtype),
    "misaligned start": lambda x: in_bytes(x, 1, (16, 4)),
    "misaligned strides": lambda x: in_bytes(x, 120, (-30, 5)),
    "subclass": lambda x: x.view(type=type("Mine", (cupy.ndarray,), {})),
}


@eager_and_jit
@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_layout_gives_the_same_result(run, layout):
    x = LAYOUTS[layout](on_gpu(numbers(6, 7)))
    host = x.get()
    value, gradient = run(dc.value_and_grad(lambda x: np.sum(x * x)))(x)
    assert type(gradient) is cupy.ndarray
    assert (gradient.shape, gradient.dtype) == (host.shape, host.dtype)
    assert np.allclose(dc.to_numpy(value), np.sum(host * host))
    assert np.array_equal(gradient.get(), 2 * host)
    assert np.array_equal(dc.to_numpy(x), host)
    assert np.array_equal(x.get(), host)


@pytest.mark.parametrize("layout", [name for name in LAYOUTS if "misaligned" not in name])
def test_an_array_is_taken_and_given_back_without_a_copy(layout):
    x = LAYOUTS[layout](on_gpu(numbers(6, 7)))
    back = BACKEND.wrap(BACKEND.unwrap(x))
    assert np.array_equal(back.get(), x.get())
    assert back.data.ptr == x.data.ptr or not x.size


def test_a_view_that_starts_before_its_arrays_first_element():
    x = on_gpu(numbers(5))[::-1]
    first, view = x.data.ptr, BACKEND.view(BACKEND.unwrap(x), (3,), (1,), -4)
    assert np.array_equal(BACKEND.wrap(view).get(), numbers(5)[:3])
    assert np.array_equal(BACKEND.to_numpy(view), numbers(5)[:3])
    assert x.data.ptr == first


def test_a_result_owns_its_memory_for_as_long_as_it_lives(gpu):
    double = dc.jit(lambda x: (x + x)[::-1])
    gc.collect()
    before = gpu.used[0]
    result = double(on_gpu(numbers(1000)))[:10]
    gc.collect()
    assert gpu.used[0] == before + 4000
    assert np.array_equal(result.get(), 2 * numbers(1000)[:-11:-1])
    del result
    assert gpu.used[0] == before


def test_a_later_change_to_an_input_changes_no_gradient():
    x = on_gpu([1.0, 2.0])
    _, pullback = dc.vjp(lambda x: x * x, x)
    memory_of(x)[...] = 0
    assert pullback(on_gpu([1.0, 1.0]))[0].get().tolist() == [2, 4]


def test_float16_is_refused():
    with pytest.raises(dc.DTypeError, match="float16"):
        dc.jit(np.negative)(on_gpu(np.ones(3, np.float16)))
    with pytest.raises(dc.DTypeError, match="float16"):
        dc.to_device(np.ones(3, np.float16), "cupy")


@pytest.mark.parametrize("dtype", ["complex64", "complex128"])
def test_complex_arrays_are_cupys_own(dtype):
    z = np.array([1 + 2j, -3j], dtype)
    np.testing.assert_array_equal(dc.jit(np.negative)(on_gpu(z)).get(), -z, strict=True)


def in_place(x, c):
    y = x * 1
    y *= c
    y[1:] = c[:2]
    return y


#: Functions of a traced array and a plain one. CuPy's functions must do as NumPy's.
MEETINGS = {
    "c * x": lambda xp, x, c: c * x - c / x + (c - x) * (x + c),
    "c ** x": lambda xp, x, c: c**x,
    "c @ x": lambda xp, x, c: xp.broadcast_to(c, (2, 3)) @ x,
    "c < x": lambda xp, x, c: x * (c < x) + x * (c != x),
    "ufunc": lambda xp, x, c: np.maximum(c, x),
    "function": lambda xp, x, c: np.concatenate([c, x]) ** 2,
    "x op= c": lambda xp, x, c: in_place(x, c),
    "x[mask]": lambda xp, x, c: x[c > 1],
    "broadcast": lambda xp, x, c: dc.broadcast(lambda a, b: a * b if a > 1 else a, x, c),
    "cupy's ufuncs": lambda xp, x, c: xp.multiply(c, xp.exp(x)),
    "cupy's where": lambda xp, x, c: xp.where(c > 1, x, c),
}


@eager_and_jit
@pytest.mark.parametrize("meeting", MEETINGS)
def test_a_plain_array_defers_to_a_traced_one(run, meeting):
    def gradient(xp, x, c):
        return run(dc.grad(lambda x: np.sum(MEETINGS[meeting](xp, x, c))))(x)

    x, c = np.array([0.5, 2.5, 1.5]), np.array([1.0, 2.0, 3.0])
    found = gradient(cupy, on_gpu(x), on_gpu(c))
    assert np.allclose(found.get(), gradient(np, x, c), rtol=1e-12)


def assigning(key):
    def assign(x, c):
        c[key] = x[key]

    return assign


@eager_and_jit
@pytest.mark.parametrize(
    ("mistake", "complaint"),
    [
        (lambda x, c: c.__iadd__(x), "cannot be updated in place"),
        (lambda x, c: np.add(c, x, out=c), "cannot be updated in place"),
        (assigning(0), "drop the derivative|no single known value"),
        (assigning(slice(None)), "drop the derivative|no single known value"),
        (lambda x, c: cupy.array([x[0], x[1]]), "drop the derivative|no single known value"),
        (lambda x, c: c.dot(x), "incorrect type"),
        (lambda x, c: cupy.ElementwiseKernel("T x", "T y", "y = x", "own")(x), "own has no deriv"),
    ],
)
def test_what_would_drop_a_derivative_is_loud(run, mistake, complaint):
    c = on_gpu([1.0, 2.0, 3.0])
    with pytest.raises(TypeError, match=complaint):
        run(dc.grad(lambda x: (mistake(x, c), np.sum(x))[1]))(on_gpu([0.0, 0.0, 0.0]))
    assert c.get().tolist() == [1, 2, 3]


@eager_and_jit
def test_a_plain_table_takes_traced_indices_only_as_an_argument(run):
    x, table = on_gpu([3.0, 1.0, 2.0]), on_gpu([10.0, 20.0, 30.0])
    with pytest.raises(dc.DualcastError):
        run(dc.grad(lambda x: np.sum(np.take(table, np.argsort(x)) * x)))(x)
    found = dc.jit(dc.grad(lambda x, table: np.sum(table[np.argsort(x)] * x)))(x, table)
    assert found.get().tolist() == [20, 30, 10]


def test_a_plain_array_defers_to_a_cell():
    c, p = on_gpu([[1.0, 2.0]]), dc.Parameter(on_gpu([3.0, 4.0]))
    assert (c * p).get().tolist() == [[3, 8]]
    assert cupy.add(c, p).get().tolist() == [[4, 6]]
    assert dc.grad(lambda p: np.sum(c @ p))(p).get().tolist() == [1, 2]


def test_training_gives_what_it_does_on_the_host(gpu):
    def trained(device):
        dc.seed(0)
        model = nn.Sequential(nn.Linear(5, 8), nn.BatchNorm1d(8), nn.Dropout(0.2), nn.Linear(8, 3))
        optimizer = nn.SGD(model.to(device), lr=0.1, momentum=0.9)

        @dc.jit
        def step(x, y):
            optimizer.step(dc.grad(lambda m: nn.mse_loss(m(x), y))(model))

        for _ in range(3):
            step(*dc.to_device((numbers(16, 5), numbers(16, 3)), device))
        return model.state_dict()

    found, expected = trained("cupy"), trained("numpy")
    assert type(found["0.weight"]) is cupy.ndarray
    for name, array in dc.to_numpy(found).items():
        assert np.allclose(array, expected[name], atol=1e-5), name


def test_the_manuals_sample_runs():
    page = (Path(__file__).parents[2] / "docs" / "cuda.md").read_text()
    (sample,), names = re.findall(r"(?ms)^```py\n(.*?)^```", page), {}
    exec(sample, names)
    expected = dc.grad(names["loss"])(names["w"].get(), names["x"].get())
    assert np.allclose(names["gradient"].get(), expected, atol=1e-6)
