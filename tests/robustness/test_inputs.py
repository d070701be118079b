"""An array in any form gives what a clean copy of it gives, or is refused with the way out."""

import numpy as np
import pytest

import dualcast as dc
import dualcast_layers as nn
from core.numpy.oracle import assert_same
from robustness.forms import CLEAN, CONSTANTS, FLOATS, INTEGERS, LAYOUTS, cleaned, field, swapped

W = np.cos(np.arange(16.0)).reshape(4, 4)


def loss(x, w):
    return np.sum(np.tanh(w * x) @ x)


def slope_in_w(x):
    x = x.astype(np.result_type(x, W))
    return (x * x.sum(1) / np.cosh(W * x) ** 2).astype(W.dtype)


def branch(a, b):
    return a * b if a > 1 else b * b - a


def each(strategy):
    return lambda x, w=W: dc.broadcast(branch, x, w, strategy=strategy)


def mixed(x):
    return np.sum(x), x * 1.5, np.where(x, 1, 2), x == x.T, x.astype(np.int32)


def in_a_cell(transform, x):
    cell = dc.State(x)

    def doubling(w):
        cell.value = cell.value * 2
        return np.sum(cell * w)

    return transform(doubling)(W), cell.value


def layer_gradient(x):
    dc.seed(0)
    model = nn.Sequential(nn.Linear(4, 3), nn.BatchNorm1d(3)).to(np.float64)
    return list(dc.grad(lambda m: nn.mse_loss(m(x), W[:, :3]))(model).values())


def stepped(start, gradient):
    nn.Adam(parameter := dc.Parameter(start), lr=0.1).step(gradient)
    return parameter.value


def loaded_into_a_layer(x):
    (layer := nn.Linear(4, 4, bias=False)).load_state_dict({"weight": x})
    return layer.weight.value


def saved(x):
    dc.save("x.safetensors", {"x": x})
    return dc.load("x.safetensors")["x"]


def recurrence(x):
    return lambda w: dc.scan(lambda c, row: (np.tanh(c @ x) + row, None), w[0], w)[0].sum()


def spectrum(x):
    return np.linalg.solve(x + 9 * np.eye(4), W).sum() + np.linalg.svd(x)[1][0]


#: Each use of an array. With some, what plain NumPy gives; the others are given a clean copy.
AS_CONSTANT = {
    "grad": (lambda x: dc.grad(loss, 1)(x, W), slope_in_w),
    "forward grad": (lambda x: dc.grad(loss, 1, mode="forward")(x, W), slope_in_w),
    "captured": (lambda x: dc.jit(dc.grad(lambda w: loss(x, w)))(W), slope_in_w),
    "shared by lanes": (lambda x: dc.vmap(lambda w: w @ x)(W), lambda x: W @ x),
    "in a scan": (lambda x: dc.grad(recurrence(x))(W), None),
    "fused": (each("fused"), lambda x: np.where(x > 1, x * W, W * W - x)),
    "sequential": (each("sequential"), lambda x: np.where(x > 1, x * W, W * W - x)),
    "layer": (layer_gradient, None),
    "special": (lambda x: (dc.special.erf(x), dc.special.logsumexp(x)), None),
}
AS_ARGUMENT = {
    "jit": (dc.jit(mixed), mixed),
    "vmap": (lambda x: dc.vmap(np.matmul, (1, 0))(x, W), lambda x: np.sum(x.T * W, 1)),
    "scanned": (lambda x: dc.scan(lambda c, row: (c + row, c), W[0], x), None),
    "carried": (lambda x: dc.scan(lambda c, row: (c, c * row), x, W), None),
    "cell under grad": (lambda x: in_a_cell(dc.grad, x), None),
    "cell under jit": (lambda x: in_a_cell(dc.jit, x), None),
    "fft": (dc.jit(np.fft.rfft), np.fft.rfft),
}
DIFFERENTIATED = {
    "reverse": (lambda x: dc.grad(loss)(x, W), None),
    "forward": (lambda x: dc.grad(loss, mode="forward")(x, W), None),
    "compiled": (lambda x: dc.jit(dc.grad(loss))(x, W), None),
    "through fused": (dc.grad(lambda x: each("fused")(x).sum()), None),
    "through sequential": (dc.grad(lambda x: each("sequential")(x).sum()), None),
}
AS_DATA = {
    "tangent": (lambda x: dc.jvp(np.sin, (W,), (x,))[1], lambda x: np.cos(W) * x),
    "cotangent": (lambda x: dc.vjp(np.sin, W)[1](x), lambda x: np.cos(W) * x),
    "table": (lambda x: dc.broadcast(lambda i: x[i, i], np.arange(4)), np.diag),
    "parameter": (lambda x: stepped(x, W), None),
    "optimiser's gradient": (lambda x: stepped(W, x), None),
    "state_dict": (loaded_into_a_layer, lambda x: x.astype(np.float32)),
    "linalg": (dc.value_and_grad(spectrum), None),
    "file": (saved, np.copy),
}
TABLE = [
    (LAYOUTS, AS_CONSTANT | AS_ARGUMENT | DIFFERENTIATED | AS_DATA),
    (FLOATS, AS_CONSTANT | AS_ARGUMENT | DIFFERENTIATED),
    (INTEGERS, AS_CONSTANT | AS_ARGUMENT),
    (CONSTANTS, AS_CONSTANT),
]
ROWS = {name: (form, uses) for forms, uses in TABLE for name, form in forms.items()}


