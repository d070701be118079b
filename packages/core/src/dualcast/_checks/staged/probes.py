"""Replays a graph with a *probe* beside each value, and threads a state through its control flow.

A probe is a tangent in one generic direction. A value *moves* if it has one, which means that it
depends on what is being differentiated. Nothing differentiates a probe, so the graph keeps the
derivatives that it had.
"""

from __future__ import annotations

import abc
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from dualcast._base.errors import DualcastError
from dualcast._base.lists import either, pick
from dualcast._base.trees import flatten, map_leaves
from dualcast._base.types import ArrayType, DType, Shape, Value, is_float, type_of
from dualcast._checks.marks import branched
from dualcast._checks.signs import Kind
from dualcast._checks.staged.searches import searches, upstream
from dualcast._control.analysis.linearity import NotLinearError
from dualcast._control.branches import bind_cond
from dualcast._control.calls import bind_call
from dualcast._control.derived import Flags, derive
from dualcast._control.loops.scan import bind_scan
from dualcast._control.loops.while_loop import bind_while
from dualcast._engine.interpreter import replay
from dualcast._engine.levels import bind
from dualcast._engine.ops import higher_order
from dualcast._engine.ops import scalar as s
from dualcast._engine.ops.chain import cast, select
from dualcast._engine.ops.structure import iota, reshape_to, zeros
from dualcast._engine.tape import MAGNITUDES
from dualcast._ir.graph import Atom, Graph, Node, Var
from dualcast._ir.loops import carry_fixpoint

#: A value and its probe, which is None if the value does not move.
Probed: TypeAlias = tuple[Value, Value | None]
#: Trees of values, by any keys.
ProbeState: TypeAlias = dict[Any, Any]


def constants(values: Sequence[Value | None]) -> list[Value]:
    """The values with their gradients stopped. None stays None."""
    return [s.stop_gradient(x) if x is not None and is_float(x) else x for x in values]


def weights(shape: Shape, dtype: DType) -> Value:
    """Numbers between 1 and 2 in no simple proportion, so that no sum of slopes cancels."""
    if not shape:
        return dtype.type(1)
    index = s.bitwise_and(iota(size=math.prod(shape)) * 40503, 1023)
    return reshape_to(cast(index, dtype) / 1024 + 1, shape)


def direction(args: Sequence[Value], active: Flags, alike: int) -> list[Value | None]:
    """The probes of the active operands: a relative step of about 1.

    The last ``alike`` operands are used elementwise, so their elements need no distinct weights.
    """

    def step(i: int, x: Value) -> Value:
        size = select(s.equal(x, 0) | s.isinf(x), 1.0, s.absolute(x)) * (0.5 + 0.5 / (1.7 + i))
        return size if i >= len(args) - alike else size * weights(x.shape, x.dtype) * 0.5

    pairs = enumerate(zip(constants(args), active))
    return [step(i, x) if flag and is_float(x) else None for i, (x, flag) in pairs]


def graph_of(function: Callable[..., Any], *trees: Any) -> tuple[Graph, Any]:
    """The graph of a function of trees of values, and the structure of its result."""
    operands, structure = flatten(trees)
    results = []

    def flat(*xs: Value) -> list[Value]:
        outs, result = flatten(function(*structure.build(xs)))
        results.append(result)
        return outs

    return derive(flat, [*map(type_of, operands)]), results[0]


def leaves(*trees: Any) -> list[Value]:
    return flatten(trees)[0]


def moving(pairs: Sequence[Probed]) -> Flags:
    return tuple(probe is not None for _, probe in pairs)


def filled(pairs: Sequence[Probed], flags: Sequence[bool]) -> list[Probed]:
    return [
        (x, zeros(type_of(x)) if flag and probe is None else probe)
        for (x, probe), flag in zip(pairs, flags)
    ]


def _moving_results(graph: Graph, structure: Any) -> Flags:
    """Which pairs have probes, in the first item of the result of a :func:`graph_of`."""
    return moving(structure.build(graph.outputs)[0])


