"""Builds functions for one device, keeps them in memory and on disk, and launches them."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import os
import struct
from collections import OrderedDict
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from dualcast._backend import disk_cache
from dualcast._backend.protocol import Launch
from dualcast._base.errors import ArgumentError, BackendError, DTypeError
from dualcast._base.types import ArrayType
from dualcast._compiler.views import dense_strides
from dualcast._ir import routine as ir
from dualcast._ir.kernel import Kernel
from dualcast._workgroup.device import Strided
from dualcast._workgroup.library import RECIPES
from dualcast._workgroup.loops import in_one_launch
from dualcast._workgroup.recipes import FLAG, Operand, Recipe
from dualcast._workgroup.statements import OVER_LIMIT
from dualcast._workgroup.writer import Call, Function, Target, has_float64, program_text

if TYPE_CHECKING:
    from dualcast._workgroup.backend import WorkGroupBackend

_FUNCTIONS_KEPT, _RECIPES_KEPT = 2048, 1024
_LIMIT_VARIABLE, _DEFAULT_LIMIT, _HIGHEST_LIMIT = "DUALCAST_MAX_ITERATIONS", 10**7, 4 * 10**9


class Routine:
    """A call whose function is built. It takes the arrays, and queues the launch."""

    def __init__(self, programs: Programs, call: Call, function: Any) -> None:
        self._backend, self._device = programs.backend, programs.device
        self._call, self._function = call, function
        self._pack = struct.Struct(f"={len(call.starts)}q").pack
        self._numbers = struct.pack(f"={len(call.numbers)}q", *call.numbers)

    def __call__(self, *arrays: Strided) -> None:
        call = self._call
        starts = [array.offset + start for array, start in zip(arrays, call.starts, strict=True)]
        numbers = self._pack(*starts) + self._numbers
        if call.indirect:
            numbers = self._backend.upload(np.frombuffer(numbers, np.int64), self._device)
        arguments = [*[array.memory for array in arrays], numbers]
        self._backend.launch(self._function, call.geometry, arguments, self._device)


class Programs:
    """It takes no lock: threads that race build equal things, and either result may be kept."""

    def __init__(self, backend: WorkGroupBackend, device: Any) -> None:
        self.backend, self.device = backend, device
        self.target = Target(backend.dialect, backend.limits(device))
        self._functions: OrderedDict[Function, Any] = OrderedDict()
        self._library_launch = functools.lru_cache(_RECIPES_KEPT)(self._new_library_launch)

    def launches(self, kernels: Sequence[Kernel]) -> list[Launch]:
        return self._launches([self._lowered(kernel) for kernel in kernels])

    def loop(self, whole: ir.Routine) -> Launch | None:
        if (found := in_one_launch(whole, self.target)) is None:
            return None
        recipe, numbers = found
        (launch,) = self._launches([recipe])
        table = self.backend.from_numpy(np.array(numbers, np.int64), self.device)
        return lambda buffers: launch([*buffers, table])

    def library(self, name: str, result: ArrayType, *arrays: Strided, **params: Any) -> Strided:
        """One of the library's operations, whose result has this type."""
        out = self.backend.empty(*result, self.device)
        if 0 not in out.shape:
            layouts = [(x.shape, x.dtype, x.strides) for x in (out, *arrays)]
            self._library_launch(name, *layouts, **params)([out, *arrays])
        return out

    def _new_library_launch(self, name: str, *layouts: Any, **params: Any) -> Launch:
        operands = [
            Operand(number, shape, dtype, strides or dense_strides(shape))
            for number, (shape, dtype, strides) in enumerate(layouts)
        ]
        recipe = Recipe(self.target, len(operands))
        RECIPES[name](recipe, *operands, **params)
        return self._launches([recipe])[0]

    def _launches(self, recipes: Sequence[Recipe]) -> list[Launch]:
        routines = iter(self._routines([call for each in recipes for call, _ in each.calls]))
        return [_Launch(self, each, [next(routines) for _ in each.calls]) for each in recipes]

    def source(self, kernel: Kernel) -> str:
        functions = dict.fromkeys(call.function for call, _ in self._lowered(kernel).calls)
        return program_text(self.target.dialect, _named(list(functions)))

    def _lowered(self, kernel: Kernel) -> Recipe:
        recipe = Recipe(self.target, len(kernel.buffers))
        recipe.run(kernel, range(len(kernel.buffers)))
        return recipe

    def _routines(self, calls: Sequence[Call]) -> list[Routine]:
        """Those functions that this process has not met are built together."""
        most = self.target.limits.groups
        if any(call.geometry.groups > most for call in calls):
            raise BackendError(
                f"a kernel needs more than the {most} work-groups that the device can launch",
                "work on the array in parts",
            )
        found = {call.function: self._functions.pop(call.function, None) for call in calls}
        new = _named([function for function, built in found.items() if built is None])
        try:
            if new:
                found.update(zip(new.values(), self._built(new)))
        finally:
            self._functions.update((f, built) for f, built in found.items() if built is not None)
        while len(self._functions) > _FUNCTIONS_KEPT:
            self._functions.popitem(last=False)
        return [Routine(self, call, found[call.function]) for call in calls]

    def _built(self, functions: dict[str, Function]) -> Sequence[Any]:
        backend, device, (dialect, limits, _) = self.backend, self.device, self.target
        source = program_text(dialect, functions)
        if not limits.float64 and has_float64(source):
            raise DTypeError(
                f"this computes in float64, which the {backend.name} device {device} lacks",
                "keep it in float32: convert integers with .astype(np.float32) before they meet "
                "a float or a division, and pass dtype=np.float32 where arrays are made",
            )
        key = hashlib.sha256(f"{limits.identity}{dialect.options}{source}".encode()).hexdigest()
        if binary := disk_cache.read(key):
            with contextlib.suppress(BackendError):  # a driver may refuse what an older one made
                return backend.load(binary, list(functions), device)
        binary = backend.build(source, device)
        disk_cache.write(key, binary)
        return backend.load(binary, list(functions), device)


