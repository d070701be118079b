"""Public names report a public module, so that reprs and pickles do not name a private one."""

from typing import Any


def publish(namespace: dict[str, Any]) -> None:
    """Make a module's ``__all__`` its own, but for what it has from core."""
    for item in map(namespace.get, namespace["__all__"]):
        if getattr(item, "__module__", "").startswith("dualcast_layers._"):
            item.__module__ = namespace["__name__"]
