"""Looks for signs of a wrong slope in Python's own comparisons, as they run."""
