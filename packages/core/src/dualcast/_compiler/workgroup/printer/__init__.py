"""Prints a row program as C.

``tiles`` cuts it up, and ``coalesced`` (for GPUs) or ``strips`` (for CPUs) prints the loops over a
tile. ``fused_rows`` prints fused passes over rows, by their ``accesses``. All use ``statements``,
``expressions`` and ``accumulator``, on a ``writer``.
"""
