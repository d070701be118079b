"""Ends a job whose rank fails, also before it has joined. Importing this does not start MPI."""

from __future__ import annotations

import contextlib
import faulthandler
import functools
import os
import signal
import sys
import time
from collections.abc import Iterator
from typing import Any

from dualcast_layers._options import positive

_TIMEOUT = "DUALCAST_JOIN_SECONDS"
_SIZES = "PMI_SIZE", "OMPI_COMM_WORLD_SIZE"


def is_launched() -> bool:
    """Whether a launcher such as ``mpiexec`` says that there are other ranks."""
    sizes = [os.environ[name] for name in _SIZES if name in os.environ]
    if not sizes and "PMIX_RANK" in os.environ:  # srun --mpi=pmix; PMIx itself exports no size
        sizes = [os.environ.get("SLURM_STEP_NUM_TASKS", "1")]
    return any(size != "1" for size in sizes)


@functools.cache
def end_job_on_exception() -> None:
    """Left to exit as usual, this rank would wait for the others while they wait for it."""
    report, pid = sys.excepthook, os.getpid()

    def report_and_abort(*exception: Any) -> None:
        with contextlib.suppress(Exception):
            report(*exception)
            sys.stdout.flush()
            sys.stderr.flush()
        mpi = sys.modules.get("mpi4py.MPI")
        if os.getpid() != pid or (mpi and mpi.Is_finalized()):
            return
        time.sleep(0.2)  # mpiexec drops the output that it has not yet passed on
        if mpi and mpi.Is_initialized():
            mpi.COMM_WORLD.Abort(1)
        # MPICH's launcher ignores the exit status of a rank that never joined, but not a signal.
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        signal.raise_signal(signal.SIGTERM)

    sys.excepthook = report_and_abort


@contextlib.contextmanager
def time_limit() -> Iterator[None]:
    """End this process, and so the job, if the block waits for a rank that has gone."""
    if not is_launched():
        yield
        return
    seconds: Any = os.environ.get(_TIMEOUT, 300)
    with contextlib.suppress(ValueError):
        seconds = float(seconds)
    # No Python thread could do it: MPI starts with the interpreter's lock held.
    faulthandler.dump_traceback_later(positive(seconds, "MPI", _TIMEOUT), exit=True, file=2)
    try:
        yield
    finally:
        faulthandler.cancel_dump_traceback_later()
