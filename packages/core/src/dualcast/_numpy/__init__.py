"""NumPy's interface on traced arrays, composed from primitives."""

from dualcast._numpy import elementwise, methods, operators, products, reductions

__all__ = ["elementwise", "products", "reductions"]  # imported for the functions they register

operators.install()
methods.install()
