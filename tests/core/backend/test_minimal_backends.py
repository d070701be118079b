"""The least that a backend of each kind must have is enough, since core composes the rest."""

import math
import re
from pathlib import Path

import mpmath
import numpy as np
import pytest

import dualcast as dc
from core.backend.interpreted import Interpreted
from core.backend.support import Library, primitives, registered
from dualcast._backend.places import COMPOSED
from dualcast._conformance.primitive_checks import call, case_of
from dualcast._conformance.samples import indices, values, with_ties
from dualcast._engine.boundary import lower
from dualcast._engine.ops import scalar, structure
from dualcast._engine.ops.decompositions import arithmetic
from dualcast._engine.ops.reductions import argsort, matmul
from dualcast.testing import conformance_cases

GUIDE = (Path(__file__).parents[3] / "docs/primitives.md").read_text()
#: What the guide says that a library must have.
BASIC = re.findall(r"`(\w+)`", re.search(r"^\| basic \|.*", GUIDE, re.M)[0])
BASIC += re.findall(r"^\| `(\w+)\(.*\| yes \|", GUIDE, re.M)
#: The kinds of dtype for which even those are composed.
SPARED = {"add": "b", "multiply": "b", "less": "b", "floor_divide": "f", "power": "iu"}


def minimal(lacking=()):
    def change(name, function):
        def declining(x, *rest, **params):
            in_half = x.dtype == np.float16 and hasattr(scalar, name) and name != "select"
            spared = in_half or x.dtype.kind in SPARED.get(name, "")
            return NotImplemented if spared else function(x, *rest, **params)

        return declining if name in BASIC and name not in lacking else None

    return Library(change)


@pytest.fixture(scope="module", params=["library", "kernels"])
def device(request):
    with registered(minimal() if request.param == "library" else Interpreted("")) as name:
        yield name


@pytest.mark.parametrize("case", conformance_cases())
def test_conformance(device, case):
    case(device)


def test_the_guide_has_every_primitive():
    assert set(primitives()) <= set(re.findall(r"`(\w+)", GUIDE))


def random_calls(seed):
    rng = np.random.default_rng(seed)
    dtype = np.dtype(rng.choice(["f4", "f8", "i2", "?"]))
    shape = tuple(rng.choice([1, 2, 3, 9, 13], rng.integers(1, 4)).tolist())
    x, axis = values(dtype, *shape), int(rng.integers(len(shape)))
    key = tuple(range(n)[rng.integers(n) :: rng.choice([1, 2, -1, -3])] for n in shape)
    yield call(structure.update, x, values(dtype, *map(len, key)), key=key)
    yield call(structure.windows, x, axis=axis, size=int(rng.integers(shape[axis])) + 1)
    yield call(structure.fold, values(dtype, *shape, rng.choice([1, 2, 8, 11])), axis=axis)
    yield call(structure.cumsum, x, axis=axis)
    yield call(argsort, with_ties(dtype, *shape), axis=axis)
    length = int(rng.integers(1, 20))
    places = indices(length, *shape[: axis + 1])
    yield call(structure.scatter, x, places, shape=(length, *shape[axis + 1 :]), combine="add")
    target = values(dtype, length, *shape[axis + 1 :], seed=1)
    yield call(structure.put, target, x, places, unique=False)


@pytest.mark.parametrize("seed", range(25))
def test_compositions_on_random_shapes(device, seed):
    case_of("random", random_calls(seed))(device)


def test_a_large_product_is_taken_in_parts(monkeypatch):
    monkeypatch.setattr(arithmetic, "_PRODUCTS", 1000)
    backend = minimal()
    with registered(backend) as name:
        case_of("parts", [call(matmul, values("f8", 10, 31), values("f8", 31, 12))])(name)
    assert backend.largest <= 1000


def test_compositions_stay_on_the_device_and_never_square_the_size():
    backend, n = minimal(), 3000
    with registered(backend) as name:
        x, places = map(lower, dc.to_device((values("f4", n), indices(n, n)), name))
        structure.scatter(x, places, shape=(n,), combine="add")
        for row in (scalar.erfc, scalar.gamma, scalar.lgamma, scalar.cbrt, scalar.rint):
            row(x)
    assert backend.downloads == 0
    assert backend.largest < 2 * n


def test_a_short_fold_is_two_kernels():
    """As in the gradient of a convolution: one for the middle, and one for the ends."""
    backend, built = Interpreted(""), []
    backend.compile = lambda *args, build=backend.compile: built.append(args) or build(*args)
    with registered(backend) as name:
        structure.fold(lower(dc.to_device(values("f4", 4, 20, 6, 5), name)), axis=1)
    assert len(built) == 2


@pytest.mark.parametrize(
    ("lacking", "function"),
    [("exp", np.exp), ("power", np.cbrt), ("less", np.sort), ("max", np.argmin)],
)
def test_a_missing_basic_operation_is_named(lacking, function):
    with registered(minimal([lacking])) as name:
        x = dc.to_device(np.arange(3.0), name)
        with pytest.raises(dc.BackendError, match=f"no operation '{lacking}' for float64"):
            function(x)


SPECIAL = {
    "erf": (mpmath.erf, [(-0.6, 0.6), (0.4, 6)]),
    "erfc": (mpmath.erfc, [(-3, 1), (0.4, 7), (6, 27)]),
    "gamma": (mpmath.gamma, [(-10, 3), (2, 35), (-35, -9), (34, 171), (-180, -34)]),
    "lgamma": (
        lambda x: mpmath.log(abs(mpmath.gamma(x))),
        [(-2, 3), (2, 35), (34, 1e6), (-40, -6)],
    ),
    "cbrt": (mpmath.cbrt, [(0, 1), (1, 1e30)]),
    "exp2": (lambda x: 2**x, [(-100, 100)]),
    "logistic": (lambda x: 1 / (1 + mpmath.exp(-x)), [(-50, 50)]),
}


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", SPECIAL)
def test_special_functions_are_within_8_ulp(name, dtype):
    exact, spans = SPECIAL[name]
    x = np.concatenate([np.random.default_rng(0).uniform(*span, 100) for span in spans]).astype(
        dtype
    )
    found = COMPOSED[getattr(scalar, name)](x)
    with mpmath.workdps(30), np.errstate(over="ignore"):
        for point, value in zip(x.tolist(), found.tolist()):
            right = exact(mpmath.mpf(point))
            ulp = float(np.spacing(abs(dtype(right))))
            assert math.isinf(value) if math.isnan(ulp) else abs(value - right) <= 8 * ulp, point
