"""Matrix products (GEMM) as native code.

``plan`` chooses the blocking, and ``tasks`` builds the functions that the runtime calls. Those call
``microkernels`` for the arithmetic, and ``packing`` and ``prefetch`` to move the operands.
``coder`` is their IR builder, and ``lowering`` fills in their tables.
"""

from dualcast_numpy._native.products.lowering import lower

__all__ = ["lower"]
