"""``jit`` and its cache, and ``checkpoint``."""

from __future__ import annotations

import collections
import functools
import inspect
import threading
from collections.abc import Callable, Hashable, Sequence
from typing import Any

from dualcast._api import streams
from dualcast._api.devices import homes, kept_on
from dualcast._api.effects import HostDraws
from dualcast._api.staging import Staged, Template, is_traced_argument, stage_function
from dualcast._api.wrapper import Wrapper, liftable, require_callable
from dualcast._backend.places import Place, at
from dualcast._backend.protocol import Backend
from dualcast._backend.registry import backend_for_graph
from dualcast._base.errors import ArgumentError, StateError, warn_slow
from dualcast._base.trees import Opaque, flatten
from dualcast._base.types import Value
from dualcast._compiler.program import Program
from dualcast._control.calls import bind_call
from dualcast._control.derived import runner
from dualcast._numpy.ufuncs import UFUNC_RULES
from dualcast._trace.boundary import Signature, as_result, is_weak, lower
from dualcast._trace.cells import State, current_frame, peek, require_visible, store
from dualcast._trace.guard import Guard
from dualcast._trace.levels import Tracer, innermost, staging
from dualcast._trace.placement import place_for, placing
from dualcast._trace.reach import Reach
from dualcast._trace.snapshots import private

#: Traces kept for one function, and of those, for one set of argument types.
MAX_TRACES, MAX_TRACES_A_KEY = 64, 8
#: A function "keeps retracing" once its misses, less a quarter of its hits, reach this.
RETRACES_TO_WARN = 8
BYTES_TO_WARN = 1 << 20

_fresh_result = functools.partial(as_result, fresh=True)


def _static_key(leaf: Any) -> Any:
    """By type and value. An object that has no such value counts by identity, and is guarded."""
    if type(leaf) is Signature:
        return leaf
    if type(leaf) is slice:
        return slice, *map(_static_key, (leaf.start, leaf.stop, leaf.step))
    if type(leaf) in (set, frozenset):
        return type(leaf), *map(_static_key, leaf)
    if type(leaf) is float:  # 0.0 equals -0.0, and NaN equals nothing
        return float, leaf.hex()
    if not isinstance(leaf, Opaque):
        try:
            hash(leaf)
        except TypeError:
            pass
        else:
            return type(leaf), leaf
    return id(leaf)


class _Static:
    """Holds an argument that is a cache key even though it has floats in it."""

    def __init__(self, value: Any) -> None:
        self.value = value
        leaves, structure = flatten(value)
        self._key = structure, *map(_static_key, leaves)

    def __hash__(self) -> int:
        return hash(self._key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Static) and self._key == other._key


def _unwrapped(argument: Any) -> Any:
    return argument.value if type(argument) is _Static else argument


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


class _DrawsTakenError(Exception):
    """Another thread committed the same random draws first."""


def _commit(writes: dict[State, Any], versions: dict[State, int]) -> None:
    try:
        store(writes, versions)
    except StateError:
        if [cell for cell in writes if cell._version != versions[cell]] == [streams.state]:
            raise _DrawsTakenError from None
        raise


class _Trace:
    """A staged function with the conditions under which it may be used again."""

    def __init__(self, staged: Staged, guard: Guard, arguments: Template) -> None:
        self.staged, self.guard = staged, guard
        self._arguments = arguments  # keeps alive the objects whose ids are in the key
        self._programs: dict[Backend, Program] = {}
        #: The device of the arguments and cells that it was traced for. Its constants are there.
        self.place: Place | None = None

    def read_cells(self) -> list[Value] | None:
        """The cells' values, or None if one has changed its type since the trace."""
        values = []
        for cell, (structure, signatures) in self.staged.reads.items():
            if False in cell._watchers:
                require_visible(cell, current_frame.get())
            leaves, found = flatten(peek(cell))
            if found != structure:
                return None
            for leaf, expected in zip(leaves, signatures):
                value = lower(leaf)
                if (value.shape, value.dtype, is_weak(leaf)) != expected:
                    return None
                values.append(value)
        return values

    def _outputs(self, operands: list[Value]) -> list[Value]:
        if staging.get() is not None or any(isinstance(x, Tracer) for x in operands):
            return bind_call(self.staged.graph, operands)
        backend = backend_for_graph(operands)
        if backend not in self._programs:
            self._programs[backend] = runner(self.staged.graph, backend)
        return self._programs[backend](operands)

    def run(self, operands: list[Value], versions: dict[State, int]) -> Any:
        staged = self.staged
        results, writes = staged.outcome(self._outputs(operands))
        if self.place is not None:
            results = kept_on(self.place, results, staged.result.signatures)
        result = staged.result.build(results, _fresh_result)
        if writes:
            _commit({c: staged.writes[c].stored(values) for c, values in writes.items()}, versions)
        return result


