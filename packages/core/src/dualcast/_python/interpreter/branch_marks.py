"""Marks the comparisons that a kernel branches on, for the checks that detect wrong slopes.

A mark on values that are never differentiated costs nothing, since the compiler drops it.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

import numpy as np

from dualcast._base.bytecode.branching import tests_a_loop
from dualcast._base.libraries import package_of
from dualcast._base.types import BOOL, Value, is_float
from dualcast._checks.marks import Site, branched
from dualcast._checks.signs import LARGEST_TOLERANCE, Kind
from dualcast._checks.staged.flow_marks import is_magnitude
from dualcast._engine.levels import Tracer, bind
from dualcast._engine.ops import scalar as s
from dualcast._engine.ops.chain import add, select
from dualcast._engine.ops.structure import gather
from dualcast._python.interpreter.machine import Machine
from dualcast._python.values.level import origin, same
from dualcast._python.values.models import Item, Number, Outside
from dualcast._python.values.states import CallFrame, PathState

_LOGICAL = (s.invert, s.bitwise_and, s.bitwise_or, s.bitwise_xor, select)
_EQUALITIES = s.equal, s.not_equal
#: Functions that choose without a branch, each with the position of the argument that decides.
_STEERING = (np.where, 0), (np.sign, 0), (np.heaviside, 0), (np.copysign, 1), (math.copysign, 1)
#: How many operations back to look from a condition.
_DEPTH = 4


def mark_branch(machine: Machine, frame: CallFrame, index: int, condition: Value) -> None:
    if not _is_exempt(frame):
        ends_loop = machine.cx.location is not None and tests_a_loop(*machine.cx.location)
        _mark(machine, index, condition, set(Kind), ends_loop)


def _is_exempt(frame: CallFrame) -> bool:
    """Whether its branches need no marks: those of ``min`` and ``max``, and of our layers.

    The first are clamps, and the slopes of the second are known to be right.
    """
    package = package_of(frame.owner.object)
    is_extreme = package == "dualcast" and frame.program.code.co_qualname.startswith("_extreme")
    return is_extreme or package == "dualcast_layers"


def mark_flag(machine: Machine, index: int, item: Item) -> None:
    """Mark a boolean such as ``done`` when it is stored: the next trip cannot see its origin."""
    if machine.nesting and isinstance(item, Number) and item.dtype == BOOL:
        _mark(machine, index, item.value, {Kind.TOLERANCE}, True)


def mark_steering(
    machine: Machine,
    frame: CallFrame,
    index: int,
    function: Item,
    args: Sequence[Item],
    after: list[PathState],
) -> None:
    """Mark a call such as ``np.sign`` or ``np.where``, by which a search can avoid branches."""
    called = function.object if isinstance(function, Outside) else function
    position = next((i for f, i in _STEERING if f is called), len(args))
    if not (machine.nesting and frame.users and position < len(args)):
        return
    if not isinstance(x := args[position], Number) or len(after) != 1:
        return
    if called is np.where:
        _mark(machine, index, x.value, {Kind.SEARCH}, False)
    elif is_float(x.value) and isinstance(result := after[0].stack[-1], Number):
        site = Site(Kind.SEARCH, machine.cx.line(), index * 64)
        mask = machine.cx.scope.paths.mask(after[0].path)
        bind(branched, [mask, result.value, x.value, x.dtype.type(0)], {"site": site})


def _mark(
    machine: Machine, index: int, condition: Value, kinds: set[Kind], ends_loop: bool
) -> None:
    cx = machine.cx
    for number, comparison in enumerate(dict.fromkeys(_comparisons(condition, _DEPTH))):
        primitive, args = origin(comparison)
        for kind, a, b in _signs(machine, comparison, ends_loop):
            if kind in kinds:
                # Python compiles the test of a while loop twice, and a solver's is one site.
                place = index * 64 + number if kind is Kind.SEARCH else int(a is not args[0])
                site = Site(kind, cx.line(), place, ends_loop, is_magnitude(a, origin))
                # The paths know a != b only as the negation of a == b.
                decides = s.equal(*args) if primitive is s.not_equal else comparison
                bind(branched, [cx.scope.paths.mask(cx.path), decides, a, b], {"site": site})


def _comparisons(condition: Value, depth: int) -> Iterator[Value]:
    primitive, args = origin(condition)
    if primitive is s.signbit or (primitive in (*_EQUALITIES, *s.ORDERS) and is_float(args[0])):
        yield condition
    elif depth and primitive in (*_LOGICAL, *_EQUALITIES):
        for arg in args:
            yield from _comparisons(arg, depth - 1)


def _signs(
    machine: Machine, comparison: Value, ends_loop: bool
) -> Iterator[tuple[Kind, Value, Value]]:
    """The signs of a wrong slope that a comparison could show, each with the values to compare."""
    primitive, args = origin(comparison)
    in_loop = machine.nesting > 0
    tested = [comparison, *args, *(x for arg in args for x in origin(arg).args)]
    signs_of = [origin(x).args[0] for x in tested if origin(x).primitive in (s.sign, s.signbit)]
    if signs_of:
        yield from ((Kind.SEARCH, x, x.dtype.type(0)) for x in signs_of[:in_loop])
        return
    a, b = args if isinstance(args[0], Tracer) else args[::-1]
    if primitive in _EQUALITIES or _stands_for_equality(machine, comparison, a, b):
        yield Kind.TIE, a, b
    if primitive in s.ORDERS:
        for small, bound in ((a, b), (b, a)):
            if _may_be_tolerance(small, bound, ends_loop and in_loop):
                yield Kind.TOLERANCE, small, bound
        # A binary search of a sorted table looks like a solver's, but its slope is right.
        if in_loop and all(origin(x).primitive is not gather for x in args):
            yield Kind.SEARCH, a, b


def _stands_for_equality(machine: Machine, order: Value, a: Value, b: Value) -> bool:
    """Whether an order tests for equality, as ``norm > 0`` does, and ``x < 0`` after ``x > 0``."""
    if isinstance(b, np.generic) and b == 0 and is_magnitude(a, origin):
        return True
    primitive, (lesser, greater) = origin(order)
    scope = machine.cx.scope
    # In a long chain of branches, listing each one's facts would take quadratic time.
    is_mirrored = primitive is not None and scope.level.has_made(primitive, greater, lesser)
    facts = machine.cx.facts() if is_mirrored else scope.facts
    earlier = [origin(condition) for condition, _ in facts]
    return any(p is primitive and same(xs[0], greater) and same(xs[1], lesser) for p, xs in earlier)


def _may_be_tolerance(small: Value, bound: Value, ends_loop: bool) -> bool:
    if not isinstance(small, Tracer):
        return False
    if isinstance(bound, np.generic):
        return bool(0 < bound <= LARGEST_TOLERANCE)  # type: ignore[operator]
    if is_magnitude(bound, origin, depth=0) and _is_relative_bound(small):
        return False
    return ends_loop or is_magnitude(small, origin)


def _is_relative_bound(x: Value) -> bool:
    """Whether it has the form ``rtol * abs(y)``, with or without an absolute part."""
    primitive, args = origin(x)
    return any(map(_is_scaled_magnitude, args if primitive in (add, s.maximum) else [x]))


def _is_scaled_magnitude(x: Value) -> bool:
    primitive, args = origin(x)
    factors = [arg for arg in args if not is_magnitude(arg, origin)]
    if primitive is not s.multiply or len(factors) != 1:
        return False
    return isinstance(factors[0], Tracer) or bool(0 < factors[0] <= LARGEST_TOLERANCE)
