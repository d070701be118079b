"""Marks the comparisons that a kernel branches on, where one could show a sign of a wrong slope.

What a mark compares may never be differentiated. It then costs nothing, as the compiler drops it.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from dualcast._base.types import BOOL, Value, is_float
from dualcast._lift.level import origin
from dualcast._lift.models import Item, Number
from dualcast._ops import scalar as s
from dualcast._ops.chain import select
from dualcast._ops.structure import gather
from dualcast._strict.flow_marks import is_magnitude
from dualcast._strict.marks import Site, branched
from dualcast._strict.signs import LARGEST_TOLERANCE, Kind
from dualcast._trace.levels import Tracer, bind

if TYPE_CHECKING:
    from dualcast._lift.instructions import Block

_LOGICAL = (s.invert, s.bitwise_and, s.bitwise_or, s.bitwise_xor, select)
_EQUALITIES, _ORDERS = (s.equal, s.not_equal), (s.less, s.less_equal)
#: How many operations back to look from a condition.
_DEPTH = 4


def mark_branch(block: Block, condition: Value) -> None:
    # The branches of min and max are clamps, and the layers' have been thought through.
    code = block.frame.program.code
    if not code.co_qualname.startswith("_extreme") and "dualcast_layers" not in code.co_filename:
        _mark(block, condition, (Kind.TIE, Kind.SEARCH, Kind.TOLERANCE))


def mark_flag(block: Block, item: Item) -> None:
    """A flag such as ``done`` may be tested on the next trip, when its origin has been lost."""
    if block.machine.nesting and isinstance(item, Number) and item.dtype == BOOL:
        _mark(block, item.value, (Kind.TOLERANCE,))


def _mark(block: Block, condition: Value, kinds: tuple[Kind, ...]) -> None:
    cx = block.cx
    for number, comparison in enumerate(dict.fromkeys(_comparisons(condition, _DEPTH))):
        for kind, a, b in _signs(block, comparison):
            if kind in kinds:
                # Python compiles the test of a while loop twice, and a solver's is one site.
                place = block.state.index * 64 + number if kind is Kind.SEARCH else 0
                site = Site(kind, cx.where() or "an unknown line", place)
                primitive, args = origin(comparison)
                # The paths know a != b only as the negation of a == b.
                decides = s.equal(*args) if primitive is s.not_equal else comparison
                bind(branched, [cx.scope.paths.mask(cx.path), decides, a, b], {"site": site})


def _comparisons(condition: Value, depth: int) -> Iterator[Value]:
    primitive, args = origin(condition)
    if primitive is s.signbit or (primitive in (*_EQUALITIES, *_ORDERS) and is_float(args[0])):
        yield condition
    elif depth and primitive in (*_LOGICAL, *_EQUALITIES):
        for arg in args:
            yield from _comparisons(arg, depth - 1)


def _signs(block: Block, comparison: Value) -> Iterator[tuple[Kind, Value, Value]]:
    """The signs that a comparison could show, each with the two sides of its gap."""
    primitive, args = origin(comparison)
    tested = [comparison, *args, *(x for arg in args for x in origin(arg).args)]
    signs_of = [origin(x).args[0] for x in tested if origin(x).primitive in (s.sign, s.signbit)]
    if signs_of:
        if block.machine.nesting:
            yield from ((Kind.SEARCH, x, x.dtype.type(0)) for x in signs_of[:1])
    elif primitive in _EQUALITIES:
        yield Kind.TIE, args[0], args[1]
    else:
        for small, bound in (args, args[::-1]):
            if _is_tolerance(block, small, bound):
                yield Kind.TOLERANCE, small, bound
        # A lookup in a sorted table leaves a gap, and no fault.
        if block.machine.nesting and all(origin(x).primitive is not gather for x in args):
            yield Kind.SEARCH, args[0], args[1]


def _is_tolerance(block: Block, small: Value, bound: Value) -> bool:
    if not isinstance(small, Tracer):
        return False
    if isinstance(bound, np.generic):
        return bool(0 < bound <= LARGEST_TOLERANCE)  # type: ignore[operator]
    return is_magnitude(small, origin) or _ends_loop(block)


def _ends_loop(block: Block) -> bool:
    """Whether the instruction is the test of a ``while``: one of its two ways leaves the loop."""
    here, target = block.state.index - 1, block.row.target
    return target is not None and any(
        loop.head <= here <= loop.end and max(target, here + 1) > loop.end
        for loop in block.frame.program.loops.values()
    )
