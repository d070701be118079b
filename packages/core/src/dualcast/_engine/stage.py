"""Staging: operations are not run but added to a graph."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np

from dualcast._backend.places import at, on_host, placed
from dualcast._base.errors import TracingError
from dualcast._base.scopes import setting
from dualcast._base.types import ArrayType, Value, is_complex, real_dtype, type_of
from dualcast._engine.complex_pairs import flat_parts, paired, parts, partwise
from dualcast._engine.interpreter import Apply
from dualcast._engine.levels import (
    Level,
    Tracer,
    bind,
    concrete,
    evaluate,
    outside_transforms,
    staging,
)
from dualcast._engine.ops.higher_order import constant
from dualcast._engine.ops.structure import broadcast
from dualcast._engine.snapshots import Snapshots, private, same_bits, unrepeated
from dualcast._ir.graph import Atom, Graph, Node, Var, variables_read
from dualcast._ir.primitive import Params, Primitive


class StageValue(Tracer):
    __slots__ = ("var",)
    level: StageLevel

    def __init__(self, level: StageLevel, var: Var) -> None:
        self.level, self.shape, self.dtype, self.var = level, var.shape, var.dtype, var

    def inner(self) -> Value:
        value = self.level.example(self.var) if self.level.one_off else self.level.fold(self.var)
        return super().inner() if value is None else value


class StageLevel(Level):
    """Builds a graph. Values from outside become extra inputs: the *captured* values.

    Args:
        name: the transform's name, for error messages.
        one_off: the graph will run only on the example inputs, so Python may look at a value,
            which is then computed on demand.
        folds: the graph will run only with the captured constants, so Python may look at values
            computed from them alone. Those are in the graph only because broadcasts always are.
    """

    def __init__(self, name: str, *, one_off: bool = False, folds: bool = False) -> None:
        super().__init__()
        self.name, self.one_off, self._folds = name, one_off, folds
        self.inputs: list[Var] = []
        self.nodes: list[Node] = []
        self._captured: dict[int, tuple[Var, Value]] = {}
        self._snapshots = Snapshots()
        self._examples: dict[Var, Value] = {}
        self._producers: dict[Var, Node] = {}
        #: In a one-off graph: the outer levels' values of the inputs, and results from those.
        self.originals: dict[Var, Value] = {}
        #: Among the first ``_searched`` nodes, those on constants alone, by their outputs.
        self._constants: dict[Var, Node] = {}
        self._searched = 0
        self._folded: dict[Var, Value] = {}
        #: Where the user's comparisons and the flags of ``cond`` were written (see ``unseen.py``).
        self.decisions: dict[Atom, Any] = {}
        self.conditions: dict[Atom, str] = {}

    def __enter__(self) -> Self:
        self._outer_stage = staging.set(self)
        return super().__enter__()

    def __exit__(self, *exception: object) -> None:
        super().__exit__(*exception)
        staging.reset(self._outer_stage)
        del self._outer_stage
        # A tracer that outlives its level, as in a cached rule, must not keep arrays alive.
        self._examples, self._captured, self._snapshots = {}, {}, Snapshots()
        self._folded, self.originals = {}, {}

    def input(self, array_type: ArrayType, example: Value | None = None) -> Value:
        """A new input of the graph. A complex value is two of them."""
        if is_complex(array_type):
            half = array_type._replace(dtype=real_dtype(array_type.dtype))
            # A cell that a loop makes complex is still real before the first step.
            whole = example is not None and is_complex(example)
            examples = parts(example) if whole else (example, None)
            return paired(*[self.input(half, part) for part in examples])
        var = Var(array_type)
        self.inputs.append(var)
        if example is not None:
            self._examples[var] = self.originals[var] = example
        return StageValue(self, var)

    def atom(self, value: Value) -> Atom:
        if isinstance(value, Tracer):
            if value.level is self:
                return value.var
            if not value.level.active or value.level.number > self.number:
                raise value.level.escaped()
        elif not isinstance(value, (np.ndarray, np.generic)):
            value = private(value)
        elif value.shape == ():
            return value.flat[0]
        elif (core := unrepeated(np.asarray(value))).size == 1 or core.size < value.size:
            source = core.flat[0] if core.size == 1 else core
            return self.process(broadcast, [source], {"shape": value.shape})[0].var
        else:
            value = self._snapshots.shared(np.asarray(value))
        if id(value) not in self._captured:
            var = Var(type_of(value))
            self._captured[id(value)] = var, value
            self._examples[var] = self.originals[var] = value
        return self._captured[id(value)][0]

    def process(self, primitive: Primitive, args: Sequence[Value], params: Params) -> list[Value]:
        types = primitive.infer([type_of(arg) for arg in args], params)
        node = Node(primitive, tuple(map(self.atom, args)), tuple(map(Var, types)), params)
        self.nodes.append(node)
        self._producers.update(dict.fromkeys(node.outputs, node))
        return [StageValue(self, var) for var in node.outputs]

    def producer(self, var: Var) -> Node | None:
        return self._producers.get(var)

    def captured_as(self, var: Var) -> Value | None:
        """The value from outside that a variable stands for, if it was captured."""
        return None if var in self._producers or var in self.inputs else self.originals.get(var)

    def example(self, wanted: Var) -> Value | None:
        """The value that a variable has for this call, if its inputs have examples."""
        with outside_transforms():  # so that what is made from nothing is on the call's device
            return _computed(wanted, self._examples, self._producers)

    def sources(self) -> list[Var]:
        return [*self.inputs, *(var for var, _ in self._captured.values())]

    def original(self, wanted: Var) -> Value | None:
        """A variable of a one-off graph, recomputed under the outer transforms."""
        outer = self._outer_stage.old_value
        with setting(staging, outer if isinstance(outer, Level) else None):
            return _computed(wanted, self.originals, self._producers, bind)

    def fold(self, wanted: Var) -> Value | None:
        """The value of a variable that is made of constants on the host alone."""
        if not self._is_constant(wanted):
            return None
        with outside_transforms(), at(None):
            return _computed(wanted, self._folded, self._constants)

    def _is_constant(self, wanted: Var) -> bool:
        if not (self._folds and self.active):
            return False
        if self._searched < len(self.nodes):
            self._find_constants()
        return wanted in self._constants

    def _find_constants(self) -> None:
        given = self._folded
        for var, value in self._captured.values():
            outer = isinstance(value, StageValue) and value.level._is_constant(value.var)
            if outer or isinstance(value, np.ndarray):
                given[var] = value
        for node in self.nodes[self._searched :]:
            others = [a for a in node.inputs if isinstance(a, Var) and a not in given]
            if node.primitive.on_backend and all(var in self._constants for var in others):
                self._constants.update(dict.fromkeys(node.outputs, node))
        self._searched = len(self.nodes)

    def finish(self, outs: Sequence[Value]) -> tuple[Graph, list[Value]]:
        """The graph, whose inputs are the declared ones and then the captured, and the captured."""
        atoms = [self.atom(out) for out in flat_parts(outs)]
        body = Graph((), self.nodes, atoms).pruned()
        used = variables_read(body.nodes, atoms)
        captured = [pair for pair in self._captured.values() if pair[0] in used]
        graph = Graph([*self.inputs, *(var for var, _ in captured)], body.nodes, atoms)
        return graph, [value for _, value in captured]


def _concretely(primitive: Primitive, args: Sequence[Value], params: Params) -> list[Value]:
    return evaluate(primitive, [*map(concrete, args)], params)


def _computed(
    wanted: Var, values: dict[Var, Value], producers: dict[Var, Node], apply: Apply = _concretely
) -> Value | None:
    """A variable's value, if it follows from ``values``, which gains what was computed."""
    pending = [wanted]
    while pending:
        if pending[-1] in values:
            pending.pop()
            continue
        node = producers.get(pending[-1])
        if node is None:
            return None
        missing = [a for a in node.inputs if isinstance(a, Var) and a not in values]
        pending += missing
        if not missing:
            args = [values[a] if isinstance(a, Var) else a for a in node.inputs]
            values.update(zip(node.outputs, apply(node.primitive, args, node.params)))
    return values[wanted]


