"""One contender on one workload, in a process of its own that times calls when asked to."""

import contextlib
import os
import pickle
import select
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import numpy as np

from .contenders import CONTENDERS, OURS, our_arrays
from .drjit_peer import drjit_arrays
from .workloads import WORKLOADS

_FEWEST_CALLS, _QUEUED_CALLS = 3, 20


class WorkerError(Exception):
    """The contender is not installed, or it failed."""


class Worker:
    """The parent's handle. Once it is made, the first call of each form has finished."""

    def __init__(self, contender, workload, environment, patience=None):
        start = time.perf_counter()
        arguments = contender, workload.name, workload.device, *map(str, workload.size)
        self._process = subprocess.Popen(
            [sys.executable, "-m", "benchmarks.worker", *arguments],
            cwd=Path(__file__).parents[1],
            env=os.environ | environment,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        if patience and not select.select([self._process.stdout], [], [], patience)[0]:
            self._process.kill()
            self.close()
            raise WorkerError(f"it gave no result in {patience:g} s")
        #: The first form's first call, once the library is imported and the arguments are ready.
        self.seconds_of_first_call = self._receive()
        self.seconds_to_first_result = time.perf_counter() - start

    def results(self):
        """For each form, the value and the gradients as a list of NumPy arrays."""
        return self._ask("results")

    def time(self, seconds):
        """The median time of the fastest form's calls, over about so many seconds a form."""
        return self._ask(str(seconds))

    def queued_times(self):
        """For ours on a device, in calls that do not wait: Python's time a call, and the total."""
        return self._ask("queued")

    def close(self):
        with contextlib.suppress(BrokenPipeError):
            self._process.stdin.close()
        self._process.stdout.close()
        self._process.wait()

    def _ask(self, request):
        with contextlib.suppress(BrokenPipeError):  # reported by the read
            self._process.stdin.write(f"{request}\n".encode())
            self._process.stdin.flush()
        return self._receive()

    def _receive(self):
        try:
            problem, reply = pickle.load(self._process.stdout)
        except EOFError:
            problem = f"its process died with status {self._process.wait()}"
        if problem:
            self.close()
            raise WorkerError(problem)
        return reply


def _median_time(call, seconds):
    call()  # wakes the threads and refills the caches after the other contenders' turns
    times, deadline = [], time.perf_counter() + seconds
    while len(times) < _FEWEST_CALLS or time.perf_counter() < deadline:
        times.append(_seconds_of(call))
    return float(np.median(times))


def _queued_times(call):
    import dualcast as dc

    def batch():
        start = time.perf_counter()
        for _ in range(_QUEUED_CALLS):
            result = call.without_waiting()
        queued = time.perf_counter()
        dc.synchronize(result)
        return queued - start, time.perf_counter() - start

    return (np.median([batch() for _ in range(5)], 0) / _QUEUED_CALLS).tolist()


def _on_host(contender, workload, result):
    if contender == OURS:
        return our_arrays(result)
    if contender == "drjit":
        return drjit_arrays(workload, result)
    arrays = result[0], *result[1]
    if contender == "tinygrad":
        return [x.numpy() for x in arrays]
    return [np.asarray(x if contender == "jax" else x.cpu()) for x in arrays]


def _seconds_of(call):
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def _replies(contender, workload):
    calls = list(CONTENDERS[contender](workload))
    first, *_ = map(_seconds_of, calls)
    yield first
    for request in sys.stdin:
        if request.strip() == "results":
            yield [_on_host(contender, workload, call()) for call in calls]
        elif request.strip() == "queued":
            yield _queued_times(*calls)
        else:
            yield min(_median_time(call, float(request)) for call in calls)


def _serve(contender, name, device, *size):
    # Whatever a library prints goes to stderr, and leaves the pipe to the replies.
    with os.fdopen(os.dup(1), "wb") as pipe:
        os.dup2(2, 1)
        workload = replace(WORKLOADS[name].on(device), size=tuple(map(int, size)))
        try:
            for reply in _replies(contender, workload):
                pickle.dump((None, reply), pipe)
                pipe.flush()
        except ModuleNotFoundError as error:
            pickle.dump((f"{error.name} is not installed", None), pipe)


if __name__ == "__main__":
    _serve(*sys.argv[1:])
