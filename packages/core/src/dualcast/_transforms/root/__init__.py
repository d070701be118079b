"""``root``, and implicit differentiation."""
