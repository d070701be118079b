"""Runs a plan: its launches and unfused nodes, on a list of slots that hold the live values."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from dualcast._backend.places import Place, fits_any_device
from dualcast._backend.protocol import KernelBackend, Launch, launches_loops, runs_routines
from dualcast._backend.registry import op_for
from dualcast._base.types import Shape, Value, type_of
from dualcast._compiler.fusion.fuse import FusionPlan, KernelGroup
from dualcast._compiler.fusion.lower import lower
from dualcast._compiler.kernel_ops import blocks, copy
from dualcast._compiler.runtime.device_scans import DeviceScan
from dualcast._compiler.runtime.python_scans import Attempt, stepped
from dualcast._compiler.runtime.replayed import Replayed, Step, only_launches, run_steps
from dualcast._compiler.runtime.routines import joined
from dualcast._engine.interpreter import interpret
from dualcast._engine.levels import evaluate
from dualcast._engine.ops.higher_order import map_, scan
from dualcast._ir.graph import Atom, Graph, Node, Var, variables
from dualcast._ir.routine import Routine


class _BoundLaunch(NamedTuple):
    arrays: Sequence[Var]
    launch: Launch


def _compiled(
    inputs: Sequence[Var],
    strides: Sequence[Shape | None],
    plan: FusionPlan,
    backend: KernelBackend,
    device: Any,
    evaluator: Callable[[Node], Attempt],
) -> list[Node | _BoundLaunch]:
    dtypes = backend.kernel_dtypes
    if runs_routines(backend):
        parts = joined(inputs, strides, plan, dtypes, evaluator=evaluator)
        return _built(parts, lambda routines: backend.compile_program(routines, device))
    place: Any = backend
    if isinstance(backend, Place) and runs_routines(place.backend):
        apart = functools.partial(_may_be_on_host, _maybe_hosted(inputs, plan))
        return _built(joined(inputs, strides, plan, dtypes, apart), place.compile_routines)
    groups = [step for step in plan.steps if isinstance(step, KernelGroup)]
    kernels = {group: lower(group, plan, dtypes) for group in groups}
    launches = iter(backend.compile_all([kernel for kernel, _ in kernels.values()], device))
    return [
        s if isinstance(s, Node) else _BoundLaunch(kernels[s][1], next(launches))
        for s in plan.steps
    ]


def _built(
    parts: Sequence[Node | Routine], build: Callable[[list[Routine]], list[Launch]]
) -> list[Node | _BoundLaunch]:
    launches = iter(build([part for part in parts if isinstance(part, Routine)]))
    return [p if isinstance(p, Node) else _BoundLaunch(p.arguments, next(launches)) for p in parts]


def _maybe_hosted(inputs: Sequence[Var], plan: FusionPlan) -> set[Atom]:
    """A device's program may find its inputs on the host, and a loop may leave results there."""
    found: set[Atom] = {*inputs}
    for step in plan.steps:
        if isinstance(step, Node) and (
            step.primitive is scan or (step.primitive.is_view and step.inputs[0] in found)
        ):
            found.update(step.outputs)
    return found


def _may_be_on_host(hosted: set[Atom], node: Node) -> bool:
    """Whether a step of a device's program may be given host values, and must leave them there."""
    if node.primitive is not copy:
        return node.primitive is not blocks and any(node.subgraphs())  # as a loop or a branch does
    (source,) = node.inputs
    return not isinstance(source, Var) or source in hosted or fits_any_device(source)


