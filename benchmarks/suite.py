"""The workloads as asv benchmarks, which follow our own time and memory over commits."""

from .contenders import OURS, dualcast_forms
from .measure import cold_worker
from .workloads import WORKLOADS


class Gradients:
    """A warm call for the value and all gradients."""

    params = ([name for name, workload in WORKLOADS.items() if not workload.cold],)
    param_names = ("workload",)

    def setup(self, name):
        (self.call,) = dualcast_forms(WORKLOADS[name])
        self.call()

    def time_call(self, name):
        self.call()

    def peakmem_call(self, name):
        self.call()


def track_cold_start():
    """A new process with an empty cache, up to its first result."""
    with cold_worker(OURS, WORKLOADS["cold_start"], {}) as worker:
        return worker.seconds_to_first_result


track_cold_start.unit = "seconds"
