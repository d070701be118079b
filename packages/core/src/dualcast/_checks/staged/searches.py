"""Tells from a graph's structure which of its comparisons could be those of a search.

A search moves a *bracket*: a float that only the outcomes of comparisons move, and so has no slope.
A model's state is not a bracket, since it gets a slope from what the loop reads.
"""

from __future__ import annotations

import collections
from collections.abc import Callable, Iterable, Sequence

from dualcast._base.lists import pick
from dualcast._base.types import is_float
from dualcast._checks.marks import Site, branched
from dualcast._checks.signs import SHORTEST_SEARCH, Kind
from dualcast._engine.ops import scalar as s
from dualcast._engine.ops.chain import Scalar, select
from dualcast._engine.ops.higher_order import custom
from dualcast._ir.graph import Atom, Graph, Node, Var, variables
from dualcast._ir.loops import propagate

#: For how many trips an unrolled search may read the ends that it started from, or an old score.
_FEW_TRIPS = 3


def search_sides(node: Node) -> Sequence[Atom]:
    """The two values compared by an operation that a search may branch on. Empty for any other."""
    if node.primitive in (s.sign, s.signbit, s.copysign):
        return node.inputs[-1], node.inputs[-1].dtype.type(0)
    return node.inputs if node.primitive in s.ORDERS and is_float(node.inputs[0]) else ()


def _sloping(node: Node) -> list[Var]:
    """The operands whose slopes can reach those of the outputs."""
    slopes = node.primitive.slopes if isinstance(node.primitive, Scalar) else node.inputs
    pairs = zip(node.inputs, slopes)
    return [x for x, slope in pairs if slope is not None and isinstance(x, Var) and is_float(x)]


def _sloped(graph: Graph, sources: Iterable[Var]) -> set[Var]:
    found = set(sources)
    for node in graph.nodes:
        if not found.isdisjoint(_sloping(node)):
            found.update(filter(is_float, node.outputs))
    return found


def _deciding(node: Node) -> list[Var]:
    """The operands whose values or slopes can reach the slopes of the outputs."""
    inputs = variables(node.inputs)
    if node.primitive is custom:  # its mask has no part in its slope
        return [x for x in inputs if is_float(x)]
    return [] if node.primitive is s.stop_gradient else inputs


def upstream(
    graph: Graph, atoms: Iterable[Atom], through: Callable[[Node], list[Var]] = _deciding
) -> set[Var]:
    """The variables that can affect the slopes of ``atoms``."""
    found = set(variables(atoms))
    for node in reversed(graph.nodes):
        if not found.isdisjoint(node.outputs):
            found.update(through(node))
    return found


def brackets_of(body: Graph, carries: range, moving: Sequence[bool]) -> dict[Var, Atom]:
    """The float carries that get no slope from what the loop reads, each with its next value."""

    def through_body(flags: Sequence[bool]) -> list[bool]:
        found = _sloped(body, pick(body.inputs, flags))
        return [x in found for x in body.outputs]

    start = [flag and i not in carries for i, flag in enumerate(moving)]
    sloped = propagate(start, carries, through_body)[1]
    triples = zip(body.inputs[carries.start : carries.stop], body.outputs, sloped)
    return {x: update for x, update, flag in triples if is_float(x) and not flag}


def steers(body: Graph, brackets: dict[Var, Atom], decides: Atom, sides: Sequence[Atom]) -> bool:
    """Whether a comparison moves a bracket, which has two ends, or a point and a step."""
    read = upstream(body, sides)
    counts = any(x.dtype.kind == "i" and x in read for x in body.inputs)  # as for a step of 2**-k
    read |= upstream(body, [brackets[x] for x in read & brackets.keys()], _sloping)
    is_bracket = len(read & brackets.keys()) + counts >= 2
    return is_bracket and decides in upstream(body, brackets.values())


def narrows(nodes: Sequence[Node], decisions: Iterable[Atom]) -> bool:
    """Whether the visits to a comparison in an unrolled loop read a bracket, and no state.

    Any value from before the loop may have a slope, and a search must read one on each trip: a
    simulation that only starts from one would look the same.

    Args:
        decisions: their outcomes, in order.
    """
    visits = {x: number for number, x in enumerate(decisions)}
    #: The first visit that has moved a value without a slope, and since when one has had a slope.
    steered: dict[Var, int] = {}
    sloped: dict[Var, int] = {}
    inside: set[Var] = set()
    from_bracket: set[Var] = set()
    now = -1
    for node in nodes:
        inputs = variables(node.inputs)
        ages = [now - steered[x] for x in inputs if x in steered and is_float(x)]
        reads = max(ages, default=0) >= SHORTEST_SEARCH - 2 or not from_bracket.isdisjoint(inputs)
        if node.outputs and node.outputs[0] in visits:
            scores = [now - sloped.get(x, now) for x in inputs if x in sloped or x not in inside]
            if reads and scores and max(scores) < _FEW_TRIPS:
                return True
            steered[node.outputs[0]] = now = visits[node.outputs[0]]
        elif now >= 0:
            from_bracket.update(filter(is_float, node.outputs) if reads else ())
            sources = _sloping(node)
            starts = [sloped[x] for x in sources if x in sloped]
            if now >= _FEW_TRIPS - 1:
                starts += [now for x in sources if x not in inside]
            if starts:  # a select may keep the score of one end, and is then as new as the other
                start = max(starts) if node.primitive is select else min(starts)
                sloped.update(dict.fromkeys(filter(is_float, node.outputs), start))
            elif firsts := [steered[x] for x in inputs if x in steered]:
                steered.update(dict.fromkeys(node.outputs, min(firsts)))
        inside.update(node.outputs if now >= 0 else ())
    return False


def searches(graph: Graph, moving: Sequence[bool], carries: range | None) -> set[Site]:
    """The marked sites at which a graph could be searching, given which of its inputs move.

    Args:
        carries: where these are among the inputs, if the graph is a loop's body.
    """
    marks = [x for x in graph.nodes if x.primitive is branched]
    marks = [x for x in marks if x.params["site"].kind is Kind.SEARCH]
    visits = collections.Counter(mark.params["site"] for mark in marks)
    found = {site for site, count in visits.items() if count >= SHORTEST_SEARCH}
    if marks and carries and (brackets := brackets_of(graph, carries, moving)):
        steering = [x for x in marks if steers(graph, brackets, x.inputs[1], x.inputs[2:])]
        found.update(mark.params["site"] for mark in steering)
    return found
