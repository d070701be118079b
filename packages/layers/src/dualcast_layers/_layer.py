"""The base of this package's modules."""

from __future__ import annotations

import inspect
from collections.abc import Iterator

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
            value = attributes.get(name, argument.default)
            if isinstance(argument.default, bool):
                value = isinstance(value, dc.State) or bool(value)  # bias=True became a parameter
            shown = name in attributes and not isinstance(value, dc.State | dc.Module)
            if shown and value != argument.default:
                yield f"{name}={value!r}"
