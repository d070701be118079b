"""Timing the contenders in turns, and checking that they agree."""

import contextlib
import math
import tempfile
import time
from dataclasses import dataclass, field

import numpy as np

from .contenders import OURS
from .worker import Worker, WorkerError
from .workload import HOST, Workload

#: Keeps glibc from returning large arrays to the system, which would cost page faults on every
#: call. Peers run with and without it, and their better time counts. We never get it.
KEEP_MEMORY = {"MALLOC_MMAP_THRESHOLD_": str(1 << 30), "MALLOC_TRIM_THRESHOLD_": str(1 << 32)}
#: Has XLA compile a whole loop as one function, which makes small steps many times quicker and
#: large ones slower. On the CPU, JAX runs with and without it, and its better time counts.
WHOLE_LOOPS = {
    "XLA_FLAGS": "--xla_backend_extra_options=xla_cpu_small_while_loop_byte_threshold=100000000"
}
#: Those whose first call is reported. They start with empty caches.
FIRST_CALLERS = OURS, "jax"
_TURN_SECONDS = 0.15
#: Lets the last contender's threads stop spinning.
_PAUSE_SECONDS = 0.03
#: Relative to each element, plus the same share of the array's typical magnitude.
_TOLERANCES = {"float32": 1e-4, "float64": 1e-6}


@dataclass
class Outcome:
    workload: Workload
    #: Each contender's best median over the rounds, in seconds.
    times: dict[str, float] = field(default_factory=dict)
    #: The best first call with an empty cache, in seconds.
    first_calls: dict[str, float] = field(default_factory=dict)
    #: Why a contender has no time.
    failures: dict[str, str] = field(default_factory=dict)
    #: How a peer's results differ from ours.
    differences: dict[str, str] = field(default_factory=dict)
    #: Of ours on a device, in calls that do not wait: Python's seconds a call, and the total.
    queued: tuple[float, float] | None = None
    _ours: list | None = None

    @property
    def ratio(self):
        """The best peer's time over ours, if there are both and the results agree."""
        theirs = [seconds for contender, seconds in self.times.items() if contender != OURS]
        comparable = theirs and OURS in self.times and not self.differences
        return min(theirs) / self.times[OURS] if comparable else None

    def record(self, contender, seconds):
        self.times[contender] = min(seconds, self.times.get(contender, math.inf))

    def record_first_call(self, contender, seconds):
        self.first_calls[contender] = min(seconds, self.first_calls.get(contender, math.inf))

    def check(self, contender, results):
        if contender == OURS:
            (self._ours,) = results
        elif self._ours is not None:
            for theirs in results:
                if found := difference(self._ours, theirs):
                    self.differences[contender] = found

    @contextlib.contextmanager
    def noting_failure(self, contender):
        try:
            yield
        except WorkerError as error:
            self.failures[contender] = str(error)
            self.times.pop(contender, None)


def difference(ours, theirs):
    """How two lists of a value and its gradients differ; None if only by rounding."""
    if len(ours) != len(theirs):
        return f"{len(ours) - 1} gradients against {len(theirs) - 1}"
    for index, (a, b) in enumerate(zip(ours, theirs)):
        what = f"gradient {index - 1}" if index else "the value"
        if a.shape == b.shape and a.dtype.kind == b.dtype.kind == "i":  # JAX's may have 32 bits
            if wrong := np.count_nonzero(a != b):
                return f"{what} differs in {wrong} of {a.size} integers"
            continue
        if (a.shape, a.dtype) != (b.shape, b.dtype):
            return f"{what} is {a.dtype}{list(a.shape)} against {b.dtype}{list(b.shape)}"
        if not (np.isfinite(a).all() and np.isfinite(b).all()):
            return f"{what} is not finite"
        tolerance = _TOLERANCES[a.dtype.name]
        if not np.allclose(a, b, rtol=tolerance, atol=tolerance * np.mean(abs(b))):
            return f"{what} differs by up to {np.max(abs(a - b)):.3g}"
    return None


@contextlib.contextmanager
def cold_worker(contender, workload, environment):
    """A worker whose caches of compiled code are empty."""
    with tempfile.TemporaryDirectory() as folder:
        caches = {f"{name}_CACHE_DIR": folder for name in ("DUALCAST", "POCL", "TORCHINDUCTOR")}
        caches["PYOPENCL_NO_CACHE"] = "1"
        caches["JAX_ENABLE_COMPILATION_CACHE"] = "0"
        # An installed package has its bytecode; an editable one gets it in the first round.
        caches["PYTHONDONTWRITEBYTECODE"] = ""
        with contextlib.closing(Worker(contender, workload, environment | caches)) as worker:
            yield worker


def _measure_cold(outcome, entrants, rounds):
    for round_number in range(rounds):
        for contender, environment in entrants:
            if contender in outcome.failures:
                continue
            with (
                outcome.noting_failure(contender),
                cold_worker(contender, outcome.workload, environment) as worker,
            ):
                outcome.record(contender, worker.seconds_to_first_result)
                if round_number == 0:
                    outcome.check(contender, worker.results())


def _measure_warm(outcome, entrants, rounds):
    with contextlib.ExitStack() as stack:
        workers = []
        for contender, environment in entrants:
            if contender in outcome.failures:
                continue
            with outcome.noting_failure(contender):
                settings = contender, outcome.workload, environment
                if contender in FIRST_CALLERS:
                    worker = stack.enter_context(cold_worker(*settings))
                    outcome.record_first_call(contender, worker.seconds_of_first_call)
                else:
                    worker = stack.enter_context(contextlib.closing(Worker(*settings)))
                outcome.check(contender, worker.results())
                workers.append((contender, worker))
        # Taking turns spreads a noisy moment over all contenders.
        for contender, worker in workers * rounds:
            if contender not in outcome.failures:
                time.sleep(_PAUSE_SECONDS)
                with outcome.noting_failure(contender):
                    outcome.record(contender, worker.time(_TURN_SECONDS))


def environments(peer, workload):
    """The settings that a peer is tried with, each in a worker of its own."""
    settings = [{}, KEEP_MEMORY]
    if peer == "jax" and workload.peer_loops and workload.device == HOST:
        settings += [each | WHOLE_LOOPS for each in settings]
    return settings


def measure(workload, peers, rounds):
    entrants = [(OURS, {}), *((p, each) for p in peers for each in environments(p, workload))]
    outcome = Outcome(workload)
    (_measure_cold if workload.cold else _measure_warm)(outcome, entrants, rounds)
    return outcome
