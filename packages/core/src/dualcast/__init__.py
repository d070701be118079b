"""Automatic differentiation for plain NumPy code with branches, loops and state."""

from dualcast import numpy, random, special, testing
from dualcast._api.adapting import adapt
from dualcast._api.batching import vmap
from dualcast._api.broadcast import broadcast, elementwise, explain
from dualcast._api.checkpointing import checkpoint
from dualcast._api.compiling import jit
from dualcast._api.custom_rules import custom_jvp, custom_vjp
from dualcast._api.derivatives import grad, hessian, hvp, jacobian, jvp, value_and_grad, vjp
from dualcast._api.duals import Dual
from dualcast._api.flow import cond, scan, while_loop
from dualcast._api.module import Module
from dualcast._api.roots import root
from dualcast._api.scalar_rules import scalar_rule
from dualcast._api.sparse import sparse_jacobian
from dualcast._api.streams import seed
from dualcast._api.strictness import strict
from dualcast._api.tree_tools import (
    destructure,
    stop_gradient,
    synchronize,
    to_device,
    to_numpy,
    tree_map,
)
from dualcast._backend.registry import backends
from dualcast._base import publishing as _publishing
from dualcast._base.errors import (
    ArgumentError,
    BackendError,
    DTypeError,
    DualcastError,
    EscapedTracerError,
    IndexingError,
    NoRuleError,
    PerformanceWarning,
    ShapeError,
    StateError,
    StrictError,
    TracingError,
)
from dualcast._files import load, save
from dualcast._trace.cells import Parameter, State, no_commit
from dualcast._trace.handles import DeviceArray

__version__ = "0.2.0.dev0"

__all__ = [
    "ArgumentError",
    "BackendError",
    "DTypeError",
    "DeviceArray",
    "Dual",
    "DualcastError",
    "EscapedTracerError",
    "IndexingError",
    "Module",
    "NoRuleError",
    "Parameter",
    "PerformanceWarning",
    "ShapeError",
    "State",
    "StateError",
    "StrictError",
    "TracingError",
    "adapt",
    "backends",
    "broadcast",
    "checkpoint",
    "cond",
    "custom_jvp",
    "custom_vjp",
    "destructure",
    "elementwise",
    "explain",
    "grad",
    "hessian",
    "hvp",
    "jacobian",
    "jit",
    "jvp",
    "load",
    "no_commit",
    "numpy",
    "random",
    "root",
    "save",
    "scalar_rule",
    "scan",
    "seed",
    "sparse_jacobian",
    "special",
    "stop_gradient",
    "strict",
    "synchronize",
    "testing",
    "to_device",
    "to_numpy",
    "tree_map",
    "value_and_grad",
    "vjp",
    "vmap",
    "while_loop",
]

_publishing.publish(globals())
_publishing.rename_private_errors()
