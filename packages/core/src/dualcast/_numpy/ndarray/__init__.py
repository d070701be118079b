"""The operators and methods of an ndarray, on traced arrays and on cells."""
