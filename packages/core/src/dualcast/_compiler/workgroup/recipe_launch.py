"""Queues the calls of a recipe, and reads the error flag of those that can fail."""

from __future__ import annotations

import os
import struct
from collections.abc import Sequence
from typing import Any

import numpy as np

from dualcast._base.errors import ArgumentError, BackendError
from dualcast._compiler.workgroup.device import DeviceDriver, Strided
from dualcast._compiler.workgroup.plans import Placeholder, recorder
from dualcast._compiler.workgroup.printer.statements import FLAG, OVER_LIMIT
from dualcast._compiler.workgroup.printer.writer import KernelCall
from dualcast._compiler.workgroup.recipes import Recipe

_LIMIT_VARIABLE, _DEFAULT_LIMIT, _HIGHEST_LIMIT = "DUALCAST_MAX_ITERATIONS", 10**7, 4 * 10**9


class Flags:
    """A device's error flags, each stored with the limit on a loop's iterations.

    One that came back clear is used again, which saves a copy to the device.
    """

    def __init__(self, backend: DeviceDriver, device: Any) -> None:
        self._backend, self._device = backend, device
        self._clear: list[tuple[Strided, int]] = []

    def take(self) -> tuple[Strided, int]:
        limit = _iteration_limit()
        try:
            flag, its_limit = self._clear.pop()
            if its_limit == limit:
                return flag, limit
        except IndexError:
            pass
        return self._backend.from_numpy(np.array([0, limit], FLAG), self._device), limit

    def is_raised(self, flag: Strided, limit: int) -> bool:
        """Whether a check failed. This waits for the device."""
        bits = int(self._backend.to_numpy(flag)[0])
        if not bits:
            self._clear.append((flag, limit))
        if bits & OVER_LIMIT:
            raise BackendError(
                f"a loop in a kernel on {self._backend.name} passed the limit of {limit:,} "
                "iterations for one element",
                f"make sure that the loop ends for every element, NaN included, or set "
                f"{_LIMIT_VARIABLE} higher",
            )
        return bool(bits)


def _iteration_limit() -> int:
    text = os.environ.get(_LIMIT_VARIABLE) or str(_DEFAULT_LIMIT)
    if not text.isdecimal() or not 0 < int(text) <= _HIGHEST_LIMIT:
        raise ArgumentError(
            f"{_LIMIT_VARIABLE} is {text!r}",
            f"set it to a whole number from 1 to {_HIGHEST_LIMIT}, or unset it",
        )
    return int(text)


class _BuiltCall:
    """A call, its built function, and the numbers of the recipe's arrays that it takes."""

    def __init__(self, call: KernelCall, function: Any, arrays: Sequence[int]) -> None:
        self.call, self.function, self.arrays = call, function, arrays
        self.starts = [*zip(arrays, call.starts, strict=True)]
        self.pack = struct.Struct(f"={len(call.starts)}q").pack
        self.numbers = struct.pack(f"={len(call.numbers)}q", *call.numbers)


class RecipeLaunch:
    """A recipe's launch. It waits for the device only if it has an error flag to read."""

    def __init__(
        self,
        backend: DeviceDriver,
        device: Any,
        recipe: Recipe,
        functions: Sequence[Any],
        flags: Flags,
    ) -> None:
        self._backend, self._device, self._scratch = backend, device, recipe.scratch
        self._flags = flags if recipe.has_flag else None
        self._calls = [
            _BuiltCall(call, function, arrays)
            for (call, arrays), function in zip(recipe.calls, functions, strict=True)
        ]

    def __call__(self, arrays: Sequence[Strided]) -> bool:
        if self._scratch:
            empty, device = self._backend.empty, self._device
            arrays = [*arrays, *[empty(shape, dtype, device) for shape, dtype in self._scratch]]
        if self._flags is None:
            self._queue(arrays)
            return False
        if noted := recorder.get():  # a replay reads the flag once, at its end
            noted.flag = noted.flag or Placeholder(2 * FLAG.itemsize)
            self._queue([*arrays, Strided(noted.flag, self._device, (2,), FLAG)])
            return False
        flag, limit = self._flags.take()
        self._queue([*arrays, flag])
        return self._flags.is_raised(flag, limit)

    def _queue(self, arrays: Sequence[Strided]) -> None:
        backend, device = self._backend, self._device
        launch = (recorder.get() or backend).launch
        for built in self._calls:
            starts = built.pack(*[arrays[i].offset + start for i, start in built.starts])
            arguments = [arrays[i].memory for i in built.arrays]
            arguments.append(starts + built.numbers)
            if built.call.indirect:
                arguments[-1] = backend.upload(np.frombuffer(arguments[-1], np.int64), device)
            launch(built.function, built.call.geometry, arguments, device)
