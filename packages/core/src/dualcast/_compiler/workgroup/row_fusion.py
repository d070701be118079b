"""Fuses the kernels of a routine that make several passes over the same rows, as a softmax does.

On a GPU, the work-items that share a row then keep it in registers from the first pass to the last,
so memory is read and written once. ``printer/fused_rows.py`` prints the kernel.
"""

from __future__ import annotations

import math
from collections import Counter, deque
from collections.abc import Iterable, Set

from dualcast._compiler.workgroup.passes import Pass, RowPasses
from dualcast._compiler.workgroup.printer.fused_rows import fits
from dualcast._compiler.workgroup.printer.statements import needs_flag
from dualcast._compiler.workgroup.printer.writer import DeviceTarget
from dualcast._ir import routine
from dualcast._ir.graph import Var
from dualcast._ir.kernel import Buffer, Kernel
from dualcast._ir.routine import Address, Call, Routine, Step

#: How many other steps may lie among the passes. It keeps the search linear.
_MOST_SKIPPED = 32


class FusedCall(Call):
    """A call whose kernel only lists its buffers. ``fused`` is what it runs."""

    fused: RowPasses


def with_rows_fused(whole: Routine, target: DeviceTarget) -> Routine:
    uses = Counter([*whole.arguments, *_arrays_of(whole.body)])
    pending, done = deque(whole.body), []
    while pending:
        step = pending.popleft()
        if (group := _started(step, target)) is None:
            done.append(step)
            continue
        seen = group.extend(pending)
        if len(group.fused.passes) == 1:
            done.append(step)
            pending.extendleft(reversed(seen))
        else:
            pending.extendleft(reversed([*group.before, group.call(uses), *group.after]))
    return whole._replace(body=tuple(done))


def _arrays_of(steps: Iterable[Step]) -> list[Var]:
    """Each array, once for each step that uses it."""
    return [array for step in steps for array in routine.arrays_used((step,))]


def _is_movable(step: Step) -> bool:
    """A check stays in its place, and so does what was fused before."""
    return isinstance(step, routine.Product) or (type(step) is Call and not needs_flag(step.kernel))


def _started(step: Step, target: DeviceTarget) -> _Group | None:
    """A group starts with a kernel that reduces each of its rows."""
    if not isinstance(step, Call) or not _is_movable(step) or not step.kernel.rows:
        return None
    rows, length = math.prod(step.kernel.rows), step.kernel.length
    first = Pass.of(step, rows, length)
    if first is None or "row" not in map(first.total_of, first.reductions()):
        return None
    fused = RowPasses(rows, length, (first,))
    return _Group(fused, target) if fits(fused, target) else None


class _Footprint:
    """The arrays that some steps use, and those that they write."""

    def __init__(self, *steps: Step) -> None:
        self.used, self.written = set(_arrays_of(steps)), routine.arrays_written(steps)

    def add(self, other: _Footprint) -> None:
        self.used |= other.used
        self.written |= other.written

    def commutes_with(self, other: _Footprint) -> bool:
        return self.written.isdisjoint(other.used) and self.used.isdisjoint(other.written)


class _Group:
    """The passes so far, and the steps among them, which move to ``before`` or ``after`` them."""

    def __init__(self, fused: RowPasses, target: DeviceTarget) -> None:
        self.fused, self._target = fused, target
        self.before: list[Step] = []
        self.after: list[Step] = []
        self._own, self._later = _Footprint(fused.passes[0].call), _Footprint()

    def extend(self, pending: deque[Step]) -> list[Step]:
        """Takes steps for as long as they can be sorted so, and gives those that it took."""
        seen = []
        while pending and _is_movable(pending[0]):
            if len(self.before) + len(self.after) == _MOST_SKIPPED:
                break
            seen.append(step := pending.popleft())
            footprint = _Footprint(step)
            is_free = footprint.commutes_with(self._later)
            is_related = not footprint.used.isdisjoint(self._own.used)
            if is_free and is_related and (fused := self._with(step, footprint.written)):
                self.fused = fused
                self._own.add(footprint)
            elif is_free and footprint.commutes_with(self._own):
                self.before.append(step)
            else:
                self.after.append(step)
                self._later.add(footprint)
        return seen

    def _with(self, step: Step, written: Set[Var]) -> RowPasses | None:
        """The passes with this one after them, if it needs nothing of another row's."""
        rows, length, passes = self.fused
        new = Pass.of(step, rows, length) if isinstance(step, Call) else None
        if new is None or not written.isdisjoint(self._own.used):
            return None
        at_hand = set(self.fused.own_results())
        for load, access in new.loads():
            if access.array in self._own.written and (load.subscripts or access not in at_hand):
                return None
        fused = RowPasses(rows, length, (*passes, new))
        return fused if fits(fused, self._target) else None

    def call(self, uses: Counter[Var]) -> FusedCall:
        """An array that only these passes use is never stored."""
        passes, written = self.fused.passes, self._own.written
        inside = Counter(_arrays_of(each.call for each in passes))
        private = {x.array for x in self.fused.own_results()}
        arrays = [x for x, count in inside.items() if x not in private or count < uses[x]]
        for array in arrays:
            uses[array] -= inside[array] - 1
        buffers = tuple(Buffer(array.dtype, array in written) for array in arrays)
        outline = Kernel(buffers, (self.fused.rows,), self.fused.length, (), (), self.fused.cost())
        call = FusedCall(outline, tuple(map(Address, arrays)))
        call.fused = self.fused
        return call
