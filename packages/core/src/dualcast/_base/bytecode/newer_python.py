"""What Python 3.15 adds to the places that a function reads from. Before it, these do nothing."""

from __future__ import annotations

import builtins
import contextlib
import types
from typing import Any

#: ``frozendict`` is no subclass of ``dict``.
ANY_DICT: tuple[type[dict[Any, Any]], ...] = (dict, getattr(builtins, "frozendict", dict))
_LAZY_IMPORT = getattr(types, "LazyImportType", None)


def global_in(namespace: dict[str, Any], name: str, default: Any) -> Any:
    """A module's variable. If a ``lazy import`` binds it, that is done now, as by its first use."""
    value = namespace.get(name, default)
    if type(value) is _LAZY_IMPORT:
        with contextlib.suppress(Exception):  # Python raises it again, if the use is ever reached
            value = namespace[name] = value.resolve()
    return value
