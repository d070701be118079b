"""What a backend needs for a device that runs CUDA C or OpenCL C in work-groups."""

from dualcast._compiler.workgroup.backend import WorkGroupBackend
from dualcast._compiler.workgroup.device import Geometry, GroupSizeError, Limits, Strided
from dualcast._compiler.workgroup.dialects import CUDA, OPENCL, Dialect
from dualcast._compiler.workgroup.plans import KernelCommand, LaunchPlan, LibraryCommand, PlanBuffer

__all__ = [
    "CUDA",
    "OPENCL",
    "Dialect",
    "Geometry",
    "GroupSizeError",
    "KernelCommand",
    "LaunchPlan",
    "LibraryCommand",
    "Limits",
    "PlanBuffer",
    "Strided",
    "WorkGroupBackend",
]
