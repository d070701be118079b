"""Collects the signs of a wrong slope from the comparisons that Python makes as it runs."""

from __future__ import annotations

import collections
import itertools
import math
from collections.abc import Iterator, Sequence
from types import FrameType
from typing import Any, NamedTuple

import numpy as np

from dualcast._backend.places import Resident, on_host
from dualcast._base.branching import has_loop, instruction_at, is_branched_on
from dualcast._base.errors import OWN_PACKAGES, StrictError, package_of, user_line
from dualcast._base.types import Value, is_complex, is_inexact
from dualcast._strict.signs import LARGEST_TOLERANCE, Kind, Trend, is_within_tolerance
from dualcast._trace.boundary import is_numeric, lower
from dualcast._trace.handles import Traced
from dualcast._trace.levels import Level, Tracer, known
from dualcast._trace.pairs import flat_parts

_EQUALITIES = (np.equal, np.not_equal)
#: The last two compare their operand with 0, and a bisection may be written with them.
WATCHED = frozenset(
    [*_EQUALITIES, np.less, np.less_equal, np.greater, np.greater_equal, np.sign, np.signbit]
)
#: Our own functions whose comparisons are their caller's: predicates, and a cell's operators.
_ON_BEHALF = {"isclose", "array_equal", "on_contents"}
#: A solver has converged step by step, and its slope with it, if its residual fell to this share
#: before it met the tolerance.
_SHRUNK = 0.01


class TooLong(BaseException):
    """Ends a trial run whose loop may never end. It passes through ``except Exception``."""


class Place:
    """One comparison in the code, and what it has seen."""

    def __init__(self, frame: FrameType) -> None:
        self.key = frame.f_code, instruction_at(frame).positions
        self.where = user_line()
        self.trend, self.trend_start = Trend(), 0
        #: The first and the latest residual that has missed the tolerance since one last met it.
        self.misses: tuple[float, float] | None = None
        self.misses_start = 0
        #: The first residual that ever missed it.
        self.first_miss: list[Value] = []


class Sign(NamedTuple):
    kind: Kind
    place: Place
    gaps: list[Value]
    limit: float = 0.0

    def error(self) -> StrictError:
        return self.kind.error(self.place.where)


class _Event(NamedTuple):
    """A sign, or a solver that ended without one. Its times count comparisons."""

    sign: Sign | None
    start: int
    end: int
    #: How many unknowns it can have solved for.
    size: int


def _choose(condition: bool, a: float, b: float) -> float:
    return a if condition else b


class EagerSigns:
    """The signs of one differentiating level."""

    def __init__(self, level: Level, deadline: float = math.inf) -> None:
        self.level = level
        #: The number of comparisons so far, and after how many to give the run up.
        self.clock, self.deadline = 0, deadline
        #: The operands of the latest absolute values and squares. A residual of exactly 0 has lost
        #: its slope in them.
        self.measured: collections.deque[Value] = collections.deque(maxlen=4)
        self._places: dict[Any, Place] = {}
        self._events: dict[Any, _Event] = {}

    def __bool__(self) -> bool:
        return bool(self._events) and any(self)

    def __iter__(self) -> Iterator[Sign]:
        return (event.sign for event in self._events.values() if event.sign)

    def clear(self) -> None:
        self._events.clear()

    def tick(self) -> None:
        self.clock += 1
        if self.clock > self.deadline:
            raise TooLong

    def place(self, frame: FrameType) -> Place:
        key = id(frame.f_code), frame.f_lasti
        if key not in self._places:
            place = Place(frame)  # Python compiles the test of a while loop twice
            self._places[key] = self._places.setdefault(place.key, place)
        return self._places[key]

    def note(self, sign: Sign | None, start: int, size: int, key: Any = None) -> None:
        """A later sign with the same key replaces the earlier one."""
        self._events.pop(key, None)
        self._events[key or object()] = _Event(sign, start, self.clock, size)

    def solved(self, unknowns: int) -> None:
        """Drop the signs of the latest solvers, whose unknowns ``root`` has given their slopes."""
        start = self.clock + 1
        for key, event in reversed([*self._events.items()]):
            if event.end < start:  # it is not a part of the solver that ran after it
                if unknowns <= 0:
                    break
                sign = event.sign
                if sign and sign.kind is Kind.TIE and not has_loop(sign.place.key[0]):
                    continue
                unknowns -= event.size
            start = min(start, event.start)
            del self._events[key]

    def _gaps(self, x: Any) -> list[Value]:
        """The real parts of a number or an array, as this level sees them."""
        parts = flat_parts([lower(x)])
        for i, part in enumerate(parts):
            while isinstance(part, Tracer) and part.level is not self.level:
                part = parts[i] = part.inner()
        return [part for part in parts if self.level.owns(part)]

    def equal(self, frame: FrameType, a: Any, b: Any, ties: Any) -> None:
        gap = np.where(ties, a - b, 0) if ties.shape else a - b
        self.note(Sign(Kind.TIE, self.place(frame), self._gaps(gap)), self.clock, ties.size)

    def follow_search(self, frame: FrameType, a: Any, b: Any, gap: float, index: Any) -> None:
        place = self.place(frame)
        trend = place.trend = place.trend.after(gap, _choose)
        if trend.length == 1:
            place.trend_start = self.clock
        elif trend.is_search(_choose) and not _halves_indices(frame):
            gaps = a - b
            limit = trend.limit(_choose, gaps.dtype)
            sign = Sign(Kind.SEARCH, place, self._gaps(gaps[index] if index else gaps), limit)
            self.note(sign, place.trend_start, gaps.size, (place, place.trend_start))

    def follow_tolerance(self, frame: FrameType, small: Any, residual: float, bound: float) -> None:
        place = self.place(frame)
        if not is_within_tolerance(residual, bound):
            if place.misses is None:
                place.misses, place.misses_start = (residual, residual), self.clock
                place.first_miss = place.first_miss or self._gaps(small)
            place.misses = place.misses[0], residual
            return
        misses, place.misses = place.misses, None
        if misses and misses[1] == bound:  # a running maximum
            place.misses = misses
            return
        sign = None
        if not misses or misses[1] > _SHRUNK * misses[0]:
            gaps = self._gaps(small) if residual else [*filter(_is_zero, self.measured)]
            sign = Sign(Kind.TOLERANCE, place, gaps, bound) if gaps else None
        if sign or misses:
            size = max([math.prod(x.shape) for x in (small, *self.measured)])
            self.note(sign, place.misses_start if misses else self.clock, size)


