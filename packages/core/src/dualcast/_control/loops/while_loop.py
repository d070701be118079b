"""Rules for ``while``, and for ``bounded``, which reverses it.

A staged loop's trip count is not known in advance, so no buffer can be planned for its residuals.
The forward pass therefore only counts the trips. The backward pass, once that count is known,
differentiates a scan of that length. Where the compiler can, it puts the two graphs of
``growing_tape.py`` in their place, and the loop is run only once.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from dualcast._backend.protocol import Backend, KernelBackend
from dualcast._backend.registry import backend_for_graph
from dualcast._base.lists import compact, present, spread
from dualcast._base.types import INDEX, ArrayType, DType, Value, type_of
from dualcast._compiler.nests.marking import in_sweeps, is_nestable
from dualcast._compiler.program import one_node
from dualcast._control import derived
from dualcast._control.branches import bind_cond
from dualcast._control.derived import MASK, cached, derive, with_tangents
from dualcast._control.loops import growing_tape
from dualcast._control.loops.scan import bind_scan
from dualcast._control.multi_tangent import loop_jvp
from dualcast._control.predication import origins, replay_predicated
from dualcast._engine.interpreter import interpreting, replay, replay_masked
from dualcast._engine.levels import bind, evaluate
from dualcast._engine.ops.chain import add, select
from dualcast._engine.ops.higher_order import bounded, while_
from dualcast._engine.ops.reductions import any_, max_
from dualcast._engine.ops.scalar import bitwise_and, less
from dualcast._engine.ops.structure import batch_size
from dualcast._ir.graph import Graph, Node, Var
from dualcast._ir.loops import propagate
from dualcast._ir.primitive import Batched, Derivatives, Jvp, Params, Primitive, Vjp


def bind_while(test: Graph, body: Graph, args: Sequence[Value], where: str = "") -> list[Value]:
    return bind(while_, args, {"test": test, "body": body} | ({"where": where} if where else {}))


@cached
def counting(test: Graph, body: Graph, limit: int | None = None) -> tuple[Graph, Graph]:
    """The loop with a count of its trips as one more carry. It stops at ``limit``, if given."""

    def goes_on(*args: Value) -> list[Value]:
        (flag,) = replay(test, args[:-1])
        return [flag if limit is None else bitwise_and(flag, less(args[-1], limit))]

    types = [*body.input_types, ArrayType((), INDEX)]
    step = derive(lambda *args: [*replay(body, args[:-1]), add(args[-1], 1)], types)
    return derive(goes_on, types), step


@cached
def _freezing(test: Graph, body: Graph, first: int) -> Graph:
    """The body for batch elements that stop at different times: a stopped one keeps its carries."""

    def step(*args: Value) -> list[Value]:
        (running,) = replay(test, args)
        own = tuple(i for i, origin in enumerate(origins(body)) if origin == first + i)
        pairs = enumerate(zip(replay_predicated(body, running, args, own), args[first:]))
        return [new if i in own else select(running, new, old) for i, (new, old) in pairs]

    return derive(step, body.input_types)


@cached
def _as_scan(count: int, test: Graph, body: Graph, first: int) -> Graph:
    """The loop as ``count`` steps. Steps after its end do nothing, so too many are harmless."""
    stay = Graph(body.inputs, (), body.inputs[first:])
    step = derive(
        lambda *args: bind_cond(replay(test, args)[0], (body, stay), args), body.input_types
    )
    return derive(
        lambda *args: bind_scan(step, args[:first], args[first:], (), count), body.input_types
    )


@dataclasses.dataclass(frozen=True)
class _GraphFamily:
    """A graph for each trip count: ``build`` applied to the count, or to the parent's graph."""

    build: Callable[..., Any]
    args: tuple[Any, ...]
    parent: _GraphFamily | None = None
    #: The line of the user's loop.
    where: str = ""

    def __call__(self, count: int) -> Graph:
        built = self.build(self.parent(count) if self.parent else count, *self.args)
        return built if isinstance(built, Graph) else built[0]

    @property
    def owners(self) -> list[int]:
        """See ``Graph.owners``."""
        return [i for part in (*self.args, self.parent) for i in getattr(part, "owners", ())]

    def then(self, build: Callable[..., Any], *args: Any) -> _GraphFamily:
        return _GraphFamily(build, args, self, self.where)

    def taped(self, loops: Sequence[Node]) -> tuple[Graph, Graph] | None:
        """The loop with a tape and its pullback, if this is the first derivative of these nodes."""
        root = self.parent
        if root is None or root.parent or self.build is not derived.pullback_graph:
            return None
        test, body, _ = root.args
        counts = [*map(derived.without_rules, counting(test, body))]
        if any([*map(derived.without_rules, node.subgraphs())] != counts for node in loops):
            return None
        active, seeded = self.args
        return growing_tape.passes(test, body, active, seeded, self.where)

    def __repr__(self) -> str:
        return f"{self.build.__name__}({self.parent or ''})"


def _reverse(
    family: _GraphFamily, count: Value, primals: Sequence[Value], active: Sequence[bool]
) -> Any:
    """Which outputs of a family are live, and their pullback."""

    def pullback(cts: Derivatives) -> list[Value | None]:
        backward = family.then(derived.pullback_graph, tuple(active), present(cts))
        return spread(bind(bounded, [count, *primals, *compact(cts)], {"family": backward}), active)

    return derived.live_outputs(family(1), tuple(active)), pullback


