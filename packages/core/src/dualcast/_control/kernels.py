"""Rules for ``map``, which applies a scalar kernel to each element.

A kernel is never taped inside. Dual numbers run through it once, which gives a kernel for the
values and all partial derivatives; both modes then only multiply by those.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

from dualcast._backend.registry import backend_for_graph
from dualcast._base.lists import compact, pick, present, split, spread
from dualcast._base.types import ArrayType, Shape, Value, broadcast_shapes, type_of
from dualcast._compiler.program import compile_graph
from dualcast._control import derived
from dualcast._control.analysis.linearity import NotLinearError
from dualcast._control.branches import both_branches
from dualcast._control.calls import bind_call
from dualcast._control.derived import Flags, cached, derive
from dualcast._control.holomorphic import Holomorphic
from dualcast._control.loops.while_loop import bind_while
from dualcast._control.multi_tangent import multi_jvp
from dualcast._engine.batch import BatchLevel, batch_call
from dualcast._engine.interpreter import interpreting, replay
from dualcast._engine.levels import bind, staging
from dualcast._engine.ops import structure as st
from dualcast._engine.ops.chain import Scalar, add, cast, scale
from dualcast._engine.ops.higher_order import check, cond, custom, map_, while_
from dualcast._ir.graph import Graph
from dualcast._ir.primitive import Batched, Derivatives, Jvp, Params, Primitive, Vjp

#: An eager pullback on fewer elements than this is quicker by plain array operations.
_WORTH_FUSING = 1 << 14

#: The (output, operand) of each partial derivative that is not zero everywhere.
Pattern = tuple[tuple[int, int], ...]


def _shape(args: Sequence[Value], params: Params) -> Shape:
    return broadcast_shapes([arg.shape for arg in args[params["tables"] :]], "broadcast")


def as_array_operations(args: Sequence[Value], params: Params) -> list[Value]:
    """The map as masked operations on whole arrays: the kernel, batched over each axis."""
    kernel, shape = params["kernel"], _shape(args, params)
    tables, elements = split(args, params["tables"])
    if custom in kernel.primitives:  # a rule must see each element's own cotangent, not their sum
        elements = [st.broadcast_to(x, shape) for x in elements]

    def over(axes: Shape, values: Sequence[Value]) -> list[Value]:
        if not axes:
            return replay(kernel, [*tables, *values])
        full = [len(x.shape) == len(axes) for x in values]
        along = [flag and x.shape[0] == axes[0] for x, flag in zip(values, full)]
        values = [
            st.reshape_to(x, x.shape[1:]) if f and not a else x
            for x, f, a in zip(values, full, along)
        ]
        with BatchLevel(axes[0]) as level:
            return [level.stacked(out) for out in over(axes[1:], level.join(values, along))]

    return over(shape, elements)


@cached
def _flattened(kernel: Graph) -> Graph:
    """The kernel with its calls, branches, rules, complex functions and inner maps inlined."""

    def inline(primitive: Primitive, args: Sequence[Value], params: Params) -> Sequence[Value]:
        if primitive is while_:
            return bind_while(_flattened(params["test"]), _flattened(params["body"]), args)
        if isinstance(primitive, Holomorphic) or primitive.transparent:
            return primitive.expand(args, params) or []
        if primitive is cond:
            inner = derive(lambda *xs: both_branches(xs, params), [type_of(x) for x in args])
        elif primitive is map_ and _shape(args, params) == ():
            inner = params["kernel"]
        elif primitive is custom or "graph" in params:
            inner = params["body" if primitive is custom else "graph"]
        else:
            return bind(primitive, args, params)
        return replay(_flattened(inner), args)

    return derive(lambda *args: replay(kernel, args, inline), kernel.input_types)


def _is_native(kernel: Graph) -> bool:
    return all(
        (isinstance(node.primitive, Scalar) or node.primitive in (st.gather, check, while_))
        and all(var.shape == () for var in node.outputs)
        and (node.primitive is not check or all(atom.shape == () for atom in node.inputs))
        and all(map(_is_native, node.subgraphs()))
        for node in kernel.nodes
    )


@cached
def _with_partials(kernel: Graph, active: Flags) -> tuple[Graph, Pattern]:
    """The kernel with its partial derivatives as further outputs."""
    operands = pick(range(len(active)), active)
    pattern: list[tuple[int, int]] = []

    def function(*args: Value) -> list[Value]:
        seeds = [
            [x.dtype.type(1) if i == k else None for i, x in enumerate(args)] for k in operands
        ]
        outs, columns = multi_jvp(kernel, args, seeds)
        for k, column in zip(operands, columns):
            pattern.extend((o, k) for o in pick(range(len(outs)), present(column)))
        return outs + [partial for column in columns for partial in compact(column)]

    return derive(function, kernel.input_types), tuple(pattern)


def _linearized(
    args: Sequence[Value], active: Flags, params: Params
) -> tuple[list[Value], list[Value], Pattern]:
    kernel, pattern = _with_partials(params["kernel"], active)
    outs, partials = split(
        bind(map_, args, {**params, "kernel": kernel}), len(params["kernel"].outputs)
    )
    return outs, partials, pattern


def _total(terms: Sequence[Value]) -> Value | None:
    return functools.reduce(add, terms) if terms else None


def _pulled(
    cts: Derivatives, partials: Sequence[Value], pattern: Pattern, types: Sequence[ArrayType]
) -> list[Value | None]:
    terms: list[list[Value]] = [[] for _ in types]
    for (o, k), partial in zip(pattern, partials):
        if cts[o] is not None:
            terms[k].append(
                cast(st.unbroadcast(scale(cts[o], partial), types[k].shape), types[k].dtype)
            )
    return [_total(operand_terms) for operand_terms in terms]


@cached
def _pullback_graph(
    seeded: Flags,
    operand_types: tuple[ArrayType, ...],
    pattern: Pattern,
    types: tuple[ArrayType, ...],
) -> Graph:
    def function(*args: Value) -> list[Value]:
        cts, partials = split(args, sum(seeded))
        return compact(_pulled(spread(cts, seeded), partials, pattern, types))

    return derive(function, operand_types)


@cached
def _one_node(kernel: Graph, tables: int, types: tuple[ArrayType, ...]) -> Graph:
    return derive(lambda *args: bind(map_, args, {"kernel": kernel, "tables": tables}), types)


def _vjp_by_partials(primals: Sequence[Value], active: Flags, params: Params) -> Vjp:
    outs, partials, pattern = _linearized(primals, active, params)
    types, shape = tuple(map(type_of, primals)), _shape(primals, params)

    def pullback(cts: Derivatives) -> list[Value | None]:
        if staging.get() is not None or math.prod(shape) < _WORTH_FUSING:
            return _pulled(cts, partials, pattern, types)
        seeded, operands = present(cts), compact(cts) + partials
        graph = _pullback_graph(seeded, tuple(map(type_of, operands)), pattern, types)
        reached = {k for o, k in pattern if seeded[o]}
        return spread(bind_call(graph, operands), [k in reached for k in range(len(types))])

    live = {o for o, _ in pattern}
    return outs, [o in live for o in range(len(outs))], pullback


@map_.define
class _MapRules(Primitive):
    def infer(self, types: Sequence[ArrayType], params: Params) -> list[ArrayType]:
        return [ArrayType(_shape(types, params), out.dtype) for out in params["kernel"].outputs]

    def evaluate(self, args: Sequence[Value], params: Params) -> list[Value]:
        if interpreting.get():
            return as_array_operations(args, params)
        graph = _one_node(params["kernel"], params["tables"], tuple(map(type_of, args)))
        return compile_graph(graph, backend_for_graph(args))(args)

    def jvp(self, primals: Sequence[Value], tangents: Derivatives, params: Params) -> Jvp:
        active = present(tangents)
        if any(active[: params["tables"]]):
            return derived.jvp_flat(lambda *xs: as_array_operations(xs, params), primals, tangents)
        outs, partials, pattern = _linearized(primals, active, params)
        terms: list[list[Value]] = [[] for _ in outs]
        for (o, k), partial in zip(pattern, partials):
            terms[o].append(scale(cast(tangents[k], partial.dtype), partial))
        return outs, [_total(out_terms) for out_terms in terms]

    def vjp(self, primals: Sequence[Value], active: Sequence[bool], params: Params) -> Vjp:
        try:
            if not any(active[: params["tables"]]):
                return _vjp_by_partials(primals, tuple(active), params)
        except NotLinearError:
            pass
        # A table's cotangent is a scatter, and a rule that is not linear needs the real cotangent.
        return derived.vjp_flat(lambda *xs: as_array_operations(xs, params), primals, active)

    def batch(self, args: Sequence[Value], batched: Sequence[bool], params: Params) -> Batched:
        count, size = params["tables"], st.batch_size(args, batched)
        if any(batched[:count]):
            return batch_call(lambda *xs: as_array_operations(xs, params), args, batched, size)
        outs = bind(map_, [*args[:count], *st.aligned(args[count:], batched[count:])], params)
        return outs, [True] * len(outs)

    def masked(self, mask: Value, args: Sequence[Value], params: Params) -> list[Value]:
        kernel = derived.masked_graph(params["kernel"])
        kernel = Graph([*kernel.inputs[1:], kernel.inputs[0]], kernel.nodes, kernel.outputs)
        return bind(map_, [*args, mask], {**params, "kernel": kernel})

    def expand(self, args: Sequence[Value], params: Params) -> list[Value] | None:
        if _is_native(params["kernel"]):
            return None
        flat = {**params, "kernel": _flattened(params["kernel"])}
        return (
            bind(map_, args, flat)
            if _is_native(flat["kernel"])
            else as_array_operations(args, flat)
        )
