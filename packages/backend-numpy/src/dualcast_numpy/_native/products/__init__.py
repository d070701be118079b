"""Matrix products as native code.

``plan`` chooses how a product is cut up, ``tasks`` builds the functions that the runtime calls, and
those call the subroutines of ``strips`` for the arithmetic and of ``packing`` for copies.
``lowering`` fills in their tables.
"""

from dualcast_numpy._native.products.lowering import lower

__all__ = ["lower"]
