"""Rules for the primitives that hold graphs: calls, branches, loops, kernels."""

from dualcast._compiler import devices
from dualcast._control import calls, checks, collectives, custom, host, kernels, loops, scans
from dualcast._ops import composed

# Each supplies something to a lower layer: rules, or the operations of devices.
__all__ = [
    "calls",
    "checks",
    "collectives",
    "composed",
    "custom",
    "devices",
    "host",
    "kernels",
    "loops",
    "scans",
]
