"""Finds backends through pluggy. A broken plugin is noted, and leaves the others usable."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import pluggy

from dualcast._backend.entry_points import EntryPoint, entry_points
from dualcast._backend.protocol import API_VERSION, Backend
from dualcast._base.errors import BackendError, DualcastError

hookimpl = pluggy.HookimplMarker("dualcast")
_hookspec = pluggy.HookspecMarker("dualcast")


class _HookSpecs:
    @_hookspec
    def dualcast_backend(self) -> Backend | None:
        """Return the plugin's backend."""


def reason(error: BaseException) -> str:
    """An exception on one line."""
    if isinstance(error, DualcastError):
        return f"{error.cause} ({error.fix})"
    return f"{type(error).__name__}: {error}"


def require_valid(backend: Any) -> None:
    if not isinstance(backend, Backend):
        raise BackendError(
            f"a backend must be a dualcast.extend.Backend, and this is {backend!r}",
            "give an instance of a subclass of Backend, KernelBackend or ArrayAPIBackend",
        )
    name = getattr(backend, "name", None)
    if not isinstance(name, str) or not name or ":" in name:
        raise BackendError(
            f"the name of this {type(backend).__name__} is {name!r}",
            "set its attribute 'name' to a string without a colon",
        )
    if backend.api_version != API_VERSION:
        raise BackendError(
            f"backend {name!r} speaks protocol version {backend.api_version}, "
            f"and this dualcast speaks version {API_VERSION}",
            "install matching versions of dualcast and the backend",
        )


def _backend_of(entry: EntryPoint) -> Backend:
    # A manager for each plugin, so that a fault in one cannot affect another.
    manager = pluggy.PluginManager("dualcast")
    manager.add_hookspecs(_HookSpecs)
    manager.register(entry.load(), entry.name)
    manager.check_pending()
    found = manager.hook.dualcast_backend()
    if not found:
        raise BackendError(
            f"the module {entry.value} gave no backend",
            "define dualcast_backend() there, mark it @hookimpl, and return the backend",
        )
    require_valid(found[0])
    return found[0]


def _precedence(entry: EntryPoint) -> tuple[bool, str, str]:
    """Where names clash, the project's own backends win, whatever the order of installation."""
    ours = entry.value == f"dualcast_{entry.name}"
    return not ours, entry.name, entry.value


def installed() -> Iterator[tuple[str, Backend | str]]:
    """For each plugin its name, and its backend or the reason why it has none."""
    for entry in sorted(entry_points("dualcast"), key=_precedence):
        try:
            yield entry.name, _backend_of(entry)
        except MemoryError:  # no fault of the plugin's, so the next use searches again
            raise
        except (Exception, SystemExit) as error:
            yield entry.name, reason(error)
