"""The host's backend where dualcast-numpy is not installed. Every device needs one for scalars."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from dualcast._backend.array_api import ArrayAPIBackend
from dualcast._backend.places import COMPOSED, at
from dualcast._backend.registry import HOST, no_operation, registry
from dualcast._base.types import Value
from dualcast._engine.levels import outside_transforms
from dualcast._ir.primitive import Primitive


class PlainHost(ArrayAPIBackend):
    """NumPy's standard functions, and compositions for the rest."""

    def __init__(self) -> None:
        super().__init__(HOST, np)

    def op(self, primitive: Primitive) -> Callable[..., Value]:
        function, composed = super().op(primitive), COMPOSED.get(primitive)

        def run(*args: Value, **params: Any) -> Value:
            out = NotImplemented if function is None else function(*args, **params)
            if out is NotImplemented and composed is not None:
                with outside_transforms(), at(None):
                    out = composed(*args, **params)
            if out is NotImplemented:
                raise no_operation(self, primitive, f" for {args[0].dtype}")
            return out if out.shape else out[()]  # on the host, a value with no axes is a scalar

        return run


registry.plain_host = PlainHost
