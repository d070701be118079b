"""The skeleton of a kernel that is a parallel loop over independent tasks, on a GPU or a CPU."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator

from dualcast._compiler.workgroup.printer.writer import CWriter, ceil_div
from dualcast._compiler.workgroup.recipes import ArrayRef, Recipe

#: On a CPU, a group takes tasks that add up to about so many steps.
_STEPS_IN_A_GROUP = 1 << 14


@contextlib.contextmanager
def tasks(
    recipe: Recipe,
    digits: dict[str, int],
    reads: dict[str, ArrayRef],
    writes: dict[str, ArrayRef],
    steps: int = 1,
) -> Iterator[CWriter]:
    """Runs the ``with`` block's code for each index in ``digits``: named extents, fastest last.

    The arrays are dense. A task takes about ``steps`` steps.
    """
    w, count, arrays = CWriter(recipe.target), math.prod(digits.values()), reads | writes
    for name, x in arrays.items():
        w.array(name, x.dtype, written=name in writes)
        w.reaches(2 * x.size)
    each = ceil_div(_STEPS_IN_A_GROUP, steps) if w.target.is_cpu else w.group_size
    w.let("first_task", f"(idx){w.group_id} * {w.number('tasks_each', each)}")
    w.let("end_task", w.least("first_task + tasks_each", w.number("tasks", count)))
    with w.loop("task", f"first_task + {w.local_id}", "end_task", w.group_size):
        w.split("task", list(digits.items()))
        yield w
    recipe.call(w.finish(ceil_div(count, each)), *arrays.values())


def bisect(w: CWriter, low: str, high: str, is_before: str) -> str:
    """Defines ``low`` as the first ``middle`` in a range for which ``is_before`` fails."""
    w.line(f"idx low = {low}, high = {high};")
    with w.block("while (low < high)"):
        w.let("middle", "low + (high - low) / 2")
        w.line(f"if ({is_before}) low = middle + 1; else high = middle;")
    return "low"
