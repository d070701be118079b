"""Trains one network on several processes, each with its own rows of every batch.

    mpiexec -n 3 python examples/data_parallel.py

The losses are the same, to rounding, for any number of ranks, and without mpiexec. It needs the
extra ``mpi``.
"""

import numpy as np

import dualcast as dc
import dualcast_layers as nn
from dualcast_layers import distributed

STEPS, BATCH = 60, 50


def batches(rng):
    """Points of the plane, and the height of a saddle there."""
    for _ in range(STEPS):
        x = rng.normal(size=(BATCH, 2)).astype(np.float32)
        yield x, x[:, :1] * x[:, 1:]


def main():
    rank, size = distributed.rank(), distributed.world_size()
    dc.seed(rank)  # so that dropout, in a model that has it, differs between the ranks
    model = nn.Sequential(
        nn.Linear(2, 32, bias=False), distributed.SyncBatchNorm(32), nn.ReLU(), nn.Linear(32, 1)
    )
    distributed.broadcast_parameters(model)
    optimizer = nn.Adam(model, lr=0.02)

    def loss(model, x, y):
        return distributed.batch_mean(nn.mse_loss(model(x), y, reduction="none"))

    @dc.jit
    def step(x, y):
        value, grads = dc.value_and_grad(loss)(model, x, y)
        optimizer.step(distributed.average(grads))
        return value

    for number, (x, y) in enumerate(batches(np.random.default_rng(0))):
        value = step(x[rank::size], y[rank::size])  # the shards need not be equal
        if rank == 0 and number % 10 == 0:
            print(f"step {number:2}: loss {value:.5f}")


if __name__ == "__main__":
    main()
