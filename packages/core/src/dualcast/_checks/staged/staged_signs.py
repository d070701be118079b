"""Turns the ``branched`` marks of an operation's graphs into a report of the signs they show."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from dualcast._base.types import ArrayType, DType, Shape, Value, broadcast_shapes
from dualcast._checks.marks import Site, branched
from dualcast._checks.nearby import step_past
from dualcast._checks.signs import (
    LARGEST_TOLERANCE,
    Kind,
    Trend,
    is_within_tolerance,
    rounding,
    tolerance_limit,
)
from dualcast._checks.staged.probes import (
    Probed,
    Prober,
    ProbeState,
    constants,
    filled,
    graph_of,
    leaves,
    moving,
    weights,
)
from dualcast._control.derived import Flags, masked_graph
from dualcast._engine.boundary import lower
from dualcast._engine.handles import handle
from dualcast._engine.levels import bind
from dualcast._engine.ops import higher_order
from dualcast._engine.ops import scalar as s
from dualcast._engine.ops.chain import cast, select
from dualcast._engine.ops.reductions import max_
from dualcast._engine.ops.structure import broadcast_to, sum_
from dualcast._ir.graph import Graph, Node, involves
from dualcast._ir.primitive import Params, Primitive

_STATE_SIZES = {Kind.TIE: 0, Kind.TOLERANCE: 1, Kind.SEARCH: len(Trend._fields)}


class SignReport(NamedTuple):
    """The signs of a wrong slope that a run of a graph has shown."""

    #: The number of the latest sign's site, or 0 if there was no sign.
    site: Value
    #: A relative step along the probe that takes each such comparison's gap well past its limit.
    step: Value
    #: The sum of those comparisons' gaps.
    gap: Value


class _Finding(NamedTuple):
    """What one mark shows, and its site's next state."""

    shown: Any
    gap: Value
    limit: Any
    speed: Any
    state: Sequence[Any]


def marks_in(graph: Graph, kernels: bool = True) -> Iterator[Node]:
    for node in graph.nodes:
        if node.primitive is branched:
            yield node
        elif kernels or node.primitive is not higher_order.map_:
            for inner in node.subgraphs():
                if branched in inner.primitives:
                    yield from marks_in(inner, kernels)


def _speed(probe: Value | None, like: Value) -> Any:
    if probe is None:
        return like.dtype.type(0)
    return handle(select(s.isnan(probe), 1.0, s.absolute(probe)))


def _difference(sides: Sequence[Probed]) -> Probed:
    (a, probe_a), (b, probe_b) = filled(sides, [True, True])
    return s.subtract(a, b), s.subtract(probe_a, probe_b)


def _is_relative(site: Site, sides: Sequence[Probed]) -> bool:
    """Whether a solver's tolerance grows with what is being differentiated."""
    return site.ends_loop and site.is_magnitude and sides[1][1] is not None


def _shape_of(mark: Node) -> Shape:
    return broadcast_shapes([x.shape for x in mark.inputs], "a comparison")


def _overall(report: SignReport) -> SignReport:
    """One report for all elements."""
    site, step, gap = report
    if not site.shape:
        return report
    if 0 in site.shape:
        return SignReport(*[x.dtype.type(0) for x in report])
    axes = tuple(range(len(site.shape)))
    total = sum_(gap * weights(gap.shape, gap.dtype), axes=axes)
    return SignReport(max_(site, axes=axes), max_(step, axes=axes), total)