@pytest.fixture(autouse=True)
def _files_go_in_the_tests_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.filterwarnings("ignore::dualcast.PerformanceWarning")
@pytest.mark.parametrize("name", ROWS)
def test_each_use(name):
    form, uses = ROWS[name]
    clean = cleaned(x := form(CLEAN.copy()))
    for label, (use, oracle) in uses.items():
        assert_same(use(x), (oracle or use)(clean.copy()), label, tolerance=1024)
    assert_same(cleaned(x), clean, "the input itself")


@pytest.mark.parametrize("name", LAYOUTS)
def test_at_a_size_for_vectors_threads_and_the_pool(name):
    x = LAYOUTS[name](np.random.default_rng(0).uniform(0.5, 2, (515, 515)))
    clean = cleaned(x)
    assert_same(dc.jit(lambda x: (x * x.T, x.sum(0)))(x), (clean * clean.T, clean.sum(0)))
    assert_same(dc.grad(lambda w: np.sum(x * w))(np.ones(515)), clean.sum(0))


@pytest.mark.parametrize("name", [*LAYOUTS, *INTEGERS])
def test_on_a_device(name):
    if "opencl" not in dc.backends():
        pytest.skip("needs an OpenCL device")
    x = (LAYOUTS | INTEGERS)[name](CLEAN.astype(np.float32))
    found = dc.to_numpy(dc.to_device(x, "opencl").astype(np.float32))
    assert_same(found, cleaned(x).astype(np.float32))


SMALL = {
    "0-d": np.array(1.5),
    "0-d swapped": swapped(np.array(1.5)),
    "0-d field": field(np.array(1.5), "S3"),
    "scalar": np.float64(1.5),
    "float16 scalar": np.float16(1.5),
    "longdouble scalar": np.longdouble(1.5),
    "empty": np.empty(0),
    "empty swapped rows": swapped(np.empty((0, 3))),
    "empty columns": np.empty((3, 4), order="F")[:, :0],
}


@pytest.mark.parametrize("name", SMALL)
def test_with_one_element_or_none(name):
    clean = cleaned(x := SMALL[name])
    for strategy in ("fused", "sequential"):
        f = lambda x, s=strategy: np.sum(dc.broadcast(lambda a: a * a, x, strategy=s))
        for gradient in (dc.grad(f), dc.grad(f, mode="forward"), dc.jit(dc.grad(f))):
            assert_same(gradient(x), 2 * clean, strategy)
    assert_same(dc.vmap(lambda w: w * x)(W[0]), np.multiply.outer(W[0], clean))
    assert_same(dc.scan(lambda c, _: (c + x, None), x, length=2)[0], 3 * clean)
    assert_same(in_a_cell(lambda f: lambda w: dc.jit(f)(1.0), x)[1], 2 * clean)


def test_a_mapped_file_that_changes_is_seen_by_jit_and_not_by_a_pullback():
    x = LAYOUTS["memmap"](CLEAN)
    scaled, (_, pullback) = dc.jit(lambda w: w * x), dc.vjp(lambda w: w * x, W)
    scaled(W)
    x *= 2
    assert_same([scaled(W), pullback(W)], [W * CLEAN * 2, W * CLEAN])


class Kilometres(np.ndarray):
    """Follows the libraries of units: it becomes metres in any operation."""

    def __array_ufunc__(self, ufunc, method, *inputs, **options):
        inputs = [np.asarray(x) * 1000 if type(x) is Kilometres else x for x in inputs]
        return getattr(ufunc, method)(*inputs, **options)


def frame(x):
    return pytest.importorskip("pandas").DataFrame(x, index=range(len(x), 0, -1))


#: In a layer's ``x @ weight`` the subclass goes first, and converts itself.
BESIDE_LAYERS = {name: use for name, use in AS_CONSTANT.items() if name != "layer"}
REFUSED = {
    "units": (lambda x: x.view(Kilometres), r"np\.asarray", BESIDE_LAYERS),
    "masked": (lambda x: np.ma.masked_greater(x, 3), r"x\.filled", AS_CONSTANT),
    "matrix": (lambda x: x.view(np.matrix), r"np\.asarray", AS_CONSTANT),
    "frame": (frame, r"to_numpy\(\)", {}),
    "column": (lambda x: frame(x)[0], r"to_numpy\(\)", {}),
}


@pytest.mark.parametrize("name", REFUSED)
def test_what_has_its_own_arithmetic_is_refused(name):
    form, fix, uses = REFUSED[name]
    for use, _ in (uses | AS_ARGUMENT | DIFFERENTIATED).values():
        with pytest.raises(dc.DTypeError, match=fix):
            use(form(CLEAN))


@pytest.mark.parametrize("name", ["masked", "frame", "column"])
def test_saving_what_is_not_an_array_names_the_way_out(name):
    form, fix, _ = REFUSED[name]
    with pytest.raises(dc.DTypeError, match=fix):
        saved(form(CLEAN))


@pytest.mark.parametrize("name", INTEGERS)
def test_integers_have_no_gradient(name):
    for use, _ in DIFFERENTIATED.values():
        with pytest.raises(dc.DTypeError, match="float"):
            use(INTEGERS[name](CLEAN))
