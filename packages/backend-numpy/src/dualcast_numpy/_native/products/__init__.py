"""Matrix products as native code.

``plan`` chooses how a product is cut up, ``tasks`` builds the functions that the runtime calls, and
those call the routines of ``strips`` for the arithmetic and of ``packing`` for copies.
``lowering`` fills in their tables.
"""

from dualcast_numpy._native.products.lowering import Lowered, Task, lower, prefers_blas

__all__ = ["Lowered", "Task", "lower", "prefers_blas"]
