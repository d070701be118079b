"""The CPU backend of dualcast. It is found as a plugin, and has no interface of its own."""

from importlib.util import find_spec as _find_spec

from dualcast import extend as _extend
from dualcast_numpy import _backend, _eager_backend

__all__ = ["dualcast_backend"]


@_extend.hookimpl
def dualcast_backend() -> _extend.Backend:
    """The hook that dualcast calls, once in a process."""
    return _backend.NumpyBackend() if _find_spec("llvmlite") else _eager_backend.WithoutCompiler()
