"""NumPy's interface on traced arrays, composed from primitives."""

from dualcast._numpy import elementwise, methods, operators, products, samples, statistics

__all__ = ["elementwise", "products", "samples", "statistics"]  # they register their functions

operators.install()
methods.install()
