"""Derivative and batching rules for the loop primitives."""
