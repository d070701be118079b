"""Spares the kernel that clears -0.0 after a library's product, by doing that in its readers.

-0.0 marks a selection zero, and a library leaves the sign of a zero unspecified. ``x + 0.0`` is
``x`` for any other value, and to another product the sign does not matter.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Set
from typing import NamedTuple

from dualcast._base.types import type_of
from dualcast._ir import kernel as ir
from dualcast._ir import routine
from dualcast._ir.graph import Var
from dualcast._ir.routine import Call, Loop, Product, Routine, Step, Steps


def private_products(whole: Routine) -> set[Var]:
    """The temporaries that one product fills, and that no step reads by another name."""
    cursors = routine.cursors_in(whole.body)
    shared = {*whole.arguments, *(c.array for c in cursors), *(c.start.array for c in cursors)}
    leaves = [*routine.leaves(whole.body)]
    writers = Counter(at.array for step in leaves for at in routine.written(step))
    results = {step.out.array for step in leaves if isinstance(step, Product)}
    return {array for array in results - shared if writers[array] == 1}


class SignClearing(NamedTuple):
    """A visitor that rewrites steps, so that kernels add 0.0 to their loads from ``arrays``."""

    arrays: Set[Var]

    def steps(self, steps: Steps) -> Steps:
        return tuple(routine.visit(steps, self))

    def loop(self, loop: Loop) -> Step:
        return loop._replace(body=self.steps(loop.body), last=loop.last and self.steps(loop.last))

    def leaf(self, step: routine.Leaf) -> Step:
        return step._accept(self)

    def call(self, call: Call) -> Step:
        return _clearing(call, {i for i, at in enumerate(call.buffers) if at.array in self.arrays})

    def product(self, product: Product) -> Step:
        return product


def _clearing(call: Call, buffers: Set[int]) -> Call:
    def cleared(s: ir.Statement) -> Iterator[ir.Statement]:
        if isinstance(s, ir.Load) and s.buffer in buffers:
            yield s._replace(out=(raw := Var(type_of(s.out))))
            yield ir.Compute(s.out, "add", (raw, s.out.dtype.type(0)))
        else:
            yield s

    return call._replace(kernel=ir.rewritten(call.kernel, cleared)) if buffers else call
