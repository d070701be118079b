"""Runs a routine as a sequence of launches from Python, each spread over the whole device.

All that does not change between calls is worked out once. A view costs nothing, and a loop's step
writes its results in place. A temporary is allocated for its first step and dropped after its last.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

from dualcast._backend.protocol import Launch
from dualcast._compiler.workgroup.device import DeviceDriver, Strided
from dualcast._ir import routine
from dualcast._ir.graph import Var
from dualcast._ir.routine import Loop, Product, Routine

#: Takes the slots that hold the routine's arrays, and tells whether a check failed.
_Action: TypeAlias = Callable[[list[Any]], bool]


class LaunchSequence:
    """The launch of a routine, and the executor that turns its steps into closures.

    Args:
        built: for the ``id`` of each leaf, its launch on the arrays of its addresses.
    """

    def __init__(
        self, whole: Routine, built: Mapping[int, Launch], backend: DeviceDriver, device: Any
    ) -> None:
        self._built, self._empty, self._device = built, backend.empty, device
        self._slots = {var: slot for slot, var in enumerate(whole.arguments)}
        self._steps: list[tuple[list[tuple[int, Var]], _Action, list[int]]] = []
        last_use = {}
        for position, step in enumerate(whole.body):
            used = routine.arrays_used((step,))
            new = [(self._slot(var), var) for var in used if var not in self._slots]
            (action,) = routine.visit([step], self)
            self._steps.append((new, action, []))
            last_use.update(dict.fromkeys(map(self._slot, used), position))
        for slot, position in last_use.items():
            self._steps[position][2].append(slot)
        self._rest = [None] * (len(self._slots) - len(whole.arguments))
        del self._built, self._slots

    def __call__(self, arguments: Sequence[Strided]) -> bool:
        slots, empty, device = [*arguments, *self._rest], self._empty, self._device
        for new, action, dead in self._steps:
            for slot, var in new:
                slots[slot] = empty(var.shape, var.dtype, device)
            if action(slots):
                return True
            for slot in dead:
                slots[slot] = None
        return False

    def _slot(self, array: Var) -> int:
        return self._slots.setdefault(array, len(self._slots))

    def leaf(self, step: routine.Leaf) -> _Action:
        launch, own = self._built[id(step)], [self._slot(a.array) for a in routine.addresses(step)]
        return lambda slots: launch([slots[slot] for slot in own])

    def loop(self, loop: Loop) -> _Action:
        cursors = [
            (self._slot(array), self._slot(start.array), start.offset, step, alternates)
            for array, start, step, alternates in loop.cursors
        ]
        bodies = [routine.visit(body, self) for body in loop._bodies()]
        body, last, trips = bodies[0], bodies[-1], loop.trips

        def run(slots: list[Any]) -> bool:
            for trip in range(trips):
                for slot, start, offset, step, alternates in cursors:
                    moved = offset + (trip & 1 if alternates else trip) * step
                    slots[slot] = slots[start].viewed((), None, moved)
                for action in body if trip < trips - 1 else last:
                    if action(slots):
                        return True
            for slot, *_ in cursors:  # they would keep their arrays alive
                slots[slot] = None
            return False

        return run


def product_launch(
    product: Product, multiply: Callable[[Strided, Strided, Strided], None]
) -> Launch:
    """The launch of a product by ``multiply(a, b, out)``."""
    (*batch, rows, columns), depth = product.shape, product.depth
    layouts = [
        ((*batch, rows, depth), product.a_strides, product.a.offset),
        ((*batch, depth, columns), product.b_strides, product.b.offset),
        (product.shape, None, product.out.offset),
    ]

    def launch(arrays: Sequence[Strided]) -> bool:
        multiply(*[array.viewed(*layout) for array, layout in zip(arrays, layouts)])
        return False

    return launch
