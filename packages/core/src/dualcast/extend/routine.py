"""A routine: kernels, matrix products and loops over them, for a backend to run in one call.

An array is named by a variable. It is an argument of the routine, a cursor of a loop, or else a
temporary: dense memory of the variable's type, which the backend provides. A temporary that only
a loop's body uses carries nothing from one trip to the next. Offsets and strides count elements.
"""

from dualcast._ir.routine import (
    Address,
    Call,
    Cursor,
    Loop,
    Nest,
    Product,
    Routine,
    Step,
    Steps,
    addresses,
    walk,
    written,
)

__all__ = [
    "Address",
    "Call",
    "Cursor",
    "Loop",
    "Nest",
    "Product",
    "Routine",
    "Step",
    "Steps",
    "addresses",
    "walk",
    "written",
]
