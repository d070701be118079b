"""The row program: the one kernel form, which each backend lowers to its own code.

``dualcast.extend.kernel`` is the public view of this module, and documents the semantics.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Literal, NamedTuple, TypeAlias

from dualcast._base.types import DType, Shape
from dualcast._ir.graph import Atom, Var, shown


class Affine(NamedTuple):
    """``offset + strides . position``, with a stride for each axis of the kernel, in elements."""

    offset: int
    strides: Shape


class Buffer(NamedTuple):
    """An array that the kernel reads or writes, but never both. Written ones are dense."""

    dtype: DType
    written: bool


class Compute(NamedTuple):
    """``out = op(*args)``, where ``op`` names a basic elementwise primitive, or one of these:

    - ``times(t, p)``: -0.0 if ``t`` is -0.0, otherwise ``t * p + 0.0``;
    - ``fma(a, b, c)``, and ``bitcast(x)`` to the dtype of ``out``;
    - ``libm(*args)``: the C library's double ``function``.
    """

    out: Var
    op: str
    args: tuple[Atom, ...]
    function: str = ""


class Position(NamedTuple):
    """``out`` is the int64 value of an affine form."""

    out: Var
    at: Affine


class Subscript(NamedTuple):
    """A computed int64 index, which is clamped into ``range(extent)`` and then scaled."""

    value: Atom
    extent: int
    stride: int


class Load(NamedTuple):
    """``out = buffer[at + subscripts]``."""

    out: Var
    buffer: int
    at: Affine
    subscripts: tuple[Subscript, ...] = ()


class Store(NamedTuple):
    """``buffer[at] = value``. No two elements share an address."""

    buffer: int
    at: Affine
    value: Atom


class Reduce(NamedTuple):
    """Fills a whole buffer by combining ``value`` along the axes where ``at`` has stride 0.

    A float sum starts from -0.0, and its error must not grow with its length. ``max`` and
    ``min`` propagate NaN.
    """

    op: Literal["sum", "max", "min"]
    buffer: int
    at: Affine
    value: Atom


class Check(NamedTuple):
    """Where ``failed`` holds, set the launch's error flag, after which no output matters."""

    failed: Atom


class When(NamedTuple):
    """A region without effects, whose ``results`` matter only where ``needed`` holds.

    It is safe for any element, so a group of elements runs it if any of them needs it.
    Otherwise the results are zero.
    """

    needed: Atom
    body: Block
    results: tuple[Var, ...]


class While(NamedTuple):
    """Each element runs ``head`` and, for as long as ``test`` then holds, ``body``.

    The ``carries`` start as ``initial``, become ``following`` after each body, and keep their last
    values afterwards. An element that has left the loop has no effects in it. The loop may be
    endless, so it must stop when the launch is cancelled.
    """

    carries: tuple[Var, ...]
    initial: tuple[Atom, ...]
    head: Block
    test: Atom
    body: Block
    following: tuple[Atom, ...]


Statement: TypeAlias = Compute | Position | Load | Store | Reduce | Check | When | While
Block: TypeAlias = tuple[Statement, ...]


class Kernel(NamedTuple):
    """A row program. Its iteration space is ``(*rows, length)``, and is never empty."""

    buffers: tuple[Buffer, ...]
    rows: Shape
    length: int
    #: Has no effects, and gives the registers that are the same all along a row.
    prologue: Block
    #: Runs for each element of the row. Stores and reductions are at its top level.
    body: Block
    #: Roughly how many simple operations one element takes.
    cost: int

    def __str__(self) -> str:
        return "\n".join(_Printer(self).lines())


def walk(block: Sequence[Statement]) -> Iterator[Statement]:
    """Every statement of a block, and of the blocks in it."""
    for statement in block:
        yield statement
        if isinstance(statement, When):
            yield from walk(statement.body)
        elif isinstance(statement, While):
            yield from walk(statement.head + statement.body)


def rewritten(kernel: Kernel, rewrite: Callable[[Statement], Iterable[Statement]]) -> Kernel:
    """The kernel with ``rewrite(statement)`` for each statement that holds no block."""

    def block(statements: Block) -> Block:
        return tuple(new for statement in statements for new in replaced(statement))

    def replaced(s: Statement) -> Iterable[Statement]:
        if isinstance(s, While):
            return [s._replace(head=block(s.head), body=block(s.body))]
        return [s._replace(body=block(s.body))] if isinstance(s, When) else rewrite(s)

    return kernel._replace(prologue=block(kernel.prologue), body=block(kernel.body))


def defined(statement: Statement) -> tuple[Var, ...]:
    """The registers that later statements can read."""
    if isinstance(statement, (Compute, Position, Load)):
        return (statement.out,)
    if isinstance(statement, When):
        return statement.results
    return statement.carries if isinstance(statement, While) else ()


