"""Calls of the functions in ``mathlib`` and ``cmathlib``, for the lifter and the stand-ins."""

from __future__ import annotations

import cmath
import math
from collections.abc import Sequence
from types import BuiltinFunctionType, ModuleType
from typing import Any

from dualcast._base.bytecode.versions import MATH_MODULES
from dualcast._base.trees import map_leaves
from dualcast._base.types import DType, complex_dtype
from dualcast._checks.strict.operations import watch_formula
from dualcast._engine.ops.scalar import equal
from dualcast._python.operations import cmathlib, mathlib
from dualcast._python.operations.arithmetic import require_finite_length
from dualcast._python.values.context import LiftContext
from dualcast._python.values.kinds import is_widened, number, value_in
from dualcast._python.values.models import CannotLift, Item

FUNCTIONS = mathlib.FUNCTIONS | cmathlib.FUNCTIONS


def is_from_math(value: Any) -> bool:
    """Whether it is a function of ``math`` or ``cmath``."""
    owner = value.__self__ if isinstance(value, BuiltinFunctionType) else None
    return type(owner) is ModuleType and owner in MATH_MODULES


def argument_dtype(function: Any, precision: DType) -> DType:
    """The dtype in which one of :data:`FUNCTIONS` takes its arguments."""
    takes_complex = function in cmathlib.FUNCTIONS and function is not cmath.rect
    return complex_dtype(precision) if takes_complex else precision


def call_math(cx: LiftContext, function: Any, args: Sequence[Item]) -> Item:
    """One of :data:`FUNCTIONS`, on numbers that are not all constants. It raises as Python's does.

    The result is a Python number, whatever the function was given.
    """
    name, entry = function.__name__, FUNCTIONS[function]
    if len(args) not in entry.arities:
        raise CannotLift(f"it calls {function.__module__}.{name} with {len(args)} arguments")
    values = [value_in(x, argument_dtype(function, cx.double)) for x in args]
    if entry.undefined is not None:
        cx.fail(entry.undefined(*values), ValueError, "math domain error")
    if entry.overflows is not None:
        cx.fail(entry.overflows(*values), OverflowError, "math range error")
    if function is math.log and len(values) == 2:
        cx.fail(equal(values[1], 1), ZeroDivisionError, "division by zero")
    with cx.masking():
        result = watch_formula(name, entry.formula, *values)
    if function is cmath.polar:
        require_finite_length(cx, values[0])
    widened = any(is_widened([x]) for x in args)
    return map_leaves(lambda value: number(value, python=True, widened=widened), result)
