"""The row program: the one kernel form, which each backend lowers to its own code.

A kernel visits every element of a static iteration space. The outer axes, its *rows*, are
independent. Each row runs a prologue once, and then a loop over the last axis. Statements work on
scalar registers, which are assigned once. Memory is a list of buffers, addressed by affine forms.

A backend may run elements in any order and in any groups, provided that the order in which it
combines a :class:`Reduce` depends on nothing but the kernel and the device.
"""

from dualcast._ir.kernel import (
    Affine,
    Block,
    Buffer,
    Check,
    Compute,
    Kernel,
    Load,
    Position,
    Reduce,
    Statement,
    Store,
    Subscript,
    When,
    While,
    defined,
    operands,
    walk,
)

__all__ = [
    "Affine",
    "Block",
    "Buffer",
    "Check",
    "Compute",
    "Kernel",
    "Load",
    "Position",
    "Reduce",
    "Statement",
    "Store",
    "Subscript",
    "When",
    "While",
    "defined",
    "operands",
    "walk",
]
