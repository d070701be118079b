"""Runs a plan on fixed temporaries: as one CUDA graph, or else as launches packed beforehand.

The addresses of a call's inputs and results change, and a graph holds addresses. So each of those
buffers is either *copied* to or from a fixed place, or else the nodes that take it are updated.
cuBLAS's nodes cannot be.
"""

from __future__ import annotations

import functools
import math
import struct
import warnings
import weakref
from collections import Counter
from collections.abc import Callable, Sequence
from ctypes import c_void_p
from typing import Any, NamedTuple

from cupy.cuda import runtime

from dualcast import PerformanceWarning
from dualcast.extend import BackendError, workgroup
from dualcast_cupy._card import WORKSPACE_BYTES, Card
from dualcast_cupy._copy_kernel import Copied, copies
from dualcast_cupy._driver import PackedLaunch
from dualcast_cupy._workspace import laid_out

#: Fewer commands than this are queued as quickly one by one.
_WORTH_A_GRAPH = 4
#: The bytes that the card copies in the time that a launch, or the update of a node, takes.
_BYTES_PER_LAUNCH = 1 << 20
#: Copying adds two nodes, which must be updated too. It pays if it spares more than this many.
_WORTH_COPYING = 4
#: The share of the card that a plan's temporaries and results may take.
_LARGEST_SHARE = 1 / 16
#: If its workspace keeps moving, a plan is made again so many times at first, and then once in so
#: many calls.
_MOST_MADE, _CALLS_FOR_ONE_MADE, _ADDRESSES_KEPT = 8, 16, 4


def compiled(plan: workgroup.LaunchPlan, card: Card) -> Callable[[list[Any]], bool] | None:
    """None if the plan's arrays are too large to have all at once."""
    copied = _to_copy(plan) if len(plan.commands) >= _WORTH_A_GRAPH else None
    offsets, size = laid_out(plan, copied or ())
    results = sum(buffer.size for buffer in plan.buffers if buffer.role == "result")
    if size + results > card.bytes * _LARGEST_SHARE:
        return None
    return _CompiledPlan(_Layout(plan, offsets, copied), size, card)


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


class _Layout(NamedTuple):
    plan: workgroup.LaunchPlan
    #: The places in the workspace of the temporaries, and of the copies.
    offsets: dict[int, int]
    #: None if the plan is not to be a graph.
    copied: list[int] | None


class _CompiledPlan:
    """Finds a workspace for each call, and the graph or launches that were made for its address.

    A large one is the call's own, so nothing is kept. CuPy's pool then usually repeats the address.
    """

    def __init__(self, layout: _Layout, size: int, card: Card) -> None:
        self._layout, self._size, self._card = layout, size, card
        self._by_address: dict[int, _Launches] = {}
        #: How many more may be made. Each call earns a share of one.
        self._credit = float(_MOST_MADE)

    def __call__(self, memories: list[Any]) -> bool:
        card, self._credit = self._card, min(self._credit + 1 / _CALLS_FOR_ONE_MADE, _MOST_MADE)
        block = card.workspace if self._size <= WORKSPACE_BYTES else card.allocate(self._size)
        if self._credit < 1 and block.ptr not in self._by_address:
            return False
        try:
            launches = self._by_address.get(block.ptr) or self._made(block.ptr)
            card.queue("run a kernel", launches.queue, memories)
        except BackendError as error:
            self._credit, self._by_address = -math.inf, {}
            text = f"a compiled call's kernels are now launched one by one: {error.cause}"
            warnings.warn(text, PerformanceWarning, stacklevel=1)
            return False
        return True

    def _made(self, address: int) -> _Launches:
        kind = _Launches if self._layout.copied is None else _Graph
        made, recent = kind(self._layout, address, self._card), [*self._by_address.items()]
        self._by_address = dict([*recent[1 - _ADDRESSES_KEPT :], (address, made)])
        self._credit -= 1
        return made


class _Address(NamedTuple):
    """Stands for memory that it does not keep alive."""

    ptr: int


class _Launches:
    """Queues the commands one by one."""

    def __init__(self, layout: _Layout, workspace: int, card: Card) -> None:
        plan, offsets, copied = layout
        #: The memory of each buffer that stays where it is.
        self._fixed = {n: x.memory for n, x in enumerate(plan.buffers) if x.role == "constant"}
        self._fixed |= {number: _Address(workspace + offset) for number, offset in offsets.items()}

        def copying(role: str) -> list[PackedLaunch]:
            those = [n for n in copied or () if plan.buffers[n].role == role]
            places = [Copied(n, plan.buffers[n].size, offsets[n]) for n in those]
            return [*copies(places, workspace, card, out=role == "result")]

        self._steps = [*copying("input"), *map(self._packed, plan.commands), *copying("result")]

    def _packed(self, command: Any) -> PackedLaunch | workgroup.LibraryCommand:
        if isinstance(command, workgroup.LibraryCommand):
            return command
        function, geometry, buffers, numbers = command
        addresses = [self._fixed[n].ptr if n in self._fixed else 0 for n in buffers]
        words = struct.pack(f"={len(buffers)}Q", *addresses) + numbers
        changing = {word: n for word, n in enumerate(buffers) if n not in self._fixed}
        return PackedLaunch(function, geometry, words, len(buffers), changing)

    def queue(self, stream: int, memories: Sequence[Any]) -> None:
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

    def __init__(self, layout: _Layout, workspace: int, card: Card) -> None:
        super().__init__(layout, workspace, card)
        graph = card.captured(functools.partial(self._capture, [0] * layout.plan.given))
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

    def queue(self, stream: int, memories: Sequence[Any]) -> None:
        addresses = [memory.ptr for memory in memories]
        for step in self._changing:
            step.update(self._handle, addresses)
        runtime.graphLaunch(self._executable, stream)
