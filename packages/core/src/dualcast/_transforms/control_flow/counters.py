"""A loop's counters: the ranges that a scan runs over, and the Python ints that a loop carries."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from dualcast._backend.places import here
from dualcast._base.errors import IntOverflowError
from dualcast._base.types import INDEX, DType, Value
from dualcast._engine.levels import evaluate, staging
from dualcast._engine.ops.chain import Scalar, add
from dualcast._engine.ops.higher_order import check
from dualcast._engine.ops.scalar import less, multiply, subtract
from dualcast._engine.ops.structure import iota
from dualcast._ir.graph import Graph, Node, Var, makers_of

_LARGEST_STEP, _LARGEST_START, _UNREACHABLE = 1 << 10, 1 << 48, 1 << 62


def as_counter(xs: Value) -> Value:
    """While staging, ``np.arange`` becomes a function of ``iota``, so the compiler sees it."""
    if type(xs) is not np.ndarray or xs.dtype != INDEX or xs.ndim != 1 or staging.get() is None:
        return xs
    if here.get() or len(xs) < 2 or (np.diff(xs) != (step := np.diff(xs[:2])[0])).any():
        return xs
    return add(multiply(iota(size=len(xs)), step), xs[0])


def without_counter_checks(body: Graph, start: Sequence[Value]) -> Graph:
    """A loop's body without the overflow checks of its counters, which would need months to fail.

    A counter is a carry that starts from a known int, and that each step moves by a small one.
    The carries are the body's first inputs and outputs, and ``start`` has their first values.
    """
    maker = makers_of(body.nodes).get
    counters = {
        before
        for before, after, first in zip(body.inputs, body.outputs, start)
        if _is_int(first, 0, _LARGEST_START) and _moves_a_little(maker(after), before)
    }

    def cannot_fail(node: Node) -> bool:
        is_check = node.primitive is check
        if not (is_check and getattr(node.params["report"], "kind", None) is IntOverflowError):
            return False
        test = maker(node.inputs[0])
        sides = test.inputs if test is not None and test.primitive is less else ()
        return any(isinstance(x, Var) and x in counters for x in sides) and any(
            _is_int(x, _UNREACHABLE, 1 << 63) for x in sides
        )

    kept = [node for node in body.nodes if not cannot_fail(node)]
    return Graph(body.inputs, kept, body.outputs).pruned() if counters else body


def first_step_outgrows(body: Graph, start: Sequence[Value], dtype: DType) -> bool:
    """Whether the first step, on the known ints in ``start``, makes one too large for ``dtype``."""
    limits = np.iinfo(dtype)
    known = {var: x for var, x in zip(body.inputs, start) if type(x) is var.dtype.type is np.int64}
    for node in body.nodes:
        args = [known.get(x) if isinstance(x, Var) else x for x in node.inputs]
        if any(x is None for x in args):
            continue
        if node.primitive is check and args[0]:
            return True
        if isinstance(node.primitive, Scalar):
            with np.errstate(all="ignore"):
                (out,) = evaluate(node.primitive, args, node.params)
            if type(out) is np.int64 and not limits.min <= int(out) <= limits.max:
                return True
            known[node.outputs[0]] = out
    return False


def _moves_a_little(step: Node | None, counter: Var) -> bool:
    if step is None or step.primitive not in (add, subtract):
        return False
    a, b = step.inputs
    return (a is counter and _is_int(b, 0, _LARGEST_STEP)) or (
        b is counter and _is_int(a, 0, _LARGEST_STEP)
    )


def _is_int(x: Value, least: int, most: int) -> bool:
    """Whether it is a known int64 of such a magnitude."""
    return type(x) is np.int64 and least <= abs(int(x)) <= most
