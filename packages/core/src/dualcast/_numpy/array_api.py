"""What the Array API standard asks for beyond NumPy's functions."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from types import FrameType
from typing import Any

import numpy as np

from dualcast._backend.places import here, on_host
from dualcast._backend.registry import HOST, find_place, survey
from dualcast._base.errors import ArgumentError
from dualcast._base.libraries import module_of
from dualcast._engine.boundary import is_array
from dualcast._engine.handles import ArrayLike, Traced
from dualcast._engine.levels import innermost
from dualcast._engine.placement import place_for
from dualcast._numpy.dispatch import member_of, require_choice, to_device, untraced
from dualcast._numpy.promotion import operand

VERSIONS = ("2021.12", "2022.12", "2023.12", "2024.12", "2025.12")
#: DLPack's codes for the host, and for a device that it has no name for.
_ON_HOST, _ELSEWHERE = (1, 0), (12, 0)


class NamespaceInfo:
    """``__array_namespace_info__()``. A device is a name, and the host's is ``"cpu"``."""

    def capabilities(self) -> dict[str, Any]:
        # Under jit and vmap no shape may depend on values, and a library that is told so has
        # another way to the same result.
        free = innermost.get() is None
        return {"boolean indexing": free, "data-dependent shapes": free, "max dimensions": 64}

    def default_device(self) -> str:
        place = here.get()
        return "cpu" if place is None else place.name

    def devices(self) -> tuple[str, ...]:
        usable = [p.backend for p in survey() if p.backend and not p.problem and p.name != HOST]
        names = [f"{b.name}:{i}" for b in usable for i in range(len(b.devices()))]
        return ("cpu", *[place.name for place in map(find_place, names) if place])

    def dtypes(self, *, device: Any = None, kind: Any = None) -> dict[str, Any]:
        place = here.get() if device is None else find_place(device)
        every: dict[str, Any] = np.__array_namespace_info__().dtypes(kind=kind)
        if place is None:
            return every
        held = place.dtypes(None)
        return {name: d for name, d in every.items() if np.empty(0, d).real.dtype in held}

    def default_dtypes(self, *, device: Any = None) -> dict[str, Any]:
        """NumPy's defaults on every device, since that is what the functions give."""
        self.dtypes(device=device)  # which checks the name
        return dict(np.__array_namespace_info__().default_dtypes())


def of_dtype(limits: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """``finfo`` or ``iinfo``, which in the standard also take an array."""

    @functools.wraps(limits, updated=())
    def function(dtype: Any) -> Any:
        return limits(dtype.dtype if is_array(dtype) else dtype)

    return function


def _admit_ndarrays(caller: FrameType) -> None:
    """Let a library that was given both kinds of array use this namespace for both.

    It works on plain ndarrays, but the standard has no way to say that. ``array_api_compat``, on
    which SciPy and others stand, collects the namespaces of a call's arrays in a set and refuses
    more than one, so NumPy's is taken out of that set. Should it ever work otherwise, nothing is
    found here, and it refuses the call as before.
    """
    if caller.f_code.co_name == "array_namespace":
        found = caller.f_locals.get("namespaces")
        if type(found) is set:
            names = ("numpy", f"{module_of(caller).rsplit('.', 2)[0]}.numpy")
            found -= {namespace for namespace in found if namespace.__name__ in names}


@member_of(ArrayLike, "__array_namespace__")
def _array_namespace(self: ArrayLike, /, *, api_version: str | None = None) -> Any:
    require_choice("api_version", api_version, (None, *VERSIONS))
    _admit_ndarrays(sys._getframe(1))
    return sys.modules["dualcast.numpy"]


@member_of(ArrayLike, "to_device")
def _to_device(self: ArrayLike, device: Any, /, *, stream: Any = None) -> Any:
    if stream is not None:
        raise ArgumentError("to_device takes no stream", "leave it out; copies keep their order")
    return to_device(operand(self), device)


@member_of(ArrayLike, "__dlpack_device__")
def _dlpack_device(self: ArrayLike) -> tuple[int, int]:
    return _ON_HOST if place_for([self]) is None else _ELSEWHERE


@member_of(ArrayLike, "__dlpack__")
def _dlpack(self: ArrayLike, /, *, dl_device: Any = None, copy: Any = None, **options: Any) -> Any:
    """A copy on the host, since a consumer's writes could not be followed."""
    x = operand(self)
    value = untraced(x, "export by DLPack") if isinstance(x, Traced) else x
    if copy is False or tuple(dl_device or _dlpack_device(self)) != _ON_HOST:
        raise BufferError(
            "this array is exported only as a copy on the host: pass device='cpu', and not "
            "copy=False, or use dc.to_numpy(x)"
        )
    return np.array(on_host(value)).__dlpack__(**options)
