"""Which operands of a compiled call or a loop a cotangent can reach.

Their pullbacks give an array for every operand. Where that is zero by the graph's structure alone,
a tape wants None, as it has without the graph: an optimiser passes over such a parameter.
"""

from __future__ import annotations

from collections.abc import Sequence

from dualcast._base.lists import either, pick, present
from dualcast._base.types import Value
from dualcast._control.derived import Flags, cached
from dualcast._ir.graph import Graph, Var
from dualcast._ir.primitive import Params, Primitive
from dualcast._ops.higher import call, scan
from dualcast._ops.scalar import stop_gradient


def only_reached(
    primitive: Primitive, params: Params, cts: Sequence[Value | None], terms: Sequence[Value | None]
) -> list[Value | None]:
    """The operands' cotangents ``terms``, with None for those that ``cts`` cannot reach."""
    reached = _operands(primitive, params, present(cts), len(terms))
    return [term if flag else None for term, flag in zip(terms, reached)]


def _operands(primitive: Primitive, params: Params, seeded: Flags, count: int) -> Flags:
    if primitive is call:
        return _inputs(params["graph"], seeded)
    if primitive is not scan:
        return (primitive is not stop_gradient,) * count
    first, carries = params["invariants"], params["carries"]
    while True:
        reached = _inputs(params["body"], seeded)
        carried = either(seeded[:carries], reached[first : first + carries])
        if carried == seeded[:carries]:  # with no steps, a carry is its own result
            return (*reached[:first], *carried, *reached[first + carries :])
        seeded = (*carried, *seeded[carries:])


@cached
def _inputs(graph: Graph, seeded: Flags) -> Flags:
    reached = {atom for atom in pick(graph.outputs, seeded) if isinstance(atom, Var)}
    for node in reversed(graph.nodes):
        wanted = tuple(var in reached and var.dtype.kind == "f" for var in node.outputs)
        if any(wanted):
            flags = _operands(node.primitive, node.params, wanted, len(node.inputs))
            reached.update(atom for atom in pick(node.inputs, flags) if isinstance(atom, Var))
    return tuple(var in reached for var in graph.inputs)
