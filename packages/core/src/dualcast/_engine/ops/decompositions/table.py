"""Registers decompositions in ``COMPOSED``."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from dualcast._backend.places import COMPOSED
from dualcast._base.types import DType, Formula, Value
from dualcast._engine.ops.chain import Scalar, cast
from dualcast._ir.primitive import Primitive

_HALF, _SINGLE = np.dtype(np.float16), np.dtype(np.float32)
_formulas: dict[tuple[Primitive, str], Formula] = {}


def composes(primitive: Primitive, kinds: str = "biuf") -> Callable[[Formula], Formula]:
    """Decorator: the function is ``primitive`` for a first operand of these dtype kinds."""

    def enter(formula: Formula) -> Formula:
        _formulas.update({(primitive, kind): formula for kind in kinds})
        offer(primitive)
        return formula

    return enter


def offer(primitive: Primitive) -> None:
    """Register a primitive. It gives ``NotImplemented`` for a dtype that has no formula."""

    def apply(*args: Value, **params: Any) -> Value:
        dtype: DType = args[0].dtype
        with np.errstate(all="ignore"):  # both sides of a select are computed
            if dtype == _HALF and isinstance(primitive, Scalar):
                return _in_single_precision(primitive, args)
            formula = _formulas.get((primitive, dtype.kind))
            return NotImplemented if formula is None else formula(*args, **params)

    COMPOSED[primitive] = apply


def _in_single_precision(row: Scalar, args: tuple[Value, ...]) -> Value:
    out = row(*[cast(arg, _SINGLE) for arg in args])
    return cast(out, _HALF) if out.dtype == _SINGLE else out
