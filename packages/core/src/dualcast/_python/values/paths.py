"""Path conditions, which say what elements reach a point, as binary decision diagrams.

The diagrams are reduced and shared, so when the two sides of an ``if`` meet, their union *is* the
path before it, and no logic reaches the kernel. The newest condition is at the root, which makes
a branch cost one node.
"""

from __future__ import annotations

import functools

import numpy as np

from dualcast._base.types import Value
from dualcast._engine.ops.chain import select
from dualcast._engine.ops.scalar import equal, invert, not_equal
from dualcast._python.values.level import origin
from dualcast._python.values.models import CannotLift

#: Limits the work for one condition: in an unlucky order, a diagram grows exponentially.
_MOST_STEPS = 50_000


class Path:
    """``if_true`` where condition number ``order`` holds, and ``if_false`` elsewhere."""

    __slots__ = ("if_false", "if_true", "order", "size")

    def __init__(self, order: int, if_true: Path | None, if_false: Path | None) -> None:
        self.order, self.if_true, self.if_false = order, if_true or self, if_false or self
        self.size: int = 1 + if_true.size + if_false.size if if_true and if_false else 0

    def sides(self, order: int) -> tuple[Path, Path]:
        return (self.if_true, self.if_false) if self.order == order else (self, self)


ALWAYS, NEVER = Path(-1, None, None), Path(-1, None, None)


class Paths:
    """The paths of one graph."""

    def __init__(self) -> None:
        self._conditions: list[Value] = []
        self._orders: dict[int, int] = {}
        self._steps = 0
        self._node = functools.cache(Path)
        self._choose = functools.cache(self._choice)
        self._restrict = functools.cache(self._restricted)
        self._implied = functools.cache(self._implications)
        #: The boolean value that holds on a path.
        self.mask = functools.cache(self._mask)

    def when(self, condition: Value) -> Path:
        if isinstance(condition, np.generic):
            return ALWAYS if condition else NEVER
        primitive, args = origin(condition)
        if primitive is invert:
            return self.negated(self.when(args[0]))
        if primitive is not_equal:
            return self.negated(self.when(equal(*args)))
        if id(condition) not in self._orders:
            self._orders[id(condition)] = len(self._conditions)
            self._conditions.append(condition)
            self._steps = 0
        return self._node(self._orders[id(condition)], ALWAYS, NEVER)

    def both(self, a: Path, b: Path) -> Path:
        return self._choose(a, b, NEVER)

    def either(self, a: Path, b: Path) -> Path:
        return self._choose(a, ALWAYS, b)

    def negated(self, path: Path) -> Path:
        return self._choose(path, NEVER, ALWAYS)

    def separator(self, a: Path, b: Path) -> Value:
        """A simple condition that is true on ``a`` and false on ``b``."""
        return self.mask(self._restrict(a, self.either(a, b)))

    def facts(self, path: Path) -> list[tuple[Value, bool]]:
        """The conditions that have one outcome all over a path."""
        return [(self._conditions[order], outcome) for order, outcome in self._implied(path)]

    def _branch(self, order: int, if_true: Path, if_false: Path) -> Path:
        return if_true if if_true is if_false else self._node(order, if_true, if_false)

    def _choice(self, test: Path, a: Path, b: Path) -> Path:
        if test is ALWAYS or a is b:
            return a
        if test is NEVER:
            return b
        if a is ALWAYS and b is NEVER:
            return test
        self._steps += 1
        if self._steps > _MOST_STEPS:
            raise CannotLift("its conditions combine in too many ways")
        order = max(test.order, a.order, b.order)
        high, low = zip(test.sides(order), a.sides(order), b.sides(order))
        return self._branch(order, self._choose(*high), self._choose(*low))

    def _restricted(self, path: Path, care: Path) -> Path:
        """A path that agrees with this one on ``care`` (Coudert and Madre's restrict)."""
        if care is ALWAYS or path.order < 0:
            return path
        if care.order > path.order:
            return self._restrict(path, self.either(care.if_true, care.if_false))
        care_true, care_false = care.sides(path.order)
        if care_true is NEVER:
            return self._restrict(path.if_false, care_false)
        if care_false is NEVER:
            return self._restrict(path.if_true, care_true)
        # If one side gives the right answer for the other too, the condition need not be tested.
        for kept, dropped, dropped_care in (
            (path.if_true, path.if_false, care_false),
            (path.if_false, path.if_true, care_true),
        ):
            if self.both(kept, dropped_care) is self.both(dropped, dropped_care):
                return self._restrict(kept, self.either(care_true, care_false))
        high = self._restrict(path.if_true, care_true)
        return self._branch(path.order, high, self._restrict(path.if_false, care_false))

    def _implications(self, path: Path) -> frozenset[tuple[int, bool]]:
        if path.order < 0:
            return frozenset()
        if path.if_false is NEVER:
            return self._implied(path.if_true) | {(path.order, True)}
        if path.if_true is NEVER:
            return self._implied(path.if_false) | {(path.order, False)}
        return self._implied(path.if_true) & self._implied(path.if_false)

    def _mask(self, path: Path) -> Value:
        if path.order < 0:
            return np.bool_(path is ALWAYS)
        condition = self._conditions[path.order]
        return select(condition, self.mask(path.if_true), self.mask(path.if_false))
