"""The CPU backend of dualcast. It is found as a plugin, and has no interface of its own."""

from dualcast import extend as _extend
from dualcast_numpy import _backend

__all__ = ["dualcast_backend"]


@_extend.hookimpl
def dualcast_backend() -> _extend.Backend:
    """The hook that dualcast calls, once in a process."""
    return _backend.NumpyBackend()
