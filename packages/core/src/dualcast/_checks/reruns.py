"""The verdict on signs from Python's own comparisons: reruns the function at nearby points.

A sign does not tell whether the result depends on the branch, nor whether the other branch has
another slope. Reruns do. They can only dismiss a sign: if the function's side effects cannot be
undone, it is not rerun, and the sign raises.
"""

from __future__ import annotations

import contextlib
import functools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextvars import ContextVar
from typing import Any, NamedTuple

import numpy as np

from dualcast._backend.places import on_host
from dualcast._base.errors import DualcastError
from dualcast._base.scopes import scoped, setting
from dualcast._base.types import Value, is_float
from dualcast._checks import nearby
from dualcast._checks.eager.eager_signs import Sign, TooLong
from dualcast._checks.frozen_values import Frozen, freezing
from dualcast._checks.signs import Kind
from dualcast._checks.slope_watch import ReverseWatch, Suspect, beside
from dualcast._engine.guards.rollback import Rollback
from dualcast._engine.levels import known, outside_transforms
from dualcast._engine.ops.collective_rounds import NotTentatively, tentative

#: Runs the function on a tape, given its inputs and the most comparisons that it may make.
Run = Callable[[Sequence[Value], float], tuple[ReverseWatch, list[Value]]]

_judging: ContextVar[bool] = scoped("judging", False)
#: A solver that ``root`` has probably followed may be coarse, and its values noisy.
_SLACK_AFTER_ROOT = 0.05


class _Trial(NamedTuple):
    watch: ReverseWatch
    outs: list[Value]


class _CannotRerun(BaseException):
    """Not an ``Exception``, so that the function's own ``except Exception`` does not catch it."""


@contextlib.contextmanager
def _standing(signs: Iterable[Sign]) -> Iterator[None]:
    """Run a block outside transforms. If it needs a rerun that is impossible, the signs raise."""
    try:
        with outside_transforms(), setting(tentative, True), np.errstate(all="ignore"):
            yield
    except (_CannotRerun, NotTentatively):
        for sign in signs:
            if not sign.before_root:
                raise sign.error() from None


def moving_signs(watch: ReverseWatch) -> list[Sign]:
    found: list[Sign] = []
    with _standing(watch.signs):
        found += [suspect.sign for suspect in watch.suspects()]
    return found


class Reruns:
    """Reruns of one function. They start from the state that the real run left behind."""

    def __init__(self, run: Run, function: Callable[..., Any], inputs: Sequence[Value]) -> None:
        self._run, self._function = run, function
        self._inputs: list[Any] = [known(x) for x in inputs]

    @functools.cached_property
    def _rollback(self) -> Rollback:
        return Rollback([self._function])

    def require_sound(self, found: Iterable[Sign]) -> None:
        signs = {(sign.kind, sign.comparison.key): sign for sign in found}
        if not signs or _judging.get():  # the transform that is being judged sees these signs too
            return
        with setting(_judging, True), _standing(signs.values()):
            with setting(freezing, frozen := Frozen()):
                trial = self._again(self._inputs, math.inf)
            if trial is None or signs.keys() - {
                (x.kind, x.comparison.key) for x in trial.watch.signs
            }:
                raise _CannotRerun
            for suspect in trial.watch.suspects():
                if (suspect.sign.kind, suspect.sign.comparison.key) in signs:
                    judge = functools.partial(self._is_harmless, suspect, trial)
                    if not (judge(None) or (frozen.results and judge(frozen))):
                        raise suspect.sign.error()

    def _is_harmless(self, suspect: Suspect, trial: _Trial, frozen: Frozen | None) -> bool:
        sign, shares = suspect.sign, np.random.default_rng(0)
        floats = (*trial.outs, *sign.gaps, *trial.watch.inputs)
        dtype = min((x.dtype for x in floats), key=lambda dtype: dtype.itemsize)
        slack = _SLACK_AFTER_ROOT if sign.before_root else nearby.slack_of(dtype)
        cts = [shares.uniform(1, 2, x.shape) for x in trial.outs]

        def at(step: Any) -> nearby.Point:
            moved = [
                beside(x, (on_host(x) + step * d).astype(x.dtype)[()])
                for x, d in zip(self._inputs, suspect.direction)
            ]
            with setting(freezing, frozen and Frozen(frozen)):
                there = self._again(moved, 10_000 + 10 * trial.watch.signs.clock)
            if there is None:
                return nearby.Point(np.nan, np.nan, False)
            is_trusted = sign.kind is not Kind.SEARCH and not any(there.watch.suspects())
            return _point(there, cts, suspect.direction, is_trusted)

        here, side = _point(trial, cts, suspect.direction, False), nearby.Side(np.nan, False, False)
        for attempt in range(nearby.ATTEMPTS):
            step = nearby.step_of(attempt, nearby.step_past(sign.limit, suspect.speed), dtype)
            points = [at(k * step) for k in nearby.MULTIPLES]
            is_clear, side = nearby.judge(here, points, attempt, step, side, slack)
            if is_clear:
                return True
        return False

    def _again(self, values: Sequence[Value], most_comparisons: float) -> _Trial | None:
        """A run whose effects are undone. None if the function raised."""
        if any(x is None for x in values) or not self._rollback.is_possible:
            raise _CannotRerun
        try:
            watch, outs = self._run(values, most_comparisons)
            trial: _Trial | None = _Trial(watch, [x for x in outs if is_float(x)])
        except (DualcastError, TooLong, SystemExit):  # these do not mean "undefined here"
            raise _CannotRerun from None
        except Exception:
            trial = None
        finally:
            is_undone = self._rollback.undo()
        if not is_undone:
            raise _CannotRerun
        return trial


def _point(trial: _Trial, cts: Sequence[Any], direction: Any, is_trusted: bool) -> nearby.Point:
    """A weighted sum of the results, and its slope along a direction."""
    values = [known(x) for x in trial.outs]
    if [getattr(x, "shape", None) for x in values] != [ct.shape for ct in cts]:
        raise _CannotRerun
    total = sum(map(np.vdot, cts, map(on_host, values)), np.float64(0))
    slope = sum(map(np.vdot, trial.watch.gradient(trial.outs, cts), direction), np.float64(0))
    return nearby.Point(total, slope, is_trusted)
