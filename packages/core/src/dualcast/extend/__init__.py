"""What a backend or a library of layers needs from core."""

from dualcast._backend.array_api import ArrayAPIBackend
from dualcast._backend.plugins import hookimpl
from dualcast._backend.protocol import API_VERSION, Backend, KernelBackend, Launch
from dualcast._backend.registry import register_backend
from dualcast._base.errors import ArgumentError, BackendError
from dualcast._base.scopes import fork_lock, new_lock
from dualcast._base.types import ArrayType
from dualcast._compiler.program import compiled_op
from dualcast._control.collectives import sum_over_processes
from dualcast._engine.ops.structure import Key, as_index
from dualcast._engine.placement import portable
from dualcast._engine.state.undo_log import all_or_nothing
from dualcast._ir.graph import Atom, Var
from dualcast._ir.kernel import Kernel
from dualcast._ir.primitive import Primitive
from dualcast._modules.derived_values import ParameterSnapshot
from dualcast._modules.module import keep_beside
from dualcast._modules.parameter_views import ParameterView
from dualcast._modules.tied_names import without_repeats
from dualcast._modules.unused_parameters import if_used
from dualcast.extend import disk_cache, kernel, nest, routine, workgroup

__all__ = [
    "API_VERSION",
    "ArgumentError",
    "ArrayAPIBackend",
    "ArrayType",
    "Atom",
    "Backend",
    "BackendError",
    "Kernel",
    "KernelBackend",
    "Key",
    "Launch",
    "ParameterSnapshot",
    "ParameterView",
    "Primitive",
    "Var",
    "all_or_nothing",
    "as_index",
    "compiled_op",
    "disk_cache",
    "fork_lock",
    "hookimpl",
    "if_used",
    "keep_beside",
    "kernel",
    "nest",
    "new_lock",
    "portable",
    "register_backend",
    "routine",
    "sum_over_processes",
    "without_repeats",
    "workgroup",
]

# Pickles name them.
ParameterSnapshot.__module__ = ParameterView.__module__ = __name__
