"""Compiles C functions for one device, and caches them in memory and on disk."""

from __future__ import annotations

import functools
import hashlib
import math
from collections import OrderedDict
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

import numpy as np

from dualcast._backend import disk_cache
from dualcast._backend.protocol import Launch
from dualcast._base.errors import BackendError, DTypeError
from dualcast._base.types import ArrayType
from dualcast._compiler.views import dense_strides
from dualcast._compiler.workgroup.device import DeviceDriver, GroupSizeError, Strided
from dualcast._compiler.workgroup.launch_sequence import LaunchSequence, product_launch
from dualcast._compiler.workgroup.leaf_recipes import LeafRecipes
from dualcast._compiler.workgroup.library import RECIPES
from dualcast._compiler.workgroup.member_kernel import by_members
from dualcast._compiler.workgroup.printer.writer import (
    CFunction,
    DeviceTarget,
    KernelCall,
    has_float64,
    program_text,
)
from dualcast._compiler.workgroup.recipe_launch import Flags, RecipeLaunch
from dualcast._compiler.workgroup.recipes import ArrayRef, Recipe, kernel_recipe
from dualcast._compiler.workgroup.replays import PlanReplay, recorded
from dualcast._compiler.workgroup.row_fusion import with_rows_fused
from dualcast._compiler.workgroup.single_kernel import in_one_launch
from dualcast._compiler.workgroup.zero_signs import SignClearing, private_products
from dualcast._ir import routine as ir
from dualcast._ir.kernel import Kernel

T = TypeVar("T")

_FUNCTIONS_KEPT, _RECIPES_KEPT = 2048, 1024