class SignFinder(Prober):
    """Computes a report beside a graph's outputs.

    Its state has the report, the latest operand of a magnitude that was 0, and each site's history.

    Args:
        sites: a report's number is a position in this list, from 1.
        dtype: that of a report's floats.
        sloped: the report's gap keeps its derivative.
    """

    def __init__(self, sites: Sequence[Site], dtype: DType, sloped: bool = False) -> None:
        self._sites, self._dtype, self._sloped = sites, dtype, sloped
        #: Whether any mark had operands that move, and a condition that affects the result.
        self.has_marks = False

    def start(self, graph: Graph) -> ProbeState:
        zero = self._dtype.type(0)
        state: ProbeState = {"report": SignReport(np.int32(0), zero, zero), "zero": (zero, zero)}
        for mark in marks_in(graph, kernels=False):
            blank = broadcast_to(mark.inputs[2].dtype.type(0), _shape_of(mark))
            state[self._key(mark)] = (blank,) * _STATE_SIZES[mark.params["site"].kind]
        return state

    def _gap(self, x: Value) -> Value:
        return cast(x if self._sloped else s.stop_gradient(x), self._dtype)

    def _key(self, mark: Node) -> Any:
        return mark.params["site"], ArrayType(_shape_of(mark), mark.inputs[2].dtype)

    def measure(self, operand: Probed, state: ProbeState) -> None:
        """At 0 a magnitude hides the slope of its operand, which a tolerance then needs."""
        x, probe = operand
        gap, speed = self._gap(x), cast(lower(_speed(probe, x)), self._dtype)
        is_zero = s.equal(x, 0) & s.less(0, speed)
        if x.shape:
            masked = [select(is_zero, v, 0.0) for v in (speed, gap)]
            is_zero, speed, gap = _overall(SignReport(is_zero, *masked))
        state["zero"] = (
            select(is_zero, gap, state["zero"][0]),
            select(is_zero, speed, state["zero"][1]),
        )

    def _report(self, state: ProbeState, new: SignReport) -> None:
        old = state["report"]
        site = select(s.equal(new.site, 0), old.site, new.site)
        state["report"] = SignReport(site, s.maximum(old.step, new.step), old.gap + new.gap)

    def mark(self, node: Node, args: list[Probed], state: ProbeState) -> None:
        self.has_marks = True
        site, key = node.params["site"], self._key(node)
        on, before = handle(args[0][0]), [handle(value) for value in state[key]]
        if site.kind is Kind.TOLERANCE:
            found = self._tolerance(site, args[2:], before[0], state["zero"])
        elif site.kind is Kind.TIE:
            found = self._tie(site, args[2:], state["zero"])
        else:
            found = self._search(args[2:], Trend(*before))
        state[key] = tuple(
            broadcast_to(lower(np.where(on, new, old)), key[1].shape)
            for new, old in zip(found.state, before)
        )
        number = self._sites.index(site) + 1
        step = cast(lower(step_past(found.limit, found.speed)), self._dtype)
        fields = np.int32(number), step, found.gap * math.sqrt(number + 1)
        shown = broadcast_to(lower(found.shown & on), key[1].shape)
        self._report(state, _overall(SignReport(*[select(shown, x, 0) for x in fields])))

    def _residual(
        self, x: Probed, zero: tuple[Value, Value], counts_at_zero: bool
    ) -> tuple[Value, Any]:
        """The gap and the speed of a value that may be a magnitude, and then hides both at 0."""
        is_zero, gap, speed = s.equal(x[0], 0), self._gap(x[0]), _speed(x[1], x[0])
        hidden = handle(cast(zero[1], x[0].dtype))
        at_zero = (zero[0] + gap, hidden + speed) if counts_at_zero else (zero[0], hidden)
        return select(is_zero, at_zero[0], gap), np.where(handle(is_zero), at_zero[1], speed)

    def _tolerance(
        self, site: Site, sides: Sequence[Probed], first_speed: Any, zero: tuple[Value, Value]
    ) -> _Finding:
        residual, bound = (handle(s.stop_gradient(x)) for x, _ in sides)
        passes = is_within_tolerance(residual, bound, _is_relative(site, sides))
        gap, speed = self._residual(sides[0], zero, site.ends_loop)
        limit = tolerance_limit(residual, bound, site.ends_loop)
        shown = passes & Kind.TOLERANCE.moves(limit, speed, first_speed)
        fastest = np.where(passes, first_speed, np.maximum(first_speed, speed))
        return _Finding(shown, gap, limit, speed, [fastest])

    def _tie(self, site: Site, sides: Sequence[Probed], zero: tuple[Value, Value]) -> _Finding:
        difference, a = _difference(sides), sides[0][0]
        gap, speed = self._gap(difference[0]), _speed(difference[1], a)
        if site.is_magnitude:
            gap, speed = self._residual(difference, zero, True)
        limit = rounding(handle(s.stop_gradient(a)), a.dtype)
        shown = handle(s.equal(difference[0], 0)) & Kind.TIE.moves(limit, speed)
        return _Finding(shown, gap, limit, speed, [])

    def _search(self, sides: Sequence[Probed], trend: Trend) -> _Finding:
        gap, probe = _difference(sides)
        trend, speed = trend.after(handle(s.stop_gradient(gap)), np.where), _speed(probe, gap)
        limit = trend.limit(np.where, gap.dtype)
        shown = trend.is_search(np.where) & Kind.SEARCH.moves(limit, speed)
        return _Finding(shown, self._gap(gap), limit, speed, trend)

    def kernel(
        self, node: Node, args: list[Probed], state: ProbeState, used: Flags
    ) -> list[Probed]:
        outs, report = self.map(node, args, used)
        self._report(state, _overall(report))
        return outs

    def map(self, node: Node, args: list[Probed], used: Flags) -> tuple[list[Probed], SignReport]:
        """Each element has a state of its own, and gives its own report."""
        kernel = node.params["kernel"]

        def element(*pairs: Probed) -> tuple[list[Probed], SignReport]:
            if higher_order.while_ in kernel.primitives and not self._sloped:
                return self._sparingly(kernel, pairs, used)
            outs, state = self.run(kernel, pairs, self.start(kernel), used)
            return outs, state["report"]

        types = [(var, var if flag else None) for var, flag in zip(kernel.inputs, moving(args))]
        graph, structure = graph_of(element, *types)
        params = {"kernel": graph, "tables": len(leaves(args[: node.params["tables"]]))}
        return structure.build(bind(higher_order.map_, leaves(args), params))

    def _sparingly(
        self, kernel: Graph, args: Sequence[Probed], used: Flags
    ) -> tuple[list[Probed], SignReport]:
        """Probes would slow a loop by half, so only suspect elements run again with them."""
        screen = _Screen(self._sites, self._dtype)
        outs, state = screen.run(kernel, args, screen.start(kernel), used)
        if not screen.has_marks:
            return outs, state["report"]
        steps = [node for node in kernel.nodes if node.primitive is not higher_order.check]
        again = masked_graph(Graph(kernel.inputs, steps, kernel.outputs))
        values, probes = zip(*args)
        suspect = s.not_equal(state["suspect"], 0)
        pairs = [(suspect, None), *zip(constants(values), probes)]
        report = self.run(again, pairs, self.start(again), used)[1]["report"]
        return outs, SignReport(*[select(suspect, x, 0) for x in report])


