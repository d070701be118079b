"""Public names report a public module, so that reprs and pickles do not name a private one."""

import functools
import inspect
from typing import Any

from dualcast._base.errors import DualcastError


def publish(namespace: dict[str, Any]) -> None:
    """Make the functions and classes in a module's ``__all__`` its own."""
    for item in map(namespace.get, namespace["__all__"]):
        # Once it has moved, typing would look for the names in its annotations in the new module.
        if inspect.isclass(item) and (hints := inspect.get_annotations(item, eval_str=True)):
            item.__annotations__ = hints
        if inspect.isfunction(item) or inspect.isclass(item):
            item.__module__ = namespace["__name__"]


def rename_private_errors(base: type[DualcastError] = DualcastError) -> None:
    """Make a traceback or a pickle show each private error as the public class that catches it."""
    for kind in base.__subclasses__():
        rename_private_errors(kind)
        if _is_private(kind):
            shown = next(b for b in kind.__mro__ if not _is_private(b) and b is not DualcastError)
            kind.__module__, kind.__qualname__ = shown.__module__, shown.__qualname__
            kind.__reduce__ = functools.partialmethod(_reduced, shown)  # type: ignore[method-assign, assignment]


def _is_private(kind: type) -> bool:
    return kind.__module__.startswith("dualcast._")


def _reduced(error: DualcastError, shown: type) -> tuple[Any, ...]:
    _, args, state = DualcastError.__reduce__(error)
    return shown, args if issubclass(shown, DualcastError) else error.args, state
