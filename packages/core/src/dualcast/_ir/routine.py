"""A routine: kernels, matrix products and loops over them, for a backend to run in one call.

``dualcast.extend.routine`` is the public view of this module, and documents the memory model.

A *leaf* step does arithmetic, and a *control* step holds other steps. Each kind of step states its
own facts here, so analyses need not know the kinds. Code generators are visitors, with one method
for each kind, and a test reports any that lacks one. Plugins see only the steps' fields.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple, Protocol, TypeAlias, TypeVar, cast

from dualcast._base.types import Shape
from dualcast._ir import nest
from dualcast._ir.graph import Var
from dualcast._ir.kernel import Kernel

T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)


class Address(NamedTuple):
    """Where an array's first element is."""

    array: Var
    offset: int = 0


class Call(NamedTuple):
    """A kernel, on these buffers. If a check in it fails, the routine stops and has failed."""

    kernel: Kernel
    buffers: tuple[Address, ...]

    def _accept(self, visitor: LeafVisitor[T]) -> T:
        return visitor.call(self)

    def _addresses(self) -> tuple[Address, ...]:
        return self.buffers

    def _written(self) -> tuple[Address, ...]:
        return tuple(at for at, buffer in zip(self.buffers, self.kernel.buffers) if buffer.written)

    def _work(self) -> int:
        return math.prod(self.kernel.rows) * self.kernel.length * self.kernel.cost


class Product(NamedTuple):
    """``out = a @ b`` in float32 or float64. ``out`` is dense, and no length is 0."""

    #: That of ``out``: the leading axes, rows and columns. The strides have as many axes.
    shape: Shape
    depth: int
    a: Address
    a_strides: Shape
    b: Address
    b_strides: Shape
    out: Address

    def _accept(self, visitor: LeafVisitor[T]) -> T:
        return visitor.product(self)

    def _addresses(self) -> tuple[Address, ...]:
        return self.a, self.b, self.out

    def _written(self) -> tuple[Address, ...]:
        return (self.out,)

    def _work(self) -> int:
        return math.prod(self.shape) * self.depth


class Cursor(NamedTuple):
    """In trip ``i`` of its loop, ``array`` starts ``i * step`` elements after ``start``.

    One that ``alternates`` starts ``(i % 2) * step`` after it.
    """

    array: Var
    start: Address
    step: int
    alternates: bool = False


class Loop(NamedTuple):
    """Runs its body at least once. The trips of a ``parallel`` loop are independent."""

    trips: int
    cursors: tuple[Cursor, ...]
    body: Steps
    parallel: bool = False
    #: What the last trip of a parallel loop runs, if that is not ``body``.
    last: Steps | None = None

    def _accept(self, visitor: ControlVisitor[T]) -> T:
        return visitor.loop(self)

    def _bodies(self) -> tuple[Steps, ...]:
        return (self.body,) if self.last is None else (self.body, self.last)

    def _addresses(self) -> tuple[Address, ...]:
        return tuple(cursor.start for cursor in self.cursors)


class Nest(NamedTuple):
    """Sequential code, in the statements of ``nest.py``, which may run bodies of steps.

    Only a backend that sets ``compiles_nests`` is given one, and only outside any loop. So the
    visitors and cost estimates here, which serve devices, know nothing of it.
    """

    code: nest.Block
    #: Where each array of the code is. The others are a tape's, or else small and its own.
    arrays: tuple[tuple[Var, Address], ...]
    bodies: tuple[Steps, ...]
    #: The cursors of all bodies. ``Run`` sets them, so they have no step.
    cursors: tuple[Cursor, ...]

    def _bodies(self) -> tuple[Steps, ...]:
        return self.bodies

    def _addresses(self) -> tuple[Address, ...]:
        return tuple(address for _, address in self.arrays)


#: Each has ``_accept``, ``_addresses``, ``_written`` and ``_work``.
Leaf: TypeAlias = Call | Product
#: Each has ``_accept``, ``_addresses``, ``_bodies``, ``cursors``, ``parallel`` and ``trips``, and
#: writes only through its bodies. Cost estimates assume that the first body runs ``trips`` times.
#: Bodies share only the temporaries in ``_addresses``, and those used outside.
Control: TypeAlias = Loop
Step: TypeAlias = Leaf | Control | Nest
Steps: TypeAlias = tuple[Step, ...]


class Routine(NamedTuple):
    """Its launch takes the ``arguments``, in order. Those that it writes are new and dense."""

    arguments: tuple[Var, ...]
    body: Steps


class LeafVisitor(Protocol[T_co]):
    """Turns each kind of leaf into the launches of one target."""

    def call(self, step: Call, /) -> T_co: ...
    def product(self, step: Product, /) -> T_co: ...


class ControlVisitor(Protocol[T_co]):
    """Turns each kind of control step into the control flow of one target."""

    def loop(self, step: Loop, /) -> T_co: ...


class Executor(ControlVisitor[T_co], Protocol[T_co]):
    """A control visitor to which all leaves are alike, since a leaf visitor tells them apart."""

    def leaf(self, step: Leaf, /) -> T_co: ...


def visit(steps: Sequence[Step], executor: Executor[T]) -> list[T]:
    """Gives each step in turn to the executor's method for it, which visits any bodies."""
    plain = cast(Sequence[Leaf | Control], steps)
    return [executor.leaf(s) if isinstance(s, Leaf) else s._accept(executor) for s in plain]


def walk(steps: Steps) -> Iterator[Step]:
    """Every step, each followed by the steps nested in it."""
    for step in steps:
        yield step
        if not isinstance(step, Leaf):
            for body in step._bodies():
                yield from walk(body)


def addresses(step: Step) -> tuple[Address, ...]:
    """What a step refers to, leaving aside the steps in it."""
    return step._addresses()


def written(step: Step) -> tuple[Address, ...]:
    """Those of :func:`addresses` that the step itself writes to."""
    return step._written() if isinstance(step, Leaf) else ()


def leaves(steps: Steps) -> Iterator[Leaf]:
    return (step for step in walk(steps) if isinstance(step, Leaf))


def cursors_in(steps: Steps) -> list[Cursor]:
    """The cursors of these steps and of those nested in them, outer ones first."""
    return [c for step in walk(steps) if not isinstance(step, Leaf) for c in step.cursors]


def arrays_used(steps: Steps) -> dict[Var, None]:
    """The arguments and temporaries that these steps use at any depth, in order of first use."""
    cursors = {cursor.array for cursor in cursors_in(steps)}
    return {
        a.array: None for step in walk(steps) for a in addresses(step) if a.array not in cursors
    }


def arrays_written(steps: Steps) -> set[Var]:
    """The arrays and cursors through which these steps write, at any depth."""
    found = {at.array for step in walk(steps) for at in written(step)}
    for cursor in reversed(cursors_in(steps)):
        if cursor.array in found:
            found.add(cursor.start.array)
    return found


def leaf_costs(steps: Steps, times: int = 1) -> Iterator[tuple[Leaf, int, int]]:
    """Each leaf, its work in the units of ``Kernel.cost``, and an estimate of how often it runs."""
    for step in steps:
        if isinstance(step, Leaf):
            yield step, step._work(), times
        elif isinstance(step, Loop):
            yield from leaf_costs(step._bodies()[0], times * step.trips)
