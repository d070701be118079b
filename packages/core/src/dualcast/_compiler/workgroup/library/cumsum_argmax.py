"""``cumsum``, ``argmax`` and ``argmin`` along one axis."""

from __future__ import annotations

import functools
import math
from typing import Literal

import numpy as np

from dualcast._base.types import BOOL
from dualcast._compiler.workgroup.library.tasks import tasks
from dualcast._compiler.workgroup.printer.accumulator import CAccumulator
from dualcast._compiler.workgroup.printer.writer import ceil_div
from dualcast._compiler.workgroup.recipes import ArrayRef, ElementCode, Recipe, positions
from dualcast._ir.graph import Atom, Var

#: The elements that one task adds up in a row, on a GPU and on a CPU.
_CHUNK = 32, 1024


def cumsum(recipe: Recipe, out: ArrayRef, x: ArrayRef, axis: int) -> None:
    """A long line is cut into chunks, each of which starts from the sum of those before it."""
    outer, length, inner = math.prod(x.shape[:axis]), x.shape[axis], math.prod(x.shape[axis + 1 :])
    x, size = recipe.dense(x), _CHUNK[recipe.target.is_cpu]
    shape = outer, ceil_div(length, size), inner
    before = x  # which is not read if there is only one chunk
    if shape[1] > 1:
        sums, before = recipe.new(shape, x.dtype), recipe.new(shape, x.dtype)
        _add_chunks(recipe, sums, x, None, shape, length)
        cumsum(recipe, before, sums, 1)
    _add_chunks(recipe, out, x, before, shape, length)


def _add_chunks(
    recipe: Recipe,
    out: ArrayRef,
    x: ArrayRef,
    before: ArrayRef | None,
    shape: tuple[int, ...],
    length: int,
) -> None:
    """The running sums if ``before`` is given, and otherwise each chunk's whole sum."""
    size, digits = _CHUNK[recipe.target.is_cpu], dict(zip(["outer", "chunk", "inner"], shape))
    reads = {"x": x} if before is None else {"x": x, "before": before}
    with tasks(recipe, digits, reads, {"out": out}, min(size, length)) as w:
        total = CAccumulator(w, "total", "sum", x.dtype, compensated=False)
        total.reset()
        if before is not None:
            w.line("if (chunk > 0) total = before[task - inner_count];")
        w.let("stop", w.least(f"(chunk + 1) * {size}", w.number("length", length)))
        with w.loop("i", f"chunk * {size}", "stop"):
            w.let("at", "(outer * length + i) * inner_count + inner")
            total.add("x[at]")
            if before is not None:
                w.line("out[at] = total;")
        if before is None:
            w.line("out[task] = total;")


def _first_extreme(
    op: Literal["max", "min"], recipe: Recipe, out: ArrayRef, x: ArrayRef, axis: int
) -> None:
    """The least position whose value is the extreme. If that is NaN, it is the first NaN's."""
    length = x.shape[axis]
    extremes = recipe.new(out.shape, x.dtype).widened(axis, length)
    recipe.map(extremes, [x], reduce=op)

    def candidate(code: ElementCode, value: Var, extreme: Var, position: Var) -> Atom:
        found = code("equal", value, extreme, dtype=BOOL)
        if x.dtype.kind == "f":
            found = code("bitwise_or", found, code("isnan", value, dtype=BOOL))
        return code("select", found, position, np.int64(np.iinfo(np.int64).max))

    sources = [x, extremes, positions(x.shape, axis)]
    recipe.map(out.widened(axis, length), sources, candidate, reduce="min")


argmax = functools.partial(_first_extreme, "max")
argmin = functools.partial(_first_extreme, "min")
