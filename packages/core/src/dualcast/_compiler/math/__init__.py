"""Vector math: each function as a branch-free scalar graph over the basic primitives.

The definitions are plain Python on tracers, written once for float32 and float64 and for every
backend. Results are within 4 ULP over the whole range, and are C's at infinities, NaN and signed
zeros. They count on IEEE arithmetic as written: no reassociation and no contraction.
"""

from __future__ import annotations

import functools

import numpy as np

from dualcast._base.types import ArrayType, DType, Formula, Value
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


#: Each has the name of the primitive that it defines.
_NAMESAKES: list[Formula] = [
    *(exponential.exp, exponential.exp2, exponential.expm1, exponential.logistic),
    *(exponential.sinh, exponential.cosh, exponential.tanh),
    *(logarithm.log, logarithm.log2, logarithm.log10, logarithm.log1p, logarithm.logaddexp),
    *(logarithm.arcsinh, logarithm.arccosh, logarithm.arctanh),
    *(powers.power, powers.cbrt, powers.hypot),
    *(trigonometric.sin, trigonometric.cos, trigonometric.tan),
    *(trigonometric.arcsin, trigonometric.arccos, trigonometric.arctan, trigonometric.arctan2),
    *(error_function.erf, error_function.erfc),
    *(division.fmod, division.remainder, division.floor_divide),
]
_DEFINITIONS: dict[str, Formula] = {
    **{formula.__name__: formula for formula in _NAMESAKES},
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
