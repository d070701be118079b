"""The statements of a row program as scalar C, with native ``if`` and ``while``."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Protocol

import numpy as np

from dualcast._compiler.workgroup.printer import expressions
from dualcast._compiler.workgroup.printer.writer import CWriter, c_type
from dualcast._ir import kernel as ir
from dualcast._ir.graph import Atom, Var

FLAG = np.dtype(np.uint32)
#: The bits of ``flag[0]``. ``flag[1]`` holds the iteration limit.
FAILED, OVER_LIMIT = 1, 2
#: A loop checks this often whether another work-item has set the flag.
_TRIPS_BETWEEN_POLLS = 1024


def needs_flag(kernel: ir.Kernel) -> bool:
    return any(isinstance(s, (ir.Check, ir.While)) for s in ir.walk(kernel.body))


@contextlib.contextmanager
def flagging(w: CWriter, is_needed: bool) -> Iterator[None]:
    """Around a kernel's code: takes the flag as its last array, and raises it on a failure."""
    if is_needed:
        w.array("flag", FLAG, written=True, alone=False)
        w.declare("int stopped = 0;")
    yield
    if is_needed:
        w.line(f"if (stopped) {w.dialect.atomic_or}(flag, {FAILED}u);")


class Elements(Protocol):
    """Gives the C for the current element's position, and for its place in a buffer."""

    w: CWriter

    def position(self, statement: ir.Position) -> str: ...
    def element(
        self,
        buffer: int,
        at: ir.Affine,
        subscripts: Sequence[ir.Subscript] = (),
        values: Sequence[str] = (),
    ) -> str: ...


class StatementPrinter:
    """Prints blocks for the element at ``row`` and ``column``."""

    def __init__(self, tile: Elements, reduce: Callable[[ir.Reduce, str], None]) -> None:
        self.tile, self.w, self.reduce = tile, tile.w, reduce
        self.names: dict[Var, str] = {}
        self.loops = 0

    def name(self, var: Var) -> str:
        return self.names.setdefault(var, f"v{len(self.names)}")

    def value(self, atom: Atom) -> str:
        return self.names[atom] if isinstance(atom, Var) else expressions.literal(self.w, atom)

    def variable(self, var: Var) -> str:
        """Where a loop's carry is kept."""
        return self.name(var)

    def define(self, var: Var, value: str) -> None:
        if var in self.names:  # the result of a region, which is declared outside it
            self.w.line(f"{self.names[var]} = {value};")
        else:
            self.w.let(self.name(var), value, c_type(var.dtype))

    def block(self, block: Sequence[ir.Statement]) -> None:
        for statement in block:
            if isinstance(statement, ir.When):
                self.region(statement)
            elif isinstance(statement, ir.While):
                self.loop(statement)
            else:
                self.simple(statement)

    def simple(self, s: ir.Statement) -> None:
        tile, args = self.tile, [self.value(atom) for atom in ir.operands(s)]
        match s:
            case ir.Compute():
                self.define(s.out, self.compute(s, args))
            case ir.Position():
                self.define(s.out, tile.position(s))
            case ir.Load():
                self.define(s.out, tile.element(s.buffer, s.at, s.subscripts, args))
            case ir.Store():
                self.w.line(f"{tile.element(s.buffer, s.at)} = {args[0]};")
            case ir.Reduce():
                self.reduce(s, args[0])
            case ir.Check():
                self.check(args[0])

    def compute(self, s: ir.Compute, args: list[str]) -> str:
        w, dtype = self.w, s.args[0].dtype
        match s.op:
            case "select":
                return f"{args[0]} ? {args[1]} : {args[2]}"
            case "convert":
                return expressions.convert(w, args[0], dtype, s.out.dtype)
            case "bitcast":
                return expressions.bitcast(w, args[0], dtype, s.out.dtype)
            case "libm":
                return expressions.libm(w, s.function, dtype, *args)
        return expressions.apply(w, s.op, dtype, *args)

    def check(self, failed: str) -> None:
        # A work-item cannot return, since its group may wait for it at a barrier.
        self.w.line(f"stopped |= {failed};")

    def region(self, s: ir.When) -> None:
        for var in s.results:
            if var not in self.names:
                self.w.line(f"{c_type(var.dtype)} {self.name(var)} = 0;")
        with self.w.when(self.value(s.needed)):
            self.block(s.body)

    def loop(self, s: ir.While) -> None:
        for var, atom in zip(s.carries, s.initial):
            kind = "" if var in self.names else f"{c_type(var.dtype)} "  # as in ``define``
            self.w.line(f"{kind}{self.name(var)} = {self.value(atom)};")
        self.open_loop()
        self.block(s.head)
        self.leave_unless(self.value(s.test))
        self.block(s.body)
        self.advance(s, [self.value(atom) for atom in s.following])
        self.close_loop()

    def advance(self, s: ir.While, following: Sequence[str]) -> None:
        """Set all carries at once, since one may follow from another."""
        for var, value in zip(s.carries, following):
            self.w.let(f"next_{self.names[var]}", value, c_type(var.dtype))
        for var in s.carries:
            self.w.line(f"{self.variable(var)} = next_{self.names[var]};")

    def open_loop(self) -> None:
        if not self.loops:
            self.w.declare("u32 trips;")
            self.w.declare("const u32 most_trips = flag[1];")
            self.w.line("trips = 0;")
        self.loops += 1
        self.w.open("while (!stopped)")

    def leave_unless(self, going: str) -> None:
        w, update = self.w, self.w.dialect.atomic_or
        w.line(f"if (!{going} || stopped) break;")
        with w.when("++trips > most_trips"):
            w.line(f"{update}(flag, {OVER_LIMIT}u);", "stopped = 1;")
        w.line(f"if (trips % {_TRIPS_BETWEEN_POLLS} == 0 && {update}(flag, 0u)) stopped = 1;")

    def close_loop(self) -> None:
        self.loops -= 1
        self.w.close()
