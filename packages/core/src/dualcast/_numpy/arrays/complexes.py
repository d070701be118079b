"""The parts of complex arrays: ``real``, ``imag`` and ``angle``."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from dualcast._base.errors import DTypeError
from dualcast._base.types import Value, is_complex
from dualcast._engine.complex_pairs import paired, parts
from dualcast._engine.handles import Traced, handle
from dualcast._engine.state.cells import State
from dualcast._numpy.arrays.creation import zeros_like
from dualcast._numpy.dispatch import implements
from dualcast._numpy.views import as_handle


def _part(z: Traced, index: int) -> Traced:
    """As in NumPy, a view: a write to it reaches the complex array."""
    if z._is_scalar():
        return handle(parts(z._now)[index], z._weak)

    def write(old: Value, new: Value) -> Value:
        real, imag = parts(old)
        return paired(real, new) if index else paired(new, imag)

    return z._view_type(z, lambda value: parts(value)[index], write)


@implements(np.real)
def real(val: Any) -> Any:
    z = as_handle(val)
    return _part(z, 0) if is_complex(z) else z


@implements(np.imag)
def imag(val: Any) -> Any:
    z = as_handle(val)
    if is_complex(z):
        return _part(z, 1)
    result = zeros_like(z)
    result._zero_dim_array, result._weak = False, z._weak
    result._read_only = "the imaginary part of a real array"
    return result


@implements(np.angle)
def angle(z: Any, deg: bool = False) -> Any:
    z = as_handle(z)
    radians = np.arctan2(imag(z) if is_complex(z) else 0, real(z))
    return radians * (180 / math.pi) if deg else radians


@implements(np.real_if_close)
def real_if_close(a: Any, tol: float = 100) -> Any:
    """Its dtype depends on the values, so they must be known."""
    z = as_handle(a)
    if not is_complex(z):
        return z
    limit = tol * np.finfo(z.dtype).eps if tol > 1 else tol
    return real(z) if np.all(abs(imag(z)) < limit) else z


def _attribute(part: Callable[[Any], Any]) -> property:
    def assign(self: Traced, new: Any) -> None:
        if self._is_scalar():
            raise DTypeError(
                f"the .{part.__name__} of a scalar cannot be assigned to", "write z = x + 1j * y"
            )
        part(self)[...] = new

    return property(part, assign)


def _cell_attribute(name: str) -> property:
    def assign(self: State, new: Any) -> None:
        contents = as_handle(self).copy()
        contents._zero_dim_array = True
        setattr(contents, name, new)
        self.value = contents

    return property(lambda self: getattr(self.value, name), assign)


for _function in (real, imag):
    setattr(Traced, _function.__name__, _attribute(_function))
    setattr(State, _function.__name__, _cell_attribute(_function.__name__))
