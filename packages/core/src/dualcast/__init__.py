"""Automatic differentiation for plain NumPy code with branches, loops and state."""

from dualcast import numpy, random, special, testing
from dualcast._backend.registry import backends
from dualcast._base import public_names as _publishing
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
from dualcast._engine.handles import DeviceArray
from dualcast._engine.state.cells import Parameter, State, no_commit
from dualcast._modules.files import load, save
from dualcast._modules.module import Module
from dualcast._modules.random.streams import seed
from dualcast._transforms.adapt import adapt
from dualcast._transforms.broadcast.broadcast import broadcast, elementwise, explain
from dualcast._transforms.checkpoint import checkpoint
from dualcast._transforms.control_flow.flow import cond, scan, while_loop
from dualcast._transforms.derivatives.duals import Dual
from dualcast._transforms.derivatives.grad import (
    grad,
    hessian,
    hvp,
    jacobian,
    jvp,
    value_and_grad,
    vjp,
)
from dualcast._transforms.jit.jit import jit
from dualcast._transforms.root.root import root
from dualcast._transforms.rules.custom_rules import custom_jvp, custom_vjp
from dualcast._transforms.rules.scalar_rules import scalar_rule
from dualcast._transforms.sparse.jacobian import sparse_jacobian
from dualcast._transforms.strict import strict
from dualcast._transforms.tree_tools import (
    destructure,
    stop_gradient,
    synchronize,
    to_device,
    to_numpy,
    tree_map,
)
from dualcast._transforms.vmap.vmap import vmap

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
