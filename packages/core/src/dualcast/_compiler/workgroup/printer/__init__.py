"""Prints a row program as C."""
