"""Moving values between devices."""

from __future__ import annotations

from dualcast._backend.places import Place, moved_to, place_of
from dualcast._backend.registry import find_place
from dualcast._base.errors import TracingError
from dualcast._base.types import Value
from dualcast._trace.levels import Tracer
from dualcast._trace.placement import place_for


def moved(value: Value, device: str) -> Value:
    """The value on the named device. It is not copied if it is there already."""
    place = find_place(device)
    if not isinstance(value, Tracer):
        return moved_to(value, place)
    if place_for([value]) is not place:
        raise TracingError(
            f"a traced value cannot be moved to {device!r} inside a transform",
            "move the arguments before the call, or the results after it",
        )
    return value


def placed_like(value: Value, like: Value) -> Value:
    """The value on the device that holds ``like``."""
    if not Place.in_use or isinstance(value, Tracer) or isinstance(like, Tracer):
        return value
    return moved_to(value, place_of([like]))
