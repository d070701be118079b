"""Rules for ``scan``: each transform of a scan is another scan."""

from __future__ import annotations

from collections.abc import Sequence

from dualcast._backend.protocol import KernelBackend
from dualcast._backend.registry import backend_for_graph
from dualcast._base.lists import pick, split, spread
from dualcast._base.types import ArrayType, Value, type_of
from dualcast._compiler.program import one_node
from dualcast._compiler.runtime.python_scans import stepped
from dualcast._control import derived
from dualcast._control.analysis.dependence import only_reached
from dualcast._control.loops import checkpoints
from dualcast._control.loops.reversal import reversal
from dualcast._control.multi_tangent import loop_jvp
from dualcast._engine.interpreter import interpreting, replay
from dualcast._engine.levels import bind
from dualcast._engine.ops.higher_order import scan
from dualcast._engine.ops.structure import batch_size, move_axis, zeros
from dualcast._ir.graph import Graph, bytes_of
from dualcast._ir.loops import propagate
from dualcast._ir.primitive import Batched, Derivatives, Jvp, Params, Primitive, Vjp


def bind_scan(
    body: Graph,
    invariants: Sequence[Value],
    carries: Sequence[Value],
    xs: Sequence[Value],
    length: int,
    reverse: bool = False,
    unordered: bool = False,
) -> list[Value]:
    """If ``unordered``, the carries are cotangents, whose terms may be added in any order."""
    params = scan_params(body, len(invariants), len(carries), length)
    return bind(
        scan, [*invariants, *carries, *xs], {**params, "reverse": reverse, "unordered": unordered}
    )


def scan_params(body: Graph, invariants: int, carries: int, length: int) -> Params:
    sizes = {"invariants": invariants, "carries": carries, "length": length}
    return {"body": body, **sizes, "reverse": False, "unordered": False}


def _steps(params: Params) -> tuple[int, bool, bool]:
    """The last arguments of :func:`bind_scan`, for a scan with the same length and order."""
    return params["length"], params["reverse"], params["unordered"]


@scan.define
class _ScanRules(Primitive):
    def infer(self, types: Sequence[ArrayType], params: Params) -> list[ArrayType]:
        carries, ys = split(params["body"].output_types, params["carries"])
        return carries + [ArrayType((params["length"], *y.shape), y.dtype) for y in ys]

    def evaluate(self, args: Sequence[Value], params: Params) -> list[Value]:
        backend = backend_for_graph(args)
        if isinstance(backend, KernelBackend) and not interpreting.get():
            return derived.runner(one_node(scan, [*map(type_of, args)], params), backend)(args)
        if not params["length"]:
            carries = scan.groups(args, params)[1]
            return carries + [zeros(y) for y in self.infer([], params)[len(carries) :]]
        return stepped(derived.runner(params["body"], backend), backend, args, params) or []

    def jvp(self, primals: Sequence[Value], tangents: Derivatives, params: Params) -> Jvp:
        outs, (out_tangents,) = loop_jvp(scan, primals, [tangents], params)
        return outs, out_tangents

    def vjp(self, primals: Sequence[Value], active: Sequence[bool], params: Params) -> Vjp:
        body, first, count = params["body"], params["invariants"], params["carries"]
        (length, reverse, _), given = _steps(params), active
        active, live = propagate(
            active, scan.carries(params), lambda f: derived.live_outputs(body, f)
        )
        plan = reversal(body, first, count, active, live, True)
        invariants, carries, xs = scan.groups(primals, params)
        sizes = bytes_of(plan.forward.outputs[len(live) :]), bytes_of(body.outputs[:count])
        if size := checkpoints.block_length(length, *sizes):
            return derived.vjp_flat(
                lambda *xs: checkpoints.in_blocks(xs, params, size), primals, given
            )
        results = bind_scan(plan.forward, invariants, carries, xs, *_steps(params))
        outs, stacked = split(results, len(live))

        def pullback(cts: Derivatives) -> list[Value | None]:
            carry_cts, y_cts = split(derived.filled(cts, outs, live), sum(live[:count]))
            totals = [zeros(type_of(x)) for x in pick(invariants, active)]
            rows = [xs[i] for i in plan.rows] + stacked + y_cts
            hoisted = replay(plan.hoisted, primals)
            results = bind_scan(
                plan.backward,
                hoisted,
                carry_cts + totals,
                rows,
                length,
                not reverse,
                unordered=True,
            )
            carry_cts, totals, x_cts = split(results, len(carry_cts), len(totals))
            return only_reached(scan, params, cts, spread(totals + carry_cts + x_cts, active))

        return outs, live, pullback

    def batch(self, args: Sequence[Value], batched: Sequence[bool], params: Params) -> Batched:
        body, count, size = params["body"], params["carries"], batch_size(args, batched)
        flags, out_flags = propagate(
            batched, scan.carries(params), lambda f: derived.batch_graph(body, f, size)[1]
        )
        graph, _ = derived.batch_graph(body, flags, size, out_flags)
        invariants, carries, xs = scan.groups(derived.batched_as(args, batched, flags), params)
        xs = _time_and_batch_swapped(xs, scan.groups(flags, params)[2])
        last, ys = split(bind_scan(graph, invariants, carries, xs, *_steps(params)), count)
        return last + _time_and_batch_swapped(ys, out_flags[count:]), out_flags

    def masked(self, mask: Value, args: Sequence[Value], params: Params) -> list[Value]:
        graphs = {"body": derived.masked_graph(params["body"])}
        params = scan.rebuilt(params, graphs, params["invariants"] + 1, params["carries"])
        return bind(scan, [mask, *args], params)


def _time_and_batch_swapped(values: Sequence[Value], batched: Sequence[bool]) -> list[Value]:
    return [move_axis(x, 0, 1) if flag else x for x, flag in zip(values, batched)]
