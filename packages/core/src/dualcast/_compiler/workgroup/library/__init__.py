"""Dedicated kernels for the primitives that are not row programs.

Each is a function ``f(recipe, out, *operands, **params)`` that adds its calls to the recipe. The
output is dense, and never empty.
"""

from collections.abc import Callable

from dualcast._compiler.workgroup.library import cumsum_argmax, products, scattering, sorting

RECIPES: dict[str, Callable[..., None]] = {
    "argmax": cumsum_argmax.argmax,
    "argmin": cumsum_argmax.argmin,
    "argsort": sorting.argsort,
    "clear_negative_zeros": products.clear_negative_zeros,
    "copy": lambda recipe, out, x: recipe.map(out, [x]),
    "cumsum": cumsum_argmax.cumsum,
    "matmul": products.matmul,
    "scatter": scattering.scatter,
}
