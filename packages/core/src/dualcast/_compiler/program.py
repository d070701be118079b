"""The compiler's entry point: simplify, fuse, lower to row programs, and hand them to a backend."""

from __future__ import annotations

import functools
from collections.abc import Callable, Container, Sequence
from typing import Any

from dualcast._backend.places import Place, Resident, at, here, is_filled
from dualcast._backend.protocol import Backend, KernelBackend, runs_routines
from dualcast._backend.registry import host
from dualcast._base.lists import pick, split
from dualcast._base.types import ArrayType, Shape, Value, type_of
from dualcast._compiler.fusion.concat_writes import with_assemblies
from dualcast._compiler.fusion.fuse import FusionPlan, KernelGroup, fuse
from dualcast._compiler.fusion.lower import lower
from dualcast._compiler.pipeline import ready_to_fuse, simplified
from dualcast._compiler.runtime import host_split
from dualcast._compiler.runtime.execute import Executable
from dualcast._compiler.runtime.python_scans import Attempt
from dualcast._engine.interpreter import interpret
from dualcast._engine.ops.collective_rounds import rewindable
from dualcast._engine.ops.higher_order import all_sum
from dualcast._engine.snapshots import private
from dualcast._ir.caches import GraphRunner, cached_by_graph
from dualcast._ir.graph import Graph, Node, Var, variables_read
from dualcast._ir.primitive import Params, Primitive

#: Takes untraced values of the graph's input types, in any layout, and leaves them unchanged.
#: Gives values that share no memory with the inputs, each other or any later call's.
Program = Callable[[Sequence[Value]], list[Value]]

_PROGRAMS, _LAYOUTS_PER_PROGRAM = 512, 8
#: The fewest nodes in the host's half of a device's program for which that half is compiled.
_WORTH_COMPILING = 24


@cached_by_graph(_PROGRAMS)
def compile_graph(graph: Graph, backend: Backend) -> Program:
    """The program that evaluates ``graph`` on ``backend``. Equal graphs share one."""
    if not isinstance(backend, KernelBackend):
        return functools.partial(_interpreted, graph, backend)
    return _OnDevice(graph, backend) if isinstance(backend, Place) else Compiled(graph, backend)


def kernel_source(graph: Graph, backend: Backend) -> str:
    """The text of the kernels that ``graph`` becomes on dense inputs, in the order they run."""
    if not isinstance(backend, KernelBackend):
        return str(graph)
    dtypes, device = backend.kernel_dtypes, backend.devices()[0]
    plan = _fused(ready_to_fuse(graph, backend), [None] * len(graph.inputs), backend)
    return "\n".join(
        backend.source(lower(step, plan, dtypes)[0], device)
        if isinstance(step, KernelGroup)
        else f"call {step.primitive}"
        for step in plan.steps
    )


def one_node(primitive: Primitive, types: Sequence[ArrayType], params: Params) -> Graph:
    inputs, outputs = tuple(map(Var, types)), tuple(map(Var, primitive.infer(types, params)))
    return Graph(inputs, [Node(primitive, inputs, outputs, params)], outputs)


def compiled_op(primitive: Primitive, backend: KernelBackend, *args: Value, **params: Any) -> Value:
    """One primitive as a kernel, for the host's backend, whose library lacks it."""
    return compile_graph(one_node(primitive, [*map(type_of, args)], params), backend)(args)[0]


def _fused(graph: Graph, strides: Sequence[Shape | None], backend: KernelBackend) -> FusionPlan:
    return fuse(graph, strides, backend.kernel_dtypes, in_order=runs_routines(backend))


def _interpreted(graph: Graph, backend: Backend, args: Sequence[Value]) -> list[Value]:
    with at(backend if isinstance(backend, Place) else None):
        return [private(out) for out in interpret(graph, args)]


def _attempt_of(graph: Graph, backend: Backend) -> Attempt:
    program: Any = compile_graph(graph, backend)
    return program.attempt


def _checked(
    attempt: Attempt, graph: Graph, backend: Backend, args: Sequence[Value]
) -> list[Value]:
    """After a failed check, the interpreter finds the element and raises its exception."""
    if all_sum not in graph.primitives:
        outs = attempt(args)
        return _interpreted(graph, backend, args) if outs is None else outs
    with rewindable() as rewind:
        if (outs := attempt(args)) is None:
            rewind()
            outs = _interpreted(graph, backend, args)
        return outs


