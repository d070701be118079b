"""Reports each comparison of traced values to the levels that watch for a wrong slope."""

from __future__ import annotations

import math
import sys
from collections.abc import Iterable, Sequence
from types import FrameType
from typing import Any

import numpy as np

from dualcast._backend.places import Resident, on_host
from dualcast._base.bytecode.branching import Use, branch_of, chooses_by_key, escapes
from dualcast._base.bytecode.frames import is_comparing
from dualcast._base.errors import UnknownValueError, user_frame
from dualcast._base.libraries import is_ours, module_of
from dualcast._base.types import Value, is_complex, is_inexact
from dualcast._checks.eager.eager_signs import Comparison, EagerSigns
from dualcast._checks.eager.unseen import note_decision, staged_under
from dualcast._checks.signs import LARGEST_TOLERANCE, is_within_tolerance
from dualcast._engine.boundary import is_numeric, lower
from dualcast._engine.handles import Traced, handle
from dualcast._engine.levels import Tracer, concrete, known, storage_of
from dualcast._engine.stage import StageValue

_EQUALITIES, _LESS = (np.equal, np.not_equal), (np.less, np.less_equal)
_GREATER = (np.greater, np.greater_equal)
#: These compare one of their operands with 0, and a bisection may be written with them.
_SIGNS = {np.sign: 0, np.signbit: 0, np.heaviside: 0, np.copysign: 1}
WATCHED = frozenset([*_EQUALITIES, *_LESS, *_GREATER, *_SIGNS])
#: Our own functions whose comparisons count as their caller's: predicates, and a cell's operators.
_ON_BEHALF = {"isclose", "array_equal", "any_", "on_contents"}


def _collectors(values: Iterable[Any]) -> list[EagerSigns]:
    """The collectors of the watched levels that trace some values, even through a checkpoint."""
    found: list[EagerSigns] = []
    for value in values:
        while isinstance(value, Tracer) and (inner := value.stored()) is not None:
            if value.level.watch and (signs := value.level.watch.signs) not in found:
                found.append(signs)
            value = inner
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
        note_comparison(frame, np.equal, None, x)