def operands(statement: Statement) -> tuple[Atom, ...]:
    """What a statement reads, leaving aside the blocks in it."""
    match statement:
        case Compute():
            return statement.args
        case Load():
            return tuple(subscript.value for subscript in statement.subscripts)
        case Store() | Reduce():
            return (statement.value,)
        case Check():
            return (statement.failed,)
        case When():
            return (statement.needed,)
        case While():
            return (*statement.initial, statement.test, *statement.following)
    return ()


_INFIX = {
    **{"add": "+", "subtract": "-", "multiply": "*", "divide": "/"},
    **{"equal": "==", "not_equal": "!=", "less": "<", "less_equal": "<="},
    **{"bitwise_and": "&", "bitwise_or": "|", "bitwise_xor": "^"},
    **{"left_shift": "<<", "right_shift": ">>"},
}


class _Printer:
    """Shows a kernel as Python-like text."""

    def __init__(self, kernel: Kernel) -> None:
        self.kernel = kernel
        self.names: dict[Var, str] = {}
        self.axes = [*(f"i{axis}" for axis in range(len(kernel.rows))), "j"]
        self.buffers = [f"{'out' if b.written else 'in'}{i}" for i, b in enumerate(kernel.buffers)]

    def lines(self) -> Iterator[str]:
        kernel, depth = self.kernel, 1
        arguments = [f"{name}: {b.dtype}" for name, b in zip(self.buffers, kernel.buffers)]
        yield f"kernel({', '.join(arguments)}):"
        for axis, extent in zip(self.axes, kernel.rows):
            yield "  " * depth + f"for {axis} in parallel({extent}):"
            depth += 1
        yield from self.block(kernel.prologue, depth)
        yield "  " * depth + f"for j in range({kernel.length}):"
        yield from self.block(kernel.body, depth + 1)

    def show(self, *atoms: Atom) -> str:
        return ", ".join(shown(atom, self.names) for atom in atoms)

    def place(self, at: Affine, subscripts: Sequence[Subscript] = ()) -> str:
        terms = [(stride, axis) for stride, axis in zip(at.strides, self.axes) if stride]
        terms += [(s.stride, f"clamp({self.show(s.value)}, {s.extent})") for s in subscripts]
        parts = [name if stride == 1 else f"{stride}*{name}" for stride, name in terms]
        return " + ".join([*parts, str(at.offset)] if at.offset or not parts else parts)

    def block(self, block: Block, depth: int) -> Iterator[str]:
        indent = "  " * depth
        for statement in block:
            if isinstance(statement, When):
                yield f"{indent}if any({self.show(statement.needed)}):"
                yield from self.block(statement.body, depth + 1)
            elif isinstance(statement, While):
                yield from self.loop(statement, depth)
            else:
                yield indent + self.line(statement)

    def loop(self, loop: While, depth: int) -> Iterator[str]:
        indent, carries = "  " * depth, self.show(*loop.carries) or "()"
        yield f"{indent}{carries} = {self.show(*loop.initial) or '()'}"
        yield f"{indent}while True:"
        yield from self.block(loop.head, depth + 1)
        yield f"{indent}  if not {self.show(loop.test)}: break"
        yield from self.block(loop.body, depth + 1)
        yield f"{indent}  {carries} = {self.show(*loop.following) or '()'}"

    def line(self, s: Compute | Position | Load | Store | Reduce | Check) -> str:
        match s:
            case Compute():
                return f"{self.show(s.out)} = {self.expression(s)}"
            case Position():
                return f"{self.show(s.out)} = {self.place(s.at)}"
            case Load():
                source = f"{self.buffers[s.buffer]}[{self.place(s.at, s.subscripts)}]"
                return f"{self.show(s.out)} = {source}"
            case Check():
                return f"if {self.show(s.failed)}: fail"
        target, value = f"{self.buffers[s.buffer]}[{self.place(s.at)}]", self.show(s.value)
        if isinstance(s, Store):
            return f"{target} = {value}"
        return f"{target} += {value}" if s.op == "sum" else f"{target} = {s.op}({target}, {value})"

    def expression(self, compute: Compute) -> str:
        op, args = compute.op, [self.show(arg) for arg in compute.args]
        if op in _INFIX:
            return f" {_INFIX[op]} ".join(args)
        if op == "select":
            return f"{args[1]} if {args[0]} else {args[2]}"
        names = {
            "convert": str(compute.out.dtype),
            "bitcast": f"bits_as_{compute.out.dtype}",
            "libm": f"libm.{compute.function}",
        }
        return f"{names.get(op, op)}({', '.join(args)})"
