"""``broadcast``, ``elementwise`` and ``explain``."""
