"""Rules for the primitives that hold graphs: calls, branches, loops, kernels."""

from dualcast._compiler import devices
from dualcast._control import (
    branches,
    calls,
    checks,
    collectives,
    constants,
    custom,
    host,
    kernels,
    loops,
    scans,
)
from dualcast._ops import composed

# Each supplies something to a lower layer: rules, or the operations of devices.
__all__ = [
    "branches",
    "calls",
    "checks",
    "collectives",
    "composed",
    "constants",
    "custom",
    "devices",
    "host",
    "kernels",
    "loops",
    "scans",
]
