"""Tiled matrix products: batched, in any strides, and of any size.

A group computes one tile of the result over one part of the shared axis. That axis is cut into
parts only when there are too few tiles to fill the device, and their results are then added.
"""

from __future__ import annotations

import math
from typing import NamedTuple

from dualcast._compiler.workgroup.library.tasks import tasks
from dualcast._compiler.workgroup.printer.expressions import apply
from dualcast._compiler.workgroup.printer.writer import (
    CWriter,
    added,
    c_type,
    ceil_div,
    power_of_two,
)
from dualcast._compiler.workgroup.recipes import ArrayRef, ElementCode, Recipe
from dualcast._ir.graph import Atom, Var

#: With a side of the result this thin, tiles would be mostly padding.
_THIN = 2
#: The least length of a part, and the most on a GPU, where one plain sum runs along all of it.
_SHORTEST_PART, _LONGEST_GPU_PART = 256, 1 << 14
_GROUPS_PER_UNIT = 2
#: How much of the shared axis is held in local memory on a GPU, and packed on a CPU.
_GPU_DEPTH, _CPU_DEPTH = 16, 256
_CPU_TILE_HEIGHT = 192
#: The rows whose sums a GPU's work-item keeps, in a loop's product.
OWN_ROWS = 4
#: How many loads of ``b`` such a work-item has in flight. Their latency sets a step's time.
_READS_AT_ONCE = 16
#: Beyond this depth, it is better that work-items share a sum.
_LONGEST_LOOP_SUM = 4096


def matmul(recipe: Recipe, out: ArrayRef, a: ArrayRef, b: ArrayRef) -> None:
    *batch, rows, columns = out.shape
    depth = a.shape[-1]
    a, b = a.broadcast((*batch, rows, depth)), b.broadcast((*batch, depth, columns))
    if not depth:
        recipe.map(out, [], lambda code: out.dtype.type(0))
    elif recipe.target.in_loop and not recipe.target.is_cpu and depth <= _LONGEST_LOOP_SUM:
        _in_registers(_ProductKernel(recipe, out, a, b))
    elif out.dtype.kind != "f" or min(rows, columns) <= _THIN:
        sources = [a.widened(len(batch) + 2, columns), b.widened(len(batch), rows)]
        recipe.map(out.widened(len(batch) + 1, depth), sources, _term, reduce="sum")
    else:
        write = _in_vectors if recipe.target.is_cpu else _in_local_memory
        write(_ProductKernel(recipe, out, a, b))


def _term(code: ElementCode, a: Var, b: Var) -> Atom:
    # The sum starts from -0.0. Adding 0.0 keeps a result from looking like a selection zero.
    product = code("multiply", a, b)
    return code("add", product, a.dtype.type(0)) if a.dtype.kind == "f" else product


def clear_negative_zeros(recipe: Recipe, out: ArrayRef) -> None:
    """Turns -0.0 into 0.0 in a library's product. cuBLAS leaves a zero's sign unspecified."""
    with tasks(recipe, {"element": out.size}, {}, {"out": out}) as w:
        w.line("if (out[element] == 0) out[element] = 0;")


