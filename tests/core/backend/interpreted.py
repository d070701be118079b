"""A stranger's kernel backend: the five required methods, and nothing from dualcast but `extend`.

It interprets row programs over flat buffers. A register holds one value for each element of the
iteration space. It raises on any access that is out of bounds, and poisons new buffers.
"""

import math
from typing import NamedTuple

import numpy as np

from dualcast.extend import KernelBackend, Var
from dualcast.extend import kernel as k


class Block(NamedTuple):
    """Device memory, with nothing of an ndarray about it."""

    data: np.ndarray
    shape: tuple
    dtype: np.dtype
    device: str = "paper"


def _is_unselected(x):
    return (x == 0) & np.signbit(x)


def _halves(x):
    high = x * (2**27 + 1)
    high = high - (high - x)
    return high, x - high


def _fma(a, b, c):
    """With the product's rounding error put back, which is what the kernels count on."""
    dtype, (a, b, c) = a.dtype, (x.astype(np.float64) for x in (a, b, c))
    (ah, al), (bh, bl), product = _halves(a), _halves(b), a * b
    total = product + c
    part = total - product
    lost = (ah * bh - product + ah * bl + al * bh + al * bl) + (
        product - (total - part) + (c - part)
    )
    return np.where(np.isfinite(lost) & (lost != 0), total + lost, total).astype(dtype)


def _libm(function, *args):
    import scipy.special

    names = {"lgamma": lambda x: abs(x) if math.isinf(x) else scipy.special.gammaln(x)}
    names["tgamma"] = scipy.special.gamma
    own = np.vectorize(names[function]) if function in names else getattr(np, function)
    return own(*[x.astype(np.float64) for x in args])


OPERATIONS = {
    "select": np.where,
    "convert": lambda x: x,
    "scale": lambda a, b: np.where(_is_unselected(a) | _is_unselected(b), -0.0, a * b + 0),
    "times": lambda t, p: np.where(_is_unselected(t), -0.0, t * p + 0),
    "fma": _fma,
}


class Launch:
    def __init__(self, kernel, buffers):
        self.buffers, self.registers, self.failed = [b.data for b in buffers], {}, False
        self.places = np.indices((*kernel.rows, kernel.length)).reshape(len(kernel.rows) + 1, -1)
        self.count = self.places.shape[1]
        self.run(kernel.prologue + kernel.body, np.ones(self.count, bool))

    def read(self, atom):
        return self.registers[atom] if isinstance(atom, Var) else np.full(self.count, atom)

    def position(self, at):
        return at.offset + np.array(at.strides, np.int64) @ self.places

    def address(self, at, subscripts=()):
        address = self.position(at)
        for subscript in subscripts:
            address += (
                np.clip(self.read(subscript.value), 0, subscript.extent - 1) * subscript.stride
            )
        assert address.min() >= 0, "an address before the start of a buffer"
        return address

    def compute(self, s):
        args = [self.read(arg) for arg in s.args]
        if s.op == "bitcast":
            return args[0].view(s.out.dtype)
        if s.op == "libm":
            return _libm(s.function, *args)
        return (OPERATIONS.get(s.op) or getattr(np, s.op))(*args)

    def reduce(self, s):
        target, values, address = self.buffers[s.buffer], self.read(s.value), self.address(s.at)
        totals = np.full(
            len(target), -0.0, np.float64 if values.dtype.kind == "f" else values.dtype
        )
        if s.op != "sum":
            totals[address] = values
        {"sum": np.add, "max": np.maximum, "min": np.minimum}[s.op].at(totals, address, values)
        target[:] = totals

    def loop(self, s, active):
        self.registers.update(zip(s.carries, [self.read(atom) for atom in s.initial]))
        while not self.failed:
            self.run(s.head, active)
            active = active & self.read(s.test)
            if not active.any():
                return
            self.run(s.body, active)
            pairs = zip(s.following, s.carries)
            kept = [np.where(active, self.read(new), self.read(old)) for new, old in pairs]
            self.registers.update(zip(s.carries, kept))

    def run(self, block, active):
        for s in block:
            if self.failed:  # no output matters any more
                return
            match s:
                case k.Compute():
                    self.registers[s.out] = self.compute(s).astype(s.out.dtype)
                case k.Position():
                    self.registers[s.out] = self.position(s.at)
                case k.Load():
                    self.registers[s.out] = self.buffers[s.buffer][self.address(s.at, s.subscripts)]
                case k.Store():
                    self.buffers[s.buffer][self.address(s.at)] = self.read(s.value)
                case k.Reduce():
                    self.reduce(s)
                case k.Check():
                    self.failed = bool((self.read(s.failed) & active).any())
                case k.When() if self.read(s.needed).any():
                    self.run(s.body, active)
                case k.When():
                    self.registers.update({v: np.zeros(self.count, v.dtype) for v in s.results})
                case k.While():
                    self.loop(s, active)


class Interpreted(KernelBackend):
    def __init__(self, name, launch=Launch):
        self.name, self.launch = name, launch

    def devices(self):
        return ["paper"]

    def from_numpy(self, array, device):
        return Block(array.flatten(), array.shape, array.dtype)

    def to_numpy(self, array):
        return array.data.reshape(array.shape)

    def empty(self, shape, dtype, device):
        return Block(np.full(math.prod(shape), 77).astype(dtype), shape, dtype)

    def compile(self, kernel, device):
        def launch(buffers):
            with np.errstate(all="ignore"):
                return self.launch(kernel, buffers).failed

        return launch
