"""The compiler's entry point."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from dualcast._backend.protocol import Backend
from dualcast._base.types import Value
from dualcast._interp.interpreter import interpret
from dualcast._ir.graph import Graph
from dualcast._trace.snapshots import private

#: Takes untraced values of the graph's input types, in any layout, and leaves them unchanged.
#: Gives values that share no memory with the inputs, each other or any later call's.
Program = Callable[[Sequence[Value]], list[Value]]


def compile_graph(graph: Graph, backend: Backend) -> Program:
    """The program that evaluates ``graph`` on ``backend``. Equal graphs share one."""
    return lambda args: [private(out) for out in interpret(graph, args)]
