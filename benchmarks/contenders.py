"""Each library's ways of computing a workload's value and gradients.

A contender is a generator of calls, one for each form worth trying; its fastest form counts.
A call takes nothing, finishes its work, and returns ``(value, gradients)``. A step of training
returns no gradients: the value at the next step shows what they were.
"""

import os
from pathlib import Path

import numpy as np

from .models import MOMENTUM, RATE
from .workload import HOST

OURS = "dualcast"
#: How many candidates tinygrad keeps at each step of its search for kernels, in its second form.
BEAM_VARIABLE = "DUALCAST_COMPARE_BEAM"


def _with_model(workload, args, argnums):
    """Our arguments and the active ones' positions, with the weights put into the module."""
    model = workload.model(*workload.size).to(dtype=args[0].dtype)
    names = list(model.parameters())
    model.load_state_dict(dict(zip(names, args)), strict=False)
    return [model.to(workload.device), *args[len(names) :]], argnums[
        : len(argnums) - len(names) + 1
    ]


def _training(value_and_grad, model):
    import dualcast_layers as nn

    optimiser = nn.SGD(model, RATE, MOMENTUM)

    def step(*args):
        value, (gradients,) = value_and_grad(*args)
        optimiser.step(gradients)
        return value, ()

    return step


def our_arrays(result):
    """One of our results as a list of NumPy arrays. A module's gradient is a dict of them."""
    import dualcast as dc

    value, gradients = dc.to_numpy(result)
    arrays = (x for g in gradients for x in (g.values() if isinstance(g, dict) else [g]))
    return [np.asarray(x) for x in (value, *arrays)]


def dualcast_forms(workload):
    import dualcast as dc

    args, argnums = workload.arguments()
    if workload.model:
        args, argnums = _with_model(workload, args, argnums)
    function = dc.value_and_grad(workload.ours(), argnums, mode=workload.mode)
    function = _training(function, args[0]) if workload.trains else function
    function = dc.jit(function) if workload.jit else function
    if workload.device == HOST:
        yield lambda: function(*args)
        return
    args = dc.to_device(args, workload.device)
    yield lambda: dc.synchronize(function(*args))


def _index(workload):
    return int(workload.device.partition(":")[2] or 0)


def _jax_forward(loss, argnums):
    import jax

    slopes = jax.jacfwd(lambda *args: (loss(*args),) * 2, argnums, has_aux=True)
    return lambda *args: slopes(*args)[::-1]


def _jax_training(value_and_grad, weights, batch):
    import jax

    def step(weights, velocities, *batch):
        value, gradients = value_and_grad(*weights, *batch)
        velocities = [MOMENTUM * v + g for v, g in zip(velocities, gradients)]
        return value, [w - RATE * v for w, v in zip(weights, velocities)], velocities

    step = jax.jit(step, donate_argnums=(0, 1))
    state = [[w.copy() for w in weights], [jax.numpy.zeros_like(w) for w in weights]]

    def call():
        value, *state[:] = jax.block_until_ready(step(*state, *batch))
        return value, ()

    return call


def jax_forms(workload):
    import jax

    args, argnums = workload.arguments()
    jax.config.update("jax_enable_x64", any(x.dtype == "float64" for x in args))
    jax.config.update("jax_default_matmul_precision", "highest")  # not TF32, on a GPU
    platform = "cuda" if workload.backend == "cupy" else "cpu"
    args = jax.device_put(args, jax.devices(platform)[_index(workload)])
    for loss in workload.forms(jax.numpy):
        yield _jax_call(workload, loss, args, argnums)


def _jax_call(workload, loss, args, argnums):
    import jax

    transform = _jax_forward if workload.mode == "forward" else jax.value_and_grad
    function = transform(loss, argnums)
    if workload.trains:
        return _jax_training(function, args[: len(argnums)], args[len(argnums) :])
    function = jax.jit(function) if workload.jit else function

    def call():
        value, gradients = result = function(*args)
        for array in (value, *gradients):  # jax.block_until_ready takes microseconds longer
            array.block_until_ready()
        return result

    return call


def _tensors(workload):
    """The arguments, the positions of the active ones, and a function that waits for a result."""
    import torch

    torch.backends.cudnn.allow_tf32 = False  # it would round away three digits
    arrays, argnums = workload.arguments()
    device = f"cuda:{_index(workload)}" if workload.backend == "cupy" else "cpu"

    def finished(result):
        if device != "cpu":
            torch.cuda.synchronize(device)
        return result

    return [torch.tensor(x, device=device) for x in arrays], argnums, finished


def _by_autograd(loss, workload):
    import torch

    args, argnums, finished = _tensors(workload)
    active = [args[i].requires_grad_() for i in argnums]

    def call():
        value = loss(*args)
        return finished((value.detach(), torch.autograd.grad(value, active)))

    if not workload.trains:
        return call
    optimiser = torch.optim.SGD(active, RATE, MOMENTUM, fused=True)

    def step():
        optimiser.zero_grad()
        value = loss(*args)
        value.backward()
        optimiser.step()
        return finished((value.detach(), ()))

    return step


def torch_forms(workload):
    import torch

    for loss in workload.forms(torch):
        yield _by_autograd(loss, workload)


def torch_compile_forms(workload):
    import torch

    args, argnums, finished = _tensors(workload)
    for loss in workload.forms(torch):
        yield _by_autograd(torch.compile(loss, dynamic=False), workload)

        # Compiled as one graph, the two passes can fuse and need save nothing between them.
        whole = torch.compile(torch.func.grad_and_value(loss, argnums), dynamic=False)
        yield lambda whole=whole: finished(whole(*args)[::-1])


def _point_tinygrad_at(index):
    """Give tinygrad the very device that we use. By itself it takes the first platform's."""
    import ctypes

    import pyopencl

    from dualcast_opencl._search import usable_devices

    os.environ["DEV"] = "CL"
    for loader in Path(pyopencl.__file__).parent.glob(".libs/libOpenCL*"):
        os.environ["OPENCL_PATH"] = str(loader)  # the system need not have one
    from tinygrad.runtime.ops_cl import CLDevice, cl

    CLDevice.device_ids = [ctypes.cast(usable_devices()[index].int_ptr, cl.cl_device_id)]


def tinygrad_forms(workload):
    _point_tinygrad_at(_index(workload))
    from tinygrad import Context, Device, Tensor, TinyJit

    arrays, argnums = workload.arguments()
    args, loss = [Tensor(x).realize() for x in arrays], workload.peer(Tensor)

    def step(*args):
        value = loss(*args)
        gradients = value.gradient(*(args[i] for i in argnums))
        Tensor.realize(value, *gradients)
        return value, gradients

    def form(**settings):
        function = TinyJit(step) if workload.jit else step

        def call():
            result = function(*args)
            Device[Device.DEFAULT].synchronize()
            return result

        with Context(**settings):
            for _ in range(2):  # the second call records the kernels that later ones replay
                call()
        return call

    yield form()
    if width := int(os.environ.get(BEAM_VARIABLE, 0)):
        yield form(BEAM=width)


CONTENDERS = {
    OURS: dualcast_forms,
    "jax": jax_forms,
    "torch": torch_forms,
    "torch.compile": torch_compile_forms,
    "tinygrad": tinygrad_forms,
}
