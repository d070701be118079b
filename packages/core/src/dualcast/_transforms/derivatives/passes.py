"""A pass: one run of a function under the dual or the tape level, with its checks."""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from dualcast._base.trees import map_leaves
from dualcast._base.types import Value
from dualcast._base.wrapper import call_user
from dualcast._checks.reruns import Reruns, moving_signs
from dualcast._checks.restaging import Restaged, restaged
from dualcast._checks.slope_watch import ForwardWatch, ReverseWatch, Watch, unit_of
from dualcast._checks.strict.operations import without_new_nan
from dualcast._checks.strict.recording import recording
from dualcast._engine.boundary import as_result
from dualcast._engine.complex_pairs import partwise
from dualcast._engine.dual import DualLevel
from dualcast._engine.handles import handle
from dualcast._engine.levels import Tracer
from dualcast._engine.state.cells import Frame, State
from dualcast._engine.tape import TapeLevel
from dualcast._transforms.arguments import Flat, flat_outputs, map_handles, stripped_writes

#: Maps the differentiated arguments to (result, aux).
Function: TypeAlias = Callable[[Any], tuple[Any, Any]]


@dataclasses.dataclass
class Pass:
    """What one run of a function gave. Not yet committed."""

    outputs: Flat
    aux: Any
    frame: Frame
    #: The outputs' values and the cells' new contents. :meth:`clear` sets them.
    values: list[Value] = dataclasses.field(init=False)
    writes: dict[State, Any] = dataclasses.field(init=False)
    communicated: bool = False

    def clear(self, strip: Callable[[Value], Value]) -> None:
        """Take the transform's tracers off, once its level has ended."""
        self.values = [strip(value) for value in self.outputs.values]
        self.aux = map_handles(lambda value, weak: handle(partwise(strip, value), weak), self.aux)
        self.writes = stripped_writes(self.frame, strip)

    def commit(self) -> Any:
        """Write the cells, and give the function's result. From now on ``aux`` is for the user."""
        result = self.outputs.rebuild(self.values, as_result)
        self.aux = map_handles(as_result, map_leaves(_unshared, self.aux))
        self.frame.commit(self.writes)
        return result


def _unshared(leaf: Any) -> Any:
    """An array that was never traced, such as one of integers, is a new result like the others."""
    return leaf.copy() if type(leaf) is np.ndarray else leaf


def run_on(function: Function, inputs: Flat, tracers: Sequence[Value]) -> Pass:
    with Frame() as frame, recording(tracers) as record:
        result, aux = call_user(function, inputs.enter(tracers, frame))
        outputs = flat_outputs(result)
    for value in outputs.values:
        if isinstance(value, Tracer) and not value.level.active:
            raise value.level.escaped()
    if record is not None:
        record.audit(outputs.values)
    return Pass(outputs, aux, frame)


def forward_pass(
    function: Function, inputs: Flat, tangents: Sequence[Value | None]
) -> tuple[Pass, list[Value | None]]:
    """Run on dual numbers. Gives the outputs' tangents too."""
    unit = functools.partial(unit_of, inputs.values, tangents)
    with DualLevel() as level, ForwardWatch(level, unit) as watch:
        run = run_on(function, inputs, list(map(level.join, inputs.values, tangents)))
    run.clear(level.primal)
    run.communicated = level.communicated
    results = level.split(run.outputs.values)[1]
    watch.require_sound(results)
    if watch.signs:
        reruns(function, inputs).require_sound(watch.signs)
    if staged := _restaged(function, inputs, watch):
        staged.require_sound_tangents(tangents)
    return run, without_new_nan(results, run.values, tangents)


def reverse_pass(
    function: Function, inputs: Flat
) -> tuple[Pass, Callable[..., list[Value | None]]]:
    """Run on a tape. Gives the pullback too."""
    watch, run = _on_tape(function, inputs, inputs.values)
    run.clear(watch.level.primal)
    if watch.signs:
        reruns(function, inputs).require_sound(moving_signs(watch))
    values = run.values
    pull: Callable[..., Any] = functools.partial(watch.pull, run.outputs.values)
    if staged := _restaged(function, inputs, watch):
        pull = staged.checked(pull)
    return run, lambda cts: without_new_nan(pull(cts), values, cts)


def _restaged(function: Function, inputs: Flat, watch: Watch) -> Restaged | None:
    def run(values: Sequence[Value]) -> list[Value]:
        with Frame() as frame:
            return flat_outputs(call_user(function, inputs.enter(values, frame))[0]).values

    return restaged(run, function, inputs.values, watch)


def _on_tape(
    function: Function, inputs: Flat, values: Sequence[Value], most_comparisons: float = math.inf
) -> tuple[ReverseWatch, Pass]:
    with TapeLevel() as level, ReverseWatch(level, values, most_comparisons) as watch:
        return watch, run_on(function, inputs, watch.inputs)


def reruns(function: Function, inputs: Flat) -> Reruns:
    def run(values: Sequence[Value], most_comparisons: float) -> tuple[ReverseWatch, list[Value]]:
        watch, again = _on_tape(function, inputs, values, most_comparisons)
        return watch, again.outputs.values

    return Reruns(run, function, inputs.values)
