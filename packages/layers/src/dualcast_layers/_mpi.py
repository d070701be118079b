"""Collective operations over an MPI job (sum and broadcast), with deadlock detection.

Each collective, or *round*, starts with a handshake in which the ranks compare what they are about
to do. A rank that is exiting takes part too, so the others raise instead of waiting for it.
"""

from __future__ import annotations

import atexit
import dataclasses
import functools
import hashlib
import os
import sys
import time
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

import dualcast as dc
from dualcast_layers._checks import Array
from dualcast_layers._mpi_launch import end_job_on_exception, time_limit

#: Older MPI libraries count in 32 bits.
_MOST_ITEMS = 1 << 26
#: Up to this many items, a round's time goes into waiting for the other ranks.
_FEW_ITEMS = 1 << 12


class Round(NamedTuple):
    """What a rank is about to do, and the type of each array by name."""

    action: str
    types: tuple[tuple[str, str], ...] = ()


_LEAVING = Round("exiting")


def _round(action: str, names: Sequence[str], arrays: Sequence[Array]) -> Round:
    return Round(action, tuple(zip(names, [f"{a.dtype.name}{list(a.shape)}" for a in arrays])))


def _wait_for_every_rank_to_import_distributed() -> tuple[Any, Any]:
    """Named for the traceback, which is all that the time limit prints."""
    with time_limit():
        from mpi4py import MPI

        return MPI, MPI.COMM_WORLD.Dup()  # kept apart from the user's own messages


class MpiJob:
    def __init__(self) -> None:
        self._mpi, self._group = _wait_for_every_rank_to_import_distributed()
        self.rank, self.size = self._group.Get_rank(), self._group.Get_size()
        if self.size > 1:
            end_job_on_exception()
            if "mpi4py.run" not in sys.modules:  # which sees the exit status, and aborts on it
                atexit.register(self._leave, os.getpid())

    def _leave(self, pid: int) -> None:
        if os.getpid() == pid and not self._mpi.Is_finalized():  # not in a forked child
            while self._disagreement(_LEAVING):
                pass

    def _combine(self, array: Array, operation: Any) -> None:
        """Reduce a flat array in place."""
        if array.size > _FEW_ITEMS:
            for start in range(0, array.size, _MOST_ITEMS):
                part = array[start : start + _MOST_ITEMS]
                self._group.Allreduce(self._mpi.IN_PLACE, part, operation)
            return
        # MPI's own wait spins, which starves ranks that share a core, and does not see Ctrl-C.
        request = self._group.Iallreduce(self._mpi.IN_PLACE, array, operation)
        began = time.perf_counter()
        while not request.Test():
            time.sleep(min((time.perf_counter() - began) / 16, 0.01))

    def _disagreement(self, mine: Round) -> list[Round] | None:
        """Every rank's round, unless they are all the same."""
        digest = int.from_bytes(hashlib.blake2b(repr(mine).encode(), digest_size=7).digest())
        extremes = np.array([digest, -digest], np.int64)
        self._combine(extremes, self._mpi.MAX)
        return None if extremes[0] == -extremes[1] else self._group.allgather(mine)

    def _require_in_step(self, mine: Round) -> None:
        rounds = self._disagreement(mine)
        if rounds is not None:
            raise _out_of_step(rounds)

    def sum(self, action: str, names: Sequence[str], arrays: Sequence[Array]) -> list[Array]:
        """The sum of each host array over the ranks, with one message for each dtype."""
        self._require_in_step(_round(action, names, arrays))
        sums = list(arrays)
        for dtype in dict.fromkeys(array.dtype for array in arrays):
            chosen = [i for i, array in enumerate(arrays) if array.dtype == dtype]
            flat = np.concatenate([arrays[i].reshape(-1) for i in chosen])
            self._combine(flat, self._mpi.SUM)
            ends = np.cumsum([arrays[i].size for i in chosen])
            for i, part in zip(chosen, np.split(flat, ends[:-1])):
                sums[i] = part.reshape(arrays[i].shape)
        return sums

    def broadcast(self, action: str, arrays: dict[str, Array], root: int) -> None:
        """Overwrite dense host arrays with those of one rank."""
        self._require_in_step(_round(action, list(arrays), list(arrays.values())))
        for array in arrays.values():
            flat = array.reshape(-1).view(np.uint8)
            for start in range(0, flat.size, _MOST_ITEMS):
                self._group.Bcast(flat[start : start + _MOST_ITEMS], root)


def _out_of_step(rounds: list[Round]) -> dc.DualcastError:
    first = rounds[0]
    rank, other = next((i, found) for i, found in enumerate(rounds) if found != first)
    if other.action != first.action:
        return dc.StateError(
            f"the ranks are out of step: rank 0 is {first.action}, and rank {rank} is "
            f"{other.action}",
            "make the same calls on every rank: give each the same number of batches, empty ones "
            "if need be, and call model.eval() before one rank runs the model alone",
        )
    these, those = dict(first.types), dict(other.types)
    name = next(name for name in these | those if these.get(name) != those.get(name))
    return dc.ShapeError(
        f"the ranks differ while {first.action}: {name!r} is {these.get(name, 'missing')} on rank "
        f"0, and {those.get(name, 'missing')} on rank {rank}",
        "build the same model on every rank, and freeze the same parameters",
    )


@functools.cache
def job() -> MpiJob:
    """This process's job. Without ``mpiexec`` it has one rank."""
    try:
        return MpiJob()
    except (ImportError, RuntimeError) as error:  # the latter if mpi4py finds no MPI library
        raise dc.BackendError(
            f"nn.distributed needs mpi4py and an MPI library ({error})",
            "install the extra mpi, as in pip install 'dualcast-layers[mpi]'; "
            "pip install mpich gives a library and mpiexec",
        ) from error


@dataclasses.dataclass(frozen=True)
class SumOverRanks:
    """An ``exchange`` for ``sum_over_processes``. Floats must come first: only they have slopes."""

    action: str
    names: tuple[str, ...]

    def __call__(self, arrays: Sequence[Array], order: int) -> list[Array]:
        action = f"{self.action} (derivative {order})" if order else self.action
        return job().sum(action, self.names, arrays)
