"""One eager run of a function, kept as a graph of the steps that a derivative passes through.

Values are known, as on a tape, so Python may branch on them. Comparisons and indices are therefore
constants of the graph, which holds for this one input.
"""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from dualcast._base.errors import NoRuleError
from dualcast._base.types import ArrayType, Value, is_float, type_of
from dualcast._control.analysis.linearity import NotLinearError
from dualcast._engine.interpreter import replay
from dualcast._engine.levels import Tracer, bind
from dualcast._engine.ops.chain import Scalar
from dualcast._engine.ops.higher_order import all_sum, call, custom
from dualcast._engine.ops.structure import as_index, slice_
from dualcast._engine.snapshots import private
from dualcast._engine.tape import MAGNITUDES, TapeLevel, TapeValue
from dualcast._ir.graph import Graph, Node, Var, involves
from dualcast._ir.primitive import Params, Primitive
from dualcast._transforms.sparse.rerolling import rolled

_NO_PARAMS: Params = {}


def outputs_of(
    primitive: Primitive, primals: Sequence[Value], active: Sequence[bool], params: Params
) -> Sequence[Value]:
    """A primitive's outputs, for a level that follows derivatives without computing them."""
    if primitive is not custom or params["body"] is not None:
        return bind(primitive, primals, params)
    try:  # only its rule can run it
        return primitive.vjp(primals, active, params)[0]
    except NotLinearError:
        tangents = [x if flag else None for x, flag in zip(primals, active)]
        return primitive.jvp(primals, tangents, params)[0]


def passing(primitive: Primitive, active: Sequence[bool]) -> list[bool]:
    """Which of the active operands a derivative flows through."""
    if type(primitive) is not Scalar:
        return list(active)
    return [flag and slope is not None for flag, slope in zip(active, primitive.slopes)]


#: A primitive, its operands, its parameters and the types of its outputs. An operand is the slot
#: of an earlier value, or for a number only its type: the numbers are listed apart, in order.
Step: TypeAlias = tuple[Primitive | None, tuple[Any, ...], Params, tuple[Any, ...]]


class RecordedRun(NamedTuple):
    """The steps that a function took, and their graph. They hold no values, so can be reused."""

    steps: list[Step]
    outputs: list[Any]
    #: It takes the inputs, the constant arrays, and a vector of the numbers of each type.
    graph: Graph


