"""The compiler's entry point: simplify, fuse, lower to row programs, and hand them to a backend."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from dualcast._backend.protocol import Backend, KernelBackend
from dualcast._base.types import Shape, Value, type_of
from dualcast._compiler.assembly import with_assemblies
from dualcast._compiler.execute import Schedule
from dualcast._compiler.fuse import Group, fuse
from dualcast._compiler.loops import trimmed
from dualcast._compiler.lower import lower
from dualcast._compiler.rewrite import simplify
from dualcast._interp.interpreter import interpret
from dualcast._ir.graph import Graph, Node, Var
from dualcast._ir.primitive import Primitive
from dualcast._ops.higher import all_sum
from dualcast._ops.rounds import rewindable
from dualcast._trace.snapshots import private

#: Takes untraced values of the graph's input types, in any layout, and leaves them unchanged.
#: Gives values that share no memory with the inputs, each other or any later call's.
Program = Callable[[Sequence[Value]], list[Value]]

_PROGRAMS, _LAYOUTS_PER_PROGRAM = 512, 8


@functools.lru_cache(maxsize=_PROGRAMS)
def compile_graph(graph: Graph, backend: Backend) -> Program:
    """The program that evaluates ``graph`` on ``backend``. Equal graphs share one."""
    if isinstance(backend, KernelBackend):
        return _Compiled(graph, backend)
    return functools.partial(_interpreted, graph)


def kernel_source(graph: Graph, backend: Backend) -> str:
    """The text of the kernels that ``graph`` becomes on dense inputs, in the order they run."""
    if not isinstance(backend, KernelBackend):
        return str(graph)
    dtypes = backend.kernel_dtypes
    plan = fuse(_prepared(graph, backend), [None] * len(graph.inputs), dtypes)
    return "\n".join(
        str(lower(step, plan, dtypes)[0]) if isinstance(step, Group) else f"call {step.primitive}"
        for step in plan.steps
    )


def compiled_op(primitive: Primitive, backend: KernelBackend, *args: Value, **params: Any) -> Value:
    """One primitive as a kernel, for a backend whose library lacks it. It must be fusible."""
    types = [type_of(arg) for arg in args]
    inputs, outputs = tuple(map(Var, types)), tuple(map(Var, primitive.infer(types, params)))
    graph = Graph(inputs, [Node(primitive, inputs, outputs, params)], outputs)
    return compile_graph(graph, backend)(args)[0]


def _interpreted(graph: Graph, args: Sequence[Value]) -> list[Value]:
    return [private(out) for out in interpret(graph, args)]


def _prepared(graph: Graph, backend: KernelBackend) -> Graph:
    dtypes = backend.kernel_dtypes
    return with_assemblies(trimmed(simplify(graph, dtypes)), dtypes)


class _Compiled:
    """A program that builds its kernels when it first meets a device and a layout of its inputs."""

    def __init__(self, graph: Graph, backend: KernelBackend) -> None:
        self._graph, self._backend = graph, backend
        self._types = graph.input_types
        self._communicates = all_sum in graph.primitives
        self._prepared: Graph | None = None
        self._schedules: dict[tuple[Any, ...], Schedule] = {}

    def __call__(self, args: Sequence[Value]) -> list[Value]:
        backend, device = self._backend, self._device(args)
        arrays, key = [], [device]
        for arg, (shape, dtype) in zip(args, self._types, strict=True):
            # Native code trusts these, so they are checked even when assertions are off.
            if arg.shape != shape or arg.dtype != dtype:
                raise AssertionError(f"a program for {dtype}{shape} got {arg.dtype}{arg.shape}")
            array, strides = backend.addressable(arg, device)
            arrays.append(array)
            key.append(strides)
        schedule = self._schedules.get(tuple(key)) or self._build(device, key[1:])
        if self._communicates:
            with rewindable() as rewind:
                if (outs := schedule(arrays)) is None:
                    rewind()
                    outs = _interpreted(self._graph, args)
                return outs
        outs = schedule(arrays)
        # After a failed check, the interpreter finds the element and raises its exception.
        return _interpreted(self._graph, args) if outs is None else outs

    def _device(self, args: Sequence[Value]) -> Any:
        for arg in args:
            if not isinstance(arg, np.generic):
                return self._backend.device_of(arg)
        return self._backend.devices()[0]

    def _build(self, device: Any, strides: list[Shape | None]) -> Schedule:
        # Threads that race here build equal things, and either result may be kept.
        graph = self._prepared = self._prepared or _prepared(self._graph, self._backend)
        plan = fuse(graph, strides, self._backend.kernel_dtypes)
        schedule = Schedule(graph.inputs, plan, self._backend, device)
        recent = list(self._schedules.items())[1 - _LAYOUTS_PER_PROGRAM :]
        self._schedules = dict([*recent, ((device, *strides), schedule)])
        return schedule
