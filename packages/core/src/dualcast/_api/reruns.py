"""Judges the signs from Python's own comparisons, by running the function at nearby points.

A sign does not tell whether the result depends on the branch, nor whether the other branch has
another slope. Finite differences do. They can only clear a sign: where the function cannot be run
again without leaving a trace, the sign stands.
"""

from __future__ import annotations

import contextlib
import functools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from dualcast._api.effects import HostDraws
from dualcast._backend.places import on_host
from dualcast._base.errors import StrictError
from dualcast._base.types import Value, is_float
from dualcast._ops.rounds import NotTentatively, tentative
from dualcast._strict.eager_signs import Sign, TooLong
from dualcast._strict.freezing import Frozen, freezing
from dualcast._strict.signs import SIDES, agrees, step_past
from dualcast._strict.slope_watch import ReverseWatch, Suspect, beside
from dualcast._strict.watching import setting
from dualcast._trace.guard import Guard
from dualcast._trace.levels import known, outside_transforms

#: Runs the function on a tape, at these inputs and for at most so many comparisons.
Run = Callable[[Sequence[Value], float], tuple[ReverseWatch, list[Value]]]


class _CannotRerun(BaseException):
    """It passes through the handlers that are meant for the function's own exceptions."""


@contextlib.contextmanager
def _standing(sign: Sign) -> Iterator[None]:
    """A block that works on plain values, and raises for the sign if it cannot be finished."""
    try:
        with outside_transforms(), setting(tentative, True), np.errstate(all="ignore"):
            yield
    except (_CannotRerun, NotTentatively):
        raise sign.error() from None


class Reruns:
    def __init__(self, run: Run, function: Callable[..., Any], inputs: Sequence[Value]) -> None:
        self._run, self._function = run, function
        self._inputs = [known(x) for x in inputs]

    def require_sound_on_tape(self, found: Iterable[Sign]) -> None:
        """For a level that cannot tell which inputs move a gap."""
        signs = {sign.place.key: sign for sign in found}
        if not signs:
            return
        with _standing(next(iter(signs.values()))):
            again = self._again(self._inputs, math.inf)
            if again is None or signs.keys() - {sign.place.key for sign in again[0].signs}:
                raise _CannotRerun
        self.require_sound(*again, among=signs)

    def require_sound(self, watch: ReverseWatch, outs: Sequence[Value], among: Any = None) -> None:
        with _standing(next(iter(watch.signs))):
            suspects = [x for x in watch.suspects() if among is None or x.sign.place.key in among]
        floats = [x for x in outs if is_float(x)]
        for suspect in suspects:
            with _standing(suspect.sign):
                judge = functools.partial(self._is_harmless, suspect, watch, floats)
                if not judge(None) and not ((frozen := self._frozen()) and judge(frozen)):
                    raise suspect.sign.error()

    def _frozen(self) -> Frozen | None:
        """What ``stop_gradient`` gives at the point itself, if the function calls it."""
        with setting(freezing, frozen := Frozen()):
            self._again(self._inputs, math.inf)
        return frozen if frozen.results else None

    def _is_harmless(
        self, suspect: Suspect, watch: ReverseWatch, outs: Sequence[Value], frozen: Frozen | None
    ) -> bool:
        if not outs:
            return True
        dtypes = [x.dtype for x in (*outs, *suspect.sign.gaps, *watch.inputs)]
        dtype, shares = min(dtypes, key=lambda d: d.itemsize), np.random.default_rng(0)
        cts = [shares.uniform(1, 2, x.shape) for x in outs]
        slope = sum(map(np.vdot, watch.gradient(outs, cts), suspect.direction))
        step = step_past(suspect.sign.limit, suspect.speed, dtype)

        def total(values: Sequence[Value]) -> Any:
            plain = [known(x) for x in values if is_float(x)]
            if [getattr(x, "shape", None) for x in plain] != [x.shape for x in outs]:
                raise _CannotRerun
            return sum(np.vdot(ct, on_host(x)) for ct, x in zip(cts, plain))

        def nearby(k: int) -> Any:
            moved = [
                x if x is None else beside(x, (on_host(x) + k * step * d).astype(x.dtype)[()])
                for x, d in zip(self._inputs, suspect.direction)
            ]
            with setting(freezing, frozen and Frozen(frozen)):
                again = self._again(moved, 10_000 + 10 * watch.signs.clock)
            return np.nan if again is None else total(again[1])

        sides: list[list[Any]] = []
        for multiples in SIDES:
            sides.append([nearby(k) for k in multiples])
            if agrees(slope, total(outs), sides, step, dtype):
                return True
        return False

    def _again(
        self, values: Sequence[Value], most_comparisons: float
    ) -> tuple[ReverseWatch, list[Value]] | None:
        """A run whose effects are undone. None if the function raised, or went on for too long."""
        guard = Guard([self._function])
        draws = HostDraws(guard.reach)
        if any(x is None for x in values) or not guard.holds():
            raise _CannotRerun
        try:
            result = self._run(values, most_comparisons)
        except StrictError:
            raise
        except (Exception, TooLong):
            result = None
        finally:
            guard.restore()
        if not guard.holds() or draws.advanced():
            raise _CannotRerun
        return result
