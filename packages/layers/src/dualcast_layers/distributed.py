"""Data-parallel training: ``mpiexec`` starts one process a rank, each with a shard of the batch.

Every rank must make the same calls in the same order. Importing this module joins the job,
which a rank that fails then ends.
"""

from dualcast_layers._data_parallel import (
    average,
    batch_mean,
    broadcast_parameters,
    rank,
    world_size,
)
from dualcast_layers._mpi_norm import SyncBatchNorm, convert_sync_batchnorm
from dualcast_layers._public_names import publish as _publish

__all__ = [
    "SyncBatchNorm",
    "average",
    "batch_mean",
    "broadcast_parameters",
    "convert_sync_batchnorm",
    "rank",
    "world_size",
]

_publish(globals())
