"""NumPy's interface on traced arrays, composed from primitives."""

from dualcast._numpy import elementwise, methods, operators, products, samples, statistics

# isort: split
from dualcast._numpy import linalg

__all__ = [
    "elementwise",
    "linalg",
    "products",
    "samples",
    "statistics",
]  # they register their functions

operators.install()
methods.install()
