"""The workloads as asv benchmarks, which follow our own time and memory over commits."""

from importlib.metadata import entry_points

from .contenders import OURS, dualcast_forms
from .measure import cold_worker
from .workloads import HOST, WORKLOADS


def _installed():
    """The names of the project's backends and of any plugin, without loading one."""
    plugins = {entry.name for entry in entry_points(group="dualcast")}
    return sorted({HOST, "cupy", "opencl"} | plugins)


class Gradients:
    """A warm call for the value and all gradients."""

    params = ([n for n, w in WORKLOADS.items() if w.device == HOST and not w.cold], _installed())
    param_names = ("workload", "backend")
    timeout = 300  # a device builds each eager operation's kernel in the first call

    def setup(self, name, backend):
        import dualcast as dc

        try:
            (self.call,) = dualcast_forms(WORKLOADS[name].on(backend))
        except (dc.BackendError, dc.DTypeError) as error:  # no driver, or no float64
            raise NotImplementedError(error.cause) from error  # which asv takes as a skip
        self.call()

    def time_call(self, name, backend):
        self.call()

    def peakmem_call(self, name, backend):
        self.call()


def track_cold_start():
    """A new process with an empty cache, up to its first result."""
    with cold_worker(OURS, WORKLOADS["cold_start"], {}) as worker:
        return worker.seconds_to_first_result


track_cold_start.unit = "seconds"
