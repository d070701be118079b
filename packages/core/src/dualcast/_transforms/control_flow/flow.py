"""``cond``, ``while_loop`` and ``scan``: control flow that ``jit`` and ``vmap`` can follow."""

from __future__ import annotations

import contextlib
import copy
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from dualcast._base.errors import (
    ArgumentError,
    IntOverflowError,
    ShapeError,
    UnknownValueError,
    user_line,
)
from dualcast._base.trees import flatten, map_leaves
from dualcast._base.types import Shape, Value
from dualcast._base.wrapper import call_user, require_callable
from dualcast._checks.eager.unseen import note_condition
from dualcast._checks.staged.flow_marks import marked_body, marked_cond, marked_test
from dualcast._control.branches import bind_cond
from dualcast._control.deferred_errors import Failure, require_none
from dualcast._control.loops.checkpoints import in_blocks
from dualcast._control.loops.scan import scan_params
from dualcast._control.loops.while_loop import bind_while
from dualcast._engine.boundary import Signature, as_result, is_numeric, is_weak, lower_argument
from dualcast._engine.complex_pairs import flat_parts, regrouped
from dualcast._engine.guards.host_effects import Effects
from dualcast._engine.guards.reach import same
from dualcast._engine.handles import Traced, handle
from dualcast._engine.interpreter import replay
from dualcast._engine.levels import bind, known, staging
from dualcast._engine.ops import higher_order
from dualcast._engine.ops.scalar import invert
from dualcast._engine.ops.structure import broadcast_to, concat, flipped, reshape_to, slice_axis
from dualcast._engine.placement import portable
from dualcast._engine.snapshots import private
from dualcast._engine.stage import trace
from dualcast._engine.state.cells import peek, transaction
from dualcast._numpy.labels.trees import as_results
from dualcast._numpy.promotion import as_dtype, result_dtype, truth
from dualcast._transforms.control_flow.carry_types import (
    TracedLoop,
    UnsettledShapeError,
    conformed,
    joined,
    joined_cells,
    sharing_captures,
)
from dualcast._transforms.control_flow.counters import as_counter
from dualcast._transforms.staging import (
    Staged,
    Template,
    TreeType,
    cell_values,
    committed,
    is_traced_argument,
    stage_function,
    with_cells_read,
)


def _flag(condition: Any, who: str) -> Value:
    value = lower_argument(condition, f"the condition of {who}")
    if value.shape != ():
        raise ShapeError(
            f"the condition of {who} must be a scalar, and has shape {value.shape}",
            "reduce it with np.all or np.any, or choose by element with np.where or dc.elementwise",
        )
    return truth(value)


def _own(leaf: Any) -> Any:
    """A copy, so that eager results share no memory with arguments, just like traced ones."""
    return copy.copy(leaf) if isinstance(leaf, (np.ndarray, Traced)) else leaf


def _staged_branches(
    f: Callable[..., Any], g: Callable[..., Any], arguments: Template
) -> list[Staged]:
    """Both branches, with results of the first one's structure."""
    effects = Effects([f, g, *arguments.static], "cond")
    first = stage_function(lambda args: with_cells_read(f(*args)), arguments, "cond")
    effects.require_none()
    structure, expected = first.result

    def second_branch(args: Sequence[Any]) -> Any:
        leaves = structure.leaves_of(with_cells_read(g(*args)), "the second branch of cond")
        for a, b in zip(expected, leaves):
            if not (is_numeric(b) if type(a) is Signature else same(a, b)):
                raise ShapeError(
                    "the branches of cond return different structures or objects",
                    "return arrays and numbers, in the same structure from both",
                )
        return structure.build(leaves)

    second = stage_function(second_branch, arguments, "cond")
    effects.require_none()
    return [first, second]


@portable
def cond(p: Any, f: Callable[..., Any], g: Callable[..., Any], *args: Any) -> Any:
    """``f(*args)`` if the scalar ``p`` is true, else ``g(*args)``.

    Only the taken branch raises, writes to cells or has a derivative. Where ``p`` is not known,
    both are traced, and their results must have one structure and shapes; dtypes promote.
    """
    require_callable(f, "cond")
    require_callable(g, "cond")
    flag = _flag(p, "cond")
    if (decided := known(flag)) is not None:
        with transaction():
            return map_leaves(_own, call_user(f if decided else g, *args))
    arguments, values = Template.of(args, is_traced_argument)
    branches = _staged_branches(f, g, arguments)
    first, second = (branch.result for branch in branches)
    result = first.retyped(
        joined(first.signatures, second.signatures, "the results of cond's branches")
    )
    cells = {cell: None for branch in branches for cell in branch.writes}
    written = joined_cells(
        *[{c: b.writes.get(c) or TreeType.of(peek(c)) for c in cells} for b in branches]
    )

    def run(branch: Staged) -> list[Value]:
        results, writes = branch.outcome(replay(branch.graph, branch.operands(values)))
        outs = conformed(results, result.signatures)
        for cell, kind in written.items():
            outs += conformed(
                writes[cell] if cell in writes else cell_values(cell), kind.signatures
            )
        return outs

    graphs, captured = sharing_captures([trace(lambda b=b: run(b), [], "cond") for b in branches])
    if isinstance(p, Traced) and p._equality:
        return committed(result, written, marked_cond(p._equality, graphs, captured))
    note_condition(flag)
    return committed(result, written, bind_cond(flag, graphs, captured))


