"""Modules: objects that hold cells and other modules."""

from __future__ import annotations

import collections
import copy
import operator
import types
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Self

import numpy as np

from dualcast._api.devices import moved, placed_like
from dualcast._base.errors import ArgumentError, DTypeError, ShapeError, TracingError
from dualcast._base.trees import Opaque, flatten, map_leaves
from dualcast._ops.chain import cast
from dualcast._trace.boundary import is_numeric, is_weak, lower, lower_argument
from dualcast._trace.cells import Parameter, State, peek, store, stored_leaf
from dualcast._trace.placement import portable
from dualcast._trace.reach import Reach
from dualcast._trace.snapshots import private
from dualcast._trace.undoing import all_or_nothing


def _slots(kind: type) -> list[str]:
    bases = [vars(base) for base in kind.__mro__ if vars(base).get("__slots__")]
    return [k for base in bases for k in base if isinstance(base[k], types.MemberDescriptorType)]


def _children(node: Any) -> Iterator[tuple[Any, Any]]:
    if isinstance(node, Module):
        yield from vars(node).items()
        yield from ((k, getattr(node, k)) for k in _slots(type(node)) if hasattr(node, k))
    elif isinstance(node, dict):
        yield from node.items()
    elif isinstance(node, (list, tuple, collections.deque)):
        yield from enumerate(node)
    elif hasattr(type(node), "__dataclass_fields__"):
        yield from ((name, getattr(node, name)) for name in node.__dataclass_fields__)


def members(node: Any, name: str = "", above: tuple[int, ...] = ()) -> Iterator[tuple[str, Any]]:
    """Every cell and module in ``node``, under each dotted name that leads to it."""
    if id(node) in above:
        return
    if isinstance(node, (State, Module)):
        yield name, node
    for key, child in _children(node):
        yield from members(child, f"{name}.{key}" if name else str(key), (*above, id(node)))


def _dotted(contents: Any, name: str) -> Iterator[str]:
    """A name for each leaf of a cell's contents."""
    children = list(_children(contents))
    if not children:
        yield from [name] * len(flatten(contents)[0])
    for key, child in children:
        yield from _dotted(child, f"{name}.{key}")


class Module(Opaque):
    """A function with state. Subclass it, keep cells and modules in attributes, define ``forward``.

    Cells are found in attributes, and in lists, tuples and dicts there. The gradient of a module
    is a dict by dotted name. Assigning an array to an attribute that holds a cell writes to that
    cell. Calling ``super().__init__()`` is optional. A call that raises leaves the cells as they
    were.
    """

    #: Set by :meth:`train` and :meth:`eval`, and by nothing else.
    training = True

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} must define forward(self, ...)")

    @portable
    @all_or_nothing
    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.forward(*args, **kwargs)

    def __setattr__(self, name: str, value: Any) -> None:
        # Putting an array in a cell's place would silently take it out of the model.
        cell = getattr(self, name, None) if name in _slots(type(self)) else vars(self).get(name)
        leaves = flatten(value)[0] if isinstance(cell, State) else []
        if isinstance(cell, State) and leaves and all(map(is_numeric, leaves)):
            cell.value = value
        else:
            super().__setattr__(name, value)

    def extra_repr(self) -> str:
        """What ``repr`` shows between the brackets after this module's class."""
        return ""

    def __repr__(self) -> str:
        modules = {name: member for name, member in members(self) if isinstance(member, Module)}
        lines = []
        for name, module in modules.items():
            depth = 1 + sum(name.startswith(f"{outer}.") for outer in modules)
            label = f"{'  ' * depth}{name}: " if name else ""
            lines.append(f"{label}{type(module).__name__}({module.extra_repr()}){_counts(module)}")
        return "\n".join(lines)

    def parameters(self) -> dict[str, Parameter]:
        """The parameters, frozen ones too. One that is used twice has only its first name."""
        first: dict[Parameter, str] = {}
        for name, member in members(self):
            if isinstance(member, Parameter):
                first.setdefault(member, name)
        named = {name: parameter for parameter, name in first.items()}
        if len(named) < len(first):
            clash = next(name for parameter, name in first.items() if named[name] is not parameter)
            raise ArgumentError(
                f"two parameters of this {type(self).__name__} are both named {clash!r}",
                "use dict keys that have no dots, and that differ as strings",
            )
        return named

    def _cells(self) -> list[State]:
        return [cell for _, cell in members(self) if isinstance(cell, State)]

    def _persistent(self) -> list[tuple[str, State]]:
        return [
            (n, cell) for n, cell in members(self) if isinstance(cell, State) and cell.persistent
        ]

    def state_dict(self) -> dict[str, Any]:
        """Copies of the parameters and the persistent state, as arrays by dotted name."""
        return {
            key: stored_leaf(private(lower(leaf)), weak=False)
            for name, cell in self._persistent()
            for key, leaf in zip(_dotted(cell.value, name), flatten(cell.value)[0])
        }

    def load_state_dict(self, state_dict: Mapping[str, Any], strict: bool = True) -> None:
        """Copy arrays into the cells, which keep their dtype and device. All or nothing.

        With ``strict=False``, missing and unexpected keys are passed over.
        """
        cells = self._persistent()
        keys = dict.fromkeys(key for name, cell in cells for key in _dotted(cell.value, name))
        missing = [key for key in keys if key not in state_dict]
        unexpected = [key for key in state_dict if key not in keys]
        if strict and (missing or unexpected):
            raise ArgumentError(
                f"the state does not fit this {type(self).__name__}: missing keys {missing}, "
                f"unexpected keys {unexpected}",
                "build the model as it was when it was saved, or pass strict=False",
            )
        writes: dict[State, Any] = {}
        for name, cell in cells:
            leaves, structure = flatten(writes.get(cell, cell.value))
            writes[cell] = structure.build(
                _loaded(key, state_dict[key], leaf) if key in state_dict else leaf
                for key, leaf in zip(_dotted(cell.value, name), leaves)
            )
        store(writes)

    def train(self, mode: bool = True) -> Self:
        """Put this module and those in it in training mode."""
        for _, member in members(self):
            if isinstance(member, Module):
                object.__setattr__(member, "training", bool(mode))
        return self

    def eval(self) -> Self:
        """Put this module and those in it in evaluation mode."""
        return self.train(False)

    def requires_grad_(self, flag: bool = True) -> Self:
        """Freeze or unfreeze every parameter. Frozen ones are left out of gradients."""
        for parameter in self.parameters().values():
            parameter.requires_grad = bool(flag)
        return self

    def to(self, device: str | None = None, dtype: Any = None) -> Self:
        """Move every cell to ``device``, and convert the floating-point ones to ``dtype``."""
        if dtype is not None and np.dtype(dtype).kind != "f":
            raise DTypeError(f"cannot convert a module to {np.dtype(dtype)}", "give a float dtype")
        if not isinstance(device, str | None):
            raise ArgumentError(f"{device!r} is not a device name", "for a dtype, write dtype=...")

        def converted(leaf: Any) -> Any:
            if is_weak(leaf):
                return leaf
            value = lower(leaf)
            if dtype is not None and value.dtype.kind == "f":
                value = cast(value, np.dtype(dtype))
            return stored_leaf(value if device is None else moved(value, device), weak=False)

        store({cell: map_leaves(converted, cell.value) for cell in self._cells()})
        return self


