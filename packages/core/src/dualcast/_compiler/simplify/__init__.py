"""Algebraic simplification, inlining and common-subexpression elimination."""
