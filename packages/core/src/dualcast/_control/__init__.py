"""Rules for the primitives that hold graphs: calls, branches, loops, kernels."""

from dualcast._control import calls, checks, collectives, custom, host, kernels, loops, scans

__all__ = [
    "calls",
    "checks",
    "collectives",
    "custom",
    "host",
    "kernels",
    "loops",
    "scans",
]  # each defines rules
