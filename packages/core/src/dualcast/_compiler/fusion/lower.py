"""Lowers a fused group of nodes, or a copy, to a kernel: the row program of ``_ir/kernel.py``."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Literal, NamedTuple, cast

import numpy as np

from dualcast._base.lists import pick
from dualcast._base.types import INDEX, ArrayType, DType, Shape, Value
from dualcast._compiler import views, zeros
from dualcast._compiler.fusion.branch_regions import all_reads, cost, is_pure, reads, with_regions
from dualcast._compiler.fusion.fuse import FusionPlan, KernelGroup
from dualcast._compiler.fusion.loop_order import arranged
from dualcast._compiler.kernel_ops import LOAD_COST, fail_if, kernel_while, table_flags
from dualcast._compiler.simplify.rewrite import Rewriter
from dualcast._compiler.views import Index
from dualcast._engine.ops.structure import gather, iota
from dualcast._ir.dead_code import without_dead_code
from dualcast._ir.graph import Atom, Node, Var
from dualcast._ir.kernel import (
    Affine,
    Buffer,
    Check,
    Compute,
    Kernel,
    Load,
    Position,
    Reduce,
    Statement,
    Store,
    Subscript,
    While,
    defined,
)


class _Access(NamedTuple):
    """The load, or the loop position, that an input of a kernel's scalar graph stands for."""

    #: None for the position itself.
    buffer: Var | None
    at: Affine
    #: For a table, the strides of the axes that ``gather`` indexes.
    strides: Shape = ()


def lower(
    group: KernelGroup, plan: FusionPlan, dtypes: Collection[DType]
) -> tuple[Kernel, list[Var]]:
    """The kernel for a group, and the arrays that are its buffers."""
    writes = sorted(group.writes, key=lambda write: write.position)
    with Rewriter(dtypes, in_kernel=True) as level, np.errstate(all="ignore"):
        elements = _ElementStager(group, plan, level)
        values = []
        for write in writes:
            value = elements.get(write.value, views.identity(write.value.shape))
            if write.kind == "check":
                level.process(fail_if, [value], {})
            elif write.buffer is not None:
                values.append(value)
        graph = without_dead_code(level.close(values))

    writes = [write for write in writes if write.buffer is not None]
    read = graph.uses()
    places = {var: place for var, place in zip(graph.inputs, elements.places) if var in read}
    loads, stores = [place.at for place in places.values()], [write.at for write in writes]
    shape, rearranged = arranged(group.shape, loads, stores, in_order=plan.in_order)
    places = {var: place._replace(at=rearranged[place.at]) for var, place in places.items()}

    lowering = _StatementBuilder(places, dtypes)
    statements = [*lowering.loads(), *lowering.block(graph.nodes)]
    sources = len(lowering.buffers)
    for write, value in zip(writes, graph.outputs):
        assert write.buffer is not None
        buffer, at = lowering.buffer(write.buffer), rearranged[write.at]
        if write.kind == "store":
            statements.append(Store(buffer, at, value))
        else:
            op = cast(Literal["sum", "max", "min"], write.kind)
            statements.append(Reduce(op, buffer, at, value))
    arrays = list(lowering.buffers)
    buffers = tuple(Buffer(var.dtype, i >= sources) for i, var in enumerate(arrays))
    return _row_program(buffers, shape, statements), arrays


def _row_program(buffers: tuple[Buffer, ...], shape: Shape, code: list[Statement]) -> Kernel:
    """Hoists loop-invariant code out of the inner loop, and finds the branch regions in both."""
    invariant: set[Var] = set()
    prologue, body = [], []
    for statement in code:
        moves = isinstance(statement, (Load, Position)) and statement.at.strides[-1] != 0
        if is_pure(statement) and not moves and invariant.issuperset(reads(statement)):
            invariant.update(defined(statement))
            prologue.append(statement)
        else:
            body.append(statement)
    row = with_regions(prologue, [var for var in all_reads(body) if var in invariant])
    loop = with_regions(body, [], invariant)
    return Kernel(buffers, shape[:-1], shape[-1], row, loop, sum(map(cost, loop)))


class _ElementStager:
    """Stages the scalar code for single elements of the plan's arrays."""

    def __init__(self, group: KernelGroup, plan: FusionPlan, level: Rewriter) -> None:
        self.group, self.plan, self.level, self.rank = group, plan, level, len(group.shape)
        self.places: list[_Access] = []
        self._inputs: dict[tuple[_Access, Shape], Value] = {}
        self._values: dict[tuple[Var, Index], Value] = {}

    def get(self, atom: Atom, index: Index) -> Value:
        if not isinstance(atom, Var):
            return atom
        values, pending = self._values, [(atom, index)]
        while pending:
            var, at = pending[-1]
            node = self.plan.recipes.get(var)
            if (var, at) in values:
                pending.pop()
            elif node is None or self.plan.homes.get(var, self.group) is not self.group:
                layout = self.plan.layouts[var]
                place = _Access(layout.buffer, layout.at(at, self.rank))
                values[var, at] = self._input(place, ArrayType((), var.dtype))
            else:
                needs = self._needs(node, at)
                missing = [need for need in needs if need is not None and need not in values]
                pending += missing[::-1]
                if not missing:
                    outs = self._compute(node, at, [values[n] if n else None for n in needs])
                    values.update({(var, at): out for var, out in zip(node.outputs, outs)})
        return values[atom, index]

    def _input(self, place: _Access, array_type: ArrayType) -> Value:
        key = place, array_type.shape
        if key not in self._inputs:
            self.places.append(place)
            self._inputs[key] = self.level.input(array_type)
        return self._inputs[key]

    def _needs(self, node: Node, index: Index) -> list[tuple[Var, Index] | None]:
        """For each operand, the element that is needed; None for literals and tables."""
        if node.primitive.is_view:
            (source,) = node.inputs
            inner = views.source_index(node, index, self.rank)
            return [(source, inner) if isinstance(source, Var) else None]
        if node.primitive is gather:
            index = index[: len(index) - _whole_axes(node)]
        return [
            (atom, views.broadcast_index(index, atom.shape, self.rank))
            if isinstance(atom, Var) and not is_table
            else None
            for atom, is_table in zip(node.inputs, table_flags(node))
        ]

    def _compute(self, node: Node, index: Index, found: list[Value | None]) -> list[Value]:
        if node.primitive is iota:
            return [self._input(_Access(None, index[0]), ArrayType((), INDEX))]
        whole = index[len(index) - _whole_axes(node) :] if node.primitive is gather else ()
        args = [
            atom if not isinstance(atom, Var) else self._table(atom, whole) if x is None else x
            for atom, x in zip(node.inputs, found)
        ]
        if node.primitive.is_view:
            return args
        return self.level.process(node.primitive, args, node.params)

    def _table(self, var: Var, trailing: Index) -> Value:
        """The part of an array that has these indices on its last axes."""
        buffer, offset, strides = self.plan.layouts[var]
        indexed = len(var.shape) - len(trailing)
        at = views.combine(trailing, strides[indexed:], offset, self.rank)
        table_type = ArrayType(var.shape[:indexed], var.dtype)
        return self._input(_Access(buffer, at, strides[:indexed]), table_type)


