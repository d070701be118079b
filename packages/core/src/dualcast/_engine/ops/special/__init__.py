"""Special functions, as composites. Importing this defines those that ``scalar`` declares."""

from dualcast._engine.ops.special import bessel, error_function, gamma, logarithmic

__all__ = ["bessel", "error_function", "gamma", "logarithmic"]
