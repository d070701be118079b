"""State cells, and the frames that make each transform one transaction on them."""

from __future__ import annotations

import contextlib
import os
import threading
import weakref
from collections.abc import Callable, Iterator, Set
from contextvars import ContextVar
from typing import Any, Self

import numpy as np

from dualcast._backend.places import Resident, on_host
from dualcast._base.errors import DTypeError, StateError
from dualcast._base.scopes import lock_before_fork, scoped
from dualcast._base.trees import WRAPPERS, Opaque, Structure, flatten, map_leaves
from dualcast._base.types import PYTHON_NUMBERS, Value, is_inexact
from dualcast._engine.boundary import is_weak, lower, lower_argument, public
from dualcast._engine.handles import ArrayLike, Traced, handle
from dualcast._engine.levels import Tracer, innermost, staging
from dualcast._engine.snapshots import private, same_bits

#: The ``UndoLog`` of the innermost call of a module.
current_log: ContextVar[Any] = scoped("current_log", None)
current_frame: ContextVar[Frame | None] = scoped("current_frame", None)
#: Set during a module's constructor. It tags an array with the cell that it was read from.
marking: ContextVar[Callable[[State, Any], Any] | None] = scoped("marking", None)
commit_lock = lock_before_fork()
#: The frames that are differentiating cells, each with its thread.
_watching: dict[Frame, int] = {}
#: The parameters that have given out a view, by the id of the array that owns the memory.
_lenders: weakref.WeakValueDictionary[int, Parameter] = weakref.WeakValueDictionary()


class State(ArrayLike, Opaque):
    """A mutable cell that transforms can follow. It acts as an array in expressions.

    Args:
        value: an array or a number, or a tuple or dict of them, or None. It is copied.
        persistent: whether a module lists the cell in its ``state_dict``.
    """

    #: The frame of each transform, in any thread, that is differentiating this cell.
    _watchers: tuple[Frame, ...] = ()
    #: Counts commits, so that a transform can tell that another thread got in first.
    _version = 0
    #: The transforms use it internally, so it does not count as state of the user's code.
    _ambient = False
    #: Code on any device may read it, so each write is copied back to the host.
    _stays_on_host = False
    #: Weak references to the cells that ``Module.to`` converts along with this one.
    _companions: tuple[Callable[[], State | None], ...] = ()
    #: The parameter that this cell is a view of, or was computed from.
    _source: Any = None
    #: Its key in ``_lenders``.
    _lent = 0

    def __init__(self, value: Any, *, persistent: bool = True) -> None:
        self.persistent = persistent
        self._value = self._checked(value)
        frame = current_frame.get()
        if frame is not None:
            frame.write(self, self._value)
            frame.born.add(self)

    @property
    def value(self) -> Any:
        """The contents, as the running transform sees them."""
        if (log := current_log.get()) is not None:
            log.note(self)  # the reader may change the contents in place
        contents = self._operand
        if marking.get() is not None:
            self._register(contents := peek(self))
        elif self._lent:  # outside a constructor, a view of these is a snapshot
            self._unregister()
        return contents

    @value.setter
    def value(self, value: Any) -> None:
        store({self: self._checked(value)})

    @property
    def _operand(self) -> Any:
        """The contents, for an operation that does not change them. See :meth:`_lending`."""
        frame = current_frame.get()
        if self._watchers:
            require_visible(self, frame)
        contents = self._value if frame is None else frame.read(self)
        mark = marking.get()
        return contents if mark is None else mark(self, contents)

    @property
    def _outline(self) -> Any:
        """The contents, for a look at their shape and dtype alone."""
        frame = current_frame.get()
        return self._value if frame is None else frame.outline(self)

    def _lending(self, contents: Any, result: Any) -> Any:
        """Return a result. If it is a view of ``contents``, log those for undoing first."""
        first = result[0] if type(result) in (list, tuple) and result else result
        is_tree = isinstance(contents, (tuple, list, dict))
        if is_tree or _memory_of(first) is _memory_of(contents):
            if (log := current_log.get()) is not None:
                log.note(self)
            self._register(contents)
        return result

    def _register(self, contents: Any) -> None:
        """Note that a view of the contents was given out. Only a parameter tracks those."""

    def _unregister(self) -> None:
        if _lenders.get(self._lent) is self:
            _lenders.pop(self._lent, None)
        self._lent = 0

    def _checked(self, value: Any) -> Any:
        """A private copy of new contents."""
        if isinstance(value, list) and all(np.isscalar(leaf) for leaf in flatten(value)[0]):
            value = np.array(value)
        return map_leaves(_detached, value, whole=WRAPPERS)  # a cell keeps no labels

    __hash__ = object.__hash__  # by identity, and without a Python call: cells key many dicts

    def _settings(self) -> dict[str, Any]:
        """The attributes that a copy takes over."""
        own = ("_watchers", "_version", "_companions", "_lent")
        return {k: v for k, v in vars(self).items() if k not in own}

    def __getstate__(self) -> dict[str, Any]:
        return self._settings() | {"_value": self.value}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        State.__init__(self, self._value, persistent=self.persistent)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({peek(self)!r})"


