"""Decompositions: primitives written in other primitives, for backends that lack them.

Importing this fills ``COMPOSED``. A decomposition uses only primitives that are simpler than its
own, so there is no recursion between them, and none copies its operands to the host.
"""

from dualcast._engine.ops.decompositions import arithmetic, data_movement, host, ordering, special

__all__ = ["arithmetic", "data_movement", "host", "ordering", "special"]
