"""One eager run of a function, kept as a graph of the steps that a derivative passes through.

Values are known, as on a tape, so Python may branch on them. Comparisons and indices are therefore
constants of the graph, which holds for this one input.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from dualcast._base.errors import NoRuleError
from dualcast._base.types import Value, is_float, type_of
from dualcast._control.linearity import NotLinearError
from dualcast._interp.interpreter import replay
from dualcast._interp.tape import TapeLevel, TapeValue
from dualcast._ir.graph import Atom, Graph, Node, Var
from dualcast._ir.primitive import Params, Primitive
from dualcast._ops.chain import Scalar
from dualcast._ops.higher import all_sum, call, custom
from dualcast._sparse.rolling import rolled
from dualcast._trace.levels import Tracer, bind
from dualcast._trace.snapshots import private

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
    """Which of the active operands the outputs have a derivative in."""
    if type(primitive) is not Scalar:
        return list(active)
    return [flag and slope is not None for flag, slope in zip(active, primitive.slopes)]


class Recorder(TapeLevel):
    """A tape whose entries are a graph's variables. It shares the tape's short cuts."""

    name = "sparse_jacobian"

    def __init__(self) -> None:
        super().__init__()
        self._nodes: list[Node] = []
        self._constants: dict[int, tuple[Var, Value]] = {}

    def input(self, value: Value) -> TapeValue:
        return self._record(private(value), Var(type_of(value)))

    def _atom(self, value: Value) -> Atom:
        if isinstance(value, np.generic):
            return value
        if self.owns(value):
            return self.entries[value.slot]
        if isinstance(value, Tracer):
            raise NoRuleError(
                "the result of sparse_jacobian is a SciPy array, which cannot hold a Dual",
                "use dc.jacobian for a derivative of the Jacobian",
            )
        if isinstance(value, np.ndarray) and not value.shape:
            return value.flat[0]
        value = self._snapshots.take(value)
        return self._constants.setdefault(id(value), (Var(type_of(value)), value))[0]

    def process(self, primitive: Primitive, args: Sequence[Value], params: Params) -> list[Value]:
        active = tuple([self.owns(arg) for arg in args])
        if primitive is call:
            with np.errstate(all="ignore"):
                return replay(_rolled_once(params["graph"], active), args)
        if not primitive.on_backend:
            _refuse_sums_over_processes(primitive, params)
        outs = outputs_of(primitive, [self.primal(arg) for arg in args], active, params)
        if not any(passing(primitive, active)) or not any(map(is_float, outs)):
            return list(outs)
        variables = tuple([Var(type_of(out)) for out in outs])
        self._nodes.append(Node(primitive, tuple(map(self._atom, args)), variables, params))
        return [self._record(x, var) if is_float(x) else x for x, var in zip(outs, variables)]

    def _quickly(self, row: Scalar, atoms: tuple[Atom, ...], out: Value) -> TapeValue:
        entries, var = self.entries, Var((out.shape, out.dtype))  # type: ignore[arg-type]
        self._nodes.append(Node(row, atoms, (var,), _NO_PARAMS))
        entries.append(var)
        return TapeValue(self, out, len(entries) - 1)

    def unary(self, row: Scalar, a: TapeValue) -> TapeValue:
        out = (self._ufuncs.get(row) or self._ufunc(row))(a.primal)
        return self._quickly(row, (self.entries[a.slot],), out)

    def binary(self, row: Scalar, a: Value, b: Value) -> TapeValue:
        entries = self.entries
        first, x = (entries[a.slot], a.primal) if type(a) is TapeValue else (a, a)
        second, y = (entries[b.slot], b.primal) if type(b) is TapeValue else (b, b)
        out = (self._ufuncs.get(row) or self._ufunc(row))(x, y)
        return self._quickly(row, (first, second), out)

    def finish(
        self, inputs: Sequence[TapeValue], outs: Sequence[Value]
    ) -> tuple[Graph, list[Value]]:
        """The graph and its operands: the inputs, and then its constants."""
        outputs = [self._atom(out) for out in outs]
        constants = self._constants.values()
        variables = [*(self.entries[x.slot] for x in inputs), *(var for var, _ in constants)]
        graph = Graph(variables, self._nodes, outputs).pruned(effects=False)
        active = (True,) * len(inputs) + (False,) * len(constants)
        return rolled(graph, active), [*(x.primal for x in inputs), *(x for _, x in constants)]


def _rolled_once(graph: Graph, active: tuple[bool, ...]) -> Graph:
    """A jitted function keeps its graph from call to call, and so is rolled only once."""
    if (rolled, active) not in graph.memo:
        result = rolled(graph, active)
        graph.memo[rolled, active] = None if result is graph else result  # which would be a cycle
    return graph.memo[rolled, active] or graph


def _refuse_sums_over_processes(primitive: Primitive, params: Params) -> None:
    graphs = [value for value in params.values() if isinstance(value, Graph)]
    if primitive is all_sum or any(all_sum in graph.primitives for graph in graphs):
        raise NoRuleError(
            "sparse_jacobian cannot follow a sum over processes, each of which would make its own "
            "number of passes",
            "use dc.jacobian",
        )
