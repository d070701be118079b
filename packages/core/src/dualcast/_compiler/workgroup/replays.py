"""Records a compiled call as a plan, and replays it on other arrays of the same layouts."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextvars import copy_context
from typing import Any

from dualcast._base.errors import BackendError
from dualcast._compiler.workgroup.device import DeviceDriver, Strided
from dualcast._compiler.workgroup.plans import (
    KernelCommand,
    LaunchPlan,
    NotRecordableError,
    Placeholder,
    Recorder,
    recorder,
)
from dualcast._compiler.workgroup.recipe_launch import Flags

_Run = Callable[[list[Strided]], list[Strided]]


def recorded(
    run: _Run, arrays: Sequence[Strided], backend: DeviceDriver, device: Any, flags: Flags
) -> PlanReplay | None:
    """None if ``run`` cannot be replayed."""
    if any(step < 0 for x in arrays for step in x.steps):
        return None
    noted, inputs = Recorder(), [Placeholder(_reach(x)) for x in arrays]
    stand_ins = [
        Strided(memory, device, x.shape, x.dtype, x.strides, x.offset)
        for memory, x in zip(inputs, arrays)
    ]
    context = copy_context()  # so that no exception can leave the recorder set
    context.run(recorder.set, noted)
    try:
        outs = context.run(run, stand_ins)
    except NotRecordableError:
        return None
    plan, places = noted.plan(inputs, [x.memory for x in outs])
    return PlanReplay(plan, stand_ins, [*zip(places, outs)], backend, device, flags)


def _reach(x: Strided) -> int:
    """The bytes from the start of an array's memory to the end of its last element."""
    last = x.offset + sum((n - 1) * step for n, step in zip(x.shape, x.steps))
    return 0 if 0 in x.shape else (last + 1) * x.dtype.itemsize


class PlanReplay:
    """Has the plan run, reads its error flag if it has one, and gives its results."""

    def __init__(
        self,
        plan: LaunchPlan,
        inputs: Sequence[Strided],
        outputs: Sequence[tuple[int, Strided]],
        backend: DeviceDriver,
        device: Any,
        flags: Flags,
    ) -> None:
        self._allocate, self._device = backend.allocate, device
        self._compiled = backend.compile_plan(plan, device)
        self._one_by_one = _LaunchList(plan, backend, device)
        self._layouts = [(x.strides, x.offset) for x in inputs]
        self._sizes = [buffer.size for buffer in plan.buffers if buffer.role == "result"]
        self._flags = flags if any(buffer.role == "flag" for buffer in plan.buffers) else None
        self._outputs = [
            (number, plan.buffers[number].memory, (device, x.shape, x.dtype, x.strides, x.offset))
            for number, x in outputs
        ]

    def __call__(self, arrays: Sequence[Strided]) -> Any:
        """The results; None if a check failed; or ``NotImplemented`` for other layouts."""
        if [(x.strides, x.offset) for x in arrays] != self._layouts or recorder.get():
            return NotImplemented
        inputs = [x.memory for x in arrays]
        if self._flags is None:
            memories = self._at_once(inputs, []) or self._one_by_one(inputs, [])
        else:
            flag, limit = self._flags.take()
            last = [flag.memory]
            memories = self._at_once(inputs, last) or self._one_by_one(inputs, last)
            if self._flags.is_raised(flag, limit):
                return None
        return [
            Strided(memories[number] if constant is None else constant, *layout)
            for number, constant, layout in self._outputs
        ]

    def _at_once(self, inputs: list[Any], flag: list[Any]) -> list[Any] | None:
        """By the backend, which needs all results from the start. If memory is short, None."""
        if self._compiled is None:
            return None
        allocate, device = self._allocate, self._device
        try:
            memories = inputs + [allocate(size, device) for size in self._sizes] + flag
            return memories if self._compiled(memories) else None
        except BackendError:
            return None


class _LaunchList:
    """Queues a plan's commands one by one, and gives the memory of its buffers.

    Memory is allocated for its first use, and a temporary's is dropped after its last.
    """

    def __init__(self, plan: LaunchPlan, backend: DeviceDriver, device: Any) -> None:
        self._backend, self._device = backend, device
        self._rest = [buffer.memory for buffer in plan.buffers[plan.given :]]
        lifetimes = zip(plan.commands, plan.lifetimes(), plan.lifetimes("result"))
        self._steps = [
            ([(number, plan.buffers[number].size) for number in new + filled], command, dead)
            for command, (new, dead), (filled, _) in lifetimes
        ]
        used = {number for command in plan.commands for number in command.buffers}
        results = [(n, x.size) for n, x in enumerate(plan.buffers) if x.role == "result"]
        #: No command fills a result without elements.
        self._results = [0 if number in used else size for number, size in results]

    def __call__(self, inputs: list[Any], flag: list[Any]) -> list[Any]:
        backend, device = self._backend, self._device
        results = [size and backend.allocate(size, device) for size in self._results]
        memories = inputs + results + flag + self._rest
        for new, command, dead in self._steps:
            for number, size in new:
                memories[number] = backend.allocate(size, device)
            arguments = [memories[number] for number in command.buffers]
            if isinstance(command, KernelCommand):
                arguments += [command.numbers] if command.numbers else []
                backend.launch(command.function, command.geometry, arguments, device)
            else:
                command.work(*arguments)
            for number in dead:
                memories[number] = None
        return memories
