"""The statements of a ``routine.Nest``: sequential scalar code with loops, branches and memory.

Arithmetic is a kernel's ``Compute``, with one more operation: ``muladd(a, b, c)``, which may round
once or twice. A register is assigned once, and is visible until its block ends. Offsets count
elements, and are in range. No two arrays overlap, unless the nest only reads both.
"""

from dualcast._ir.nest import (
    TAPE_BITS,
    TYPICAL_TRIPS,
    Block,
    Copy,
    Element,
    Escape,
    Fail,
    For,
    If,
    Read,
    Reserve,
    Run,
    Size,
    Statement,
    Swap,
    While,
    Window,
    Write,
    elements,
    walk,
)

__all__ = [
    "TAPE_BITS",
    "TYPICAL_TRIPS",
    "Block",
    "Copy",
    "Element",
    "Escape",
    "Fail",
    "For",
    "If",
    "Read",
    "Reserve",
    "Run",
    "Size",
    "Statement",
    "Swap",
    "While",
    "Window",
    "Write",
    "elements",
    "walk",
]
