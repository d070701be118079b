"""``jit`` and its cache."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Hashable, Sequence
from contextvars import copy_context
from typing import Any

from dualcast._backend.places import at
from dualcast._base.errors import ArgumentError, warn_slow
from dualcast._base.scopes import lock_before_fork
from dualcast._base.trees import flatten
from dualcast._base.types import Value
from dualcast._base.wrapper import Liftable, Recipe, liftable, require_callable
from dualcast._checks.strict.operations import is_strict
from dualcast._engine.guards.guard import Guard
from dualcast._engine.guards.host_effects import HostDraws
from dualcast._engine.guards.reach import Reach
from dualcast._engine.levels import Tracer
from dualcast._engine.placement import place_for
from dualcast._engine.state.interrupts import recover
from dualcast._ir.caches import OwnedCache, release_unused
from dualcast._numpy.ufuncs.table import UFUNC_RULES
from dualcast._transforms.host_random import require_repeatable
from dualcast._transforms.jit.keys import Static, describe, owners_among
from dualcast._transforms.jit.traces import STALE, DrawsTakenError, Trace
from dualcast._transforms.staging import Staged, Template, is_traced_argument, stage_function

#: Traces kept for one function, and of those, for one set of argument types.
MAX_TRACES, MAX_TRACES_A_KEY = 64, 8
#: A function "keeps retracing" once its misses, less a quarter of its hits, reach this.
RETRACES_TO_WARN = 8
BYTES_TO_WARN = 1 << 20
_cache_lock = lock_before_fork()
_NEW_ARGUMENTS = "the type of an argument, or the value of one that is not an array or a float,"


def _unwrapped(argument: Any) -> Any:
    return argument.value if type(argument) is Static else argument


def _static_places(
    function: Callable[..., Any], numbers: int | Sequence[int], names: str | Sequence[str]
) -> frozenset[int | str]:
    """The positions and keywords under which the static arguments may be passed."""
    places: set[int | str] = {numbers} if isinstance(numbers, int) else {*numbers}
    places |= {names} if isinstance(names, str) else {*names}
    if not places:
        return frozenset()
    try:
        parameters = inspect.signature(function).parameters.values()
    except ValueError:  # a built-in function
        return frozenset(places)
    named = [p.name for p in parameters if p.kind <= p.POSITIONAL_OR_KEYWORD]
    for i, name in enumerate(named):
        if places & {i, i - len(named), name}:
            places |= {i, name}
    if not any(p.kind is p.VAR_KEYWORD for p in parameters):
        unknown = {x for x in places if isinstance(x, str)} - {p.name for p in parameters}
        if unknown:
            raise ArgumentError(
                f"static_argnames has {sorted(unknown)}, which the function does not take",
                "give the names of its parameters",
            )
    return frozenset(places)


class _Jitted(Liftable):
    def __init__(self, function: Callable[..., Any], static: frozenset[int | str]) -> None:
        super().__init__(function, "jit")
        self._static = static
        self._traces: OwnedCache[Trace] = OwnedCache()
        self._misses = 0.0
        #: How many traces have been kept, which tells a thread that another got in first.
        self._kept = 0
        self._warned: set[str] = set()

    def _recipe(self) -> Recipe:
        names = sorted(place for place in self._static if isinstance(place, str))
        numbers = sorted(place for place in self._static if not isinstance(place, str))
        make = functools.partial(jit, static_argnums=numbers, static_argnames=names)
        return make, (self._function,)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        before = copy_context()
        try:  # @recovering written out, to save a Python call
            if self._static:
                args = tuple(Static(x) if i in self._static else x for i, x in enumerate(args))
                kwargs = {k: Static(x) if k in self._static else x for k, x in kwargs.items()}
            parts: list[Any] = [is_strict.get(), *kwargs]
            values: list[Value] = []
            describe((*args, *kwargs.values()) if kwargs else args, parts, values)
            key = tuple(parts)
            while True:
                cause, kept = _NEW_ARGUMENTS, self._kept
                trace: Trace | None
                try:
                    for trace in self._traces.get(key, ()):
                        change = trace.guard.change()
                        if change is None and (result := trace.replay(values)) is not STALE:
                            if self._misses:
                                self._misses = max(self._misses - 0.25, 0)
                            return result
                        cause = repr(change) if change else "the shape, dtype or device of a cell"
                    arguments = Template.of((args, kwargs), is_traced_argument)[0]
                    trace = None  # a stale one, which this frame must not keep alive
                    self._evict_dead_traces(key, arguments)
                    with at(place_for([*values, *arguments.static], self._function)):
                        new = self._trace(arguments, values, key, cause, kept)
                    return new.first_run(values)
                except DrawsTakenError:  # a graph is pure, so it can run again on the next draws
                    continue
        except BaseException as error:
            recover(before, error)
            raise

    def _call(self, call: tuple[Sequence[Any], dict[str, Any]]) -> Any:
        args, kwargs = call
        return self._function(*map(_unwrapped, args), **{k: _unwrapped(kwargs[k]) for k in kwargs})

    def _trace(
        self, arguments: Template, values: list[Value], key: Hashable, cause: str, kept: int
    ) -> Trace:
        roots = [self._function, UFUNC_RULES, *map(_unwrapped, arguments.static)]
        guard = Guard(roots)
        draws = HostDraws(guard.reach)
        stage = functools.partial(
            stage_function,
            self._call,
            arguments,
            "jit",
            first=values,
            is_traced=is_traced_argument,
            surviving=lambda result: Reach([*roots, *flatten(result)[0]]).cells,
        )
        staged = stage()
        draws.require_none("jit")
        guard.forget_effects()
        trace = Trace(staged, guard, arguments)
        obstacle = _obstacle_to_reuse(staged, guard)
        if obstacle is None:
            require_repeatable(staged, stage, guard.reach, "jit")
        with _cache_lock:
            self._misses += self._kept == kept  # threads that race count as one
            if obstacle is None:
                self._traces.add(key, trace, MAX_TRACES, MAX_TRACES_A_KEY)
                self._kept += 1
        if self._misses >= RETRACES_TO_WARN:
            why = obstacle or f"{cause} keeps changing"
            self._warn(
                "retraces",
                f"keeps retracing, because {why}; pass what changes as an array or a float, "
                "or keep it in a dc.State",
            )
        sizes = trace.guard.compared()
        if sum(sizes.values()) > BYTES_TO_WARN:
            largest = max(sizes, key=sizes.__getitem__)
            self._warn(
                "compares",
                f"compares {sum(sizes.values()) / 1e6:.1f} MB of captured arrays on every "
                f"call, most of it in {largest!r}; pass that array as an argument",
            )
        return trace

    def _evict_dead_traces(self, key: Hashable, arguments: Template) -> None:
        """Evict the traces that no call can use again, which frees their models and data."""
        if sum(trace.own_replaced() for trace in self._traces.get(key, ())):
            self._traces.watch()
            release_unused()
        else:
            self._traces.make_way_for(owners_among(arguments.static))

    def _warn(self, topic: str, message: str) -> None:
        if topic not in self._warned:
            self._warned.add(topic)
            warn_slow(f"{self!r} {message}")


def _obstacle_to_reuse(staged: Staged, guard: Guard) -> str | None:
    """Why a trace is good for this call only, if it is."""
    if any(isinstance(value, Tracer) for value in staged.captured):
        return "it closes over a value that an outer transform is tracing"
    if staged.born:
        return "it makes a cell or a module that outlives the call"
    change = guard.change()
    return None if change is None else f"it changes {change!r}"


@liftable
def jit(
    f: Callable[..., Any],
    *,
    static_argnums: int | Sequence[int] = (),
    static_argnames: str | Sequence[str] = (),
) -> Callable[..., Any]:
    """``f``, traced once for each set of argument types and compiled.

    Arrays, NumPy scalars and floats are traced; any other argument is part of the cache key.
    Cells are read and written on every call, and ``f`` is traced again when a global, closure
    variable, attribute or captured array that it can read has changed. Other Python effects, such
    as ``print``, happen only while it is traced.

    Args:
        static_argnums, static_argnames: arguments whose floats are cache keys too.
    """
    require_callable(f, "jit")
    return _Jitted(f, _static_places(f, static_argnums, static_argnames))
