"""Each library's ways of computing a workload's value and gradients.

A contender is a generator of calls, one for each form worth trying; its fastest form counts.
A call takes nothing, finishes its work, and returns ``(value, gradients)``.
"""

OURS = "dualcast"


def dualcast_forms(workload):
    import dualcast as dc

    args, argnums = workload.arguments()
    function = dc.value_and_grad(workload.ours(), argnums)
    function = dc.jit(function) if workload.jit else function
    yield lambda: function(*args)


def jax_forms(workload):
    import jax

    args, argnums = workload.arguments()
    jax.config.update("jax_enable_x64", any(x.dtype == "float64" for x in args))
    args = jax.device_put(args)
    function = jax.value_and_grad(workload.peer(jax.numpy), argnums)
    function = jax.jit(function) if workload.jit else function
    yield lambda: jax.block_until_ready(function(*args))


def _by_autograd(loss, workload):
    import torch

    arrays, argnums = workload.arguments()
    args = [torch.tensor(x, requires_grad=i in argnums) for i, x in enumerate(arrays)]
    active = [args[i] for i in argnums]

    def call():
        value = loss(*args)
        return value.detach(), torch.autograd.grad(value, active)

    return call


def torch_forms(workload):
    import torch

    yield _by_autograd(workload.peer(torch), workload)


def torch_compile_forms(workload):
    import torch

    yield _by_autograd(torch.compile(workload.peer(torch), dynamic=False), workload)

    # Compiled as one graph, the two passes can fuse and need save nothing between them.
    arrays, argnums = workload.arguments()
    args = [torch.tensor(x) for x in arrays]
    whole = torch.compile(torch.func.grad_and_value(workload.peer(torch), argnums), dynamic=False)
    yield lambda: whole(*args)[::-1]


CONTENDERS = {
    OURS: dualcast_forms,
    "jax": jax_forms,
    "torch": torch_forms,
    "torch.compile": torch_compile_forms,
}
