"""Moving values between devices."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from dualcast._backend.places import Place, Resident, fits_any_device, moved_to, place_of
from dualcast._backend.registry import find_place
from dualcast._base.errors import TracingError
from dualcast._base.types import Value, is_inexact, real_dtype
from dualcast._engine.boundary import Signature
from dualcast._engine.levels import Tracer
from dualcast._engine.placement import place_for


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


def homes(values: Sequence[Value]) -> tuple[tuple[int, Place], ...]:
    """The positions and devices of the whole arrays that are not on the host."""
    if not Place.in_use:
        return ()
    return tuple([(i, x.place) for i, x in enumerate(values) if type(x) is Resident and x.size > 1])


def kept_on(place: Place, results: Sequence[Value], types: Sequence[Signature]) -> list[Value]:
    """A compiled call's results, with those that were constant-folded on the host moved back."""

    def is_folded(x: Value) -> bool:
        on_host = isinstance(x, (np.ndarray, np.generic))
        fits = on_host and is_inexact(x) and real_dtype(x.dtype) in place.dtypes(None)
        return fits and fits_any_device(x)

    return [
        moved_to(x, place) if not t.weak and is_folded(x) else x for x, t in zip(results, types)
    ]
