"""Each library's ways of computing a workload's value and gradients.

A contender is a generator of calls, one for each form worth trying; its fastest form counts.
A call takes nothing, finishes its work, and returns ``(value, gradients)``. A step of training
returns no gradients: the value at the next step shows what they were.
"""

import functools
import os
from pathlib import Path

import numpy as np

from .drjit_peer import drjit_forms
from .models import MOMENTUM, RATE
from .workload import HOST

OURS = "dualcast"
#: How many candidates tinygrad keeps at each step of its search for kernels, in its second form.
BEAM_VARIABLE = "DUALCAST_COMPARE_BEAM"
_SGD = {"momentum": MOMENTUM}


def _value_alone(loss, argnums):
    return lambda *args: (loss(*args), ())


def _with_model(workload, args, argnums):
    """Our arguments and the active ones' positions, with the weights put into the module."""
    model = workload.model(*workload.size).to(dtype=args[0].dtype)
    names = list(model.parameters())
    model.load_state_dict(dict(zip(names, args)), strict=False)
    return [model.to(workload.device), *args[len(names) :]], argnums[
        : len(argnums) - len(names) + 1
    ]


def _training(value_and_grad, model, name):
    import dualcast_layers as nn

    optimiser = getattr(nn, name)(model, RATE, **_SGD if name == "SGD" else {})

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
    differentiate = functools.partial(dc.value_and_grad, mode=workload.mode)
    transform = _value_alone if workload.mode == "value" else differentiate
    function = transform(workload.ours(), argnums)
    function = _training(function, args[0], workload.trains) if workload.trains else function
    function = dc.jit(function) if workload.jit else function
    if workload.device == HOST:
        yield lambda: function(*args)
        return
    args = dc.to_device(args, workload.device)
    call = lambda: dc.synchronize(function(*args))
    call.without_waiting = lambda: function(*args)
    yield call


def _index(workload):
    return int(workload.device.partition(":")[2] or 0)


def _jax_forward(loss, argnums):
    import jax

    slopes = jax.jacfwd(lambda *args: (loss(*args),) * 2, argnums, has_aux=True)
    return lambda *args: slopes(*args)[::-1]


def _jax_sgd(weight, gradient, count, velocity, _):
    velocity = MOMENTUM * velocity + gradient
    return weight - RATE * velocity, velocity, None


def _jax_adam(weight, gradient, count, mean, square):
    mean, square = 0.9 * mean + 0.1 * gradient, 0.999 * square + 0.001 * gradient**2
    size = (square / (1 - 0.999**count)) ** 0.5 + 1e-8
    return weight - RATE / (1 - 0.9**count) * mean / size, mean, square


def _jax_training(value_and_grad, weights, batch, optimiser):
    import jax

    update, zeros = {"SGD": _jax_sgd, "Adam": _jax_adam}[optimiser], jax.numpy.zeros_like

    def step(count, states, *batch):
        value, gradients = value_and_grad(*[state[0] for state in states], *batch)
        new = [update(w, g, count + 1, *rest) for (w, *rest), g in zip(states, gradients)]
        return value, count + 1, new

    step = jax.jit(step, donate_argnums=(0, 1))
    states = [(w.copy(), zeros(w), zeros(w) if optimiser == "Adam" else None) for w in weights]
    state = [zeros(weights[0], shape=()), states]

    def call():
        value, *state[:] = step(*state, *batch)
        state[0].block_until_ready()  # a program's results are all ready at once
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

    transforms = {"reverse": jax.value_and_grad, "forward": _jax_forward, "value": _value_alone}
    function = transforms[workload.mode](loss, argnums)
    if workload.trains:
        return _jax_training(function, args[: len(argnums)], args[len(argnums) :], workload.trains)
    function = jax.jit(function) if workload.jit else function

    def call():
        value, gradients = result = function(*args)
        for array in (value, *gradients):  # jax.block_until_ready takes microseconds longer
            array.block_until_ready()
        return result

    return call


def _tensors(workload):
    """The arguments, and the positions of the active ones."""
    import torch

    torch.backends.cudnn.allow_tf32 = False  # it would round away three digits
    torch.backends.cudnn.benchmark = True
    arrays, argnums = workload.arguments()
    if workload.backend == "cupy":
        torch.cuda.set_device(_index(workload))
    device = "cuda" if workload.backend == "cupy" else "cpu"
    return [torch.tensor(x, device=device) for x in arrays], argnums


def _by_autograd(loss, workload):
    """A function that queues a call's work, and one that undoes all training so far."""
    import torch

    args, argnums = _tensors(workload)
    active = [args[i].requires_grad_() for i in argnums]

    def work():
        value = loss(*args)
        return value.detach(), torch.autograd.grad(value, active)

    if not workload.trains:
        return work, lambda: None
    settings = {"capturable": args[0].is_cuda} if workload.trains == "Adam" else _SGD
    optimiser = getattr(torch.optim, workload.trains)(active, RATE, fused=True, **settings)
    first = [x.detach().clone() for x in active]

    def step():
        optimiser.zero_grad()
        value = loss(*args)
        value.backward()
        optimiser.step()
        return value.detach(), ()

    def undo():
        for x, start in zip(active, first):
            x.detach().copy_(start)
            for statistic in optimiser.state[x].values():
                statistic.zero_()

    return step, undo


def _as_graph(work, undo):
    """The work as a CUDA graph on fixed tensors, which is the least that a call can cost."""
    import torch

    graph, side = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    torch.cuda.synchronize()
    with torch.cuda.stream(side):
        for _ in range(3):
            work()
    with torch.cuda.graph(graph, stream=side):
        result = work()
    undo()
    # The graph does not keep alive the tensors that it reads.
    return lambda kept=work: graph.replay() or result


def _torch_calls(make, workload):
    """The calls for ``make()``, which gives what ``_by_autograd`` does."""
    import torch

    if workload.backend != "cupy":
        yield make()[0]
        return
    for work in make()[0], _as_graph(*make()):
        yield lambda work=work: (work(), torch.cuda.synchronize())[0]


def torch_forms(workload):
    import torch

    for loss in workload.forms(torch):
        yield from _torch_calls(functools.partial(_by_autograd, loss, workload), workload)


def torch_compile_forms(workload):
    import torch

    def in_one(whole):
        args = _tensors(workload)[0]
        return lambda: whole(*args)[::-1], lambda: None

    argnums = workload.arguments()[1]
    for loss in workload.forms(torch):
        compiled = torch.compile(loss, dynamic=False)
        yield from _torch_calls(functools.partial(_by_autograd, compiled, workload), workload)
        if not workload.trains:
            # Compiled as one graph, the two passes can fuse and need save nothing between them.
            whole = torch.compile(torch.func.grad_and_value(loss, argnums), dynamic=False)
            yield from _torch_calls(functools.partial(in_one, whole), workload)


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
    "drjit": drjit_forms,
    "tinygrad": tinygrad_forms,
}
