"""Dr.Jit on the broadcast workloads. It fuses each element's value and slopes into one kernel."""

import os
from functools import partial
from types import SimpleNamespace

import numpy as np


def _namespace(dr):
    functions = {name: getattr(dr, name) for name in ("sin", "cos", "tanh")}
    sigmoid = lambda x: dr.rcp(1 + dr.exp(-x))
    return SimpleNamespace(__name__="drjit", where=dr.select, sigmoid=sigmoid, **functions)


def _spread(dr, flat, shape, full):
    """A row or a column as a whole matrix, which the kernel gathers and never stores."""
    if shape == full:
        return flat
    return dr.tile(flat, full[0]) if shape[0] == 1 else dr.repeat(flat, full[1])


def _value_and_gradients(dr, terms, shapes, argnums, *flats):
    full = np.broadcast_shapes(*shapes)
    args = [_spread(dr, type(x)(x), shape, full) for x, shape in zip(flats, shapes)]
    active = [args[i] for i in argnums]
    dr.enable_grad(active)
    values = terms(*args)
    dr.backward(values)  # before the sum, which would end the kernel
    values, gradients = dr.detach(values), dr.grad(active)
    dr.schedule(values, gradients)
    value = dr.sum(values)
    dr.eval(value, gradients)
    return value, gradients


def drjit_forms(workload):
    import drjit as dr

    if not dr.has_backend(dr.JitBackend.LLVM):
        raise ModuleNotFoundError(name="libLLVM")
    from drjit.llvm.ad import Float32, Float64

    dr.set_thread_count(int(os.environ.get("OMP_NUM_THREADS", dr.thread_count())))
    arrays, argnums = workload.arguments()
    flats = [(Float32 if x.dtype == np.float32 else Float64)(x.ravel()) for x in arrays]
    terms, shapes = workload.terms(_namespace(dr)), [x.shape for x in arrays]
    traced = partial(_value_and_gradients, dr, terms, shapes, argnums)
    # A frozen function replays its kernels without tracing again.
    for function in traced, dr.freeze(lambda *flats: traced(*flats)):
        yield lambda function=function: (function(*flats), dr.sync_thread())[0]


def drjit_arrays(workload, result):
    """A result as a list of NumPy arrays, in the shapes that Dr.Jit's flat ones stand for."""
    arrays, argnums = workload.arguments()
    shapes = (), *(arrays[i].shape for i in argnums)
    return [x.numpy().reshape(shape) for x, shape in zip((result[0], *result[1]), shapes)]