@portable
def while_loop(test: Callable[[Any], Any], body: Callable[[Any], Any], init: Any) -> Any:
    """``carry = init; while test(carry): carry = body(carry)``, in both modes.

    Cells that ``body`` writes are carried too. Under ``jit`` and ``vmap`` the carry keeps its
    structure and shapes, except that a scalar may become an array in the first steps.
    """
    require_callable(test, "while_loop")
    require_callable(body, "while_loop")
    carry, unsettled = with_cells_read(init), 0

    def step(carry: Any) -> Any:
        return with_cells_read(body(carry))

    def running(carry: Any) -> Value:
        return _flag(call_user(test, carry), "while_loop")

    with transaction():
        while True:
            flag = running(carry) if staging.get() is None else None
            if flag is None or known(flag) is None:
                try:
                    return _traced_while(test, step, carry, flag, [test, body])
                except UnsettledShapeError as error:
                    if (unsettled := unsettled + 1) > _steps_to_settle(carry):
                        raise
                    flag = running(carry) if flag is None else flag
                    if known(flag) is None:
                        cause = f"while_loop ended before its shapes had settled: {error.cause}"
                        cause = cause.replace("{", "{{").replace("}", "}}")
                        require_none(invert(flag), Failure(ShapeError, cause, error.fix))
            if (decided := known(flag)) is not None and not decided:
                return map_leaves(_own, carry)
            carry = call_user(step, carry)


def _steps_to_settle(carry: Any) -> int:
    """Enough steps for an array's shape to spread through all items of a carry, and to a cell."""
    return len(flatten(carry)[0]) + 1


def _traced_while(
    test: Callable[[Any], Any],
    step: Callable[[Any], Any],
    carry: Any,
    flag: Value | None,
    roots: Sequence[Any],
) -> Any:
    """``flag`` is what the test gave for this carry, if it has been run."""
    with contextlib.suppress(_TestWritesError):
        return _staged_while(test, step, carry, roots)

    # Only a body can write, so the test moves to its end, and the answer is carried.
    def step_and_test(pair: tuple[Any, Any]) -> tuple[Any, Any]:
        carry = step(pair[1])
        return handle(_flag(test(carry), "while_loop")), carry

    flag = _flag(call_user(test, carry), "while_loop") if flag is None else flag
    return _staged_while(operator.itemgetter(0), step_and_test, (handle(flag), carry), roots)[1]


class _TestWritesError(Exception):
    """The test of a loop writes to a cell or draws random numbers."""


def _staged_while(
    test: Callable[[Any], Any], step: Callable[[Any], Any], carry: Any, roots: Sequence[Any]
) -> Any:
    loop = TracedLoop(
        lambda c, _: (step(c), None), carry, Template.of(None)[0], "while_loop", roots
    )

    def truth_of(carry: Any) -> Any:
        return handle(_flag(test(carry), "while_loop"))

    staged = stage_function(truth_of, loop.carry, "while_loop", cell_types=loop.cells)
    loop.effects.require_none()
    if staged.writes:
        raise _TestWritesError

    def run_test(*flat: Value) -> list[Value]:
        return replay(staged.graph, staged.operands(*loop.unpack(flat)))

    traced = [trace(run_test, loop.types, "while_loop"), loop.traced_step()]
    (test_graph, body_graph), captured = sharing_captures(traced)
    carries = range(len(captured), len(body_graph.inputs))
    test_graph, body_graph = marked_test(test_graph, body_graph), marked_body(body_graph, carries)
    outs = bind_while(test_graph, body_graph, captured + loop.start, user_line())
    return committed(loop.carry, loop.cells, outs)


@portable
def scan(
    f: Callable[[Any, Any], tuple[Any, Any]],
    init: Any,
    xs: Any = None,
    *,
    reverse: bool = False,
    checkpoint: bool = False,
    length: int | None = None,
) -> tuple[Any, Any]:
    """Run ``carry, y = f(carry, x)`` over the first axis of ``xs``. Returns (carry, stacked ys).

    ``f`` is traced once, however long the sequence. Cells that it writes are carried too. The
    carry keeps its structure and shapes, but a scalar may become an array in the first steps.

    Args:
        reverse: run from the last row to the first. ``ys`` stay in the order of ``xs``.
        checkpoint: in reverse mode keep about the square root of the steps, and compute the rest
            again.
        length: the number of steps, if ``xs`` is None.
    """
    require_callable(f, "scan")
    if not isinstance(length, int | np.integer | None):
        raise ArgumentError(f"the length of scan is {length!r}", "give an integer")
    leaves, structure = flatten(xs)
    rows = [lower_argument(leaf, "an item of xs") for leaf in leaves]
    lengths = {row.shape[:1] for row in rows} | (set() if length is None else {(int(length),)})
    if len(lengths) != 1 or () in lengths or min(lengths) < (0,):
        raise ShapeError(
            f"scan needs arrays with one length, and got shapes {[row.shape for row in rows]} "
            f"and length={length}",
            "give every array in xs the same first axis (a list counts as a tree: use np.stack)",
        )
    row = Template(structure, tuple(Signature(x.shape[1:], x.dtype) for x in rows))
    rows = [*map(as_counter, rows)]
    if reverse:
        rows = [flipped(x, 0) for x in rows]
    with transaction():
        carry, ys = _ScanCall(f, row, rows, lengths.pop()[0], checkpoint).run(with_cells_read(init))
    return carry, map_leaves(lambda y: as_result(flipped(y, 0) if reverse else y), ys)


