"""Judges the signs that a kernel, a loop or a compiled call reports, when and where it runs.

The operation only gives one more flag. All else is under a ``cond`` on that flag, so a call that
shows no sign pays for none of it.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from dualcast._backend.places import on_host
from dualcast._base.errors import StrictError
from dualcast._base.lists import compact, pick, split, spread
from dualcast._base.scopes import setting
from dualcast._base.trees import map_leaves
from dualcast._base.types import ArrayType, Shape, Value, is_float, type_of
from dualcast._checks import nearby
from dualcast._checks.marks import Site
from dualcast._checks.signs import Kind
from dualcast._checks.staged.probes import constants, direction, graph_of, leaves, weights
from dualcast._checks.staged.staged_signs import SignFinder, SignReport, marks_in
from dualcast._checks.strict.operations import is_strict
from dualcast._compiler.program import one_node
from dualcast._control import derived
from dualcast._control.branches import bind_cond
from dualcast._control.calls import bind_call
from dualcast._control.derived import Flags, cached, derive
from dualcast._control.loops.while_loop import bind_while, counting
from dualcast._engine.boundary import lower
from dualcast._engine.handles import handle
from dualcast._engine.interpreter import replay
from dualcast._engine.levels import bind, known
from dualcast._engine.ops import scalar as s
from dualcast._engine.ops.chain import cast, select
from dualcast._engine.ops.higher_order import check, map_, while_
from dualcast._engine.ops.reductions import any_, largest
from dualcast._engine.ops.structure import broadcast_to, sum_
from dualcast._engine.stage import trace
from dualcast._ir.graph import Graph, mapped_graphs
from dualcast._ir.primitive import Batched, Derivatives, Params, Primitive

#: A loop that is tried at a nearby point may have no solution there.
_MOST_TRIPS = 2_000_000


class _AnyInBatch(Primitive):
    """The identity on a flag. Under ``vmap`` it is ``any``, so a ``cond`` on it stays a branch."""

    on_backend, keeps_operands, transparent = False, False, True

    def infer(self, types: Sequence[ArrayType], params: Params) -> list[ArrayType]:
        return list(types)

    def evaluate(self, args: Sequence[Value], params: Params) -> list[Value]:
        return list(args)

    expand = evaluate

    def batch(self, args: Sequence[Value], batched: Sequence[bool], params: Params) -> Batched:
        return bind(self, [any_(args[0])], params), [False]


_any_in_batch = _AnyInBatch("any_in_batch")


def is_off(flag: Value) -> bool:
    """Whether a flag is known to be false."""
    return (value := known(flag)) is not None and not on_host(value)


def only_if(flag: Value, compute: Callable[[], Sequence[Value]], types: Sequence[ArrayType]) -> Any:
    """What ``compute`` gives, as constants. Unless ``flag`` holds, it may give zeros instead."""

    def nothing(*_: Value) -> list[Value]:
        return [broadcast_to(t.dtype.type(0), t.shape) for t in types]

    (flag,) = bind(_any_in_batch, [flag], {})
    with setting(is_strict, None), np.errstate(all="ignore"):
        if known(flag) is not None:
            return nothing() if is_off(flag) else compute()
        graph, captured = trace(compute, [])
    sides = lambda *args: bind_call(graph, args, "rare"), nothing
    return bind_cond(flag, [derive(f, graph.input_types) for f in sides], constants(captured))


def any_of(flags: Sequence[Value]) -> Value:
    return functools.reduce(s.bitwise_or, map(any_, flags), np.False_)


@dataclasses.dataclass(frozen=True)
class _SiteError:
    """The ``report`` of a ``check``, whose detail is the number of a site."""

    sites: tuple[Site, ...]

    def __call__(self, index: Shape, number: Any) -> StrictError:
        site = self.sites[int(number) - 1]
        return site.kind.error(site.where)

    def __repr__(self) -> str:
        return "StrictError"


class Audit:
    """The wrong-slope check of one marked operation, for given operand types and active flags."""

    def __init__(self, graph: Graph, active: Flags) -> None:
        self._graph, self._active = graph, active
        self._sites = tuple({mark.params["site"]: None for mark in marks_in(graph)})
        (node,) = graph.nodes
        #: Whether it has a report for each element of its outputs, or one for all.
        self.by_element = node.primitive is map_
        self._alike = len(active) - node.params["tables"] if self.by_element else 0
        self._dtype = np.result_type(*[x.dtype for x in pick(graph.inputs, active)], np.float32)
        finder = SignFinder(self._sites, self._dtype)

        def flagging(*args: Value) -> list[Value]:
            results = self._probe(finder, *args, *self._direction(args))
            outs, (site, *_) = split(results, len(graph.outputs))
            return [*outs, any_(s.not_equal(site, 0))]

        self._flagging = derive(flagging, graph.input_types)
        self.is_needed = finder.has_marks
        self._total_gap = functools.cache(self._derive_total_gap)

    def _direction(self, args: Sequence[Value]) -> list[Value]:
        return compact(direction(args, self._active, self._alike))

    def _probe(self, finder: SignFinder, *values: Value) -> list[Value]:
        """From the operands and a direction to the outputs, the report, and the outputs' probes."""
        graph, (args, steps) = self._graph, split(values, len(self._active))
        pairs = list(zip(args, spread(steps, self._active)))
        if self.by_element:
            outs, report = finder.map(graph.nodes[0], pairs, (True,) * len(graph.outputs))
        else:
            outs, state = finder.run(graph, pairs, finder.start(graph))
            report = state["report"]
        results = [x for x, _ in outs]
        probes = derived.filled([probe for _, probe in outs], results, [*map(is_float, results)])
        return [*results, *report, *probes]

    @functools.cached_property
    def _probed(self) -> Graph:
        finder = SignFinder(self._sites, self._dtype, sloped=True)
        types = self._graph.input_types
        return derive(functools.partial(self._probe, finder), types + pick(types, self._active))

    def run(self, args: Sequence[Value]) -> tuple[list[Value], Value]:
        """The operation's outputs, and whether it has shown a sign."""
        *outs, flag = bind_call(self._flagging, args)
        return outs, flag

    def gaps(self, *args: Value) -> list[Value]:
        """The report's site and gap."""
        site, _, gap = split(self._probed.outputs, len(self._graph.outputs), 3)[1]
        return bind_call(self._probed.pruned([site, gap]), [*args, *self._direction(args)])

    def total_gap(self, args: Sequence[Value], cts: Derivatives) -> list[Value]:
        """The sum of the gaps that belong to outputs with a cotangent other than 0."""
        return bind_call(self._total_gap(tuple(map(type_of, compact(cts)))), [*args, *compact(cts)])

    def _derive_total_gap(self, types: tuple[ArrayType, ...]) -> Graph:
        def function(*values: Value) -> list[Value]:
            args, cts = split(values, len(self._active))
            gap, used = self.gaps(*args)[1], self.by_report([s.not_equal(ct, 0) for ct in cts])
            terms = select(used, gap * weights(gap.shape, gap.dtype), 0.0)
            return [sum_(terms, axes=tuple(range(len(terms.shape))))]

        return derive(function, [*self._graph.input_types, *types])

    def by_report(self, flags: Sequence[Value]) -> Value:
        """Flags for the outputs' elements, as one for each of the operation's reports."""
        return functools.reduce(s.bitwise_or, flags) if self.by_element else any_of(flags)

    def wrong(self, args: Sequence[Value]) -> tuple[Value, list[Value | None]]:
        """The report's site, and for each output where nearby points contradict its slope."""
        site, *masks = bind_call(self._differences, args, "compiled")
        return site, spread(masks, [*map(is_float, self._graph.outputs)])

    @functools.cached_property
    def _differences(self) -> Graph:
        return derive(self._contradicted, self._graph.input_types)

    def _points(self, graph: Graph, args: Sequence[Value]) -> tuple[SignReport, list[nearby.Point]]:
        """The report, and each float output with its probe."""
        outs, report, probes = split(replay(graph, args), len(self._graph.outputs), 3)
        values, is_trusted = filter(is_float, outs), s.equal(report[0], 0)
        return SignReport(*report), [
            nearby.Point(*pair, is_trusted) for pair in zip(values, probes)
        ]

    def _contradicted(self, *args: Value) -> list[Value]:
        """Tries nearby points until they confirm each slope. One attempt is usually enough."""
        steps = self._direction(args)
        report, here = self._points(self._probed, [*args, *steps])
        fixed = list(args), steps, report.site, largest(report.step), here
        wrong = [broadcast_to(s.not_equal(report.site, 0), x.value.shape) for x in here]
        sides = [nearby.Side(x.slope, flag, flag) for x, flag in zip(here, wrong)]
        trees = fixed, self._dtype.type(0), wrong, sides

        def goes_on(_: Any, attempt: Value, wrong: list[Value], __: Any) -> Value:
            return bind(_any_in_batch, [any_of(wrong)], {})[0] & s.less(attempt, nearby.ATTEMPTS)

        body, structure = graph_of(self._attempt, *trees)
        outs = bind_while(graph_of(goes_on, *trees)[0], body, leaves(trees))
        return [report.site, *structure.build(outs)[1]]

    def _attempt(self, fixed: Any, attempt: Value, wrong: list[Value], sides: Any) -> Any:
        args, steps, site, least, here = fixed
        dtypes = [self._dtype, *(x.value.dtype for x in here)]
        dtype = min(dtypes, key=lambda dtype: dtype.itemsize)
        step = cast(lower(nearby.step_of(handle(attempt), handle(least), dtype)), self._dtype)
        searches = [i for i, x in enumerate(self._sites, 1) if x.kind is Kind.SEARCH]
        no_search = functools.reduce(
            s.bitwise_and, [s.not_equal(site, i) for i in searches], np.True_
        )

        # A gradient that is taken inside a kernel audits a loop on scalars.
        is_scalar = not any(x.shape for x in self._graph.inputs)

        def at(k: int) -> list[nearby.Point]:
            pairs = zip(args, spread(steps, self._active))
            moved = [x if d is None else x + d * cast(step, x.dtype) * k for x, d in pairs]
            points = self._points(_non_raising(self._probed, is_scalar), [*moved, *steps])[1]
            return [x._replace(is_trusted=x.is_trusted & no_search) for x in points]

        judge = functools.partial(nearby.judge, slack=nearby.slack_of(dtype))
        results = [
            judge(*map_leaves(handle, (x, there, attempt, step, side)))
            for x, side, *there in zip(here, sides, *map(at, nearby.MULTIPLES))
        ]
        wrong = [flag & s.invert(lower(is_clear)) for flag, (is_clear, _) in zip(wrong, results)]
        found = [
            nearby.Side(cast(lower(side.limit), old.limit.dtype), *map(lower, side[1:]))
            for (_, side), old in zip(results, sides)
        ]
        return attempt + 1, wrong, found

    def require_none(self, failed: Value, site: Value) -> None:
        bind(check, [failed, site], {"report": _SiteError(self._sites)})


