"""Which operands of a compiled call, a loop or a branch a cotangent can reach.

Their pullbacks give an array for every operand. Where that array is zero by the graph's structure
alone, the tape must get None, as it would from the same code run eagerly: optimisers skip a
parameter that has no gradient.
"""

from __future__ import annotations

from typing import Any

from dualcast._base.lists import compact, pick, present, split
from dualcast._base.types import Value
from dualcast._control.derived import Flags, cached
from dualcast._engine.ops.higher_order import call, cond, scan
from dualcast._engine.ops.scalar import stop_gradient
from dualcast._engine.tape import TapeValue
from dualcast._ir.graph import Graph, Var, involves
from dualcast._ir.loops import carry_fixpoint
from dualcast._ir.primitive import Derivatives, Params, Primitive


def only_reached(
    primitive: Primitive, params: Params, cts: Derivatives, terms: Derivatives
) -> list[Value | None]:
    """The operands' cotangents ``terms``, with None for those that ``cts`` cannot reach."""
    reached = _operands(primitive, params, present(cts), len(terms))
    return [term if flag else None for term, flag in zip(terms, reached)]


def reached_on_every_path(result: Value) -> list[bool] | None:
    """For each slot of a result's tape, whether it is reached whichever way each ``cond`` goes.

    None if the tape has no ``cond``.
    """
    if not isinstance(result, TapeValue):
        return None
    entries = result.level.entries
    if not any(type(entry) is not tuple and entry and _branches(entry) for entry in entries):
        return None
    reached = [slot == result.slot for slot in range(len(entries))]
    for slot, entry in reversed(list(enumerate(entries))):
        if type(entry) is tuple:
            sources = entry[0] if reached[slot] else ()
        elif entry and any(seeded := tuple(reached[slot : slot + entry.outputs])):
            flags = _operands(entry.primitive, entry.params, seeded, len(entry.sources), True)
            sources = compact(pick(entry.sources, flags))
        else:
            continue
        for source, *_ in sources:
            reached[source] = True
    return reached


def _branches(entry: Any) -> bool:
    return entry.primitive in (call, scan, cond) and involves(entry.primitive, entry.params, cond)


def _operands(
    primitive: Primitive, params: Params, seeded: Flags, count: int, on_every_path: bool = False
) -> Flags:
    if primitive is call:
        return _inputs(params["graph"], seeded, on_every_path)
    if primitive is cond:
        sides = [_inputs(params[side], seeded, on_every_path) for side in ("if_true", "if_false")]
        return (False, *map(all if on_every_path else any, zip(*sides)))
    if primitive is not scan:
        return (primitive is not stop_gradient,) * count
    start, ys = split(seeded, params["carries"])

    def trip(carries: Flags) -> tuple[list[bool], list[list[bool]]]:
        reached = _inputs(params["body"], (*carries, *ys), on_every_path)
        groups = scan.groups(reached, params)
        return groups[1], groups

    # A seeded carry counts as reached, since with no steps it is its own result.
    carries, groups = carry_fixpoint(start, trip)
    return (*groups[0], *carries, *groups[2])


@cached
def _inputs(graph: Graph, seeded: Flags, on_every_path: bool) -> Flags:
    reached = {atom for atom in pick(graph.outputs, seeded) if isinstance(atom, Var)}
    for node in reversed(graph.nodes):
        wanted = tuple(var in reached and var.dtype.kind == "f" for var in node.outputs)
        if any(wanted):
            flags = _operands(node.primitive, node.params, wanted, len(node.inputs), on_every_path)
            reached.update(atom for atom in pick(node.inputs, flags) if isinstance(atom, Var))
    return tuple(var in reached for var in graph.inputs)
