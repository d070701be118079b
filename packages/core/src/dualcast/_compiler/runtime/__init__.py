"""Runs the kernels of a compiled graph, one by one or joined into routines."""
