"""Modules: objects that hold cells and other modules."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterator, Mapping
from contextvars import ContextVar
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from dualcast._base.errors import ArgumentError, DTypeError, ShapeError
from dualcast._base.scopes import scoped, setting
from dualcast._base.tracebacks import on_purpose
from dualcast._base.trees import Opaque, flatten, map_leaves, one_level
from dualcast._base.types import complex_dtype, is_complex, is_inexact
from dualcast._engine.boundary import is_numeric, is_weak, lower, lower_argument
from dualcast._engine.guards.host_generators import is_torchs
from dualcast._engine.guards.slots import slot_names
from dualcast._engine.ops.chain import cast
from dualcast._engine.placement import portable
from dualcast._engine.snapshots import private
from dualcast._engine.state.cells import Parameter, State, lender_of, peek, store, stored_leaf
from dualcast._engine.state.interrupts import recovering
from dualcast._engine.state.undo_log import all_or_nothing
from dualcast._engine.transfers import moved, placed_like
from dualcast._modules.derived_values import as_attribute, track_derived_values
from dualcast._modules.members import MemberSearch, members
from dualcast._modules.parameter_views import as_view
from dualcast._modules.saved_options import load_with_options, option_entries, optional_keys

#: The search that the outermost running ``train`` made, and the modules that have been entered
#: since, as they may form a cycle.
_switching: ContextVar[tuple[MemberSearch, frozenset[int]] | None] = scoped("switching", None)


class IncompatibleKeys(NamedTuple):
    """What ``load_state_dict(..., strict=False)`` passed over."""

    missing_keys: list[str]
    unexpected_keys: list[str]


def _dotted(contents: Any, name: str) -> Iterator[str]:
    """A name for each leaf of a cell's contents."""
    if (opened := one_level(contents)) is None:
        yield name
        return
    keys, children = opened
    for key, child in zip(keys, children) if keys else enumerate(children):
        yield from _dotted(child, f"{name}.{key}")


