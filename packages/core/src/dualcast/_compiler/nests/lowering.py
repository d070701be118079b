"""Lowers a ``nest`` node to a routine's step: control flow, and the choice of code for a node."""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection, Hashable, Iterable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from dualcast._base.lists import split
from dualcast._base.types import INDEX, ArrayType, DType, Value, type_of
from dualcast._compiler import nest_ops as ops
from dualcast._compiler.kernel_ops import fail_if, is_literal, kernel_while
from dualcast._compiler.nests import linalg, registers, sequential
from dualcast._compiler.nests.arrays import (
    Array,
    InMemory,
    InRegisters,
    copy_into,
    in_memory,
    loaded,
    local,
    unchanging,
    variable,
    whole,
)
from dualcast._compiler.nests.code import Code, without_unused
from dualcast._compiler.nests.ownership import Scope, Temporaries
from dualcast._compiler.views import Layout, dense_strides
from dualcast._engine.ops import reductions, structure
from dualcast._engine.ops.higher_order import check, scan
from dualcast._engine.ops.scalar import bitwise_or, equal, left_shift, right_shift
from dualcast._ir import nest
from dualcast._ir.graph import Atom, Graph, Node, Var
from dualcast._ir.routine import Address, Cursor, Nest, Steps

#: Gives the steps of a graph that reads and writes these places.
StepsOf: TypeAlias = Callable[[Graph, Sequence[Layout], Sequence[Layout]], Steps]
#: Gives the Python function that evaluates a node.
Evaluator: TypeAlias = Callable[[Node], Any]

_SEQUENTIAL = {
    structure.gather: sequential.gather,
    structure.cumsum: sequential.cumsum,
    reductions.argsort: sequential.argsort,
    ops.write: sequential.write,
}


def lower_nest(
    graph: Graph,
    inputs: Sequence[Layout | np.generic],
    outputs: Sequence[Layout],
    dtypes: Collection[DType],
    steps_of: StepsOf,
    evaluator: Evaluator,
) -> Nest:
    """The step for a scheduled graph, which reads its inputs and writes its outputs there."""
    with Code(dtypes) as code, np.errstate(all="ignore"):
        lowering = _Lowering(code, steps_of, evaluator)
        with code.block() as body:
            args = [*map(lowering.argument, graph.inputs, inputs)]
            lowering.store_results(
                lowering.scope_after(graph, args).results(graph.outputs), outputs
            )
    counters = [tape.used for tape in lowering.tapes.values()]
    start = [nest.Write(nest.Element(x.array, np.int64(0)), np.int64(0)) for x in counters]
    own = {array: Address(array) for array in lowering.temporaries.all}
    return Nest(
        without_unused([*start, *body], set()),
        tuple((own | lowering.places).items()),
        tuple(code.bodies),
        tuple(Cursor(array, Address(array), 0) for array in code.cursors),
    )


class _Tape(NamedTuple):
    arrays: tuple[Var, ...]
    #: How many of their rows are in use.
    used: InMemory


def _rows(code: Code, arrays: Iterable[Var], number: Value) -> list[InMemory]:
    return [
        InMemory(code, x, number * ops.size_of(x), x.shape, dense_strides(x.shape)) for x in arrays
    ]


