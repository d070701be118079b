"""Lifts Python loops: a short one is unrolled, and any other becomes a ``while`` node.

To find what a loop carries, its body is run in a graph of its own, the numbers that came back
changed are made inputs, and it is run again, until nothing more changes. A loop whose variables
change type on the first trip has that trip peeled off.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from dualcast._base.bytecode.decode import LoopSpan
from dualcast._base.types import BOOL, INDEX, Value, type_of
from dualcast._engine.complex_pairs import flat_parts, regrouped
from dualcast._engine.levels import bind
from dualcast._engine.ops.chain import select
from dualcast._engine.ops.higher_order import while_
from dualcast._engine.ops.scalar import multiply, not_equal
from dualcast._engine.ops.structure import gather
from dualcast._ir.graph import Graph, Var
from dualcast._python.interpreter.machine import Machine
from dualcast._python.values import sequences
from dualcast._python.values.context import CODE, LiftContext, Scope
from dualcast._python.values.kinds import (
    INT_LIMIT,
    NumberKind,
    common_kind,
    double_of,
    doubled,
    identical,
    is_python,
    kind_of,
    letter,
    needs_double,
    number,
    python_flag,
    value_in,
)
from dualcast._python.values.level import KernelLevel, Origin, origin, same
from dualcast._python.values.models import CannotLift, Item, Marker, Number
from dualcast._python.values.paths import ALWAYS, NEVER, Path
from dualcast._python.values.states import CallFrame, PathState

#: The most trips to unroll: of a plain loop, of one with an early exit, and of one around another
#: loop. A nest of unrolled loops makes at most ``_MOST_COPIES`` copies of any code.
_SHORT, _SHORT_WITH_EXIT, _SHORT_WITH_LOOP, _MOST_COPIES = 32, 8, 4, 64
#: The most trips to unroll if a Python int could overflow int64, as in a factorial.
_SHORT_WITH_PRODUCT = 128
#: An outermost loop of that length that reads a table is unrolled too, up to this many nodes.
_MOST_NODES = 2048
_MOST_PEELED = 3
#: The longest loop to unroll when it cannot be a ``while`` node.
_MOST_TRIPS = 256
_VARIES = Marker("VARIES")


def run_loop(
    machine: Machine, frame: CallFrame, loop: LoopSpan, entry: PathState
) -> list[PathState]:
    """The states that leave a loop."""
    trips = _known_trips(machine.cx, frame, entry)
    short = trips is not None and _is_short(frame, loop, trips, machine.copies)
    copies, machine.copies = machine.copies, machine.copies * (trips if short and trips else 1)
    machine.nesting += 1
    try:
        return _run_trips(machine, frame, loop, entry, 0 if short else _MOST_PEELED, trips)
    finally:
        machine.copies = copies
        machine.nesting -= 1


def _is_short(frame: CallFrame, loop: LoopSpan, trips: int, copies: int) -> bool:
    if any(loop.head < head <= loop.end for head in frame.program.loops):
        most = _SHORT_WITH_LOOP
    else:
        most = _SHORT_WITH_EXIT if frame.program.leaves_early(loop) else _SHORT
    return trips <= 1 or (trips <= most and trips * copies <= _MOST_COPIES)


def _run_trips(
    machine: Machine,
    frame: CallFrame,
    loop: LoopSpan,
    entry: PathState,
    attempts: int,
    trips: int | None,
) -> list[PathState]:
    exits: list[PathState] = []
    pending, refusal = [entry], CannotLift("it has a loop that cannot be lifted")
    for trip in range(_MOST_TRIPS + 1):
        back: list[PathState] = []
        for state in pending:
            if trip < attempts:
                try:
                    exits += _staged(machine, frame, loop, state)
                    continue
                except CannotLift as reason:
                    refusal = reason
            for after in machine.run(frame, state.moved(state.path, state.index), loop):
                (back if after.index == loop.head else exits).append(after)
        pending = machine.met(frame, back)
        if not pending:
            return exits
        counted = trips <= _MOST_TRIPS if trips is not None else pending[0].path is entry.path
        if trip + 1 >= attempts and not counted:
            break
    raise refusal


def _known_trips(cx: LiftContext, frame: CallFrame, state: PathState) -> int | None:
    if frame.program.instructions[state.index].op != "advance":
        return None
    cursor = state.stack[-1]
    count = sequences.length(cx, cursor.sequence)
    return count - cursor.position if type(count) is type(cursor.position) is int else None


class _Carried(NamedTuple):
    kind: NumberKind
    #: Whether it is never negative, which lets a counter skip its checks.
    natural: bool
    #: The ``double`` that it has on every trip, which then needs no carry; or ``_VARIES``.
    double: Value | Marker | None = None


class _CarrySlot(NamedTuple):
    """One carry of the ``while`` node, and its next value on each path that needs one."""

    initial: Value
    current: Value
    choices: list[tuple[Path, Value]]


class _WhileBody:
    """One attempt at the graph of a loop's body."""

    def __init__(self, scope: Scope) -> None:
        self.scope, self.level = scope, scope.level
        self.slots: dict[Hashable, _CarrySlot] = {}

    def slot(self, key: Hashable, initial: Value) -> _CarrySlot:
        if (key, initial.dtype) not in self.slots:
            current = self.level.input(type_of(initial))
            self.slots[key, initial.dtype] = _CarrySlot(initial, current, [])
        return self.slots[key, initial.dtype]

    def carried_in(
        self, place: Hashable, carried: _Carried, value: Value, flag: Value, first: Value | None
    ) -> Number:
        kind, natural, double = carried
        if double is _VARIES:
            first = doubled(kind.dtype).type(0) if first is None else first
            double = self.slot((place, "double"), first).current
        current = self.slot((place, "value"), value).current
        if kind.dtype.kind not in "bc":
            top = math.inf if kind.dtype.kind == "f" else np.iinfo(kind.dtype).max
            top = INT_LIMIT if kind.python and kind.dtype == INDEX else top
            self.level.ranges[current.var] = (0 if natural else -top - 1, top)
        python = self.slot((place, "python"), flag).current if kind.python is None else kind.python
        return Number(current, python, kind.exact, kind.mutable, kind.widened, double)

    def carry_back(self, place: Hashable, carried: _Carried, path: Path, x: Item) -> None:
        kind = carried.kind
        if carried.double is _VARIES:
            slot = self.slots[(place, "double"), doubled(kind.dtype)]
            double = double_of(x, kind.dtype)
            slot.choices.append((path, slot.current if double is None else double))
        value = value_in(x, kind.dtype)
        self.slots[(place, "value"), kind.dtype].choices.append((path, value))
        if kind.python is None:
            self.slots[(place, "python"), BOOL].choices.append((path, python_flag(x)))

    def carry_out(self, key: Hashable, path: Path, value: Value) -> None:
        """Make a value available after the loop, in its variable's carry if there is one."""
        if self.level.owns(value):
            self.slot(key, value.dtype.type(0)).choices.append((path, value))

    def set(self, key: Hashable, initial: Value, value: Value) -> None:
        self.slot(key, initial).choices.append((ALWAYS, value))

    def fill_slots(
        self, carried: dict[Hashable, _Carried], back: PathState, exits: list[PathState]
    ) -> None:
        paths, numbers = self.scope.paths, back.numbers()
        for place in carried:
            self.carry_back(place, carried[place], back.path, numbers[place])
        for position, state in enumerate(exits):
            for place, x in state.numbers().items():
                if isinstance(x, Number):
                    self.carry_out((place, "value"), state.path, x.value)
                    self.carry_out((place, "python"), state.path, python_flag(x))
                    self.carry_out((place, "double"), state.path, x.double)
            later = functools.reduce(paths.either, [s.path for s in exits[position + 1 :]], NEVER)
            if later is not NEVER:
                self.set(("exit", position), np.False_, paths.separator(state.path, later))
        if self.scope.failed() is not np.False_:
            self.set("code", CODE(0), self.scope.code())

    def next_value(self, slot: _CarrySlot) -> Value:
        paths = self.scope.paths
        covered, value = slot.choices[-1]
        for path, other in reversed(slot.choices[:-1]):
            value = select(paths.separator(path, covered), other, value)
            covered = paths.either(path, covered)
        return value


