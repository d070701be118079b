"""Prints a row program as C.

``tiles`` cuts it up, and ``coalesced`` (for GPUs) or ``strips`` (for CPUs) prints the loops over a
tile. Both use ``statements``, ``expressions`` and ``accumulator``, on a ``writer``.
"""