class _ProductKernel:
    """What both geometries share: the arguments, a group's tile, and the addresses."""

    def __init__(self, recipe: Recipe, out: ArrayRef, a: ArrayRef, b: ArrayRef) -> None:
        self.recipe, self.out, self.operands = recipe, out, {"a": a, "b": b}
        self.w, self.dtype, self.kind = CWriter(recipe.target), out.dtype, c_type(out.dtype)
        self.rows, self.columns, self.depth = *out.shape[-2:], a.shape[-1]
        self._batch = {f"i{axis}": axis for axis, n in enumerate(out.shape[:-2]) if n > 1}

    def tiles(self, height: int, width: int) -> int:
        matrices = math.prod(self.out.shape[:-2])
        return matrices * ceil_div(self.rows, height) * ceil_div(self.columns, width)

    def begin(self, height: int, width: int) -> None:
        """Defines the tile's ``top`` and ``left``, and its part from ``start`` to ``stop``."""
        w, out, target = self.w, self.out, self.recipe.target
        wanted = target.limits.compute_units * _GROUPS_PER_UNIT // self.tiles(height, width)
        parts = 1 if target.in_loop else max(wanted, 1)
        length = max(ceil_div(self.depth, parts), _SHORTEST_PART)
        length = length if target.is_cpu else min(length, _LONGEST_GPU_PART)
        self._parts = ceil_div(self.depth, length)
        self._groups = self._parts * self.tiles(height, width)
        for name, x in self.operands.items():
            w.array(name, self.dtype)
            w.reaches(sum(abs(stride) * n for stride, n in zip(x.strides, x.shape)))
        w.array("out", self.dtype, written=True)
        w.reaches(self._parts * out.size)
        digits = [("part", self._parts), *((i, out.shape[axis]) for i, axis in self._batch.items())]
        digits += [("band", ceil_div(self.rows, height)), ("stripe", ceil_div(self.columns, width))]
        w.split(w.group_id, digits)
        w.let("top", f"band * {w.number('height', height)}")
        w.let("left", f"stripe * {width}")
        w.let("bottom", w.least("top + height", w.number("rows", self.rows)))
        w.let("right", w.least(f"left + {width}", w.number("columns", self.columns)))
        w.let("start", f"part * {w.number('part_length', length)}")
        w.let("stop", w.least("start + part_length", w.number("depth", self.depth)))
        w.line(f"out += part * {w.number('out_size', out.size)};")
        for name, x in {**self.operands, "out": out}.items():
            for i, axis in self._batch.items():
                w.line(f"{name} += {i} * {w.number(f'{name}_{i}_stride', x.strides[axis])};")

    def element(self, name: str, row: str, column: str) -> str:
        down, along = self.operands[name].strides[-2:]
        row = self.w.scaled(row, f"{name}_down", down)
        column = self.w.scaled(column, f"{name}_along", along)
        return f"{name}[{added(row, column)}]"

    def end(self) -> None:
        out, call = self.out, self.w.finish(self._groups)
        parts = out if self._parts == 1 else self.recipe.new((self._parts, *out.shape), out.dtype)
        self.recipe.call(call, *self.operands.values(), parts)
        if parts is not out:
            self.recipe.map(out.widened(0, self._parts), [parts], reduce="sum")


class _TileSide(NamedTuple):
    """One side of a GPU's tile: ``items`` work-items, with ``each`` interleaved elements."""

    items: int
    each: int

    @property
    def extent(self) -> int:
        return self.items * self.each


