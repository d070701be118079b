"""The abstract interpreter's worklist, which runs a function once for all elements together.

It takes the pending states with the lowest instruction index, merges them, and runs one basic
block. CPython lays code out so that both sides of a branch come before their join. Loops have the
only backward jumps, and each is handled as a unit.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from types import CodeType

from dualcast._base.bytecode.decode import LoopSpan, decode
from dualcast._base.bytecode.versions import SUPPORTED, THIS_PYTHON
from dualcast._base.errors import DualcastError
from dualcast._base.libraries import NOT_BLAMED_BY_LIFTER, module_of, top_package
from dualcast._python.values import prelude
from dualcast._python.values.context import LiftContext, PathEnded
from dualcast._python.values.models import CannotLift, Item, Outside, PendingCall
from dualcast._python.values.states import CallFrame, PathState, merged

_DEEPEST_CALL = 64
_MOST_BLOCKS = 20_000
#: What an operation on models raises where Python's would, or on operands that it does not handle.
UNEXPECTED = TypeError, ValueError, LookupError, AttributeError, ArithmeticError, DualcastError


class Machine(ABC):
    """The control flow of a lift. What calls, loops and instructions do is left to a subclass."""

    def __init__(self, cx: LiftContext) -> None:
        if not SUPPORTED:
            raise CannotLift(f"the lifter has not been tested on {THIS_PYTHON}")
        self.cx = cx
        #: How many copies of the current code the enclosing unrolled loops make.
        self.copies = 1
        #: How many loops the current code is in.
        self.nesting = 0
        self._blocks = 0

    @abstractmethod
    def dispatch(self, state: PathState, call: PendingCall, /) -> Item: ...

    @abstractmethod
    def run_loop(
        self, frame: CallFrame, loop: LoopSpan, entry: PathState, /
    ) -> list[PathState]: ...

    @abstractmethod
    def run_block(self, frame: CallFrame, state: PathState, /) -> list[PathState]: ...

    def call(self, state: PathState, call: Item) -> list[PathState]:
        """The outcomes of a :class:`PendingCall`: states with only the result on their stack.

        There are several if the results cannot merge, and none if every element raises. Anything
        but a ``PendingCall`` is its own outcome.
        """
        self.cx.path = state.path
        try:
            while isinstance(call, PendingCall):
                call = self.dispatch(state, call)
        except PathEnded:
            return []
        return call if isinstance(call, list) else [state.returning(call)]

    def result_of(self, state: PathState, call: Item) -> Item:
        """The one result of a call. Its path and closure cells are copied into the state."""
        outcomes = self.call(state, call)
        if not outcomes:
            raise PathEnded
        if len(outcomes) > 1:
            raise CannotLift("it builds a sequence whose length or types depend on the element")
        self.cx.path = state.path = outcomes[0].path
        state.nonlocals = outcomes[0].nonlocals
        return outcomes[0].stack[0]

    def enter(
        self,
        caller: PathState,
        code: CodeType,
        owner: Outside,
        variables: Sequence[Item],
        step: Item = None,
    ) -> list[PathState]:
        """Run a code object, and give its outcomes."""
        module = module_of(owner.object)
        users = top_package(module) not in NOT_BLAMED_BY_LIFTER
        frame = CallFrame(decode(code), owner, users, step, frozenset(caller.nonlocals))
        start = PathState(caller.path, 0, list(variables), [], caller.nonlocals.copy())
        self.cx.callers.append(self.cx.location)
        try:
            return self._run_frame(frame, start)
        except CannotLift as refusal:
            if refusal.where is None and users:
                refusal.where = self.cx.where()
            elif refusal.where is None and module != prelude.__name__:
                refusal.reason = f"it calls {module}.{code.co_qualname}, which cannot be fused"
                if isinstance(refusal.__cause__, DualcastError):
                    refusal.reason += f": {refusal.__cause__.cause}"
            raise
        finally:
            self.cx.location = self.cx.callers.pop()

    def _run_frame(self, frame: CallFrame, start: PathState) -> list[PathState]:
        program = frame.program
        if frame.users:
            self.cx.location = program.code, program.handler_line or program.code.co_firstlineno
        if program.handler_line is not None:
            raise CannotLift("it has a try or with statement")
        if len(self.cx.callers) > _DEEPEST_CALL:
            raise CannotLift("it recurses too deeply, or to a depth that depends on the element")
        try:
            return merged(self.cx, self.run(frame, start, LoopSpan(-1, program.end - 1)))
        except UNEXPECTED as error:
            # Python would most likely raise too, and the sequential strategy will show how.
            cause = error.cause if isinstance(error, DualcastError) else str(error)
            raise CannotLift(f"it cannot be traced: {cause}") from error

    def run(self, frame: CallFrame, start: PathState, region: LoopSpan) -> list[PathState]:
        """Run a state until all its successors have left a region or are back at its head."""
        pending: dict[int, list[PathState]] = {start.index: [start]}
        left: list[PathState] = []
        while pending:
            index = min(pending)
            loop = frame.program.loops.get(index)
            for state in self.met(frame, pending.pop(index)):
                if loop is not None and loop != region:
                    moved = self.run_loop(frame, loop, state)
                else:
                    moved = self._block(frame, state)
                for after in moved:
                    inside = region.head < after.index <= region.end
                    (pending.setdefault(after.index, []) if inside else left).append(after)
        return left

    def met(self, frame: CallFrame, states: list[PathState]) -> list[PathState]:
        """Merge states that are at one instruction, ignoring their dead variables."""
        for state in states:
            if state.variables:
                state.forget(frame)
        return merged(self.cx, states)

    def _block(self, frame: CallFrame, state: PathState) -> list[PathState]:
        self._blocks += 1
        if self._blocks > _MOST_BLOCKS:
            raise CannotLift("it is too long once its loops are unrolled and its calls inlined")
        try:
            return self.run_block(frame, state)
        except PathEnded:
            return []
