"""A stable merge sort along one axis, of any length.

Short runs are sorted by counting. Each later pass merges pairs of runs: a task finds by bisection
where its share of the merged run begins in both, and merges from there.
"""

from __future__ import annotations

import numpy as np

from dualcast._base.types import INDEX, DType
from dualcast._compiler.workgroup.library.tasks import bisect, tasks
from dualcast._compiler.workgroup.printer.expressions import bitcast
from dualcast._compiler.workgroup.printer.writer import CWriter, c_type, ceil_div, stored_type
from dualcast._compiler.workgroup.recipes import ArrayRef, Recipe

_FIRST_RUN = 16
#: The elements that one task merges, on a GPU and on a CPU.
_SHARE = 8, 1024


def argsort(recipe: Recipe, out: ArrayRef, x: ArrayRef, axis: int) -> None:
    lines, result = recipe.dense(x.with_last(axis)), out.with_last(axis)
    order = out if axis == len(x.shape) - 1 else recipe.new(lines.shape, INDEX)
    sort(recipe, lines, order)
    if order is not out:
        recipe.map(result, [order])


def sort(recipe: Recipe, x: ArrayRef, order: ArrayRef) -> ArrayRef:
    """Fills ``order`` for the last axis. Gives the sorted keys: the values, if unsigned."""
    length = x.shape[-1]
    passes = (ceil_div(length, _FIRST_RUN) - 1).bit_length()
    key_dtype = np.dtype(f"u{max(x.dtype.itemsize, 4)}")
    sides = [(recipe.new(x.shape, key_dtype), order)]
    if passes:
        sides.append((recipe.new(x.shape, key_dtype), recipe.new(x.shape, INDEX)))
    _sort_runs(recipe, x, *sides[passes % 2])
    for done in range(passes):
        left = passes - done
        _merge(recipe, _FIRST_RUN << done, *sides[left % 2], *sides[1 - left % 2])
    return sides[0][0]


def _key_function(w: CWriter, dtype: DType, key_dtype: DType) -> str:
    """From values to unsigned integers in the same order. Zeros are equal, and NaN is last."""
    key, sign = c_type(key_dtype), f"{1 << 8 * key_dtype.itemsize - 1:#x}u"
    body = [f"return ({key})x ^ {sign};" if dtype.kind == "i" else "return x;"]
    if dtype.kind == "f":
        body = [
            f"const {key} bits = {bitcast(w, 'x', dtype, key_dtype)};",
            f"return x != x ? ~({key})0 : bits > {sign} ? ~bits : bits | {sign};",
        ]
    return w.helper(key, f"key_of_{c_type(dtype)}", f"{stored_type(dtype)} x", *body)


def _sort_runs(recipe: Recipe, x: ArrayRef, keys: ArrayRef, order: ArrayRef) -> None:
    digits = {"line": x.size // x.shape[-1], "own": x.shape[-1]}
    with tasks(recipe, digits, {"x": x}, {"keys": keys, "order": order}, _FIRST_RUN) as w:
        key_of, kind = _key_function(w, x.dtype, keys.dtype), c_type(keys.dtype)
        w.let("base", "line * own_count")
        w.let("key", f"{key_of}(x[task])", kind)
        w.let("start", f"own - own % {_FIRST_RUN}")
        w.line("idx rank = start;")
        with w.loop("i", "start", w.least(f"start + {_FIRST_RUN}", "own_count")):
            w.let("other", f"{key_of}(x[base + i])", kind)
            w.line("rank += (other < key) | ((other == key) & (i < own));")
        w.line("keys[base + rank] = key;", "order[base + rank] = own;")


def _merge(
    recipe: Recipe,
    run: int,
    keys: ArrayRef,
    order: ArrayRef,
    new_keys: ArrayRef,
    new_order: ArrayRef,
) -> None:
    length, share = keys.shape[-1], min(_SHARE[recipe.target.is_cpu], 2 * run)
    digits = {"line": keys.size // length, "part": ceil_div(length, share)}
    reads, writes = {"keys": keys, "order": order}, {"new_keys": new_keys, "new_order": new_order}
    with tasks(recipe, digits, reads, writes, share) as w:
        w.let("base", f"line * {w.number('length', length)}")
        w.let("before", f"part * {w.number('share', share)} % (2 * {w.number('run', run)})")
        w.let("first", "base + part * share - before")
        w.let("second", w.least("first + run", "base + length"))
        w.let("end", w.least("second + run", "base + length"))
        # How many of the elements before this share come from the first run, which wins ties.
        fewest = f"before - {w.least('before', 'end - second')}"
        ahead = "keys[first + middle] <= keys[second + before - middle - 1]"
        taken = bisect(w, fewest, w.least("before", "second - first"), ahead)
        w.line(f"idx a = first + {taken}, b = second + before - {taken};")
        with w.loop("i", "first + before", w.least("first + before + share", "end")):
            w.let("takes_a", "b == end || (a < second && keys[a] <= keys[b])", "bool")
            w.let("source", "takes_a ? a : b")
            w.line("new_keys[i] = keys[source];", "new_order[i] = order[source];")
            w.line("a += takes_a; b += !takes_a;")
