"""What a backend for a work-group device needs: ``dualcast.extend.workgroup``."""

from dualcast._workgroup.backend import WorkGroupBackend
from dualcast._workgroup.device import Geometry, Limits, Strided
from dualcast._workgroup.dialects import CUDA, OPENCL, Dialect

__all__ = ["CUDA", "OPENCL", "Dialect", "Geometry", "Limits", "Strided", "WorkGroupBackend"]
