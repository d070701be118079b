"""Modules that are made of other modules."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import Any, Self, TypeAlias

import dualcast as dc

Layer: TypeAlias = Callable[[Any], Any]


class Sequential(dc.Module):
    """Layers applied in order. A layer is a module, or any function of one argument.

    ``Sequential(a, b)`` names them "0" and "1". ``Sequential({"conv": a, "norm": b})`` takes the
    names from a dict, and they become attributes. It has a length, and can be iterated, indexed
    and sliced; a slice shares its layers with the whole, and keeps their names.
    """

    _names: tuple[str, ...] = ()

    def __init__(self, *layers: Layer | Mapping[str, Layer]) -> None:
        if len(layers) == 1 and isinstance(layers[0], Mapping):
            for name, layer in layers[0].items():
                self._add(name, layer)
        else:
            for position, item in enumerate(layers):
                self._add(str(position), item)

    def _add(self, name: str, layer: Any) -> None:
        if not isinstance(name, str) or not name or "." in name or name in dir(self):
            raise dc.ArgumentError(
                f"a layer of Sequential cannot be named {name!r}",
                "give a string without dots that is not already an attribute",
            )
        _require_layer(name, layer)
        super().__setattr__(name, layer)
        self._names += (name,)

    def __setattr__(self, name: str, value: Any) -> None:
        # As in PyTorch, a module under a new name is a new last layer.
        if name in self._names:
            _require_layer(name, value)
        elif isinstance(value, dc.Module):
            self._names += (name,)
        super().__setattr__(name, value)

    def append(self, layer: Layer) -> Self:
        """Add a layer at the end, named by the first free number from the length on."""
        number = len(self)
        while str(number) in self._names:
            number += 1
        self._add(str(number), layer)
        return self

    def forward(self, input: Any) -> Any:
        for layer in self:
            input = layer(input)
        return input

    def __len__(self) -> int:
        return len(self._names)

    def __iter__(self) -> Iterator[Any]:
        # Not getattr, after which jit would have to watch every attribute that it can reach.
        return map(self.__getattribute__, self._names)

    def __getitem__(self, index: int | slice) -> Any:
        if not isinstance(index, slice):
            return self.__getattribute__(self._name_at(index))
        part = Sequential({name: self.__getattribute__(name) for name in self._names[index]})
        part.training = self.training
        return part

    def __setitem__(self, index: int, layer: Layer) -> None:
        setattr(self, self._name_at(index), layer)

    def _name_at(self, index: int) -> str:
        try:
            return self._names[index]
        except (IndexError, TypeError):
            raise dc.IndexingError(
                f"this Sequential has {len(self)} layers, and none at index {index!r}",
                "index it by position; a named layer is an attribute",
            ) from None


def _require_layer(name: str, layer: Any) -> None:
    if isinstance(layer, type) or not callable(layer):
        raise dc.DTypeError(
            f"layer {name!r} of Sequential is {layer!r}, not a module or a function",
            "write nn.ReLU() and not nn.ReLU, and unpack a list: Sequential(*layers)",
        )