class Parameter(State):
    """A trainable cell: one float or complex array, differentiated when its module is."""

    #: A gradient on a device has found it unused. Until then, optimisers there need not look.
    _was_unused = False

    def __init__(self, value: Any, requires_grad: bool = True) -> None:
        self.requires_grad = requires_grad
        super().__init__(value)

    def requires_grad_(self, flag: bool = True) -> Self:
        """Freeze or unfreeze this parameter, as a module's method of this name does."""
        self.requires_grad = bool(flag)
        return self

    def _register(self, contents: Any) -> None:
        if current_frame.get() is not None and marking.get() is None:
            return  # a transform, in which only a constructor's views outlast the contents
        if _lenders.get(key := id(_memory_of(contents))) is not self:
            self._unregister()
            _lenders[key], self._lent = self, key

    def _no_data(self, *_: Any) -> Any:
        raise AttributeError("a Parameter has no .data: read and assign .value")

    #: PyTorch's name for the contents. Assigning to it would otherwise pass, and do nothing.
    data = property(_no_data, _no_data)

    def _checked(self, value: Any) -> Any:
        is_python = isinstance(value, (list, tuple, float, complex))
        value = _detached(np.array(value) if is_python else value)
        if not is_inexact(lower(value)):
            raise DTypeError(
                f"a Parameter holds floats or complex numbers, not {lower(value).dtype}",
                "convert it with .astype(np.float32), or use dc.State for a value that is not "
                "trained",
            )
        return value


def _memory_of(array: Any) -> Any:
    """The array that owns the memory of this one."""
    while isinstance(array, np.ndarray) and isinstance(array.base, np.ndarray):
        array = array.base
    if not isinstance(array, Traced):
        return array
    root = array._root()
    twins = root._twins.values() if root._maybe_view and root._twins else ()
    return next((twin for twin in twins if not twin._maybe_view), root)


def lender_of(array: Any) -> Parameter | None:
    """The parameter that this array is a view of. ``parameter.value`` itself counts as a copy."""
    cell = _lenders.get(id(memory := _memory_of(array)))
    if cell is None or array is (contents := cell._outline) or _memory_of(contents) is not memory:
        return None
    return cell if isinstance(array, Traced) or np.may_share_memory(array, contents) else None


def _detached(leaf: Any) -> Any:
    if type(leaf) in PYTHON_NUMBERS:
        return leaf
    value = lower_argument(leaf, "the value of a cell")
    if isinstance(value, Tracer) and not value.level.active:
        raise value.level.escaped()
    return stored_leaf(private(value), is_weak(leaf))


def stored_leaf(value: Value, weak: bool) -> Any:
    """The form in which cells keep a value: a handle if it is traced, and plain otherwise."""
    if isinstance(value, Tracer):
        return handle(value, weak)
    if weak:
        return value.item()
    return np.asarray(value) if isinstance(value, np.generic) else public(value)