class Recorder(TapeLevel):
    """A tape that keeps steps in place of pullbacks. It shares the tape's fast paths."""

    name = "sparse_jacobian"
    allows_overwriting = False  # it takes its slices itself

    def __init__(self) -> None:
        super().__init__()
        self._steps: list[Step] = []
        self._numbers: defaultdict[type, list[np.generic]] = defaultdict(list)
        #: The slot of each constant array, by its identity.
        self._constants: dict[int, tuple[int, Value]] = {}

    def _given(self, value: Value) -> TapeValue:
        self._steps.append((None, (), _NO_PARAMS, (type_of(value),)))
        return self._record(value, None)

    def input(self, value: Value) -> TapeValue:
        return self._given(private(value))

    def _reference(self, value: Value) -> Any:
        if type(value) is TapeValue and value.level is self:
            return value.slot
        if isinstance(value, np.ndarray) and not value.shape:
            value = value.flat[0]
        if isinstance(value, np.generic):
            self._numbers[type(value)].append(value)
            return type(value)
        if isinstance(value, Tracer):
            raise NoRuleError(
                "the result of sparse_jacobian is a SciPy array, which cannot hold a Dual",
                "use dc.jacobian for a derivative of the Jacobian",
            )
        value = self._snapshots.take(value)
        if id(value) not in self._constants:
            self._constants[id(value)] = self._given(value).slot, value
        return self._constants[id(value)][0]

    def process(self, primitive: Primitive, args: Sequence[Value], params: Params) -> list[Value]:
        if primitive is slice_ and self.direct:
            out = args[0].primal[as_index(params["key"])]
            return [self._quickly(slice_, (args[0].slot,), out, params)]
        if self.watch:
            self.watch.intercept(primitive, args, params)
        active = tuple([self.owns(arg) for arg in args])
        if primitive is call:
            with np.errstate(all="ignore"):
                return replay(_rolled_once(params["graph"], active), args)
        if not primitive.on_backend and involves(primitive, params, all_sum):
            raise NoRuleError(
                "sparse_jacobian cannot follow a sum over processes, each of which would make its "
                "own number of passes",
                "use dc.jacobian",
            )
        outs = outputs_of(primitive, [self.primal(arg) for arg in args], active, params)
        if not any(passing(primitive, active)) or not any(map(is_float, outs)):
            return list(outs)
        operands = tuple(map(self._reference, args))
        self._steps.append((primitive, operands, params, tuple(map(type_of, outs))))
        traced = [self._record(out, None) for out in outs]
        return [x if is_float(x) else x.primal for x in traced]

    def _quickly(
        self,
        primitive: Primitive,
        operands: tuple[Any, ...],
        out: Value,
        params: Params = _NO_PARAMS,
    ) -> TapeValue:
        self._steps.append((primitive, operands, params, ((out.shape, out.dtype),)))
        self.entries.append(None)
        return TapeValue(self, out, len(self.entries) - 1)

    def unary(self, row: Scalar, a: TapeValue) -> TapeValue:
        if row in MAGNITUDES and self.watch:
            self.watch.intercept(row, (a,), _NO_PARAMS)
        return self._quickly(row, (a.slot,), (self._ufuncs.get(row) or self._ufunc(row))(a.primal))

    def binary(self, row: Scalar, a: Value, b: Value) -> TapeValue:
        first, x = (a.slot, a.primal) if type(a) is TapeValue else (self._reference(a), a)
        second, y = (b.slot, b.primal) if type(b) is TapeValue else (self._reference(b), b)
        out = (self._ufuncs.get(row) or self._ufunc(row))(x, y)
        return self._quickly(row, (first, second), out)

    def finish(
        self, inputs: Sequence[TapeValue], outs: Sequence[Value], previous: RecordedRun | None
    ) -> tuple[RecordedRun, list[Value]]:
        """The recording, which is the previous one if the steps were the same, and its operands."""
        outputs = [self._reference(out) for out in outs]
        numbers = [np.array(values) for values in self._numbers.values()]
        operands = [
            *(x.primal for x in inputs),
            *(x for _, x in self._constants.values()),
            *numbers,
        ]
        if previous is None or (previous.steps, previous.outputs) != (self._steps, outputs):
            previous = RecordedRun(self._steps, outputs, self._graph(outputs, len(inputs)))
        return previous, operands

    def _graph(self, outputs: Sequence[Any], differentiated: int) -> Graph:
        vectors = {t: Var(ArrayType((len(xs),), np.dtype(t))) for t, xs in self._numbers.items()}
        positions = {kind: itertools.count() for kind in vectors}
        inputs: list[Var] = []
        slots: list[Var] = []
        nodes: list[Node] = []

        def variable(operand: Any) -> Var:
            if type(operand) is int:
                return slots[operand]
            var, key = Var(ArrayType((), vectors[operand].dtype)), (next(positions[operand]),)
            nodes.append(Node(slice_, (vectors[operand],), (var,), {"key": key}))
            return var

        for primitive, operands, params, types in self._steps:
            results = tuple(map(Var, types))
            if primitive is None:
                inputs += results
            else:
                nodes.append(Node(primitive, tuple(map(variable, operands)), results, params))
            slots += results
        inputs += vectors.values()
        atoms = [variable(out) for out in outputs]
        graph = Graph(inputs, nodes, atoms).pruned(effects=False)
        return rolled(graph, [i < differentiated for i in range(len(inputs))])


def _rolled_once(graph: Graph, active: tuple[bool, ...]) -> Graph:
    """A jitted function keeps its graph from call to call, and so is rolled only once."""
    if (rolled, active) not in graph.memo:
        result = rolled(graph, active)
        graph.memo[rolled, active] = None if result is graph else result  # which would be a cycle
    return graph.memo[rolled, active] or graph
