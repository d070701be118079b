"""NumPy's ufuncs, with their keywords and methods."""
