"""``cond``, ``while_loop`` and ``scan``."""
