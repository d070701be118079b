"""Public names report a public module, so that reprs and pickles do not name a private one."""

import inspect
from typing import Any


def publish(namespace: dict[str, Any]) -> None:
    """Make the functions and classes in a module's ``__all__`` its own."""
    for item in map(namespace.get, namespace["__all__"]):
        if inspect.isfunction(item) or inspect.isclass(item):
            item.__module__ = namespace["__name__"]
