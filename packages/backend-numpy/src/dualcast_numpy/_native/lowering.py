"""Lowers a routine's kernels and products to tasks, and hoists loop-invariant packing."""

from __future__ import annotations

import math
from collections.abc import Hashable
from typing import NamedTuple

import numpy as np

from dualcast.extend import ArrayType, Kernel, Var, kernel, nest, routine
from dualcast_numpy._native import tiling
from dualcast_numpy._native.builder import IRFunction
from dualcast_numpy._native.emit import emit
from dualcast_numpy._native.inlining import inlined
from dualcast_numpy._native.jit import CpuTarget
from dualcast_numpy._native.nests.escapes import Escapes
from dualcast_numpy._native.nests.function import native_nest
from dualcast_numpy._native.steps import (
    ENDLESS,
    Control,
    NativeNest,
    Step,
    Task,
    bodies,
    temporary,
    visit,
    with_bodies,
)
from dualcast_numpy._pool import LINE

_Leaf = routine.Call | routine.Product


class _LoopScope(NamedTuple):
    """A control step whose bodies are being lowered."""

    #: The arrays that its trips move or write to.
    changing: set[Var]
    #: The lowered steps before it, to which invariant work is appended.
    ahead: list[Step]
    trips: int


class Lowering:
    """The leaf visitor of this backend. It treats all control steps alike."""

    def __init__(self, target: CpuTarget) -> None:
        self.target = target
        self.escapes = Escapes()
        self.scopes: list[_LoopScope] = []
        #: The array that each cursor moves over.
        self.roots: dict[Var, Var] = {}
        #: The emitted code, by the structure of its kernel and tiling.
        self.written: dict[Hashable, tuple[IRFunction, list[int]]] = {}

    def steps(self, steps: routine.Steps) -> list[Step]:
        lowered: list[Step] = []
        for step in steps:
            if isinstance(step, _Leaf):
                lowered += visit(step, self)
            elif isinstance(step, routine.Nest):
                lowered.append(self.nest(step, lowered))
            else:
                control = self.control(step, lowered)
                lowered.append(inlined(control, self.repeats()))
        return lowered

    def repeats(self) -> int:
        """How often the loops around here run a step."""
        return math.prod(scope.trips for scope in self.scopes)

    def root(self, array: Var) -> Var:
        return self.roots.get(array, array)

    def control(self, step: Control, ahead: list[Step]) -> Control:
        """The step with its bodies lowered. Work that is invariant in them goes to ``ahead``."""
        self.scopes.append(_LoopScope(self.changing((step,)), ahead, step.trips))
        lowered = [self.steps(body) for body in bodies(step)]
        self.scopes.pop()
        return with_bodies(step, *lowered)

    def nest(self, step: routine.Nest, ahead: list[Step]) -> NativeNest:
        cursors = {cursor.array: cursor.array for cursor in step.cursors}
        self.roots |= cursors
        runs = {s.body: times for s, times in nest.walk(step.code) if isinstance(s, nest.Run)}
        lowered = []
        for i, body in enumerate(step.bodies):
            self.scopes.append(_LoopScope(self.changing(body).union(cursors), ahead, runs[i]))
            lowered.append(self.steps(body))
            self.scopes.pop()
        return native_nest(step, lowered, self.escapes)

    def changing(self, steps: routine.Steps) -> set[Var]:
        """The arrays that these steps move or write to."""
        inside = list(routine.walk(steps))
        cursors = [c for each in inside if not isinstance(each, _Leaf) for c in each.cursors]
        for cursor in cursors:
            self.roots[cursor.array] = self.root(cursor.start.array)
        changing = {self.root(at.array) for each in inside for at in routine.written(each)}
        return changing | {cursor.array for cursor in cursors}

    def call(self, step: routine.Call) -> list[Step]:
        program, buffers = step.kernel, list(step.buffers)
        outputs = routine.written(step)
        aligned = all(a.array not in self.roots and not a.offset % LINE for a in outputs)
        tiles = tiling.choose(program, self.target.lanes, aligned, self.repeats())
        function, numbers = self.code(program, tiles)
        loops = any(isinstance(s, kernel.While) for s in kernel.walk(program.body))
        work = ENDLESS if loops else math.prod(tiles.shape) * program.cost
        afterwards = []
        # A reduction that spans several tiles leaves their results, to be combined in order.
        for s in program.body:
            if isinstance(s, kernel.Reduce):
                size, copies, _ = tiles.partials(s.at)
                if copies > 1:
                    parts = temporary(copies * size, s.value.dtype)
                    combine = routine.Call(_combining(s, copies, size), (parts, buffers[s.buffer]))
                    afterwards += self.call(combine)
                    buffers[s.buffer] = parts
        return [Task(function, numbers, math.prod(tiles.counts), work, tuple(buffers)), *afterwards]

    def code(self, program: Kernel, tiles: tiling.KernelTiling) -> tuple[IRFunction, list[int]]:
        """Repeated layers have equal kernels, and comparing is quicker than emitting again."""
        key = _structure((program, tiles), {})
        if key not in self.written:
            self.written[key] = emit(program, tiles, self.target.has_masks)
        return self.written[key]

    def invariant_in(self, array: Var) -> list[_LoopScope]:
        """The innermost loops in all of which an array is invariant, outermost first."""
        count = len(self.scopes)
        while count and self.scopes[count - 1].changing.isdisjoint((array, self.root(array))):
            count -= 1
        return self.scopes[count:]

    def product(self, step: routine.Product) -> list[Step]:
        from dualcast_numpy._native import products  # so that a start without products is quick

        around = [self.invariant_in(operand.array) for operand in (step.a, step.b)]
        uses = [math.prod(scope.trips for scope in scopes) for scopes in around]
        steady = None if max(uses) == 1 else int(uses[1] >= uses[0])
        prepare, run = products.lower(step, self.target, steady)
        if steady is not None:
            around[steady][0].ahead.extend(prepare)
        return [*run]


def _structure(item: Hashable, registers: dict[Var, int]) -> Hashable:
    """Equal for statements that differ only in which variables are their registers."""
    if isinstance(item, tuple):
        return type(item), *[_structure(part, registers) for part in item]
    if isinstance(item, Var):
        return registers.setdefault(item, len(registers)), item.dtype.str
    if isinstance(item, np.generic):  # by its bits, since 0.0 equals -0.0
        return item.tobytes(), item.dtype.str
    return item


def _combining(reduction: kernel.Reduce, copies: int, size: int) -> Kernel:
    """The kernel that reduces ``copies`` rows of ``size`` partial results."""
    dtype = reduction.value.dtype
    value = Var(ArrayType((), dtype))
    rows, length = ((copies,), size) if size > 1 else ((), copies)
    read, written = ((size, 1), (0, 1)) if size > 1 else ((1,), (0,))
    body = (
        kernel.Load(value, 0, kernel.Affine(0, read)),
        kernel.Reduce(reduction.op, 1, kernel.Affine(0, written), value),
    )
    buffers = kernel.Buffer(dtype, written=False), kernel.Buffer(dtype, written=True)
    return Kernel(buffers, rows, length, (), body, 4)
