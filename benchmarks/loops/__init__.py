"""Nine loops as scientists write them, in float64. Each file has one, in three spellings.

``plain`` is Python and NumPy, and is the oracle. ``transcribed`` is ours, line by line: a ``for``
over a fixed range is a ``scan``, any other loop a ``while_loop``, an ``if`` a ``cond``, and a write
stays a write, to a ``copy()`` of the carry, since a body may not change its arguments. The rest are
rewritten for JAX, from the nearest form to the cleverest.
"""

from dataclasses import replace

from ..workload import Group
from . import garch, heat, kalman, lj, rk4, runoff, seidel, softdtw, thomas

_GROUP = Group("the scientific loops", 1.5)
WORKLOADS = [
    replace(module.WORKLOAD, group=_GROUP)
    for module in (runoff, garch, kalman, heat, thomas, seidel, softdtw, lj, rk4)
]
