"""The Array API standard, as array-api-strict spells it, and SciPy's code that stands on it."""

import inspect
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import dualcast as dc
import dualcast.numpy as dnp
from core.backend.placement.mock_devices import registered
from core.numpy.oracle import EAGER, TRANSFORMS, assert_same, leaves
from core.numpy.row import FIRST, rows
from dualcast._numpy import dispatch, namespace

X = FIRST.arrays["x"]
#: What array-api-strict has for its own sake.
NOT_STANDARD = ("array_api_strict", "ArrayAPIStrictFlags", "Device", "ModuleType", "__version__")
WITHOUT_DATA = {"isdtype", "broadcast_shapes", "finfo", "iinfo", "fftfreq", "rfftfreq"}
WITHOUT_DATA |= {"__array_namespace_info__"}


@pytest.fixture(scope="module")
def strict():
    return pytest.importorskip("array_api_strict")


def members(strict):
    """The standard's names, each with its own object and with ours."""
    for theirs, ours in ((strict, dnp), (strict.linalg, dnp.linalg), (strict.fft, dnp.fft)):
        for name in theirs.__all__:
            if not any(word in name for word in NOT_STANDARD):
                yield name, getattr(theirs, name), getattr(ours, name)


def test_every_function_of_arrays_is_traced_and_takes_the_standard_arguments(strict):
    traced = (dispatch.FUNCTIONS, dispatch.BY_VALUE, namespace.CREATORS, namespace._TABLES)
    for name, theirs, ours in members(strict):
        if not inspect.isfunction(theirs) or isinstance(ours, np.ufunc) or name in WITHOUT_DATA:
            continue
        function = inspect.unwrap(ours, stop=lambda f: any(f in table for table in traced))
        assert any(function in table for table in traced), name
        if function in dispatch.FUNCTIONS:
            parameters = inspect.signature(theirs).parameters.values()
            args = [None for p in parameters if p.kind == p.POSITIONAL_ONLY]
            kinds = (inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.KEYWORD_ONLY)
            named = [p.name for p in parameters if p.kind in kinds and p.name != "device"]
            inspect.signature(dispatch.FUNCTIONS[function]).bind(*args, **dict.fromkeys(named))


def test_arrays_have_the_standard_members(strict):
    names = [n for n in vars(type(strict.zeros(1))) if n[:2] == "__" or n[0] != "_"]
    own = {"__array__", "__buffer__", "__release_buffer__", "__annotations__", "__slots__"}

    def missing(x):
        assert [name for name in set(names) - own if not hasattr(x, name)] == []
        assert x.__array_namespace__() is x.__array_namespace__(api_version="2023.12") is dnp
        return x

    for transform in TRANSFORMS.values():
        transform(missing)(X)
    with registered():
        missing(dc.to_device(X, "mock-kernels"))


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("x", [X, (9 * abs(X)).astype(np.int16), X > 0, X + 1j * X[::-1]])
def test_every_elementwise_function(strict, x):
    is_elementwise = lambda f: getattr(f, "__module__", "").endswith("_elementwise_functions")
    functions = [member for member in members(strict) if is_elementwise(member[1])]
    assert len(functions) > 60
    for name, theirs, ours in functions:
        count = sum(p.default is p.empty for p in inspect.signature(theirs).parameters.values())
        args = [x, x[::-1]][:count]
        try:
            expected = np.from_dlpack(theirs(*map(strict.asarray, args)))
        except (TypeError, ValueError):  # the standard does not define it for these values
            continue
        assert_same(EAGER["vmap"](ours)(*args), expected, name)


