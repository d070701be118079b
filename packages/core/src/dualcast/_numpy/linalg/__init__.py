"""``numpy.linalg`` on traced arrays."""

from dualcast._numpy.linalg import decompositions, norms, products, systems

__all__ = ["decompositions", "norms", "products", "systems"]  # they register their functions
