"""Primitives written in other primitives, for backends that lack them.

Importing this fills ``COMPOSED``. A composition uses only primitives that are simpler than its
own, so none calls another in a circle, and none takes its operands to the host.
"""

from dualcast._engine.ops.decompositions import arithmetic, data_movement, host, ordering, special

__all__ = ["arithmetic", "data_movement", "host", "ordering", "special"]
