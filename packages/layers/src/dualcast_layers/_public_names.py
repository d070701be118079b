"""Public names report a public module, so that reprs and pickles do not name a private one."""

import inspect
from typing import Any


def publish(namespace: dict[str, Any]) -> None:
    """Set ``__module__`` of the names in a module's ``__all__``, except those from core."""
    for item in map(namespace.get, namespace["__all__"]):
        if getattr(item, "__module__", "").startswith("dualcast_layers._"):
            # Once it has moved, typing would look for the names in its annotations in this module.
            if inspect.isclass(item) and (hints := inspect.get_annotations(item, eval_str=True)):
                item.__annotations__ = hints
            item.__module__ = namespace["__name__"]