def audit_of(
    primitive: Primitive, args: Sequence[Value], params: Params, active: Flags
) -> Audit | None:
    """None if no mark compares what is differentiated and affects the result."""
    return _audit(primitive, tuple(map(type_of, args)), active, tuple(params), *params.values())


@cached
def _audit(
    primitive: Primitive, types: Sequence[ArrayType], active: Flags, keys: Any, *values: Any
) -> Audit | None:
    graph = one_node(primitive, types, dict(zip(keys, values)))
    with setting(is_strict, None), np.errstate(all="ignore"):
        audit = Audit(graph, active)
    return audit if audit.is_needed else None


@cached
def _non_raising(graph: Graph, in_kernel: bool) -> Graph:
    """The graph for a point where it may fail. What would raise, or never end, gives NaN."""

    def function(*args: Value) -> list[Value]:
        failures: list[Value] = []

        def apply(primitive: Primitive, xs: Sequence[Value], params: Params) -> Sequence[Value]:
            if primitive is check and in_kernel:
                failures.append(xs[0])
                return []
            params = mapped_graphs(
                lambda g: _non_raising(g, in_kernel or primitive is map_), params
            )
            return (
                _with_trip_limit(xs, params) if primitive is while_ else bind(primitive, xs, params)
            )

        outs = replay(graph, args, apply)
        return _nan_if(any_of(failures), outs) if failures else outs

    return derive(function, graph.input_types)


def _with_trip_limit(args: Sequence[Value], params: Params) -> list[Value]:
    loop = counting(params["test"], params["body"], _MOST_TRIPS)
    *outs, trips = bind_while(*loop, [*args, np.int64(0)])
    return _nan_if(s.equal(trips, _MOST_TRIPS), outs)


def _nan_if(flag: Value, values: Sequence[Value]) -> list[Value]:
    return [select(flag, np.nan, x) if is_float(x) else x for x in values]
