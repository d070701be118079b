"""Automatic differentiation for plain NumPy code with branches, loops and state."""