class Compiled(GraphRunner):
    """A program that compiles its kernels on the first call with each layout of its inputs.

    Args:
        prepared: the graph is ready to be fused.
        raw: the positions of the inputs that no kernel reads, and that are left where they are.
    """

    def __init__(
        self,
        graph: Graph,
        backend: KernelBackend,
        *,
        prepared: bool = False,
        raw: Container[int] = (),
    ) -> None:
        self._graph, self._backend, self._device = graph, backend, backend.devices()[0]
        self._types = [(*kind, i in raw) for i, kind in enumerate(graph.input_types)]
        self.input_count = len(graph.inputs)
        self._prepared = graph if prepared else None
        self._schedules: dict[tuple[Shape | None, ...], Executable] = {}

    def __call__(self, args: Sequence[Value]) -> list[Value]:
        if here.get() is not None:  # a device's transform has called a function on the host
            with at(None):
                return self(args)
        return _checked(self.attempt, self._graph, self._backend, args)

    def attempt(self, args: Sequence[Value]) -> list[Value] | None:
        """The outputs, or None if a check failed."""
        addressable, device = self._backend.addressable, self._device
        arrays, key = [], []
        for arg, (shape, dtype, raw) in zip(args, self._types, strict=True):
            # Native code trusts these, so they are checked even when assertions are off.
            if arg.shape != shape or arg.dtype != dtype:
                raise AssertionError(f"a program for {dtype}{shape} got {arg.dtype}{arg.shape}")
            array, strides = (arg, None) if raw else addressable(arg, device)
            arrays.append(array)
            key.append(strides)
        return (self._schedules.get(tuple(key)) or self._build(key))(arrays)

    def calls(self, primitive: Primitive) -> bool:
        """Whether the program leaves this primitive to the backend's ``op``."""
        steps = self._plan([None] * len(self._types))[1].steps
        return any(isinstance(step, Node) and step.primitive is primitive for step in steps)

    def _plan(self, strides: Sequence[Shape | None]) -> tuple[Graph, FusionPlan]:
        # Threads that race here build equal things, and either result may be kept.
        graph = self._prepared = self._prepared or ready_to_fuse(self._graph, self._backend)
        return graph, _fused(graph, strides, self._backend)

    def _build(self, strides: list[Shape | None]) -> Executable:
        graph, plan = self._plan(strides)
        compile_body = functools.partial(_attempt_of, backend=self._backend)
        schedule = Executable(graph.inputs, strides, plan, self._backend, compile_body)
        recent = list(self._schedules.items())[1 - _LAYOUTS_PER_PROGRAM :]
        self._schedules = dict([*recent, (tuple(strides), schedule)])
        return schedule


class _OnDevice(GraphRunner):
    """A device's program, which may be given some of its inputs on the host."""

    def __init__(self, graph: Graph, place: Any) -> None:
        self._graph, self._place = graph, place
        self._variants: dict[tuple[bool, ...], _InHalves] = {}

    def __call__(self, args: Sequence[Value]) -> list[Value]:
        return _checked(self.attempt, self._graph, self._place, args)

    def attempt(self, args: Sequence[Value]) -> list[Value] | None:
        place = self._place
        args = [x if type(x) is Resident or not is_filled(x) else place.put(x) for x in args]
        on_host = tuple([type(x) is not Resident for x in args])
        if (variant := self._variants.get(on_host)) is None:
            variant = self._variants[on_host] = _InHalves(self._graph, on_host, place)
        return variant.attempt(args)


class _InHalves:
    """A device's program for one choice of the inputs that are on the host."""

    def __init__(self, graph: Graph, on_host: Sequence[bool], place: Any) -> None:
        dtypes = place.kernel_dtypes
        graph = simplified(graph, dtypes, place.backend.dtypes(place.device))
        first, rest, self._stays = host_split.split(graph, on_host, place.name)
        rest = with_assemblies(rest, dtypes)
        read = variables_read(node for node in rest.nodes if node.primitive.on_backend)
        raw = {i for i, var in enumerate(rest.inputs) if var not in read}
        self._rest, self._place = Compiled(rest, place, prepared=True, raw=raw), place
        self._on_host, self._first = on_host, first.outputs and _on_host(first)

    def attempt(self, args: Sequence[Value]) -> list[Value] | None:
        resident, staying = [x for x in args if type(x) is Resident], []
        if self._first:
            lengths = self._rest.input_count - len(resident), sum(self._stays)
            passed, staying, flags = split(self._first(pick(args, self._on_host)), *lengths)
            if any(flag.any() if flag.shape else flag for flag in flags):
                return None
            resident += passed
        with at(self._place):
            outs = self._rest.attempt(resident)
        if outs is None or not staying:
            return outs
        sources = iter(outs), iter(staying)
        return [next(sources[stays]) for stays in self._stays]


def _on_host(graph: Graph) -> Program:
    """An optimiser has some ten scalar operations for each parameter, which are worth compiling."""
    if len(graph.nodes) < _WORTH_COMPILING:
        return functools.partial(_interpreted, graph, host())
    return compile_graph(graph, host())
