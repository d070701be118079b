"""The signs of a wrong slope that one level has seen in Python's own comparisons."""

from __future__ import annotations

import collections
import itertools
import math
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any, NamedTuple

import numpy as np

from dualcast._backend.places import on_host
from dualcast._base.bytecode.branching import has_loop
from dualcast._base.bytecode.frames import source_span
from dualcast._base.errors import StrictError, user_line
from dualcast._base.types import Shape, Value
from dualcast._checks.signs import SHORTEST_SEARCH, Kind, Trend, rounding, tolerance_limit
from dualcast._engine.boundary import lower
from dualcast._engine.complex_pairs import flat_parts
from dualcast._engine.levels import Level, Tracer, known
from dualcast._engine.stage import StageValue
from dualcast._ir.graph import Var

#: If a residual fell to this fraction of its first size before it met the tolerance, the solver
#: really iterated, and its slope has converged with it.
_SHRUNK = 0.01
#: After more operations than this, the argument of ``root`` may not be the latest solver's result.
_RIGHT_AFTER = 12


class TooLong(BaseException):
    """Ends a trial run whose loop may never end. It passes through ``except Exception``."""


class Comparison:
    """One comparison in the code, and the gaps and residuals that it has seen."""

    def __init__(self, frame: FrameType) -> None:
        self.key = frame.f_code, source_span(frame)
        self.where = user_line()
        self.trend, self.trend_start = Trend(), 0
        #: How many gaps it had seen when the followed element last looked like a search, and how
        #: many elements of an array have been tried and dropped.
        self._promising = self._given_up = 0
        #: The integer variables of its frame, when a search was last suspected.
        self.integers: dict[str, Any] = {}
        #: The first and the latest residual that has missed the tolerance since one last met it.
        self.misses: tuple[float, float] | None = None
        self.misses_start = 0
        #: The first residual that ever missed it.
        self.first_miss: list[Value] = []

    def element(self, shape: Shape) -> tuple[int, ...]:
        """The one element of an array that is followed. It changes until one shows a search."""
        return tuple([(n // 2 + self._given_up * 7919) % n for n in shape])

    def follow(self, gap: float, clock: int) -> Trend:
        trend = self.trend = self.trend.after(gap, _choose)
        if trend.length == 1:
            self.trend_start = clock
        if trend.length > 3 and trend.flips:
            self._promising = trend.total
        elif trend.total - self._promising > SHORTEST_SEARCH:
            self._promising, self._given_up = trend.total, self._given_up + 1
        return trend


class Sign(NamedTuple):
    kind: Kind
    comparison: Comparison
    gaps: list[Value]
    limit: float
    #: Whether a ``root`` came later, which may or may not have been given this solver's result.
    before_root: bool = False

    def error(self) -> StrictError:
        return self.kind.error(self.comparison.where)


class _Event(NamedTuple):
    """A sign, or a solver that ended without one. ``start`` and ``end`` count comparisons."""

    sign: Sign | None
    start: int
    end: int
    #: How many unknowns it can have solved for.
    size: int


def _choose(condition: bool, a: float, b: float) -> float:
    return a if condition else b


class EagerSigns:
    """Collects signs in the order in which they end, so that ``root`` can cancel the latest.

    Args:
        deadline: after how many comparisons to give the run up.
    """

    def __init__(self, level: Level, deadline: float = math.inf) -> None:
        self.level, self._deadline = level, deadline
        #: Filters each new sign: it returns the sign to keep, or None.
        self.sift: Callable[[Sign], Sign | None] = lambda sign: sign
        #: The number of comparisons so far, and of the operations that have been shown to it.
        self.clock = self.operations = 0
        self._work_at_tick = 0
        self._measured: collections.deque[tuple[int, Value]] = collections.deque(maxlen=4)
        #: The time and operands, lesser first, of the latest inequality whose sides were equal.
        self._equal_sides: tuple[int, Any, Any] = (-1, None, None)
        self._comparisons: dict[Any, Comparison] = {}
        self._events: dict[Any, _Event] = {}
        #: The outcomes of the comparisons that were being staged.
        self.unseen: set[Var] = set()
        #: Signs seen under ``vmap``. They can only be judged in a staged graph.
        self.doubts: dict[Any, Sign] = {}
        self._latest_doubt: tuple[int, Any] = (-1, None)

    def __bool__(self) -> bool:
        return any(self)

    def __iter__(self) -> Iterator[Sign]:
        return (event.sign for event in self._events.values() if event.sign)

    def clear(self) -> None:
        self._events.clear()

    def _work(self) -> int:
        return self.operations + len(getattr(self.level, "entries", ()))  # the tape's fast path

    def tick(self) -> None:
        self.clock, self._work_at_tick = self.clock + 1, self._work()
        if self.clock > self._deadline:
            raise TooLong

    def stop(self) -> None:
        """Note a ``stop_gradient``. It may follow an unseen solver, so ``root`` is now unsure."""
        self.operations += _RIGHT_AFTER + 1

    def measure(self, operand: Value) -> None:
        """Note the operand of an absolute value or a square, which hides its slope at 0."""
        self._measured.append((self.clock, operand))

    def is_measuring(self) -> bool:
        """Whether a magnitude has been taken since the comparison before this one."""
        return bool(self._measured) and self._measured[-1][0] == self.clock - 1

    def _zeros(self) -> list[Value]:
        return [x for time, x in self._measured if time >= self.clock - 3 and _is_zero(x)]

    def comparison(self, frame: FrameType, side: int = 0) -> Comparison:
        """The history of this comparison. Either side may be the residual, so each has one."""
        key = id(frame.f_code), frame.f_lasti, side
        if key not in self._comparisons:
            comparison = Comparison(frame)  # Python compiles the test of a while loop twice
            self._comparisons[key] = self._comparisons.setdefault(
                (comparison.key, side), comparison
            )
        return self._comparisons[key]

    def _note(self, sign: Sign | None, start: int, size: int) -> None:
        """A later sign of the same search replaces the earlier one."""
        key = (sign.comparison, start) if sign and sign.kind is Kind.SEARCH else None
        kept = self.sift(sign) if sign and sign.gaps else None
        if kept or (self._events and not (sign and sign.kind is Kind.TIE)):
            self._events.pop(key, None)
            self._events[key or object()] = _Event(kept, start, self.clock, size)

    def solved(self, unknowns: int) -> None:
        """Drop the signs of the latest solvers, whose unknowns ``root`` gives their slopes."""
        start, is_sure = self.clock + 1, self._work() - self._work_at_tick <= _RIGHT_AFTER
        if is_sure and self._latest_doubt[0] == self.clock:
            self.doubts.pop(self._latest_doubt[1], None)
        self.doubts = {key: sign._replace(before_root=True) for key, sign in self.doubts.items()}
        taken = []
        for key, (sign, begin, end, size) in reversed(self._events.items()):
            if end < start:  # it is not a part of the solver that ran after it
                if unknowns <= 0:
                    break
                if sign and sign.kind is Kind.TIE and not has_loop(sign.comparison.key[0]):
                    continue
                unknowns -= size
            start = min(start, begin)
            taken.append((key, sign))
        for key, sign in taken:
            if is_sure or sign is None:
                del self._events[key]
            else:
                self._events[key] = self._events[key]._replace(sign=sign._replace(before_root=True))

    def _gaps(self, x: Any) -> list[Value]:
        """The real parts of a number or an array, as this level sees them."""
        parts = flat_parts([lower(x)])
        for i, part in enumerate(parts):
            while isinstance(part, Tracer) and part.level is not self.level:
                part = part.level.original(part.var) if type(part) is StageValue else part.inner()
            parts[i] = part
        return [part for part in parts if self.level.owns(part)]

    def equal(self, frame: FrameType, a: Any, b: Any, ties: Any, size: float) -> None:
        """Python branches on ``a == b``, which holds at ``ties`` for values up to this size."""
        gap = np.where(ties, a - b, 0) if ties.shape else a - b
        gaps = self._gaps(gap) + ([] if size else self._zeros())
        sign = Sign(Kind.TIE, self.comparison(frame), gaps, rounding(size, gap.dtype))
        self._note(sign, self.clock, ties.size)

    def equal_sides(self, frame: FrameType, lesser: Any, greater: Any, size: float) -> None:
        """Note an inequality whose sides are equal. It is a tie only if it tests for equality.

        That is so for the ``else`` after ``x > 0`` and ``x < 0``, and for ``norm(x) > 0``.
        """
        sides = [id(getattr(x, "_now", None)) for x in (lesser, greater)]
        if self._equal_sides == (self.clock - 1, *sides[::-1]):
            self.equal(frame, lesser, greater, np.True_, size)
        elif not size:
            self._note(Sign(Kind.TIE, self.comparison(frame), self._zeros(), 0.0), self.clock, 1)
        self._equal_sides = self.clock, sides[0], sides[1]

    def follow_batched(self, comparison: Comparison, gap: float) -> None:
        if comparison.follow(gap, self.clock).is_search(_choose):
            self.doubts[comparison, comparison.trend_start] = Sign(Kind.SEARCH, comparison, [], 0.0)
            self._latest_doubt = self.clock, (comparison, comparison.trend_start)

    def tie_in_batch(self, frame: FrameType) -> None:
        comparison = self.comparison(frame)
        self.doubts[comparison] = Sign(Kind.TIE, comparison, [], 0.0)

    def raise_for_doubts(self) -> None:
        """Raise for a search that cannot be judged. Harmless ties are too common to raise for."""
        for sign in self.doubts.values():
            if sign.kind is Kind.SEARCH and not sign.before_root:
                raise sign.error()

    def follow_search(self, frame: FrameType, a: Any, b: Any, gap: float) -> None:
        comparison = self.comparison(frame)
        trend = comparison.follow(gap, self.clock)
        if trend.length < SHORTEST_SEARCH - 1 or _halves_indices(frame, comparison):
            return
        if trend.is_search(_choose):
            gaps = a - b
            limit = trend.limit(_choose, gaps.dtype)
            sign = Sign(Kind.SEARCH, comparison, self._gaps(gaps), limit)
            self._note(sign, comparison.trend_start, gaps.size)

    def follow_choice(self, frame: FrameType, scores: Any, row: Any, spread: float) -> None:
        """One choice among many scores is worth several comparisons, so fewer make a search."""
        comparison = self.comparison(frame)
        trend = comparison.follow(spread, self.clock)
        if trend.length >= 3 and 0 < 1000 * spread * trend.total**2 < trend.start * trend.length**2:
            gaps = self._gaps(np.diff(scores[row]))
            self._note(Sign(Kind.SEARCH, comparison, gaps, spread), comparison.trend_start, 1)

    def miss(self, comparison: Comparison, small: Any, residual: float) -> None:
        """A residual is outside its tolerance."""
        if comparison.misses is None:
            comparison.misses, comparison.misses_start = (residual, residual), self.clock
            comparison.first_miss = comparison.first_miss or self._gaps(small)
        comparison.misses = comparison.misses[0], residual

    def meet(
        self, comparison: Comparison, small: Any, residual: float, bound: float, ends_loop: bool
    ) -> None:
        """A residual is within its tolerance."""
        misses, comparison.misses = comparison.misses, None
        if misses and misses[1] == bound:  # a running maximum
            comparison.misses = misses
            return
        sign = None
        if not misses or misses[1] > _SHRUNK * misses[0]:
            own = self._gaps(small)  # an exact 0 that is not a magnitude is only being clamped
            gaps = own if residual else self._zeros() or own * ends_loop
            limit = float(tolerance_limit(residual, bound, ends_loop))
            sign = Sign(Kind.TOLERANCE, comparison, gaps, limit)
        if misses or (sign and sign.gaps):
            size = max(math.prod(x.shape) for x in (small, *(x for _, x in self._measured)))
            self._note(sign, comparison.misses_start if misses else self.clock, size)


def _halves_indices(frame: FrameType, comparison: Comparison) -> bool:
    """Whether this is a binary search in a sorted table, whose slope is right.

    A local integer has then changed since the last time, and is halfway between two others.
    """
    now = {name: x for name, x in frame.f_locals.items() if isinstance(x, int | np.integer)}
    before, comparison.integers = comparison.integers, now
    for name in [name for name, x in now.items() if before.get(name) != x]:
        others = [x for key, x in now.items() if key != name]
        if any(abs(2 * now[name] - a - b) <= 1 for a, b in itertools.combinations(others, 2)):
            return True
    return False


def _is_zero(x: Value) -> bool:
    return (value := known(x)) is not None and not on_host(value).any()