class _Jitted(Wrapper):
    def __init__(self, function: Callable[..., Any], static: frozenset[int | str]) -> None:
        super().__init__(function, "jit")
        self._static = static
        self._traces: collections.OrderedDict[Hashable, list[_Trace]] = collections.OrderedDict()
        self._lock = threading.RLock()
        self._misses = 0.0
        self._warned: set[str] = set()

    def __reduce__(self) -> tuple[Any, ...]:
        return _Jitted, (self._function, self._static)

    def _lift_call(self, call: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        return call(self._function, *args, **kwargs)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if self._static:
            args = tuple(_Static(x) if i in self._static else x for i, x in enumerate(args))
            kwargs = {k: _Static(x) if k in self._static else x for k, x in kwargs.items()}
        arguments, values = Template.of((args, kwargs), is_traced_argument)
        key = (arguments.structure, tuple(map(_static_key, arguments.leaves)), homes(values))
        while True:
            try:
                return self._run(arguments, key, values)
            except _DrawsTakenError:  # a graph is pure, so it can run again on the next draws
                continue

    def _run(self, arguments: Template, key: Hashable, values: list[Value]) -> Any:
        cause = "the type of an argument, or the value of one that is not an array or a float,"
        for trace in self._traces.get(key, ()):
            versions = {cell: cell._version for cell in trace.staged.writes}
            change = trace.guard.change()
            cells = None if change else trace.read_cells()
            if cells is not None and trace.place is place_for([*values, *cells]):
                self._misses = max(self._misses - 0.25, 0)
                return trace.run([*values, *cells, *trace.staged.captured], versions)
            cause = repr(change) if change else "the shape, dtype or device of a cell"
        with at(place_for([*values, *arguments.static], self._function)):
            trace = self._trace(arguments, values, key, cause)
        versions = {cell: cell._version for cell in trace.staged.writes}
        operands = trace.staged.operands(values)
        trace.place = place_for(operands[: len(operands) - len(trace.staged.captured)])
        return trace.run(operands, versions)

    def _call(self, call: tuple[Sequence[Any], dict[str, Any]]) -> Any:
        args, kwargs = call
        return self._function(*map(_unwrapped, args), **{k: _unwrapped(kwargs[k]) for k in kwargs})

    def _trace(self, arguments: Template, values: list[Value], key: Hashable, cause: str) -> _Trace:
        roots = [self._function, UFUNC_RULES, *map(_unwrapped, arguments.static)]
        guard = Guard(roots)
        draws = HostDraws(guard.reach)
        staged = stage_function(
            self._call,
            arguments,
            "jit",
            first=values,
            is_traced=is_traced_argument,
            surviving=lambda result: Reach([*roots, *flatten(result)[0]]).cells,
        )
        draws.require_none("jit")
        guard.forget_effects()
        trace = _Trace(staged, guard, arguments)
        obstacle = _obstacle_to_reuse(staged, guard)
        if obstacle is None:
            self._keep(key, trace)
        self._misses += 1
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

    def _keep(self, key: Hashable, trace: _Trace) -> None:
        with self._lock:
            self._traces[key] = [trace, *self._traces.pop(key, ())][:MAX_TRACES_A_KEY]
            while sum(map(len, self._traces.values())) > MAX_TRACES:
                self._traces.popitem(last=False)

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


class _Checkpointed(Wrapper):
    def _lift_call(self, call: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        return call(self._function, *args, **kwargs)

    @placing
    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if innermost.get() is None:
            return self._function(*args, **kwargs)
        arguments, values = Template.of((args, kwargs), is_traced_argument)
        staged = stage_function(
            lambda call: self._function(*call[0], **call[1]),
            arguments,
            "checkpoint",
            examples=values,
            is_traced=is_traced_argument,
            surviving=lambda result: Reach([self._function, *flatten((args, result))[0]]).cells,
        )
        results, writes = staged.outcome(
            bind_call(staged.graph, staged.operands(values), "checkpoint")
        )
        store(
            {cell: staged.writes[cell].stored([*map(private, xs)]) for cell, xs in writes.items()}
        )
        return staged.result.build(results)


@liftable
def checkpoint(f: Callable[..., Any]) -> Callable[..., Any]:
    """``f``, whose intermediate values reverse mode computes again instead of keeping them.

    The second computation replays the steps of the first, so it sees the same state, branches and
    random draws, and cells are written once.
    """
    return _Checkpointed(f, "checkpoint")
