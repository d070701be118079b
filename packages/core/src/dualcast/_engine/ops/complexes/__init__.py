"""The primitives on complex values, each in terms of real primitives on their parts."""

from dualcast._engine.ops.complexes import ordering
from dualcast._engine.ops.complexes.arithmetic import (
    conj,
    imag,
    real,
    reciprocal,
    scaled,
    whole_derivatives,
)

__all__ = ["conj", "imag", "ordering", "real", "reciprocal", "scaled", "whole_derivatives"]
