"""Splits a device's program into the work that stays on the host, and the rest.

As in eager code, work on host values alone is done on the host. So a step count, a learning rate
or the random state costs no launch, and a Python float needs no float64 on the device.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

from dualcast._backend.places import fits_any_device, mixed_devices, needs_device
from dualcast._backend.registry import HOST
from dualcast._base.lists import pick
from dualcast._base.types import Value, type_of
from dualcast._compiler.kernel_ops import assemble, fail_if, kernel_while, times
from dualcast._engine.placement import home_of
from dualcast._ir.graph import Atom, Graph, Node, Var, variables, variables_read
from dualcast._ir.primitive import Primitive

T = TypeVar("T")


def bound_operands(primitive: Primitive, operands: Sequence[T]) -> Sequence[T]:
    """The operands that must be on the operation's device. Indices are sent there."""
    if primitive is fail_if or not primitive.on_backend:  # a loop's own graphs are split in turn
        return ()
    return operands[: primitive.first_index]


def require_one_device(nodes: Sequence[Node], given: Callable[[Var], Value | None]) -> None:
    """Raise where eager code would, even in work that is about to be pruned.

    Args:
        given: the value of a variable that no node makes, if it is known.
    """
    homes: dict[Var, str | None] = {}

    def names(atoms: Sequence[Atom]) -> set[str]:
        read = variables(atoms)
        homes.update({var: home_of(given(var)) for var in read if var not in homes})
        return {name for var in read if (name := homes[var])}

    for node in nodes:
        if len(met := names(bound_operands(node.primitive, node.inputs))) > 1:
            raise mixed_devices(*sorted(met)[:2])
        device = min(names(node.inputs) - {HOST}, default=None)
        for var in node.outputs:
            on_host = None if fits_any_device(var) else min(met, default=None)
            # A loop or a branch may hand back any operand, so nothing is known of its results.
            homes[var] = (device or on_host) if node.primitive.on_backend else None


def can_stay(node: Node) -> bool:
    """Whether a node whose inputs are all on the host is computed there."""
    only_in_kernels = node.primitive in (assemble, fail_if, kernel_while, times)
    if only_in_kernels or not node.primitive.on_backend:
        return False
    return not needs_device(node.inputs, type_of(node.outputs[0]))


class Halves(NamedTuple):
    """A graph in two: the host's part, which runs first, and the device's."""

    #: Its outputs are the device's last inputs, then the results that stay on the host, and then
    #: the flags of the checks that read only the host's values. Those would otherwise cost a
    #: launch, and a wait for its answer.
    host: Graph
    device: Graph
    #: For each of the whole graph's results, whether it stays on the host.
    stays: Sequence[bool]


def split(graph: Graph, on_host: Sequence[bool], device: str) -> Halves:
    hosted = {var for var, flag in zip(graph.inputs, on_host) if flag}
    first, rest = [], []
    flags: list[Atom] = []
    for node in graph.nodes:
        if node.primitive is fail_if and variables(node.inputs) and node.inputs[0] in hosted:
            flags += node.inputs
            continue
        if can_stay(node) and hosted.issuperset(variables(node.inputs)):
            first.append(node)
            hosted.update(node.outputs)
            continue
        bound = bound_operands(node.primitive, node.inputs)
        if any(isinstance(x, Var) and x in hosted and not fits_any_device(x) for x in bound):
            raise mixed_devices(device, "numpy")
        rest.append(node)
    passed = [var for var in variables_read(rest) if var in hosted]
    stays = [not isinstance(atom, Var) or atom in hosted for atom in graph.outputs]
    staying, leaving = pick(graph.outputs, stays), pick(graph.outputs, [not x for x in stays])
    return Halves(
        Graph([var for var in graph.inputs if var in hosted], first, [*passed, *staying, *flags]),
        Graph([*(var for var in graph.inputs if var not in hosted), *passed], rest, leaving),
        stays,
    )
