"""Rules for the primitives that hold graphs: calls, branches, loops, kernels."""

# ruff: noqa: F401  (each supplies a lower layer with rules, or with the operations of devices)
from dualcast._compiler import eager_devices
from dualcast._control import (
    branches,
    calls,
    collectives,
    constants,
    custom,
    deferred_errors,
    host,
    kernels,
)
from dualcast._control.loops import scan, while_loop
from dualcast._engine.ops import decompositions