def _counts(module: Module) -> str:
    sizes = {p: np.size(peek(p)) for _, p in members(module) if isinstance(p, Parameter)}
    total, frozen = sum(sizes.values()), sum(n for p, n in sizes.items() if not p.requires_grad)
    text = f"  # {total:,} parameter{'s' * (total > 1)}" if total else ""
    return f"{text}, {frozen:,} frozen" if frozen else text


def _loaded(key: str, new: Any, old: Any) -> Any:
    value, current = lower_argument(new, f"the entry {key!r}"), lower(old)
    if value.shape != current.shape:
        raise ShapeError(
            f"the entry {key!r} has shape {value.shape}, but the model's has {current.shape}",
            "build the model with the sizes that it had when it was saved",
        )
    if value.dtype.kind == "f" and current.dtype.kind != "f":
        raise DTypeError(
            f"the entry {key!r} holds {value.dtype} values, but the model's holds {current.dtype}",
            "convert the entry with .astype, if nothing is lost by that",
        )
    return stored_leaf(private(placed_like(cast(value, current.dtype), current)), is_weak(old))


def trainable(module: Module) -> dict[str, Parameter]:
    return {name: p for name, p in module.parameters().items() if p.requires_grad}


def with_contents(cell: State, contents: Any) -> State:
    """A new cell like this one."""
    new = object.__new__(type(cell))
    new.__setstate__(cell._settings() | {"_value": contents})
    return new


def rebuilt(tree: Any, replace: Callable[[State], State]) -> Any:
    """A copy of the modules in a tree, with each cell replaced once, so that ties survive."""
    found = {id(member): member for _, member in members(tree)}
    copies = {k: replace(x) if isinstance(x, State) else copy.copy(x) for k, x in found.items()}
    replaced = {x for key, x in found.items() if isinstance(x, State) and copies[key] is not x}
    rebound: list[Any] = []

    def visit(node: Any) -> Any:
        if id(node) in copies:
            return copies[id(node)]
        leaves, structure = flatten(node)
        if structure.kind is not None:
            new = [visit(leaf) for leaf in leaves]
            return node if all(map(operator.is_, new, leaves)) else structure.build(new)
        if is_numeric(node) or replaced.isdisjoint(Reach([node]).cells):
            return node
        # A bound method, say. Left as it is, it would go on using the original's parameters.
        rebound.append(copy.deepcopy(node, dict(copies)))
        return rebound[-1]

    for key, member in found.items():
        if isinstance(member, Module):
            for name, child in _children(member):
                object.__setattr__(copies[key], name, visit(child))
    for node in rebound:
        if not replaced.isdisjoint(Reach([node]).cells):
            raise TracingError(
                f"cannot copy the module: its attribute {node!r} closes over the original's cells",
                "make that function a method of the module",
            )
    return map_leaves(lambda leaf: copies.get(id(leaf), leaf), tree)
