"""Rewrites of ``kernel_while``, the loop that runs inside a kernel for each element."""

from __future__ import annotations

from collections.abc import Callable, Collection, Hashable, Sequence

import numpy as np

from dualcast._base.types import DType, Value, type_of
from dualcast._compiler.kernel_ops import (
    FUNCTION_COST,
    cost_of,
    fail_if,
    holds,
    is_elementwise,
    kernel_while,
)
from dualcast._compiler.loops.hoisting import with_literals_inlined
from dualcast._ir.graph import Atom, Graph, Node, Var, atom_key, variables, variables_read
from dualcast._ir.primitive import Params

Simplify = Callable[[Graph], Graph]


def from_while(params: Params, simplify: Simplify, dtypes: Collection[DType]) -> Params | None:
    """The parameters of a ``while`` as a ``kernel_while``, if a kernel can run it."""

    def is_scalar_code(node: Node) -> bool:
        if any(var.shape for var in node.outputs) or not holds(dtypes, node):
            return False
        return is_elementwise(node) or (node.primitive is fail_if and not node.inputs[0].shape)

    if {atom.shape for atom in params["body"].outputs} != {()}:
        return None
    test, body = simplify(params["test"]), simplify(params["body"])
    held = all(var.dtype in dtypes for var in body.inputs)
    fits = held and all(map(is_scalar_code, (*test.nodes, *body.nodes)))
    return {"test": test, "body": body} if fits else None


def with_literals(
    args: list[Value], params: Params, simplify: Simplify
) -> tuple[list[Value], Params]:
    """The same loop, with the invariants that are literals moved into its graphs."""
    invariants, carries, _ = kernel_while.groups(args, params)
    if not any(isinstance(x, np.generic) for x in invariants):
        return args, params
    test, _ = with_literals_inlined(params["test"], invariants)
    body, invariants = with_literals_inlined(params["body"], invariants)
    return invariants + carries, {"test": simplify(test), "body": simplify(body)}


def with_next_values_carried(params: Params) -> tuple[Params, Graph] | None:
    """Predictive commoning: carries costly values that each trip would compute again.

    A Python ``while`` tests its condition at the end of the body, on the next carries, and the
    next trip often starts from the same functions of them. Also gives the graph for the first
    values of the new carries, which takes the loop's operands.
    """
    test, body = params["test"], params["body"]
    ahead, work = _next_values(body, kernel_while.groups(body.inputs, params)[0])
    others = [node for node in body.nodes if not node.outputs or node.outputs[0] not in work]
    needed = variables_read(others, body.outputs)
    carried = [var for var in work if var in needed and work[var] >= FUNCTION_COST]
    if not carried:
        return None
    nodes = [node for node in body.nodes if set(carried).isdisjoint(node.outputs)]
    step = Graph([*body.inputs, *carried], nodes, [*body.outputs, *(ahead[v] for v in carried)])
    test = Graph([*test.inputs, *(Var(type_of(v)) for v in carried)], test.nodes, test.outputs)
    return {"test": test, "body": step.pruned()}, body.pruned(carried, effects=False)


def _next_values(body: Graph, invariants: Sequence[Var]) -> tuple[dict[Var, Atom], dict[Var, int]]:
    """For each value that the body also computes for its next trip, that copy; and the costs."""

    def key(node: Node, inputs: Sequence[Atom]) -> Hashable:
        return node.primitive, tuple(map(atom_key, inputs)), tuple(node.params.items())

    ahead: dict[Var, Atom] = dict(zip(body.inputs, (*invariants, *body.outputs)))
    pure = [node for node in body.nodes if node.outputs and node.primitive is not kernel_while]
    known = {key(node, node.inputs): node.outputs[0] for node in pure}
    work: dict[Var, int] = {}
    for node in pure:
        read = variables(node.inputs)
        if all(var in ahead for var in read):
            inputs = [ahead[atom] if isinstance(atom, Var) else atom for atom in node.inputs]
            if (twin := known.get(key(node, inputs))) is not None:
                total = cost_of(node) + sum(work.get(var, 0) for var in read)
                ahead[node.outputs[0]], work[node.outputs[0]] = twin, min(total, FUNCTION_COST)
    return ahead, work
