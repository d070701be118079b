"""Evaluation, derivative and batching rules for the primitives that hold graphs or callables.

These are calls, branches, loops, kernels and custom rules, which ``_engine/ops/higher_order.py``
declares. Each rule transforms the graphs inside with the functions of ``derived``, and binds the
same primitive on the results.
"""

# ruff: noqa: F401  (importing each registers rules, or devices' operations, with a lower layer)
from dualcast._compiler import eager_devices
from dualcast._control import branches, calls, collectives, custom, deferred_errors, host, kernels
from dualcast._control.loops import scan, while_loop
from dualcast._engine.ops import decompositions
