"""Vector math: each function as a branch-free scalar graph over the basic primitives.

The definitions are plain Python on tracers, written once for float32 and float64 and for every
backend. Results are within 4 ULP over the whole range, and are C's at infinities, NaN and signed
zeros. They count on IEEE arithmetic as written: no reassociation and no contraction.
"""

from __future__ import annotations

import functools
from collections.abc import Callable

import numpy as np

from dualcast._base.types import ArrayType, DType, Value
from dualcast._compiler.math import (
    division,
    error_function,
    exponential,
    logarithm,
    powers,
    trigonometric,
)
from dualcast._compiler.math.primitives import fma, libm
from dualcast._engine.ops import scalar
from dualcast._engine.ops.chain import select
from dualcast._engine.ops.composite import COMPOSITES
from dualcast._engine.ops.special.error_function import GAUSSIANS
from dualcast._engine.ops.special.formula_utils import multiply_add
from dualcast._engine.ops.special.gamma import log_gamma_of_positive
from dualcast._engine.stage import trace_closed
from dualcast._ir.graph import Graph


def _lgamma(x: Value) -> Value:
    return select(scalar.less(0, x), log_gamma_of_positive(x), libm(x, function="lgamma"))


_DEFINITIONS: dict[str, Callable[..., Value]] = {
    "exp": exponential.exp,
    "exp2": exponential.exp2,
    "expm1": exponential.expm1,
    "logistic": exponential.logistic,
    "sinh": exponential.sinh,
    "cosh": exponential.cosh,
    "tanh": exponential.tanh,
    "log": logarithm.log,
    "log2": logarithm.log2,
    "log10": logarithm.log10,
    "log1p": logarithm.log1p,
    "logaddexp": logarithm.logaddexp,
    "arcsinh": logarithm.arcsinh,
    "arccosh": logarithm.arccosh,
    "arctanh": logarithm.arctanh,
    "power": powers.power,
    "cbrt": powers.cbrt,
    "hypot": powers.hypot,
    "sin": trigonometric.sin,
    "cos": trigonometric.cos,
    "tan": trigonometric.tan,
    "arcsin": trigonometric.arcsin,
    "arccos": trigonometric.arccos,
    "arctan": trigonometric.arctan,
    "arctan2": trigonometric.arctan2,
    "erf": error_function.erf,
    "erfc": error_function.erfc,
    "fmod": division.fmod,
    "remainder": division.remainder,
    "floor_divide": division.floor_divide,
    "lgamma": _lgamma,
    "gamma": functools.partial(libm, function="tgamma"),
    # The composites that a kernel can do better than by their formulas.
    multiply_add.name: fma,
    **{
        row.name: functools.partial(error_function.exp_of_square, rate=rate)
        for row, rate in GAUSSIANS.items()
    },
}


@functools.cache
def definition(name: str, dtype: DType) -> Graph | None:
    """The scalar graph of primitive ``name`` in float32 or float64; None if it is a basic one.

    The graph holds only basic primitives and those of :mod:`.primitives`, except that the
    special functions may hold any other elementwise primitive.
    """
    dtype = np.dtype(dtype)
    if not (name in _DEFINITIONS or name in COMPOSITES) or dtype not in (np.float32, np.float64):
        return None
    row = COMPOSITES.get(name) or getattr(scalar, name)
    formula = _DEFINITIONS.get(name) or row.formula
    return trace_closed(lambda *args: [formula(*args)], [ArrayType((), dtype)] * len(row.slopes))