def _staged(
    machine: Machine, frame: CallFrame, loop: LoopSpan, entry: PathState
) -> list[PathState]:
    cx, sites = machine.cx, len(machine.cx.sites)
    carried: dict[Hashable, _Carried] = {}
    try:
        while True:
            exits = _attempt(machine, frame, loop, entry, carried)
            if exits is not None:
                return exits
            del cx.sites[sites:]
    except CannotLift:
        del cx.sites[sites:]
        raise


def _attempt(
    machine: Machine,
    frame: CallFrame,
    loop: LoopSpan,
    entry: PathState,
    carried: dict[Hashable, _Carried],
) -> list[PathState] | None:
    """The states after a ``while`` node, or None if ``carried`` had to be widened first."""
    cx, first = machine.cx, entry.numbers()
    cx.path = entry.path
    initial = {
        p: (value_in(first[p], c.kind.dtype), python_flag(first[p]), _double(first[p], c.kind))
        for p, c in carried.items()
    }
    naturals = {p for p, x in first.items() if _is_natural(cx, x)}
    trips = _known_trips(cx, frame, entry)
    few = trips is not None and trips * machine.copies <= _SHORT_WITH_PRODUCT
    enters, facts = cx.scope.alive(entry.path), cx.facts()
    with KernelLevel() as level, cx.inside(Scope(level, facts)):
        body = _WhileBody(cx.scope)
        start = {p: body.carried_in(p, c, *initial[p]) for p, c in carried.items()}
        moved = machine.run(frame, entry.with_numbers(ALWAYS, [*(first | start).values()]), loop)
        back = machine.met(frame, [state for state in moved if state.index == loop.head])
        if len(back) != 1 or back[0].skeleton() != entry.skeleton():
            raise CannotLift("a variable changes its type on each trip of a loop")
        if _widen(cx, carried, first, back[0], naturals):
            return None
        if few and any(_is_product(first[p], start[p], back[0].numbers()[p]) for p in start):
            raise CannotLift("a Python int may grow too large")
        leaving = [state for state in moved if state.index != loop.head]
        exits = _exits(machine, frame, leaving)
        body.set("running", enters, cx.scope.alive(back[0].path))
        body.fill_slots(carried, back[0], exits)
        graph, captured = level.finish([body.next_value(slot) for slot in body.slots.values()])
    if few and machine.nesting == len(leaving) == 1 and _is_small_with_lookup(graph, trips or 0):
        raise CannotLift("it is quicker unrolled")
    return _states_after(cx, entry, exits, level, _emit(cx, body, graph, captured))


