"""What the three kinds of custom rule share: one call of a function with a declared derivative."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from dualcast._backend.places import Resident
from dualcast._base.errors import TracingError
from dualcast._base.types import Value, type_of
from dualcast._control.custom import Rule
from dualcast._engine.handles import handle
from dualcast._engine.levels import Level, Tracer, bind, staging, top_level
from dualcast._engine.ops.higher_order import custom
from dualcast._engine.snapshots import private
from dualcast._engine.stage import trace
from dualcast._engine.state.cells import Frame
from dualcast._ir.primitive import Derivatives, Jvp, Vjp


def shown(value: Value, weak: bool = False) -> Any:
    """A value as a rule's code receives it: a plain array wherever that is possible."""
    if isinstance(value, Tracer):
        return handle(value, weak)
    if type(value) is Resident:  # a plain handle, since the rule is written for NumPy
        return handle(private(value), weak)
    if value.shape == () and isinstance(value, (np.ndarray, np.generic)):
        return value.item() if weak else value.flat[0]
    return private(value)


def _closure_error(name: str) -> TracingError:
    return TracingError(
        f"{name} has a custom rule, and uses a differentiated value that is not one of its "
        "arguments, so the rule says nothing about it",
        "pass that value (a closure variable, a Parameter, or a module's parameters()) as an "
        "argument, and give its derivative in the rule",
    )


class RuleCall(Rule):
    """One call of a function with a declared derivative, on flat values."""

    name: str

    def body(self, *values: Value) -> Sequence[Value]:
        """The function itself, on values that are being staged."""
        raise NotImplementedError

    def apply(self, values: Sequence[Value], level: Level) -> list[Value]:
        """The outputs, where ``level`` is the innermost one that traces something passed in."""
        stage = staging.get()
        if level.differentiates and (stage is None or stage.number < level.number):
            if top_level(values) is not level:
                raise _closure_error(self.name)
            return bind(custom, values, {"rule": _Checked(self, level.number), "body": None})
        with Frame() as frame:
            body, captured = trace(self.body, [*map(type_of, values)], (stage or level).name)
        if frame.writes().keys() - frame.born:
            raise TracingError(
                f"{self.name} has a custom rule, and writes to a cell or draws random numbers",
                "do that outside it, and pass the values in or return them",
            )
        rule = _Checked(self, None, len(captured))
        return bind(custom, [*values, *captured], {"rule": rule, "body": body})


@dataclasses.dataclass(eq=False, repr=False)
class _Checked(Rule):
    """Refuses a derivative in anything that the function closes over."""

    call: RuleCall
    #: The number of the level that is about to use the rule, if that is known. A tape keeps its
    #: rules, so holding the level itself would make a cycle.
    level: int | None
    #: How many of the operands are captured values, which follow the arguments.
    captured: int = 0

    def _arguments(self, items: Sequence[Any], active: Sequence[bool]) -> Sequence[Any]:
        count = len(items) - self.captured
        if any(active[count:]):
            raise _closure_error(self.call.name)
        return items[:count]

    def _require_outer(self, outs: Sequence[Value]) -> None:
        found = top_level(outs)
        if found is not None and self.level is not None and found.number >= self.level:
            raise _closure_error(self.call.name)

    def jvp(self, primals: Sequence[Value], tangents: Derivatives) -> Jvp:
        args = self._arguments(primals, [t is not None for t in tangents])
        outs, out_tangents = self.call.jvp(args, tangents[: len(args)])
        self._require_outer(outs)
        return outs, out_tangents

    def vjp(self, primals: Sequence[Value], active: Sequence[bool]) -> Vjp:
        args = self._arguments(primals, active)
        outs, live, pullback = self.call.vjp(args, active[: len(args)])
        self._require_outer(outs)
        return outs, live, lambda cts: [*pullback(cts), *[None] * self.captured]


class OnElements:
    """An opaque scalar function for the host: on whole arrays where it can, else one by one.

    Two of one function are equal, so that graphs which call it share their compiled code.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function

    def __hash__(self) -> int:
        return id(self.function)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, OnElements) and other.function is self.function

    def __call__(self, *arrays: Any) -> Any:
        function, shape = self.function, arrays[0].shape
        if shape:
            try:
                result = function(*[array.copy() for array in arrays])
            except (TypeError, ValueError):  # it branches, or calls math
                result = None
            if np.shape(result) == shape:
                return result
        return np.reshape([function(*row) for row in zip(*[np.ravel(a) for a in arrays])], shape)
