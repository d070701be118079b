"""Errors, dtypes and trees: what every other layer stands on."""
