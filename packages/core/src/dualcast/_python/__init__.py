"""The lifter: turns a scalar Python function, with its branches and loops, into a graph.

It interprets bytecode, so it needs no source, runs none of the user's code, and sees an effect
before it happens. Whatever it does not model, it refuses with :class:`CannotLift`.

``decode`` normalises the bytecode. ``machine`` runs it, through ``instructions``, ``loops`` and
``calls``, on the ``models`` of Python's values. ``paths`` and ``states`` split and merge the
elements at branches. ``reads`` logs all that comes from outside, for the cache in ``kernel``.
"""

from dualcast._python.kernel import BoundKernel, lift, lift_call
from dualcast._python.standins import asks_for_types, differentiable_math, reaches_transform
from dualcast._python.unfused import as_python
from dualcast._python.values.failures import KernelLimitError
from dualcast._python.values.models import CannotLift

__all__ = [
    "BoundKernel",
    "CannotLift",
    "KernelLimitError",
    "as_python",
    "asks_for_types",
    "differentiable_math",
    "lift",
    "lift_call",
    "reaches_transform",
]
