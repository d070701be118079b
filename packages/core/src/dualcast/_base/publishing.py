"""Public names report a public module, so that reprs and pickles do not name a private one."""

import inspect
from typing import Any

from dualcast._base.errors import DualcastError

#: The errors that only the engine tells apart, by the names that they were defined with.
_PRIVATE_ERRORS: dict[str, type[DualcastError]] = {}


def publish(namespace: dict[str, Any]) -> None:
    """Make the functions and classes in a module's ``__all__`` its own."""
    for item in map(namespace.get, namespace["__all__"]):
        if inspect.isfunction(item) or inspect.isclass(item):
            item.__module__ = namespace["__name__"]


def rename_private_errors(base: type[DualcastError] = DualcastError) -> None:
    """Make a traceback show each private error as the public class that catches it."""
    for kind in base.__subclasses__():
        rename_private_errors(kind)
        if _is_private(kind):
            _PRIVATE_ERRORS[kind.__name__] = kind
            shown = next(b for b in kind.__mro__ if not _is_private(b) and b is not DualcastError)
            kind.__module__, kind.__qualname__ = shown.__module__, shown.__qualname__
            kind.__reduce__ = _reduced  # type: ignore[method-assign, assignment]


def _is_private(kind: type) -> bool:
    return kind.__module__.startswith("dualcast._")


def _reduced(error: DualcastError) -> tuple[Any, ...]:
    """Pickle would look the class up by its new name, and find another."""
    kind, args, state = DualcastError.__reduce__(error)
    return _private_error, (kind.__name__, *args), state


def _private_error(name: str, *args: Any) -> DualcastError:
    return _PRIVATE_ERRORS[name](*args)
