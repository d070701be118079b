"""NumPy's functions that create, rearrange, search and edit arrays."""
