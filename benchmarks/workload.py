"""What a workload is: a scalar loss, of which we want the value and all gradients."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

HOST = "numpy"
#: For each backend but the host's, the peers that run on its hardware, and our aim against them.
_RIVALS = {"opencl": (("tinygrad",), 1.5), "cupy": (("jax", "torch", "torch.compile"), 1)}


@dataclass(frozen=True)
class Group:
    """Workloads whose aim is for the geometric mean of their ratios."""

    name: str
    target: float


@dataclass(frozen=True)
class Workload:
    name: str
    #: The best peer's time over ours that we aim for, if we have an aim.
    target: float | None
    size: tuple[int, ...]
    #: ``inputs(rng, *size)`` gives the arrays to differentiate, and those that get no gradient.
    inputs: Callable
    #: ``ours()`` gives our loss, a function of all those arrays.
    ours: Callable
    #: ``peer(xp)`` gives the same loss on ``xp``: NumPy, ``jax.numpy``, ``torch`` or tinygrad's
    #: ``Tensor``. For JAX and PyTorch it may give a list of forms, of which the quickest counts.
    peer: Callable
    peers: tuple[str, ...] = ("jax", "torch", "torch.compile")
    #: Whether we and JAX run under ``jit``.
    jit: bool = True
    #: Time a new process with an empty cache up to its first result, in place of a warm call.
    cold: bool = False
    #: Where our arrays are, by dualcast's name for it. The peers use the same hardware.
    device: str = HOST
    #: ``model(*size)`` gives a module, which our loss takes in place of the first arrays.
    model: Callable | None = None
    #: How the gradients are computed: "reverse" or "forward". With "value" there are none, and the
    #: result may be any array, such as a decoder's tokens.
    mode: str = "reverse"
    #: For a step of training, which returns only the loss, its optimiser: "SGD" or "Adam".
    trains: str | None = None
    #: The loss in plain Python and NumPy, where ``peer`` cannot give that.
    plain: Callable | None = None
    #: ``hints(*arrays)`` gives keywords for ``peer``: what it cannot find out while it runs.
    hints: Callable | None = None
    #: Whether JAX's program has a loop, and so depends on how XLA compiles loops.
    peer_loops: bool = False
    #: Whether it runs on a device only if it is asked for by name, since the host takes each trip.
    cpu_only: bool = False
    group: Group | None = None
    #: For a loss that is a sum over elements, ``terms(xp)`` is ``peer(xp)`` without the sum.
    terms: Callable | None = None

    def arguments(self):
        """All the loss's arguments, and the positions of those that get a gradient."""
        active, constant = self.inputs(np.random.default_rng(0), *self.size)
        return [*active, *constant], tuple(range(len(active)))

    def forms(self, xp):
        """The peer's losses on ``xp``, as a list."""
        losses = self.peer(xp, **self.hints(*self.arguments()[0]) if self.hints else {})
        return losses if isinstance(losses, list) else [losses]

    @property
    def backend(self):
        return self.device.partition(":")[0]

    def on(self, device):
        """The same on another device, against the peers that can run there."""
        moved = replace(self, device=device)
        if moved.backend == self.backend:
            return moved
        peers, target = _RIVALS.get(moved.backend, ((), 1))
        shared = tuple(peer for peer in peers if peer in self.peers)
        peers = shared if shared or self.cpu_only else peers
        return replace(moved, peers=peers, target=self.target and target, group=None)

    def scaled(self, factor):
        """The same with its first dimension multiplied."""
        return replace(self, size=(max(1, round(self.size[0] * factor)), *self.size[1:]))


def broadcast_workload(name, target, size, inputs, scalar_function, terms):
    """The sum of a function that we broadcast, and that ``terms(xp)`` gives in array operations."""

    def ours():
        import dualcast as dc

        return lambda *arrays: np.sum(dc.broadcast(scalar_function, *arrays))

    def peer(xp):
        function = terms(xp)
        return lambda *arrays: function(*arrays).sum()

    peers = *Workload.peers, "drjit"
    return Workload(name, target, size, inputs, ours, peer, peers, terms=terms)
