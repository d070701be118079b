"""The one list of the packages that are not the user's code, and what each reader takes from it."""

from __future__ import annotations

import sys
from types import FrameType, FunctionType
from typing import Any

OWN_PACKAGES = {"dualcast", "dualcast_numpy", "dualcast_opencl", "dualcast_cupy", "dualcast_layers"}
_NUMERICAL = {"numpy", "scipy"}
_LABELLED = {"pandas", "xarray"}
#: What the user's code often calls or runs under.
_COMPANIONS = {"matplotlib", "torch", "jax", "pytest", "_pytest"}
#: What our own code calls.
_DEPENDENCIES = {
    *("llvmlite", "pyopencl", "pytools", "cupy", "cupyx", "cupy_backends"),
    *("safetensors", "pluggy", "mpi4py"),
}
_STANDARD = sys.stdlib_module_names

#: The search for a module's parameters does not enter these.
LIBRARIES = _STANDARD | OWN_PACKAGES | _NUMERICAL | _LABELLED | _COMPANIONS
#: Guards do not enter these. They do enter the device backends, and the layers, whose attributes
#: are the user's settings.
NOT_GUARDED = LIBRARIES - {"dualcast_layers", "dualcast_opencl", "dualcast_cupy"}
#: ``adapt`` does not rewrite these: they need no adapting, or have counterparts.
NOT_ADAPTED = (LIBRARIES | {"cupy"}) - {"statistics"}
#: The lifter names a function of these in a refusal, and points to no line inside it.
NOT_BLAMED_BY_LIFTER = _STANDARD | _NUMERICAL | {"dualcast"}
#: An error in one of these is ours, unless the user's code made the call.
CALLED_BY_US = _STANDARD | _NUMERICAL | _DEPENDENCIES
#: The frames that may lie between a line of the user's and an operation on a traced array.
_INTERMEDIARIES = OWN_PACKAGES | _NUMERICAL | _LABELLED | {"contextlib"}


def module_of(x: Any) -> str:
    """The name of the module that a frame, a function or a class comes from.

    For a function that is the module of its code, which ``functools.wraps`` does not change.
    """
    if type(x) is FrameType:
        return str(x.f_globals.get("__name__"))
    return str(x.__globals__.get("__name__") if type(x) is FunctionType else x.__module__)


def package_of(x: Any) -> str:
    return module_of(x).partition(".")[0]


def top_package(module_name: object) -> str:
    return str(module_name).partition(".")[0]


def is_ours(x: Any) -> bool:
    return package_of(x) in OWN_PACKAGES


def is_users(frame: FrameType) -> bool:
    """Whether an error or a warning may point to a frame's line."""
    return package_of(frame) not in _INTERMEDIARIES
