"""Records the steps of a differentiated function, to be probed once their values are known."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from dualcast._backend.places import at, on_host
from dualcast._base.errors import user_line
from dualcast._base.scopes import setting
from dualcast._base.types import Value, type_of
from dualcast._checks.marks import Remark
from dualcast._checks.strict.conventions import probe
from dualcast._checks.strict.operations import is_strict
from dualcast._control import derived
from dualcast._engine.interpreter import replay_masked
from dualcast._engine.levels import Level, bind, innermost, observer, outside_transforms
from dualcast._engine.ops.chain import select
from dualcast._engine.ops.higher_order import all_sum, custom
from dualcast._engine.ops.structure import batch_size
from dualcast._engine.snapshots import Snapshots
from dualcast._ir.graph import Atom, Graph, Node, Var
from dualcast._ir.primitive import Batched, Params, Primitive


@dataclasses.dataclass(frozen=True)
class _MarkedGraph:
    """Wraps a graph, so that the compiler does not simplify it and remove its marks."""

    graph: Graph
    #: Which of its inputs are differentiated.
    active: tuple[bool, ...]
    where: str

    def __repr__(self) -> str:
        return "record"


class _StrictAudit(Remark):
    """``audit(*operands, record=)``: raises if a derivative there is only a convention."""

    transparent = False

    def evaluate(self, args: Sequence[Value], params: Params) -> list[Value]:
        record, values = params["record"], [np.asarray(on_host(x)) for x in args]
        with outside_transforms(), setting(observer, None), at(None), np.errstate(all="ignore"):
            probe(record.graph, values, record.active, record.where)
        return []

    def batch(self, args: Sequence[Value], batched: Sequence[bool], params: Params) -> Batched:
        record = params["record"]
        graph, _ = derived.batch_graph(record.graph, tuple(batched), batch_size(args, batched))
        return bind(self, args, {"record": dataclasses.replace(record, graph=graph)}), []

    def masked(self, mask: Value, args: Sequence[Value], params: Params) -> list[Value]:
        graph, active, where = vars(params["record"]).values()
        record = _MarkedGraph(_only_if(graph), (False, *active), where)
        return bind(self, [mask, *args], {"record": record})


def _only_if(graph: Graph) -> Graph:
    """The graph under a mask, whose outputs have no derivative where that does not hold."""

    def function(mask: Value, *args: Value) -> list[Value]:
        return [select(mask, out, -0.0) for out in replay_masked(graph, mask, args)]

    return derived.derive(function, [derived.MASK, *graph.input_types])


_audit = _StrictAudit("audit")


class Recording:
    """Records every primitive that a differentiating level processes inside the block."""

    def __init__(self, level: Level, inputs: Sequence[Value]) -> None:
        self._level, self._process = level, level.process
        self._nodes: list[Node] = []
        self._snapshots, self._busy = Snapshots(), False
        #: By ``id``. The values are kept alive, so that no other object gets the same one.
        self._variables: dict[int, tuple[Var, Value]] = {}
        own = {id(x): x for x in inputs if level.owns(x)}.values()
        self._operands = {self._variable(x): self._snapshots.take(x.inner()) for x in own}
        self._inputs = len(self._operands)

    def __enter__(self) -> Self:
        # The tape's fast path would bypass ``process``.
        vars(self._level).update(process=self.process, direct=False)
        return self

    def __exit__(self, *exception: object) -> None:
        del vars(self._level)["process"]

    def _variable(self, value: Value) -> Var:
        self._variables[id(value)] = Var(type_of(value)), value
        return self._variables[id(value)][0]

    def _atom(self, value: Value) -> Atom:
        if isinstance(value, np.generic):
            return value
        if not self._level.owns(value):
            value = self._snapshots.take(value)
        if id(value) not in self._variables:
            self._operands[self._variable(value)] = self._level.primal(value)
        return self._variables[id(value)][0]

    def process(self, primitive: Primitive, args: Sequence[Value], params: Params) -> list[Value]:
        if self._busy:  # a part of a step that is being noted
            return self._process(primitive, args, params)
        self._busy = True
        try:
            outs = self._process(primitive, args, params)
        finally:
            self._busy = False
        self.note(primitive, args, params, outs)
        return outs

    def note(
        self, primitive: Primitive, args: Sequence[Value], params: Params, outs: Sequence[Value]
    ) -> None:
        if primitive is _audit:
            return
        atoms = tuple(map(self._atom, args))
        if primitive in (custom, all_sum):  # these are not run again: their outputs are handed in
            atoms += tuple(self._atom(self._level.primal(out)) for out in outs)
            variables = [Var(type_of(atom)) for atom in atoms]
            body = Graph(variables, (), variables[len(args) :])
            primitive, params = custom, {"rule": None, "body": body}
        outputs = [self._variable(x) if self._level.owns(x) else Var(type_of(x)) for x in outs]
        self._nodes.append(Node(primitive, atoms, tuple(outputs), params))

    def audit(self, results: Sequence[Value]) -> None:
        """Raise, now or when the enclosing graph runs, if these results need a convention."""
        outputs = [self._atom(x) for x in results if self._level.owns(x)]
        graph = Graph([*self._operands], self._nodes, outputs).pruned()
        active = tuple(i < self._inputs for i in range(len(self._operands)))
        params: dict[str, Any] = {"record": _MarkedGraph(graph, active, user_line())}
        bind(_audit, [*self._operands.values()], params)


def recording(inputs: Sequence[Value]) -> contextlib.AbstractContextManager[Recording | None]:
    """Inside ``strict``, a recording of the innermost level, which has these inputs."""
    level = innermost.get()
    return Recording(level, inputs) if is_strict.get() and level else contextlib.nullcontext()


def audit_step(
    level: Level, primitive: Primitive, args: Sequence[Value], params: Params, outs: Sequence[Value]
) -> None:
    """Check one step of hand-made dual numbers. Their level never ends, so all count as used."""
    if is_strict.get() and not primitive.on_backend:
        record = Recording(level, args)
        record.note(primitive, args, params, outs)
        record.audit(outs)
