"""The recipe for each kind of leaf step, whichever way its routine is run."""

from __future__ import annotations

from typing import NamedTuple

from dualcast._compiler.views import dense_strides
from dualcast._compiler.workgroup.library.products import matmul
from dualcast._compiler.workgroup.printer.writer import DeviceTarget
from dualcast._compiler.workgroup.recipes import ArrayRef, Recipe, kernel_recipe
from dualcast._compiler.workgroup.row_fusion import FusedCall
from dualcast._ir.routine import Call, Product


class LeafRecipes(NamedTuple):
    """A leaf visitor. Each recipe takes the arrays of its step's addresses, without the offsets."""

    target: DeviceTarget

    def call(self, step: Call) -> Recipe:
        if not isinstance(step, FusedCall):
            return kernel_recipe(step.kernel, self.target)
        recipe, pairs = (
            Recipe(self.target, len(step.buffers)),
            zip(step.buffers, step.kernel.buffers),
        )
        recipe.run_passes(step.fused, {at.array: buffer.written for at, buffer in pairs})
        return recipe

    def product(self, step: Product) -> Recipe:
        recipe = Recipe(self.target, 3)
        (*batch, rows, columns), dtype = step.shape, step.out.array.dtype
        a = ArrayRef(0, (*batch, rows, step.depth), dtype, step.a_strides)
        b = ArrayRef(1, (*batch, step.depth, columns), dtype, step.b_strides)
        matmul(recipe, ArrayRef(2, step.shape, dtype, dense_strides(step.shape)), a, b)
        return recipe
