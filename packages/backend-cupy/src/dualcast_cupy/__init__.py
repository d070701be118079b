"""The CUDA backend of dualcast. It is found as a plugin, and has no interface of its own."""

from dualcast.extend import Backend, hookimpl
from dualcast_cupy._backend import CuPyBackend

__all__ = ["dualcast_backend"]


@hookimpl
def dualcast_backend() -> Backend:
    return CuPyBackend()