class _Lowering:
    def __init__(self, code: Code, steps_of: StepsOf, evaluator: Evaluator) -> None:
        self.code, self.steps_of, self.evaluator = code, steps_of, evaluator
        self.temporaries = Temporaries(code)
        #: The arrays that are the nest's operands and results.
        self.places: dict[Var, Address] = {}
        self.tapes: dict[Hashable, _Tape] = {}
        self.is_in_loop = False

    def argument(self, var: Var, given: Layout | np.generic) -> Array:
        if isinstance(given, np.generic):
            return InRegisters([given], (), given.dtype)
        array = Var(type_of(var))
        self.places[array] = Address(given.buffer, given.offset)
        return unchanging(InMemory(self.code, array, 0, var.shape, given.strides))

    def store_results(self, results: Sequence[Array], places: Sequence[Layout]) -> None:
        """A temporary that has kept its memory becomes the result, and needs no copy."""
        for x, place in zip(results, places):
            if isinstance(x, InRegisters) or x.array in self.temporaries.swapped:
                x = copy_into(whole(self.code, Var(ArrayType(x.shape, x.dtype)), x.shape), x)
            self.places[x.array] = Address(place.buffer, place.offset)

    def scope_after(
        self,
        graph: Graph,
        args: Sequence[Array],
        lent: Iterable[Var] = (),
        rows: Sequence[InMemory] = (),
    ) -> Scope:
        """Lowers a graph's nodes. Its last outputs are stored in ``rows``, and the others stay."""
        staying, stored = split(graph.outputs, len(graph.outputs) - len(rows))
        scope = Scope(self.temporaries, Graph((), graph.nodes, staying).uses(), lent)
        for atom, row in zip(stored, rows):
            if isinstance(atom, Var):
                scope.targets[atom].append(row)
            else:
                row[()] = atom
        scope.finish(graph.inputs, args)
        for node in graph.nodes:
            scope.begin(node.inputs)
            scope.finish(node.outputs, self.node(scope, node))
        return scope

    def node(self, scope: Scope, node: Node) -> Sequence[Array]:
        primitive = node.primitive
        if primitive in _METHODS:
            return _METHODS[primitive](self, scope, node)
        if registers.fits_registers(node):
            return [registers.computed(node, [loaded(scope[atom]) for atom in node.inputs])]
        if primitive.is_view:
            return [self.view(scope, node)]
        if primitive in _SEQUENTIAL:
            return [_SEQUENTIAL[primitive](scope, node)]
        by_library = functools.partial(self.escape, scope, node)
        if linalg.is_small_system(node):
            return linalg.lowered(scope, node, by_library)
        return by_library()

    def view(self, scope: Scope, node: Node) -> Array:
        (out,), x = node.outputs, in_memory(self.code, scope[node.inputs[0]])
        if not ops.size_of(out):
            return InRegisters([], out.shape, out.dtype)
        result = x.viewed(node) or scope.copied(x).viewed(node)
        assert result is not None
        return result

    def escape(self, scope: Scope, node: Node) -> list[InMemory]:
        """Leaves native code for this node alone."""
        results = [scope.new(var.shape, var.dtype) for var in node.outputs]
        self.call_python(scope, self.evaluator(node), node.inputs, results)
        return results

    def call_python(
        self, scope: Scope, function: Any, atoms: Sequence[Atom], results: Sequence[InMemory]
    ) -> None:
        operands = tuple(in_memory(self.code, scope[atom]).window for atom in atoms)
        self.code.add(nest.Escape(function, operands, tuple(x.window for x in results)))

    def check(self, scope: Scope, node: Node) -> list[Array]:
        flags = loaded(scope[node.inputs[0]]).items
        failed = functools.reduce(bitwise_or, flags, np.False_)
        if is_literal(failed, False):
            return []
        with self.code.when(failed):
            if node.primitive is ops.require:
                report = functools.partial(check.evaluate, params=node.params)
                self.call_python(scope, report, node.inputs, ())
            self.code.add(nest.Fail())
        return []

    def segment(self, scope: Scope, node: Node) -> list[InMemory]:
        inputs = [in_memory(self.code, scope[atom]) for atom in node.inputs]
        outputs = [scope.output(var) for var in node.outputs]
        cursors: list[tuple[Var, nest.Element]] = []

        def layout(x: InMemory) -> Layout:
            # An operand of the nest is seen not to move, so a product packs it only once.
            if x.array in self.places and isinstance(x.offset, int):
                array, offset = self.places[x.array]
                return Layout(array, offset + x.offset, x.strides)
            cursors.append((Var(ArrayType((), x.dtype)), x.start))
            return Layout(cursors[-1][0], 0, x.strides)

        layouts = [*map(layout, inputs)], [*map(layout, outputs)]
        self.code.run(self.steps_of(node.params["graph"], *layouts), cursors)
        return outputs

    def first_side(
        self, scope: Scope, graph: Graph, atoms: Sequence[Atom], lent: Sequence[Var]
    ) -> list[InMemory]:
        """Lowers a graph, whose outputs stay in the memory where it has left them."""
        inner = self.scope_after(graph, [scope[atom] for atom in atoms], lent)
        results = inner.results(graph.outputs)
        places = [x if isinstance(x, InMemory) else inner.copied(x) for x in results]
        scope.adopt(inner.close(keeping=places))
        return places

    def region(self, scope: Scope, node: Node) -> list[InMemory]:
        return self.first_side(scope, node.params["graph"], node.inputs, scope.lend())

    def branch(self, scope: Scope, node: Node) -> list[Array]:
        code, (flag, *atoms), lent = self.code, node.inputs, scope.lend()
        with code.block() as then:
            places = self.first_side(scope, node.params["if_true"], atoms, lent)
        with code.block() as otherwise:
            graph = node.params["if_false"]
            self.scope_after(graph, [scope[x] for x in atoms], lent).deliver(graph.outputs, places)
        code.add(nest.If(code.scalar(scope[flag][()]), tuple(then), tuple(otherwise)))
        results: list[Array] = [*places]
        for i, sides in enumerate(zip(*[side.outputs for side in node.subgraphs()])):
            if any(isinstance(x, np.floating) and is_literal(x, -0.0) for x in sides):
                results[i] = loaded(places[i])
                code.flags.expect_unselected(results[i][()])
        return results

    def loop_operands(self, scope: Scope, node: Node) -> list[list[Array]]:
        """The invariants, carries and xs. Each carry that changes gets memory of its own."""
        span, body = ops.carried(node.primitive, node.params), node.params["body"]
        own = {
            i: scope.consume(node.inputs[i])
            for i, new in zip(span, body.outputs)
            if new is not body.inputs[i]
        }
        values = [own.get(i) or scope[atom] for i, atom in enumerate(node.inputs)]
        return split(values, span.start, len(span))

    def trip(self, node: Node, args: Sequence[Array], rows: Sequence[InMemory] = ()) -> None:
        span, body = ops.carried(node.primitive, node.params), node.params["body"]
        changing = [
            (new, args[i]) for i, new in zip(span, body.outputs) if new is not body.inputs[i]
        ]
        places = [x for _, x in changing if isinstance(x, InMemory)]
        outer, self.is_in_loop = self.is_in_loop, True
        inner = self.scope_after(body, args, [x.array for x in places], rows)
        inner.deliver([atom for atom, _ in changing], places)
        self.is_in_loop = outer

    def scan(self, scope: Scope, node: Node) -> list[Array]:
        code, length = self.code, node.params["length"]
        invariants, carries, given = self.loop_operands(scope, node)
        xs, counters = [in_memory(code, x) for x in given], node.params["counters"]
        ys = [scope.output(var) for var in node.outputs[len(carries) :]]
        is_fixed = self.is_in_loop or counters or length <= ops.SMALL
        trips = length if is_fixed else code.size(length)
        with code.loop(trips, length) as trip:
            i = (trips + -1) + trip * -1 if node.params["reverse"] else trip
            args: list[Array] = [*invariants, *carries, *[unchanging(x.part(i)) for x in xs]]
            for position, counter in counters:
                args[position] = InRegisters([i * counter.step + counter.start], (), INDEX)
            self.trip(node, args, [y.part(i) for y in ys])
        return [*carries, *ys]

    def while_loop(self, node: Node, args: Sequence[Array], one_trip: Callable[[], None]) -> None:
        code, test = self.code, node.params["test"]
        with code.block() as head:
            inner = self.scope_after(test, args)
            goes_on = code.scalar(inner[test.outputs[0]][()])
            inner.close()
            with code.block() as body:
                one_trip()
        code.add(nest.While(tuple(head), goes_on, tuple(body), node.params.get("where", "")))

    def repeat(self, scope: Scope, node: Node) -> list[Array]:
        invariants, carries, _ = self.loop_operands(scope, node)
        args = [*invariants, *carries]
        self.while_loop(node, args, lambda: self.trip(node, args))
        return carries

    def record(self, scope: Scope, node: Node) -> list[Array]:
        code, body = self.code, node.params["body"]
        invariants, carries, _ = self.loop_operands(scope, node)
        args, arrays = [*invariants, *carries], tuple(map(Var, body.output_types[len(carries) :]))
        tape = self.tapes.setdefault(node.params["tape"], _Tape(arrays, local(code, (), INDEX)))
        start, count = tape.used[()], variable(code, 0)

        def one_trip() -> None:
            row = start + count[()]
            count[()] = count[()] + 1
            if arrays:
                code.add(nest.Reserve(tape.arrays, code.scalar(row + 1), node.params["where"]))
            self.trip(node, args, _rows(code, tape.arrays, row))

        self.while_loop(node, args, one_trip)
        receipt = count[()]
        if arrays:  # without any, the count is all, and has no limit
            tape.used[()] = start + receipt
            receipt = left_shift(start, nest.TAPE_BITS) | receipt
        return [*carries, InRegisters([receipt], (), INDEX)]

    def rewind(self, scope: Scope, node: Node) -> list[Array]:
        code, tape = self.code, self.tapes[node.params["tape"]]
        invariants, carries, (given,) = self.loop_operands(scope, node)
        start, count = np.int64(0), given[()]
        if tape.arrays:
            start, count = right_shift(count, nest.TAPE_BITS), count & (1 << nest.TAPE_BITS) - 1
        with code.loop(count, nest.TYPICAL_TRIPS) as trip:
            rows = _rows(code, tape.arrays, (start + count + -1) + trip * -1)
            self.trip(node, [*invariants, *carries, *rows])
        with code.when(equal(tape.used[()], start + count)):  # a tape is a stack
            tape.used[()] = start
        return carries

    def sweep(self, scope: Scope, node: Node) -> list[Array]:
        code, writes = self.code, node.params["writes"]
        invariants, carries, (count,) = self.loop_operands(scope, node)
        if writes:
            code.add(nest.Reserve(writes, code.scalar(count[()]), node.params["where"]))
        with code.loop(count[()], nest.TYPICAL_TRIPS) as trip:
            places = trip, (count[()] + -1) + trip * -1
            rows = [_rows(code, [x], places[flag])[0] for x, flag in node.params["reads"]]
            self.trip(node, [*invariants, *carries, *rows], _rows(code, writes, trip))
        return [*carries, count]


_METHODS: dict[Any, Callable[[_Lowering, Scope, Node], Sequence[Array]]] = {
    fail_if: _Lowering.check,
    ops.require: _Lowering.check,
    ops.segment: _Lowering.segment,
    ops.region: _Lowering.region,
    ops.branch: _Lowering.branch,
    scan: _Lowering.scan,
    kernel_while: _Lowering.repeat,
    ops.repeat: _Lowering.repeat,
    ops.record: _Lowering.record,
    ops.rewind: _Lowering.rewind,
    ops.sweep: _Lowering.sweep,
}
