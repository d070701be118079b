"""Plans: the launches of a compiled call as a flat list, recorded once and then replayed.

To record one, the call is run on placeholders. Nothing is allocated or queued meanwhile: each
launch is only noted, with the placeholders that it takes.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any, Literal, NamedTuple, TypeAlias

from dualcast._compiler.workgroup.device import Geometry

#: A longer plan would take more time and memory to keep than it saves.
_MOST_COMMANDS = 1 << 14


class KernelCommand(NamedTuple):
    """A launch. Its arguments are some of the plan's buffers, and then the struct, if any."""

    function: Any
    geometry: Geometry
    buffers: tuple[int, ...]
    numbers: bytes


class LibraryCommand(NamedTuple):
    """What a backend gave to ``enqueue``: ``work`` takes the memory of these buffers."""

    work: Callable[..., None]
    buffers: tuple[int, ...]


Command: TypeAlias = KernelCommand | LibraryCommand


class PlanBuffer(NamedTuple):
    """A block of memory. Commands only read an input or a constant, and fill a result."""

    role: Literal["input", "result", "flag", "constant", "temporary"]
    #: How many bytes from its start may be used. 0 for a constant.
    size: int
    #: That of a constant.
    memory: Any = None


class LaunchPlan(NamedTuple):
    """Commands that run in order. A replay is given the memory of the first ``given`` buffers."""

    commands: tuple[Command, ...]
    buffers: tuple[PlanBuffer, ...]
    given: int

    def lifetimes(self, role: str = "temporary") -> list[tuple[list[int], list[int]]]:
        """For each command, the buffers of this role that it is the first to use, and the last."""
        first: dict[int, int] = {}
        last: dict[int, int] = {}
        for position, command in enumerate(self.commands):
            for number in command.buffers:
                if self.buffers[number].role == role:
                    first.setdefault(number, position)
                    last[number] = position
        found: list[tuple[list[int], list[int]]] = [([], []) for _ in self.commands]
        for number, position in first.items():
            found[position][0].append(number)
            found[last[number]][1].append(number)
        return found


class NotRecordableError(Exception):
    """The call reads from the device, leaves a result on the host, or makes too many launches."""


class Placeholder:
    """Stands for a block of memory while a plan is recorded."""

    def __init__(self, size: int) -> None:
        self.size = size


class Recorder:
    """Notes commands. Until :meth:`plan` numbers them, their buffers are memory objects."""

    def __init__(self) -> None:
        self._commands: list[Any] = []
        #: The one error flag of all kernels that need one.
        self.flag: Placeholder | None = None

    def launch(self, function: Any, geometry: Geometry, arguments: Any, device: Any) -> None:
        numbers = arguments.pop() if type(arguments[-1]) is bytes else b""
        self.note(KernelCommand(function, geometry, tuple(arguments), numbers))

    def note(self, command: Command) -> None:
        if len(self._commands) == _MOST_COMMANDS:
            raise NotRecordableError
        self._commands.append(command)

    def plan(
        self, inputs: Sequence[Placeholder], outputs: Sequence[Any]
    ) -> tuple[LaunchPlan, list[int]]:
        """The plan, and the number of each output's buffer.

        The buffers start with the inputs, the results and the flag, in that order.
        """
        buffers: list[PlanBuffer] = []
        numbers: dict[int, int] = {}

        def number(memory: Any, role: Any = "temporary") -> int:
            if id(memory) not in numbers:
                numbers[id(memory)] = len(buffers)
                is_real = type(memory) is not Placeholder
                buffers.append(
                    PlanBuffer("constant", 0, memory) if is_real else PlanBuffer(role, memory.size)
                )
            return numbers[id(memory)]

        for role, memories in ("input", inputs), ("result", outputs), ("flag", [self.flag]):
            for memory in memories:
                if type(memory) is Placeholder:
                    number(memory, role)
        given = len(buffers)
        commands = tuple(c._replace(buffers=tuple(map(number, c.buffers))) for c in self._commands)
        places = [*map(number, outputs)]
        return LaunchPlan(commands, tuple(buffers), given), places


#: Set in the context in which a plan is being recorded.
recorder: ContextVar[Recorder | None] = ContextVar("recorder", default=None)