def note_choice(scores: Value, axis: int) -> None:
    """``argmin`` and ``argmax`` compare a row of scores, as a search on ever finer grids does."""
    watching, values = _collectors([scores]), known(scores)
    if watching and type(values) is np.ndarray and values.size and values.dtype.kind == "f":
        row = tuple(slice(None) if i == axis else n // 2 for i, n in enumerate(values.shape))
        spread = float(values[row].max()) - float(values[row].min())
        frame = user_frame()[0] or sys._getframe()
        for signs in watching:
            signs.follow_choice(frame, handle(scores), row, spread)


def note_comparison(
    frame: FrameType, ufunc: np.ufunc, result: Any, a: Any, b: Any = 0.0, by_operator: bool = False
) -> None:
    """Look at a comparison that has just been made, in the frame that asked for it."""
    if ufunc in _SIGNS:
        a, b = (a, b)[_SIGNS[ufunc]], 0.0
    watching = _collectors([x._now for x in (a, b) if isinstance(x, Traced)])
    staged = staged_under(result._now) if isinstance(result, Traced) else None
    asker = _asker(frame, ufunc, by_operator) if watching or staged is not None else None
    if asker is None:
        return
    if staged is not None:
        decision = note_decision(staged, asker, ufunc is np.heaviside)
        for signs in watching:
            signs.unseen.add(decision)
    elif watching and (_is_batched(a) or _is_batched(b)):
        _note_batched(watching, asker, ufunc not in _EQUALITIES, a, b)
        return
    if watching and (x := _value(a, asker)) is not None and (y := _value(b, asker)) is not None:
        _note_values(watching, asker, ufunc, (a, b), x, y)


def _note_values(
    watching: list[EagerSigns], asker: FrameType, ufunc: np.ufunc, pair: Any, x: Any, y: Any
) -> None:
    for signs in watching:
        signs.tick()
    if ufunc in _EQUALITIES:
        _note_equality(watching, asker, pair, x, y)
    elif not any(is_complex(v) for v in (x, y) if not isinstance(v, float | int)):
        operands, values = (pair[::-1], (y, x)) if ufunc in _GREATER else (pair, (x, y))
        _note_order(watching, asker, operands, *values)


def _asker(frame: FrameType, ufunc: np.ufunc, by_operator: bool) -> FrameType | None:
    """The user's frame that made this comparison. None if it only picks a formula or clamps."""
    if not is_ours(frame):
        # If it is not written in the code, it comes from C, as in max, sorted or bisect.
        is_written = not by_operator or is_comparing(frame)
        return frame if is_written or ufunc in _EQUALITIES or chooses_by_key(frame) else None
    on_behalf = frame.f_code.co_name in _ON_BEHALF
    if not on_behalf and "._python.adapt." not in module_of(frame):
        return None
    while is_ours(frame) and frame.f_back:
        frame = frame.f_back
    return frame if on_behalf or not by_operator or chooses_by_key(frame) else None


def _value(x: Any, frame: FrameType) -> Any:
    """An operand's number or array, on the host. None if it is unknown or costly to fetch."""
    if isinstance(x, float | int):
        return x
    if not is_numeric(x):
        return None
    if (value := known(lower(x))) is not None and type(value) is not Resident:
        return value
    try:  # a branch has to wait for the device, or compute a checkpoint's value, anyway
        return None if branch_of(frame) is Use.OTHER else on_host(concrete(lower(x)))
    except UnknownValueError:
        return None


def _note_equality(
    watching: list[EagerSigns], frame: FrameType, operands: tuple[Any, Any], x: Any, y: Any
) -> None:
    if isinstance(x, float) and isinstance(y, float | int) and x != y:
        return
    is_single = not (getattr(x, "shape", ()) or getattr(y, "shape", ()))
    may_branch = branch_of(frame) is not Use.OTHER or (is_single and escapes(frame))
    if may_branch and (ties := np.equal(x, y) & np.isfinite(x)).any():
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
        index = watching[0].comparison(frame).element(x.shape)
    first, second = (float(x[index]), float(y[index])) if index else (float(x), float(y))
    bounds = [v for v, x in zip((first, second), operands) if not isinstance(x, Traced)]
    for signs in watching:
        # A solver's test flips too, from one solve to the next.
        if not (bounds and 0 < bounds[0] <= LARGEST_TOLERANCE and signs.is_measuring()):
            signs.follow_search(frame, *operands, first - second)
    if first == second and index is None and abs(first) < math.inf:
        for signs in watching if branch_of(frame) is not Use.OTHER else ():
            signs.equal_sides(frame, *operands, abs(first))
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
    """Treat one side as a residual and the other as its bound. ``sample`` is one element."""
    if (use := branch_of(frame)) is Use.OTHER:
        return
    ends_loop = use is Use.LOOP_TEST
    if not (ends_loop or bound <= LARGEST_TOLERANCE or abs(sample) <= 1e-3 * bound):
        return
    residual = sample if array is None else float(np.abs(array).max())
    is_relative = ends_loop and isinstance(operands[1 - side], Traced)
    for signs in watching:
        if is_within_tolerance(residual, bound, is_relative and signs.is_measuring()):
            signs.meet(signs.comparison(frame, side), operands[side], residual, bound, ends_loop)
        elif abs(residual) > bound:
            signs.miss(signs.comparison(frame, side), operands[side], abs(residual))


def _is_batched(x: Any) -> bool:
    return isinstance(x, Traced) and known(x._now) is None and storage_of(x._now) is not None


def _note_batched(
    watching: list[EagerSigns], frame: FrameType, is_order: bool, a: Any, b: Any
) -> None:
    """Look at a comparison under ``vmap``. It only decides whether to stage and check a graph."""
    if not (is_numeric(a) and is_numeric(b)):
        return
    for signs in watching:
        signs.tick()
        if is_order:
            comparison = signs.comparison(frame)
            signs.follow_batched(comparison, _sample(a, comparison) - _sample(b, comparison))
    # An inequality can be a shortcut only if it tests a magnitude, as in abs(x) < 1e-8.
    may_tie = [signs for signs in watching if signs.is_measuring() or not is_order]
    if may_tie and branch_of(frame) is not Use.OTHER:
        with np.errstate(all="ignore"):
            gaps = storage_of(lower(a - b))
        if gaps is not None and (abs(on_host(gaps)) <= is_order * LARGEST_TOLERANCE).any():
            for signs in may_tie:
                signs.tie_in_batch(frame)


def _sample(x: Any, comparison: Comparison) -> float:
    """The one element that is followed at this comparison. Broadcast operands agree on it."""
    values = storage_of(x._now) if isinstance(x, Traced) else np.asarray(x)
    if values is None or type(values) is Resident or values.dtype.kind not in "fiub":
        return np.nan
    return float(values[comparison.element(values.shape)]) if values.size else np.nan
