"""Eager operations on a device: by the backend's ``op``, else a kernel, else other primitives."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from dualcast._backend.places import COMPOSED, Place, Resident, at
from dualcast._backend.protocol import Backend, KernelBackend, Launch
from dualcast._backend.registry import no_operation, op_for, registry
from dualcast._base.errors import BackendError
from dualcast._base.types import ArrayType, DType, Shape, Value, type_of
from dualcast._compiler import views
from dualcast._compiler.fusion.lower import copy_kernel
from dualcast._compiler.program import Compiled, one_node
from dualcast._compiler.runtime.host_split import bound_operands
from dualcast._compiler.workgroup.backend import WorkGroupBackend
from dualcast._engine.levels import outside_transforms
from dualcast._engine.ops.structure import broadcast, iota
from dualcast._engine.stage import trace_closed
from dualcast._ir.graph import Graph
from dualcast._ir.kernel import Kernel
from dualcast._ir.primitive import Params, Primitive
from dualcast._ir.routine import Routine

_OPERATIONS_KEPT = 4096


class LibraryPlace(Place):
    """One device of a backend that evaluates primitives one by one."""

    def filled(self, shape: Shape, value: np.generic) -> Resident:
        return op_for(self, broadcast)(value, shape=shape)

    def op(self, primitive: Primitive) -> Callable[..., Value]:
        function = self.backend.op(primitive)

        def run(*args: Value, **params: Any) -> Value:
            bound = len(bound_operands(primitive, args))
            operands = [*map(self.accept, args[:bound]), *map(self.put, args[bound:])]
            # Native code trusts the shapes, so unlike on the host they are checked first.
            (result,) = primitive.infer([*map(type_of, operands)], params)
            self.require(result.dtype)
            if function is not None and operands:
                out = function(*[operand.array for operand in operands], **params)
                if out is not NotImplemented:
                    return self._checked(self.box(out), result, primitive)
            return self.derived(primitive, operands, params)

        return run

    def _checked(self, out: Resident, expected: ArrayType, primitive: Primitive) -> Resident:
        if type_of(out) != expected:
            raise BackendError(
                f"{primitive} on {self.name} gave {type_of(out)}, not {expected}",
                f"report this to the backend's authors: python -m dualcast check {self.name}",
            )
        return out

    def derived(self, primitive: Primitive, args: Sequence[Resident], params: Params) -> Value:
        if primitive is iota:
            return self.put(np.arange(params["size"], dtype=np.int64))
        with outside_transforms(), at(self):
            out = COMPOSED[primitive](*args, **params) if primitive in COMPOSED else NotImplemented
        if out is NotImplemented:
            raise no_operation(self, primitive, f" for {', '.join(str(a.dtype) for a in args)}")
        return self.put(out)


class KernelPlace(LibraryPlace, KernelBackend):
    """One device of a backend that runs kernels."""

    backend: KernelBackend

    def __init__(self, backend: KernelBackend, device: Any, name: str, *, native: bool) -> None:
        super().__init__(backend, device, name, native=native)
        self.kernel_dtypes = backend.kernel_dtypes
        if isinstance(backend, WorkGroupBackend):
            self.is_gpu, self.replays = not backend.limits(device).vector_lanes, backend.replays
        self._program = functools.lru_cache(_OPERATIONS_KEPT)(self._new_program)
        self._copier = functools.lru_cache(_OPERATIONS_KEPT)(self._new_copier)

    def empty(self, shape: Shape, dtype: DType, device: Any) -> Resident:
        self.require(dtype)
        return Resident(self, self.backend.empty(shape, dtype, self.device), shape, dtype)

    def addressable(self, array: Value, device: Any) -> tuple[Resident, Shape | None]:
        if type(array) is not Resident or array.place is not self:
            array = self.put(array)
        own, strides = self.backend.addressable(array.array, self.device)
        if own is not array.array:
            array = Resident(self, own, array.shape, array.dtype)
        return array, strides

    def compile(self, kernel: Kernel, device: Any) -> Launch:
        return self.compile_all([kernel], device)[0]

    def compile_all(self, kernels: Sequence[Kernel], device: Any) -> list[Launch]:
        return [*map(_unboxing, self.backend.compile_all(kernels, self.device))] if kernels else []

    def compile_routines(self, routines: Sequence[Routine]) -> list[Launch]:
        """Calls the backend's ``compile_program``.

        If this overrode that method, core would cut the work into blocks, as it does for a CPU.
        """
        return [*map(_unboxing, self.backend.compile_program(routines, self.device))]

    def compile_loop(self, routine: Routine, device: Any) -> Launch | None:
        launch = self.backend.compile_loop(routine, self.device)
        return launch and _unboxing(launch)

    def compile_members(self, routine: Routine) -> Launch | None:
        own: Any = self.backend
        launch = own._compile_members(routine, self.device)
        return launch and _unboxing(launch)

    def workers(self, device: Any) -> int:
        return self.backend.workers(self.device)

    def source(self, kernel: Kernel, device: Any) -> str:
        return self.backend.source(kernel, self.device)

    def copy(self, array: Value) -> Resident:
        if array.dtype not in self.kernel_dtypes:
            return super().copy(array)
        array, strides = self.addressable(array, None)
        return self._copied(array, array.shape, strides or views.dense_strides(array.shape), 0)

    def derived(self, primitive: Primitive, args: Sequence[Resident], params: Params) -> Value:
        if primitive.is_view:
            return self._view(primitive, tuple(params.items()), args[0])
        program = self._program(primitive, tuple(map(type_of, args)), tuple(params.items()))
        outs = program and program.attempt(args)
        return self.put(outs[0]) if outs else super().derived(primitive, args, params)

    def _new_program(
        self, primitive: Primitive, types: tuple[ArrayType, ...], params: tuple[Any, ...]
    ) -> Compiled | None:
        with outside_transforms():
            program = Compiled(one_node(primitive, types, dict(params)), self)
            if not program.calls(primitive):
                return program
            graph = _composition(primitive, types, dict(params))
            return None if graph is None else Compiled(graph, self)

    def _view(self, primitive: Primitive, params: tuple[Any, ...], array: Resident) -> Resident:
        array, strides = self.addressable(array, None)
        shape, layout = _viewed(primitive, params, type_of(array), strides)
        if 0 in shape:
            return self.empty(shape, array.dtype, None)
        if layout is None:
            return self._view(primitive, params, self.copy(array))
        own = self.backend.view(array.array, shape, layout.strides, layout.offset)
        if own is None:
            return self._copied(array, shape, layout.strides, layout.offset)
        return Resident(self, own, shape, array.dtype)

    def _copied(self, array: Resident, shape: Shape, strides: Shape, offset: int) -> Resident:
        result = self.empty(shape, array.dtype, None)
        if 0 not in shape:
            self._copier(shape, array.dtype, strides, offset)([array, result])
        return result

    def _new_copier(self, shape: Shape, dtype: DType, strides: Shape, offset: int) -> Launch:
        return self.compile(copy_kernel(shape, dtype, strides, offset), None)


@functools.lru_cache(_OPERATIONS_KEPT)
def _viewed(
    primitive: Primitive, params: tuple[Any, ...], source: ArrayType, strides: Shape | None
) -> tuple[Shape, views.Layout | None]:
    """A view's shape, and its layout if it has elements and needs no copy."""
    graph = one_node(primitive, [source], dict(params))
    shape = graph.outputs[0].shape
    layout = views.Layout(graph.inputs[0], 0, strides or views.dense_strides(source.shape))
    return shape, None if 0 in shape else views.viewed(graph.nodes[0], layout)


def _unboxing(launch: Launch) -> Launch:
    return lambda buffers: launch([buffer.array for buffer in buffers])


def _composition(primitive: Primitive, types: Sequence[ArrayType], params: Params) -> Graph | None:
    """The primitive in simpler ones, as a graph, so that they are fused. None if there is none."""
    if primitive not in COMPOSED:
        return None

    def outputs(*args: Value) -> list[Value]:
        out = COMPOSED[primitive](*args, **params)
        return [] if out is NotImplemented else [out]

    graph = trace_closed(outputs, types)
    return graph if graph.outputs else None


def _new_place(backend: Backend, device: Any, name: str, *, native: bool) -> Place:
    kind: type[Place] = KernelPlace if isinstance(backend, KernelBackend) else LibraryPlace
    return kind(backend, device, name, native=native)


registry.new_place = _new_place
