"""A backend with one wrong operation fails the suite, and the report names that operation."""

import numpy as np
import pytest

from core.backend.interpreted import Interpreted, Launch
from core.backend.support import Library, first_failure, primitives
from dualcast.extend import as_index, kernel
from dualcast.testing import conformance_cases
from dualcast_numpy._eager import find_op

ALL, QUICK = conformance_cases(), conformance_cases(quick=True)
NAMES = sorted(primitives())


def covering(name, cases=ALL):
    return [case for case in cases if name in case._covers]


def planting(name, spoil):
    return Library(lambda asked, function: spoil(function) if asked == name else function)


@pytest.mark.parametrize("name", NAMES)
def test_even_the_quick_subset_has_a_case_for_each_primitive(name):
    assert covering(name, QUICK)


def test_without_a_planted_fault_nothing_fails():
    assert first_failure(ALL, Library()) is None


def nudged(function):
    """One element of the result is out by its last bit, or a float by 2 parts in 100,000."""

    def wrong(*args, **params):
        out = np.array(function(*args, **params))
        if out.dtype.kind != "f":
            out.flat[-1:] ^= True
        elif len(places := np.flatnonzero((abs(out) > 0.5) & (abs(out) < 1e30))):
            out.flat[places[-1]] *= 1 + 2e-5
        return out

    return wrong


# Kernels make an iota, and a primitive that NumPy's backend leaves to core has nothing to spoil.
@pytest.mark.parametrize("name", [name for name in NAMES if name != "iota" and find_op(name)])
def test_one_wrong_element_is_noticed(name):
    assert f"{name}(" in first_failure(covering(name, QUICK), planting(name, nudged))


def in_place(x, part, key):
    x = x if x.flags.writeable else x.copy()
    x[as_index(key)] = part
    return x


def overwriting(x, *indices, shape, combine):
    result = np.full(shape, -0.0 if combine == "add" else -1, x.dtype)
    result[tuple(np.clip(i, 0, n - 1) for i, n in zip(indices, shape))] = x
    return result


def running_sum(x, axes):
    for axis in axes[::-1]:
        x = np.cumsum(x, axis, x.dtype).take(-1, axis)
    return x


def shortened(x):
    """The 10 bits of a tensor core's operand."""
    return (x.copy().view(np.uint32) & 0xFFFFE000).view(np.float32)


def instead(wrong, when=lambda x: True):
    return lambda right: lambda *xs, **params: (wrong if when(xs[0]) else right)(*xs, **params)


def only(when):
    return lambda right: instead(nudged(right), when)(right)


def is_float(x):
    return x.dtype.kind == "f" and x.size


#: The mistakes that the authors of backends really make.
MISTAKES = {
    "rint rounds halves up": instead(lambda x: np.floor(x + 0.5)),
    "expm1 cancels": instead(lambda x: np.exp(x) - 1),
    "log1p cancels": instead(lambda x: np.log(1 + x)),
    "hypot overflows": instead(lambda a, b: np.sqrt(a * a + b * b)),
    "tanh overflows": instead(lambda x: np.sinh(x) / np.cosh(x)),
    "exp in single precision": instead(lambda x: np.exp(x.astype("f")).astype(x.dtype)),
    "negative loses the sign of zero": instead(lambda x: 0 - x),
    "scale multiplies plainly": instead(np.multiply),
    "maximum skips NaN": instead(np.fmax),
    "less_equal is not greater": instead(lambda a, b: ~(a > b)),
    "remainder is C's": instead(np.fmod),
    "floor_divide rounds the quotient": instead(lambda a, b: np.floor(a / b), is_float),
    "left_shift wraps its count": instead(lambda x, n: x << (n & (8 * x.itemsize - 1))),
    "less takes unsigned for signed": instead(
        lambda a, b: a.view("i8") < b.view("i8"), lambda x: x.dtype == "u8"
    ),
    "convert goes by way of float64": instead(lambda x, dtype: x.astype(float).astype(dtype)),
    "multiply is wrong in one dtype": only(lambda x: x.dtype == np.uint16),
    "subtract is wrong beyond one work-group": only(lambda x: x.size > 2048),
    "concat ignores strides": only(lambda x: min(x.strides) < 0),
    "reshape reads in memory order": instead(lambda x, shape: x.ravel("K").reshape(shape)),
    "update writes to its operand": instead(in_place),
    "gather wraps": instead(lambda x, *i: x[tuple(j % n for j, n in zip(i, x.shape))], np.size),
    "scatter overwrites": instead(overwriting),
    "sum starts from +0.0": instead(lambda x, axes: x.sum(axes), is_float),
    "sum drifts": instead(running_sum, lambda x: x.size > 100_000),
    "max skips NaN": instead(lambda x, axes: np.fmax.reduce(x, axes)),
    "max starts from 0": instead(lambda x, axes: x.max(axes, initial=0)),
    "argmax takes the last": instead(
        lambda x, axis: x.shape[axis] - 1 - np.flip(x, axis).argmax(axis)
    ),
    "argmin skips NaN": instead(lambda x, axis: np.where(x == x, x, np.inf).argmin(axis), is_float),
    "argsort is unstable": instead(lambda x, axis: x.argsort(axis, kind="heapsort")),
    "matmul keeps 10 bits": instead(lambda a, b: shortened(a) @ b, lambda x: x.dtype == "f"),
    "matmul misses the edge of a tile": only(lambda x: x.shape[-2] > 64),
}


@pytest.mark.parametrize("mistake", MISTAKES)
def test_a_usual_mistake_is_noticed(mistake):
    name = mistake.split()[0]
    assert f"{name}(" in first_failure(covering(name), planting(name, MISTAKES[mistake]))


class Sharing(Library):
    def copy(self, array):
        return array


class Borrowing(Library):
    def from_numpy(self, array, device):
        return array


class FromOne(Launch):
    def run(self, block, active):
        moved = lambda s: s._replace(at=s.at._replace(offset=s.at.offset + 1))
        super().run([moved(s) if isinstance(s, kernel.Position) else s for s in block], active)


class Unchecked(Launch):
    def run(self, block, active):
        super().run([s for s in block if not isinstance(s, kernel.Check)], active)


class Unfused(Launch):
    def compute(self, s):
        if s.op != "fma":
            return super().compute(s)
        a, b, c = map(self.read, s.args)
        return a * b + c


class ShortLiterals(Launch):
    def read(self, atom):
        return super().read(type(atom)(f"{atom:g}") if isinstance(atom, np.floating) else atom)


class Recycling(Interpreted):
    """Its pool hands out memory that is still in use."""

    def __init__(self):
        super().__init__("")
        self.pool = {}

    def empty(self, shape, dtype, device):
        return self.pool.setdefault((shape, dtype), super().empty(shape, dtype, device))


@pytest.mark.parametrize(
    ("backend", "case", "complaint"),
    [
        (Sharing(), "contract/own_methods", "shares memory"),
        (Borrowing(), "contract/own_methods", "from_numpy"),
        (Recycling(), "contract/results_are_new", "after later calls"),
        (Interpreted("", FromOne), "structure/views", "iota("),
        (Interpreted("", Unchecked), "broadcast/raising", "no OverflowError"),
        (Interpreted("", Unfused), "elementwise/float32", "off by"),
        (Interpreted("", ShortLiterals), "elementwise/literals", "multiply("),
    ],
)
def test_a_fault_outside_the_operations_is_noticed(backend, case, complaint):
    assert complaint in first_failure([c for c in QUICK if c.name == case], backend)
