"""A routine: kernels, matrix products and loops over them, for a backend to run in one call.

What it means is in the docstring of ``dualcast.extend.routine``, which is how backends see it.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple, TypeAlias

from dualcast._base.types import Shape
from dualcast._ir.graph import Var
from dualcast._ir.kernel import Kernel


class Address(NamedTuple):
    """Where an array's first element is."""

    array: Var
    offset: int = 0


class Call(NamedTuple):
    """A kernel, on these buffers. If a check in it fails, the routine stops and has failed."""

    kernel: Kernel
    buffers: tuple[Address, ...]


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


Step: TypeAlias = Call | Product | Loop
Steps: TypeAlias = tuple[Step, ...]


class Routine(NamedTuple):
    """Its launch takes the ``arguments``, in order. Those that it writes are new and dense."""

    arguments: tuple[Var, ...]
    body: Steps


def walk(steps: Steps) -> Iterator[Step]:
    """Every step, and those in its loops."""
    for step in steps:
        yield step
        if isinstance(step, Loop):
            yield from walk(step.body + (step.last or ()))


def addresses(step: Step) -> tuple[Address, ...]:
    """What a step refers to, leaving aside the steps in it."""
    if isinstance(step, Call):
        return step.buffers
    if isinstance(step, Product):
        return step.a, step.b, step.out
    return tuple(cursor.start for cursor in step.cursors)


def written(step: Step) -> tuple[Address, ...]:
    """Those of :func:`addresses` that the step itself writes to."""
    if isinstance(step, Call):
        return tuple(at for at, buffer in zip(step.buffers, step.kernel.buffers) if buffer.written)
    return (step.out,) if isinstance(step, Product) else ()