def _halves_indices(frame: FrameType) -> bool:
    """Whether the code looks something up in a sorted table, which leaves a gap and no fault."""
    ints = [x for x in frame.f_locals.values() if isinstance(x, int | np.integer)]
    return any(
        low + high >= 16 and 2 * middle - 1 <= low + high <= 2 * middle + 1
        for low, high, middle in itertools.permutations(ints, 3)
    )


def _is_zero(x: Value) -> bool:
    return (value := known(x)) is not None and not on_host(value).any()


def collectors(operands: Sequence[Any]) -> list[EagerSigns]:
    """Those of the watched levels that follow some values."""
    found = []
    for value in operands:
        while isinstance(value, Tracer) and value.level.differentiates:
            if value.level.watch and (signs := value.level.watch.signs) not in found:
                found.append(signs)
            value = value.inner()
    return found


def _value(x: Any) -> Any:
    """The number or array that an operand has now. None if that is not known."""
    if isinstance(x, Traced):
        return known(x._now)
    return x if isinstance(x, float | int) else lower(x) if is_numeric(x) else None


def _is_ours(frame: FrameType) -> bool:
    return package_of(frame) in OWN_PACKAGES


def note_comparison(
    frame: FrameType, ufunc: np.ufunc, a: Any, b: Any = 0.0, *, by_operator: bool = False
) -> None:
    """Look at a comparison that has just been made, in the frame that asked for it."""
    watching = collectors([x._now for x in (a, b) if isinstance(x, Traced)])
    if not watching:
        return
    if _is_ours(frame):
        is_adapted_call = not by_operator and "._adapt." in frame.f_globals["__name__"]
        if frame.f_code.co_name not in _ON_BEHALF and not is_adapted_call:
            return
        while _is_ours(frame) and frame.f_back:
            frame = frame.f_back
    elif by_operator and ufunc not in _EQUALITIES and instruction_at(frame).opname != "COMPARE_OP":
        return  # C code has asked, such as that of max, sorted or bisect
    x, y = _value(a), _value(b)
    if x is None or y is None:
        return
    if type(x) is Resident or type(y) is Resident:
        if not is_branched_on(frame):  # which waits for the device in any case
            return
        x, y = on_host(x), on_host(y)
    for signs in watching:
        signs.tick()
    if ufunc in _EQUALITIES:
        _note_equality(watching, frame, (a, b), x, y)
    elif not any(is_complex(v) for v in (x, y) if not isinstance(v, float | int)):
        _note_order(watching, frame, (a, b), x, y)


def _note_equality(
    watching: list[EagerSigns], frame: FrameType, operands: tuple[Any, Any], x: Any, y: Any
) -> None:
    if (isinstance(x, float) and isinstance(y, float | int) and x != y) or not is_branched_on(
        frame
    ):
        return
    if (ties := np.equal(x, y) & np.isfinite(x)).any():
        with np.errstate(all="ignore"):
            for signs in watching:
                signs.equal(frame, *operands, ties)


def _note_order(
    watching: list[EagerSigns],
    frame: FrameType,
    operands: tuple[Any, Any],
    x: Any,
    y: Any,
) -> None:
    index = None
    if getattr(x, "shape", ()) or getattr(y, "shape", ()):
        x, y = np.broadcast_arrays(x, y)
        if not x.size:
            return
        index = tuple(n // 2 for n in x.shape)  # one element stands for all, which costs nothing
    first, second = (float(x[index]), float(y[index])) if index else (float(x), float(y))
    for signs in watching:
        signs.follow_search(frame, *operands, first - second, index)
    sides = (operands[0], x, first, second), (operands[1], y, second, first)
    for small, values, sample, bound in sides:
        if not (0 < bound <= LARGEST_TOLERANCE or sample == 0 < bound):
            continue
        if sample >= 0 and isinstance(small, Traced) and is_branched_on(frame):
            residual = float(values.max()) if index else sample
            for signs in watching:
                signs.follow_tolerance(frame, small, residual, bound)


def note_truth(frame: FrameType, x: Traced) -> None:
    """``if x:`` compares a float with 0."""
    if is_inexact(x):
        note_comparison(frame, np.equal, x)
