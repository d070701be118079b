"""Runs a scan of elementwise steps as one kernel with a work-item for each *member*.

That is an ensemble, or any scan in which each element of the carry needs only its own past. The
carry stays in registers, no work-item waits for another, and neighbours take neighbouring elements
of each step's inputs and outputs.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from dualcast._compiler.workgroup.passes import Access, Pass
from dualcast._compiler.workgroup.printer.accesses import Accesses, PassElements
from dualcast._compiler.workgroup.printer.statements import StatementPrinter, flagging, needs_flag
from dualcast._compiler.workgroup.printer.writer import (
    WARP,
    CWriter,
    DeviceTarget,
    c_type,
    ceil_div,
    power_of_two,
    stored_type,
)
from dualcast._compiler.workgroup.recipes import Recipe
from dualcast._ir import routine
from dualcast._ir.graph import Var
from dualcast._ir.routine import Address, Call, Loop, Routine


class _SharedElementsError(Exception):
    """One member would need what another computes."""


def by_members(whole: Routine, target: DeviceTarget) -> Recipe | None:
    """A recipe for the routine's arguments. None unless it is such a scan."""
    calls = [step for step in routine.leaves(whole.body) if isinstance(step, Call)]
    members = max(math.prod(call.kernel.rows) * call.kernel.length for call in calls)
    limits = target.limits
    if 8 * (len(whole.arguments) + 2) > limits.argument_bytes:
        return None
    # Small groups spread a small ensemble over the compute units.
    size = min(max(power_of_two(members // limits.compute_units), WARP), limits.group_size)
    w = CWriter(target._replace(limits=limits._replace(group_size=size)))
    recipe = Recipe(target, len(whole.arguments))
    recipe.has_flag = any(needs_flag(call.kernel) for call in calls)
    try:
        _MemberKernel(w, whole, members, recipe.has_flag)
    except _SharedElementsError:
        return None
    arrays = [*range(len(whole.arguments)), *[-1] * recipe.has_flag]
    recipe.calls.append((w.finish(ceil_div(members, w.group_size)), arrays))
    return recipe


class _MemberKernel:
    """Prints the kernel. A member is a ``row``, and every value that it writes is a register."""

    def __init__(self, w: CWriter, whole: Routine, members: int, has_flag: bool) -> None:
        self._w, self._members, self._has_flag = w, members, has_flag
        self._written = routine.arrays_written(whole.body)
        pointers = {
            var: w.array(f"array{i}", var.dtype, var in self._written)
            for i, var in enumerate(whole.arguments)
        }
        self._accesses = Accesses(w, pointers)
        #: What the cursors of a carry's two halves stand for, since registers cannot alternate.
        self._halves: dict[Var, Address] = {}
        #: The one way in which each array, or half of a pair, is written.
        self._results: dict[Address, Access] = {}
        with flagging(w, has_flag):
            w.let("row", f"(idx){w.group_id} * {w.group_size} + {w.local_id}")
            w.line(f"if (row >= {w.number('members', members)}) return;")
            for step in whole.body:
                if isinstance(step, Loop):
                    self._loop(step)
                else:
                    self._call(self._pass(step))

    def _pass(self, step: routine.Step) -> Pass:
        """A call on scalars is made by every member."""
        if not isinstance(step, Call):
            raise _SharedElementsError
        step = step._replace(buffers=tuple(map(self._resolved, step.buffers)))
        found = Pass.of(step, self._members, 1) or Pass.of(step, 1, 1)
        if found is None or found.reductions():
            raise _SharedElementsError
        return found

    def _resolved(self, at: Address) -> Address:
        half = self._halves.get(at.array)
        return at if half is None else Address(half.array, half.offset + at.offset)

    def _call(self, each: Pass) -> None:
        w, accesses, kernel = self._w, self._accesses, each.call.kernel
        for load, access in each.loads():
            if access.array in self._written and (load.subscripts or access not in accesses.kept):
                raise _SharedElementsError
        results = [*each.own_results()]
        for access in results:
            self._keep_result(access)
        with w.block(""):
            statements = StatementPrinter(PassElements(accesses, each), lambda *_: None)
            statements.block(kernel.prologue + kernel.body)
        for access in results:
            if access.array in accesses.pointers:
                once = "" if access.rows else "if (row == 0) "
                w.line(f"{once}{accesses.in_memory(access)} = {accesses.element(access)};")

    def _keep_result(self, access: Access) -> None:
        """Two ways of writing one array might give an element to two members."""
        assert access.array
        is_pair = any(half.array is access.array for half in self._halves.values())
        place = Address(access.array, access.offset if is_pair else 0)
        if self._results.setdefault(place, access) != access:
            raise _SharedElementsError
        self._accesses.keep(access)

    def _loop(self, loop: Loop) -> None:
        w, accesses = self._w, self._accesses
        moving = {c.array: c for c in loop.cursors if not c.alternates}
        if loop.parallel or any(c.start.array not in accesses.pointers for c in moving.values()):
            raise _SharedElementsError
        self._halves = {c.array: c.start for c in loop.cursors if c.alternates}
        for array, start, step, _ in moving.values():
            w.reaches(2 * abs(step))
            kind = "const " * (array not in self._written) + stored_type(array.dtype)
            first = f"{accesses.pointers[start.array]} + {accesses.number(start.offset)}"
            name = accesses.pointers[array] = f"cursor{len(accesses.pointers)}"
            w.line(f"{w.dialect.global_pointer}{kind}* {name} = {first};")
        passes = [*map(self._pass, loop.body)]
        streamed = self._streamed(passes, moving)
        self._fetch(streamed, {})
        trips = w.number("trip_count", loop.trips)
        with w.loop("trip", 0, trips + " && !stopped" * self._has_flag):
            w.line(*(f"{accesses.kept[x]} = next_{accesses.kept[x]};" for x in streamed))
            with w.when(f"trip + 1 < {trips}"):
                self._fetch(streamed, {array: c.step for array, c in moving.items()})
            for each in passes:
                self._call(each)
            self._swap_halves()
            w.line(
                *(
                    f"{accesses.pointers[x]} += {accesses.number(c.step)};"
                    for x, c in moving.items()
                )
            )
        with w.when(f"{trips} & 1"):  # the halves are then where memory would have them
            self._swap_halves()

    def _streamed(self, passes: Sequence[Pass], moving: dict[Var, routine.Cursor]) -> list[Access]:
        """A step's inputs, which are loaded during the step before it."""
        loads = (access for each in passes for s, access in each.loads() if not s.subscripts)
        found = [*dict.fromkeys(x for x in loads if x.array in moving.keys() - self._written)]
        for access in found:
            self._accesses.keep(access, "next_")
        return found

    def _fetch(self, streamed: Sequence[Access], steps: dict[Var, int]) -> None:
        accesses = self._accesses
        for access in streamed:
            ahead = [accesses.number(steps[access.array])] if access.array in steps else []
            self._w.line(f"next_{accesses.kept[access]} = {accesses.in_memory(access, *ahead)};")

    def _swap_halves(self) -> None:
        kept = self._accesses.kept
        for pair in dict.fromkeys(half.array for half in self._halves.values()):
            halves = [access for access in kept if access.array is pair]
            if len(halves) != 2 or halves[0].rows != halves[1].rows:
                raise _SharedElementsError
            a, b = kept[halves[0]], kept[halves[1]]
            self._w.line(f"{{ const {c_type(pair.dtype)} old = {a}; {a} = {b}; {b} = old; }}")
