"""The first pass: trace a graph again, inlining, simplifying and merging equal nodes on the way.

A ``map`` is inlined as array operations, so that it fuses and shares work with its
surroundings like any other elementwise code. Only its loops stay whole, as ``kernel_while`` nodes.
"""

from __future__ import annotations

import functools
from collections.abc import Collection, Hashable, Sequence

import numpy as np

from dualcast._base.types import ArrayType, DType, Value, broadcast_shapes, type_of
from dualcast._compiler import nest_ops as ops
from dualcast._compiler.kernel_ops import fail_if, is_basic, is_literal, kernel_while
from dualcast._compiler.loops import hoisting, kernel_loops, sinking
from dualcast._compiler.math import definition
from dualcast._compiler.simplify import nest_operands
from dualcast._compiler.simplify.algebra import Algebra
from dualcast._compiler.simplify.data_movement import DataMovementRules
from dualcast._compiler.simplify.matching import Producer
from dualcast._compiler.simplify.window_transpose import FoldLowering
from dualcast._engine.interpreter import replay
from dualcast._engine.levels import evaluate
from dualcast._engine.ops.chain import Scalar
from dualcast._engine.ops.decompositions.data_movement import put_by_selection
from dualcast._engine.ops.higher_order import all_sum, check, host, map_, scan, while_
from dualcast._engine.ops.structure import (
    broadcast,
    broadcast_to,
    fold,
    gather,
    iota,
    put,
    sum_,
    unordered_sum,
)
from dualcast._engine.stage import StageLevel, StageValue, close
from dualcast._ir.graph import Graph, Makers, Node, Var, atom_key, involves
from dualcast._ir.primitive import Params, Primitive

_COMMUTATIVE = {"add", "multiply", "scale", "equal", "not_equal", "bitwise_and", "bitwise_or"}


def simplify(graph: Graph, dtypes: Collection[DType], *, keep_unordered: bool = False) -> Graph:
    """An equal graph, ready to be fused into kernels that can hold these dtypes."""
    with Rewriter(dtypes, keep_unordered=keep_unordered) as level, np.errstate(all="ignore"):
        return level.close(level.inline(graph, [level.input(t) for t in graph.input_types]))


