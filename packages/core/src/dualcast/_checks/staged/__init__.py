"""Looks for signs of a wrong slope in graphs: kernels, loops and compiled calls."""
