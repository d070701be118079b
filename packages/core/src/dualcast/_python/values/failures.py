"""The exceptions that a kernel can raise, and how one is rebuilt for the element that failed."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from dualcast._base.errors import DualcastError, ShapeError, TracingError
from dualcast._base.tracebacks import on_purpose
from dualcast._base.types import ArrayType
from dualcast._engine.complex_pairs import regrouped


class KernelLimitError(DualcastError, ArithmeticError):
    """Python would compute a value that a kernel cannot hold, such as a very large integer."""


class NoResultError(ShapeError):
    """The function returns None for one element, and numbers on its other paths."""


class TooLateError(TracingError):
    """An element raises in a kernel, where the function's ``try`` can no longer catch it."""


class MessageOperand(NamedTuple):
    """A number in a message, which the check is given as an operand."""

    position: int
    python: bool


class MessageTemplate(NamedTuple):
    render: Callable[..., Any]
    parts: tuple[Any, ...]


class Unknown:
    """A number in a message that was computed inside a loop, and did not outlive it."""

    def __format__(self, spec: str) -> str:
        return "?"

    def __repr__(self) -> str:
        return "?"


UNKNOWN = Unknown()


class RaiseSite(NamedTuple):
    """One place where an exception may be raised."""

    kind: type[BaseException]
    args: tuple[Any, ...]
    where: str


class ElementFailure(NamedTuple):
    """What an exception from a kernel carries, so that the element can be run again in Python."""

    report: FailureReport
    place: tuple[int, ...]
    elements: Sequence[Any]


@dataclass(frozen=True)
class FailureReport:
    """Builds the exception of a kernel's ``check`` from its operands.

    Those are a site's number, the elements, and the numbers in messages.
    """

    sites: tuple[RaiseSite, ...]
    elements: int
    #: The types of the elements and the numbers. A complex one comes as its two parts.
    types: tuple[ArrayType, ...]

    def __call__(self, index: Sequence[int], code: Any, *details: Any) -> BaseException:
        site, index = self.sites[int(code) - 1], tuple(map(int, index))
        numbers = regrouped([np.asarray(detail)[()] for detail in details], self.types)
        args = [_filled(arg, numbers[self.elements :]) for arg in site.args]
        if site.kind is KernelLimitError:
            fix = 'pass strategy="sequential", or compute with floats or NumPy integers'
            error: BaseException = KernelLimitError(args[0], fix, site.where)
        elif site.kind is NoResultError:
            fix = "return a number on every path, and do not fall off the end"
            error = NoResultError("the broadcast function returned None", fix, site.where)
        elif site.kind is TooLateError:
            cause = f"an element raises {args[0]}, which no try or with can handle once traced"
            error = TooLateError(cause, "test for that case with an if, and remove the handler")
        else:
            error = _made(site.kind, args)
            error.add_note(f"raised in a fused kernel, at {site.where}")
        error.__dict__["_kernel_failure"] = ElementFailure(self, index, numbers[: self.elements])
        return on_purpose(with_index(error, index))

    def __repr__(self) -> str:
        return " | ".join(dict.fromkeys(site.kind.__name__ for site in self.sites))


def _made(kind: type[BaseException], args: Sequence[Any]) -> BaseException:
    try:
        return kind(*args)
    except TypeError:  # its arguments could not be lifted
        return kind.__new__(kind)


def _filled(part: Any, numbers: Sequence[Any]) -> Any:
    if isinstance(part, MessageOperand):
        return numbers[part.position].item() if part.python else numbers[part.position]
    if not isinstance(part, MessageTemplate):
        return part
    parts = [_filled(inner, numbers) for inner in part.parts]
    try:
        return part.render(*parts)
    except (TypeError, ValueError):  # "%d" % UNKNOWN
        return " ".join(map(str, parts))


def take_failure(error: BaseException) -> ElementFailure | None:
    return error.__dict__.pop("_kernel_failure", None)


def with_index(error: BaseException, index: tuple[int, ...]) -> BaseException:
    """The same exception, saying which element raised it."""
    if not index:
        return error
    place = f"at index {index[0] if len(index) == 1 else index}"
    plain = type(error).__str__ is BaseException.__str__ and not isinstance(error, DualcastError)
    if plain and not error.args:
        error.args = (place,)
    elif plain and len(error.args) == 1 and isinstance(error.args[0], str):
        error.args = (f"{error.args[0]} ({place})",)
    else:
        error.add_note(f"raised for the element {place}")
    return error
