"""The IR builder for products, with the target's vector registers, subroutines and block loops."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import NamedTuple

from dualcast_numpy._native import jit
from dualcast_numpy._native.builder import (
    I32,
    VOID,
    Builder,
    IRFunction,
    Type,
    Value,
    constant,
    int64,
)

#: Processors that have AVX by their name alone. The host's target lists its features.
_WITH_AVX = ("haswell", "x86-64-v3")


class Registers(NamedTuple):
    """The target's vector registers, holding one dtype."""

    itemsize: int
    lanes: int
    number: int
    has_masks: bool

    @classmethod
    def of(cls, target: jit.CpuTarget, itemsize: int) -> Registers:
        features = target.features.split(",")
        if target.has_masks:
            return cls(itemsize, 64 // itemsize, 32, True)
        if "+avx" in features or "+avx2" in features or target.cpu in _WITH_AVX:
            return cls(itemsize, 32 // itemsize, 16, False)
        is_arm = "+neon" in features or jit.TRIPLE.startswith(("aarch64", "arm64"))
        return cls(itemsize, 16 // itemsize, 32 if is_arm else 16, False)

    @property
    def scalar(self) -> Type:
        return Type("float" if self.itemsize == 4 else "double")

    @property
    def vector(self) -> Type:
        return Type(self.scalar.element, self.lanes)


class Subroutine(NamedTuple):
    """A function that others call. A module holds one copy, however many of them do."""

    name: str
    function: IRFunction


class Coder(Builder):
    """A builder of code on one dtype."""

    def __init__(self, registers: Registers, returns: Type, *parameters: Type) -> None:
        super().__init__(returns, *parameters)
        self.registers = registers

    def subroutine(self, name: str) -> Subroutine:
        """Finish as a subroutine. The name must tell it from all others on the same registers."""
        self.do("ret void")
        return Subroutine("_".join([name, *(str(int(n)) for n in self.registers)]), self.finish())

    def run(self, subroutine: Subroutine, *args: Value | int) -> None:
        name, function = subroutine
        self._declarations.update(function.declarations)
        self._declarations.add(f"define internal void @{name}{function.rest}")
        values = [int64(arg) if isinstance(arg, int) else arg for arg in args]
        self.call_own(name, VOID, *values)

    def step(self, pointer: Value, count: Value | int, stride: Value | None = None) -> Value:
        """The pointer, ``count`` elements or strides further."""
        if stride is not None:
            count = self.mul(stride, count)
        return self.offset(pointer, self.registers.scalar.element, count)

    def lines(self, first: Value, stride: Value, count: Value, wanted: int) -> list[Value]:
        """Pointers to some lines. Those past ``count`` repeat the last, so all can be read."""
        last = self.sub(count, 1)
        return [first, *(self.step(first, self.least(last, i), stride) for i in range(1, wanted))]

    @contextlib.contextmanager
    def blocks(self, total: Value, size: Value | int) -> Iterator[tuple[Value, Value]]:
        """A loop over the start and the size of each block of a range that is not empty."""
        with self.count(0, total, size) as start:
            yield start, self.least(self.sub(total, start), size)

    def first_lanes(self, count: Value, skipped: int = 0) -> Value:
        """The mask of a vector that starts ``skipped`` elements into a run of 1 to 64.

        It is made of bits, because LLVM would move a comparison into the loops that use it.
        """
        lanes = self.registers.lanes
        bits = self.binary("lshr", int64(-1), self.sub(int64(64), count))
        bits = self.cast("trunc", self.binary("lshr", bits, skipped), Type(f"i{lanes}"))
        return self.cast("bitcast", bits, Type("i1", lanes))

    def read(self, pointer: Value, mask: Value | None = None) -> Value:
        return self.load(self.registers.vector, pointer, mask)

    def prefetch(self, pointer: Value, level: int = 1) -> None:
        """Ask for a cache line. It never faults, wherever it points."""
        self.call("llvm.prefetch.p0", VOID, pointer, *(constant(I32, n) for n in (0, 4 - level, 1)))