def _nest_dtypes(backend: Backend) -> frozenset[DType]:
    """What a loop may hold, to be compiled whole here. Any other takes its trips from Python."""
    if isinstance(backend, KernelBackend) and backend.compiles_nests and not interpreting.get():
        return backend.kernel_dtypes
    return frozenset()


@cached
def _has_sweeps(owner: Graph, family: _GraphFamily, dtypes: frozenset[DType]) -> bool:
    """``owner`` tells the cache how long it may keep the family."""
    return in_sweeps(family, dtypes) is not None


@while_.define
class _WhileRules(Primitive):
    def infer(self, types: Sequence[ArrayType], params: Params) -> list[ArrayType]:
        return params["body"].output_types

    def evaluate(self, args: Sequence[Value], params: Params) -> list[Value]:
        backend, whole = backend_for_graph(args), one_node(while_, [*map(type_of, args)], params)
        if (dtypes := _nest_dtypes(backend)) and is_nestable(whole.nodes[0], dtypes):
            return derived.runner(whole, backend)(args)
        test, body = (derived.runner(params[key], backend) for key in ("test", "body"))
        invariants, carries, _ = while_.groups(args, params)
        while test(invariants + carries)[0]:
            carries = body(invariants + carries)
        return carries

    def jvp(self, primals: Sequence[Value], tangents: Derivatives, params: Params) -> Jvp:
        outs, (out_tangents,) = loop_jvp(while_, primals, [tangents], params)
        return outs, out_tangents

    def vjp(self, primals: Sequence[Value], active: Sequence[bool], params: Params) -> Vjp:
        loop, where = (params["test"], params["body"]), params.get("where", "")
        *outs, trips = bind_while(*counting(*loop), [*primals, np.int64(0)], where)
        family = _GraphFamily(_as_scan, (*loop, while_.carries(params).start), None, where)
        live, pullback = _reverse(family, trips, primals, active)
        return outs, live, pullback

    def batch(self, args: Sequence[Value], batched: Sequence[bool], params: Params) -> Batched:
        test, body, size = params["test"], params["body"], batch_size(args, batched)
        carries = while_.carries(params)
        flags, _ = propagate(batched, carries, lambda f: derived.batch_graph(body, f, size)[1])
        first = carries.start
        batched_test, (differs,) = derived.batch_graph(test, flags, size)
        if differs:
            flags, body = flags[:first] + (True,) * len(carries), _freezing(test, body, first)
            each, _ = derived.batch_graph(test, flags, size)
            batched_test = derive(lambda *xs: [any_(replay(each, xs)[0])], each.input_types)
        batched_body, _ = derived.batch_graph(body, flags, size, flags[first:])
        graphs = {"test": batched_test, "body": batched_body}
        return bind(while_, derived.batched_as(args, batched, flags), {**params, **graphs}), flags[
            first:
        ]

    def masked(self, mask: Value, args: Sequence[Value], params: Params) -> list[Value]:
        test, body = params["test"], params["body"]
        test = derive(
            lambda on, *xs: [bitwise_and(on, replay_masked(params["test"], on, xs)[0])],
            [MASK, *test.input_types],
        )
        body = Graph([Var(MASK), *body.inputs], body.nodes, body.outputs)
        return bind(while_, [mask, *args], {**params, "test": test, "body": body})


@bounded.define
class _BoundedRules(Primitive):
    """All graphs of a family have the same types, so rules inspect the one for a single trip."""

    def infer(self, types: Sequence[ArrayType], params: Params) -> list[ArrayType]:
        return params["family"](1).output_types

    def evaluate(self, args: Sequence[Value], params: Params) -> list[Value]:
        backend, family = backend_for_graph(args[1:]), params["family"]
        whole, dtypes = one_node(bounded, [*map(type_of, args)], params), _nest_dtypes(backend)
        if is_nestable(whole.nodes[0], dtypes) and _has_sweeps(family(1), family, dtypes):
            return derived.runner(whole, backend)(args)
        count = int(args[0].item())
        with np.errstate(all="ignore"):
            return replay(params["family"](count), args[1:], evaluate)

    def jvp(self, primals: Sequence[Value], tangents: Derivatives, params: Params) -> Jvp:
        family, active = params["family"], present(tangents[1:])
        _, live = derived.jvp_graph(family(1), active)
        dual = family.then(derived.jvp_graph, active, live)
        return with_tangents(bind(bounded, [*primals, *compact(tangents)], {"family": dual}), live)

    def vjp(self, primals: Sequence[Value], active: Sequence[bool], params: Params) -> Vjp:
        live, pullback = _reverse(params["family"], primals[0], primals[1:], active[1:])
        return bind(bounded, primals, params), live, lambda cts: [None, *pullback(cts)]

    def batch(self, args: Sequence[Value], batched: Sequence[bool], params: Params) -> Batched:
        size, count = batch_size(args, batched), args[0]
        if batched[0]:
            count = max_(count, axes=(0,)) if size else np.int64(0)
        # Forward mode batches its tangents only, and needs the values to stay unbatched.
        _, flags = derived.batch_graph(params["family"](1), tuple(batched[1:]), size)
        family = params["family"].then(derived.batch_graph, tuple(batched[1:]), size, flags)
        return bind(bounded, [count, *args[1:]], {"family": family}), flags

    def masked(self, mask: Value, args: Sequence[Value], params: Params) -> list[Value]:
        family = params["family"].then(derived.masked_graph)
        return bind(bounded, [args[0], mask, *args[1:]], {"family": family})
