"""Means over the shards of all ranks, and the batch normalization that is made of them."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Sequence
from typing import Any, TypeVar

import numpy as np

import dualcast as dc
from dualcast.extend import sum_over_processes
from dualcast_layers._checks import Array, Shape, as_array, wrong_input
from dualcast_layers._mpi import SumOverRanks
from dualcast_layers._norm_arithmetic import mean_over
from dualcast_layers._normalization import BatchNorm1d, BatchNorm2d, BatchNorm3d, _BatchNorm
from dualcast_layers._options import unsupported

Model = TypeVar("Model", bound=dc.Module)


@dataclasses.dataclass(frozen=True)
class _CountedSum:
    """Sums a total and its count over the ranks, and checks the count when the graph runs."""

    who: str
    what: str
    least: int

    def __call__(self, arrays: Sequence[Array], order: int) -> list[Array]:
        exchange = SumOverRanks(f"taking the {self.what} in {self.who}", ("sum", "count"))
        sums = exchange(arrays, order)
        if not order and sums[1] < self.least:
            raise dc.ShapeError(
                f"{self.who} needs at least {self.least} values for each {self.what}, and the "
                f"ranks have {sums[1]} together",
                "use a larger batch, or drop a last batch that is too small",
            )
        return sums


def global_mean(x: Array, axes: Shape, who: str, what: str, least: int) -> tuple[Array, Array]:
    """The number of values along ``axes`` on all ranks, and their mean, with the axes kept."""
    size = math.prod(x.shape[axis] for axis in axes)
    total = mean_over(x, axes) * size if size else np.sum(x, axes, keepdims=True)
    total, count = sum_over_processes([total, np.int64(size)], _CountedSum(who, what, least))
    count = count.astype(x.dtype)
    return count, total / count


class SyncBatchNorm(_BatchNorm):
    """:class:`BatchNorm1d` for any ``(N, C, ...)``, with statistics over the shards of all ranks.

    A shard may have one row, or none. With running statistics, ``eval()`` needs no other rank.

    Args:
        process_group: must be None, which stands for all ranks.
    """

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        process_group: None = None,
        device: str | None = None,
        dtype: Any = None,
        *,
        bias: bool = True,
    ) -> None:
        _require_all_ranks(process_group)
        options = eps, momentum, affine, track_running_stats
        super().__init__(num_features, *options, device, dtype, bias=bias)
        self.process_group = None

    @staticmethod
    def convert_sync_batchnorm(module: Model, process_group: None = None) -> Model:
        """:func:`convert_sync_batchnorm`, where PyTorch has it."""
        _require_all_ranks(process_group)
        return convert_sync_batchnorm(module)

    def _moments(self, x: Array, axes: Shape) -> tuple[Any, Array, Array]:
        who = f"SyncBatchNorm({self.num_features})"
        size, mean = global_mean(x, axes, who, "mean", 2)
        # Two rounds: the mean of squares less the squared mean would cancel.
        return size, mean, global_mean(np.square(x - mean), axes, who, "variance", 2)[1]

    def _checked(self, input: Array) -> Array:
        x, channels = as_array(input, "SyncBatchNorm"), self.num_features
        if x.shape[1:2] != (channels,):
            fix = "put the batch first and the channels second, and give the layer their number"
            raise wrong_input(f"SyncBatchNorm({channels})", f"(N, {channels}, ...)", x, fix)
        return x


def _require_all_ranks(process_group: Any) -> None:
    if process_group is not None:
        raise unsupported("SyncBatchNorm", "process_group", process_group, "leave it out")


def convert_sync_batchnorm(module: Model) -> Model:
    """Turn every ``BatchNorm1d/2d/3d`` in a module into a :class:`SyncBatchNorm`, in place.

    The layers keep their cells, so ties and optimisers stay as they are. Returns the module.
    """
    if not isinstance(module, dc.Module):
        raise dc.DTypeError(
            f"convert_sync_batchnorm needs a module, and got a {type(module).__name__}",
            "pass the model itself",
        )
    layers = [
        part
        for part in dc.Module.modules(module)
        if isinstance(part, _BatchNorm) and not isinstance(part, SyncBatchNorm)
    ]
    for layer in layers:
        if type(layer) not in (BatchNorm1d, BatchNorm2d, BatchNorm3d):
            raise dc.DTypeError(
                f"convert_sync_batchnorm would lose the methods of {type(layer).__name__}",
                "derive that class from SyncBatchNorm",
            )
    for layer in layers:
        layer.__class__ = SyncBatchNorm
        layer.process_group = None
    return module
