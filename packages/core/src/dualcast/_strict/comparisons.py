"""Shows the comparisons of traced values to the levels that watch for signs of a wrong slope."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from types import FrameType
from typing import Any

import numpy as np

from dualcast._backend.places import Resident, on_host
from dualcast._base.branching import Use, branch_of, instruction_at
from dualcast._base.errors import OWN_PACKAGES, UnknownValueError, package_of
from dualcast._base.types import Value, is_complex, is_inexact
from dualcast._interp.stage import StageValue
from dualcast._strict.eager_signs import EagerSigns
from dualcast._strict.signs import LARGEST_TOLERANCE, is_within_tolerance
from dualcast._trace.boundary import is_numeric, lower
from dualcast._trace.handles import Traced
from dualcast._trace.levels import Tracer, concrete, known

_EQUALITIES, _LESS = (np.equal, np.not_equal), (np.less, np.less_equal)
_GREATER = (np.greater, np.greater_equal)
#: The last two compare their operand with 0, and a bisection may be written with them.
WATCHED = frozenset([*_EQUALITIES, *_LESS, *_GREATER, np.sign, np.signbit])
#: Our own functions whose comparisons are their caller's: predicates, and a cell's operators.
_ON_BEHALF = {"isclose", "array_equal", "any_", "on_contents"}


def _collectors(values: Iterable[Any]) -> list[EagerSigns]:
    """Those of the watched levels that follow some values, if only through a checkpoint."""
    found: list[EagerSigns] = []
    for value in values:
        while isinstance(value, Tracer) and value.level.differentiates:
            if value.level.watch and (signs := value.level.watch.signs) not in found:
                found.append(signs)
            value = value.inner()
        if type(value) is StageValue and value.level.name == "checkpoint":
            inputs = map(value.level.originals.get, value.level.sources())
            found += [signs for signs in _collectors(inputs) if signs not in found]
    return found


def note_root(unknowns: Sequence[Value], args: Sequence[Value]) -> None:
    for signs in _collectors([*unknowns, *args]):
        signs.solved(sum(math.prod(x.shape) for x in unknowns))


def note_truth(frame: FrameType, x: Any) -> None:
    """``if x:`` compares a float with 0."""
    if isinstance(x, Traced) and is_inexact(x):
        note_comparison(frame, np.equal, x)


def note_comparison(
    frame: FrameType, ufunc: np.ufunc, a: Any, b: Any = 0.0, *, by_operator: bool = False
) -> None:
    """Look at a comparison that has just been made, in the frame that asked for it."""
    watching = _collectors([x._now for x in (a, b) if isinstance(x, Traced)])
    asker = _asker(frame, ufunc, by_operator) if watching else None
    if asker is None or (x := _value(a, asker)) is None or (y := _value(b, asker)) is None:
        return
    for signs in watching:
        signs.tick()
    if ufunc in _EQUALITIES:
        _note_equality(watching, asker, (a, b), x, y)
    elif not any(is_complex(v) for v in (x, y) if not isinstance(v, float | int)):
        operands, values = ((b, a), (y, x)) if ufunc in _GREATER else ((a, b), (x, y))
        _note_order(watching, asker, operands, *values)


def _asker(frame: FrameType, ufunc: np.ufunc, by_operator: bool) -> FrameType | None:
    """The frame whose own comparison this is. None for one that only picks a formula or clamps."""
    if package_of(frame) not in OWN_PACKAGES:
        # Otherwise C code has asked for an order, such as that of max, sorted or bisect.
        is_written = not by_operator or instruction_at(frame).opname == "COMPARE_OP"
        return frame if is_written or ufunc in _EQUALITIES else None
    is_adapted_call = not by_operator and "._adapt." in frame.f_globals["__name__"]
    if frame.f_code.co_name not in _ON_BEHALF and not is_adapted_call:
        return None
    while package_of(frame) in OWN_PACKAGES and frame.f_back:
        frame = frame.f_back
    return frame


def _value(x: Any, frame: FrameType) -> Any:
    """The number or array that an operand has now, on the host. None if that is not to be had."""
    if isinstance(x, float | int):
        return x
    if not is_numeric(x):
        return None
    if (value := known(lower(x))) is not None and type(value) is not Resident:
        return value
    try:  # only a branch waits for a device, or computes a checkpoint's value, in any case
        return None if branch_of(frame) is Use.OTHER else on_host(concrete(lower(x)))
    except UnknownValueError:
        return None


def _note_equality(
    watching: list[EagerSigns], frame: FrameType, operands: tuple[Any, Any], x: Any, y: Any
) -> None:
    if isinstance(x, float) and isinstance(y, float | int) and x != y:
        return
    if branch_of(frame) is not Use.OTHER and (ties := np.equal(x, y) & np.isfinite(x)).any():
        size = float(np.max(np.where(ties, np.abs(x), 0)))
        with np.errstate(all="ignore"):
            for signs in watching:
                signs.equal(frame, *operands, ties, size)


def _note_order(
    watching: list[EagerSigns], frame: FrameType, operands: tuple[Any, Any], x: Any, y: Any
) -> None:
    index = None
    if getattr(x, "shape", ()) or getattr(y, "shape", ()):
        x, y = np.broadcast_arrays(x, y)
        if not x.size:
            return
        index = tuple(n // 2 for n in x.shape)  # one element stands for all, which costs nothing
    first, second = (float(x[index]), float(y[index])) if index else (float(x), float(y))
    bounds = [v for v, x in zip((first, second), operands) if not isinstance(x, Traced)]
    for signs in watching:
        # A solver's test flips too, from one solve to the next.
        if not (bounds and 0 < bounds[0] <= LARGEST_TOLERANCE and signs.is_measuring()):
            signs.follow_search(frame, *operands, first - second, index)
    if first == second and index is None and abs(first) < math.inf:
        for signs in watching if branch_of(frame) is not Use.OTHER else ():
            signs.level_order(frame, *operands, abs(first))
    for side, (sample, bound) in enumerate([(first, second), (second, first)]):
        if bound > 0 and isinstance(operands[side], Traced):
            array = (x, y)[side] if index else None
            _note_tolerance(watching, frame, operands, side, array, sample, bound)


def _note_tolerance(
    watching: list[EagerSigns],
    frame: FrameType,
    operands: tuple[Any, Any],
    side: int,
    array: Any,
    sample: float,
    bound: float,
) -> None:
    """One side may be a residual. For an array of them, the sample is one element."""
    if (use := branch_of(frame)) is Use.OTHER:
        return
    ends_loop = use is Use.LOOP_TEST
    if not (ends_loop or bound <= LARGEST_TOLERANCE or abs(sample) <= 1e-3 * bound):
        return
    residual = sample if array is None else float(np.abs(array).max())
    is_relative = ends_loop and isinstance(operands[1 - side], Traced)
    for signs in watching:
        if is_within_tolerance(residual, bound, is_relative and signs.is_measuring()):
            signs.meet(signs.place(frame, side), operands[side], residual, bound, ends_loop)
        elif abs(residual) > bound:
            signs.miss(signs.place(frame, side), operands[side], abs(residual))
