"""Moving values between backends and devices."""

from __future__ import annotations

from dualcast._backend.registry import backend_of, find_device
from dualcast._base.errors import TracingError
from dualcast._base.types import Value
from dualcast._trace.levels import Tracer, known


def moved(value: Value, device: str) -> Value:
    """The value on the named device. It is not copied if it is there already."""
    backend, target = find_device(device)
    plain = known(value)
    if plain is not None:
        source = backend_of([plain])
        if source is backend and source.device_of(plain) == target:
            return value
    if isinstance(value, Tracer):
        raise TracingError(
            f"a traced value cannot be moved to {device!r} inside a transform",
            "move the arguments before the call, or the results after it",
        )
    return backend.from_numpy(source.to_numpy(value), target)


def placed_like(value: Value, like: Value) -> Value:
    """The value on the device that holds ``like``."""
    if isinstance(value, Tracer) or isinstance(like, Tracer):
        return value
    source, target = backend_of([value]), backend_of([like])
    if source is target and source.device_of(value) == target.device_of(like):
        return value
    return target.from_numpy(source.to_numpy(value), target.device_of(like))
