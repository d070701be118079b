"""Transforms of flat functions, and the graphs that they derive from other graphs.

Derived graphs are cached on the structure of their source. Flags are tuples, one for each input
(``active``, ``batched``) or output (``live``, ``seeded``, ``force``).
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeAlias, cast

from dualcast._backend.protocol import Backend
from dualcast._base.errors import TracingError
from dualcast._base.lists import either, pick, present, split, spread
from dualcast._base.types import BOOL, ArrayType, F, Value, type_of
from dualcast._compiler.program import Program, compile_graph
from dualcast._engine import stage
from dualcast._engine.batch import BatchLevel
from dualcast._engine.dual import DualLevel
from dualcast._engine.interpreter import interpret, interpreting, replay, replay_masked
from dualcast._engine.ops.higher_order import custom
from dualcast._engine.ops.structure import batch_size, repeated, zeros
from dualcast._engine.state.cells import Frame, State
from dualcast._engine.tape import TapeLevel
from dualcast._ir.caches import cached_by_graph
from dualcast._ir.graph import Graph, Node, mapped_graphs
from dualcast._ir.primitive import Derivatives, Jvp, Vjp

Flags: TypeAlias = tuple[bool, ...]
FlatFunction: TypeAlias = Callable[..., Sequence[Value]]


MASK = ArrayType((), BOOL)
_UNKNOWN = object()
_ALL = itertools.repeat(True)
_SHARED_RESULTS, _RESULTS_PER_GRAPH = 512, 64


def cached(function: F) -> F:
    """Keep a function's results, so that equal graphs share them.

    A graph with a custom rule equals no other trace's graph, and may close over large arrays.
    What is derived from such a graph is kept only for as long as that graph is.
    """
    shared = cached_by_graph(_SHARED_RESULTS)(function)

    @functools.wraps(function)
    def lookup(*args: Any) -> Any:
        owner = next((x for x in args if isinstance(x, Graph) and _has_rules(x)), None)
        if owner is None:
            return shared(*args)
        key = function, *[None if x is owner else x for x in args]
        result = owner.memo.get(key, _UNKNOWN)  # None is a result too
        if result is _UNKNOWN:
            if len(owner.memo) > _RESULTS_PER_GRAPH:
                owner.memo.clear()
            result = owner.memo[key] = function(*args)
        return result

    return cast(F, lookup)


def _has_rules(graph: Graph) -> bool:
    return custom in graph.primitives


def runner(graph: Graph, backend: Backend) -> Program:
    """How to run a graph that a primitive holds: compiled, except under the interpreter."""
    if interpreting.get():
        return functools.partial(interpret, graph)
    return compile_graph(without_rules(graph), backend)


def without_rules(graph: Graph) -> Graph:
    """Strips the custom rules, which differ in each trace, so that traces share compiled code."""
    return _stripped(graph) if _has_rules(graph) else graph


@cached
def _stripped(graph: Graph) -> Graph:
    def bare(node: Node) -> Node:
        params = mapped_graphs(without_rules, node.params)
        return node._replace(params=params | {"rule": None} if node.primitive is custom else params)

    return Graph(graph.inputs, [bare(node) for node in graph.nodes], graph.outputs)


def _refuse_cell(cell: State, contents: Any) -> Any:
    if cell._ambient:
        return contents
    raise _uses_cell()


def _uses_cell() -> TracingError:
    return TracingError(
        "a custom rule inside a loop, a branch or a compiled function uses a State or Parameter, "
        "or draws random numbers",
        "pass the cell's value, or the numbers, to the function as an argument",
    )


def derive(function: FlatFunction, types: Sequence[ArrayType]) -> Graph:
    """The closed graph of a function. It will be cached, so it may depend on no cell."""
    with Frame(load=_refuse_cell) as frame:
        graph = stage.trace_closed(function, types)
    if frame.writes().keys() - frame.born:
        raise _uses_cell()
    return graph


def replaying(graph: Graph) -> FlatFunction:
    return lambda *args: replay(graph, args)


def filled(
    values: Derivatives, like: Sequence[Value], wanted: Iterable[bool] = _ALL
) -> list[Value]:
    """The wanted values, by default all, with selection zeros in place of None."""
    return [zeros(type_of(x)) if v is None else v for v, x in pick(zip(values, like), wanted)]


def batched_as(args: Sequence[Value], batched: Sequence[bool], wanted: Flags) -> list[Value]:
    """The operands, with a batch axis added to each that is wanted with one and has none."""
    size = batch_size(args, batched)
    triples = zip(args, batched, wanted)
    return [repeated(x, size) if new and not old else x for x, old, new in triples]


def with_tangents(results: Sequence[Value], live: Sequence[bool]) -> Jvp:
    """The results of a :func:`jvp_graph`, as outputs and tangents."""
    outs, tangents = split(results, len(live))
    return outs, spread(tangents, live)


def jvp_flat(function: FlatFunction, primals: Sequence[Value], tangents: Derivatives) -> Jvp:
    with DualLevel() as level:
        return level.split(function(*map(level.join, primals, tangents)))


def vjp_flat(function: FlatFunction, primals: Sequence[Value], active: Sequence[bool]) -> Vjp:
    with TapeLevel() as level:
        args = [level.input(x) if flag else x for x, flag in zip(primals, active)]
        outs = function(*args)

    def pullback(cts: Derivatives) -> list[Value | None]:
        return spread(level.pull(outs, cts, pick(args, active)), active)

    return [level.primal(out) for out in outs], [level.owns(out) for out in outs], pullback


@cached
def jvp_graph(graph: Graph, active: Flags, force: Flags | None = None) -> tuple[Graph, Flags]:
    """(inputs, active tangents) to (outputs, live tangents), and which outputs are live."""
    live = force or (False,) * len(graph.outputs)

    def function(*args: Value) -> list[Value]:
        nonlocal live
        primals, tangents = split(args, len(active))
        outs, out_tangents = jvp_flat(replaying(graph), primals, spread(tangents, active))
        live = either(live, present(out_tangents))
        return [*outs, *filled(out_tangents, outs, live)]

    return derive(function, graph.input_types + pick(graph.input_types, active)), live


@cached
def live_outputs(graph: Graph, active: Flags) -> Flags:
    """Which outputs have a derivative in the active inputs, in reverse mode."""
    live: list[bool] = []

    def function(*args: Value) -> list[Value]:
        live.extend(vjp_flat(replaying(graph), args, active)[1])
        return []

    derive(function, graph.input_types)
    return tuple(live)


@cached
def vjp_graphs(graph: Graph, active: Flags, seeded: Flags) -> tuple[Graph, Graph]:
    """The forward and backward passes of a graph in reverse mode.

    The first maps inputs to (outputs, residuals). The second maps (residuals, seeded cotangents)
    to the cotangents of the active inputs.
    """
    backward: list[Graph] = []

    def forward(*args: Value) -> list[Value]:
        outs, _, pullback = vjp_flat(replaying(graph), args, active)
        # The residuals are simply the values that the pullback captures.
        inner, residuals = stage.trace(
            lambda *cts: filled(pullback(spread(cts, seeded)), args, active),
            pick(graph.output_types, seeded),
        )
        cts, kept = split(inner.inputs, sum(seeded))
        backward.append(Graph(kept + cts, inner.nodes, inner.outputs))
        return [*outs, *residuals]

    return derive(forward, graph.input_types), backward[0]


@cached
def pullback_graph(graph: Graph, active: Flags, seeded: Flags) -> Graph:
    """(inputs, seeded cotangents) to the active inputs' cotangents, by running ``graph`` again."""

    def function(*args: Value) -> list[Value]:
        primals, cts = split(args, len(active))
        pullback = vjp_flat(replaying(graph), primals, active)[2]
        return filled(pullback(spread(cts, seeded)), primals, active)

    return derive(function, graph.input_types + pick(graph.output_types, seeded))


@cached
def batch_graph(
    graph: Graph, batched: Flags, size: int, force: Flags | None = None
) -> tuple[Graph, Flags]:
    """The graph on a batch of ``size`` elements, and which of its outputs are batched."""
    flags = force or (False,) * len(graph.outputs)

    def function(*args: Value) -> list[Value]:
        nonlocal flags
        with BatchLevel(size) as level:
            outs = replay(graph, level.join(args, batched))
            flags = either(flags, map(level.owns, outs))
            return [level.stacked(out) if flag else out for out, flag in zip(outs, flags)]

    types = [
        ArrayType((size, *t.shape), t.dtype) if flag else t
        for t, flag in zip(graph.input_types, batched)
    ]
    return derive(function, types), flags


@cached
def masked_graph(graph: Graph) -> Graph:
    """The graph with a mask as its first input, as for :func:`replay_masked`."""
    return derive(lambda mask, *args: replay_masked(graph, mask, args), [MASK, *graph.input_types])
