"""NumPy's interface on traced arrays, composed from primitives."""