class _Screen(SignFinder):
    """Tells from values alone, in a few steps, whether an element of a kernel could show a sign."""

    def start(self, graph: Graph) -> ProbeState:
        state = super().start(graph) | {"suspect": self._dtype.type(0)}
        marks = [mark for mark in marks_in(graph) if mark.params["site"].kind is Kind.TOLERANCE]
        return state | {self._key(x): (x.inputs[2].dtype.type(np.inf),) for x in marks}

    def map(self, node: Node, args: list[Probed], used: Flags) -> tuple[list[Probed], SignReport]:
        finder = SignFinder(self._sites, self._dtype)
        outs, report = finder.map(node, args, used)
        self.has_marks |= finder.has_marks
        return outs, report

    def _report(self, state: ProbeState, new: SignReport) -> None:
        self._suspect(state, s.not_equal(new.site, 0))

    def mark(self, node: Node, args: list[Probed], state: ProbeState) -> None:
        self.has_marks = True
        site, key = node.params["site"], self._key(node)
        operands: list[Any] = [*map(handle, constants([x for x, _ in args]))]
        on, _, a, b = operands
        if site.kind is Kind.TIE:
            shown = a == b
        elif site.kind is Kind.SEARCH:
            before = Trend(*map(handle, state[key]))
            trend = before.after(a - b, np.where)
            state[key] = tuple(lower(np.where(on, *pair)) for pair in zip(trend, before))
            shown = trend.is_search(np.where)
        else:
            # It is closing in on 0 if the last residual that was well above the bound was small.
            last: Any = handle(state[key][0])
            if site.is_magnitude and isinstance(node.inputs[3], np.generic):
                passes = on & (a <= b)  # the usual test, in the fewest steps
            elif site.is_magnitude:
                passes = on & is_within_tolerance(a, b, _is_relative(site, args[2:]))
            else:
                passes = on & (abs(a) <= b) & (b <= LARGEST_TOLERANCE)
            shown = passes & (last > np.maximum(1e4 * b, 0.01))
            state[key] = (lower(np.where(on & (a > 100 * b), a, np.where(passes, np.inf, last))),)
        self._suspect(state, lower(on & shown))

    def _suspect(self, state: ProbeState, shown: Value) -> None:
        state["suspect"] = select(shown, 1.0, state["suspect"])  # floats are quicker to carry


def has_marks(primitive: Primitive, params: Params) -> bool:
    """A custom rule replaces its body's derivative, so marks in that body do not count."""
    return primitive not in (higher_order.custom, branched) and involves(
        primitive, params, branched
    )
