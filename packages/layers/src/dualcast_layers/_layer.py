"""The base of this package's modules."""

from __future__ import annotations

import inspect
from collections.abc import Iterator
from typing import Any

import dualcast as dc


class Layer(dc.Module):
    """A module that keeps its constructor's arguments in attributes of the same names."""

    def extra_repr(self) -> str:
        """The arguments that differ from their defaults."""
        return ", ".join(self._arguments())

    def _arguments(self) -> Iterator[str]:
        # A user's subclass may give the same names other meanings.
        ours = next(kind for kind in type(self).__mro__ if kind.__module__.startswith(__package__))
        attributes = vars(self)
        for name, argument in inspect.signature(ours.__init__).parameters.items():  # type: ignore[misc]
            if name in attributes and _differs(value := attributes[name], argument.default):
                yield f"{name}={bool(value) if isinstance(argument.default, bool) else value!r}"


def _differs(value: Any, default: Any) -> bool:
    if isinstance(value, dc.State | dc.Module):  # bias=True became a parameter
        return False
    if isinstance(value, tuple) and not isinstance(default, tuple):  # stride=1 became (1, 1)
        return any(part != default for part in value)
    return value != default


def unwrapped(layer: Any) -> Any:
    """The module that ``dc.jit(layer)``, ``dc.checkpoint(layer)`` or the like stands for."""
    inner = layer if isinstance(layer, dc.Module) else inspect.unwrap(layer)
    return inner if isinstance(inner, dc.Module) else layer
