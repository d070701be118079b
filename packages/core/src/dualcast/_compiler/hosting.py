"""Splits a device's program into the work that stays on the host, and the rest.

As in eager code, work on host values alone is done on the host. So a step count, a learning rate
or the random state costs no launch, and a Python float needs no float64 on the device.
"""

from __future__ import annotations

from collections.abc import Sequence

from dualcast._backend.places import goes_along, grows, mixed_devices
from dualcast._base.types import type_of
from dualcast._compiler.vocabulary import assemble, fail_if, lanewise, times
from dualcast._ir.graph import Graph, Node, Var


def _can_stay(node: Node) -> bool:
    only_in_kernels = node.primitive in (assemble, fail_if, lanewise, times)
    if only_in_kernels or not node.primitive.on_backend:
        return False
    return not grows(node.inputs, type_of(node.outputs[0]))


def split(graph: Graph, on_host: Sequence[bool], device: str) -> tuple[Graph, Graph]:
    """The host's graph, and the device's, whose last inputs are the host's outputs."""
    hosted = {var for var, flag in zip(graph.inputs, on_host) if flag}
    first, rest = [], []
    for node in graph.nodes:
        variables = [atom for atom in node.inputs if isinstance(atom, Var)]
        if _can_stay(node) and hosted.issuperset(variables):
            first.append(node)
            hosted.update(node.outputs)
            continue
        # A loop or a branch takes anything, since its own graphs are split in turn.
        if node.primitive.on_backend and any(v in hosted and not goes_along(v) for v in variables):
            raise mixed_devices(device, "numpy")
        rest.append(node)
    read = [*(atom for node in rest for atom in node.inputs), *graph.outputs]
    passed = list(dict.fromkeys(a for a in read if isinstance(a, Var) and a in hosted))
    return (
        Graph([var for var in graph.inputs if var in hosted], first, passed),
        Graph([*(var for var in graph.inputs if var not in hosted), *passed], rest, graph.outputs),
    )