def _on_host(leaf: Any) -> Any:
    value = lower(leaf)
    return np.array(on_host(value)) if type(value) is Resident else leaf


def _stored(leaf: Any) -> Any:
    return stored_leaf(leaf._now, leaf._weak) if isinstance(leaf, Traced) else _detached(leaf)


def _working_copy(leaf: Any) -> Any:
    """A leaf that can be changed in place without touching the enclosing frame's."""
    if type(leaf) in PYTHON_NUMBERS:
        return leaf
    if innermost.get() is None and isinstance(leaf, np.ndarray):
        return private(leaf)
    return handle(lower(leaf), is_weak(leaf))


def _changed(leaf: Any, original: Value) -> bool:
    if isinstance(leaf, Traced):
        return leaf._now is not original
    return isinstance(leaf, np.ndarray) and not same_bits(leaf, np.asarray(original))


class Frame:
    """The cells as one transform sees them. Its writes reach the outside only by :meth:`commit`.

    Args:
        load: maps a cell and its outside contents to what this frame starts from.
    """

    def __init__(self, load: Callable[[State, Any], Any] | None = None) -> None:
        self.parent = current_frame.get()
        #: Cells that were made inside this frame.
        self.born: set[State] = set()
        #: Cells that this frame differentiates.
        self.watched: set[State] = set()
        self._load = load
        self._contents: dict[State, Any] = {}
        self._loaded: dict[State, tuple[Structure, list[tuple[Any, Value]]]] = {}
        self._versions: dict[State, int] = {}

    def __enter__(self) -> Self:
        self._outer = current_frame.set(self)
        return self

    def __exit__(self, *exception: object) -> None:
        current_frame.reset(self._outer)
        if self.watched:
            self.release()

    def release(self) -> None:
        """Let other threads read the watched cells again. It may be repeated."""
        with commit_lock:
            for cell in self.watched:
                cell._watchers = tuple([frame for frame in cell._watchers if frame is not self])
            _watching.pop(self, None)

    def read(self, cell: State) -> Any:
        if cell not in self._contents:
            self._versions[cell] = cell._version
            outside = cell._value if self.parent is None else self.parent.read(cell)
            self.shadow(cell, self._load(cell, outside) if self._load else outside)
        return self._contents[cell]

    def outline(self, cell: State) -> Any:
        """:meth:`read`, for a look at the shape and dtype alone."""
        return self.read(cell)

    def last_seen(self, cell: State) -> Any:
        """The contents that this frame or an enclosing one has, without loading them."""
        if cell in self._contents:
            return self._contents[cell]
        return cell._value if self.parent is None else self.parent.last_seen(cell)

    def shadow(self, cell: State, contents: Any) -> None:
        """Show other contents inside this frame, without counting that as a write."""
        self._versions.setdefault(cell, cell._version)
        originals, structure = flatten(contents)
        leaves = [_working_copy(leaf) for leaf in originals]
        self._contents[cell] = structure.build(leaves)
        self._loaded[cell] = (
            structure,
            [
                (leaf, leaf._now if isinstance(leaf, Traced) else original)
                for leaf, original in zip(leaves, originals)
            ],
        )

    def watch(self, cell: State, contents: Traced) -> None:
        """Shadow a cell with the tracer that differentiates it. Other threads may not read it."""
        self.shadow(cell, contents)
        self.staged = staging.get() is not None
        with commit_lock:
            _watching[self] = threading.get_ident()
            self.watched.add(cell)
            cell._watchers += (self,)

    def write(self, cell: State, contents: Any) -> None:
        self.shadow(cell, contents)
        del self._loaded[cell]

    def drop(self, cells: Set[State]) -> None:
        """Forget cells that were only local variables of the call."""
        self.born -= cells
        self._contents = {c: contents for c, contents in self._contents.items() if c not in cells}

    def _is_written(self, cell: State) -> bool:
        if cell not in self._loaded:
            return True
        structure, loaded = self._loaded[cell]
        leaves, found = flatten(self._contents[cell])
        return found != structure or any(
            leaf is not first or _changed(leaf, original)
            for leaf, (first, original) in zip(leaves, loaded)
        )

    def writes(self) -> dict[State, Any]:
        """The contents of the cells that were assigned to, or changed in place."""
        return {
            cell: map_leaves(_stored, contents)
            for cell, contents in self._contents.items()
            if self._is_written(cell)
        }

    def commit(self, writes: dict[State, Any]) -> None:
        """Pass writes, cleared of this transform's tracers, to the enclosing frame or the cells."""
        if self.parent is not None:
            self.parent.born |= self.born
        store(writes, self._versions)


