"""The plain graph interpreter: how graphs are transformed, and the oracle for the compiler."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextvars import ContextVar

import numpy as np

from dualcast._base.scopes import scoped, setting
from dualcast._base.types import Value
from dualcast._engine.levels import bind, evaluate
from dualcast._ir.graph import Graph, Var
from dualcast._ir.primitive import Params, Primitive

Apply = Callable[[Primitive, Sequence[Value], Params], Sequence[Value]]

#: Set while :func:`interpret` runs, so that the graphs inside its graph are not compiled either.
interpreting: ContextVar[bool] = scoped("interpreting", False)


def _last_reads(graph: Graph) -> list[list[Var]]:
    """For each node, the variables that nothing needs after it."""
    if _last_reads in graph.memo:
        return graph.memo[_last_reads]
    last = {a: i for i, node in enumerate(graph.nodes) for a in node.inputs if isinstance(a, Var)}
    for atom in graph.outputs:
        if isinstance(atom, Var):
            last.pop(atom, None)
    dying: list[list[Var]] = [[] for _ in graph.nodes]
    for var, index in last.items():
        dying[index].append(var)
    graph.memo[_last_reads] = dying
    return dying


def replay(graph: Graph, args: Sequence[Value], apply: Apply = bind) -> list[Value]:
    """Bind a graph's primitives one by one, under whatever transforms ``args`` belong to."""
    values = dict(zip(graph.inputs, args, strict=True))
    for node, dying in zip(graph.nodes, _last_reads(graph)):
        operands = [values[a] if isinstance(a, Var) else a for a in node.inputs]
        values.update(zip(node.outputs, apply(node.primitive, operands, node.params)))
        for var in dying:
            del values[var]
    return [values[a] if isinstance(a, Var) else a for a in graph.outputs]


def interpret(graph: Graph, args: Sequence[Value]) -> list[Value]:
    """Evaluate a graph on untraced values. Outputs may be views of the inputs."""
    with setting(interpreting, True), np.errstate(all="ignore"):  # a select computes both sides
        return replay(graph, args, evaluate)


def replay_masked(graph: Graph, mask: Value, args: Sequence[Value]) -> list[Value]:
    """Like :func:`replay`, but nothing raises, reaches the host or loops unless ``mask`` holds.

    The outputs are meaningless where it does not.
    """

    def apply(primitive: Primitive, operands: Sequence[Value], params: Params) -> Sequence[Value]:
        outs = primitive.masked(mask, operands, params)
        return bind(primitive, operands, params) if outs is None else outs

    with np.errstate(all="ignore"):
        return replay(graph, args, apply)
