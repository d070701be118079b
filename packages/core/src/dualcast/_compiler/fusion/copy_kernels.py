"""Kernels that only move elements."""

from __future__ import annotations

import numpy as np

from dualcast._base.types import ArrayType, DType, Shape
from dualcast._compiler.fusion.loop_order import arranged
from dualcast._compiler.kernel_ops import LOAD_COST
from dualcast._compiler.views import dense_strides
from dualcast._ir.graph import Var
from dualcast._ir.kernel import Affine, Buffer, Kernel, Load, Store


def copy_kernel(shape: Shape, dtype: DType, strides: Shape, offset: int) -> Kernel:
    """Its buffers are the source and the copy. The shape must not be empty."""
    axes = [axis for axis, n in enumerate(shape) if n != 1]
    source = Affine(offset, tuple(strides[axis] for axis in axes))
    target = Affine(0, tuple(dense_strides(shape)[axis] for axis in axes))
    nest, forms = arranged(tuple(shape[axis] for axis in axes), [source], [target])
    value = Var(ArrayType((), dtype))
    body = Load(value, 0, forms[source]), Store(1, forms[target], value)
    buffers = Buffer(dtype, written=False), Buffer(dtype, written=True)
    return Kernel(buffers, nest[:-1], nest[-1], (), body, 2 * LOAD_COST)


def fill_kernel(value: np.generic) -> Kernel:
    """Stores one number."""
    body = (Store(0, Affine(0, (0,)), value),)
    return Kernel((Buffer(value.dtype, written=True),), (), 1, (), body, 1)