def _named(functions: Sequence[Function]) -> dict[str, Function]:
    return {f"kernel{i}": function for i, function in enumerate(functions)}


class _Launch:
    """Only a kernel with checks or loops waits for the device, to read its own flag."""

    def __init__(self, programs: Programs, recipe: Recipe, routines: list[Routine]) -> None:
        self._backend, self._device = programs.backend, programs.device
        self._scratch, self._has_flag = recipe.scratch, recipe.has_flag
        self._steps = [(routine, arrays) for routine, (_, arrays) in zip(routines, recipe.calls)]

    def __call__(self, buffers: Sequence[Strided]) -> bool:
        backend, device = self._backend, self._device
        arrays = [*buffers, *[backend.empty(*array_type, device) for array_type in self._scratch]]
        if self._has_flag:
            limit = _iteration_limit()
            arrays.append(backend.from_numpy(np.array([0, limit], FLAG), device))
        for routine, numbers in self._steps:
            routine(*[arrays[number] for number in numbers])
        if not self._has_flag:
            return False
        flag = backend.to_numpy(arrays[-1])[0]
        if flag & OVER_LIMIT:
            raise BackendError(
                f"a loop in a kernel on {backend.name} passed the limit of {limit:,} iterations "
                "for one element",
                f"make sure that the loop ends for every element, NaN included, or set "
                f"{_LIMIT_VARIABLE} higher",
            )
        return bool(flag)


def _iteration_limit() -> int:
    text = os.environ.get(_LIMIT_VARIABLE) or str(_DEFAULT_LIMIT)
    if not text.isdecimal() or not 0 < int(text) <= _HIGHEST_LIMIT:
        raise ArgumentError(
            f"{_LIMIT_VARIABLE} is {text!r}",
            f"set it to a whole number from 1 to {_HIGHEST_LIMIT}, or unset it",
        )
    return int(text)
