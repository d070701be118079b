"""Module attributes that are derived from a parameter, such as ``self.tied = self.weight.T``.

Stored as plain arrays they would be constants: they would get no gradient, and go stale when an
optimiser updates the parameter. So a view is taken from its parameter on each use, and a cached
property is recomputed. What a constructor computes cannot be recomputed, so differentiating
through it raises.
"""

from __future__ import annotations

import contextlib
import functools
import operator
import types
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from dualcast._base.errors import StateError
from dualcast._base.libraries import is_ours
from dualcast._base.scopes import setting
from dualcast._base.trees import DEEPEST, flatten, map_leaves
from dualcast._base.types import PYTHON_NUMBERS
from dualcast._engine.guards.host_effects import LONGEST_WATCHED, HostDraws
from dualcast._engine.guards.reach import Reach
from dualcast._engine.guards.slots import ClosureCell
from dualcast._engine.handles import Traced
from dualcast._engine.levels import Tracer
from dualcast._engine.state.cells import Frame, Parameter, State, current_log, lender_of, marking
from dualcast._modules.members import members
from dualcast._modules.parameter_views import as_view
from dualcast._numpy.ndarray.cell_reads import SHAPE_ONLY

#: No derivative passes through these.
_STEP_FUNCTIONS = (np.sign, np.floor, np.ceil, np.rint, np.trunc)


class _Marked(np.ndarray[Any, Any]):
    """An array computed from the parameter ``source``. All but a copy passes the mark on."""

    source: State | None = None
    _computes_plainly = True

    def __array_finalize__(self, other: Any) -> None:
        if self.base is not None and np.may_share_memory(self.base, other):
            self.source = getattr(other, "source", None)

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        operands = context[1] if context else (self,)
        sources = [x.source for x in operands if isinstance(x, _Marked) and x.source is not None]
        array = np.asarray(array)
        if sources and array.dtype.kind in "fc" and not (context and context[0] in _STEP_FUNCTIONS):
            return _marked(sources[0], array)
        return array[()] if return_scalar else array

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        result = super().__array_function__(function, types, args, kwargs)
        is_constant = self.source is None or function is np.copy or function in SHAPE_ONLY
        return result if is_constant else _marked(self.source, result)

    def __getitem__(self, key: Any) -> Any:
        return _marked(self.source, np.asarray(self)[key])

    def dot(self, other: Any, out: Any = None) -> Any:
        return np.dot(self, other, out)

    def copy(self, order: Any = "C") -> Any:
        return np.array(self, order=order)

    def __reduce__(self) -> Any:
        return np.asarray(self).__reduce__()

    def __round__(self, digits: Any = None) -> Any:
        return round(self.item(), digits)


def _marked(source: State | None, array: Any) -> Any:
    if (
        source is None
        or not isinstance(array, np.ndarray | np.inexact)
        or array.dtype.kind not in "fc"
    ):
        return array
    marked = np.asarray(array).view(_Marked)
    marked.source = source
    return marked


@contextlib.contextmanager
def _marking() -> Iterator[None]:
    """Mark what the block computes from parameters, other than by calling modules."""
    log = current_log.get()

    def mark(cell: State, array: Any) -> Any:
        source = cell if cell._source is None else cell._source
        is_followed = isinstance(source, Parameter) and current_log.get() is log
        return _marked(source, array) if is_followed else array

    with setting(marking, mark):
        yield


class ParameterSnapshot(State):
    """What a module keeps in place of an array that its constructor computed from a parameter.

    It acts as that array, but raises where the parameter's derivative would pass through it, and in
    a module's call once the parameter has changed.
    """

    def __init__(self, value: Any, source: State, name: str) -> None:
        super().__init__(value, persistent=False)
        self._source, self._name, self._made_from = source, name, source._value

    def _is_outdated(self) -> bool:
        then, now = self._made_from, self._source._value
        if now is then or not type(now) is type(then) is np.ndarray:
            return False
        # A conversion to another precision is no change.
        rounding = max(np.finfo(x.dtype).eps for x in (now, then))
        return now.shape != then.shape or not np.allclose(now, then, rounding, 0, equal_nan=True)

    @property
    def _operand(self) -> Any:
        contents = self._source._outline
        value = contents._now if isinstance(contents, Traced) else None
        is_differentiated = isinstance(value, Tracer) and value.level.differentiates
        if is_differentiated or (current_log.get() is not None and self._is_outdated()):
            raise StateError(
                f"the attribute {self._name!r} was computed from a parameter once, when the "
                "module was made, so it passes on no gradient and does not follow that parameter",
                "compute it in forward, or in a property; for a constant, compute it from "
                "parameter.value",
            )
        return super()._operand


def as_attribute(value: Any, name: str, above: tuple[int, ...] = ()) -> Any:
    """``value`` as a module stores it: an array derived from a parameter becomes a cell.

    Lists, dicts, closures and partials are updated in place.
    """
    kind = type(value)
    if issubclass(kind, (np.ndarray, Traced)):
        base = lender_of(value)
        if base is not None and (view := as_view(value, base)) is not None:
            return view
        source = value.source if kind is _Marked and base is None else base
        plain = np.asarray(value) if kind is _Marked else value
        # A value that is being traced already carries its derivative.
        is_traced = isinstance(value, Traced) and isinstance(value._now, Tracer)
        return plain if source is None or is_traced else ParameterSnapshot(plain, source, name)
    if kind not in _HOLDERS or id(value) in above or len(above) > DEEPEST:
        return value
    return _HOLDERS[kind](value, lambda item: as_attribute(item, name, (*above, id(value))))


