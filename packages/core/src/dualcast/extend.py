"""What a backend needs from core."""

from dualcast._backend.protocol import API_VERSION, Backend
from dualcast._backend.registry import hookimpl, register_backend
from dualcast._ir.primitive import Primitive
from dualcast._ops.structure import Key, as_index

__all__ = [
    "API_VERSION",
    "Backend",
    "Key",
    "Primitive",
    "as_index",
    "hookimpl",
    "register_backend",
]
