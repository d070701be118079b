"""The check that what is handed to ``root`` does solve its equations."""

from __future__ import annotations

import functools
from collections.abc import Sequence

import numpy as np

from dualcast._base.errors import NoRuleError, StrictError
from dualcast._base.scopes import setting
from dualcast._base.types import Value, is_float
from dualcast._checks.staged.probes import weights
from dualcast._checks.staged.staged_verdicts import any_of
from dualcast._checks.strict.operations import is_strict
from dualcast._control.deferred_errors import Failure, require_none
from dualcast._control.multi_tangent import multi_jvp
from dualcast._engine.ops import scalar as s
from dualcast._ir.graph import Graph

#: An unknown ``x`` may be off by ``_NEAR * (abs(x) + _NEAR)``.
_NEAR = 0.01
_UNSOLVED = Failure(
    StrictError,
    "root was given a point where the residual is {}, so it is no solution and has no slope",
    "check that the solver converged, and that the residual is that of the equations it solved",
)


def is_rounding(misses: Value) -> Value:
    size = s.absolute(misses)
    return s.less_equal(size, float(np.finfo(size.dtype).eps) ** 0.5)


def require_solution(residual: Graph, unknowns: Sequence[Value], args: Sequence[Value]) -> None:
    """Raise, now or when the graph runs, for a residual that no small step could bring to 0."""
    if is_strict.get() is None:
        return
    point = [s.stop_gradient(x) if is_float(x) else x for x in (*unknowns, *args)]
    steps = [(s.absolute(x) + _NEAR) * _NEAR for x in point[: len(unknowns)]]
    directions = [steps]
    if len(steps) > 1 or steps[0].shape:  # along one direction, an equation's slopes may cancel
        directions.append([_scattered(step, i) for i, step in enumerate(steps)])
    # Terms that cancel in the residual leave their rounding in it.
    noise = [s.absolute(x) * _rounding_of(x) if is_float(x) else None for x in point[len(steps) :]]
    seeds = [[*d, *[None] * len(args)] for d in directions] + [[*[None] * len(steps), *noise]]
    try:
        with setting(is_strict, None), np.errstate(all="ignore"):
            misses, moves = multi_jvp(residual, point, seeds)
    except NoRuleError:  # nor can it be differentiated, so no slope can be wrong
        return
    for miss, *slopes in zip(misses, *moves):
        sizes = [s.absolute(slope) for slope in slopes if slope is not None]
        reach = functools.reduce(s.maximum, sizes, miss.dtype.type(0))
        is_flat = s.equal(reach, 0) & is_rounding(miss)  # as at a double root
        is_far = s.less(reach, s.absolute(miss)) & s.invert(is_flat)
        require_none(is_far | _is_new_nan(miss, point), _UNSOLVED, miss)


def _rounding_of(x: Value) -> float:
    return 16 * float(np.finfo(x.dtype).eps)


def _is_new_nan(miss: Value, point: Sequence[Value]) -> Value:
    """A NaN among the operands is missing data, which goes through as it does elsewhere."""
    return s.isnan(miss) & s.invert(any_of([s.isnan(x) for x in point if is_float(x)]))


def _scattered(step: Value, number: int) -> Value:
    """The step with signs and sizes that differ from element to element."""
    return step * (2 * s.remainder(weights(step.shape, step.dtype) + 0.38 * number, 1) - 0.9)