def _is_small_with_lookup(body: Graph, copies: int) -> bool:
    """Whether a loop is like Horner's rule. Unrolled, its table's gradient needs no tape."""
    primitives = body.primitives
    small = len(body.nodes) * copies <= _MOST_NODES
    return small and gather in primitives and while_ not in primitives


def _is_product(first: Item, carried: Number, back: Item) -> bool:
    """Whether a Python int is multiplied on each trip. Unrolled, it may be a constant."""
    if type(first) is not int or carried.dtype != INDEX or not isinstance(back, Number):
        return False
    primitive, args = origin(back.value)
    return primitive is multiply and is_python(back) and any(x is carried.value for x in args)


def _is_natural(cx: LiftContext, x: Item) -> bool:
    return letter(x) != "c" and bool((cx.bounds(x.value)[0] if isinstance(x, Number) else x) >= 0)


def _widen(
    cx: LiftContext,
    carried: dict[Hashable, _Carried],
    first: dict[Hashable, Item],
    back: PathState,
    naturals: set[Hashable],
) -> bool:
    """Widen ``carried`` to cover the numbers at the end of a trip. Tells whether it changed."""
    before, cx.path = dict(carried), back.path
    for place, x in back.numbers().items():
        if place in carried or not identical(first[place], x):
            old = carried.get(place) or _Carried(kind_of(cx, first[place]), place in naturals)
            kind = common_kind(cx, first[place], x, old.kind)
            if kind is None:
                raise CannotLift("a variable changes its type on each trip of a loop")
            double = _steady_double(cx, kind, old.double, first[place], x)
            carried[place] = _Carried(kind, old.natural and _is_natural(cx, x), double)
    return carried != before


