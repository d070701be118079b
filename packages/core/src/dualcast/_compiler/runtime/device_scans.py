"""Runs a ``scan`` on a device: as one launch, else as one routine, else stepped from Python."""

from __future__ import annotations

import functools
import operator
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from dualcast._backend.places import Resident, fits_any_device, is_filled
from dualcast._backend.protocol import Launch, runs_routines
from dualcast._base.types import Shape, Value, type_of
from dualcast._compiler.fusion.fuse import fuse
from dualcast._compiler.kernel_ops import REDUCTIONS
from dualcast._compiler.loops.row_blocks import is_native, scan_in_blocks, work_of
from dualcast._compiler.runtime.host_split import can_stay
from dualcast._compiler.runtime.python_scans import Attempt
from dualcast._compiler.runtime.routines import joined
from dualcast._engine.levels import evaluate
from dualcast._engine.ops.higher_order import scan
from dualcast._engine.ops.reductions import matmul
from dualcast._ir.graph import Atom, Graph, Node, Var
from dualcast._ir.loops import propagate
from dualcast._ir.routine import Routine

#: The work in one step, in the units of ``Kernel.cost``, that pays for a block of its own.
_WORTH_A_BLOCK = 1 << 13
_LAYOUTS_KEPT = 8


class _CompiledScan(NamedTuple):
    arguments: Sequence[Var]
    launch: Launch
    #: What the launch fills, and the views that make the scan's outputs of that.
    results: Sequence[Var]
    views: Sequence[Node]


class DeviceScan:
    """Runs a scan node on a device. ``stepped`` is the fallback, which always works."""

    def __init__(self, node: Node, place: Any, stepped: Attempt) -> None:
        self._node = node._replace(inputs=tuple(Var(type_of(atom)) for atom in node.inputs))
        self._place, self._stepped = place, stepped
        dtypes = place.kernel_dtypes & place.backend.dtypes(place.device)
        self._is_native = is_native(node, dtypes)
        self._loop = functools.lru_cache(_LAYOUTS_KEPT)(self._new_loop)
        self._hosted = functools.cache(functools.partial(_hosted_carries, node))

    def __call__(self, args: Sequence[Value]) -> list[Value] | None:
        place = self._place
        on_host = tuple([type(x) is not Resident and not is_filled(x) for x in args])
        movable = all(fits_any_device(x) for x, hosted in zip(args, on_host) if hosted)
        if not self._is_native or not movable or all(on_host):
            return self._stepped(args)
        arrays, strides = zip(*[place.addressable(x, None) for x in args])
        if (loop := self._loop(strides)) is None:
            return self._stepped(args)
        values: dict[Atom, Value] = dict(zip(self._node.inputs, arrays))
        values.update({var: place.empty(var.shape, var.dtype, None) for var in loop.results})
        if loop.launch([values[var] for var in loop.arguments]):
            return None
        for view in loop.views:
            (source,), (out,) = view.inputs, view.outputs
            (values[out],) = evaluate(view.primitive, [values[source]], view.params)
        outs = [values[var] for var in self._node.outputs]
        # A counter or the random state goes back to the host, where stepping would leave it.
        for i, hosted in enumerate(self._hosted(on_host)):
            if hosted:
                outs[i] = place.to_numpy(outs[i])[()]
        return outs

    def _new_loop(self, strides: Sequence[Shape | None]) -> _CompiledScan | None:
        node, place = self._node, self._place
        whole = self._routine(node, strides) if _may_go_by_members(node, place) else None
        if whole and (launch := place.compile_members(whole)):
            return _CompiledScan(whole.arguments, launch, node.outputs, ())
        worth = _WORTH_A_BLOCK * node.params["length"]
        workers = place.workers(None)
        loop, *views = scan_in_blocks(node, min(workers, work_of(node) // worth), workers)
        whole = self._routine(loop, strides)
        if whole and (launch := place.compile_loop(whole, None)):
            return _CompiledScan(whole.arguments, launch, loop.outputs, views)
        if runs_routines(place.backend) and (whole := self._routine(node, strides)):
            (launch,) = place.compile_routines([whole])
            return _CompiledScan(whole.arguments, launch, node.outputs, ())
        return None

    def _routine(self, loop: Node, strides: Sequence[Shape | None]) -> Routine | None:
        inputs: Any = loop.inputs
        layouts = [strides[self._node.inputs.index(var)] for var in inputs]
        dtypes = self._place.kernel_dtypes
        plan = fuse(Graph(inputs, [loop], loop.outputs), layouts, dtypes)
        whole, *others = joined(inputs, layouts, plan, dtypes)
        if others or not isinstance(whole, Routine) or tuple(plan.outputs) != loop.outputs:
            return None
        return whole


def _may_go_by_members(node: Node, place: Any) -> bool:
    """Whether it is a scan of elementwise steps on a GPU. A CPU does better with blocks of them."""
    return place.is_gpu and node.params["body"].primitives.isdisjoint({matmul, scan, *REDUCTIONS})


def _hosted_carries(node: Node, on_host: Sequence[bool]) -> list[bool]:
    """Which carries start on the host, and meet nothing from the device in any step."""
    carries, body = scan.carries(node.params), node.params["body"]
    outs = propagate(on_host, carries, lambda xs: [*_hosted_outputs(body, xs)], operator.and_)[1]
    return list(outs[: len(carries)])


def _hosted_outputs(graph: Graph, on_host: Sequence[bool]) -> Iterator[bool]:
    hosted = {var for var, flag in zip(graph.inputs, on_host) if flag}

    def is_hosted(atom: Atom) -> bool:
        return not isinstance(atom, Var) or atom in hosted

    for node in graph.nodes:
        flags = [*map(is_hosted, node.inputs)]
        if node.primitive is scan:
            hosted.update(v for v, flag in zip(node.outputs, _hosted_carries(node, flags)) if flag)
        elif all(flags) and can_stay(node):
            hosted.update(node.outputs)
    return map(is_hosted, graph.outputs)