class _ScanCall:
    """One call of :func:`scan`, from the first row to the last. Its ``ys`` are a tree of values."""

    def __init__(
        self, f: Callable[..., Any], row: Template, xs: list[Value], length: int, checkpoint: bool
    ) -> None:
        self.f, self.row, self.xs, self.length, self.checkpoint = f, row, xs, length, checkpoint

    def step(self, carry: Any, x: Any) -> tuple[Any, Any]:
        result = self.f(carry, x)
        if not isinstance(result, (tuple, list)) or len(result) != 2:
            raise ArgumentError(
                f"the function of scan returned {flatten(result)[1]}, not a pair",
                "return (carry, y), with None for y if there is none",
            )
        # Without any steps the carry stays as it is, whatever shape a step would give it.
        return with_cells_read((result[0] if self.length else carry, result[1]))

    def run(self, carry: Any) -> tuple[Any, Any]:
        """A step that changes a shape is peeled off, so that it sees the shapes it would in Python.

        What cannot be traced at all runs in Python, as long as values are known.
        """
        rows: list[Any] = []
        while True:
            start = len(rows)
            try:
                first = as_results(carry) if rows else carry  # a step may have given it labels
                loop = TracedLoop(self.step, first, self.row, "scan", [self.f])
                carry, rest = self.staged(loop, start)
            except (UnsettledShapeError, UnknownValueError, IntOverflowError) as error:
                peels = isinstance(error, UnsettledShapeError) and start < _steps_to_settle(carry)
                if not self.length or not (peels or staging.get() is None):
                    raise
            else:
                return carry, _concatenated([*rows, rest]) if rows else rest
            carry, more = self.in_python(carry, range(start, start + 1 if peels else self.length))
            rows += more
            if len(rows) == self.length:
                return carry, _concatenated(rows)

    def in_python(self, carry: Any, steps: range) -> tuple[Any, list[Any]]:
        ys = []
        for i in steps:
            carry, y = call_user(
                self.step, carry, self.row.build([slice_axis(x, 0, i) for x in self.xs])
            )
            ys.append(map_leaves(_as_row, as_results(y)))
        return carry, ys

    def staged(self, loop: TracedLoop, start: int) -> tuple[Any, Any]:
        row = [s.type for s in self.row.signatures]
        (body,), captured = sharing_captures([loop.traced_step(row)])
        body = marked_body(body, range(len(captured), len(captured) + len(loop.start)))
        xs = [slice_axis(x, 0, range(start, self.length)) for x in self.xs] if start else self.xs
        length, operands = self.length - start, [*captured, *loop.start, *flat_parts(xs)]
        params = scan_params(body, len(captured), len(loop.start), length)
        if self.checkpoint:
            outs = iter(in_blocks(operands, params, max(math.isqrt(length), 1)))
        else:
            outs = iter(bind(higher_order.scan, operands, params))
        carry, ys = committed(loop.carry, loop.cells, outs), regrouped(outs, loop.ys.signatures)
        return carry, loop.ys.build(ys, lambda value, weak: value)


def _as_row(leaf: Any) -> Traced:
    """One ``y`` as a row. It stays weak, so a carry that starts as 0.0 widens no later rows."""
    value = private(lower_argument(leaf, "a result of scan"))
    return handle(reshape_to(value, (1, *value.shape)), is_weak(leaf))


def _filling(rows: Value, shape: Shape) -> Value:
    """A scalar ``y`` fills its row, where other steps give arrays."""
    if rows.shape[1:] or not shape:
        return rows
    return broadcast_to(reshape_to(rows, rows.shape + (1,) * len(shape)), rows.shape + shape)


def _concatenated(trees: Sequence[Any]) -> Any:
    def column(parts: Sequence[Any]) -> Value:
        rows = [x if isinstance(x, Traced) else handle(x) for x in parts]
        dtype, shape = result_dtype(rows), max((row.shape[1:] for row in rows), key=len)
        return concat(*[_filling(as_dtype(row, dtype), shape) for row in rows], axis=0)

    structure = flatten(trees[0])[1]
    columns = zip(*[structure.leaves_of(tree, "a result of scan") for tree in trees])
    return structure.build(map(column, columns))
