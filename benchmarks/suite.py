"""The workloads as asv benchmarks, which follow our own time, memory and compile time."""

from importlib.metadata import entry_points

from .contenders import OURS, dualcast_forms
from .measure import cold_worker
from .workload import HOST
from .workloads import WORKLOADS


def _installed():
    """The names of the project's backends and of any plugin, without loading one."""
    plugins = {entry.name for entry in entry_points(group="dualcast")}
    return sorted({HOST, "cupy", "opencl"} | plugins)


def _warm_call(name, backend):
    """It skips a backend that is unusable or lacks a dtype. Any other error is a failure."""
    import dualcast as dc

    if backend != HOST and backend not in dc.backends():
        raise NotImplementedError(f"{backend} is not usable here")  # which asv takes as a skip
    if backend != HOST and WORKLOADS[name].cpu_only:
        raise NotImplementedError(f"{name} is measured on the CPU alone")
    try:
        (call,) = dualcast_forms(WORKLOADS[name].on(backend))
        call()
    except dc.DTypeError as error:  # a float32 workload may need float64 inside a kernel
        raise NotImplementedError(error.cause) from error
    return call


class Gradients:
    """A warm call for the value and all gradients."""

    params = ([n for n, w in WORKLOADS.items() if w.device == HOST and not w.cold], _installed())
    param_names = ("workload", "backend")
    # A device builds each eager operation's kernel in the first call, and a plugin without kernels
    # takes each step of a long scan from Python.
    timeout = 900

    def setup(self, name, backend):
        self.call = _warm_call(name, backend)

    def time_call(self, name, backend):
        self.call()

    def peakmem_call(self, name, backend):
        self.call()


class Compilation:
    """The first call in a new process with an empty cache: tracing, compiling and one run."""

    params, param_names, timeout = Gradients.params, Gradients.param_names, Gradients.timeout
    unit = "seconds"

    def setup(self, name, backend):
        _warm_call(name, backend)

    def track_first_call(self, name, backend):
        with cold_worker(OURS, WORKLOADS[name].on(backend), {}) as worker:
            return worker.seconds_of_first_call


def track_cold_start():
    """A new process with an empty cache, up to its first result."""
    with cold_worker(OURS, WORKLOADS["cold_start"], {}) as worker:
        return worker.seconds_to_first_result


track_cold_start.unit = "seconds"