#: Where the standard's names, arguments or defaults are not NumPy's usual ones.
_CALLS = """
xp.concat([x, y], axis=None), xp.permute_dims(t, (2, 0, 1)), xp.expand_dims(x, axis=-1)
xp.sort(xp.round(x), descending=True), xp.argsort(xp.round(x), axis=0, descending=True)
xp.argsort(xp.round(x), stable=True), xp.clip(x, min=-1.0), xp.clip(x, max=v), xp.clip(x)
xp.var(x, correction=1), xp.std(t, axis=(0, 2), correction=0.5, keepdims=True)
xp.cumulative_sum(x, axis=1, include_initial=True), xp.count_nonzero(x > 0, axis=0)
xp.astype(x, xp.float32, device=x.device), xp.asarray(x, dtype=xp.float32, copy=True)
xp.reshape(x, (2, -1), copy=True), xp.unstack(x, axis=1), xp.matrix_transpose(t), t.mT
xp.zeros(2, device=x.device), xp.full_like(x, 2.0, device=x.device), xp.eye(2, 3, k=1)
xp.linspace(0, 1, num=3, endpoint=False), xp.arange(1, stop=6, step=2), x.to_device(x.device)
xp.take(x, xp.argsort(v), axis=1), xp.take_along_axis(x, xp.argsort(y)), xp.repeat(v, 2)
xp.searchsorted(xp.sort(v), w, side="right"), xp.isin(xp.argmax(v), 2), xp.diff(x, n=2)
xp.vecdot(x, y, axis=-2), xp.tensordot(x, y, axes=((0,), (0,))), xp.where(x > 0, x, 0.0)
xp.linalg.vector_norm(t, axis=(0, 1), ord=3), xp.linalg.trace(b, offset=1), xp.linalg.outer(v, w)
xp.fft.rfft(x, n=6, axis=0), xp.fft.fftfreq(4, d=0.5, device=x.device), xp.fft.fftshift(x)
xp.asarray(xp.finfo(x).eps), xp.asarray(xp.iinfo(xp.argmax(v)).bits), xp.from_dlpack(x)
xp.asarray([xp.can_cast(x, xp.float32), xp.isdtype(xp.result_type(x, 1j), "complex floating")])
"""


@pytest.mark.parametrize("row", rows(_CALLS), ids=str)
def test_calls_give_what_the_reference_gives(strict, row):
    args = row.arguments()
    expected = row.function(xp=strict)(*map(strict.asarray, args))
    expected = [np.from_dlpack(x) for x in leaves(expected)]
    assert_same(row.function(xp=dnp)(*args), expected)
    for name, transform in EAGER.items():
        f = lambda *xs: row.function(xp=xs[0].__array_namespace__())(*xs)
        assert_same(transform(f)(*args), expected, name)


def test_the_namespace_describes_itself():
    info = dnp.__array_namespace_info__()
    assert info.default_device() == info.devices()[0] == "cpu"
    assert info.default_dtypes()["real floating"] == np.float64
    assert list(info.dtypes(kind="real floating")) == ["float32", "float64"]
    assert info.capabilities()["boolean indexing"]
    assert not dc.jit(lambda: np.bool_(info.capabilities()["data-dependent shapes"]))()


@pytest.mark.parametrize(
    ("f", "kind", "detail"),
    [
        (lambda x: x.__array_namespace__(api_version="2019.1"), dc.ArgumentError, "2019.1"),
        (lambda x: np.from_dlpack(x), dc.TracingError, "drop the derivative"),
        (lambda x: x.to_device("cpu", stream=1), dc.ArgumentError, "stream"),
    ],
)
def test_refusals(f, kind, detail):
    with pytest.raises(kind, match=detail):
        dc.vjp(f, X)


def test_scipy_is_differentiable_unchanged():
    """SciPy reads its switch when it is imported, so these tests need a process of their own."""
    pytest.importorskip("scipy", minversion="1.17")
    path = Path(__file__).with_name("scipy_calls.py")
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", str(path)]
    env = os.environ | {"SCIPY_ARRAY_API": "1"}
    done = subprocess.run(command, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize("dtype", ["f4", "f8", "c16", "i1", "u1", "?"])
def test_a_descending_sort_is_stable_with_nan_last(dtype):
    ends = {"f": [np.nan, 1], "c": [np.nan, 1], "i": [-128, 1]}.get(np.dtype(dtype).kind, [0, 1])
    x = np.array([0, 1, *ends], dtype)
    assert dc.jit(lambda x: dnp.argsort(x, descending=True))(x).tolist() == [1, 3, 0, 2]