def _in_items(holder: Any, adopt: Callable[[Any], Any]) -> Any:
    for key, item in list(holder.items() if type(holder) is dict else enumerate(holder)):
        if type(item) not in PYTHON_NUMBERS and (new := adopt(item)) is not item:
            holder[key] = new
    return holder


def _in_tuple(holder: tuple[Any, ...], adopt: Callable[[Any], Any]) -> Any:
    new = tuple(map(adopt, holder))
    return holder if all(map(operator.is_, new, holder)) else new


def _in_closure(function: types.FunctionType, adopt: Callable[[Any], Any]) -> Any:
    for slot in [ClosureCell(cell, "") for cell in function.__closure__ or ()]:
        if (new := adopt(slot.value)) is not slot.value:
            slot.put(new)
    if (defaults := adopt(function.__defaults__)) is not function.__defaults__:
        function.__defaults__ = defaults
    return function


def _in_partial(holder: Any, adopt: Callable[[Any], Any]) -> Any:
    parts = holder.func, holder.args, holder.keywords
    if (new := adopt(parts)) is not parts:
        holder.__setstate__((*new, vars(holder)))
    return holder


_HOLDERS: dict[type, Callable[[Any, Callable[[Any], Any]], Any]] = {
    list: _in_items,
    dict: _in_items,
    tuple: _in_tuple,
    types.FunctionType: _in_closure,
    functools.partial: _in_partial,
}


def _tracking_constructor(constructor: Callable[..., None]) -> Callable[..., None]:
    """Wrap a module's constructor to pass its attributes through :func:`as_attribute`."""

    @functools.wraps(constructor)
    def construct(self: Any, /, *args: Any, **kwargs: Any) -> None:
        with _marking():
            constructor(self, *args, **kwargs)
        for name, value in list(vars(self).items()):  # a list may have grown since it was assigned
            vars(self)[name] = as_attribute(value, name)

    vars(construct)["_users_function"] = constructor
    return construct


class _ReadTracker(Frame):
    """A frame that records which parameters a function reads, other than for their shapes."""

    def outline(self, cell: State) -> Any:
        if cell in self._contents:
            return self._contents[cell]
        return cell._value if self.parent is None else self.parent.outline(cell)

    def has_parameters(self) -> bool:
        return any(isinstance(c, Parameter) and c not in self.born for c in self._contents)


def _read_only(leaf: Any) -> Any:
    """Make a recomputed array read-only, since a write to it would be lost."""
    if not isinstance(leaf, np.ndarray):
        return leaf
    plain = np.asarray(leaf).view()
    plain.flags.writeable = False
    return plain[()] if type(leaf) is _Marked and not leaf.ndim else plain


class LiveProperty(functools.cached_property[Any]):
    """A module's ``cached_property``. A value that comes from a parameter is computed each time.

    One that also draws random numbers or makes a layer would differ each time, so it is cached.
    """

    _has_drawn: bool | None = None

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        if instance is None:
            return self
        roots = [self.func, instance] if self._has_drawn is None else []
        draws = HostDraws(Reach(roots, LONGEST_WATCHED))
        with _ReadTracker() as frame, _marking():
            value = self.func(instance)
        frame.commit(writes := frame.writes())
        self._has_drawn = bool(self._has_drawn or draws.advanced())
        made = frame.born.intersection(x for _, x in members(value) if isinstance(x, State))
        if frame.has_parameters() and not (self._has_drawn or made or writes.keys() - frame.born):
            return map_leaves(_read_only, value) if _has_arrays(value) else value
        name = str(self.attrname)
        vars(instance)[name] = value = as_attribute(value, name)
        return value


def _has_arrays(tree: Any) -> bool:
    return any(isinstance(leaf, np.ndarray) for leaf in flatten(tree)[0])


def live_method(cached: Any) -> Callable[..., Any]:
    """Wrap a ``functools.cache`` method to clear the cache after a call that reads a parameter."""

    @functools.wraps(cached, (*functools.WRAPPER_ASSIGNMENTS, "cache_info", "cache_clear"))
    def method(*args: Any, **kwargs: Any) -> Any:
        with _ReadTracker() as frame:
            value = cached(*args, **kwargs)
        frame.commit(frame.writes())
        if frame.has_parameters():
            cached.cache_clear()
        return value

    return method


def track_derived_values(kind: type) -> None:
    """Wrap the constructors and caches of a user's subclass of ``Module``, as described above."""
    if is_ours(kind):
        return
    for name in vars(kind).keys() & {"__init__", "__post_init__"}:
        if isinstance(vars(kind)[name], types.FunctionType):
            setattr(kind, name, _tracking_constructor(vars(kind)[name]))
    # Caches inherited from a base class that is not a Module count too.
    for name, item in {k: v for base in kind.__mro__[::-1] for k, v in vars(base).items()}.items():
        if type(item) is functools.cached_property:
            setattr(kind, name, live := LiveProperty(item.func))
            live.__set_name__(kind, name)
        elif isinstance(item, functools._lru_cache_wrapper):
            setattr(kind, name, live_method(item))
