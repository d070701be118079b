"""Whether a graph is linear in some of its inputs, judged by its operations and not its values.

Only a linear rule can be transposed into the other mode. Values cannot tell: ``clip`` looks
linear near zero.
"""

from __future__ import annotations

import enum
from collections.abc import Sequence

from dualcast._base.errors import NoRuleError
from dualcast._base.lists import split
from dualcast._engine.ops import higher_order, scalar
from dualcast._engine.ops.chain import add, convert, scale, select
from dualcast._engine.ops.reductions import matmul
from dualcast._engine.ops.structure import LinearOp
from dualcast._ir.graph import Atom, Graph, Node, Var
from dualcast._ir.loops import propagate
from dualcast._ir.primitive import Primitive


class NotLinearError(NoRuleError):
    """A custom rule cannot serve the other mode."""


class Degree(enum.Enum):
    """How a value depends on the chosen inputs."""

    ZERO = enum.auto()
    CONSTANT = enum.auto()
    LINEAR = enum.auto()
    OTHER = enum.auto()


_ADDITIVE = (add, scalar.subtract, scalar.negative, select, convert)
_PRODUCTS = (scalar.multiply, scale, matmul)
#: For a primitive that is linear in one operand, its position. The parameter ``pairs`` tells which
#: operands are complex, and so take two places. The modules that define such primitives add them.
LINEAR_IN: dict[Primitive, int] = {}
_INDEPENDENT = {Degree.ZERO, Degree.CONSTANT}


def degrees(graph: Graph, inputs: Sequence[Degree]) -> list[Degree]:
    """The degree of each output."""
    known = dict(zip(graph.inputs, inputs))

    def of(atom: Atom) -> Degree:
        return known[atom] if isinstance(atom, Var) else Degree.CONSTANT if atom else Degree.ZERO

    for node in graph.nodes:
        known.update(zip(node.outputs, _node_degrees(node, [of(atom) for atom in node.inputs])))
    return [of(atom) for atom in graph.outputs]


def _sum(terms: Sequence[Degree]) -> Degree:
    kinds = set(terms) - {Degree.ZERO}
    return Degree.OTHER if len(kinds) > 1 else kinds.pop() if kinds else Degree.ZERO


def _product(factors: Sequence[Degree]) -> Degree:
    if Degree.ZERO in factors:
        return Degree.ZERO
    varying = [factor for factor in factors if factor is not Degree.CONSTANT]
    return Degree.OTHER if len(varying) > 1 else varying[0] if varying else Degree.CONSTANT


def _node_degrees(node: Node, args: list[Degree]) -> list[Degree]:
    primitive, params = node.primitive, node.params
    floats = [degree for degree, atom in zip(args, node.inputs) if atom.dtype.kind == "f"]
    indices = {degree for degree, atom in zip(args, node.inputs) if atom.dtype.kind != "f"}
    if primitive in (higher_order.call, higher_order.map_, higher_order.custom):
        return degrees(next(node.subgraphs()), args)
    if primitive is higher_order.cond and args[0] in _INDEPENDENT:
        branches = [degrees(branch, args[1:]) for branch in node.subgraphs()]
        return [_sum(pair) for pair in zip(*branches)]
    if primitive is higher_order.scan:
        carries, body = higher_order.scan.carries(params), params["body"]
        return list(propagate(args, carries, lambda xs: degrees(body, xs), lambda *x: _sum(x))[1])
    if primitive in LINEAR_IN:
        operands = split(args, *[1 + flag for flag in params["pairs"]])
        own = operands.pop(LINEAR_IN[primitive])
        if {degree for operand in operands for degree in operand} <= _INDEPENDENT:
            return [_sum(own)] * len(node.outputs)
    if floats and indices <= _INDEPENDENT and all(var.dtype.kind == "f" for var in node.outputs):
        if isinstance(primitive, LinearOp) or primitive in _ADDITIVE:
            return [_sum(floats)]
        if primitive in _PRODUCTS or (primitive is scalar.divide and args[1] is Degree.CONSTANT):
            return [_product(args)]
    return [Degree.CONSTANT if set(args) <= _INDEPENDENT else Degree.OTHER] * len(node.outputs)