class Module(Opaque):
    """A function with state. Subclass it, keep cells and modules in attributes, define ``forward``.

    Cells are found in attributes, and in whatever holds them there. The gradient of a module
    is a dict by dotted name. Assigning an array to an attribute that holds a cell writes to that
    cell. Calling ``super().__init__()`` is optional. A call that raises leaves the cells as they
    were.

    Attributes:
        training: True at first. Set by :meth:`train` and :meth:`eval`, and by nothing else.
        optional_keys: the names of this module's cells that a state which is loaded may lack.
    """

    training = True
    optional_keys: ClassVar[tuple[str, ...]] = ()

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        track_derived_values(cls)

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        """What a call of the module computes. Define it in a subclass, and call the module."""
        message = f"{type(self).__name__} must define forward(self, ...)"
        raise on_purpose(NotImplementedError(message))

    @portable
    @all_or_nothing
    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.forward(*args, **kwargs)

    def __setattr__(self, name: str, value: Any) -> None:
        # Putting an array in a cell's place would silently take it out of the model.
        cell = getattr(self, name, None) if name in slot_names(type(self)) else vars(self).get(name)
        if isinstance(cell, State) and cell._source is None:
            leaves, structure = flatten(map_leaves(_as_array, value))
            if leaves and all(map(is_numeric, leaves)):
                _require_no_tie(name, cell, value)
                cell.value = structure.build(leaves)
                return
        super().__setattr__(name, value if value is cell else as_attribute(value, name))

    def extra_repr(self) -> str:
        """What ``repr`` shows between the brackets after this module's class."""
        return ""

    def __repr__(self) -> str:
        modules = dict(modules_among(members(self)))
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
        return _by_name(self, [(name, parameter) for parameter, name in first.items()])

    def modules(self) -> list[Module]:
        """This module and all those in it, each once, the outer ones first."""
        return list({id(m): m for _, m in modules_among(members(self))}.values())

    def apply(self, fn: Callable[[Module], object]) -> Self:
        """Call ``fn`` once on each module in this one, and then on this one."""
        search = MemberSearch(self)
        left = {id(member) for _, member in search.found} - {id(self)}

        def visit(module: Module) -> None:
            for child in list(search.submodules(module)):
                if id(child) in left:
                    left.remove(id(child))
                    visit(child)
            fn(module)

        visit(self)
        return self

    def _cells(self) -> list[State]:
        return [cell for _, cell in members(self) if isinstance(cell, State)]

    def saved_options(self) -> dict[str, bool | int | float]:
        """Numbers to save beside the cells, each under the key ``_options.<name>``."""
        return {}

    def load_options(self, options: Mapping[str, Any]) -> None:
        """Take saved options back, before the cells are loaded. If the load fails, it is undone.

        So it must only assign to this module's attributes, and change nothing in place.
        """

    def _persistent(self) -> list[tuple[str, Any]]:
        """What is saved: the persistent cells, and then the options."""
        found = members(self)
        cells = [(n, x) for n, x in found if isinstance(x, State) and x.persistent]
        return [*_by_name(self, cells).items(), *option_entries(modules_among(found))]

    def state_dict(self) -> dict[str, Any]:
        """Copies of the parameters, the persistent state and the options, by dotted name."""
        entries = [(n, x.value if isinstance(x, State) else x) for n, x in self._persistent()]
        return {
            key: stored_leaf(private(lower(leaf)), weak=False)
            for name, contents in entries
            for key, leaf in zip(_dotted(contents, name), flatten(contents)[0])
        }

    @recovering
    def load_state_dict(
        self, state_dict: Mapping[str, Any], strict: bool = True
    ) -> IncompatibleKeys:
        """Copy arrays into the cells, which keep their dtype and device. All or nothing.

        With ``strict=False``, missing and unexpected keys are passed over, and returned.
        """
        if isinstance(state_dict, Module) or not hasattr(state_dict, "keys"):
            raise DTypeError(
                f"load_state_dict needs a dict of arrays, and got a {type(state_dict).__name__}",
                "pass other.state_dict(); for a file, write dc.load(path, into=model)",
            )
        modules = modules_among(members(self))
        return load_with_options(
            state_dict, modules, lambda: self._writes(state_dict, optional_keys(modules), strict)
        )

    def _writes(
        self, state_dict: Mapping[str, Any], optional: set[str], strict: bool
    ) -> tuple[dict[State, Any], IncompatibleKeys]:
        cells = [(name, x) for name, x in self._persistent() if isinstance(x, State)]
        keys = dict.fromkeys(key for name, cell in cells for key in _dotted(cell.value, name))
        missing = [key for key in keys if key not in state_dict and key not in optional]
        unexpected = [key for key in state_dict if key not in keys and key not in optional]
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
        return writes, IncompatibleKeys(missing, unexpected)

    @recovering
    def train(self, mode: bool = True) -> Self:
        """Put this module and those in it in training mode, each through its own ``train``."""
        if not isinstance(mode, int | np.integer | np.bool_):
            raise ArgumentError(f"train got mode={mode!r}", "give True or False, or call eval()")
        # The search refuses a module that is too deep, before anything has changed.
        search, entered = _switching.get() or (MemberSearch(self), frozenset())
        search = search if self in search else MemberSearch(self)
        object.__setattr__(self, "training", bool(mode))
        entered = entered | {id(self)}
        with setting(_switching, (search, entered)):
            for child in search.submodules(self):
                if id(child) not in entered:
                    type(child).train(child, mode)
        return self

    def eval(self) -> Self:
        """Put this module and those in it in evaluation mode."""
        return self.train(False)

    def requires_grad_(self, flag: bool = True) -> Self:
        """Freeze or unfreeze every parameter. Frozen ones are left out of gradients."""
        for parameter in self.parameters().values():
            parameter.requires_grad_(flag)
        return self

    @recovering
    def to(self, device: Any = None, dtype: Any = None) -> Self:
        """Move every cell to ``device``, and convert the floating-point ones to ``dtype``.

        A dtype may also come first. Complex cells stay complex, at that precision. What an
        optimiser keeps for a parameter goes along with it.
        """
        if dtype is None and isinstance(device, type | np.dtype):
            device, dtype = None, device
        if dtype is not None and np.dtype(dtype).kind != "f":
            raise DTypeError(f"cannot convert a module to {np.dtype(dtype)}", "give a float dtype")
        if not isinstance(device, str | None):
            raise ArgumentError(
                f"{device!r} is not a device name", "give one of dc.backends(), or a NumPy dtype"
            )
        cells = self._cells()
        wide = None if dtype is None else np.promote_types(dtype, np.float32)
        alive = [c for cell in cells for ref in cell._companions if (c := ref()) is not None]
        dtypes = dict.fromkeys(cells, dtype) | dict.fromkeys(alive, wide)
        store({cell: _converted(cell, device, wanted) for cell, wanted in dtypes.items()})
        return self