def store(writes: dict[State, Any], versions: dict[State, int] | None = None) -> None:
    """Write cells, all or none. ``versions`` are those that the new contents were computed from."""
    frame, log = current_frame.get(), current_log.get()
    if frame is not None:
        for cell, contents in writes.items():
            if log is not None:
                log.note(cell, replaced=True)
            frame.write(cell, contents)
        return
    with commit_lock:
        if versions and [c for c in writes if c._version != versions.get(c, c._version)]:
            raise StateError(
                "another thread wrote to a cell while this call was computing its new value; "
                "nothing from this call was committed",
                "give each thread its own copy.deepcopy(model), hold a lock around the call, or "
                "drop the writes with dc.no_commit()",
            )
        steps = [
            (cell, map_leaves(_on_host, new) if cell._stays_on_host else new, cell._version + 1)
            for cell, new in writes.items()
        ]
        try:
            _assign(steps, log)
        except BaseException:  # Ctrl-C waits until the commit is whole
            _assign(steps, log)
            raise


def _assign(steps: list[tuple[State, Any, int]], log: Any) -> None:
    for cell, contents, version in steps:
        if cell._version != version:
            if log is not None:
                log.note(cell, commits=1, replaced=True)
            cell._value, cell._version = contents, version


def _open_frames() -> Iterator[Frame]:
    frame = current_frame.get()
    while frame is not None:
        yield frame
        frame = frame.parent


def release_abandoned(*, forked: bool = False) -> None:
    """Release the frames that will never end: this thread's, or after a fork any thread's."""
    for frame, thread in _watching.copy().items():
        if (forked or thread == threading.get_ident()) and frame not in _open_frames():
            frame.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: release_abandoned(forked=True))


def is_only_staged(cell: State) -> bool:
    """Whether every transform that is differentiating a cell is itself being staged."""
    return all(frame.staged for frame in cell._watchers)


def peek(cell: State) -> Any:
    """A cell's contents, without the check that no other thread is differentiating it."""
    frame = current_frame.get()
    return cell._value if frame is None else frame.read(cell)


def require_visible(cell: State, frame: Frame | None) -> None:
    """Refuse to read a cell that another thread is differentiating: the gradient would be lost."""
    # Threads may trace the same model at once: a trace takes the cell as an input of its own.
    only_staged = is_only_staged(cell)
    while frame is not None:
        if cell in frame.watched or (only_staged and frame._load is not None):
            return
        frame = frame.parent
    raise StateError(
        "this parameter is being differentiated in another thread, and reading it here would "
        "lose its gradient",
        "start the worker with contextvars.copy_context().run, or give it a copy.deepcopy of "
        "the model",
    )


@contextlib.contextmanager
def transaction() -> Iterator[None]:
    """Commit the block's writes together at its end, and none of them if it raises."""
    with Frame() as frame:
        yield
    frame.commit(frame.writes())


@contextlib.contextmanager
def no_commit() -> Iterator[None]:
    """Drop every write to a cell, random draws included, at the end of the block."""
    frame = Frame()
    try:
        with frame:
            yield
    except KeyboardInterrupt:  # it may have come as that block started or ended
        current_frame.set(frame.parent)
        raise
    # Cells made inside the block go back to their first contents, and stay local to a transform.
    frame.commit({cell: cell._value for cell in frame.born})
