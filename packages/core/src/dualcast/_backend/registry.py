"""The known backends and their devices, and which of them owns an array."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from dualcast._backend import plugins
from dualcast._backend.places import COMPOSED, Place, here, is_uniform, place_of
from dualcast._backend.protocol import Backend
from dualcast._base.errors import BackendError
from dualcast._base.scopes import lock_before_fork
from dualcast._base.types import Value
from dualcast._ir.primitive import Primitive

HOST = "numpy"
_FIX = "mend that, or use one of dc.backends()"


class Plugin(NamedTuple):
    """A plugin's name, its backend if it gave one, and why it cannot be used, if it cannot."""

    name: str
    backend: Backend | None
    problem: str | None


class _Registry:
    #: Higher layers set these factories, which depend on them.
    new_place: Callable[..., Place]
    plain_host: Callable[[], Backend]
    decomposed: Callable[[Backend, Primitive], Callable[..., Value]]

    def __init__(self) -> None:
        self.backends: dict[str, Backend] = {}
        self.failures: list[Plugin] = []
        self.places: dict[tuple[Backend, int], Place] = {}
        #: The same by the ``id`` of the device object, which need not be hashable.
        self.places_by_device: dict[tuple[Backend, int], Place] = {}
        self.host: Backend | None = None
        self.searched = False
        #: How many modules were loaded when the backends were last asked for their array types.
        self.modules = 0
        self.lock = lock_before_fork()

    def add(self, backend: Backend) -> None:
        has_arrays = backend.name != HOST and bool(backend.array_types)
        first = self.backends.setdefault(backend.name, backend)
        if first is not backend:
            kinds = " and ".join(
                f"{type(b).__module__}.{type(b).__name__}" for b in (first, backend)
            )
            raise BackendError(
                f"two backends are named {backend.name!r}, {kinds}; the first is in use",
                "uninstall or rename one of them",
            )
        if has_arrays:  # users may pass one in at any time
            Place.in_use = True

    def all(self) -> dict[str, Backend]:
        with self.lock:
            if not self.searched:
                self.searched = True  # a plugin may use dualcast while it is imported
                try:
                    self._search()
                except BaseException:
                    self.backends, self.failures, self.searched = {}, [], False
                    raise
        return self.backends

    def _search(self) -> None:
        for name, found in plugins.installed():
            try:
                if isinstance(found, Backend):
                    self.add(found)
                    continue
            except Exception as error:
                found = plugins.reason(error)
            self.failures.append(Plugin(name, None, found))

    def place(self, backend: Backend, index: int) -> Place:
        with self.lock:
            if (backend, index) not in self.places:
                name = f"{backend.name}:{index}" if index else backend.name
                device, types = backend.devices()[index], backend.array_types
                # If another backend claims the same array type, their arrays cannot be told apart.
                native = bool(types) and all(owner_of(kind) is backend for kind in types)
                place = self.new_place(backend, device, name, native=native)
                self.places[backend, index] = self.places_by_device[backend, id(device)] = place
            return self.places[backend, index]

    def has_native_place(self) -> bool:
        return any(place.native for place in [*self.places.values()])

    def missing(self, what: str) -> BackendError:
        found = f"the installed backends are {', '.join(self.backends)}"
        failed = "".join(f"; the plugin {p.name!r} failed: {p.problem}" for p in self.failures)
        return BackendError(
            f"there is no backend for {what}: "
            f"{found if self.backends else 'no backend is installed'}{failed}",
            "install the backend's package (dualcast-numpy for the CPU; the dualcast-all "
            "bundle includes it), and see python -m dualcast info",
        )


registry = _Registry()
#: The types of array that :func:`owner_of` has found a backend for.
known_owners: dict[type, Backend] = {}
_ops: dict[tuple[Backend, Primitive], Callable[..., Value]] = {}


def register_backend(backend: Backend) -> None:
    """Make a backend usable in this process without installing it as a plugin."""
    plugins.require_valid(backend)
    registry.all()
    registry.add(backend)


def devices_may_appear() -> bool:
    """Whether users may hold a device's arrays. Importing its library is enough for that."""
    if not Place.in_use and registry.modules != len(sys.modules):
        if any(name != HOST and backend.array_types for name, backend in registry.all().items()):
            Place.in_use = True
        registry.modules = len(sys.modules)
    return Place.in_use


def _device_error(backend: Backend) -> Exception | None:
    """Why a backend has no usable device, or None if it has one."""
    try:
        return None if len(backend.devices()) else BackendError("it has no devices", _FIX)
    except Exception as error:
        return error


