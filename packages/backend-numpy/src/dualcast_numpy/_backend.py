"""The backend object."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from dualcast.extend import Backend, Primitive
from dualcast_numpy._eager import Array, find_op


class NumpyBackend(Backend):
    name = "numpy"
    array_types = (np.ndarray, np.generic)

    def devices(self) -> Sequence[str]:
        return ["cpu"]

    def device_of(self, array: Array) -> str:
        return "cpu"

    def from_numpy(self, array: Array, device: str) -> Array:
        return np.array(array, order="C")

    def to_numpy(self, array: Array) -> Array:
        return np.asarray(array)

    def op(self, primitive: Primitive) -> Callable[..., Any] | None:
        return find_op(primitive.name)
