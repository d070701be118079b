"""Modules that are made of other modules."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, Self, TypeAlias

import dualcast as dc
from dualcast_layers._layer import unwrapped

Item: TypeAlias = Callable[..., Any]


class _Container(dc.Module):
    """Layers in order, each in an attribute of its own, which gives the ``state_dict`` its keys."""

    _names: tuple[str, ...] = ()

    def _add(self, name: str, layer: Any) -> None:
        if not isinstance(name, str) or not name or "." in name or name in dir(self):
            raise dc.ArgumentError(
                f"a layer of {type(self).__name__} cannot be named {name!r}",
                "give a string without dots that is not already an attribute",
            )
        self._require_layer(name, layer)
        super().__setattr__(name, layer)
        self._names += (name,)

    def _require_layer(self, name: str, layer: Any) -> None:
        if isinstance(layer, type) or not callable(layer):
            raise dc.DTypeError(
                f"layer {name!r} of {type(self).__name__} is {layer!r}, not a module or a function",
                "write nn.ReLU() and not nn.ReLU, and unpack a list: Sequential(*layers)",
            )

    def __setattr__(self, name: str, value: Any) -> None:
        # As in PyTorch, a module under a new name is a new last layer.
        if name in self._names:
            self._require_layer(name, value)
        elif callable(value) and isinstance(unwrapped(value), dc.Module):
            self._names += (name,)
        super().__setattr__(name, value)

    def __delattr__(self, name: str) -> None:
        super().__delattr__(name)
        self._names = tuple(other for other in self._names if other != name)

    def extra_repr(self) -> str:
        """The layers that are functions. Only a module gets a line of its own."""
        return ", ".join(
            f"{name}: {getattr(layer, '__name__', layer)}"
            for name, layer in self._layers(self._names).items()
            if not isinstance(layer, dc.Module)
        )

    def __len__(self) -> int:
        return len(self._names)

    def _layers(self, names: Iterable[str]) -> dict[str, Any]:
        # Not getattr, after which jit would have to watch every attribute that it can reach.
        return {name: self.__getattribute__(name) for name in names}


class _Ordered(_Container):
    def append(self, module: Item) -> Self:
        """Add a layer at the end, named by the first free number from the length on."""
        number = len(self)
        while str(number) in self._names:
            number += 1
        self._add(str(number), module)
        return self

    def extend(self, modules: Iterable[Item]) -> Self:
        """Add each of these at the end."""
        for module in list(modules):
            self.append(module)
        return self

    __iadd__ = extend

    def insert(self, index: int, module: Item) -> Self:
        """Add a layer before this position. All layers are then named by their positions."""
        self._require_layer(str(index), module)
        layers = list(self)
        layers.insert(index, module)
        return self._renumbered(layers)

    def __delitem__(self, index: int | slice) -> None:
        """As in PyTorch, the other layers are then named by their positions."""
        gone = self._names[index] if isinstance(index, slice) else [self._name_at(index)]
        self._renumbered(self._layers(name for name in self._names if name not in gone).values())

    def _renumbered(self, layers: Iterable[Item]) -> Self:
        for name in self._names:
            delattr(self, name)
        return self.extend(layers)

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getattribute__, self._names)

    def __getitem__(self, index: int | slice) -> Any:
        if not isinstance(index, slice):
            return self.__getattribute__(self._name_at(index))
        layers = self._layers(self._names[index])
        part = Sequential(layers) if isinstance(self, Sequential) else ModuleList(layers.values())
        part.training = self.training
        return part

    def __setitem__(self, index: int, layer: Item) -> None:
        setattr(self, self._name_at(index), layer)

    def _name_at(self, index: int) -> str:
        try:
            return self._names[index]
        except (IndexError, TypeError):
            raise dc.IndexingError(
                f"this {type(self).__name__} has {len(self)} layers, and none at index {index!r}",
                "index it by position; a named layer is an attribute",
            ) from None


class Sequential(_Ordered):
    """Layers applied in order. A layer is a module, or any function of one argument.

    ``Sequential(a, b)`` names them "0" and "1". ``Sequential({"conv": a, "norm": b})`` takes the
    names from a dict, and they become attributes. It has a length, and can be iterated, indexed
    and sliced; a slice shares its layers with the whole, and keeps their names.
    """

    def __init__(self, *layers: Item | Mapping[str, Item]) -> None:
        if len(layers) == 1 and isinstance(layers[0], Mapping):
            for name, layer in layers[0].items():
                self._add(name, layer)
        else:
            for position, item in enumerate(layers):
                self._add(str(position), item)

    def forward(self, input: Any) -> Any:
        for layer in self:
            input = layer(input)
        return input


class ModuleList(_Ordered):
    """A list of modules that is itself one. Inside a module, a plain list gives the same keys."""

    def __init__(self, modules: Iterable[Item] | None = None) -> None:
        self.extend(() if modules is None else modules)


class ModuleDict(_Container):
    """A dict of modules that is itself one. Inside a module, a plain dict gives the same keys."""

    def __init__(self, modules: Any = None) -> None:
        self.update(() if modules is None else modules)

    def update(self, modules: Any) -> None:
        """Add or replace modules, from a mapping or from pairs of a name and a module."""
        for name, module in dict(modules).items():
            self[name] = module

    def __setitem__(self, name: str, module: Item) -> None:
        if name in self:
            setattr(self, name, module)
        else:
            self._add(name, module)

    def __getitem__(self, name: str) -> Any:
        return self._layers(self._names)[name]

    def __delitem__(self, name: str) -> None:
        if name not in self:
            raise KeyError(name)
        delattr(self, name)

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def keys(self) -> Iterable[str]:
        """The names, in the order in which they were added."""
        return self._names

    def values(self) -> Iterable[Any]:
        """The layers, in that order."""
        return self._layers(self._names).values()

    def items(self) -> Iterable[tuple[str, Any]]:
        """The pairs of a name and its layer."""
        return self._layers(self._names).items()