class Programs:
    """One device's compiled code. Without a lock, threads may build the same thing twice."""

    def __init__(self, backend: DeviceDriver, device: Any) -> None:
        self.backend, self.device = backend, device
        self.target = DeviceTarget(backend.dialect, backend.limits(device))
        self._functions: OrderedDict[CFunction, Any] = OrderedDict()
        self._library_launch = functools.lru_cache(_RECIPES_KEPT)(self._new_library_launch)
        self._flags = Flags(backend, device)

    def launches(self, kernels: Sequence[Kernel]) -> list[Launch]:
        return self._fitted(
            lambda target: self._launches([kernel_recipe(k, target) for k in kernels])
        )

    def sequences(self, routines: Sequence[ir.Routine], *, by_library: bool) -> list[Launch]:
        """A launch sequence for each routine. With ``by_library``, the backend may do products."""
        signed = {x for whole in routines if by_library for x in private_products(whole)}
        cleared = [x._replace(body=SignClearing(signed).steps(x.body)) for x in routines]

        def build(target: DeviceTarget) -> list[Launch]:
            fused = cleared if target.is_cpu else [with_rows_fused(x, target) for x in cleared]
            built, ours = {}, []
            for step in (step for whole in fused for step in ir.leaves(whole.body)):
                if by_library and isinstance(step, ir.Product):
                    multiply = functools.partial(self.multiply, clear=step.out.array not in signed)
                    built[id(step)] = product_launch(step, multiply)
                else:
                    ours.append(step)
            built.update(zip(map(id, ours), self._launches([_placed(s, target) for s in ours])))
            return [LaunchSequence(whole, built, self.backend, self.device) for whole in fused]

        return self._fitted(build)

    def loop(self, whole: ir.Routine) -> Launch | None:
        def build(target: DeviceTarget) -> Launch | None:
            if (found := in_one_launch(whole, target)) is None:
                return None
            recipe, numbers = found
            (launch,) = self._launches([recipe])
            table = self.backend.from_numpy(np.array(numbers, np.int64), self.device)
            return lambda buffers: launch([*buffers, table])

        return self._fitted(build)

    def members(self, whole: ir.Routine) -> Launch | None:
        def build(target: DeviceTarget) -> Launch | None:
            recipe = by_members(whole, target)
            return None if recipe is None else self._launches([recipe])[0]

        return self._fitted(build)

    def recorded(self, run: Callable[..., Any], arrays: Sequence[Strided]) -> PlanReplay | None:
        return recorded(run, arrays, self.backend, self.device, self._flags)

    def library(self, name: str, result: ArrayType, *arrays: Strided, **params: Any) -> Strided:
        """One of the library's operations, whose result has this type."""
        out = self.backend.empty(*result, self.device)
        if 0 not in out.shape:
            if name == "matmul":
                self.multiply(arrays[0], arrays[1], out)
            else:
                self._fill(name, out, *arrays, **params)
        return out

    def multiply(self, a: Strided, b: Strided, out: Strided, *, clear: bool = True) -> None:
        if not self.backend.multiply(a, b, out):
            self._fill("matmul", out, a, b)
        elif clear and out.dtype.kind == "f":
            self._fill("clear_negative_zeros", out.viewed((math.prod(out.shape),)))

    def _fill(self, name: str, *arrays: Strided, **params: Any) -> None:
        layouts = [(x.shape, x.dtype, x.strides) for x in arrays]
        self._library_launch(name, *layouts, **params)(arrays)

    def _new_library_launch(self, name: str, *layouts: Any, **params: Any) -> Launch:
        operands = [
            ArrayRef(number, shape, dtype, strides or dense_strides(shape))
            for number, (shape, dtype, strides) in enumerate(layouts)
        ]

        def build(target: DeviceTarget) -> Launch:
            recipe = Recipe(target, len(operands))
            RECIPES[name](recipe, *operands, **params)
            return self._launches([recipe])[0]

        return self._fitted(build)

    def _fitted(self, build: Callable[[DeviceTarget], T]) -> T:
        """Builds for the device's groups, and again for smaller ones if the driver asks for it."""
        target = self.target
        while True:
            try:
                return build(target)
            except GroupSizeError as error:
                if not 0 < error.most < target.group_size:
                    raise
                target = target._replace(limits=target.limits._replace(group_size=error.most))

    def _launches(self, recipes: Sequence[Recipe]) -> list[Launch]:
        built = iter(self._functions_of([call for each in recipes for call, _ in each.calls]))
        backend, device, flags = self.backend, self.device, self._flags
        return [
            RecipeLaunch(backend, device, each, [next(built) for _ in each.calls], flags)
            for each in recipes
        ]

    def source(self, kernel: Kernel) -> str:
        calls = kernel_recipe(kernel, self.target).calls
        functions = dict.fromkeys(call.function for call, _ in calls)
        return program_text(self.target.dialect, _named(functions))

    def _functions_of(self, calls: Sequence[KernelCall]) -> list[Any]:
        """The loaded function of each call. Those that are not cached are built together."""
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
        return [found[call.function] for call in calls]

    def _built(self, functions: dict[str, CFunction]) -> Sequence[Any]:
        backend, device, (dialect, limits, _) = self.backend, self.device, self.target
        source = program_text(dialect, functions)
        if not limits.float64 and has_float64(source):
            raise DTypeError(
                f"this computes in float64, which the {backend.name} device {device} lacks",
                "keep it in float32: convert integers with .astype(np.float32) before they meet "
                "a float or a division, pass dtype=np.float32 where arrays are made, and call "
                "np.exp and its kin in place of math.exp, since a Python float is a float64",
            )
        key = hashlib.sha256(f"{limits.identity}{dialect.options}{source}".encode()).hexdigest()
        if binary := disk_cache.read(key):
            try:
                return backend.load(binary, list(functions), device)
            except GroupSizeError:
                raise
            except BackendError:
                pass  # a driver may refuse what an older one made
        binary = backend.build(source, device)
        disk_cache.write(key, binary)
        return backend.load(binary, list(functions), device)


def _placed(step: ir.Leaf, target: DeviceTarget) -> Recipe:
    """The recipe of a routine's step, which starts at the step's offsets in its arrays."""
    recipe = step._accept(LeafRecipes(target))
    recipe.shift([at.offset for at in ir.addresses(step)])
    return recipe


def _named(functions: Iterable[CFunction]) -> dict[str, CFunction]:
    return {f"kernel{i}": function for i, function in enumerate(functions)}
