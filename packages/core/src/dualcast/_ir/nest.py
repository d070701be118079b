"""The statements of a loop nest: sequential scalar code, with loops, branches and memory.

A nest (``routine.Nest``) is to one thread what a kernel is to many. Its registers are scalar
variables, assigned once and visible until their block ends. Whatever changes, such as a loop's
carry, is in an array. Offsets count elements, and are always in range.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, TypeAlias

from dualcast._base.types import Shape, Value
from dualcast._ir.graph import Atom, Var
from dualcast._ir.kernel import Compute


class Element(NamedTuple):
    """The place of ``array[offset]``, where the array counts as flat."""

    array: Var
    offset: Atom


class Window(NamedTuple):
    """A strided array, by its first element."""

    start: Element
    shape: Shape
    strides: Shape


class Size(NamedTuple):
    """``out = value``, as an argument of the code, so that the same code serves other sizes."""

    out: Var
    value: int


class Read(NamedTuple):
    """``out = source``."""

    out: Var
    source: Element


class Write(NamedTuple):
    """``target = value``."""

    target: Element
    value: Atom


class Copy(NamedTuple):
    """Copies ``size`` adjacent elements to a place that does not overlap them."""

    target: Element
    source: Element
    size: int


class Swap(NamedTuple):
    """Two temporaries of one size exchange their memory."""

    first: Var
    second: Var


class If(NamedTuple):
    """Runs one of its two blocks."""

    condition: Atom
    then: Block
    otherwise: Block = ()


class For(NamedTuple):
    """Runs its body with ``counter`` in ``range(trips)``, which may be empty."""

    counter: Var
    trips: Atom
    body: Block
    #: The number of trips, or a guess at it.
    estimate: int


class While(NamedTuple):
    """Runs ``head`` and, for as long as ``test`` then holds, ``body``. It may be endless."""

    head: Block
    test: Atom
    body: Block
    #: The user's line.
    where: str


class Run(NamedTuple):
    """Runs one of the nest's bodies of steps, with its cursors at these elements."""

    body: int
    cursors: tuple[tuple[Var, Element], ...]


class Escape(NamedTuple):
    """Calls Python on copies of the operands, and stores the results. It may raise."""

    function: Callable[[Sequence[Value]], Sequence[Value]]
    operands: tuple[Window, ...]
    results: tuple[Window, ...]


class Fail(NamedTuple):
    """Stops the routine, which has then failed."""


class Reserve(NamedTuple):
    """Makes room for ``rows`` rows in each array of a tape, and keeps the rows that they have.

    Each array's type is that of one row. They start with none, and only this statement adds any.
    """

    arrays: tuple[Var, ...]
    rows: Atom
    where: str


Statement: TypeAlias = (
    Compute | Size | Read | Write | Copy | Swap | If | For | While | Run | Escape | Fail | Reserve
)
Block: TypeAlias = tuple[Statement, ...]

#: What is assumed of a loop whose number of trips is known only at run time.
TYPICAL_TRIPS = 256
#: A tape has fewer rows than two to this power.
TAPE_BITS = 31


def blocks(statement: Statement) -> tuple[Block, ...]:
    match statement:
        case If():
            return statement.then, statement.otherwise
        case For():
            return (statement.body,)
        case While():
            return statement.head, statement.body
    return ()


def walk(block: Block, times: int = 1) -> Iterator[tuple[Statement, int]]:
    """Every statement at any depth, with an estimate of how often it runs."""
    for s in block:
        yield s, times
        trips = s.estimate if isinstance(s, For) else TYPICAL_TRIPS if isinstance(s, While) else 1
        for inner in blocks(s):
            yield from walk(inner, times * trips)


def elements(statement: Statement) -> tuple[Element, ...]:
    """The places in memory that a statement itself names."""
    match statement:
        case Read():
            return (statement.source,)
        case Write():
            return (statement.target,)
        case Copy():
            return statement.target, statement.source
        case Run():
            return tuple(element for _, element in statement.cursors)
        case Escape():
            return tuple(window.start for window in statement.operands + statement.results)
    return ()


def operands(statement: Statement) -> tuple[Atom, ...]:
    """The registers and literals that a statement reads, leaving aside the blocks in it."""
    match statement:
        case Compute():
            return statement.args
        case Write():
            return statement.target.offset, statement.value
        case If():
            return (statement.condition,)
        case For():
            return (statement.trips,)
        case While():
            return (statement.test,)
        case Reserve():
            return (statement.rows,)
    return tuple(element.offset for element in elements(statement))
