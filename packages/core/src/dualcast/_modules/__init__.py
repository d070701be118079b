"""``Module`` and the search for its parameters, ``dualcast.random``, and ``save`` and ``load``."""
