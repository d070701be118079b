"""Primitives, graphs and kernels as plain data."""