def _sides(p: _ProductKernel) -> tuple[_TileSide, _TileSide]:
    group = p.w.group_size
    across = 1 << group.bit_length() // 2
    high, wide = _TileSide(group // across, 8), _TileSide(across, 8)
    is_large = p.rows >= high.extent and p.columns >= wide.extent and p.dtype.itemsize == 4
    if is_large and p.tiles(high.extent, wide.extent) >= p.w.target.limits.compute_units:
        return high, wide
    return (
        high._replace(each=4 if p.rows > 2 * high.items else 1),
        wide._replace(each=4 if p.columns > 2 * wide.items else 1),
    )


def _in_local_memory(p: _ProductKernel) -> None:
    """The group copies slabs of both operands to local memory, and multiplies from there."""
    w, (high, wide) = p.w, _sides(p)
    room = w.target.limits.local_bytes // (p.dtype.itemsize * (high.extent + wide.extent + 2))
    depth = min(_GPU_DEPTH, room)
    p.begin(high.extent, wide.extent)
    w.let("item", w.local_id)
    w.let("y", f"item / {wide.items}")
    w.let("x", f"item % {wide.items}")
    w.line(f"{p.kind} sums[{high.each}][{wide.each}] = {{{{0}}}};")
    with w.loop("slab", "start", "stop", depth):
        _copy_slab(p, "a", high.extent, depth)
        _copy_slab(p, "b", wide.extent, depth)
        w.barrier()
        with w.loop("k", 0, depth), w.unrolled("i", high.each), w.unrolled("j", wide.each):
            a = f"a_slab[k * {high.extent + 1} + i * {high.items} + y]"
            b = f"b_slab[k * {wide.extent + 1} + j * {wide.items} + x]"
            w.line(f"sums[i][j] = {apply(w, 'fma', p.dtype, a, b, 'sums[i][j]')};")
        w.barrier()
    with w.unrolled("i", high.each), w.unrolled("j", wide.each):
        w.let("row", f"top + i * {high.items} + y")
        w.let("column", f"left + j * {wide.items} + x")
        w.line("if (row < bottom && column < right) out[row * columns + column] = sums[i][j];")
    p.end()


def _copy_slab(p: _ProductKernel, name: str, extent: int, depth: int) -> None:
    """Neighbouring work-items read along memory. Beyond the edges, the slab holds zeros."""
    w, is_first = p.w, name == "a"
    slab = w.local_array(f"{name}_slab", p.dtype, depth * (extent + 1))  # no bank conflicts
    down, along = map(abs, p.operands[name].strides[-2:])
    k_is_inner = along < down if is_first else down < along
    first, end = ("top", "bottom") if is_first else ("left", "right")
    with w.loop("e", "item", extent * depth, w.group_size):
        w.let("k", f"e % {depth}" if k_is_inner else f"e / {extent}")
        w.let("i", f"e / {depth}" if k_is_inner else f"e % {extent}")
        place = f"({first} + i)", "(slab + k)"
        value = p.element(name, *(place if is_first else place[::-1]))
        is_inside = f"{first} + i < {end} && slab + k < stop"
        w.line(f"{slab}[k * {extent + 1} + i] = {is_inside} ? {value} : 0;")


def _in_registers(p: _ProductKernel) -> None:
    """A product for the few rows of a loop's block, which would leave a slab mostly empty.

    A work-item takes a piece at a time: one column of a few rows. If there are too few pieces to
    go round, several work-items share the sums of each.
    """
    w, own = p.w, min(power_of_two(p.rows), OWN_ROWS)
    pieces = ceil_div(p.rows, own) * p.columns
    shares = min(w.group_size // pieces, p.depth // _READS_AT_ONCE)
    p.begin(p.rows, power_of_two(p.columns))
    w.number("pieces", pieces)
    if shares > 1:
        _shared_sums(p, own, shares)
    else:
        with w.loop("piece", w.local_id, "pieces", w.group_size):
            _piece_sums(p, own, "start", "stop")
            _store_piece(p, own)
    p.end()


def _shared_sums(p: _ProductKernel, own: int, shares: int) -> None:
    w = p.w
    shared = w.local_array("shared_sums", p.dtype, own * w.group_size)
    length = w.number("share_length", ceil_div(p.depth, shares))
    w.let("item", w.local_id)
    w.let("piece", "item % pieces")
    w.let("from", f"start + item / pieces * {length}")
    w.let("to", w.least(f"from + {length}", "stop"))
    _piece_sums(p, own, "from", "to")
    with w.unrolled("i", own):
        w.line(f"{shared}[i * {w.group_size} + item] = sums[i];")
    w.barrier()
    with w.when("item < pieces"):
        with w.loop("share", 1, w.number("shares", shares)), w.unrolled("i", own):
            w.line(f"sums[i] += {shared}[i * {w.group_size} + share * pieces + piece];")
        _store_piece(p, own)


def _piece_sums(p: _ProductKernel, own: int, start: str, stop: str) -> None:
    w = p.w
    w.let("first", f"piece / columns * {own}")
    w.let("column", "piece % columns")
    w.line(f"{p.kind} sums[{own}] = {{0}};", f"#pragma unroll {_READS_AT_ONCE}")
    with w.loop("k", start, stop):
        w.let("factor", p.element("b", "k", "column"), p.kind)
        with w.unrolled("i", own):
            a = p.element("a", w.let("row", w.least("first + i", "rows - 1")), "k")
            w.line(f"sums[i] = {apply(w, 'fma', p.dtype, a, 'factor', 'sums[i]')};")


def _store_piece(p: _ProductKernel, own: int) -> None:
    with p.w.unrolled("i", own):
        p.w.line("if (first + i < rows) out[(first + i) * columns + column] = sums[i];")


def _in_vectors(p: _ProductKernel) -> None:
    """Packs a panel of ``b``, and runs down the tile with a block of sums in vector registers.

    It is written with OpenCL's vector types: only that dialect has CPU devices.
    """
    w = p.w
    lanes = w.target.limits.vector_lanes * 4 // p.dtype.itemsize
    vectors, block = 1 + (p.columns > lanes), 8 if w.target.limits.vector_lanes > 8 else 6
    width, vector = vectors * lanes, f"{p.kind}{lanes}"
    p.begin(_CPU_TILE_HEIGHT, width)
    w.declare(f"{vector} packed[{_CPU_DEPTH * vectors}];")
    w.declare(f"{p.kind}* const panel = ({p.kind}*)packed;")
    w.declare(f"{p.kind} line[{width}] __attribute__((aligned(64)));")
    with w.loop("slab", "start", "stop", _CPU_DEPTH):
        w.let("count", w.least(str(_CPU_DEPTH), "stop - slab"))
        _pack_panel(p, width)
        with w.loop("first", "top", "bottom", block):
            w.line(f"{vector} sums[{block}][{vectors}];")
            with w.unrolled("i", block), w.unrolled("j", vectors):
                w.line("sums[i][j] = 0;")
            with w.loop("k", 0, "count"), w.unrolled("i", block):
                w.let("row", w.least("first + i", "bottom - 1"))
                w.let("factor", p.element("a", "row", "(slab + k)"), vector)
                with w.unrolled("j", vectors):
                    packed = f"packed[k * {vectors} + j]"
                    total = f"{_multiply_add(w, vector)}(factor, {packed}, sums[i][j])"
                    w.line(f"sums[i][j] = {total};")
            with w.unrolled("i", block), w.when("first + i < bottom"):
                _add_line(p, lanes, vectors)
    p.end()


def _multiply_add(w: CWriter, vector: str) -> str:
    """Not the driver's ``fma``, which may be a call."""
    body = "#pragma OPENCL FP_CONTRACT ON", "return a * b + c;"
    return w.helper(vector, f"multiply_add_{vector}", f"{vector} a, {vector} b, {vector} c", *body)


def _pack_panel(p: _ProductKernel, width: int) -> None:
    w, (down, along) = p.w, map(abs, p.operands["b"].strides[-2:])
    value = p.element("b", "(slab + k)", "(left + j)")
    loops = [("k", "count"), ("j", str(width))]
    outer, inner = loops[::-1] if down < along else loops  # the inner one runs along memory
    with w.loop(outer[0], 0, outer[1]), w.loop(inner[0], 0, inner[1]):
        w.line(f"panel[k * {width} + j] = left + j < right ? {value} : 0;")


def _add_line(p: _ProductKernel, lanes: int, vectors: int) -> None:
    w = p.w
    w.line(f"__global {p.kind}* own = out + (first + i) * columns + left;")
    with w.when(f"right - left == {vectors * lanes}"), w.unrolled("j", vectors):
        earlier = f"vload{lanes}(j, own) + sums[i][j]"
        w.line(f"vstore{lanes}(slab > start ? {earlier} : sums[i][j], j, own);")
    with w.block("else"):
        with w.unrolled("j", vectors):
            w.line(f"vstore{lanes}(sums[i][j], j, line);")
        w.line("#pragma clang loop vectorize(disable) unroll(disable)")
        with w.loop("j", 0, "right - left"):
            w.line("own[j] = slab > start ? own[j] + line[j] : line[j];")