def folded(value: Value) -> Value:
    """The plain array for a staged value that is a constant. Any other value is unchanged."""

    def plain(part: Value) -> Value:
        array = part.level.fold(part.var) if isinstance(part, StageValue) else None
        return part if array is None else array

    return partwise(plain, value) if isinstance(value, Tracer) else value


def trace(
    function: Callable[..., Sequence[Value]], types: Sequence[ArrayType], name: str = "a loop"
) -> tuple[Graph, list[Value]]:
    """The graph of a flat function, and the captured values that are its last inputs."""
    with StageLevel(name) as level:
        return level.finish(function(*[level.input(t) for t in types]))


class Constant:
    """A host array as a hashable parameter."""

    def __init__(self, value: np.ndarray[Any, Any]) -> None:
        self.value = value

    def __hash__(self) -> int:
        return hash(type_of(self.value))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Constant) and same_bits(self.value, other.value)

    def __repr__(self) -> str:
        return str(type_of(self.value))


@constant.define
class _ConstantRules(Primitive):
    def infer(self, types: Sequence[ArrayType], params: Params) -> list[ArrayType]:
        return [type_of(params["array"].value)]

    def evaluate(self, args: Sequence[Value], params: Params) -> list[Value]:
        return [placed(params["array"].value)]


def close(graph: Graph, captured: Sequence[Value]) -> Graph:
    """The graph with its captured arrays built in."""
    if any(isinstance(value, Tracer) for value in captured):
        raise TracingError(
            "a custom rule inside a loop, a branch or a compiled function closes over a traced "
            "value",
            "pass that value to the function as an argument",
        )
    count = len(graph.inputs) - len(captured)
    constants = [
        Node(constant, (), (var,), {"array": Constant(np.asarray(on_host(value)))})
        for var, value in zip(graph.inputs[count:], captured)
    ]
    return Graph(graph.inputs[:count], [*constants, *graph.nodes], graph.outputs)


def trace_closed(function: Callable[..., Sequence[Value]], types: Sequence[ArrayType]) -> Graph:
    """The graph of a flat function that takes all traced values as arguments."""
    return close(*trace(function, types))