class Prober(abc.ABC):
    """Walks a graph. A subclass says how marks, magnitudes and kernels change the state."""

    @abc.abstractmethod
    def mark(self, node: Node, args: list[Probed], state: ProbeState) -> None:
        """Visit a mark whose operands move, and whose condition affects the result."""

    @abc.abstractmethod
    def measure(self, operand: Probed, state: ProbeState) -> None:
        """Visit an operand of an absolute value, a square or ``hypot``."""

    @abc.abstractmethod
    def kernel(
        self, node: Node, args: list[Probed], state: ProbeState, used: Flags
    ) -> list[Probed]:
        """Run a ``map``, of whose outputs only the used ones matter."""

    def run(
        self,
        graph: Graph,
        args: Sequence[Probed],
        state: ProbeState,
        wanted: Flags | None = None,
        carries: range | None = None,
    ) -> tuple[list[Probed], ProbeState]:
        """The outputs and the next state. A loop's body has its ``carries`` among its inputs."""
        needed = upstream(graph, pick(graph.outputs, wanted) if wanted else graph.outputs)
        searching = searches(graph, moving(args), carries)
        found, state = dict(zip(graph.inputs, args)), dict(state)

        def read(atoms: Sequence[Atom]) -> list[Probed]:
            return [found[x] if isinstance(x, Var) else (x, None) for x in atoms]

        for node in graph.nodes:
            pairs, used = read(node.inputs), tuple(x in needed for x in node.outputs)
            if node.primitive is branched and node.inputs[1] in needed:
                site = node.params["site"]
                # In a tolerance test the residual comes first and must move. The bound need not.
                sides = pairs[2:3] if site.kind is Kind.TOLERANCE else pairs
                if any(moving(sides)) and (site.kind is not Kind.SEARCH or site in searching):
                    self.mark(node, pairs, state)
            if any(used) and any(moving(pairs)):
                outs, state = self._step(node, pairs, state, used)
            else:
                outs = [(x, None) for x in bind(node.primitive, [x for x, _ in pairs], node.params)]
            found.update(zip(node.outputs, outs))
        return read(graph.outputs), state

    def _step(
        self, node: Node, args: list[Probed], state: ProbeState, used: Flags
    ) -> tuple[list[Probed], ProbeState]:
        match node.primitive:
            case higher_order.map_:
                return self.kernel(node, args, state, used), state
            case higher_order.call:
                return self._call(node, args, state, used)
            case higher_order.cond:
                return self._cond(node, args, state, used)
            case higher_order.while_:
                return self._while(node, args, state)
            case higher_order.scan:
                return self._scan(node, args, state)
        values, probes = [x for x, _ in args], [probe for _, probe in args]
        outs = bind(node.primitive, values, node.params)
        if not any(map(is_float, outs)):
            return [(x, None) for x in outs], state
        is_square = node.primitive is s.multiply and node.inputs[0] is node.inputs[1]
        if node.primitive in MAGNITUDES or is_square:
            for operand in pick(args[: len(args) - is_square], moving(args)):
                self.measure(operand, state)
        try:  # nothing differentiates a probe, so no rule is asked for a second derivative
            pushed = node.primitive.jvp(constants(values), probes, node.params)[1]
        except (NotLinearError, DualcastError):  # a custom rule for reverse mode alone
            pushed = direction(outs, (True,) * len(outs), 0)
        return list(zip(outs, pushed)), state

    def _call(self, node: Node, args: list[Probed], state: ProbeState, used: Flags) -> Any:
        run = functools.partial(self.run, node.params["graph"], wanted=used)
        graph, structure = graph_of(run, args, state)
        return structure.build(bind_call(graph, leaves(args, state), node.params["kind"]))

    def _cond(self, node: Node, args: list[Probed], state: ProbeState, used: Flags) -> Any:
        trees = args[1:], state
        branches = [
            graph_of(functools.partial(self.run, node.params[name], wanted=used), *trees)
            for name in ("if_true", "if_false")
        ]
        flags = either(*[_moving_results(*branch) for branch in branches])

        def padded(graph: Graph, structure: Any, *trees: Any) -> Any:
            outs, state = structure.build(replay(graph, leaves(trees)))
            return filled(outs, flags), state

        (first, structure), (second, _) = (
            graph_of(functools.partial(padded, *branch), *trees) for branch in branches
        )
        return structure.build(bind_cond(args[0][0], [first, second], leaves(trees)))

    def _loop_body(
        self,
        node: Node,
        groups: Sequence[list[Probed]],
        state: ProbeState,
        test: Graph | None = None,
    ) -> tuple[Graph, Any, list[Probed]]:
        """A loop's body with probes, the structure of its result, and its first carries.

        The body maps (invariants, carries, state, rows) to (carries, state, ys). It also visits the
        marks of ``test``, since only a body can change the state.
        """
        fixed, carries, xs = groups
        rows = map_leaves(lambda x: Var(ArrayType(x.shape[1:], x.dtype)), xs)
        places = range(len(fixed), len(fixed) + len(carries))

        def trip(flags: Flags) -> Any:
            def step(fixed: Any, carries: Any, state: ProbeState, rows: Any) -> Any:
                args = fixed + carries + rows
                state = self.run(test, args, state)[1] if test else state
                outs, state = self.run(node.params["body"], args, state, None, places)
                return filled(outs, flags), state, outs[len(flags) :]

            start = filled(carries, flags)
            graph, structure = graph_of(step, fixed, start, state, rows)
            return _moving_results(graph, structure), (graph, structure, start)

        return carry_fixpoint(moving(carries), trip)[1]

    def _while(self, node: Node, args: list[Probed], state: ProbeState) -> Any:
        test, groups = node.params["test"], higher_order.while_.groups(args, node.params)
        marked = test if branched in test.primitives else None
        body, structure, start = self._loop_body(node, groups, state, marked)

        def goes_on(fixed: list[Probed], carries: list[Probed], state: ProbeState) -> Value:
            return self.run(test, [(x, None) for x, _ in fixed + carries], state)[0][0][0]

        trees = groups[0], start, state
        results = bind_while(
            graph_of(goes_on, *trees)[0], body, leaves(trees), node.params.get("where", "")
        )
        outs, state, _ = structure.build(results)
        return outs, self.run(test, groups[0] + outs, state)[1] if marked else state

    def _scan(self, node: Node, args: list[Probed], state: ProbeState) -> Any:
        params, groups = node.params, higher_order.scan.groups(args, node.params)
        body, structure, start = self._loop_body(node, groups, state)
        operands = leaves(groups[0]), leaves(start, state), leaves(groups[2])
        results = bind_scan(body, *operands, params["length"], params["reverse"])
        last, state, ys = structure.build(results)
        return last + ys, state