def survey() -> list[Plugin]:
    """Every plugin. This loads their libraries, to ask for devices."""
    loaded = []
    for name, backend in registry.all().items():
        error = _device_error(backend)
        loaded.append(Plugin(name, backend, None if error is None else plugins.reason(error)))
    return sorted(loaded, key=lambda plugin: plugin.name != HOST) + registry.failures


def backends() -> list[str]:
    """The names of the usable backends. ``python -m dualcast info`` tells why any other is not."""
    return [plugin.name for plugin in survey() if plugin.problem is None]


def _name_of(device: Any) -> str:
    """The name for a device object, such as the ``.device`` of a backend's own array."""
    for (backend, index), place in [*registry.places.items()]:
        if type(device) is type(place.device) and device == place.device:
            return f"{backend.name}:{index}"
    raise BackendError(
        f"there is no device {device!r}: a device is given by its name",
        "give one of dc.backends(), or 'name:1' for its second device; dualcast.numpy's "
        "functions also take like=x",
    )


def find_place(name: Any) -> Place | None:
    """The device ``"name"`` or ``"name:index"``. None is the host."""
    name = name if isinstance(name, str) else _name_of(name)
    if name in (HOST, f"{HOST}:0", "cpu"):  # "cpu" is an ndarray's own .device
        return None
    backend_name, _, index = name.partition(":")
    backend = registry.all().get(backend_name)
    unusable = f"the {backend_name} backend cannot be used here"
    if backend is None:
        problem = {plugin.name: plugin.problem for plugin in registry.failures}.get(backend_name)
        if problem:
            raise BackendError(f"{unusable}: {problem}", _FIX)
        raise registry.missing(f"the device {name!r}")
    if isinstance(error := _device_error(backend), BackendError):
        raise BackendError(f"{unusable}: {error.cause}", error.fix)
    if error is not None:
        raise BackendError(f"{unusable}: {plugins.reason(error)}", _FIX)
    count = len(backend.devices())
    if not (index or "0").isdecimal() or int(index or 0) >= count:
        raise BackendError(
            f"there is no device {name!r}: {backend_name} has {count}",
            f"use {backend_name!r}, or '{backend_name}:i' with i below {count}",
        )
    return registry.place(backend, int(index or 0))


def owner_of(kind: type) -> Backend | None:
    """The backend, other than the host's, whose arrays have this type."""
    if kind not in known_owners and not issubclass(kind, (np.ndarray, np.generic)):
        for backend in registry.all().values():
            if issubclass(kind, backend.array_types):
                known_owners[kind] = backend
                break
    return known_owners.get(kind)


def place_holding(array: Value, backend: Backend) -> Place:
    """The device of an array that the backend has unwrapped."""
    device = backend.device_of(array)
    place = registry.places_by_device.get((backend, id(device)))
    return place or registry.place(backend, list(backend.devices()).index(device))


def host() -> Backend:
    """The backend for NumPy's arrays. One without kernels if only device backends are installed."""
    if registry.host is None:
        known = registry.all()
        if not known or (HOST not in known and any(p.name == HOST for p in registry.failures)):
            raise registry.missing("NumPy's arrays")
        registry.host = known.get(HOST) or registry.plain_host()
    return registry.host


def backend_of(values: Iterable[Value]) -> Backend:
    """The device that holds any of these untraced values, or else the host."""
    return (Place.in_use and place_of(values)) or registry.host or host()


def backend_for_graph(args: Sequence[Value]) -> Backend:
    """Like :func:`backend_of`, for a graph, which may create arrays on the current device."""
    backend, place = backend_of(args), here.get()
    if place is None or isinstance(backend, Place):
        return backend
    return place if all(x.dtype.kind != "f" or is_uniform(x) for x in args) else backend


def op_for(backend: Backend, primitive: Primitive) -> Callable[..., Value]:
    """The backend's function for a primitive."""
    function = _ops.get((backend, primitive))
    if function is None:
        function = backend.op(primitive)
        if function is None:  # only on the host: a ``Place`` falls back by itself
            if primitive not in COMPOSED:
                raise no_operation(backend, primitive)
            function = registry.decomposed(backend, primitive)
        _ops[backend, primitive] = function
    return function


def no_operation(backend: Backend, primitive: Primitive, detail: Any = "") -> BackendError:
    return BackendError(
        f"the {backend.name} backend has no operation {primitive.name!r}{detail}",
        "run this on another device, or add the operation to the backend",
    )
