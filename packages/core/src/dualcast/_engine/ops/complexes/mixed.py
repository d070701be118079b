"""Python's own arithmetic between a real number and a complex one.

NumPy first gives the real one an imaginary part of 0.0, and so did Python before 3.14. Later ones
do not, so ``1 - complex(2)`` is ``-1 - 0j``, which lies on the other side of a branch cut.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from dualcast._base.bytecode.versions import MIXED_COMPLEX_ARITHMETIC
from dualcast._base.types import DType, Value, is_complex, real_dtype
from dualcast._engine.complex_pairs import paired, parts, partwise
from dualcast._engine.ops import scalar as s
from dualcast._engine.ops.chain import add, cast

_ROWS: dict[Any, Any] = {
    np.add: add,
    np.subtract: s.subtract,
    np.multiply: s.multiply,
    np.divide: s.divide,
}


def is_mixed(ufunc: np.ufunc, kinds: list[str]) -> bool:
    """Whether Python numbers of these dtype kinds need :func:`mixed`."""
    return MIXED_COMPLEX_ARITHMETIC and ufunc in _ROWS and kinds.count("c") == 1


def mixed(ufunc: np.ufunc, a: Value, b: Value, dtype: DType) -> Value:
    """The result, of a complex ``dtype``, for two scalars of which one is complex."""
    row = _ROWS[ufunc]
    a, b = [cast(x, dtype if is_complex(x) else real_dtype(dtype)) for x in (a, b)]
    if ufunc is np.multiply and is_complex(b):
        a, b = b, a
    if is_complex(b):
        return row(paired(a, a.dtype.type(-0.0)), b)  # adding -0.0 changes no number
    if ufunc in (np.multiply, np.divide):
        return partwise(lambda part: row(part, b), a)
    x, y = parts(a)
    return paired(row(x, b), y)
