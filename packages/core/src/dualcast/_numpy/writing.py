"""NumPy's functions that change an array in place."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from dualcast._base.errors import ShapeError
from dualcast._numpy.creating import new_array
from dualcast._numpy.dispatch import implements
from dualcast._numpy.outputs import store_into
from dualcast._numpy.promotion import as_dtype, operand, result_dtype, value_of
from dualcast._ops.structure import reshape_to
from dualcast._trace.handles import Traced


@implements(np.copyto)
def copyto(dst: Any, src: Any, *, where: Any = True) -> None:
    source = operand(src)
    value = as_dtype(source, result_dtype([operand(dst), source]))
    store_into(dst, new_array(value), "copyto", where)


@implements(np.fill_diagonal)
def fill_diagonal(a: Any, val: Any) -> None:
    if a.ndim < 2 or (a.ndim > 2 and len(set(a.shape)) > 1):
        raise ShapeError(f"an array of shape {a.shape} has no main diagonal", "pass a matrix")
    a[(np.arange(min(a.shape)),) * a.ndim] = val


class FlatIterator:
    """``x.flat``: the elements in C order. Unlike a reshape, it writes through in any layout."""

    def __init__(self, base: Traced) -> None:
        self.base = new_array(base._now) if base._is_scalar() else base

    def copy(self) -> Any:
        return new_array(reshape_to(self.base._now, (len(self),)))

    def __len__(self) -> int:
        return math.prod(self.base.shape)

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(len(self)))

    def __getitem__(self, index: Any) -> Any:
        return self.copy()[index]

    def __setitem__(self, index: Any, new: Any) -> None:
        flat = self.copy()
        flat[index] = new
        self.base._assign(reshape_to(value_of(flat), self.base.shape))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return self.copy().__array__(dtype, copy)

    def __eq__(self, other: object) -> Any:
        return self.copy() == other

    def __ne__(self, other: object) -> Any:
        return self.copy() != other