def _whole_axes(node: Node) -> int:
    """How many axes of its table a ``gather`` does not index."""
    return len(node.inputs[0].shape) - len(node.inputs) + 1


class _StatementBuilder:
    """Turns scalar graphs into statements."""

    def __init__(self, places: dict[Var, _Access], dtypes: Collection[DType]) -> None:
        self.places, self.dtypes = places, dtypes
        self.buffers: dict[Var, int] = {}
        #: The registers that the invariant inputs of loops stand for.
        self.aliases: dict[Var, Atom] = {}
        #: The registers that never hold a selection zero.
        self.computed = zeros.ComputedValues()

    def buffer(self, var: Var) -> int:
        return self.buffers.setdefault(var, len(self.buffers))

    def loads(self) -> list[Statement]:
        return [
            Position(var, at) if buffer is None else Load(var, self.buffer(buffer), at)
            for var, (buffer, at, _) in self.places.items()
            if not var.shape
        ]

    def atoms(self, atoms: Sequence[Atom]) -> tuple[Atom, ...]:
        return tuple([self.aliases.get(a, a) if isinstance(a, Var) else a for a in atoms])

    def block(self, nodes: Sequence[Node]) -> list[Statement]:
        if any(node.primitive is kernel_while for node in nodes):
            self.computed.follow(*nodes)
        return [self.statement(node, self.atoms(node.inputs)) for node in nodes]

    def statement(self, node: Node, args: tuple[Atom, ...]) -> Statement:
        if node.primitive is fail_if:
            return Check(args[0])
        if node.primitive is kernel_while:
            return self.loop(node, args)
        if node.primitive is not gather:
            function = node.params.get("function", "")
            return Compute(node.outputs[0], node.primitive.name, args, function)
        table = args[0]
        assert isinstance(table, Var)
        buffer, at, strides = self.places[table]
        assert buffer is not None
        subscripts = tuple(map(Subscript, args[1:], table.shape, strides))
        return Load(node.outputs[0], self.buffer(buffer), at, subscripts)

    def loop(self, node: Node, args: tuple[Atom, ...]) -> While:
        # The test and the body are staged together, so that the body reuses the test's work.
        with Rewriter(self.dtypes, in_kernel=True) as level, np.errstate(all="ignore"):
            inputs = [level.input(t) for t in node.params["body"].input_types]
            at_first = [arg in self.computed for arg in args]
            always = zeros.computed_inputs(node.params, at_first)
            level.assume_computed(pick(inputs, always))
            outs = level.inline(node.params["test"], inputs)
            testing = set(map(id, level.nodes))
            step = level.close([*outs, *level.inline(node.params["body"], inputs)])
        invariants = kernel_while.carries(node.params).start
        self.aliases.update(zip(step.inputs, (*args[:invariants], *node.outputs)))
        head = self.block([inner for inner in step.nodes if id(inner) in testing])
        body = self.block([inner for inner in step.nodes if id(inner) not in testing])
        test, *following = self.atoms(step.outputs)
        return While(
            carries=node.outputs,
            initial=args[invariants:],
            head=with_regions(head, [test, *following, *all_reads(body)]),
            test=test,
            body=with_regions(body, following),
            following=tuple(following),
        )


def copy_kernel(shape: Shape, dtype: DType, strides: Shape, offset: int) -> Kernel:
    """Its buffers are the source and the copy. The shape must not be empty."""
    axes = [axis for axis, n in enumerate(shape) if n != 1]
    source = Affine(offset, tuple(strides[axis] for axis in axes))
    target = Affine(0, tuple(views.dense_strides(shape)[axis] for axis in axes))
    nest, forms = arranged(tuple(shape[axis] for axis in axes), [source], [target])
    value = Var(ArrayType((), dtype))
    body = Load(value, 0, forms[source]), Store(1, forms[target], value)
    buffers = Buffer(dtype, written=False), Buffer(dtype, written=True)
    return Kernel(buffers, nest[:-1], nest[-1], (), body, 2 * LOAD_COST)


def fill_kernel(value: np.generic) -> Kernel:
    """Stores one number."""
    body = (Store(0, Affine(0, (0,)), value),)
    return Kernel((Buffer(value.dtype, written=True),), (), 1, (), body, 1)
