"""Puts the simulated machine under CuPy, and makes ``"cupy"`` a usable device."""

import contextlib
import functools
from unittest import mock

import cupy
import numpy as np

from backend_cupy import solvers
from backend_cupy.blas import Blas
from backend_cupy.graphs import Graphs
from backend_cupy.machine import NVRTC, Machine, at
from dualcast._backend import registry as known
from dualcast_cupy import _cublas_api, _driver
from dualcast_cupy._backend import CuPyBackend

MACHINE = Machine()
BLAS, GRAPHS = Blas(MACHINE), Graphs(MACHINE)
#: One for the process, so that each kernel is built once.
BACKEND = CuPyBackend()


@contextlib.contextmanager
def simulated():
    """The machine alone. Whoever installed the plugin finds GPUs inside this."""
    with contextlib.ExitStack() as stack:
        libraries = [
            (_cublas_api, {"library": lambda: BLAS}),
            (_driver, {"library": lambda: GRAPHS}),
            (cupy.cuda.runtime, GRAPHS.of_the_runtime()),
            (cupy, _FUNCTIONS),
        ]
        functions = solvers.replacements(MACHINE, on_gpu, memory_of)
        for module, names in [*MACHINE.replacements(), *libraries, *functions]:
            stack.enter_context(mock.patch.dict(vars(module), names))
        for name, method in _METHODS.items():
            stack.enter_context(mock.patch.object(cupy.ndarray, name, method, create=True))
        stack.callback(cupy.cuda.set_allocator, cupy.cuda.get_allocator())
        cupy.cuda.set_allocator(MACHINE.allocate)
        yield MACHINE


@contextlib.contextmanager
def registered(backend=BACKEND):
    """The machine, and a backend for it in place of any installed one."""
    with simulated(), mock.patch.dict(known.registry.all()), mock.patch.dict(known.known_owners):
        known.registry.backends.pop("cupy", None)
        known.known_owners.pop(cupy.ndarray, None)
        known.register_backend(backend)
        yield MACHINE


def real_nvrtc():
    """Context manager: programs are built by NVRTC again."""
    return mock.patch.dict(vars(cupy.cuda.nvrtc), NVRTC)


def memory_of(array):
    """A NumPy array on the same bytes as one of CuPy's, which it does not keep alive."""
    if not array.size:
        return np.empty(array.shape, array.dtype)
    block = array.data.mem
    whole, start = at(block.ptr, block.size), array.data.ptr - block.ptr
    return np.ndarray(array.shape, array.dtype, whole, start, array.strides)


def on_gpu(host):
    """``cupy.array(host)``."""
    host = np.asarray(host)
    array = cupy.ndarray(host.shape, host.dtype)
    memory_of(array)[...] = host
    return array


# CuPy's own kernels cannot run here. NumPy does their work, so that a test can use its results.


def _by_numpy(function, *args, **kwargs):
    def operand(x):
        if isinstance(x, cupy.ndarray):
            return memory_of(x)
        if not isinstance(x, (np.generic, int, float, complex)):
            raise TypeError(f"Unsupported type {type(x)}")
        return x

    return function(*map(operand, args), **kwargs)


def _elementwise(self, ufunc, *args, **kwargs):
    for other in args:  # a real array has no such hook, so CuPy would go on to the next
        hook = getattr(other, "__cupy_override_elementwise_kernel__", None)
        if hook and not isinstance(other, cupy.ndarray):
            return hook(ufunc, *args, **kwargs)
    name, inputs = ufunc.name.removeprefix("cupy_"), args[: ufunc.nin]
    out = kwargs.get("out", args[ufunc.nin] if len(args) > ufunc.nin else None)
    with np.errstate(all="ignore"):
        result = _by_numpy(np.asarray if name == "copy" else getattr(np, name), *inputs)
    if out is None:
        return on_gpu(result)
    memory_of(out)[...] = result
    return out


def _matmul(self, other):
    if isinstance(other, cupy.ndarray):
        return on_gpu(memory_of(self) @ memory_of(other))
    return super(cupy.ndarray, self).__matmul__(other)


def _method(name):
    @functools.wraps(getattr(np.ndarray, name))
    def method(self, *args, **kwargs):
        with MACHINE.using(card=self.device.id):
            return on_gpu(getattr(memory_of(self), name)(*args, **kwargs))

    return method


def _joining(join):
    return lambda arrays, axis=0: on_gpu(_by_numpy(lambda *parts: join(parts, axis), *arrays))


_FUNCTIONS = {"stack": _joining(np.stack), "concatenate": _joining(np.concatenate)}
_METHODS = {
    "__deepcopy__": lambda self, memo: self.copy(),
    "__cupy_override_elementwise_kernel__": _elementwise,
    "__matmul__": _matmul,
    "get": lambda self, stream=None, order="C": np.array(memory_of(self), order=order),
    **{
        name: _method(name)
        for name in ("copy", "astype", "sum", "mean", "max", "min", "all", "any")
    },
}
