"""Builds a Jacobian from unit vectors, a chunk of them in each pass or sweep."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np

from dualcast._backend.places import on_host
from dualcast._base.errors import NoRuleError, StateError, TracingError
from dualcast._base.lists import split
from dualcast._base.trees import flatten
from dualcast._base.types import INDEX, ArrayType, Value, is_float, type_of
from dualcast._control.derived import filled
from dualcast._control.loops.scan import bind_scan
from dualcast._engine.batch import BatchLevel
from dualcast._engine.complex_pairs import regrouped
from dualcast._engine.guards.host_effects import LONGEST_WATCHED, HostDraws
from dualcast._engine.guards.reach import Reach
from dualcast._engine.handles import Traced
from dualcast._engine.levels import known, staging
from dualcast._engine.ops import structure
from dualcast._engine.ops.chain import add, cast, select
from dualcast._engine.ops.scalar import equal
from dualcast._engine.ops.structure import iota, reshape_to, slice_axis
from dualcast._engine.stage import trace
from dualcast._ir.graph import Graph
from dualcast._transforms.arguments import Flat, spans
from dualcast._transforms.derivatives.passes import Function, Pass, forward_pass

#: For each output value, its derivative in each input value, of shape output + input.
Blocks: TypeAlias = list[list[Value]]
#: A linear map, from one seed for each of some values.
Push: TypeAlias = Callable[[list[Value | None]], Sequence[Value]]

_REPLAYABLE = (
    "keep state in a dc.State and draw from dc.random, or use mode='reverse', which runs the "
    "function once"
)


def _seeded(values: Sequence[Value], push: Push, width: int, start: Value) -> list[Value]:
    """``push`` applied to ``width`` unit vectors from number ``start``, stacked on a first axis."""

    def units(position: Value) -> list[Value | None]:
        seeds: list[Value | None] = []
        for value, span in zip(values, spans(values)):
            places = reshape_to(iota(size=len(span)), value.shape) if value.shape else 0
            hit = equal(position - span.start, places)
            seeds.append(select(hit, value.dtype.type(1), -0.0) if is_float(value) else None)
        return seeds

    if width == 1:  # needs no batching, so it also serves rules that cannot be batched
        return [reshape_to(result, (1, *result.shape)) for result in push(units(start))]
    with BatchLevel(width) as level:
        (position,) = level.join([add(iota(size=width), start)], [True])
        return [level.stacked(result) for result in push(units(position))]


def _equal_chunks(total: int, chunk: int) -> tuple[int, int]:
    """The number of passes and their width: all equal, so that they share compiled code."""
    count = max(-(-total // chunk), 1)
    return count, max(-(-total // count), 1)


def blocks_of(stack: Value, values: Sequence[Value]) -> list[Value]:
    """Cut a stack with a row for each element of ``values`` into one block for each value."""
    rows = [slice_axis(stack, 0, span) for span in spans(values)]
    return [reshape_to(part, value.shape + stack.shape[1:]) for part, value in zip(rows, values)]


def _joined(chunks: Sequence[Sequence[Value]]) -> list[Value]:
    return [structure.concat(*parts, axis=0) if parts[1:] else parts[0] for parts in zip(*chunks)]


def _scan_chunks(
    step: Callable[[Value], Sequence[Value]], count: int, width: int, name: str
) -> list[Value]:
    """``step`` at the start of each chunk, staged once. Its results are stacked."""
    graph, captured = trace(step, [ArrayType((), INDEX)], name)
    graph = Graph([*graph.inputs[1:], graph.inputs[0]], graph.nodes, graph.outputs)
    return bind_scan(graph, captured, [], [iota(size=count) * width], count)


def _merged_chunks(stack: Value) -> Value:
    """A result of :func:`_scan_chunks`, with one axis for the rows of all chunks."""
    return reshape_to(stack, (stack.shape[0] * stack.shape[1], *stack.shape[2:]))


def on_unit_vectors(
    values: Sequence[Value], push: Push, chunk: int, loop: str | None
) -> list[Value]:
    """``push`` of each unit vector, stacked. The last chunk may add rows that mean nothing.

    Args:
        loop: the transform in whose name the chunks are staged as one scan. None unrolls them.
    """
    count, width = _equal_chunks(sum(map(len, spans(values))), chunk)
    sweep = functools.partial(_seeded, values, push, width)
    if count > 1 and loop is not None:
        return [_merged_chunks(stack) for stack in _scan_chunks(sweep, count, width, loop)]
    return _joined([sweep(np.int64(i * width)) for i in range(count)])


def reverse_blocks(
    run: Pass, pullback: Callable[..., list[Value | None]], inputs: Flat, chunk: int
) -> Blocks:
    """The Jacobian by rows, ``chunk`` of them to a sweep of the tape."""
    loop = None if staging.get() is None else "jit"
    try:
        stacks = on_unit_vectors(
            run.values, lambda cts: filled(pullback(cts), inputs.values), chunk, loop
        )
    except (TracingError, NoRuleError):  # a custom rule that needs plain arrays
        if min(chunk, run.outputs.size) <= 1 or loop is not None:
            raise
        return reverse_blocks(run, pullback, inputs, 1)
    by_input = [blocks_of(stack, run.values) for stack in stacks]
    return [[blocks[o] for blocks in by_input] for o in range(len(run.values))]


def forward_blocks(function: Function, inputs: Flat, chunk: int) -> tuple[Pass, Blocks]:
    """The Jacobian by columns, ``chunk`` of them to a run of the function."""
    count, width = _equal_chunks(inputs.size, chunk)
    runs: list[Pass] = []

    def push(tangents: Sequence[Value | None]) -> list[Value]:
        run, out_tangents = forward_pass(function, inputs, tangents)
        if run.communicated and len(inputs.cells) < len(inputs.values):
            raise _own_arguments()
        if runs:
            require_same(runs[0], run)
        else:
            runs.append(run)
        return filled(out_tangents, run.values)

    sweep = functools.partial(_seeded, inputs.values, push, width)
    if count > 1 and staging.get() is not None:
        stacks = _staged_sweeps(sweep, runs, count, width)
    else:
        stacks = _repeated_sweeps(function, sweep, count, width)
    blocks = [
        [
            _outputs_first(cast(block, x.dtype), len(x.shape))
            for block, x in zip(blocks_of(stack, inputs.values), inputs.values)
        ]
        for stack in stacks
    ]
    return runs[0], blocks


def _repeated_sweeps(
    function: Function, sweep: Callable[[Value], list[Value]], count: int, width: int
) -> list[Value]:
    """Other draws may give the same values, as at weights of zero, and still other slopes."""
    first = sweep(np.int64(0))
    if count == 1:
        return first
    # Only now, since a function that seeds its generator leaves it the same after every pass.
    draws = HostDraws(Reach([function], LONGEST_WATCHED))
    others = [sweep(np.int64(i * width)) for i in range(1, count)]
    if (name := draws.advanced()) is not None:
        raise StateError(
            f"forward mode runs the function {count} times, and it draws other numbers from a host "
            f"random generator ({name}) each time",
            _REPLAYABLE,
        )
    return _joined([first, *others])


def _staged_sweeps(
    sweep: Callable[[Value], list[Value]], runs: list[Pass], count: int, width: int
) -> list[Value]:
    """All sweeps as one scan. The values and writes of its first step become those of the run."""
    handles: list[Traced] = []

    def step(start: Value) -> list[Value]:
        stacks = sweep(start)
        handles.extend(
            x
            for x in flatten((runs[0].aux, list(runs[0].writes.values())))[0]
            if isinstance(x, Traced)
        )
        return [*stacks, *runs[0].values, *[x._now for x in handles]]

    results = _scan_chunks(step, count, width, "jit")
    stacks, values, others = split(results, len(runs[0].values), len(runs[0].values))
    runs[0].values = [slice_axis(value, 0, 0) for value in values]
    for x, value in zip(handles, regrouped(others, handles)):
        x._now = slice_axis(value, 0, 0)
    return [_merged_chunks(stack) for stack in stacks]


def _outputs_first(block: Value, input_rank: int) -> Value:
    axes = range(len(block.shape))
    return structure.transpose(block, axes=(*axes[input_rank:], *axes[:input_rank]))


def require_same(first: Pass, other: Pass) -> None:
    """Runs that see the same state and draws must agree, or their derivatives cannot be joined."""
    same_types = list(map(type_of, first.values)) == list(map(type_of, other.values))
    if not same_types or any(map(_differ, map(known, first.values), map(known, other.values))):
        raise StateError(
            "the function gave different values on two passes over the same input, so it has state "
            "or randomness that dualcast cannot replay",
            _REPLAYABLE,
        )


def _differ(a: Value | None, b: Value | None) -> bool:
    if a is None or b is None:
        return False
    rounding = 8 * np.finfo(a.dtype).eps if is_float(a) else 0
    return not np.allclose(on_host(a), on_host(b), rtol=rounding, atol=0, equal_nan=True)


def _own_arguments() -> StateError:
    return StateError(
        "forward mode moves an argument on all processes at once, so through a sum over processes "
        "it gives no gradient in an array of which each has its own",
        "use mode='reverse'; or, if all processes hold the same array, pass it as a dc.Parameter",
    )
