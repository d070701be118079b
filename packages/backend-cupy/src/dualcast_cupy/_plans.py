"""Runs a plan on fixed temporaries: as one CUDA graph, or else as launches packed beforehand.

The addresses of a call's inputs and results change, and a graph holds addresses. So each of those
buffers is either *copied* to or from a fixed place, or else the nodes that take it are updated.
cuBLAS's nodes cannot be.
"""

from __future__ import annotations

import contextlib
import functools
import struct
import weakref
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from ctypes import c_void_p
from typing import Any

from cupy.cuda import runtime

from dualcast.extend import BackendError, workgroup
from dualcast_cupy._card import Card
from dualcast_cupy._copy_kernel import Copied, copies
from dualcast_cupy._driver import PackedLaunch
from dualcast_cupy._workspace import layout, workspace

#: Fewer commands than this are queued as quickly one by one.
_WORTH_A_GRAPH = 4
#: The bytes that the card copies in the time that a launch, or the update of a node, takes.
_BYTES_PER_LAUNCH = 1 << 20
#: Copying adds two nodes, which must be updated too. It pays if it spares more than this many.
_WORTH_COPYING = 4


def compiled(plan: workgroup.LaunchPlan, card: Card) -> Callable[[list[Any]], None] | None:
    """None if there is no room to keep the plan's temporaries."""
    copied = _to_copy(plan) if len(plan.commands) >= _WORTH_A_GRAPH else None
    # Each way is only quicker than the next. If the card itself has failed, the last one says so.
    if copied is not None:
        with contextlib.suppress(BackendError):
            return _Graph(plan, card, copied)
    with contextlib.suppress(BackendError):
        return _Launches(plan, card)
    return None


def _to_copy(plan: workgroup.LaunchPlan) -> list[int] | None:
    """The buffers to copy. None if copying them would cost more than a graph saves."""
    movable = {n for n, x in enumerate(plan.buffers) if x.role in ("input", "result") and x.size}
    uses = Counter(n for command in plan.commands for n in movable.intersection(command.buffers))
    library = [x for x in plan.commands if isinstance(x, workgroup.LibraryCommand)]
    needed = movable.intersection(n for command in library for n in command.buffers)
    if sum(plan.buffers[n].size for n in needed) > 2 * _BYTES_PER_LAUNCH * len(plan.commands):
        return None
    cheap = {n for n, count in uses.items() if plan.buffers[n].size <= _BYTES_PER_LAUNCH * count}
    spared = sum(
        not cheap.isdisjoint(command.buffers) and cheap >= movable.intersection(command.buffers)
        for command in plan.commands
    )
    return sorted(needed | cheap) if needed or spared > _WORTH_COPYING else []


class _Launches:
    """Queues the commands one by one."""

    def __init__(
        self, plan: workgroup.LaunchPlan, card: Card, copied: Collection[int] = ()
    ) -> None:
        self._card, (offsets, size) = card, layout(plan, copied)
        self._workspace = workspace(size, card)
        block = self._workspace.memory
        #: The memory of each buffer that stays where it is.
        self._fixed = {n: x.memory for n, x in enumerate(plan.buffers) if x.role == "constant"}
        self._fixed |= {number: block + offset for number, offset in offsets.items()}

        def copying(role: str) -> list[PackedLaunch]:
            those = [n for n in copied if plan.buffers[n].role == role]
            places = [Copied(n, plan.buffers[n].size, offsets[n]) for n in those]
            return [*copies(places, block, card, out=role == "result")]

        self._steps = [*copying("input"), *map(self._packed, plan.commands), *copying("result")]

    def _packed(self, command: Any) -> PackedLaunch | workgroup.LibraryCommand:
        if isinstance(command, workgroup.LibraryCommand):
            return command
        function, geometry, buffers, numbers = command
        addresses = [self._fixed[n].ptr if n in self._fixed else 0 for n in buffers]
        words = struct.pack(f"={len(buffers)}Q", *addresses) + numbers
        changing = {word: n for word, n in enumerate(buffers) if n not in self._fixed}
        return PackedLaunch(function, geometry, words, len(buffers), changing)

    def __call__(self, memories: list[Any]) -> None:
        self._card.queue("run a kernel", self._queue, memories)

    def _queue(self, stream: int, memories: Sequence[Any]) -> None:
        addresses = [memory.ptr for memory in memories]
        for step in self._steps:
            if isinstance(step, PackedLaunch):
                step.launch(stream, addresses)
            else:
                step.work(
                    *[self._fixed[n] if n in self._fixed else memories[n] for n in step.buffers]
                )


class _Graph(_Launches):
    """Queues the commands as one graph."""

    def __init__(self, plan: workgroup.LaunchPlan, card: Card, copied: Collection[int]) -> None:
        super().__init__(plan, card, copied)
        graph = card.captured(functools.partial(self._capture, [0] * plan.given))
        # The nodes' handles belong to the graph, so it is kept for as long as its executable.
        weakref.finalize(self, runtime.graphDestroy, graph).atexit = False
        self._executable = card.run("a graph's set-up", lambda: runtime.graphInstantiate(graph))
        weakref.finalize(self, runtime.graphExecDestroy, self._executable).atexit = False
        self._handle = c_void_p(self._executable)
        self._changing = [x for x in self._steps if isinstance(x, PackedLaunch) and x.changes]

    def _capture(self, addresses: Sequence[int], stream: int) -> None:
        for step in self._steps:
            if isinstance(step, PackedLaunch):
                step.capture(stream, addresses)
            else:
                step.work(*[self._fixed[n] for n in step.buffers])

    def _queue(self, stream: int, memories: Sequence[Any]) -> None:
        addresses = [memory.ptr for memory in memories]
        for step in self._changing:
            step.update(self._handle, addresses)
        runtime.graphLaunch(self._executable, stream)
