"""NumPy's reductions, statistics, products and polynomials."""