class Rewriter(StageLevel):
    """Stages each operation in its simplest form, unless an equal one is already there.

    Args:
        dtypes: what kernels can hold.
        in_kernel: this is the scalar code of a kernel, so only basic operations may stay.
        keep_unordered: ``unordered_sum`` stays, for the passes that reorder sums.
    """

    def __init__(
        self, dtypes: Collection[DType], *, in_kernel: bool = False, keep_unordered: bool = False
    ) -> None:
        super().__init__("the compiler")
        self.dtypes, self.in_kernel, self._keep_unordered = dtypes, in_kernel, keep_unordered
        self._made_by: Makers = {}
        self._known: dict[Hashable, list[Value]] = {}
        self._movement = DataMovementRules(self._source)
        self._algebra = Algebra(self._source, self._movement, in_kernel)

    def close(self, outs: Sequence[Value]) -> Graph:
        return close(*self.finish(outs))

    def assume_computed(self, inputs: Sequence[Value]) -> None:
        """Record that these inputs are never selection zeros."""
        self._algebra.computed.assume(value.var for value in inputs)

    def expanded(self, row: Scalar, args: Sequence[Value]) -> Value:
        """An elementwise function in basic operations."""
        graph = definition(row.name, args[0].dtype)
        assert graph is not None, f"a kernel cannot compute {row} of {args[0].dtype}"
        return self.inline(graph, args)[0]

    def inline(self, graph: Graph, args: Sequence[Value]) -> list[Value]:
        """Stage a graph's nodes here. Given arrays, a scalar graph acts on each element."""
        return replay(graph, args, self.process)

    def process(self, primitive: Primitive, args: Sequence[Value], params: Params) -> list[Value]:
        args = [self._own(arg) for arg in args]
        if isinstance(primitive, Scalar):
            return [self._elementwise(primitive, args, params)]
        if primitive is check or primitive is fail_if:
            return self._check(args)
        if primitive is kernel_while:
            return self._kernel_while(args, params)
        if primitive is scan:
            return self._scan(args, params)
        if primitive in ops.CONTROL:
            return self._control(primitive, args, params)
        if primitive is ops.require:
            return self._require(args, params)
        if primitive is put and args[0].dtype in self.dtypes:  # no nest will write it in place
            return [_put_in_kernels(*args, **params)]
        if primitive is fold and args[0].dtype in self.dtypes:
            return [FoldLowering(self._source, self._made_by).folded(args[0], params["axis"])]
        is_kept = primitive is unordered_sum and self._keep_unordered
        if not is_kept and (expanded := primitive.expand(args, params)) is not None:
            return list(expanded)
        types = primitive.infer([type_of(arg) for arg in args], params)
        outs = None
        if primitive is map_:
            outs = self._inline_map(args, params, types)
        elif primitive is while_:
            loop = kernel_loops.from_while(params, self._simplify, self.dtypes)
            outs = None if loop is None else self._kernel_while(args, loop)
        elif is_kept or primitive.on_backend:
            out = self._movement.simpler(sum_ if is_kept else primitive, args, params, types[0])
            outs = None if out is None else [out]
        return self._stage(primitive, args, params, types) if outs is None else outs

    def _own(self, value: Value) -> Value:
        if isinstance(value, np.generic) or (type(value) is StageValue and value.level is self):
            return value
        atom = self.atom(value)
        return StageValue(self, atom) if isinstance(atom, Var) else atom

    def _source(self, value: Value) -> Producer | None:
        node = self._made_by.get(value.var) if isinstance(value, StageValue) else None
        if node is None:
            return None
        args = [StageValue(self, a) if isinstance(a, Var) else a for a in node.inputs]
        return Producer(node.primitive, args, node.params)

    def _simplify(self, graph: Graph) -> Graph:
        return simplify(graph, self.dtypes)

    def _stage(
        self, primitive: Primitive, args: Sequence[Value], params: Params, types: list[ArrayType]
    ) -> list[Value]:
        atoms = tuple([arg if isinstance(arg, np.generic) else arg.var for arg in args])
        names = [atom_key(atom) for atom in atoms]
        unordered = primitive.name in _COMMUTATIVE
        key = (primitive, frozenset(names) if unordered else tuple(names), tuple(params.items()))
        outs = self._known.get(key)
        if outs is None:
            node = Node(primitive, atoms, tuple(map(Var, types)), params)
            self.nodes.append(node)
            self._algebra.computed.follow(node)
            self._made_by.update(dict.fromkeys(node.outputs, node))
            outs = [StageValue(self, var) for var in node.outputs]
            if isinstance(primitive, Scalar) or _may_be_shared(node):
                self._known[key] = outs
        return list(outs)

    def _before_broadcast(self, value: Value) -> Value:
        node = self._made_by.get(value.var) if value.shape else None
        if node is None or node.primitive is not broadcast:
            return value
        (atom,) = node.inputs
        return StageValue(self, atom) if isinstance(atom, Var) else atom

    def _elementwise(self, row: Scalar, args: list[Value], params: Params) -> Value:
        (result,) = row.infer([type_of(arg) for arg in args], params)
        if 0 in result.shape:
            return broadcast_to(result.dtype.type(0), result.shape)
        # Broadcasts move outwards, so that the work is done once and literals can be seen.
        args = [self._before_broadcast(arg) for arg in args]
        out = self._algebra.simpler(row, args, params)
        if out is None and all(isinstance(arg, np.generic) for arg in args):
            out = evaluate(row, args, params)[0][()]
        if out is None and self.in_kernel and not is_basic(row.name, args[0].dtype):
            out = self.expanded(row, args)
        if out is None:
            shape = result.shape and broadcast_shapes([arg.shape for arg in args], row.name)
            (out,) = self._stage(row, args, params, [ArrayType(shape, result.dtype)])
        return broadcast_to(out, result.shape)

    def _check(self, args: list[Value]) -> list[Value]:
        failed = self._before_broadcast(args[0])
        if any(0 in arg.shape for arg in args) or is_literal(failed, False):
            return []
        return self._stage(fail_if, [failed], {}, [])

    def _require(self, args: list[Value], params: Params) -> list[Value]:
        """Of the checks of one flag, only the first can fail."""
        key = ops.require, atom_key(self.atom(args[0]))
        if key in self._known or is_literal(args[0], False):
            return []
        self._known[key] = []
        return self._stage(ops.require, args, params, [])

    def _inline_map(
        self, args: list[Value], params: Params, types: list[ArrayType]
    ) -> list[Value] | None:
        shape = broadcast_shapes([arg.shape for arg in args[params["tables"] :]], "map")
        if 0 in shape:
            return [broadcast_to(t.dtype.type(0), shape) for t in types]
        kernel = self._simplify(params["kernel"])
        if not all(map(_acts_on_elements, kernel.nodes)):
            return None
        return [broadcast_to(out, shape) for out in self.inline(kernel, args)]

    def _scan(self, args: list[Value], params: Params) -> list[Value]:
        if not params["length"]:
            carries = scan.groups(args, params)[1]
            ys = scan.infer([], params)[len(carries) :]
            return carries + [broadcast_to(y.dtype.type(0), y.shape) for y in ys]

        def stage(loop: hoisting.StagedScan) -> list[Value]:
            operands = [*map(self._own, [*loop.invariants, *loop.carries, *loop.xs])]
            sizes = len(loop.invariants), len(loop.carries)
            staged = scan.rebuilt(params, {"body": loop.body}, *sizes)
            return self._stage(scan, operands, staged, scan.infer([], staged))

        invariants, carries, xs = scan.groups(args, params)
        body = self._simplify(params["body"])
        loop = hoisting.StagedScan(body, invariants, carries, xs, params["length"])
        loop = hoisting.with_invariants_hoisted(hoisting.with_inputs_merged(loop))
        loop = hoisting.with_products_hoisted(loop._replace(body=self._simplify(loop.body)))
        if params.get("on_host"):  # a device takes the scalars of a host array only one by one
            loop = hoisting.with_functions_hoisted(loop)
        run = functools.partial(hoisting.run_without_repeats, run=stage)
        run = functools.partial(sinking.run_with_products_sunk, run=run)
        return sinking.run_with_totals_sunk(loop, run) if params["unordered"] else run(loop)

    def _control(self, primitive: Primitive, args: list[Value], params: Params) -> list[Value]:
        if primitive is ops.branch and isinstance(args[0], np.generic):
            return self.inline(params["if_true" if args[0] else "if_false"], args[1:])
        node = Node(primitive, tuple(map(self.atom, args)), (), params)
        constants, node = nest_operands.simplified(node, self._simplify)
        self.nodes += constants
        args = [StageValue(self, x) if isinstance(x, Var) else x for x in node.inputs]
        return self._stage(primitive, args, node.params, primitive.infer([], node.params))

    def _kernel_while(self, args: list[Value], params: Params) -> list[Value]:
        inputs = params["body"].inputs
        shape = broadcast_shapes([a.shape for a, var in zip(args, inputs) if not var.shape], "map")
        args = [a if var.shape else self._before_broadcast(a) for a, var in zip(args, inputs)]
        least = broadcast_shapes([a.shape for a, var in zip(args, inputs) if not var.shape], "map")
        args, params = kernel_loops.with_literals(args, params, self._simplify)
        count = len(params["body"].outputs)
        if self.in_kernel and (longer := kernel_loops.with_next_values_carried(params)):
            params, first = longer
            args += self.inline(first, args)
        types = [ArrayType(least, t.dtype) for t in params["body"].output_types]
        outs = self._stage(kernel_while, args, params, types)
        return [broadcast_to(out, shape) for out in outs[:count]]


def _put_in_kernels(x: Value, part: Value, *indices: Value, unique: bool) -> Value:
    """An array of indices may be on the host, and only ``gather`` fetches it from there."""
    fetched = [gather(iota(size=n), i) if i.shape else i for i, n in zip(indices, x.shape)]
    return put_by_selection(x, part, *fetched, unique=unique)


def _may_be_shared(node: Node) -> bool:
    """The host's functions may have effects, and each run of a tape is rewound only once."""
    return not any(involves(node.primitive, node.params, x) for x in (host, all_sum, ops.record))


def _acts_on_elements(node: Node) -> bool:
    """Whether a node of a scalar kernel does the same for each element when it is given arrays."""
    if not node.inputs:
        return True
    if any(var.shape for var in node.outputs):
        return False
    return isinstance(node.primitive, Scalar) or node.primitive in (gather, kernel_while, fail_if)