class Executable:
    """A plan, compiled for one device."""

    def __init__(
        self,
        inputs: Sequence[Var],
        strides: Sequence[Shape | None],
        plan: FusionPlan,
        backend: KernelBackend,
        compile_body: Callable[[Graph], Attempt],
    ) -> None:
        self._backend, self._device = backend, backend.devices()[0]
        self._evaluator = functools.partial(_evaluator, backend=backend, compile_body=compile_body)
        self._numbers = {var: slot for slot, var in enumerate(inputs)}
        self._start: list[Value] = [None] * len(inputs)
        parts = _compiled(inputs, strides, plan, backend, self._device, self._evaluator)
        launches = [part for part in parts if isinstance(part, _BoundLaunch)]
        self._addressed = {var for launch in launches for var in launch.arrays}
        self._quiet = any(isinstance(p, Node) and not p.primitive.is_view for p in parts)

        steps, used = [], []
        for part in parts:
            if isinstance(part, _BoundLaunch):
                atoms: Sequence[Atom] = part.arrays
                steps.append(self._kernel_step(*part))
            else:
                atoms = (*part.inputs, *part.outputs)
                steps.append(self._plain_step(part))
            used.append([self._numbers[var] for var in variables(atoms)])
        self._outputs = self._slots(plan.outputs)
        self._steps: list[tuple[Step, list[int]]] = [(step, []) for step in steps]
        last_use = {slot: position for position, slots in enumerate(used) for slot in slots}
        for slot in last_use.keys() - {*self._outputs, *range(len(inputs))}:
            self._steps[last_use[slot]][1].append(slot)
        if isinstance(backend, Place) and backend.replays:
            plain = [isinstance(p, _BoundLaunch) or only_launches(p, backend) for p in parts]
            self._steps = [*self._with_replays(plain, used, len(inputs))]
        self._rest = self._start[len(inputs) :]

    def _with_replays(
        self, plain: Sequence[bool], used: Sequence[Sequence[int]], inputs: int
    ) -> Iterator[tuple[Step, list[int]]]:
        """The steps, with one that is replayed for each run of ``plain`` ones."""
        filled = set(range(inputs))
        for is_plain, group in itertools.groupby(range(len(plain)), plain.__getitem__):
            positions = list(group)
            steps = [self._steps[i] for i in positions]
            touched = {slot for i in positions for slot in used[i]}
            if is_plain:
                dead = {slot for _, slots in steps for slot in slots}
                reads, results = sorted(touched & filled), sorted(touched - filled - dead)
                steps = [(Replayed(steps, reads, results, self._backend), sorted(dead & filled))]
            yield from steps
            filled |= touched

    def __call__(self, args: list[Value]) -> list[Value] | None:
        """The outputs for addressable arguments, or None if a check failed."""
        slots = args + self._rest
        if self._quiet:
            with np.errstate(all="ignore"):  # both sides of a select are computed
                failed = run_steps(self._steps, slots)
        else:
            failed = run_steps(self._steps, slots)
        return None if failed else [slots[slot] for slot in self._outputs]

    def _slots(self, atoms: Sequence[Atom]) -> list[int]:
        slots = []
        for atom in atoms:
            slot = len(self._start)
            if isinstance(atom, Var):
                slot = self._numbers.setdefault(atom, slot)
            if slot == len(self._start):
                self._start.append(None if isinstance(atom, Var) else atom)
            slots.append(slot)
        return slots

    def _kernel_step(self, arrays: Sequence[Var], launch: Launch) -> Step:
        new = [var for var in arrays if var not in self._numbers]
        fresh = [(slot, var.shape, var.dtype) for slot, var in zip(self._slots(new), new)]
        buffers, empty, device = self._slots(arrays), self._backend.empty, self._device

        def step(slots: list[Value]) -> bool:
            for slot, shape, dtype in fresh:
                slots[slot] = empty(shape, dtype, device)
            return launch([slots[slot] for slot in buffers])

        return step

    def _plain_step(self, node: Node) -> Step:
        run = self._evaluator(node)
        sources, targets = self._slots(node.inputs), self._slots(node.outputs)
        addressed = [s for s, var in zip(targets, node.outputs) if var in self._addressed]
        backend, device = self._backend, self._device

        def step(slots: list[Value]) -> bool:
            outs = run([slots[slot] for slot in sources])
            if outs is None:
                return True
            for slot, out in zip(targets, outs):
                slots[slot] = out
            for slot in addressed:  # the kernels that read it were built for a dense array
                array, strides = backend.addressable(slots[slot], device)
                slots[slot] = array if strides is None else backend.copy(array)
            return False

        return step


def _evaluator(
    node: Node, backend: KernelBackend, compile_body: Callable[[Graph], Attempt]
) -> Attempt:
    primitive, params = node.primitive, node.params
    if primitive is scan:
        steps = functools.partial(stepped, compile_body(params["body"]), backend, params=params)
        launches = isinstance(backend, Place) and launches_loops(backend.backend)
        return DeviceScan(node, backend, steps) if launches else steps
    if primitive.on_backend and isinstance(backend, Place):  # a loop may leave values on the host
        return lambda args: evaluate(primitive, args, params)
    if primitive.on_backend:
        function = functools.partial(op_for(backend, primitive), **params)
        return lambda args: [function(*args)]
    if primitive is not map_:
        return lambda args: primitive.evaluate(args, params)
    # No kernel can hold this map, and its own ``evaluate`` would compile it again.
    inputs = tuple(Var(type_of(atom)) for atom in node.inputs)
    graph = Graph(inputs, [node._replace(inputs=inputs)], node.outputs)
    return lambda args: interpret(graph, args)
