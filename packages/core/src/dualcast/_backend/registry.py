"""Finds backends through pluggy, and tells which one owns an array."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import pluggy

from dualcast._backend.protocol import API_VERSION, Backend
from dualcast._base.errors import BackendError
from dualcast._base.types import Value
from dualcast._ir.primitive import Primitive

hookimpl = pluggy.HookimplMarker("dualcast")
_hookspec = pluggy.HookspecMarker("dualcast")


class _Hooks:
    @_hookspec
    def dualcast_backend(self) -> Backend | None:
        """Return the plugin's backend."""


class _Registry:
    def __init__(self) -> None:
        self.backends: dict[str, Backend] = {}
        self.failures: dict[str, str] = {}
        self.searched = False
        self.lock = threading.RLock()

    def add(self, backend: Backend) -> None:
        if backend.api_version != API_VERSION:
            raise BackendError(
                f"backend {backend.name!r} speaks protocol {backend.api_version}, "
                f"and this dualcast speaks {API_VERSION}",
                "install matching versions of dualcast and the backend",
            )
        if self.backends.setdefault(backend.name, backend) is not backend:
            raise BackendError(
                f"two backends are named {backend.name!r}", "uninstall or rename one of them"
            )

    def all(self) -> dict[str, Backend]:
        with self.lock:
            if not self.searched:
                self._search()
                self.searched = True
        return self.backends

    def _search(self) -> None:
        from importlib.metadata import entry_points  # slow to import, and needed only here

        manager = pluggy.PluginManager("dualcast")
        manager.add_hookspecs(_Hooks)
        for entry in entry_points(group="dualcast"):
            # Each plugin is loaded and asked alone, so that a broken one leaves the others usable.
            try:
                others = manager.get_plugins()
                manager.register(entry.load(), entry.name)
                for backend in manager.subset_hook_caller("dualcast_backend", others)():
                    self.add(backend)
            except Exception as error:
                self.failures[entry.name] = f"{type(error).__name__}: {error}"

    def missing(self, what: str) -> BackendError:
        usable = ", ".join(self.backends)
        failed = "".join(f"; {name!r} failed with {why}" for name, why in self.failures.items())
        found = f"the usable backends are {usable}" if usable else "no backend is installed"
        return BackendError(
            f"there is no backend for {what}: {found}{failed}",
            "install the backend's package (dualcast-numpy for the CPU; the dualcast-all "
            "bundle includes it)",
        )


_registry = _Registry()
_owners: dict[type, Backend] = {}
_ops: dict[tuple[Backend, Primitive], Callable[..., Value]] = {}


def register_backend(backend: Backend) -> None:
    """Make a backend usable in this process without installing it as a plugin."""
    _registry.all()
    _registry.add(backend)


def backends() -> list[str]:
    """The names of the usable backends."""
    return list(_registry.all())


def find_device(name: str) -> tuple[Backend, Any]:
    """The backend and device for ``"name"`` or ``"name:index"``."""
    backend_name, _, index = str(name).partition(":")
    backend = _registry.all().get(backend_name)
    if backend is None:
        raise _registry.missing(f"the device {name!r}")
    devices = backend.devices()
    if not (index or "0").isdecimal() or int(index or 0) >= len(devices):
        raise BackendError(
            f"there is no device {name!r}: {backend_name} has {len(devices)}",
            f"use {backend_name!r}, or '{backend_name}:i' with i below {len(devices)}",
        )
    return backend, devices[int(index or 0)]


def owner_of(kind: type) -> Backend | None:
    """The backend whose arrays have this type, if any."""
    if kind not in _owners:
        for backend in _registry.all().values():
            if issubclass(kind, backend.array_types):
                _owners[kind] = backend
                break
    return _owners.get(kind)


def backend_of(values: Iterable[Value]) -> Backend:
    """The one backend that holds these arrays. NumPy scalars go along with any backend."""
    found = None
    for value in values:
        if isinstance(value, np.generic):
            continue
        backend = _owners.get(type(value)) or _require_owner(type(value))
        if found is not None and backend is not found:
            raise BackendError(
                f"arrays on {found.name} and on {backend.name} meet in one operation",
                "move them to one device with dc.to_device",
            )
        found = backend
    return found or _owners.get(np.ndarray) or _require_owner(np.ndarray)


def _require_owner(kind: type) -> Backend:
    backend = owner_of(kind)
    if backend is None:
        raise _registry.missing(f"arrays of type {kind.__module__}.{kind.__qualname__}")
    return backend


def op_for(backend: Backend, primitive: Primitive) -> Callable[..., Value]:
    """The backend's function for a primitive."""
    function = _ops.get((backend, primitive))
    if function is None:
        function = backend.op(primitive)
        if function is None:
            raise BackendError(
                f"the {backend.name} backend has no operation {primitive.name!r}",
                "run this on another device, or add the operation to the backend",
            )
        _ops[backend, primitive] = function
    return function
