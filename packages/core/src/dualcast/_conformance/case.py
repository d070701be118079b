"""A case, the device that it runs on, and the comparison of its results."""

from __future__ import annotations

import unittest
from collections.abc import Callable, Iterable
from typing import Any, TypeAlias

import numpy as np

from dualcast._backend.places import Resident, on_host
from dualcast._backend.protocol import KernelBackend
from dualcast._backend.registry import find_place, host
from dualcast._base.trees import flatten
from dualcast._engine.boundary import lower
from dualcast._modules.random import streams
from dualcast._transforms.tree_tools import to_device

Array: TypeAlias = Any  # on the host
Body = Callable[["DeviceUnderTest"], None]

_SHOWN = 3
_ULPS = 8


class DeviceUnderTest:
    """The device under test."""

    def __init__(self, name: str) -> None:
        self.name, self.place = name, find_place(name)
        self.backend = self.place.backend if self.place else host()
        self.device = self.place.device if self.place else self.backend.devices()[0]
        self.dtypes = self.backend.dtypes(self.device)
        #: Whether running one operation at a time costs no kernel builds.
        self.eager_is_free = self.place is None or not isinstance(self.backend, KernelBackend)

    def require(self, *dtypes: Any) -> None:
        for dtype in map(np.dtype, dtypes):
            if dtype not in self.dtypes:
                raise unittest.SkipTest(f"{self.name} has no {dtype}")

    def put(self, tree: Any) -> Any:
        self.require(*[leaf.dtype for leaf in flatten(tree)[0]])
        return to_device(tree, self.name)

    def memory(self, x: Any) -> Array:
        """An array's contents on the host, without a copy where the backend needs none."""
        return np.asarray(on_host(lower(x)))

    def get(self, x: Any, what: str = "a result") -> Array:
        value = lower(x)
        place = value.place if type(value) is Resident else None
        if value.shape and place is not self.place:
            raise AssertionError(f"{what} is on {place.name if place else 'the host'}")
        return self.memory(value).copy()

    def expect(self, what: str, found: Any, expected: Any, dtype: Any = np.float32) -> None:
        """Compare with numbers that are known in closed form, whatever the sign of a zero."""
        wanted = np.asarray(expected, dtype)
        allowed = _ULPS * np.finfo(dtype).eps * np.abs(wanted) if wanted.dtype.kind == "f" else 0
        compare(what, self.get(found, what), wanted, allowed, signed_zeros=False)


class Case:
    """One check of the conformance suite. Call it with the name of a device, such as "opencl".

    It raises ``AssertionError`` for a wrong result, and ``unittest.SkipTest``, which pytest knows
    too, if the device lacks a dtype that it needs.
    """

    def __init__(self, name: str, body: Body, quick: bool, covers: Iterable[str] = ()) -> None:
        #: The group and the case, as in ``"elementwise/float32"``.
        self.name = self.__name__ = name  # pytest takes its ids from the second
        #: Whether the quick subset has it.
        self._quick = quick
        #: The names of the primitives that it checks one by one.
        self._covers = frozenset(covers)
        self._body = body

    def __repr__(self) -> str:
        return self.name

    def __call__(self, device: str) -> None:
        target, draws = DeviceUnderTest(device), streams.state.value
        try:
            with np.errstate(all="ignore"):
                self._body(target)
        finally:
            streams.state.value = draws


class CaseGroup(list[Case]):
    """The cases of one topic."""

    def __init__(self, topic: str) -> None:
        self.topic = topic

    def case(self, quick: bool = False) -> Callable[[Body], Body]:
        """Decorator: adds a case that is named after the function."""

        def add(body: Body) -> Body:
            self.append(Case(f"{self.topic}/{body.__name__}", body, quick))
            return body

        return add


def require(condition: Any, complaint: str) -> None:
    """An ``assert`` that also holds under ``python -O``."""
    if not condition:
        raise AssertionError(complaint)


def shown(x: Array) -> str:
    text = np.array2string(np.asarray(x), threshold=24, edgeitems=3, max_line_width=10**6)
    return f"{x.dtype}{list(x.shape)} {' '.join(text.split())}"


def compare(
    what: str,
    found: Array,
    expected: Array,
    allowed: Array = 0,
    *,
    signed_zeros: bool = True,
    inputs: Callable[[tuple[int, ...]], str] | None = None,
) -> None:
    """Raise ``AssertionError`` unless the arrays differ by at most ``allowed`` in each element.

    ``inputs`` describes what gave the element at an index.
    """
    if (found.shape, found.dtype) != (expected.shape, expected.dtype):
        raise AssertionError(f"{what} gave {shown(found)}\n  but should give {shown(expected)}")
    right = found == expected
    if expected.dtype.kind == "f":
        # Devices may flush subnormal results to zero.
        error = np.abs(found.astype(np.longdouble) - expected)
        flushed = (found == 0) & (np.abs(expected) < np.finfo(expected.dtype).smallest_normal)
        right = right | flushed | (np.isfinite(expected) & (error <= allowed))
        right = right | (np.isnan(found) & np.isnan(expected))
        if signed_zeros:
            right &= (found != 0) | (expected != 0) | (np.signbit(found) == np.signbit(expected))
    wrong = np.argwhere(~right)
    if not len(wrong):
        return
    lines = [f"{what} is wrong in {len(wrong)} of {expected.size} elements"]
    for index in map(tuple, wrong[:_SHOWN].tolist()):
        line = f"  at {list(index)}: found {found[index]!s}, expected {expected[index]!s}"
        if expected.dtype.kind == "f" and 0 < error[index] < np.inf:
            limit = float(np.broadcast_to(allowed, expected.shape)[index])
            line += f", off by {float(error[index]):.2g} where {limit:.2g} is allowed"
        lines.append(line + (inputs(index) if inputs else ""))
    raise AssertionError("\n".join(lines))
