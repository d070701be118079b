"""Runs decompositions on the host, for the primitives that its backend lacks."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from dualcast._backend.array_api import ArrayAPIBackend
from dualcast._backend.places import COMPOSED, at
from dualcast._backend.protocol import Backend
from dualcast._backend.registry import HOST, no_operation, registry
from dualcast._base.types import Value
from dualcast._engine.levels import outside_transforms
from dualcast._ir.primitive import Primitive


def _with_decomposition(
    backend: Backend, primitive: Primitive, function: Callable[..., Value] | None = None
) -> Callable[..., Value]:
    """The host's ``function`` for a primitive, or its decomposition where that declines."""
    composed = COMPOSED.get(primitive)

    def run(*args: Value, **params: Any) -> Value:
        out = NotImplemented if function is None else function(*args, **params)
        if out is NotImplemented and composed is not None:
            with outside_transforms(), at(None):
                out = composed(*args, **params)
        if out is NotImplemented:
            raise no_operation(backend, primitive, f" for {args[0].dtype}")
        return out if out.shape else out[()]  # on the host, a value with no axes is a scalar

    return run


class PlainHost(ArrayAPIBackend):
    """The host's backend where dualcast-numpy is not installed. Every device needs one for scalars.

    It has NumPy's standard functions, and decompositions for the rest.
    """

    def __init__(self) -> None:
        super().__init__(HOST, np)

    def op(self, primitive: Primitive) -> Callable[..., Value]:
        return _with_decomposition(self, primitive, super().op(primitive))


registry.plain_host, registry.decomposed = PlainHost, _with_decomposition