def _require_no_tie(name: str, cell: State, value: Any) -> None:
    """Refuse ``a.weight = b.weight.T``, as PyTorch does: it looks like weight tying, but copies."""
    other = lender_of(value) if isinstance(cell, Parameter) else None
    view = None if other is None or other is cell else as_view(value, other)
    if view is not None and view._is_transpose():
        raise ArgumentError(
            f"{name!r} holds a parameter, and was assigned the transpose of another one",
            f"to tie them, first write del layer.{name}; to copy the numbers, assign to "
            f"layer.{name}.value",
        )


def modules_among(found: list[tuple[str, Any]]) -> list[tuple[str, Module]]:
    return [(name, member) for name, member in found if isinstance(member, Module)]


def _by_name(module: Module, cells: list[tuple[str, Any]]) -> dict[str, Any]:
    named = dict(cells)
    for name, cell in cells:
        if named[name] is not cell:
            raise ArgumentError(
                f"two cells of this {type(module).__name__} are both named {name!r}",
                "use dict keys that have no dots and that differ as strings, and a list in place "
                "of a set",
            )
    return named


def keep_beside(cell: State, parameter: State) -> None:
    """Have ``Module.to`` convert ``cell`` whenever it converts ``parameter``, to at least float32.

    The link keeps neither alive. Copies and pickles lack it, so make it again in ``__setstate__``.
    """
    others = [ref for ref in parameter._companions if ref() is not None and ref() is not cell]
    parameter._companions = (*others, weakref.ref(cell))


def _converted(cell: State, device: str | None, dtype: Any) -> Any:
    def converted(leaf: Any) -> Any:
        if is_weak(leaf):
            return leaf
        value = lower(leaf)
        if dtype is not None and is_inexact(value):
            value = cast(value, complex_dtype(dtype) if is_complex(value) else np.dtype(dtype))
        return stored_leaf(value if device is None else moved(value, device), weak=False)

    return map_leaves(converted, cell.value)


def _counts(module: Module) -> str:
    sizes = {p: np.size(peek(p)) for _, p in members(module) if isinstance(p, Parameter)}
    total, frozen = sum(sizes.values()), sum(n for p, n in sizes.items() if not p.requires_grad)
    text = f"  # {total:,} parameter{'s' * (total > 1)}" if total else ""
    return f"{text}, {frozen:,} frozen" if frozen else text


def _as_array(leaf: Any) -> Any:
    """Another library's array, such as PyTorch's, as NumPy's. Anything else as it is."""
    is_ours = isinstance(leaf, (np.ndarray, State)) or is_numeric(leaf)
    if not is_ours and is_torchs(leaf) and hasattr(leaf, "detach"):
        leaf = leaf.detach().cpu()
        # NumPy lacks bfloat16 and the 8-bit floats, all of whose values float32 has.
        leaf = (
            leaf.float() if str(leaf.dtype).startswith(("torch.bfloat", "torch.float8")) else leaf
        )
    if not is_ours and hasattr(leaf, "__array__"):
        leaf = np.asarray(leaf)
    is_narrow = type(leaf) is np.ndarray and leaf.dtype.type.__module__ == "ml_dtypes"  # as JAX's
    return leaf.astype(np.float32) if is_narrow else leaf


def _loaded(key: str, new: Any, old: Any) -> Any:
    value, current = lower_argument(_as_array(new), f"the entry {key!r}"), lower(old)
    if value.shape != current.shape:
        raise ShapeError(
            f"the entry {key!r} has shape {value.shape}, but the model's has {current.shape}",
            "build the model with the sizes that it had when it was saved",
        )
    if is_inexact(value) and not np.can_cast(value.dtype, current.dtype, "same_kind"):
        raise DTypeError(
            f"the entry {key!r} holds {value.dtype} values, but the model's holds {current.dtype}",
            "convert the entry with .astype, if nothing is lost by that",
        )
    return stored_leaf(private(placed_like(cast(value, current.dtype), current)), is_weak(old))


def trainable(module: Module) -> dict[str, Parameter]:
    return {name: p for name, p in module.parameters().items() if p.requires_grad}
