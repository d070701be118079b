"""Trees of parameters and of gradients by dotted name, which is how optimisers pair them."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

import dualcast as dc
from dualcast.extend import keep_beside
from dualcast_layers._checks import Array, as_array

_DEEPEST = 200


def _children(node: Any) -> Iterable[tuple[Any, Any]] | None:
    if isinstance(node, dc.Module):
        return node.parameters().items()
    if isinstance(node, Mapping):
        return node.items()
    if isinstance(node, tuple | list):
        return enumerate(node)
    if dataclasses.is_dataclass(node) and not isinstance(node, type):
        return [(f.name, node.__getattribute__(f.name)) for f in dataclasses.fields(node)]
    return None


def _leaves(node: Any, path: tuple[str, ...]) -> Iterator[tuple[str, Any]]:
    children = _children(node)
    if len(path) > _DEEPEST:
        raise dc.ArgumentError(
            f"a tree of parameters or gradients is more than {_DEEPEST} deep, or contains itself",
            "keep its items side by side in one list or dict",
        )
    if children is None and node is not None:
        yield ".".join(path) or "0", node
    for key, child in children or ():
        yield from _leaves(child, (*path, str(key)))


def by_name(tree: Any, who: str) -> dict[str, Any]:
    """The leaves of a tree, without any None. A lone leaf is named "0"."""
    leaves: dict[str, Any] = {}
    for name, leaf in _leaves(tree, ()):
        if name in leaves:
            raise dc.ArgumentError(f"{who} got two items named {name!r}", "rename one of the keys")
        leaves[name] = leaf
    return leaves


def nested(leaves: Mapping[str, Any]) -> dict[str, Any]:
    """The inverse of :func:`by_name`, with a dict for every container."""
    tree: dict[str, Any] = {}
    inner: dict[str, dict[str, Any]] = {}
    for name, leaf in leaves.items():
        key, dot, rest = name.partition(".")
        if dot:
            inner.setdefault(key, {})[rest] = leaf
        else:
            tree[key] = leaf
    return tree | {key: nested(part) for key, part in inner.items()}


def gradients_by_name(tree: Any, who: str) -> dict[str, Any]:
    given = by_name(tree, who)
    if any(isinstance(leaf, dc.Parameter) for leaf in given.values()):
        raise dc.DTypeError(
            f"{who} got parameters in place of their gradients",
            "pass what dc.grad(loss)(model) returns",
        )
    return given


class ParameterGroup:
    """The parameters that an optimiser updates.

    Modules do not look inside this object, so they stay out of the optimiser's ``state_dict``.
    """

    def __init__(self, tree: Any, who: str) -> None:
        self.who, self.all = who, by_name(tree, who)
        self._tree = tree
        self._kept: list[tuple[dc.State, dc.Parameter]] = []
        for name, leaf in self.all.items():
            if not isinstance(leaf, dc.Parameter):
                raise dc.DTypeError(
                    f"{who} can update only parameters, and item {name!r} is a "
                    f"{type(leaf).__name__}",
                    "pass the model itself, or wrap an array: dc.Parameter(array); for groups with "
                    "their own options, make an optimiser for each",
                )
        if not self.all:
            raise dc.ArgumentError(
                f"{who} got no parameters", "keep the model's weights in dc.Parameter cells"
            )
        # Each name of a shared parameter has its whole gradient, so one name is enough.
        first = {cell: name for name, cell in reversed(self.all.items())}
        self.distinct = {name: cell for name, cell in self.all.items() if first[cell] == name}

    def companion(self, name: str, contents: Any) -> dc.State:
        """A new cell that ``model.to`` moves and converts together with this parameter."""
        self.keep(name, cell := dc.State(contents))
        return cell

    def keep(self, name: str, cell: dc.State) -> None:
        self._kept.append((cell, self.all[name]))
        keep_beside(cell, self.all[name])

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_tree": self.all}  # so that a copy does not copy the model

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        for pair in self._kept:
            keep_beside(*pair)

    def gradients(self, tree: Any) -> dict[str, Array]:
        """A gradient for each parameter that is not frozen, in its dtype or at least float32."""
        given = gradients_by_name(tree, self.who)
        wanted = [name for name, cell in self.distinct.items() if cell.requires_grad]
        missing = [name for name in wanted if name not in given]
        unexpected = [name for name in given if name not in self.all]
        if missing or unexpected:
            raise dc.ShapeError(
                f"the gradients do not fit the parameters of {self.who}: missing {missing}, "
                f"unexpected {unexpected}",
                "differentiate the same tree that the optimiser was given",
            )
        self._require_in_place(wanted)
        return {name: self._fitted(name, given[name]) for name in wanted}

    def _require_in_place(self, names: list[str]) -> None:
        """Pairing is by name, so a new layer's gradient would update the layer that it replaced."""
        now = by_name(self._tree, self.who)
        if replaced := [name for name in names if now.get(name) is not self.all[name]]:
            raise dc.StateError(
                f"the parameters {replaced} were replaced after this {self.who} was made",
                "make a new optimiser, or write to the old parameter: layer.weight.value = array",
            )

    def _fitted(self, name: str, leaf: Any) -> Array:
        parameter = self.all[name]
        is_complex = parameter.dtype.kind == "c"
        gradient = as_array(leaf, self.who, f"gradient {name!r}", or_complex=is_complex)
        if gradient.shape != parameter.shape:
            raise dc.ShapeError(
                f"{self.who} got a gradient of shape {gradient.shape} for the parameter {name!r} "
                f"of shape {parameter.shape}",
                "differentiate the same tree that the optimiser was given",
            )
        return gradient.astype(np.promote_types(parameter.dtype, np.float32), copy=False)
