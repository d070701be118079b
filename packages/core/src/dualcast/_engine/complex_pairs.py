"""Complex values, which the engine takes as pairs of real ones.

A complex value is a NumPy array on the host, a :class:`Resident` with two real ones inside on a
device, and a :class:`Pair` once either part is traced. ``bind`` lowers each operation on it to real
primitives, and the transforms split it at their boundaries. So no level, rule, graph, kernel or
backend ever sees a complex dtype, and a complex derivative is simply the pair of its parts'.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable

from dualcast._backend.places import Resident, host_complex, place_of
from dualcast._base.types import Value, complex_dtype, is_complex
from dualcast._engine.levels import Tracer, top_level


class Pair(Tracer):
    """A complex value with a traced part. It counts as a tracer of the inner part's level."""

    __slots__ = fields = ("imag", "real")

    def __init__(self, real: Value, imag: Value) -> None:
        level = top_level([real, imag])
        assert level is not None
        self.level, self.shape, self.dtype = level, real.shape, complex_dtype(real.dtype)
        self.real, self.imag = real, imag

    def inner(self) -> Value:
        return partwise(lambda part: part.inner() if self.level.owns(part) else part, self)

    def stored(self) -> Value | None:
        return (self.real if self.level.owns(self.real) else self.imag).stored()


def parts(z: Value) -> tuple[Value, Value]:
    """The real and imaginary parts of a complex value. On the host they share its memory."""
    return z.array if type(z) is Resident else (z.real, z.imag)


def paired(real: Value, imag: Value) -> Value:
    """The complex value with exactly these parts, which have one shape and one float dtype."""
    assert (real.shape, real.dtype) == (imag.shape, imag.dtype), "the parts differ in type"
    if isinstance(real, Tracer) or isinstance(imag, Tracer):
        return Pair(real, imag)
    place = place_of([real, imag])
    if place is None:
        return host_complex(real, imag)
    return place.pair(place.accept(real), place.accept(imag))


def partwise(function: Callable[[Value], Value], value: Value) -> Value:
    """``function`` of a real value, or of each part of a complex one."""
    return paired(*map(function, parts(value))) if is_complex(value) else function(value)


def flat_parts(values: Iterable[Value]) -> list[Value]:
    """The values, with its two parts in place of each complex one."""
    return [x for value in values for x in (parts(value) if is_complex(value) else (value,))]


def regrouped(flat: Iterable[Value], types: Iterable[Value]) -> list[Value]:
    """The inverse of :func:`flat_parts`. From an iterator it takes only as many as it needs."""
    rest = iter(flat)
    return [paired(next(rest), next(rest)) if is_complex(t) else next(rest) for t in types]


def width(types: Iterable[Value]) -> int:
    """How many real values stand for values of these types."""
    return sum(1 + is_complex(t) for t in types)
