"""Calls from a lifted function to dualcast's transforms and custom rules, and from those back in.

Those are *foreign code* to the lifter: they are not interpreted, but run as ordinary Python on
handles of the kernel's numbers. :class:`Liftable` is their side of the interface.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from dualcast._base.wrapper import Liftable, LiftableGradient
from dualcast._checks.marks import branched
from dualcast._control.calls import bind_call
from dualcast._engine.boundary import is_array, is_weak, lower
from dualcast._engine.complex_pairs import regrouped
from dualcast._engine.handles import handle
from dualcast._engine.interpreter import replay
from dualcast._engine.state import cells
from dualcast._python.interpreter import results
from dualcast._python.interpreter.machine import Machine
from dualcast._python.operations.arithmetic import as_operand
from dualcast._python.values import sequences
from dualcast._python.values.attributes import holds, is_named_tuple
from dualcast._python.values.context import Scope
from dualcast._python.values.kinds import identical, is_python, is_widened, number, value_of
from dualcast._python.values.level import KernelLevel, literal
from dualcast._python.values.models import (
    CannotLift,
    Closure,
    Compound,
    Dict,
    Item,
    List,
    LocalClosureCell,
    LookupTable,
    Method,
    Number,
    Outside,
    PendingCall,
    Record,
    Row,
    describe,
    is_constant_number,
    numbers_in,
    skeleton,
)
from dualcast._python.values.paths import ALWAYS
from dualcast._python.values.states import PathState, merged


@dataclass(frozen=True, eq=False)
class TransformedFunction(Compound):
    """A transformed function that was made during the lift, such as ``grad(lambda y: x * y)``."""

    function: Callable[..., Any]
    bridge: TransformBridge
    #: What it was made from, which keeps the closure cells of those closures alive.
    ingredients: tuple[Item, ...]


class LiftedCallback:
    """A callable that foreign code gets in place of a function's model. A call of it is lifted."""

    def __init__(self, bridge: TransformBridge, model: Item) -> None:
        self.bridge, self.model = bridge, model
        self.__name__ = self.__qualname__ = "a function in a fused broadcast"

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.bridge.call(self, *args, **kwargs)


class OpaqueModel:
    """A model that foreign code can only pass on."""

    def __init__(self, model: Item) -> None:
        self.model = model


