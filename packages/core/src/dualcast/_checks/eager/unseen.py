"""Marks the comparisons that Python makes on staged values, as under ``jit``.

The stage notes the line of each. Once its graph is complete, the few that could show a sign of a
wrong slope get a mark: those of a search that Python has unrolled, and those that decide a
``cond``.
"""

from __future__ import annotations

import collections
import functools
from collections.abc import Iterator, Sequence
from types import FrameType

import numpy as np

from dualcast._base.errors import user_line
from dualcast._base.types import BOOL, Value, is_float
from dualcast._checks.marks import Site
from dualcast._checks.signs import LARGEST_TOLERANCE, SHORTEST_SEARCH, Kind
from dualcast._checks.staged.flow_marks import Mark, is_magnitude, origin_in, with_marks
from dualcast._checks.staged.searches import narrows, search_sides, upstream
from dualcast._engine.levels import Tracer
from dualcast._engine.ops import scalar as s
from dualcast._engine.ops.chain import add, convert
from dualcast._engine.ops.structure import broadcast
from dualcast._engine.stage import StageLevel, StageValue
from dualcast._ir.graph import Atom, Graph, Makers, Node, Var, makers_of

_SCALINGS = (add, s.multiply, s.maximum, convert, broadcast)


def staged_under(value: Value | None) -> StageValue | None:
    """The staged value under any other tracers, or None if the value is not being staged."""
    while isinstance(value, Tracer) and type(value) is not StageValue:
        value = value.stored()
    return value if type(value) is StageValue else None


def note_decision(result: StageValue, frame: FrameType, by_sign: bool) -> Var:
    """Record a comparison's result. With ``by_sign``, that is the latest ``sign`` node."""
    signs = (node.outputs[0] for node in reversed(result.level.nodes) if node.primitive is s.sign)
    decision = next(signs, result.var) if by_sign else result.var
    result.level.decisions[decision] = Site(Kind.SEARCH, user_line(), frame.f_lasti)
    return decision


def note_condition(flag: Value) -> None:
    if (staged := staged_under(flag)) is not None:
        staged.level.conditions[staged.var] = user_line()


def marked(graph: Graph, level: StageLevel) -> Graph:
    """The graph with its marks. A search behind ``stop_gradient`` or ``root`` gets none."""
    marks = marks_for(graph.nodes, level)
    needed = upstream(graph, graph.outputs) if marks else ()
    return with_marks(graph, [mark for mark in marks if mark[0].outputs[0] in needed])


def marks_for(nodes: Sequence[Node], level: StageLevel) -> list[Mark]:
    """The marks that some of a stage's nodes need."""
    if not (level.decisions or level.conditions):
        return []
    makers = makers_of(nodes)
    sites: dict[Site, list[Node]] = collections.defaultdict(list)
    for var, node in makers.items():
        if var in level.decisions and search_sides(node):
            sites[level.decisions[var]].append(node)
    marks: list[Mark] = [
        (node, search_sides(node), site)
        for site, visits in sites.items()
        if len(visits) >= SHORTEST_SEARCH
        if narrows(nodes, [node.outputs[0] for node in visits])
        for node in visits
    ]
    seen: set[Atom] = set()  # a flag that builds on the one before must not mark all of it again
    for flag in filter(level.conditions.__contains__, makers):
        for number, node in enumerate(_comparisons_behind(flag, makers, seen)):
            marks += _shortcuts(node, Site(Kind.TIE, level.conditions[flag], number), makers)
    return marks


def _comparisons_behind(flag: Atom, makers: Makers, seen: set[Atom]) -> Iterator[Node]:
    pending = [flag]
    while pending:
        if (x := pending.pop()) not in seen and (node := makers.get(x)):
            seen.add(x)
            if node.primitive in (s.equal, s.not_equal, *s.ORDERS) and is_float(node.inputs[0]):
                yield node
            elif node.primitive.on_backend:
                pending += [arg for arg in node.inputs if arg.dtype == BOOL]


def _shortcuts(node: Node, tie: Site, makers: Makers) -> Iterator[Mark]:
    """The marks for an equality, for ``norm > 0``, or for a magnitude against a small bound."""
    origin = functools.partial(origin_in, makers)

    def is_small(x: Atom, depth: int = 4) -> bool:
        if isinstance(x, np.generic):
            return bool(0 < x <= LARGEST_TOLERANCE)  # type: ignore[operator]
        primitive, args = origin(x)
        return depth > 0 and primitive in _SCALINGS and any(is_small(a, depth - 1) for a in args)

    if node.primitive not in s.ORDERS:
        yield node, node.inputs, tie
        return
    for size, bound in (node.inputs, node.inputs[::-1]):
        if is_magnitude(size, origin) and isinstance(bound, np.generic) and bound == 0:
            yield node, (size, bound), tie._replace(is_magnitude=True)
        elif is_magnitude(size, origin) and is_small(bound):
            yield node, (size, bound), tie._replace(kind=Kind.TOLERANCE, is_magnitude=True)
