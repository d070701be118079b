"""The context that every operation of a lift gets: the current path, and the exceptions so far."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from pathlib import PurePath
from types import CodeType
from typing import Any, NamedTuple, NoReturn

import numpy as np

from dualcast._base.errors import DualcastError, describe_line
from dualcast._base.types import DType, Value
from dualcast._checks.strict.operations import lines_from
from dualcast._engine.ops.chain import select
from dualcast._engine.ops.scalar import bitwise_and, bitwise_or, invert
from dualcast._python.values.bounds import Bounds, Interval
from dualcast._python.values.failures import KernelLimitError, RaiseSite, TooLateError
from dualcast._python.values.level import KernelLevel
from dualcast._python.values.models import CannotLift, Item
from dualcast._python.values.paths import ALWAYS, NEVER, Path, Paths
from dualcast._python.values.reads import Reads

#: The type of a :class:`RaiseSite`'s number. Zero means that nothing failed.
CODE = np.int32
_LOOK_BACK = 32
#: Python catches these without a ``try``: in ``getattr``, before ``__getattr__``, and in loops.
_CAUGHT_BY_PYTHON = AttributeError, StopIteration


class PathEnded(Exception):
    """Every element on the current path has raised."""


class MergedTooMuch(Exception):
    """A Python int shares a variable with another type, and an operation can tell them apart."""


class _RaiseCheck(NamedTuple):
    path: Path
    when: Path
    code: Value


class Scope:
    """A graph that is being built: a kernel, or the body of a loop in it.

    An element that fails a check goes on along its path with a meaningless value, since to take
    it off would put the check's condition into every later mask. Only loops and calls out of the
    lifter, for which that value could do harm, are masked by :meth:`alive`.
    """

    def __init__(self, level: KernelLevel, facts: Sequence[tuple[Value, bool]] = ()) -> None:
        self.level, self.paths = level, Paths()
        #: What is known to hold wherever this graph runs.
        self.facts = facts
        self._checks: list[_RaiseCheck] = []
        #: How many of the checks have been combined so far, and the result.
        self._combined: tuple[int, Value] = 0, np.False_

    def record(self, path: Path, condition: Value, code: Value) -> bool:
        """Add a check, unless it cannot fire or an earlier one always fires with it."""
        paths, when = self.paths, self.paths.when(condition)
        failing = paths.both(path, when)
        earlier = [NEVER] + [paths.both(c.path, c.when) for c in self._checks[-_LOOK_BACK:]]
        if any(paths.both(failing, other) is failing for other in earlier):
            return False
        self._checks.append(_RaiseCheck(path, when, code))
        return True

    def _holds(self, path: Path, when: Path) -> Value:
        # With the path first, the compiler can skip the condition where a whole row is off it.
        return bitwise_and(self.paths.mask(path), self.paths.mask(when))

    def failed(self) -> Value:
        """Whether the element has failed so far."""
        count, failed = self._combined
        places: dict[Path, Path] = {}
        for path, when, _ in self._checks[count:]:
            places[when] = self.paths.either(places.get(when, NEVER), path)
        for when, path in places.items():
            failed = bitwise_or(failed, self._holds(path, when))
        self._combined = len(self._checks), failed
        return failed

    def code(self) -> Value:
        """The number of the first site at which the element failed."""
        code: Value = CODE(0)
        for path, when, site in reversed(self._checks):
            code = select(self._holds(path, when), site, code)
        return code

    def alive(self, path: Path) -> Value:
        """Whether Python would get to this point."""
        return bitwise_and(self.paths.mask(path), invert(self.failed()))


class LiftContext:
    """The state that all the paths of one lift share.

    Args:
        float_dtype: the elements' float dtype.
        careful: keep Python ints apart from all other types, at the price of a larger graph.
    """

    def __init__(self, level: KernelLevel, reads: Reads, float_dtype: DType, careful: bool) -> None:
        self.careful = careful
        self.scope, self.reads, self.float_dtype = Scope(level), reads, float_dtype
        #: The dtype of Python floats that come from the elements, and of those that do not. A
        #: clock such as ``t += 0.1`` must keep its bits, or its loop could take another trip.
        self.precision: DType = np.promote_types(float_dtype, np.float32)
        self.double: DType = np.promote_types(float_dtype, np.float64)
        #: Whether the code is called from a function that has a ``try`` or a ``with``.
        self.handled = False
        self.path = ALWAYS
        #: The places that may raise. Their ``args`` are still models.
        self.sites: list[RaiseSite] = []
        #: The innermost of the user's code that is being lifted, and the line in it.
        self.location: tuple[CodeType, int] | None = None
        #: What that was before each of the calls that are being lifted.
        self.callers: list[tuple[CodeType, int] | None] = []

    def where(self) -> str | None:
        return self.location and describe_line(self.location[0].co_filename, self.location[1])

    def line(self) -> str:
        return self.where() or "an unknown line"

    def _where_outside_layers(self) -> str | None:
        for code, line in filter(None, [self.location, *reversed(self.callers)]):
            if "dualcast_layers" not in PurePath(code.co_filename).parts:
                return describe_line(code.co_filename, line)
        return None

    def facts(self) -> list[tuple[Value, bool]]:
        return [*self.scope.facts, *self.scope.paths.facts(self.path)]

    def bounds(self, value: Value) -> Interval:
        return Bounds(self.facts()).of(value)

    def possible(self, condition: Value) -> bool:
        """False if the condition cannot hold on the current path."""
        return Bounds(self.facts()).possible(condition)

    def fail(self, condition: Value, kind: type[BaseException], *args: Item) -> None:
        """Raise ``kind(*args)`` for the elements on this path where the condition holds."""
        if issubclass(kind, _CAUGHT_BY_PYTHON):
            raise CannotLift(f"it raises {kind.__name__}, which Python itself may catch")
        if self.handled and kind is not KernelLimitError:
            kind, args = TooLateError, (kind.__name__,)
        code = CODE(len(self.sites) + 1)
        if self.possible(condition) and self.scope.record(self.path, condition, code):
            self.sites.append(RaiseSite(kind, args, self.line()))

    def limit(self, condition: Value, what: str) -> None:
        """Give up where Python would go on with a value that a kernel cannot hold."""
        self.fail(condition, KernelLimitError, f"a fused kernel cannot hold {what}")

    def throw(self, kind: type[BaseException], *args: Item) -> NoReturn:
        self.fail(np.True_, kind, *args)
        raise PathEnded

    def folded(self, function: Any, *args: Any, **kwargs: Any) -> Any:
        """A pure built-in applied to constants. What it raises is raised on this path only."""
        try:
            return function(*args, **kwargs)
        except DualcastError:
            raise
        except (ArithmeticError, ValueError, LookupError) as error:
            self.throw(type(error), *error.args)

    @contextlib.contextmanager
    def masking(self) -> Iterator[None]:
        """Mask the checks, loops and host calls of code outside the lifter by the current path."""
        scope, path = self.scope, self.path
        outer, scope.level.mask = scope.level.mask, lambda: scope.alive(path)
        try:
            with lines_from(self._where_outside_layers):
                yield
        finally:
            scope.level.mask = outer

    @contextlib.contextmanager
    def inside(self, scope: Scope) -> Iterator[None]:
        outer = self.scope, self.path
        self.scope, self.path = scope, ALWAYS
        try:
            yield
        finally:
            self.scope, self.path = outer