class TransformBridge:
    """Converts between models and real values, for one call to foreign code."""

    def __init__(self, machine: Machine, shared: dict[LocalClosureCell, Item]) -> None:
        self.machine, self.cx, self.nonlocals = machine, machine.cx, shared
        #: The numbers that foreign code has got. Its results are as ``widened`` as they are.
        self.given: list[Item] = []

    def exported(self, item: Item, opaque: bool = False) -> Any:
        item = sequences.unboxed(self.cx, item)
        if isinstance(item, Number):
            self.given.append(item)
            return as_operand(item)
        if isinstance(item, (Closure, Method, TransformedFunction)) or (
            isinstance(item, Outside) and callable(item.object)
        ):
            return LiftedCallback(self, item)
        if type(item) is tuple or holds(item, tuple):
            item = sequences.items_of(self.cx, item)
        if isinstance(item, (tuple, List, Dict)):
            return results.as_container(item, functools.partial(self.exported, opaque=opaque))
        if isinstance(item, (Compound, Outside)):
            if opaque:
                return OpaqueModel(item)
            raise CannotLift(f"it passes {describe(item)} to a transform or a custom rule")
        return item

    def imported(self, thing: Any) -> Item:
        if isinstance(thing, (LiftedCallback, OpaqueModel)):
            return thing.model
        if is_constant_number(thing):
            return thing
        if is_array(thing):
            value = lower(thing)
            if value.shape:
                return Row(LookupTable(Outside(thing, None), value))
            widened = is_widened(self.given) and any(getattr(x, "widened", 0) for x in self.given)
            return number(literal(value), is_weak(thing), widened=widened)
        if type(thing) in (tuple, list):
            items = tuple(map(self.imported, thing))
            return items if type(thing) is tuple else List(items)
        if is_named_tuple(type(thing)):
            return Record(tuple(map(self.imported, thing)), type(thing))
        if type(thing) is dict:
            return Dict(tuple(thing), tuple(map(self.imported, thing.values())))
        return self.cx.reads.pinned(thing)

    def run(self, function: Callable[..., Any], call: PendingCall) -> Any:
        """Call foreign code on the current path."""
        opaque = isinstance(function, LiftableGradient)
        args = [self.exported(arg, opaque) for arg in call.args]
        kwargs = {name: self.exported(item, opaque) for name, item in call.kwargs.items()}
        if isinstance(function, Liftable) and function._lift_as == "hook":
            function = functools.partial(function._call_in_kernel, self.call)
        with self.cx.masking(), cells.Frame(self.cx.reads.baked_cell) as frame:
            result = function(*args, **kwargs)
        if frame.writes().keys() - frame.born:
            raise CannotLift("a custom rule or a transformed function writes to a cell")
        return result

    def call(self, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        """Lift a function, under whatever transforms its arguments belong to."""
        named = {name: self.imported(arg) for name, arg in kwargs.items()}
        call = PendingCall(self.imported(function), tuple(map(self.imported, args)), named)
        cx, sites = self.cx, self.cx.sites
        try:
            cx.sites = []
            with KernelLevel() as level, cx.inside(Scope(level)):
                numbers, structure = self._results(call)
                results.emit_check(cx, [])
                values = [value_of(cx, x) for x in numbers]
                graph, captured = level.finish(values)
        finally:
            cx.sites = sites
        self.given += numbers
        # A gradient checks branch marks only inside one call node, and not in inlined operations.
        run = bind_call if branched in graph.primitives else replay
        outs = regrouped(run(graph, captured), values)
        return structure.build([handle(out, is_python(x)) for out, x in zip(outs, numbers)])

    def _results(self, call: PendingCall) -> tuple[list[Item], Any]:
        outcomes = self.machine.call(PathState(ALWAYS, 0, [], [], dict(self.nonlocals)), call)
        if not all(_unchanged(self.nonlocals, outcome.nonlocals) for outcome in outcomes):
            raise CannotLift("a function under a transform assigns to a nonlocal")
        states = merged(self.cx, results.promoted(self.cx, outcomes, None))
        return results.result_leaves(states, self.cx.precision)


def _unchanged(before: dict[LocalClosureCell, Item], after: dict[LocalClosureCell, Item]) -> bool:
    old, new = tuple(before.values()), tuple([after[cell] for cell in before])
    return skeleton(old) == skeleton(new) and all(map(identical, numbers_in(old), numbers_in(new)))


def _options(gradient: LiftableGradient, _: None) -> str:
    return gradient._options()


def call_hook(machine: Machine, state: PathState, call: PendingCall) -> Item:
    """Call a custom rule or a gradient that was made before the lift."""
    reads, bridge = machine.cx.reads, TransformBridge(machine, state.nonlocals)
    if isinstance(call.function.object, LiftableGradient):
        # Read like any closure, so that a gradient made afresh for each call finds its kernel.
        reads.read(call.function, _options)
        inner = LiftedCallback(bridge, reads.read(call.function, getattr, "_function"))
        return bridge.imported(bridge.run(call.function.object._around(inner), call))
    function = reads.freeze(call.function)
    # A rule cannot close over the kernel's inputs, and its guard covers the floats that it reads.
    baking, reads.baking = reads.baking, True
    try:
        return bridge.imported(bridge.run(function, call))
    finally:
        reads.baking = baking


def call_transform(machine: Machine, state: PathState, call: PendingCall) -> Item:
    """Call ``grad``, ``jvp`` or the like, which gives a function or numbers."""
    bridge = TransformBridge(machine, state.nonlocals)
    result = bridge.run(machine.cx.reads.fix(call.function), call)
    if callable(result):
        return TransformedFunction(result, bridge, (*call.args, *call.kwargs.values()))
    return bridge.imported(result)


def call_transformed(machine: Machine, state: PathState, call: PendingCall) -> Item:
    bridge = call.function.bridge
    bridge.nonlocals = state.nonlocals  # a closure sees its variables as they are now
    return bridge.imported(bridge.run(call.function.function, call))