def _double(x: Item, kind: NumberKind) -> Value | None:
    return double_of(x, kind.dtype) if needs_double(kind) else None


def _steady_double(cx: LiftContext, kind: NumberKind, known: Any, first: Item, back: Item) -> Any:
    """The one Python number that a variable holds where it is not NumPy's, or else ``_VARIES``.

    It is often a constant, as after ``total = 0.0``, and then the loop needs no float64.
    """
    if not needs_double(kind):
        return None
    if known is _VARIES:
        return _VARIES
    doubles = [x for x in (known, _double(first, kind), _double(back, kind)) if x is not None]
    is_steady = all(same(x, doubles[0]) for x in doubles) and not cx.scope.level.owns(doubles[0])
    return doubles[0] if is_steady else _VARIES


def _exits(machine: Machine, frame: CallFrame, states: Sequence[PathState]) -> list[PathState]:
    indices = sorted({state.index for state in states})
    groups = [[state for state in states if state.index == index] for index in indices]
    return [state for group in groups for state in machine.met(frame, group)]


def _emit(
    cx: LiftContext, body: _WhileBody, graph: Graph, captured: Sequence[Value]
) -> dict[Hashable, Value]:
    """Bind the ``while`` node, and give the final value of each slot."""
    initials, running = [slot.initial for slot in body.slots.values()], body.slots["running", BOOL]
    carries = flat_parts(initials)
    inputs = [*graph.inputs[len(carries) :], *graph.inputs[: len(carries)]]
    tested = [Var(type_of(var)) for var in inputs]
    test = Graph(tested, (), [tested[inputs.index(running.current.var)]])
    params = {"test": test, "body": Graph(inputs, graph.nodes, graph.outputs)}
    outs = bind(while_, [*captured, *carries], params)
    for value, final in zip(carries, outs):
        cx.scope.level.origins[final.var] = Origin(while_, (running.initial, value))
    return dict(zip(body.slots, regrouped(outs, initials)))


def _states_after(
    cx: LiftContext,
    entry: PathState,
    exits: list[PathState],
    level: KernelLevel,
    finals: dict[Hashable, Value],
) -> list[PathState]:
    def final(key: Hashable, value: Value) -> Value:
        return finals[key, value.dtype] if level.owns(value) else value

    def after(place: Hashable, x: Item) -> Item:
        if not isinstance(x, Number):
            return x
        python = final((place, "python"), python_flag(x))
        value, double = final((place, "value"), x.value), final((place, "double"), x.double)
        return number(value, python, x.exact, x.mutable, x.widened, double)

    paths, states, remaining = cx.scope.paths, [], entry.path
    code = finals.get(("code", np.dtype(CODE)))
    if code is not None:
        cx.scope.record(ALWAYS, not_equal(code, 0), code)
    for position, state in enumerate(exits):
        taken = paths.when(finals.get((("exit", position), BOOL), np.True_))
        numbers = [after(place, x) for place, x in state.numbers().items()]
        states.append(state.with_numbers(paths.both(remaining, taken), numbers))
        remaining = paths.both(remaining, paths.negated(taken))
    return states
