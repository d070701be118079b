"""The functions of ``dualcast_layers.distributed``. Importing them joins the job."""

from __future__ import annotations

import contextlib
import itertools
from typing import Any

import numpy as np

import dualcast as dc
from dualcast.extend import portable, sum_over_processes
from dualcast_layers._checks import Array, as_array, leaves, narrowed, widened
from dualcast_layers._mpi import SumOverRanks, job
from dualcast_layers._mpi_norm import global_mean
from dualcast_layers._options import integer
from dualcast_layers._parameter_trees import gradients_by_name

with contextlib.suppress(dc.BackendError):  # raised again on first use
    job()


def rank() -> int:
    """The number of this process, from 0."""
    return job().rank


def world_size() -> int:
    """The number of processes. It is 1 without ``mpiexec``."""
    return job().size


def broadcast_parameters(model: dc.Module, root: int = 0) -> None:
    """Give every rank the ``state_dict`` of rank ``root``, running statistics included.

    An optimiser is a module too. If the ranks' modules differ, all raise, and none is changed.
    """
    if not isinstance(model, dc.Module):
        raise dc.DTypeError(
            f"broadcast_parameters needs a module, and got a {type(model).__name__}",
            "pass the model itself, or the optimiser",
        )
    if not 0 <= integer(root, "broadcast_parameters", "root") < world_size():
        raise dc.ArgumentError(
            f"broadcast_parameters got root={root}", f"give a rank from 0 to {world_size() - 1}"
        )
    state = model.state_dict()
    arrays = {key: np.asarray(dc.to_numpy(state.pop(key)), order="C") for key in sorted(state)}
    job().broadcast(f"broadcasting parameters from rank {root}", arrays, int(root))
    model.load_state_dict(arrays)


@portable
def average(grads: Any) -> Any:
    """The mean over the ranks of each array in a tree.

    Given each rank's gradient, that is the gradient of the mean of the ranks' losses. If shards
    differ in size, take the loss with :func:`batch_mean`.
    """
    gradients_by_name(grads, "average")  # refuses a model
    items, counter = leaves(grads), itertools.count()
    numbers = dc.tree_map(lambda _: next(counter), grads)
    names = {i: name for name, i in gradients_by_name(numbers, "average").items()}
    # By name, since the order of a dict may differ between ranks.
    order = sorted((names.get(i, f"#{i}"), i) for i in range(len(items)))
    arrays = {i: as_array(items[i], "average", f"item {name!r}") for name, i in order}
    exchange = SumOverRanks("averaging", tuple(name for name, _ in order))
    sums = dict(zip(arrays, sum_over_processes([*map(widened, arrays.values())], exchange)))
    size = world_size()
    return dc.tree_map(lambda i: narrowed(sums[i] / size, arrays[i]), numbers)


@portable
def batch_mean(losses: Array) -> Array:
    """The mean of all elements on all ranks, for a loss with ``reduction="none"``.

    Shards may differ in size, or be empty. Every rank gets the same value, and :func:`average` of
    its gradients is the gradient that one process gets on the whole batch.
    """
    x = as_array(losses, "batch_mean", "losses")
    _, mean = global_mean(widened(x), tuple(range(x.ndim)), "batch_mean", "mean", 1)
    return narrowed(mean.reshape(())[()], x)
