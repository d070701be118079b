"""Steps of a device's program that are recorded on their second run, and replayed from then on."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from dualcast._backend.places import Resident
from dualcast._base.types import Value
from dualcast._compiler.kernel_ops import copy, holds
from dualcast._compiler.workgroup.plans import NotRecordableError
from dualcast._engine.ops.higher_order import constant, scan
from dualcast._ir.graph import Node

#: Updates the slots, and tells whether a check failed.
Step: TypeAlias = Callable[[list[Value]], bool]


def only_launches(node: Node, place: Any) -> bool:
    """Whether a node does nothing but queue work, so that a replay can stand for it."""
    inner = (p for graph in node.subgraphs() for p in graph.primitives)
    plain = all(p.on_backend or p in (scan, constant, copy) for p in (node.primitive, *inner))
    return plain and holds(place.kernel_dtypes, node)


def run_steps(steps: Sequence[tuple[Step, Sequence[int]]], slots: list[Value]) -> bool:
    """Run each step, and drop the slots that die with it. True if a check failed."""
    for step, dead in steps:
        if step(slots):
            return True
        for slot in dead:
            slots[slot] = None
    return False


class Replayed:
    """One step that stands for several.

    Args:
        reads, results: the slots that those steps take from earlier ones, and leave for later ones.
    """

    def __init__(
        self,
        steps: Sequence[tuple[Step, Sequence[int]]],
        reads: Sequence[int],
        results: Sequence[int],
        place: Any,
    ) -> None:
        self._steps, self._reads, self._results, self._place = steps, reads, results, place
        #: The first run builds the kernels, and a call that is made once is not worth recording.
        self._has_run = self._has_tried = False
        self._replay: Callable[[list[Any]], Any] | None = None

    def __call__(self, slots: list[Value]) -> bool:
        arrays = [x.array for slot in self._reads if type(x := slots[slot]) is Resident]
        if len(arrays) == len(self._reads):
            if self._has_run and not self._has_tried:
                self._has_tried = True
                self._replay = self._record(slots, arrays)
            if self._replay and (outs := self._replay(arrays)) is not NotImplemented:
                if outs is None:
                    return True
                for slot, out in zip(self._results, outs):
                    slots[slot] = Resident(self._place, out, out.shape, out.dtype)
                return False
        self._has_run = True
        return run_steps(self._steps, slots)

    def _record(self, slots: list[Value], arrays: list[Any]) -> Any:
        place = self._place

        def run(stand_ins: list[Any]) -> list[Any]:
            own = slots.copy()
            for slot, array in zip(self._reads, stand_ins):
                own[slot] = place.box(array)
            failed = run_steps(self._steps, own)
            outs = [own[slot] for slot in self._results]
            if failed or any(type(out) is not Resident for out in outs):
                raise NotRecordableError
            return [out.array for out in outs]

        return place.backend._record(run, arrays, place.device)
